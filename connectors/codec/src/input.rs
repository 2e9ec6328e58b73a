//! The text that has arrived and is not yet cut into records, as UTF-8.

use acequia_sdk::{Error, Result};
use encoding_rs::{Decoder, DecoderResult, UTF_8, UTF_16BE, UTF_16LE};
use serde::{Deserialize, Serialize};

use crate::{Encoding, binary};

const OPENING_BYTES: usize = 4096;

/// Stands in for bytes that cannot be decoded. It is never valid UTF-8, so the record that holds it is refused.
const UNDECODABLE: u8 = 0xff;

/// A place between two records. It holds for the same bytes, read with the same options.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Position {
    /// The text before it, in bytes of UTF-8, without a byte order mark.
    pub bytes: u64,
    /// The lines before it.
    pub lines: u64,
}

/// Why there are no more bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum End {
    /// The input is whole, so its last record counts even without a line ending.
    Complete,
    /// The input may yet grow, so a last record without a line ending is held back.
    Paused,
}

pub(crate) struct Input {
    pub buffer: Vec<u8>,
    /// Where in the buffer `position` is.
    pub start: usize,
    pub position: Position,
    pub end: Option<End>,
    /// The offset in the origin of the next byte to push.
    pub offset: u64,
    encoding: Encoding,
    /// Until the encoding is settled, the buffer holds the bytes as they came.
    is_open: bool,
    decoder: Option<Decoder>,
    discard_bytes: u64,
}

impl Input {
    pub fn new(encoding: Encoding) -> Self {
        Self {
            buffer: Vec::new(),
            start: 0,
            position: Position::default(),
            end: None,
            offset: 0,
            encoding,
            is_open: false,
            decoder: None,
            discard_bytes: 0,
        }
    }

    pub fn push(&mut self, bytes: &[u8]) {
        self.offset += bytes.len() as u64;
        self.append(bytes);
    }

    pub fn finish(&mut self, end: End) {
        self.end = Some(end);
        self.append(&[]);
    }

    /// Settles the encoding, and says whether enough has arrived for that.
    pub fn open(&mut self) -> Result<bool> {
        if self.is_open || (self.buffer.len() < OPENING_BYTES && self.end.is_none()) {
            return Ok(self.is_open);
        }
        let (encoding, mark_bytes) = encoding_rs::Encoding::for_bom(&self.buffer).unwrap_or((self.encoding.0, 0));
        if encoding != UTF_16LE && encoding != UTF_16BE {
            binary::refuse(&self.buffer[..self.buffer.len().min(OPENING_BYTES)])?;
        }
        self.is_open = true;
        if encoding == UTF_8 {
            self.start = mark_bytes;
        } else {
            self.encoding = Encoding(encoding);
            self.decoder = Some(encoding.new_decoder_without_bom_handling());
            let undecoded = std::mem::take(&mut self.buffer);
            self.append(&undecoded[mark_bytes..]);
        }
        Ok(true)
    }

    #[inline]
    pub fn text(&self) -> &[u8] {
        &self.buffer[self.start..]
    }

    pub fn is_decoded(&self) -> bool {
        self.decoder.is_some()
    }

    #[inline]
    pub fn consume(&mut self, bytes: usize, lines: u64) {
        self.start += bytes;
        self.position.bytes += bytes as u64;
        self.position.lines += lines;
    }

    /// UTF-8 is skipped by moving `offset`. Any other encoding has to be decoded up to there.
    pub fn skip_to(&mut self, position: Position) {
        let Some(distance) = position.bytes.checked_sub(self.position.bytes) else { return };
        let at_hand = distance.min(self.text().len() as u64);
        self.start += at_hand as usize;
        self.position = position;
        if self.is_decoded() {
            self.discard_bytes = distance - at_hand;
        } else {
            self.offset += distance - at_hand;
        }
    }

    pub fn undecodable(&self) -> Error {
        let name = if self.is_decoded() { self.encoding.0.name() } else { "UTF-8" };
        Error::bad_record(format!("the text is not {name}"))
            .hint("save it as UTF-8, or set `encoding` to the one that it has, such as `windows-1252`")
    }

    fn append(&mut self, mut bytes: &[u8]) {
        self.buffer.drain(..std::mem::take(&mut self.start));
        let Some(decoder) = &mut self.decoder else { return self.buffer.extend_from_slice(bytes) };
        let mut piece = [0; 4096];
        loop {
            let is_last = self.end == Some(End::Complete);
            let (result, read, written) = decoder.decode_to_utf8_without_replacement(bytes, &mut piece, is_last);
            self.buffer.extend_from_slice(&piece[..written]);
            bytes = &bytes[read..];
            match result {
                DecoderResult::InputEmpty => break,
                DecoderResult::OutputFull => {}
                DecoderResult::Malformed(..) => self.buffer.push(UNDECODABLE),
            }
        }
        self.start = self.discard_bytes.min(self.buffer.len() as u64) as usize;
        self.discard_bytes -= self.start as u64;
    }
}
