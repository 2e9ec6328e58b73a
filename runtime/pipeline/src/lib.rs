//! What happens to records between a connector and the log: topic names, the JSON format and partitioning.
//! It does no I/O, and plans its work once per stream.

mod decoder;
mod encoder;
mod json;
mod naming;
mod partitioner;
mod schemas;

pub use decoder::Decoder;
pub use encoder::{Encoder, Target};
pub use naming::TopicNamer;
pub use schemas::{SCHEMA_HEADER, SchemaEntry};
