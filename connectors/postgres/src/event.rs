//! Change events: a table's schemas, and the writing of its rows into a batch.

use std::sync::{Arc, LazyLock};
use std::time::{SystemTime, UNIX_EPOCH};

use acequia_sdk::change::{self, Op};
use acequia_sdk::{
    BATCH_TARGET_BYTES, Batch, CellsWriter, Error, Field, OwnedCells, RecordWriter, Result, Schema, Stream, Task, Type,
};

use crate::connect::malformed;
use crate::decode::{Decoder, Scratch, Tuple, Value};
use crate::names::TableName;
use crate::position::{Lsn, Position};

static SOURCE_SCHEMA: LazyLock<Arc<Schema>> = LazyLock::new(|| {
    let text = |name| Field::required(name, Type::Text);
    let number = |name| Field::required(name, Type::Int64);
    let fields = vec![
        text("version"),
        text("connector"),
        text("name"),
        number("ts_ms"),
        text("snapshot"),
        text("db"),
        text("schema"),
        text("table"),
        Field::nullable("txId", Type::Int64),
        number("lsn"),
        number("commit_lsn"),
        number("ordinal"),
    ];
    Schema::new("postgresql.source", fields)
});

pub fn now_ms() -> i64 {
    SystemTime::now().duration_since(UNIX_EPOCH).map_or(0, |elapsed| elapsed.as_millis() as i64)
}

/// When and where a change happened.
#[derive(Clone, Copy, Default)]
pub struct Stamp {
    pub committed_ms: i64,
    /// `None` in a copy.
    pub xid: Option<u32>,
    pub lsn: Lsn,
    pub position: Position,
}

pub struct Column {
    pub field: Field,
    pub decoder: Decoder,
}

/// One table's columns at one time, with all that its events share.
pub struct Layout {
    pub name: TableName,
    stream: Arc<Stream>,
    decoders: Vec<Decoder>,
    /// The indexes of the key's columns.
    key: Vec<usize>,
    /// The cells of `source` that come before its time, and those between `snapshot` and `txId`.
    source_head: OwnedCells,
    source_table: OwnedCells,
    record_max_bytes: usize,
}

impl Layout {
    pub fn new(task: &Task, database: &str, name: &TableName, columns: Vec<Column>, key: Vec<usize>) -> Self {
        let (fields, decoders): (Vec<_>, _) = columns.into_iter().map(|column| (column.field, column.decoder)).unzip();
        let key_fields: Vec<_> = key.iter().map(|index| Field { nullable: false, ..fields[*index].clone() }).collect();
        let stream = Stream {
            labels: vec![name.schema.clone(), name.table.clone()],
            key_schema: (!key.is_empty()).then(|| Schema::new(format!("{name}.key"), key_fields)),
            value_schema: Some(change::schema(&Schema::new(name.to_string(), fields), &SOURCE_SCHEMA)),
        };
        let texts = |texts: [&str; 3]| {
            let mut cells = OwnedCells::default();
            texts.iter().for_each(|text| cells.writer().text(text));
            cells
        };
        Self {
            name: name.clone(),
            stream: Arc::new(stream),
            decoders,
            key,
            source_head: texts([env!("CARGO_PKG_VERSION"), "postgresql", &task.connector]),
            source_table: texts([database, &name.schema, &name.table]),
            record_max_bytes: task.record_max_bytes,
        }
    }

    pub fn too_large(&self, size_bytes: usize) -> Error {
        let (name, limit) = (&self.name, self.record_max_bytes);
        Error::bad_record(format!("a row of {name} takes {size_bytes} bytes, and a record may take {limit}"))
            .hint("raise `record_max_bytes`, or leave the table out")
    }

    #[inline]
    fn check(&self, rows: [Option<Tuple<'_>>; 2]) -> Result<()> {
        let mut rows = rows.iter().flatten();
        if rows.clone().any(|row| row.column_count() != self.decoders.len()) {
            return Err(malformed("row: it has the wrong number of columns"));
        }
        if rows.clone().all(|row| row.message_bytes() <= self.record_max_bytes / 2) {
            return Ok(());
        }
        let value_bytes = |row: &Tuple<'_>, column: usize| match (row.get(column), &self.decoders[column]) {
            (Value::Text(hex), Decoder::Bytea) => hex.len() / 2,
            (Value::Text(text), _) => text.len(),
            _ => 0,
        };
        let row_bytes = |row| (0..self.decoders.len()).map(|column| value_bytes(row, column)).sum::<usize>();
        let size_bytes = rows.by_ref().map(row_bytes).sum();
        if size_bytes > self.record_max_bytes { Err(self.too_large(size_bytes)) } else { Ok(()) }
    }

