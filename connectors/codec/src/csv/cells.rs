//! Splits one row into cells.
//!
//! The usual CSV parsers accept any use of quotes, so one stray quote silently joins many rows into a cell.
//! This one insists that a quoted cell is closed, and that it ends where it is closed.

use acequia_sdk::{Error, Result};

use crate::lines::{Extent, count_endings};

const CELLS_MAX: usize = 65_536;

#[derive(Clone, Copy, Debug)]
pub(super) struct Dialect {
    pub separator: u8,
    /// Whether spaces around cells are for the eye only, as in `id, name`.
    pub is_spaced: bool,
}

/// The cells of one row. A NUL follows each, so that all are UTF-8 if the whole is.
#[derive(Default)]
pub(super) struct Cells {
    pub text: Vec<u8>,
    pub ends: Vec<usize>,
    /// How many cells after the first have a space in front.
    pub spaced: usize,
}

/// Where a cell stops in the row's text, or `None` if that has yet to arrive.
type Stop = Option<usize>;

impl Cells {
    pub fn len(&self) -> usize {
        self.ends.len()
    }

    pub fn iter(&self) -> impl Iterator<Item = &[u8]> {
        let mut start = 0;
        self.ends.iter().map(move |&end| &self.text[std::mem::replace(&mut start, end + 1)..end])
    }

    /// Takes the first row of `text`, if all of it is there.
    #[inline]
    pub fn split(&mut self, text: &[u8], dialect: Dialect, is_complete: bool) -> Result<Option<Extent>> {
        self.text.clear();
        self.ends.clear();
        self.spaced = 0;
        if text.is_empty() {
            return Ok(None);
        }
        let (mut at, mut lines) = (0, 1);
        loop {
            let spaces = if dialect.is_spaced { count_spaces(&text[at..], dialect) } else { 0 };
            self.spaced += usize::from(at > 0 && spaces > 0);
            at += spaces;
            if text.get(at) == Some(&b'"') {
                let Some(size) = self.quoted(&text[at..], dialect, is_complete)? else { return Ok(None) };
                lines += count_endings(&text[at..at + size]);
                at += size;
            } else {
                at += self.bare(&text[at..], dialect);
            }
            self.ends.push(self.text.len());
            self.text.push(0);
            if text.get(at) != Some(&dialect.separator) {
                return Ok(Extent::ending_at(text, at, lines, is_complete));
            }
            if self.len() == CELLS_MAX {
                return Err(Error::bad_record(format!("the row has over {CELLS_MAX} cells")).hint("mend the line"));
            }
            at += 1;
        }
    }

    #[inline]
    fn bare(&mut self, text: &[u8], dialect: Dialect) -> usize {
        let size = memchr::memchr3(dialect.separator, b'\n', b'\r', text).unwrap_or(text.len());
        self.text.extend_from_slice(if dialect.is_spaced { text[..size].trim_ascii_end() } else { &text[..size] });
        size
    }

    fn quoted(&mut self, text: &[u8], dialect: Dialect, is_complete: bool) -> Result<Stop> {
        let start = self.text.len();
        let mut at = 1;
        loop {
            let Some(size) = memchr::memchr(b'"', &text[at..]) else {
                return if is_complete { Err(stray_quote("is never closed")) } else { Ok(None) };
            };
            self.text.extend_from_slice(&text[at..at + size]);
            at += size + 1;
            if text.get(at) != Some(&b'"') {
                break;
            }
            self.text.push(b'"');
            at += 1;
        }
        at += count_spaces(&text[at..], dialect);
        match text.get(at) {
            None | Some(b'\n' | b'\r') => Ok(Some(at)),
            Some(&byte) if byte == dialect.separator => Ok(Some(at)),
            // Many writers of tabs quote nothing, so a cell there may simply begin with a quotation.
            _ if dialect.separator == b'\t' && memchr::memchr3(b'\t', b'\n', b'\r', &text[..at]).is_none() => {
                self.text.truncate(start);
                Ok(Some(self.bare(text, dialect)))
            }
            _ => Err(stray_quote("is not closed at the end of a cell")),
        }
    }
}

#[inline]
fn count_spaces(text: &[u8], dialect: Dialect) -> usize {
    text.iter().take_while(|&&byte| byte == b' ' && byte != dialect.separator).count()
}

fn stray_quote(what: &str) -> Error {
    Error::bad_record(format!("a quote that opens a cell {what}"))
        .hint("close or remove it, and write a quote inside a quoted cell twice")
}
