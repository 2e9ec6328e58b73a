//! The file source and sink.

mod failure;
mod sink;
mod source;

pub use sink::{FileSinkConfig, Roll, SinkFormat};
pub use source::FileSourceConfig;