    #[inline]
    fn write_cells(
        &self,
        row: Tuple<'_>,
        columns: impl Iterator<Item = usize>,
        out: &mut CellsWriter<'_>,
        scratch: &mut Scratch,
    ) -> Result<()> {
        for column in columns {
            match row.get(column) {
                Value::Null => out.null(),
                Value::Unsent => out.unchanged(),
                Value::Text(text) => self.decoders[column]
                    .write(text, out, scratch)
                    .ok_or_else(|| malformed(&format!("value in column {} of {}", column + 1, self.name)))?,
            }
        }
        Ok(())
    }

    #[inline]
    fn write_key(&self, row: Tuple<'_>, record: &mut RecordWriter<'_>, scratch: &mut Scratch) -> Result<()> {
        record.key_row(|out| self.write_cells(row, self.key.iter().copied(), out, scratch))
    }

    #[inline]
    fn write_source(&self, stamp: &Stamp, out: &mut CellsWriter<'_>) {
        out.extend(&self.source_head.cells());
        out.int(stamp.committed_ms);
        out.text(if stamp.xid.is_some() { "false" } else { "true" });
        out.extend(&self.source_table.cells());
        match stamp.xid {
            Some(xid) => out.int(xid.into()),
            None => out.null(),
        }
        out.int(stamp.lsn.0.cast_signed());
        out.int(stamp.position.lsn.0.cast_signed());
        out.int(stamp.position.ordinal.cast_signed());
    }
}

/// The batch that is being filled.
#[derive(Default)]
pub struct Events {
    batch: Batch,
    scratch: Scratch,
    /// When the rows now being written were read, so that the clock is asked once for many.
    pub seen_ms: i64,
}

impl Events {
    #[inline]
    pub fn is_full(&self) -> bool {
        self.batch.size_bytes() >= BATCH_TARGET_BYTES
    }

    pub fn batch(&self) -> &Batch {
        &self.batch
    }

    /// Hands over the batch. The next is likely to be of the same size, and starts with room for that.
    pub fn take(&mut self) -> Batch {
        let capacity = self.batch.size_bytes().min(BATCH_TARGET_BYTES);
        std::mem::replace(&mut self.batch, Batch::with_capacity(capacity))
    }

    /// Adds the records of one change. A row that is too large adds none.
    #[inline]
    pub fn push(&mut self, layout: &Layout, op: Op, rows: [Option<Tuple<'_>>; 2], stamp: &Stamp) -> Result<()> {
        layout.check(rows)?;
        match rows {
            [Some(old), None] => self.delete(layout, old, stamp),
            [Some(old), Some(new)] if layout.key.iter().any(|column| old.get(*column) != new.get(*column)) => {
                self.delete(layout, old, stamp)?;
                self.event(layout, Op::Create, [None, Some(new)], stamp)
            }
            _ => self.event(layout, op, rows, stamp),
        }
    }

    fn delete(&mut self, layout: &Layout, old: Tuple<'_>, stamp: &Stamp) -> Result<()> {
        self.event(layout, Op::Delete, [Some(old), None], stamp)?;
        if !layout.key.is_empty() {
            let mut tombstone = self.batch.record(&layout.stream);
            layout.write_key(old, &mut tombstone, &mut self.scratch)?;
            tombstone.finish();
        }
        Ok(())
    }

    fn event(&mut self, layout: &Layout, op: Op, rows: [Option<Tuple<'_>>; 2], stamp: &Stamp) -> Result<()> {
        let scratch = &mut self.scratch;
        let mut record = self.batch.record(&layout.stream);
        match rows[1].or(rows[0]) {
            None => record.broadcast(),
            Some(_) if layout.key.is_empty() => {}
            Some(row) => layout.write_key(row, &mut record, scratch)?,
        }
        record.value_row(|out| {
            for row in rows {
                match row {
                    Some(row) => out.row(|out| layout.write_cells(row, 0..layout.decoders.len(), out, scratch))?,
                    None => out.null(),
                }
            }
            out.row(|out| layout.write_source(stamp, out));
            out.text(op.code());
            out.int(self.seen_ms);
            Ok::<_, Error>(())
        })?;
        record.finish();
        Ok(())
    }
}
