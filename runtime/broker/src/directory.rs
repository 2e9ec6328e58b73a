//! The data directory: whose it is, its format version, its lock, and calls on it whose errors name the file.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use acequia_sdk::Error;

use crate::disk::{Disk, DiskFile, OpenMode};
use crate::error::{Result, StorageError};
use crate::{checkpoint, journal};

pub(crate) const TOPICS: &str = "topics";
const LOCK: &str = "acequia.lock";
const FORMAT: &str = "format";
const FORMAT_PREFIX: &str = "acequia data format ";
const FORMAT_VERSION: &str = "1";
/// Ends the name of a file that is not yet renamed into place.
const DRAFT_SUFFIX: &str = ".new";

/// An open file that knows its path.
#[derive(Clone)]
pub(crate) struct Handle {
    pub path: Arc<Path>,
    pub file: Arc<dyn DiskFile>,
}

impl Handle {
    pub fn size(&self) -> Result<u64> {
        self.file.size().map_err(|error| self.read_error(&error))
    }

    pub fn read_at(&self, out: &mut [u8], position: u64) -> Result<()> {
        self.file.read_at(out, position).map_err(|error| self.read_error(&error))
    }

    pub fn read_all(&self) -> Result<Vec<u8>> {
        self.file.read_all().map_err(|error| self.read_error(&error))
    }

    pub fn write_at(&self, pieces: &[&[u8]], position: u64) -> Result<()> {
        self.file.write_at(pieces, position).map_err(|error| self.write_error(&error))
    }

    pub fn sync(&self) -> Result<()> {
        self.file.sync().map_err(|error| StorageError::sync(&self.path, &error))
    }

    pub fn write_error(&self, error: &io::Error) -> StorageError {
        StorageError::io("write", &self.path, error)
    }

    fn read_error(&self, error: &io::Error) -> StorageError {
        match error.kind() {
            io::ErrorKind::UnexpectedEof => StorageError::damaged(&self.path, "it is shorter than what was written"),
            _ => StorageError::damaged(&self.path, format_args!("it cannot be read: {error}")),
        }
    }
}

pub(crate) struct Directory {
    pub disk: Arc<dyn Disk>,
    /// Stays open, because a sync of the whole file system reports the errors since its handle was opened.
    pub root: Handle,
}

/// Keeps every other process out of the directory until it is dropped.
pub(crate) struct Lock(Arc<dyn DiskFile>);

impl Drop for Lock {
    fn drop(&mut self) {
        // Closing is not enough: a child process shares the descriptor between its fork and its exec.
        self.0.unlock().unwrap_or_else(|error| tracing::warn!("cannot unlock the data directory: {error}"));
    }
}

impl Directory {
    /// Locks the directory, after creating it if need be.
    pub fn claim(disk: Arc<dyn Disk>, path: &Path) -> acequia_sdk::Result<(Self, Lock)> {
        let unusable = |error: io::Error| {
            Error::needs_operator(format!("cannot use {} as the data directory: {error}", path.display()))
                .hint("name a writable folder with --data-dir")
        };
        let absolute = std::path::absolute(path).map_err(unusable)?;
        disk.create_dir(&absolute).map_err(unusable)?;
        let root = Handle { file: disk.open(&absolute, OpenMode::Directory).map_err(unusable)?, path: absolute.into() };
        let directory = Self { disk, root };

        // A folder that is someone else's must not even gain a lock file.
        directory.is_formatted()?;
        let file = directory.disk.open(&directory.path(LOCK), OpenMode::Create).map_err(unusable)?;
        if !file.try_lock().map_err(unusable)? {
            let pid = file.read_all().ok().and_then(|pid| String::from_utf8(pid).ok()?.trim().parse::<u32>().ok());
            let holder = pid.map_or("another process".into(), |pid| format!("process {pid}"));
            return Err(Error::needs_operator(format!("the data directory {} is in use by {holder}", path.display()))
                .hint("stop that process, or name another folder with --data-dir"));
        }
        let lock = Lock(file);
        // The pid only serves the message above, and a full disk must not stop a start.
        if let Err(error) = lock.0.replace_content(&[format!("{}\n", std::process::id()).as_bytes()]) {
            tracing::warn!("cannot write the process id to {LOCK}: {error}");
        }
        if !directory.is_formatted()? {
            directory.format()?;
        }
        Ok((directory, lock))
    }

