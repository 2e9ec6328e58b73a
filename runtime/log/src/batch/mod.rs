//! Kafka's v2 record batch: the form that records have on disk, on the wire and across [`crate::Log`].

mod compression;
mod header;
mod marker;
mod reader;
mod rewrite;
mod varint;
mod writer;

pub use compression::Compression;
pub use header::{HEADER_BYTES, Header, set_base_offset};
pub use marker::marker;
pub use reader::{RecordBatch, RecordHeaders, Records, StoredRecord, batches};
pub use writer::BatchWriter;

/// What is wrong with bytes that should be record batches.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum BadBatch {
    #[error("the batch is cut short")]
    Truncated,
    #[error("the batch has format {0}, and only format 2 is supported")]
    Magic(i8),
    #[error("the batch does not match its checksum")]
    Checksum,
    #[error("the batch is malformed: {0}")]
    Malformed(&'static str),
    #[error("the batch does not decompress: {0}")]
    Compression(String),
    #[error("the batch decompresses to more than {max_bytes} bytes")]
    TooLarge { max_bytes: usize },
}
