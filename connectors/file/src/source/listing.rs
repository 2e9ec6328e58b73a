//! The files that match at one moment, in the order in which they are read.

use std::collections::HashSet;
use std::fs::{self, Metadata};
use std::io::{self, ErrorKind};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use acequia_sdk::{CancellationToken, Error, Result};
use serde::{Deserialize, Serialize};

use super::pattern::{Part, Pattern, is_hidden};
use super::watch::Watcher;
use crate::failure::Doing;

/// What the file system says of a file. While it stays the same, so does the content.
/// It leaves out the device, whose number can change at a reboot.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Stamp {
    pub inode: u64,
    pub born_ns: Option<u64>,
    pub size: u64,
    pub modified_ns: i64,
    pub changed_ns: i64,
}

impl Stamp {
    pub fn of(file: &Metadata) -> Self {
        let nanoseconds = |seconds: i64, rest: i64| seconds.saturating_mul(1_000_000_000).saturating_add(rest);
        let born = file.created().ok().and_then(|born| born.duration_since(SystemTime::UNIX_EPOCH).ok());
        Self {
            inode: file.ino(),
            born_ns: born.map(|born| born.as_nanos() as u64).filter(|&born| born > 0),
            size: file.len(),
            modified_ns: nanoseconds(file.mtime(), file.mtime_nsec()),
            changed_ns: nanoseconds(file.ctime(), file.ctime_nsec()),
        }
    }

    /// Inodes are reused, so one counts only with its time of birth or, failing that, an untouched content.
    pub fn is_same_file(&self, other: &Self) -> bool {
        (self.inode, self.born_ns) == (other.inode, other.born_ns)
            && (self.born_ns.is_some() || self.is_unwritten(other))
    }

    pub fn is_unwritten(&self, since: &Self) -> bool {
        (self.size, self.modified_ns) == (since.size, since.modified_ns)
    }

    pub fn modified(&self) -> SystemTime {
        SystemTime::UNIX_EPOCH + Duration::from_nanos(self.modified_ns.max(0) as u64)
    }
}

/// A folder's device and inode, which tell it from the empty mount point that is left when its disk is away.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct FolderId(u64, u64);

impl FolderId {
    pub fn of(folder: &Path) -> io::Result<Self> {
        fs::metadata(openable(folder)).map(|folder| Self(folder.dev(), folder.ino()))
    }
}

pub(super) struct Found {
    pub path: PathBuf,
    /// The path as text, which names its offset.
    pub name: String,
    /// How much of the name is its pattern's root.
    pub root_bytes: usize,
    pub folder: FolderId,
    pub device: u64,
    pub stamp: Stamp,
}

impl Found {
    /// Whether its last change was a rename, which stamps the file and its folder at one instant after the last
    /// write. It finds most of the renames that no watch saw, such as those just before the start.
    pub fn bears_marks_of_rename(&self) -> bool {
        let Stamp { modified_ns, changed_ns, .. } = self.stamp;
        let folder = || fs::metadata(openable(self.path.parent()?)).ok().map(|folder| Stamp::of(&folder).modified_ns);
        changed_ns > modified_ns
            && folder().is_some_and(|folder_ns| folder_ns > modified_ns && folder_ns.abs_diff(changed_ns) < 1_000_000)
    }
}

#[derive(Default)]
pub(super) struct Listing {
    /// By pattern and then by path. A file that several paths lead to is here once.
    pub files: Vec<Found>,
    /// What could not be looked into.
    pub failures: Vec<Error>,
    /// The indexes of the patterns without a match.
    pub unmatched: Vec<usize>,
}

impl Listing {
    /// `None` if it was stopped part way.
    pub fn take(patterns: &[Pattern], watcher: &mut Watcher, stop: &CancellationToken) -> Option<Self> {
        let mut listing = Self::default();
        for (index, pattern) in patterns.iter().enumerate() {
            let start = listing.files.len();
            let root_bytes = name_of(&pattern.root.join("")).len();
            Walk { listing: &mut listing, pattern, root_bytes, watcher, stop }.folder(&pattern.root, &pattern.parts);
            listing.files[start..].sort_unstable_by(|one, other| one.name.cmp(&other.name));
            if listing.files.len() == start {
                listing.unmatched.push(index);
            }
        }
        let mut seen = HashSet::new();
        listing.files.retain(|file| seen.insert((file.device, file.stamp.inode)));
        (!stop.is_cancelled()).then_some(listing)
    }
}

