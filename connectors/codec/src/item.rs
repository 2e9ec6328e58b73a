//! One record, borrowed from its reader.

use acequia_sdk::{Payload, RecordWriter};
use twox_hash::XxHash64;

use crate::csv::Row;

pub struct Item<'a> {
    pub(crate) value: Value<'a>,
    /// The line on which it starts, from 1.
    pub line: u64,
    /// False for a last record without a line ending.
    pub is_terminated: bool,
}

pub(crate) enum Value<'a> {
    Bytes(&'a [u8]),
    Json(&'a [u8]),
    Row(Row<'a>),
}

impl Item<'_> {
    /// The names of a row's cells. They are the same for all records of one input.
    pub fn columns(&self) -> Option<&[String]> {
        match &self.value {
            Value::Row(row) => Some(row.columns()),
            _ => None,
        }
    }

    /// Sets the record's value. A row has one text or null cell for each of [`Self::columns`].
    #[inline]
    pub fn write(&self, record: &mut RecordWriter<'_>) {
        match &self.value {
            Value::Bytes(bytes) => record.value(&Payload::Bytes(bytes)),
            Value::Json(json) => record.value(&Payload::Json(json)),
            Value::Row(row) => record.value_row(|cells| row.write(cells)),
        }
    }

    /// The size of what [`Self::digest`] covers.
    #[inline]
    pub fn size_bytes(&self) -> usize {
        self.content().len()
    }

    /// Chains this record onto the digest of those before it. Line endings, encoding, quotes and separators
    /// leave no trace in it, so a file that an editor has saved again is still known. Offsets store it.
    #[inline]
    pub fn digest(&self, before: u64) -> u64 {
        self.digest_of_start(before, self.size_bytes())
    }

    /// The digest that this record had when only `size_bytes` of it were written.
    #[inline]
    pub fn digest_of_start(&self, before: u64, size_bytes: usize) -> u64 {
        let content = &self.content()[..size_bytes.min(self.size_bytes())];
        let names = match &self.value {
            Value::Row(row) => row.names_digest(content.len()),
            _ => 0,
        };
        XxHash64::oneshot(before ^ names, content)
    }

    #[inline]
    fn content(&self) -> &[u8] {
        match &self.value {
            Value::Bytes(bytes) | Value::Json(bytes) => bytes,
            Value::Row(row) => row.content(),
        }
    }
}
