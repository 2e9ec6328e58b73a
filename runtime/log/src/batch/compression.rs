//! Kafka's four codecs, with a bound on what a batch may decompress to.

use std::io::{self, Read, Write};

use lz4_flex::frame::{BlockSize, FrameDecoder, FrameEncoder, FrameInfo};
use schemars::JsonSchema;
use serde::Deserialize;

use super::BadBatch;

/// Java wraps snappy blocks in this framing: the magic, two version numbers, then each block after its length.
const XERIAL_MAGIC: &[u8] = b"\x82SNAPPY\0";
const XERIAL_HEADER_BYTES: usize = 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Compression {
    None = 0,
    Gzip = 1,
    Snappy = 2,
    Lz4 = 3,
    Zstd = 4,
}

impl Compression {
    pub const ALL: [Self; 5] = [Self::None, Self::Gzip, Self::Snappy, Self::Lz4, Self::Zstd];

    /// Takes the number that a batch's attributes use.
    pub fn from_id(id: i16) -> Result<Self, BadBatch> {
        Self::ALL.into_iter().find(|codec| *codec as i16 == id).ok_or(BadBatch::Malformed("its codec is unknown"))
    }

    /// Appends `input`, compressed, to `out`.
    pub fn compress(self, input: &[u8], out: &mut Vec<u8>) {
        self.try_compress(input, out).expect("compressing into memory does not fail");
    }

    fn try_compress(self, input: &[u8], out: &mut Vec<u8>) -> io::Result<()> {
        match self {
            Self::None => out.extend_from_slice(input),
            Self::Gzip => {
                let mut encoder = flate2::write::GzEncoder::new(out, flate2::Compression::default());
                encoder.write_all(input)?;
                encoder.finish()?;
            }
            Self::Snappy => out.extend(snap::raw::Encoder::new().compress_vec(input)?),
            Self::Lz4 => {
                // Java's client reads only independent blocks, which is the default mode.
                let mut encoder = FrameEncoder::with_frame_info(FrameInfo::new().block_size(BlockSize::Max64KB), out);
                encoder.write_all(input)?;
                encoder.finish()?;
            }
            Self::Zstd => out.extend(zstd::bulk::compress(input, zstd::DEFAULT_COMPRESSION_LEVEL)?),
        }
        Ok(())
    }

    /// Replaces the content of `out`, and never grows it much past `max_bytes`.
    pub(super) fn decompress(self, input: &[u8], out: &mut Vec<u8>, max_bytes: usize) -> Result<(), BadBatch> {
        out.clear();
        let mut drain = |decoder: &mut dyn Read| decoder.take(max_bytes as u64 + 1).read_to_end(out).map(drop);
        match self {
            Self::None => drain(&mut &*input),
            Self::Gzip => drain(&mut flate2::bufread::MultiGzDecoder::new(input)),
            Self::Snappy => return unsnap(input, out, max_bytes),
            Self::Lz4 => drain(&mut FrameDecoder::new(input)),
            Self::Zstd => zstd::Decoder::with_buffer(input).and_then(|mut decoder| drain(&mut decoder)),
        }
        .map_err(undecodable)?;
        if out.len() > max_bytes { Err(BadBatch::TooLarge { max_bytes }) } else { Ok(()) }
    }
}

fn unsnap(input: &[u8], out: &mut Vec<u8>, max_bytes: usize) -> Result<(), BadBatch> {
    if !input.starts_with(XERIAL_MAGIC) {
        return unsnap_block(input, out, max_bytes);
    }
    let mut blocks = input.get(XERIAL_HEADER_BYTES..).ok_or(BadBatch::Truncated)?;
    while !blocks.is_empty() {
        let (size, rest) = blocks.split_first_chunk().ok_or(BadBatch::Truncated)?;
        let (block, rest) = rest.split_at_checked(u32::from_be_bytes(*size) as usize).ok_or(BadBatch::Truncated)?;
        unsnap_block(block, out, max_bytes)?;
        blocks = rest;
    }
    Ok(())
}

fn unsnap_block(block: &[u8], out: &mut Vec<u8>, max_bytes: usize) -> Result<(), BadBatch> {
    let start = out.len();
    let end = start.saturating_add(snap::raw::decompress_len(block).map_err(undecodable)?);
    if end > max_bytes {
        return Err(BadBatch::TooLarge { max_bytes });
    }
    out.resize(end, 0);
    snap::raw::Decoder::new().decompress(block, &mut out[start..]).map(drop).map_err(undecodable)
}

fn undecodable(error: impl ToString) -> BadBatch {
    BadBatch::Compression(error.to_string())
}
