//! A checkpoint: the catalog at the front of a journal file, written once every segment that it names is synced.

use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::catalog::Snapshot;
use crate::directory::Directory;
use crate::disk::OpenMode;
use crate::error::{Result, StorageError};
use crate::files::Unsynced;
use crate::journal::{self, Origin};
use crate::store::Store;
use crate::transactions::Coordinator;

pub(crate) const FILE: &str = "checkpoint";
/// Nothing else names the topics, so a repair needs a second one.
pub(crate) const COPY: &str = "checkpoint-copy";

#[derive(Serialize, Deserialize)]
pub(crate) struct Checkpoint {
    pub cluster_id: Uuid,
    pub origin: Origin,
    pub catalog: Snapshot,
    pub transactions: Coordinator,
}

impl Checkpoint {
    pub fn read(directory: &Directory, name: &str) -> Result<Self> {
        let handle = directory.open(&directory.path(name), OpenMode::Existing)?;
        let content = handle.read_all()?;
        let intact = content.split_first_chunk().filter(|(stored, body)| **stored == checksum(body));
        let checkpoint = intact.and_then(|(_, body)| postcard::from_bytes(body).ok());
        checkpoint.ok_or_else(|| StorageError::damaged(&handle.path, "it does not match its checksum"))
    }

    fn write(&self, directory: &Directory) -> Result<()> {
        let body = postcard::to_extend(self, Vec::new()).expect("a checkpoint serialises");
        let sum = checksum(&body);
        [COPY, FILE].iter().try_for_each(|name| directory.replace(name, &[&sum, &body]))
    }
}

fn checksum(body: &[u8]) -> [u8; 4] {
    crc_fast::crc32_iscsi(body).to_be_bytes()
}

pub(crate) fn write_first(directory: &Directory, origin: Origin) -> Result<()> {
    Checkpoint {
        cluster_id: Uuid::new_v4(),
        origin,
        catalog: Snapshot::default(),
        transactions: Coordinator::default(),
    }
    .write(directory)
}

/// A checkpoint that has been taken and is not yet on disk. Commits go on while it is written.
pub(crate) struct Draft {
    pub checkpoint: Checkpoint,
    pub unsynced: Unsynced,
}

impl Draft {
    /// Frees the journal's other file. It can be tried again after an error that is not fatal.
    pub fn finish(&self, store: &Store) -> Result<()> {
        let directory = &store.files.directory;
        store.files.sync(&self.unsynced)?;
        self.checkpoint.write(directory)?;
        journal::shrink_spare(directory, self.checkpoint.origin, 2 * store.journal_max_bytes())
    }
}
