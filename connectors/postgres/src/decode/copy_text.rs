//! Rows in COPY's text format, whose first column is the row's `ctid`.

use super::cell::integer;
use super::{Extent, Tuple, Value};
use crate::copy::Tid;

#[derive(Default)]
pub struct RowParser {
    extents: Vec<Extent>,
    unescaped: Vec<u8>,
}

impl RowParser {
    /// Takes one line with its line break, as each CopyData message holds.
    #[inline]
    pub fn parse<'a>(&'a mut self, line: &'a [u8]) -> Option<(Tid, Tuple<'a>)> {
        let line = line.strip_suffix(b"\n")?;
        let bytes = if self.split_in_place(line) {
            line
        } else {
            self.split_unescaping(line)?;
            &self.unescaped
        };
        let Value::Text(ctid) = (Tuple { bytes, extents: &self.extents }).get(0) else { return None };
        Some((tid(ctid)?, Tuple { bytes, extents: &self.extents[1..] }))
    }

    /// Gives up at the first escape other than that of NULL.
    #[inline]
    fn split_in_place(&mut self, line: &[u8]) -> bool {
        self.extents.clear();
        let (mut start, mut is_null) = (0, false);
        let extent = |start, end, is_null| if is_null { Extent::Null } else { Extent::Text { start, end } };
        for at in memchr::memchr2_iter(b'\t', b'\\', line) {
            if line[at] == b'\t' {
                self.extents.push(extent(start, at, is_null));
                (start, is_null) = (at + 1, false);
            } else if at == start && line.get(at + 1) == Some(&b'N') {
                is_null = true;
            } else {
                return false;
            }
        }
        self.extents.push(extent(start, line.len(), is_null));
        true
    }

    fn split_unescaping(&mut self, line: &[u8]) -> Option<()> {
        self.extents.clear();
        self.unescaped.clear();
        let mut field_start = 0;
        for field_end in memchr::memchr_iter(b'\t', line).chain([line.len()]) {
            let mut field = &line[field_start..field_end];
            field_start = field_end + 1;
            if field == b"\\N" {
                self.extents.push(Extent::Null);
                continue;
            }
            let start = self.unescaped.len();
            while let Some(at) = memchr::memchr(b'\\', field) {
                self.unescaped.extend_from_slice(&field[..at]);
                // COPY TO never writes the octal and hexadecimal escapes that COPY FROM accepts.
                self.unescaped.push(match *field.get(at + 1)? {
                    b'b' => 0x08,
                    b'f' => 0x0c,
                    b'n' => b'\n',
                    b'r' => b'\r',
                    b't' => b'\t',
                    b'v' => 0x0b,
                    other => other,
                });
                field = &field[at + 2..];
            }
            self.unescaped.extend_from_slice(field);
            self.extents.push(Extent::Text { start, end: self.unescaped.len() });
        }
        Some(())
    }
}

#[inline]
fn tid(text: &[u8]) -> Option<Tid> {
    let inner = text.strip_prefix(b"(")?.strip_suffix(b")")?;
    let comma = inner.iter().position(|byte| *byte == b',')?;
    Some(Tid::new(integer(&inner[..comma])?.try_into().ok()?, integer(&inner[comma + 1..])?.try_into().ok()?))
}
