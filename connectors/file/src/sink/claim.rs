//! A task's hold on one partition: a hidden folder with the stored position and the unfinished file.
//!
//! The folder is `TO/.acequia/CLUSTER/CONNECTOR/TOPIC/PARTITION/EPOCH-TOKEN`. A new owner renames it, and since
//! every operation goes by the full path, each one that the old owner tries from then on fails. No descriptor
//! stays open between operations, however many partitions there are.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::path::{Path, PathBuf};

use acequia_sdk::{CancellationToken, Error, Position, Result, Task, TopicPartition};
use serde::{Deserialize, Serialize};

use crate::failure::Doing;

const VERSION: u32 = 1;
const STATE: &str = "state";
const DRAFT: &str = ".draft";
const PART: &str = ".part";

/// Each time a file grows by this much, the disk is asked to start on it, which keeps the final sync short.
const WRITEBACK_BYTES: u64 = 4 << 20;

/// What all of a task's claims share.
pub(super) struct Destination {
    pub to: PathBuf,
    pub task: Task,
    pub dropped: CancellationToken,
}

impl Destination {
    /// A point between two effects. Work whose task has been dropped ends here.
    pub fn step(&self, name: &'static str) -> Result<()> {
        self.task.step(name)?;
        if self.dropped.is_cancelled() { Err(Error::transient("the task has ended")) } else { Ok(()) }
    }
}

/// Replacing this is the commit. Whoever finds its part still there publishes it.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct State {
    version: u32,
    pub position: Position,
    pub file: Option<Finished>,
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Finished {
    /// Its name in the claim's folder, which no other file ever has.
    pub part: String,
    /// Its name in the topic's folder, without the extension.
    pub stem: String,
    pub size_bytes: u64,
}

impl State {
    pub fn new(position: Position, file: Option<Finished>) -> Self {
        Self { version: VERSION, position, file }
    }
}

pub(super) struct Claim {
    pub partition: TopicPartition,
    pub folder: PathBuf,
    pub topic_folder: PathBuf,
    owner: String,
}

impl Claim {
    /// Shuts out the earlier owner.
    pub fn take(destination: &Destination, partition: TopicPartition) -> Result<Self> {
        let Destination { to, task, .. } = destination;
        let home = to.join(".acequia").join(&*task.cluster).join(&*task.connector).join(&*partition.topic);
        let home = home.join(partition.partition.to_string());
        if !home.try_exists().doing("open", &home)? {
            // The first epoch, which is no one's, appears whole or not at all, so there never are two.
            let staging = home.with_extension("new");
            fs::create_dir_all(staging.join("0-")).doing("create", &staging)?;
            destination.step("file sink: state folder prepared")?;
            fs::rename(&staging, &home)
                .or_else(|error| if home.exists() { Ok(()) } else { Err(error) })
                .doing("create", &home)?;
        }
        let epochs = names(&home).doing("list", &home)?.into_iter();
        let epochs = epochs.filter_map(|name| Some((name.split_once('-')?.0.parse::<u64>().ok()?, name)));
        let (epoch, earlier) = epochs.max().ok_or_else(|| {
            Error::needs_operator(format!("{} has lost the folder that holds the position", home.display()))
                .hint("put it back, or remove what is left of it")
        })?;
        // The token keeps an old owner out even after someone has deleted the state and the epochs start again.
        let owner = format!("{}-{:016x}", epoch.saturating_add(1), fastrand::u64(..));
        let claim = Self { folder: home.join(&owner), topic_folder: to.join(&*partition.topic), partition, owner };
        destination.step("file sink: epoch read")?;
        claim.checked(fs::rename(home.join(earlier), &claim.folder), "take over")?;
        Ok(claim)
    }

    /// The stored state, with everything unfinished removed.
    pub fn recover(&self, destination: &Destination) -> Result<Option<State>> {
        // A rename that the old owner had under way can still land. Without its draft it cannot, so drafts go first.
        self.remove(|name| name.ends_with(DRAFT))?;
        destination.step("file sink: drafts removed")?;
        let state = self.read_state()?;
        let committed = state.as_ref().and_then(|state| state.file.as_ref()).map(|file| &file.part);
        self.remove(|name| name.ends_with(PART) && Some(name) != committed.map(String::as_str))?;
        Ok(state)
    }

