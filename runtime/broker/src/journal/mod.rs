//! The journal: two files, written in turn and overwritten in place.
//!
//! Overwriting changes no file's size or blocks, so a sync has only the data to write. Each frame is synced before
//! the next is begun, which is how `replay` tells a torn last frame from damage.

mod bypass;
mod frame;
#[cfg(test)]
mod fuzz;
mod replay;
mod salvage;

use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::directory::{Directory, Handle};
use crate::disk::OpenMode;
use crate::error::{Result, StorageError};
use crate::op::Op;
pub(crate) use bypass::Bypass;
use frame::{FrameHeader, HEADER_BYTES};
pub(crate) use replay::{Replayed, replay};
pub(crate) use salvage::{remains, replay_what_is_left};

pub(crate) const FILES: [&str; 2] = ["journal-0", "journal-1"];

const PAGE: &[u8] = &[0; 4096];
/// A small frame that lengthens the file lengthens it by this many pages, so that the next ones do not.
const SPARE_PAGES: usize = 64;
const SMALL_FRAME_BYTES: u64 = 32 << 10;

/// Where replay begins: at the front of a file, with the frame of this number.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct Origin {
    /// Begins every header. Clients never learn it, so no record that they write can pass for a frame.
    salt: u64,
    file: usize,
    sequence: u64,
}

impl Origin {
    /// Of a new journal.
    pub fn first() -> Self {
        let (high, low) = Uuid::new_v4().as_u64_pair();
        Self { salt: high ^ low, file: 0, sequence: 1 }
    }

    fn end_mark(&self, sequence: u64) -> [u8; HEADER_BYTES] {
        FrameHeader::of(sequence, &[]).encode(self.salt)
    }

    fn next(self, sequence: u64) -> Self {
        Self { file: 1 - self.file, sequence, ..self }
    }
}

/// Writes an empty journal.
pub(crate) fn create(directory: &Directory, origin: Origin) -> Result<Origin> {
    for (name, sequence) in FILES.into_iter().zip([origin.sequence, 0]) {
        let handle = directory.open(&directory.path(name), OpenMode::Create)?;
        handle.write_at(&[&origin.end_mark(sequence)], 0)?;
        handle.sync()?;
    }
    Ok(origin)
}

/// Cuts the file that a finished checkpoint has freed, if one huge commit has left it longer than `max_bytes`.
pub(crate) fn shrink_spare(directory: &Directory, in_use: Origin, max_bytes: u64) -> Result<()> {
    let spare = directory.open(&directory.path(FILES[1 - in_use.file]), OpenMode::Existing)?;
    if spare.size()? > max_bytes {
        spare.file.set_size(max_bytes).map_err(|error| spare.write_error(&error))?;
    }
    Ok(())
}

pub(crate) struct Journal {
    files: [Handle; 2],
    /// Of the file in use.
    origin: Origin,
    /// Of the next frame, as is `position`.
    sequence: u64,
    position: u64,
    /// The size of the file in use, once it has been asked for.
    size_bytes: Option<u64>,
}

impl Journal {
    /// Makes the ops durable, with one write and one sync. After an error that is not fatal they never will be.
    pub fn append(&mut self, now_ms: i64, ops: &[&Op]) -> Result<()> {
        let written = frame::with_body(now_ms, ops, |body| self.write(body));
        let handle = &self.files[self.origin.file];
        match written {
            Ok(end) => {
                handle.sync()?;
                (self.sequence, self.position) = (self.sequence + 1, end);
                Ok(())
            }
            Err(error) if error.is_fatal() => Err(error),
            Err(error) => {
                // The frame may be whole although the write failed, and must not be replayed once it is refused.
                let erased = handle.write_at(&[&self.origin.end_mark(self.sequence)], self.position);
                erased.map_err(|error| StorageError::Failed(format!("cannot undo a write to the journal: {error}")))?;
                handle.sync()?;
                Err(error)
            }
        }
    }

    /// Returns where the frame ends.
    fn write(&mut self, body: &[&[u8]]) -> Result<u64> {
        let handle = &self.files[self.origin.file];
        let header = FrameHeader::of(self.sequence, body);
        let end = self.position + HEADER_BYTES as u64 + u64::from(header.body_bytes);
        // Filling the last page spares the kernel reading its old content from the device.
        let marked_end = end + HEADER_BYTES as u64;
        let mut padded_end = marked_end.next_multiple_of(PAGE.len() as u64);
        let padding = &PAGE[..(padded_end - marked_end) as usize];
        let size_bytes = self.size_bytes.map_or_else(|| handle.size(), Ok)?;

        let (header, end_mark) = (header.encode(self.origin.salt), self.origin.end_mark(self.sequence + 1));
        handle.write_at(&[&[header.as_slice()], body, &[&end_mark, padding]].concat(), self.position)?;
        if padded_end > size_bytes && end - self.position < SMALL_FRAME_BYTES {
            match handle.write_at(&[PAGE; SPARE_PAGES], padded_end) {
                Ok(()) => padded_end += (SPARE_PAGES * PAGE.len()) as u64,
                Err(StorageError::DiskFull) => {}
                Err(error) => return Err(error),
            }
        }
        self.size_bytes = Some(size_bytes.max(padded_end));
        Ok(end)
    }

    /// Moves to the front of the other file, which a finished checkpoint must have freed.
    pub fn switch(&mut self) -> Origin {
        (self.origin, self.position, self.size_bytes) = (self.origin.next(self.sequence), 0, None);
        self.origin
    }
}
