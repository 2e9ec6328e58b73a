//! One entry of `paths`, taken apart so that only folders that can hold a match are walked.

use std::ffi::OsStr;
use std::path::{Component, Path, PathBuf};

use acequia_sdk::{Error, Result};
use globset::{GlobBuilder, GlobMatcher};

pub(super) struct Pattern {
    pub text: String,
    /// The folder that the pattern spells out. Empty for the working directory.
    pub root: PathBuf,
    /// What follows the root. The last one is never [`Part::Folders`].
    pub parts: Vec<Part>,
}

pub(super) enum Part {
    Name(String),
    Wildcard(Wildcard),
    /// `**`: any number of folders.
    Folders,
}

pub(super) struct Wildcard(GlobMatcher);

impl Pattern {
    pub fn new(text: &str) -> Result<Self> {
        let path = Path::new(text);
        if path.file_name().is_none() || text.ends_with('/') {
            return Err(
                Error::needs_operator(format!("`{text}` names no file")).hint("write a glob such as `in/*.csv`")
            );
        }
        let components = path.components().filter(|component| *component != Component::CurDir);
        let names = components.map(|component| component.as_os_str().to_string_lossy());
        let mut parts = names.map(|name| Part::new(&name)).collect::<Result<Vec<_>>>()?;
        parts.dedup_by(|one, other| matches!((one, other), (Part::Folders, Part::Folders)));
        if matches!(parts.last(), Some(Part::Folders)) {
            parts.push(Part::new("*")?);
        }
        let mut root = PathBuf::new();
        while let [Part::Name(name), _, ..] = &parts[..] {
            root.push(name);
            parts.remove(0);
        }
        Ok(Self { text: text.to_owned(), root, parts })
    }

    pub fn is_literal(&self) -> bool {
        matches!(self.parts[..], [Part::Name(_)])
    }
}

impl Part {
    fn new(name: &str) -> Result<Self> {
        if name == "**" {
            return Ok(Self::Folders);
        }
        if !name.contains(['*', '?', '[', '{']) {
            return Ok(Self::Name(name.to_owned()));
        }
        let glob = GlobBuilder::new(name).empty_alternates(true).build().map_err(|error| {
            Error::needs_operator(format!("`{name}` is not a glob: {}", error.kind()))
                .hint("mend it, or put `\\` before a bracket that is part of the name")
        })?;
        Ok(Self::Wildcard(Wildcard(glob.compile_matcher())))
    }
}

impl Wildcard {
    /// Also matches `DATA.CSV` to `*.csv`, and `report [1].csv` to itself.
    pub fn matches(&self, name: &OsStr) -> bool {
        let text = self.0.glob().glob();
        if is_hidden(name) && !text.starts_with('.') {
            return false;
        }
        let path = Path::new(name);
        let in_lower_case = |extension: &OsStr| {
            extension.as_encoded_bytes().iter().any(u8::is_ascii_uppercase)
                && self.0.is_match(path.with_extension(extension.to_ascii_lowercase()))
        };
        self.0.is_match(path) || name == text || path.extension().is_some_and(in_lower_case)
    }
}

pub(super) fn is_hidden(name: &OsStr) -> bool {
    name.as_encoded_bytes().starts_with(b".")
}
