//! A disk that reads the real one and keeps every write in memory, so that a trial can replay the journal.

use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::Mutex;

use crate::disk::{Disk, DiskFile, OpenMode, Space, SystemDisk};

#[derive(Default)]
pub(super) struct ScratchDisk {
    /// Of each file that was opened.
    changes: Mutex<BTreeMap<PathBuf, Arc<Mutex<Changes>>>>,
}

/// Positions and bytes, the oldest first.
type Changes = Vec<(u64, Vec<u8>)>;

struct ScratchFile {
    real: Option<Arc<dyn DiskFile>>,
    changes: Arc<Mutex<Changes>>,
}

fn refused<T>() -> io::Result<T> {
    Err(io::Error::other("a trial changes nothing"))
}

impl Disk for ScratchDisk {
    fn open(&self, path: &Path, mode: OpenMode) -> io::Result<Arc<dyn DiskFile>> {
        let mut changes = self.changes.lock();
        let may_be_new = mode == OpenMode::Create || changes.contains_key(path);
        let real = match SystemDisk.open(path, if mode == OpenMode::Create { OpenMode::Existing } else { mode }) {
            Err(error) if error.kind() == io::ErrorKind::NotFound && may_be_new => None,
            opened => Some(opened?),
        };
        Ok(Arc::new(ScratchFile { real, changes: changes.entry(path.into()).or_default().clone() }))
    }

    fn create_dir(&self, _: &Path) -> io::Result<()> {
        Ok(())
    }

    fn list(&self, dir: &Path) -> io::Result<Vec<String>> {
        SystemDisk.list(dir)
    }

    fn rename(&self, _: &Path, _: &Path) -> io::Result<()> {
        refused()
    }

    fn remove(&self, _: &Path) -> io::Result<()> {
        refused()
    }

    fn remove_dir(&self, _: &Path) -> io::Result<()> {
        refused()
    }
}

impl ScratchFile {
    fn real_size(&self) -> io::Result<u64> {
        self.real.as_ref().map_or(Ok(0), |real| real.size())
    }
}

impl DiskFile for ScratchFile {
    fn size(&self) -> io::Result<u64> {
        let changes = self.changes.lock();
        Ok(changes.iter().map(|(at, bytes)| at + bytes.len() as u64).fold(self.real_size()?, u64::max))
    }

    /// What a repair cuts, it does not need again.
    fn set_size(&self, _: u64) -> io::Result<()> {
        Ok(())
    }

    fn read_at(&self, out: &mut [u8], position: u64) -> io::Result<()> {
        let end = position + out.len() as u64;
        if end > self.size()? {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        let (stored, beyond) = out.split_at_mut((self.real_size()?.clamp(position, end) - position) as usize);
        self.real.iter().try_for_each(|real| real.read_at(stored, position))?;
        beyond.fill(0);
        for (at, bytes) in self.changes.lock().iter() {
            let (from, to) = (position.max(*at), end.min(at + bytes.len() as u64));
            if from < to {
                let written = &bytes[(from - at) as usize..(to - at) as usize];
                out[(from - position) as usize..][..written.len()].copy_from_slice(written);
            }
        }
        Ok(())
    }

    fn read_cached_at(&self, _: &mut [u8], _: u64) -> bool {
        false
    }

    fn write_at(&self, pieces: &[&[u8]], position: u64) -> io::Result<()> {
        self.changes.lock().push((position, pieces.concat()));
        Ok(())
    }

    fn sync(&self) -> io::Result<()> {
        Ok(())
    }

    fn sync_file_system(&self) -> io::Result<bool> {
        Ok(true)
    }

    fn space(&self) -> io::Result<Space> {
        Ok(Space::default())
    }

    fn try_lock(&self) -> io::Result<bool> {
        self.real.as_ref().map_or(Ok(true), |real| real.try_lock())
    }

    fn unlock(&self) -> io::Result<()> {
        self.real.as_ref().map_or(Ok(()), |real| real.unlock())
    }
}
