//! The readers, on files as people save them and on seeded random ones.

mod csv;
mod lines;
mod properties;

use std::sync::Arc;

use acequia_codec::{CsvOptions, Encoding, End, Format, Options, Position, Reader};
use acequia_sdk::{Batch, Cell, Payload};

fn options(format: Format) -> Options {
    Options { format, encoding: Encoding::default(), csv: CsvOptions::default(), record_max_bytes: 1 << 20 }
}

fn encoded(format: Format, name: &str) -> Options {
    Options { encoding: name.to_owned().try_into().unwrap(), ..options(format) }
}

fn utf16(text: &str) -> Vec<u8> {
    text.encode_utf16().flat_map(u16::to_le_bytes).collect()
}

#[derive(Debug, Default, PartialEq)]
struct Read {
    columns: Vec<String>,
    /// A row's cells are joined by `|`, with `∅` for null.
    values: Vec<String>,
    lines: Vec<u64>,
    positions: Vec<Position>,
    digest: u64,
    error: Option<String>,
}

fn read(options: Options, input: impl AsRef<[u8]>) -> Read {
    read_in_pieces(Reader::new(options), input.as_ref(), End::Complete, || usize::MAX)
}

fn read_in_pieces(mut reader: Reader, input: &[u8], end: End, mut piece_bytes: impl FnMut() -> usize) -> Read {
    let (mut read, mut batch, stream) = (Read::default(), Batch::default(), Arc::default());
    let mut is_finished = false;
    loop {
        match reader.next_record() {
            Ok(Some(item)) => {
                let mut record = batch.record(&stream);
                item.write(&mut record);
                record.finish();
                read.columns = item.columns().unwrap_or_default().to_vec();
                read.digest = item.digest(read.digest);
                read.lines.push(item.line);
                read.positions.push(reader.position());
            }
            Ok(None) if is_finished => break,
            Ok(None) => match &input[reader.offset() as usize..] {
                [] => {
                    reader.finish(end);
                    is_finished = true;
                }
                rest => reader.push(&rest[..rest.len().min(piece_bytes())]),
            },
            Err(error) => {
                read.error = Some(error.to_string());
                break;
            }
        }
    }
    read.values = batch.records().map(|record| shown(record.value)).collect();
    read
}

fn shown(value: Payload<'_>) -> String {
    match value {
        Payload::Bytes(bytes) | Payload::Json(bytes) => String::from_utf8_lossy(bytes).into_owned(),
        Payload::Row(cells) => {
            cells.map(|cell| if let Cell::Text(text) = cell { text } else { "∅" }).collect::<Vec<_>>().join("|")
        }
        Payload::Null => panic!("a reader makes no tombstone"),
    }
}

impl Read {
    #[track_caller]
    fn gives(&self, values: &[&str]) -> &Self {
        assert_eq!(self.error, None);
        assert_eq!(self.values, values);
        self
    }

    #[track_caller]
    fn fails_after(&self, records: usize, words: &[&str]) {
        let error = self.error.as_deref().unwrap_or_else(|| panic!("no error: {self:?}"));
        assert!(words.iter().all(|word| error.contains(word)), "{error}");
        assert_eq!(self.values.len(), records, "{self:?}");
    }
}
