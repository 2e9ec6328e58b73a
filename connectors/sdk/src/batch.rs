//! A batch of records: one byte arena and an index into it. Adding a record allocates nothing of its own.

use std::ops::Range;
use std::sync::Arc;

use crate::{Cell, Cells, CellsWriter, Schema};

/// What a run of records has in common: where in the origin they come from, and their schemas.
///
/// Make one per table or file layout and share it: topics and encoders are planned once per `Arc`.
#[derive(Debug, Default)]
pub struct Stream {
    /// One value for each of [`crate::SourceConfig::STREAM_LABELS`]. They name the topic.
    pub labels: Vec<String>,
    /// Needed where keys are rows.
    pub key_schema: Option<Arc<Schema>>,
    /// Needed where values are rows.
    pub value_schema: Option<Arc<Schema>>,
}

/// A record's key or value.
#[derive(Clone, Debug, PartialEq)]
pub enum Payload<'a> {
    /// No key, or a tombstone.
    Null,
    Bytes(&'a [u8]),
    /// Bytes known to be one JSON value, in UTF-8, with no line break.
    Json(&'a [u8]),
    /// A row over the stream's schema.
    Row(Cells<'a>),
}

#[derive(Clone, Debug)]
pub struct Record<'a> {
    pub key: Payload<'a>,
    pub value: Payload<'a>,
    pub headers: Headers<'a>,
    /// Milliseconds since 1970. Where a source gives none, the record gets the time at which it is written.
    pub timestamp_ms: Option<i64>,
    /// In a sink's batch, the record's offset. A source may put its own position here, such as a line number.
    pub offset: i64,
    /// Whether it goes to every partition of its topic, as a truncate must.
    pub is_broadcast: bool,
}

/// A record's headers, in order. A name may repeat.
#[derive(Clone, Debug)]
pub struct Headers<'a>(Cells<'a>);

impl<'a> Iterator for Headers<'a> {
    type Item = (&'a str, Option<&'a [u8]>);

    #[inline]
    fn next(&mut self) -> Option<Self::Item> {
        match (self.0.next()?, self.0.next()?) {
            (Cell::Text(name), Cell::Bytes(value)) => Some((name, Some(value))),
            (Cell::Text(name), _) => Some((name, None)),
            _ => unreachable!("a header starts with its name"),
        }
    }
}

#[derive(Default)]
pub struct Batch {
    arena: Vec<u8>,
    entries: Vec<Entry>,
    /// Each stream, with the index of the first of the consecutive entries that belong to it.
    runs: Vec<(Arc<Stream>, usize)>,
}

#[derive(Default)]
struct Entry {
    key: Span,
    value: Span,
    headers: Range<u32>,
    timestamp_ms: Option<i64>,
    offset: i64,
    is_broadcast: bool,
}

#[derive(Default)]
struct Span {
    form: Form,
    range: Range<u32>,
}

#[derive(Clone, Copy, Default)]
enum Form {
    #[default]
    Null,
    Bytes,
    Json,
    Row,
}

impl Batch {
    pub fn with_capacity(size_bytes: usize) -> Self {
        Self { arena: Vec::with_capacity(size_bytes), ..Self::default() }
    }

    /// Starts a record. It joins the batch at [`RecordWriter::finish`]; dropped before that, it leaves no trace.
    #[inline]
    pub fn record<'a>(&'a mut self, stream: &'a Arc<Stream>) -> RecordWriter<'a> {
        RecordWriter { keep_bytes: self.arena.len(), batch: self, stream, entry: Entry::default() }
    }

    pub fn len(&self) -> usize {
        self.entries.len()
    }

    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    /// The memory that its records take.
    #[inline]
    pub fn size_bytes(&self) -> usize {
        self.arena.len() + self.entries.len() * size_of::<Entry>()
    }

    /// Removes the records and keeps the memory.
    pub fn clear(&mut self) {
        self.arena.clear();
        self.entries.clear();
        self.runs.clear();
    }