    /// Tells our directory from a new one, and refuses anything else.
    fn is_formatted(&self) -> acequia_sdk::Result<bool> {
        let names = self.list(&self.root.path)?;
        let has = |wanted: &str| names.iter().any(|name| name == wanted);
        let foreign = |name: &str| {
            let path = self.root.path.display();
            Error::needs_operator(format!("{path} holds `{name}` and is not an Acequia data directory"))
                .hint("name an empty or new folder with --data-dir")
        };
        if has(FORMAT) {
            let content = self.open(&self.path(FORMAT), OpenMode::Existing)?.read_all()?;
            return match String::from_utf8_lossy(&content).trim_end().strip_prefix(FORMAT_PREFIX) {
                Some(FORMAT_VERSION) => Ok(true),
                Some(version) => Err(Error::needs_operator(format!(
                    "the data directory {} has format {version}, and this version of Acequia reads format {FORMAT_VERSION}",
                    self.root.path.display()
                ))
                .hint("run the version that wrote it, or name another folder with --data-dir")),
                None => Err(foreign(FORMAT)),
            };
        }
        let is_leftover = |name: &str| {
            let name = name.strip_suffix(DRAFT_SUFFIX).unwrap_or(name);
            has(LOCK)
                && ([LOCK, FORMAT, checkpoint::FILE, checkpoint::COPY].contains(&name)
                    || journal::FILES.contains(&name))
        };
        if has(TOPICS) && has(checkpoint::FILE) {
            return Err(Error::needs_operator(StorageError::damaged(&self.path(FORMAT), "it is missing")).hint(
                format!("if this version wrote the directory, put the line `{FORMAT_PREFIX}{FORMAT_VERSION}` there"),
            ));
        }
        match names.iter().find(|name| *name != "lost+found" && !is_leftover(name)) {
            Some(name) => Err(foreign(name)),
            None => Ok(false),
        }
    }

    /// The format file comes last, so a first start that is cut short is simply done again.
    fn format(&self) -> Result<()> {
        // The lock file is what shows the other files to be ours, so it reaches the disk before they do.
        self.root.sync()?;
        if let Some(parent) = self.root.path.parent() {
            // A parent that may not be read was not created by this process.
            self.open(parent, OpenMode::Directory).map_or(Ok(()), |parent| parent.sync())?;
        }
        checkpoint::write_first(self, journal::create(self, journal::Origin::first())?)?;
        self.replace(FORMAT, &[FORMAT_PREFIX.as_bytes(), FORMAT_VERSION.as_bytes(), b"\n"])
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.root.path.join(name)
    }

    /// Gives `None` if there is no such file.
    pub fn try_open(&self, path: &Path, mode: OpenMode) -> Result<Option<Handle>> {
        match self.disk.open(path, mode) {
            Ok(file) => Ok(Some(Handle { path: path.into(), file })),
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            Err(error) => Err(StorageError::io("open", path, &error)),
        }
    }

    pub fn open(&self, path: &Path, mode: OpenMode) -> Result<Handle> {
        self.try_open(path, mode)?.ok_or_else(|| StorageError::damaged(path, "it is missing"))
    }

    /// Reads a file up to a size, with zeros for the pages that the device cannot read. Gives `None` if it is missing.
    pub fn read_what_is_left(&self, path: &Path, max_bytes: u64) -> Result<Option<Vec<u8>>> {
        const PAGE_BYTES: usize = 4096;
        let Some(handle) = self.try_open(path, OpenMode::Existing)? else { return Ok(None) };
        let mut bytes = vec![0; handle.size()?.min(max_bytes) as usize];
        if handle.read_at(&mut bytes, 0).is_err() {
            for (page, position) in bytes.chunks_mut(PAGE_BYTES).zip((0..).step_by(PAGE_BYTES)) {
                handle.read_at(page, position).unwrap_or_else(|_| page.fill(0));
            }
        }
        Ok(Some(bytes))
    }

    /// A missing folder is an empty one.
    pub fn list(&self, path: &Path) -> Result<Vec<String>> {
        match self.disk.list(path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(Vec::new()),
            names => names.map_err(|error| StorageError::io("list", path, &error)),
        }
    }

    /// Durably gives a file new content. A crash leaves the old content or the new.
    pub fn replace(&self, name: &str, content: &[&[u8]]) -> Result<()> {
        let draft = self.open(&self.path(&format!("{name}{DRAFT_SUFFIX}")), OpenMode::Create)?;
        draft.file.replace_content(content).map_err(|error| draft.write_error(&error))?;
        draft.sync()?;
        let renamed = self.disk.rename(&draft.path, &self.path(name));
        renamed.map_err(|error| StorageError::io("rename", &draft.path, &error))?;
        self.root.sync()
    }
}