    fn read_state(&self) -> Result<Option<State>> {
        #[derive(Deserialize)]
        struct Versioned {
            version: u32,
        }

        let path = self.folder.join(STATE);
        let text = match fs::read(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound && self.folder.exists() => return Ok(None),
            text => self.checked(text, "read the state in")?,
        };
        let damaged = |error| {
            Error::needs_operator(format!("{} is damaged: {error}", path.display()))
                .hint("restore it, or give the connector a new name to write everything again")
        };
        match serde_json::from_slice::<Versioned>(&text).map_err(damaged)?.version {
            VERSION => serde_json::from_slice(&text).map_err(damaged),
            other => Err(Error::needs_operator(format!("{} has the unknown version {other}", path.display()))
                .hint("run the version of Acequia that wrote it")),
        }
    }

    fn remove(&self, is_unwanted: impl Fn(&str) -> bool) -> Result<()> {
        let names = self.checked(names(&self.folder), "list")?;
        let mut unwanted = names.iter().filter(|name| is_unwanted(name));
        unwanted.try_for_each(|name| self.discard(name))
    }

    pub fn discard(&self, name: &str) -> Result<()> {
        match fs::remove_file(self.folder.join(name)) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
            removed => self.checked(removed, "remove a file from"),
        }
    }

    pub fn part_name(&self, number: u64) -> String {
        format!("{}-{number}{PART}", self.owner)
    }

    /// Adds to a part that has `size_bytes` so far.
    pub fn append(&self, part: &str, size_bytes: u64, lines: &[u8]) -> Result<()> {
        let opened = File::options().append(true).create_new(size_bytes == 0).open(self.folder.join(part));
        let mut file = self.checked(opened, "write in")?;
        self.checked(file.write_all(lines), "write in")?;
        if size_bytes / WRITEBACK_BYTES != (size_bytes + lines.len() as u64) / WRITEBACK_BYTES {
            #[cfg(target_os = "linux")]
            let _ = rustix::fs::fadvise(&file, 0, None, rustix::fs::Advice::DontNeed);
        }
        Ok(())
    }

    pub fn sync_part(&self, finished: &Finished) -> Result<()> {
        let path = self.folder.join(&finished.part);
        let file = self.checked(File::options().append(true).open(&path), "write in")?;
        self.checked(file.sync_data(), "sync a file in")?;
        if self.checked(file.metadata(), "look into")?.len() != finished.size_bytes {
            return Err(Error::transient(format!(
                "something else has changed {}, so it is written again",
                path.display()
            )));
        }
        Ok(())
    }

    pub fn write_draft(&self, state: &State) -> Result<()> {
        let text = serde_json::to_vec(state).expect("the state serialises as JSON");
        self.checked(fs::write(self.draft(), text), "write in")
    }

    pub fn sync_draft(&self) -> Result<()> {
        self.checked(sync(&self.draft()), "sync a file in")
    }

    pub fn adopt_draft(&self) -> Result<()> {
        self.checked(fs::rename(self.draft(), self.folder.join(STATE)), "write in")
    }

    pub fn sync_folder(&self) -> Result<()> {
        self.checked(sync(&self.folder), "sync")
    }

    fn draft(&self) -> PathBuf {
        self.folder.join(format!("{}{DRAFT}", self.owner))
    }

    /// Tells being fenced from other failures in the claim's folder.
    pub fn checked<T>(&self, outcome: io::Result<T>, action: &str) -> Result<T> {
        if !outcome.as_ref().is_err_and(|error| error.kind() == ErrorKind::NotFound) {
            return outcome.doing(action, &self.folder);
        }
        if !self.folder.exists() && self.folder.parent().is_some_and(Path::exists) {
            return Err(Error::fenced(format!("a newer task has taken over {}", self.partition)));
        }
        Err(Error::transient(format!("something has been removed from {}", self.folder.display()))
            .hint("move finished files or topic folders as you like, but leave `.acequia` in place"))
    }
}

pub(super) fn sync(path: &Path) -> io::Result<()> {
    File::open(path)?.sync_all()
}

fn names(folder: &Path) -> io::Result<Vec<String>> {
    fs::read_dir(folder)?.map(|entry| Ok(entry?.file_name().to_string_lossy().into_owned())).collect()
}