    pub fn records(&self) -> impl ExactSizeIterator<Item = Record<'_>> {
        self.entries.iter().map(|entry| self.view(entry))
    }

    /// The records in order, grouped into runs of one stream.
    pub fn runs(&self) -> impl Iterator<Item = (&Arc<Stream>, impl ExactSizeIterator<Item = Record<'_>>)> {
        self.runs.iter().enumerate().map(|(index, (stream, start))| {
            let end = self.runs.get(index + 1).map_or(self.entries.len(), |next| next.1);
            (stream, self.entries[*start..end].iter().map(|entry| self.view(entry)))
        })
    }

    #[inline]
    fn view(&self, entry: &Entry) -> Record<'_> {
        Record {
            key: self.payload(&entry.key),
            value: self.payload(&entry.value),
            headers: Headers(Cells::new(self.slice(&entry.headers))),
            timestamp_ms: entry.timestamp_ms,
            offset: entry.offset,
            is_broadcast: entry.is_broadcast,
        }
    }

    #[inline]
    fn payload(&self, span: &Span) -> Payload<'_> {
        match span.form {
            Form::Null => Payload::Null,
            Form::Bytes => Payload::Bytes(self.slice(&span.range)),
            Form::Json => Payload::Json(self.slice(&span.range)),
            Form::Row => Payload::Row(Cells::new(self.slice(&span.range))),
        }
    }

    #[inline]
    fn slice(&self, range: &Range<u32>) -> &[u8] {
        &self.arena[range.start as usize..range.end as usize]
    }

    #[inline]
    fn end(&self) -> u32 {
        u32::try_from(self.arena.len()).expect("the record limit keeps a batch under 4 GiB")
    }
}

/// Fills in one record. Whatever is not set is null.
pub struct RecordWriter<'a> {
    batch: &'a mut Batch,
    stream: &'a Arc<Stream>,
    entry: Entry,
    /// How much of the arena outlives this writer.
    keep_bytes: usize,
}

impl RecordWriter<'_> {
    #[inline]
    pub fn key(&mut self, key: &Payload<'_>) {
        self.entry.key = self.copy(key);
    }

    #[inline]
    pub fn value(&mut self, value: &Payload<'_>) {
        self.entry.value = self.copy(value);
    }

    /// Writes the key in place, one cell for each field of the stream's key schema.
    #[inline]
    pub fn key_row<T>(&mut self, write: impl FnOnce(&mut CellsWriter<'_>) -> T) -> T {
        let (span, result) = self.append(Form::Row, |arena| write(&mut CellsWriter(arena)));
        self.entry.key = span;
        result
    }

    /// Writes the value in place, one cell for each field of the stream's value schema.
    #[inline]
    pub fn value_row<T>(&mut self, write: impl FnOnce(&mut CellsWriter<'_>) -> T) -> T {
        let (span, result) = self.append(Form::Row, |arena| write(&mut CellsWriter(arena)));
        self.entry.value = span;
        result
    }

    /// Sets all of the record's headers.
    pub fn headers<'h>(&mut self, headers: impl IntoIterator<Item = (&'h str, Option<&'h [u8]>)>) {
        let (span, ()) = self.append(Form::Row, |arena| {
            let mut cells = CellsWriter(arena);
            for (name, value) in headers {
                cells.text(name);
                match value {
                    Some(value) => cells.bytes(value),
                    None => cells.null(),
                }
            }
        });
        self.entry.headers = span.range;
    }

    #[inline]
    pub fn timestamp_ms(&mut self, timestamp_ms: i64) {
        self.entry.timestamp_ms = Some(timestamp_ms);
    }

    #[inline]
    pub fn offset(&mut self, offset: i64) {
        self.entry.offset = offset;
    }

    pub fn broadcast(&mut self) {
        self.entry.is_broadcast = true;
    }

    #[inline]
    pub fn finish(mut self) {
        let batch = &mut *self.batch;
        if !batch.runs.last().is_some_and(|(last, _)| Arc::ptr_eq(last, self.stream)) {
            batch.runs.push((Arc::clone(self.stream), batch.entries.len()));
        }
        batch.entries.push(std::mem::take(&mut self.entry));
        self.keep_bytes = batch.arena.len();
    }

    #[inline]
    fn copy(&mut self, payload: &Payload<'_>) -> Span {
        match payload {
            Payload::Null => Span::default(),
            Payload::Bytes(bytes) => self.append(Form::Bytes, |arena| arena.extend_from_slice(bytes)).0,
            Payload::Json(bytes) => self.append(Form::Json, |arena| arena.extend_from_slice(bytes)).0,
            Payload::Row(cells) => self.append(Form::Row, |arena| CellsWriter(arena).extend(cells)).0,
        }
    }

    #[inline]
    fn append<T>(&mut self, form: Form, write: impl FnOnce(&mut Vec<u8>) -> T) -> (Span, T) {
        let start = self.batch.end();
        let result = write(&mut self.batch.arena);
        (Span { form, range: start..self.batch.end() }, result)
    }
}

impl Drop for RecordWriter<'_> {
    #[inline]
    fn drop(&mut self) {
        self.batch.arena.truncate(self.keep_bytes);
    }
}
