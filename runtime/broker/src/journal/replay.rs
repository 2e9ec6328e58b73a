//! Reads the journal back after a stop, and decides whether a bad frame is a torn tail or damage.

use super::frame::{self, FrameHeader, HEADER_BYTES};
use super::{FILES, Journal, Origin};
use crate::directory::{Directory, Handle};
use crate::disk::OpenMode;
use crate::error::{Result, StorageError};
use crate::op::Op;

const READ_AHEAD_BYTES: usize = 64 << 10;

pub(crate) enum Replayed {
    Frame {
        now_ms: i64,
        ops: Vec<Op>,
    },
    /// The journal went on in its other file, and the checkpoint that was begun there did not finish.
    Switch(Origin),
}

/// Hands over all that follows `origin`, makes it durable, and gives the journal ready for its next frame.
pub(crate) fn replay(
    directory: &Directory,
    mut origin: Origin,
    mut apply: impl FnMut(Replayed) -> Result<()>,
) -> Result<Journal> {
    let open = |name| directory.open(&directory.path(name), OpenMode::Existing);
    let files = [open(FILES[0])?, open(FILES[1])?];
    let mut reader = Reader::new(&files[origin.file], origin)?;
    reader.read_frames(&mut apply)?;

    let next_origin = origin.next(reader.sequence);
    let mut next = Reader::new(&files[next_origin.file], next_origin)?;
    match next.header()? {
        Some(header) if header.sequence < reader.sequence => {}
        Some(header) if header.sequence > reader.sequence => return Err(reader.damage()),
        _ => {
            apply(Replayed::Switch(next_origin))?;
            next.read_frames(&mut apply)?;
            reader.settle()?;
            (reader, origin) = (next, next_origin);
        }
    }
    reader.settle()?;
    let Reader { sequence, position, .. } = reader;
    Ok(Journal { files, origin, sequence, position, size_bytes: None })
}

struct Reader<'a> {
    handle: &'a Handle,
    size_bytes: u64,
    origin: Origin,
    /// Of the frame that is expected next, as is `position`.
    sequence: u64,
    position: u64,
    last_frame_position: u64,
    window: Vec<u8>,
    window_position: u64,
}

impl<'a> Reader<'a> {
    fn new(handle: &'a Handle, origin: Origin) -> Result<Self> {
        let size_bytes = handle.size()?;
        if size_bytes < HEADER_BYTES as u64 {
            return Err(StorageError::damaged(&handle.path, "it is empty"));
        }
        let (sequence, window) = (origin.sequence, Vec::new());
        Ok(Self {
            handle,
            size_bytes,
            origin,
            sequence,
            position: 0,
            last_frame_position: 0,
            window,
            window_position: 0,
        })
    }

    /// Gives fewer bytes than `size` where the file ends.
    fn bytes(&mut self, position: u64, size: usize) -> Result<&[u8]> {
        let available = self.size_bytes.saturating_sub(position) as usize;
        let size = size.min(available);
        if position < self.window_position || position + size as u64 > self.window_position + self.window.len() as u64 {
            self.window = vec![0; size.max(READ_AHEAD_BYTES).min(available)];
            self.window_position = position;
            self.handle.read_at(&mut self.window, position)?;
        }
        Ok(&self.window[(position - self.window_position) as usize..][..size])
    }

    fn header(&mut self) -> Result<Option<FrameHeader>> {
        let salt = self.origin.salt;
        Ok(FrameHeader::decode(self.bytes(self.position, HEADER_BYTES)?, salt))
    }

    fn read_frames(&mut self, apply: &mut impl FnMut(Replayed) -> Result<()>) -> Result<()> {
        loop {
            let header = match self.header()? {
                Some(header) if header.sequence == self.sequence && header.body_bytes == 0 => return Ok(()),
                Some(header) if header.sequence == self.sequence => header,
                // Nothing has been written to the file since it was freed.
                Some(header) if header.sequence < self.sequence && self.position == 0 => return Ok(()),
                _ => return self.check_torn(),
            };
            let body_position = self.position + HEADER_BYTES as u64;
            let body = self.bytes(body_position, header.body_bytes as usize)?;
            if body.len() < header.body_bytes as usize || crc_fast::crc32_iscsi(body) != header.body_checksum {
                return self.check_torn();
            }
            let (now_ms, ops) = frame::decode_body(body).ok_or_else(|| self.damage())?;
            apply(Replayed::Frame { now_ms, ops })?;
            self.last_frame_position = self.position;
            (self.sequence, self.position) = (self.sequence + 1, body_position + u64::from(header.body_bytes));
        }
    }

    /// A later frame proves that the bad one had been synced, and so acknowledged.
    fn check_torn(&mut self) -> Result<()> {
        let (salt, sequence) = (self.origin.salt, self.sequence);
        let salt_bytes = salt.to_be_bytes();
        let finder = memchr::memmem::Finder::new(&salt_bytes);
        for position in (self.position..self.size_bytes).step_by(READ_AHEAD_BYTES) {
            let bytes = self.bytes(position, READ_AHEAD_BYTES + HEADER_BYTES)?;
            let mut headers = finder.find_iter(bytes).filter_map(|at| FrameHeader::decode(&bytes[at..], salt));
            // The bad frame's own end mark is written together with it, and proves nothing.
            if headers.any(|header| header.sequence > sequence + u64::from(header.body_bytes == 0)) {
                return Err(self.damage());
            }
        }
        let path = self.handle.path.display();
        tracing::warn!("{path} ends in an unfinished write at byte {}, which is left out", self.position);
        Ok(())
    }

    fn damage(&self) -> StorageError {
        let what = format!("the entry at byte {} cannot be read, and acknowledged ones follow it", self.position);
        StorageError::damaged(&self.handle.path, what)
    }

    /// The last frame may exist only in the page cache, and after a failed sync the kernel takes it for written.
    /// Writing it again makes sure that nothing becomes readable which a power cut could take back.
    fn settle(&mut self) -> Result<()> {
        let (handle, from, end_mark) = (self.handle, self.last_frame_position, self.origin.end_mark(self.sequence));
        let last_frame = self.bytes(from, (self.position - from) as usize)?;
        handle.write_at(&[last_frame, &end_mark], from)?;
        handle.sync()
    }
}
