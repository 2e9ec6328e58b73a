//! Makes a damaged data directory usable again, and says what is lost.
//!
//! A repair writes only new files until its checkpoint names them, so one that is cut short can be run again. A trial
//! takes the same steps on a `scratch` disk, and so reports the same.

mod journal;
mod partition;
mod scratch;
mod segment;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use acequia_sdk::Error;

use crate::checkpoint::{self, Checkpoint};
use crate::directory::Directory;
use crate::disk::{Disk, OpenMode, SystemDisk};
use crate::error::{Result, StorageError};
use crate::settings::{Settings, SystemClock};
use crate::store::Store;
use crate::writer::State;

const KEPT: &str = "damaged";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RepairMode {
    /// Changes nothing.
    Trial,
    Apply,
}

#[derive(Debug)]
pub struct RepairReport {
    /// One sentence each. None means that the directory is sound.
    pub findings: Vec<String>,
    /// The folder for the bytes that are cut.
    pub kept_in: PathBuf,
}

/// Reads all of a data directory that no process has open.
pub fn repair(dir: &Path, mode: RepairMode) -> acequia_sdk::Result<RepairReport> {
    if ![checkpoint::FILE, checkpoint::COPY, crate::directory::TOPICS].iter().any(|name| dir.join(name).exists()) {
        return Err(Error::needs_operator(format!("{} is not an Acequia data directory", dir.display()))
            .hint("name one with --data-dir"));
    }
    let disk: Arc<dyn Disk> = match mode {
        RepairMode::Trial => Arc::new(scratch::ScratchDisk::default()),
        RepairMode::Apply => Arc::new(SystemDisk),
    };
    let (directory, _lock) = Directory::claim(disk, dir)?;
    let mut findings = Vec::new();
    let checkpoint = read_checkpoint(&directory, &mut findings)?;
    let origin = checkpoint.origin;
    let (store, mut state) = State::restore(directory, checkpoint, Arc::new(SystemClock), Settings::default());
    let kept_in = store.files.directory.path(KEPT).join(store.clock.now_ms().to_string());
    let mut repair = Repair { store: &store, mode, kept_in, findings };

    let lost_ends = repair.replay(&mut state, origin)?;
    for topic in store.topics() {
        for partition in &topic.partitions {
            repair.mend_partition(partition, lost_ends.get(&partition.id()).copied())?;
        }
    }
    if !repair.findings.is_empty() && mode == RepairMode::Apply {
        // A new salt disowns whatever the old journal holds.
        let fresh = crate::journal::Origin::first();
        state.draft(fresh).finish(&store)?;
        crate::journal::create(&store.files.directory, fresh)?;
    }
    Ok(RepairReport { findings: repair.findings, kept_in: repair.kept_in })
}

fn read_checkpoint(directory: &Directory, findings: &mut Vec<String>) -> acequia_sdk::Result<Checkpoint> {
    // The copy is written first, so it is never the older of the two.
    match (Checkpoint::read(directory, checkpoint::FILE), Checkpoint::read(directory, checkpoint::COPY)) {
        (Ok(checkpoint), Ok(_)) => Ok(checkpoint),
        (Ok(checkpoint), Err(error)) | (Err(error), Ok(checkpoint)) => {
            findings.push(format!("{error}. Its twin replaces it, and nothing is lost."));
            Ok(checkpoint)
        }
        (Err(error), Err(_)) => Err(Error::needs_operator(format!("{error}, and its copy is unusable too"))
            .hint("only they name the topics, so restore the data directory from a backup")),
    }
}

struct Repair<'a> {
    store: &'a Store,
    mode: RepairMode,
    kept_in: PathBuf,
    findings: Vec<String>,
}

impl Repair<'_> {
    /// Durably copies a file, from a position on, to the same place below the folder for cut bytes.
    fn keep(&self, path: &Path, from: u64) -> Result<()> {
        let directory = &self.store.files.directory;
        if self.mode == RepairMode::Trial {
            return Ok(());
        }
        let bytes = directory.read_what_is_left(path, u64::MAX)?.unwrap_or_default();
        let Some(cut) = bytes.get(from as usize..).filter(|cut| !cut.is_empty()) else { return Ok(()) };
        let mut copy =
            self.kept_in.join(path.strip_prefix(&directory.root.path).expect("the file is in the directory"));
        if from > 0 {
            copy.add_extension(format!("from-{from}"));
        }
        let folder = copy.parent().expect("the copy is in a folder");
        directory.disk.create_dir(folder).map_err(|error| StorageError::io("create", folder, &error))?;
        let handle = directory.open(&copy, OpenMode::Create)?;
        handle.write_at(&[cut], 0)?;
        handle.sync()?;
        let mut folders = folder.ancestors().take_while(|folder| folder.starts_with(&directory.root.path));
        folders.try_for_each(|folder| directory.open(folder, OpenMode::Directory)?.sync())
    }
}
