//! What a connector is written against: records and their schemas, errors, settings, and the
//! [`Source`] and [`Sink`] traits. Nothing here knows how topics are stored or encoded.

mod batch;
pub mod change;
mod error;
mod outbox;
mod position;
mod row;
mod schema;
pub mod settings;
mod sink;
mod source;
mod task;
mod template;

pub use async_trait::async_trait;
pub use tokio_util::sync::CancellationToken;

pub use batch::{Batch, Headers, Payload, Record, RecordWriter, Stream};
pub use error::{Error, ErrorKind, Result};
pub use outbox::{Acks, Budget, Commits, Inbox, Outbox, Parcel, Permit, Room, Ticket, outbox};
pub use position::{Offset, Position, Positions, SourceOffsets, SourcePartition, TopicId, TopicPartition};
pub use row::{Cell, Cells, CellsWriter, OwnedCells, TextWriter};
pub use schema::{Field, Schema, SchemaKind, Type};
pub use sink::{Flush, Sink, SinkBatch, SinkConfig};
pub use source::{BATCH_TARGET_BYTES, Source, SourceBatch, SourceConfig, SourceIo};
pub use task::{CopyProgress, Report, StepHook, Task};
pub use template::Template;
