//! Segment and index files: their names, and a bounded cache of the open ones.

use std::collections::{BTreeSet, HashMap};
use std::io;
use std::path::PathBuf;

use acequia_sdk::{Offset, TopicId};
use parking_lot::Mutex;

use crate::directory::{Directory, Handle, TOPICS};
use crate::disk::OpenMode;
use crate::error::{Result, StorageError};
use crate::partition::PartitionId;

/// Past this many files, one sync of the whole file system is quicker than one for each.
const SINGLE_SYNCS_MAX: usize = 256;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Kind {
    Log,
    Index,
    Aborts,
}

impl Kind {
    pub const ALL: [Self; 3] = [Self::Log, Self::Index, Self::Aborts];

    fn extension(self) -> &'static str {
        match self {
            Self::Log => "log",
            Self::Index => "index",
            Self::Aborts => "aborts",
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct FileId {
    pub partition: PartitionId,
    pub base: Offset,
    pub revision: u32,
    pub kind: Kind,
}

impl FileId {
    fn name(&self) -> String {
        let extension = self.kind.extension();
        format!("{}-{:020}-{}.{extension}", self.partition.index, self.base.0, self.revision)
    }

    fn parse(topic: TopicId, name: &str) -> Option<Self> {
        let mut parts = name.split(['-', '.']);
        let id = Self {
            partition: PartitionId { topic, index: parts.next()?.parse().ok()? },
            base: Offset(parts.next()?.parse().ok()?),
            revision: parts.next()?.parse().ok()?,
            kind: Kind::ALL.into_iter().find(|kind| name.ends_with(kind.extension()))?,
        };
        (id.name() == name).then_some(id)
    }
}

/// What has been written and has yet to be synced.
#[derive(Default)]
pub(crate) struct Unsynced {
    files: BTreeSet<FileId>,
    /// The topics whose folders have gained a file.
    folders: BTreeSet<TopicId>,
}

pub(crate) struct Files {
    pub directory: Directory,
    open_max: usize,
    cache: Mutex<Cache>,
}

#[derive(Default)]
struct Cache {
    /// Each with the value that `uses` had at its last use.
    open: HashMap<FileId, (Handle, u64)>,
    uses: u64,
    removals: u64,
}

impl Files {
    pub fn new(directory: Directory, open_max: usize) -> Self {
        Self { directory, open_max, cache: Mutex::default() }
    }

    pub fn path(&self, id: FileId) -> PathBuf {
        self.folder(id.partition.topic).join(id.name())
    }

    fn folder(&self, topic: TopicId) -> PathBuf {
        self.directory.path(TOPICS).join(topic.0.to_string())
    }

    /// Gives the file if it is open already.
    pub fn cached(&self, id: FileId) -> Option<Handle> {
        let cache = &mut *self.cache.lock();
        let (handle, last_use) = cache.open.get_mut(&id)?;
        cache.uses += 1;
        *last_use = cache.uses;
        Some(handle.clone())
    }

    pub fn open(&self, id: FileId, mode: OpenMode) -> Result<Handle> {
        if let Some(handle) = self.cached(id) {
            return Ok(handle);
        }
        let removals = self.cache.lock().removals;
        let handle = match self.directory.try_open(&self.path(id), mode)? {
            Some(handle) => handle,
            None if mode == OpenMode::Create => {
                let folder = self.folder(id.partition.topic);
                self.directory.disk.create_dir(&folder).map_err(|error| StorageError::io("create", &folder, &error))?;
                self.directory.open(&self.path(id), mode)?
            }
            None => return Err(StorageError::damaged(&self.path(id), "it is missing")),
        };
        let cache = &mut *self.cache.lock();
        // A file that was removed meanwhile would keep its disk space for as long as it stayed in the cache.
        if cache.removals == removals {
            cache.uses += 1;
            cache.open.insert(id, (handle.clone(), cache.uses));
        }
        if cache.open.len() > self.open_max {
            let oldest = cache.open.iter().min_by_key(|(_, (_, last_use))| *last_use).map(|(id, _)| *id);
            cache.open.remove(&oldest.expect("the cache is not empty"));
        }
        Ok(handle)
    }

    pub fn write(&self, id: FileId, bytes: &[u8], position: u64, unsynced: &mut Unsynced) -> Result<()> {
        unsynced.files.insert(id);
        if position == 0 {
            unsynced.folders.insert(id.partition.topic);
        }
        self.open(id, OpenMode::Create)?.write_at(&[bytes], position)
    }

    pub fn sync(&self, unsynced: &Unsynced) -> Result<()> {
        let Directory { root, .. } = &self.directory;
        if unsynced.files.len() > SINGLE_SYNCS_MAX
            && root.file.sync_file_system().map_err(|error| StorageError::sync(&root.path, &error))?
        {
            return Ok(());
        }
        let files = unsynced.files.iter().map(|id| (self.path(*id), OpenMode::Existing));
        let mut folders: Vec<_> = unsynced.folders.iter().map(|topic| self.folder(*topic)).collect();
        if !folders.is_empty() {
            folders.extend([self.directory.path(TOPICS), root.path.to_path_buf()]);
        }
        for (path, mode) in files.chain(folders.into_iter().map(|folder| (folder, OpenMode::Directory))) {
            // A file is missing if the cleaner has removed it since it was written.
            self.directory.try_open(&path, mode)?.map_or(Ok(()), |handle| handle.sync())?;
        }
        Ok(())
    }

    /// The topic's files on disk, whether or not they are in use.
    pub fn list(&self, topic: TopicId) -> Result<Vec<FileId>> {
        Ok(self.directory.list(&self.folder(topic))?.iter().filter_map(|name| FileId::parse(topic, name)).collect())
    }

    pub fn remove(&self, id: FileId) -> Result<()> {
        let path = self.path(id);
        let removed = self.directory.disk.remove(&path);
        let mut cache = self.cache.lock();
        cache.removals += 1;
        let handle = cache.open.remove(&id);
        // The last close frees the file's blocks, which takes too long to do under the lock.
        drop((cache, handle));
        match removed {
            Err(error) if error.kind() != io::ErrorKind::NotFound => Err(StorageError::io("remove", &path, &error)),
            _ => Ok(()),
        }
    }

    /// The topics that have a folder.
    pub fn topics(&self) -> Result<Vec<TopicId>> {
        let names = self.directory.list(&self.directory.path(TOPICS))?;
        Ok(names.iter().filter_map(|name| name.parse().ok()).map(TopicId).collect())
    }

    /// Removes a topic's files, and its folder unless someone has put a file of their own there.
    pub fn remove_topic(&self, topic: TopicId) -> Result<()> {
        self.list(topic)?.into_iter().try_for_each(|file| self.remove(file))?;
        let folder = self.folder(topic);
        self.directory.disk.remove_dir(&folder).or_else(|error| match error.kind() {
            io::ErrorKind::NotFound | io::ErrorKind::DirectoryNotEmpty => Ok(()),
            _ => Err(StorageError::io("remove", &folder, &error)),
        })
    }

    pub fn close_all(&self) {
        self.cache.lock().open.clear();
    }
}
