//! What has been read of each file: the source's offsets, and how they follow files that move or vanish.
//!
//! A path or an inode only proposes which offset belongs to a file. Whenever the file's stamp has changed, the
//! digest of its records decides.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::io::ErrorKind;
use std::path::Path;
use std::time::{Duration, SystemTime};

use acequia_codec::Position;
use acequia_sdk::{Error, Result, SourceOffsets, SourcePartition};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::listing::{FolderId, Found, Stamp, name_of};
use super::pattern::Pattern;

const VERSION: u32 = 1;

/// An editor that saves a file, or a rename during a listing, hides it for a moment.
const DELETED_GRACE: Duration = Duration::from_secs(1);

/// For a file whose folder is away, or that was taken out half read, perhaps to be mended.
const AWAY_GRACE: Duration = Duration::from_secs(7 * 24 * 3600);

#[derive(Serialize, Deserialize)]
struct Key<T> {
    path: T,
}

#[derive(Deserialize)]
struct Versioned {
    version: u32,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Entry {
    version: u32,
    pub stamp: Stamp,
    folder: FolderId,
    root_bytes: usize,
    /// A digest of the settings under which `progress.position` holds.
    pub settings: u64,
    pub progress: Progress,
    pub is_finished: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    missing_since_ms: Option<u64>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Progress {
    pub position: Position,
    pub records: u64,
    /// Of all those records.
    pub digest: u64,
    /// The size of the last record, if no line ending followed it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub unterminated_bytes: Option<usize>,
}

impl Entry {
    pub fn new(file: &Found, settings: u64, progress: Progress, is_finished: bool) -> Self {
        let Found { stamp, folder, root_bytes, .. } = *file;
        Self { version: VERSION, stamp, folder, root_bytes, settings, progress, is_finished, missing_since_ms: None }
    }
}

pub(super) struct Ledger {
    entries: HashMap<String, Entry>,
    /// The names whose entries differ from the offsets that were sent.
    changed: HashSet<String>,
}

impl Ledger {
    pub fn load(offsets: &SourceOffsets) -> Result<Self> {
        let mut entries = HashMap::new();
        for partition in offsets.partitions() {
            let version = offsets.get::<Versioned>(partition)?.map(|stored| stored.version);
            let Some(key) = partition.parse::<Key<String>>().filter(|_| version == Some(VERSION)) else {
                let cause = format!("the stored offset of {} has an unknown version", partition.as_json());
                return Err(Error::needs_operator(cause).hint(
                    "run the version of Acequia that wrote it, or give the connector a new name to start afresh",
                ));
            };
            entries.extend(offsets.get(partition)?.map(|entry| (key.path, entry)));
        }
        Ok(Self { entries, changed: HashSet::new() })
    }

    pub fn get(&self, file: &Found) -> Option<&Entry> {
        self.entries.get(&file.name)
    }

    pub fn is_read(&self, file: &Found) -> bool {
        self.get(file).is_some_and(|entry| entry.is_finished && entry.stamp == file.stamp)
    }

    pub fn set(&mut self, name: &str, entry: Entry) {
        if self.entries.get(name) != Some(&entry) {
            self.entries.insert(name.to_owned(), entry);
            self.changed.insert(name.to_owned());
        }
    }

    fn remove(&mut self, name: &str) -> Option<Entry> {
        self.changed.insert(name.to_owned());
        self.entries.remove(name)
    }

    pub fn changes(&self) -> usize {
        self.changed.len()
    }

    pub fn take_changes(&mut self) -> BTreeMap<SourcePartition, Option<Value>> {
        let offset = |entry| serde_json::to_value(entry).expect("an offset serialises as JSON");
        let change = |path: String| (SourcePartition::new(&Key { path: &path }), self.entries.get(&path).map(offset));
        self.changed.drain().map(change).collect()
    }

    /// Moves entries to the present names of their files. The moves belong in one commit, as names can be swapped.
    pub fn follow(&mut self, files: &[Found], patterns: &[Pattern]) {
        let stays = |file: &&Found| self.get(file).is_some_and(|entry| entry.stamp.is_same_file(&file.stamp));
        let (settled, unsettled): (Vec<_>, Vec<_>) = files.iter().partition(stays);
        if unsettled.is_empty() || settled.len() == self.entries.len() {
            return;
        }
        let settled: HashSet<&str> = settled.iter().map(|file| file.name.as_str()).collect();
        let listed: HashSet<&str> = unsettled.iter().map(|file| file.name.as_str()).collect();
        let roots: Vec<_> = patterns.iter().map(|pattern| name_of(&pattern.root.join(""))).collect();
        let (mut by_inode, mut by_relative_name) = (HashMap::new(), HashMap::new());
        for (name, entry) in self.entries.iter().filter(|(name, _)| !settled.contains(name.as_str())) {
            by_inode.insert((entry.stamp.inode, entry.stamp.born_ns), name);
            // When `paths` is pointed at a copy of the folder, only the names below the root are the same.
            let (root, relative) = name.split_at_checked(entry.root_bytes).unwrap_or_default();
            if !listed.contains(name.as_str()) && !roots.iter().any(|other| other == root) {
                by_relative_name.insert(relative, name);
            }
        }
        let renamed = unsettled.iter().filter_map(|&file| {
            let old = by_inode.remove(&(file.stamp.inode, file.stamp.born_ns))?;
            self.entries[old].stamp.is_same_file(&file.stamp).then(|| (old.clone(), file))
        });
        let copied = unsettled.iter().filter(|file| self.get(file).is_none());
        let copied =
            copied.filter_map(|&file| Some((by_relative_name.remove(&file.name[file.root_bytes..])?.clone(), file)));
        let mut taken = HashSet::new();
        let moves: Vec<_> = renamed.chain(copied).filter(|(_, file)| taken.insert(&file.name)).collect();
        let moved: Vec<_> = moves.into_iter().filter_map(|(old, file)| Some((self.remove(&old)?, file))).collect();
        for (entry, file) in moved {
            self.set(&file.name, entry);
        }
    }

    /// Drops the entries of files that are gone. With `is_last` there is no later listing to confirm it.
    pub fn sweep(&mut self, files: &[Found], now: SystemTime, is_last: bool) {
        let mut present = 0;
        for file in files {
            let Some(entry) = self.get(file) else { continue };
            present += 1;
            let Found { folder, root_bytes, .. } = *file;
            self.set(&file.name, Entry { folder, root_bytes, missing_since_ms: None, ..*entry });
        }
        if present == self.entries.len() {
            return;
        }
        let listed: HashSet<&str> = files.iter().map(|file| file.name.as_str()).collect();
        let now_ms = now.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_millis() as u64;
        let mut folders = HashMap::new();
        self.entries.retain(|name, entry| {
            if listed.contains(name.as_str()) {
                return true;
            }
            let is_noted = entry.missing_since_ms.is_some();
            let missing_for =
                Duration::from_millis(now_ms.saturating_sub(*entry.missing_since_ms.get_or_insert(now_ms)));
            let folder = Path::new(name).parent().unwrap_or(Path::new(""));
            let is_gone = missing_for >= AWAY_GRACE
                || (entry.is_finished
                    && (is_last || missing_for >= DELETED_GRACE)
                    && *folders.entry(folder.to_owned()).or_insert_with(|| FolderId::of(folder).ok())
                        == Some(entry.folder)
                    && std::fs::symlink_metadata(name).is_err_and(|error| error.kind() == ErrorKind::NotFound));
            if is_gone || !is_noted {
                self.changed.insert(name.clone());
            }
            !is_gone
        });
    }
}