struct Walk<'a> {
    listing: &'a mut Listing,
    pattern: &'a Pattern,
    root_bytes: usize,
    watcher: &'a mut Watcher,
    stop: &'a CancellationToken,
}

impl Walk<'_> {
    fn folder(&mut self, folder: &Path, parts: &[Part]) {
        if let Err(error) = self.enter(folder, parts) {
            self.failed(Err(error), "list", openable(folder));
        }
    }

    fn enter(&mut self, folder: &Path, parts: &[Part]) -> io::Result<()> {
        let (part, rest) = parts.split_first().expect("a pattern ends with a file");
        let id = FolderId::of(folder)?;
        // The watch comes first, so that no arrival falls between it and the listing.
        self.watcher.add(folder);
        let wildcard = match part {
            Part::Name(name) => {
                self.matched(folder.join(name), id, rest, |path| fs::metadata(path));
                return Ok(());
            }
            Part::Wildcard(wildcard) => Some(wildcard),
            Part::Folders => None,
        };
        let mut below = Vec::new();
        for entry in fs::read_dir(openable(folder))?.take_while(|_| !self.stop.is_cancelled()) {
            let entry = entry?;
            let (name, Ok(kind)) = (entry.file_name(), entry.file_type()) else { continue };
            match wildcard {
                Some(wildcard) if wildcard.matches(&name) => {
                    let stat = |path: &Path| if kind.is_symlink() { fs::metadata(path) } else { entry.metadata() };
                    self.matched(folder.join(name), id, rest, stat);
                }
                // Links to folders are not followed, since they can form a loop.
                None if kind.is_dir() && !is_hidden(&name) && name != "lost+found" => below.push(folder.join(name)),
                _ => {}
            }
        }
        if wildcard.is_none() {
            self.folder(folder, rest);
            below.iter().for_each(|below| self.folder(below, parts));
        }
        Ok(())
    }

    fn matched(
        &mut self,
        path: PathBuf,
        folder: FolderId,
        rest: &[Part],
        stat: impl Fn(&Path) -> io::Result<Metadata>,
    ) {
        if !rest.is_empty() {
            return self.folder(&path, rest);
        }
        match stat(&path) {
            Ok(file) if file.is_file() => {
                let (name, root_bytes, stamp) = (name_of(&path), self.root_bytes, Stamp::of(&file));
                self.listing.files.push(Found { path, name, root_bytes, folder, device: file.dev(), stamp });
            }
            Ok(_) if self.pattern.is_literal() => self.listing.failures.push(
                Error::needs_operator(format!("{} is not a regular file", path.display()))
                    .hint("for the files in a folder, write a glob such as `in/*.csv`"),
            ),
            other => self.failed(other.map(drop), "look at", &path),
        }
    }

    /// Something that is not there is no failure: it has just gone, or has yet to come.
    fn failed(&mut self, outcome: io::Result<()>, action: &str, path: &Path) {
        if !outcome.as_ref().is_err_and(|error| matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory))
        {
            let failure: Result<()> = outcome.doing(action, path);
            self.listing.failures.extend(failure.err());
        }
    }
}

pub(super) fn openable(folder: &Path) -> &Path {
    if folder.as_os_str().is_empty() { Path::new(".") } else { folder }
}

/// Bytes that are not UTF-8 are spelt out, so that two such names stay apart.
pub(super) fn name_of(path: &Path) -> String {
    let mut name = String::with_capacity(path.as_os_str().len());
    for chunk in path.as_os_str().as_encoded_bytes().utf8_chunks() {
        name.push_str(chunk.valid());
        name.extend(chunk.invalid().escape_ascii().map(char::from));
    }
    name
}
