//! Every call that storage makes to the file system, as traits, so that tests can supply one that fails.

use std::fs::{self, File, TryLockError};
use std::io::{self, IoSlice};
use std::os::unix::fs::{DirBuilderExt, FileExt};
use std::path::Path;
use std::sync::Arc;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OpenMode {
    Existing,
    /// Creates the file if it is missing, and keeps its content if not.
    Create,
    /// Gives a handle whose `sync` makes the folder's entries durable.
    Directory,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Space {
    pub total_bytes: u64,
    pub free_bytes: u64,
}

pub trait Disk: Send + Sync {
    fn open(&self, path: &Path, mode: OpenMode) -> io::Result<Arc<dyn DiskFile>>;
    /// Creates missing parents too. An existing folder is no error.
    fn create_dir(&self, path: &Path) -> io::Result<()>;
    fn list(&self, dir: &Path) -> io::Result<Vec<String>>;
    fn rename(&self, from: &Path, to: &Path) -> io::Result<()>;
    fn remove(&self, path: &Path) -> io::Result<()>;
    /// The folder must be empty.
    fn remove_dir(&self, path: &Path) -> io::Result<()>;
}

pub trait DiskFile: Send + Sync {
    fn size(&self) -> io::Result<u64>;
    fn set_size(&self, size: u64) -> io::Result<()>;
    /// Fills all of `out`.
    fn read_at(&self, out: &mut [u8], position: u64) -> io::Result<()>;
    /// Fills all of `out` if that needs no wait for the device, and says whether it did.
    fn read_cached_at(&self, out: &mut [u8], position: u64) -> bool;
    /// Writes the pieces one after another. After an error any part of them may be written.
    fn write_at(&self, pieces: &[&[u8]], position: u64) -> io::Result<()>;
    fn sync(&self) -> io::Result<()>;
    /// Syncs everything on the same file system, or returns `false` if the system has no such call.
    fn sync_file_system(&self) -> io::Result<bool>;
    /// Of the file system that holds it.
    fn space(&self) -> io::Result<Space>;
    /// Returns `false` if another handle has the lock.
    fn try_lock(&self) -> io::Result<bool>;
    fn unlock(&self) -> io::Result<()>;
}

impl dyn DiskFile {
    pub(crate) fn read_all(&self) -> io::Result<Vec<u8>> {
        let mut content = vec![0; self.size()? as usize];
        self.read_at(&mut content, 0)?;
        Ok(content)
    }

    pub(crate) fn replace_content(&self, pieces: &[&[u8]]) -> io::Result<()> {
        self.write_at(pieces, 0)?;
        self.set_size(pieces.iter().map(|piece| piece.len() as u64).sum())
    }
}

/// The operating system's file system.
pub struct SystemDisk;

impl Disk for SystemDisk {
    fn open(&self, path: &Path, mode: OpenMode) -> io::Result<Arc<dyn DiskFile>> {
        let is_directory = mode == OpenMode::Directory;
        let file = File::options().read(true).write(!is_directory).create(mode == OpenMode::Create).open(path)?;
        Ok(Arc::new(SystemFile { file, is_directory }))
    }

    fn create_dir(&self, path: &Path) -> io::Result<()> {
        // Topics hold copies of the user's tables, which are not for other accounts to read.
        fs::DirBuilder::new().recursive(true).mode(0o700).create(path)
    }

    fn list(&self, dir: &Path) -> io::Result<Vec<String>> {
        fs::read_dir(dir)?.map(|entry| Ok(entry?.file_name().to_string_lossy().into_owned())).collect()
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        fs::rename(from, to)
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        fs::remove_file(path)
    }

    fn remove_dir(&self, path: &Path) -> io::Result<()> {
        fs::remove_dir(path)
    }
}

struct SystemFile {
    file: File,
    is_directory: bool,
}

impl DiskFile for SystemFile {
    fn size(&self) -> io::Result<u64> {
        Ok(self.file.metadata()?.len())
    }

    fn set_size(&self, size: u64) -> io::Result<()> {
        self.file.set_len(size)
    }

    fn read_at(&self, out: &mut [u8], position: u64) -> io::Result<()> {
        self.file.read_exact_at(out, position)
    }

    #[cfg(target_os = "linux")]
    fn read_cached_at(&self, out: &mut [u8], position: u64) -> bool {
        use rustix::io::{ReadWriteFlags, preadv2};
        let size = out.len();
        preadv2(&self.file, &mut [io::IoSliceMut::new(out)], position, ReadWriteFlags::NOWAIT) == Ok(size)
    }

    #[cfg(not(target_os = "linux"))]
    fn read_cached_at(&self, _: &mut [u8], _: u64) -> bool {
        false
    }

    fn write_at(&self, pieces: &[&[u8]], mut position: u64) -> io::Result<()> {
        let mut slices: Vec<_> = pieces.iter().filter(|piece| !piece.is_empty()).map(|p| IoSlice::new(p)).collect();
        let mut rest = slices.as_mut_slice();
        while !rest.is_empty() {
            let written = rustix::io::retry_on_intr(|| rustix::io::pwritev(&self.file, rest, position))?;
            if written == 0 {
                return Err(io::ErrorKind::WriteZero.into());
            }
            position += written as u64;
            IoSlice::advance_slices(&mut rest, written);
        }
        Ok(())
    }

    fn sync(&self) -> io::Result<()> {
        if self.is_directory { self.file.sync_all() } else { self.file.sync_data() }
    }

    fn sync_file_system(&self) -> io::Result<bool> {
        #[cfg(target_os = "linux")]
        rustix::fs::syncfs(&self.file)?;
        Ok(cfg!(target_os = "linux"))
    }

    fn space(&self) -> io::Result<Space> {
        let blocks = rustix::fs::fstatvfs(&self.file)?;
        let bytes = |count: u64| count.saturating_mul(blocks.f_frsize);
        Ok(Space { total_bytes: bytes(blocks.f_blocks), free_bytes: bytes(blocks.f_bavail) })
    }

    fn try_lock(&self) -> io::Result<bool> {
        match self.file.try_lock() {
            Ok(()) => Ok(true),
            Err(TryLockError::WouldBlock) => Ok(false),
            Err(TryLockError::Error(error)) => Err(error),
        }
    }

    fn unlock(&self) -> io::Result<()> {
        self.file.unlock()
    }
}
