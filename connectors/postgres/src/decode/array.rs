//! Postgres' array text, such as `{{1,NULL},{"a \"b\"",c}}`, as nested lists.

use acequia_sdk::CellsWriter;

use super::{Decoder, Scratch};

/// Postgres' own limit.
const DIMENSIONS_MAX: usize = 6;

pub(super) fn write(
    text: &[u8],
    element: &Decoder,
    delimiter: u8,
    out: &mut CellsWriter<'_>,
    scratch: &mut Scratch,
) -> Option<()> {
    let unescaped = scratch.elements.pop().unwrap_or_default();
    let mut parser = Parser { rest: text, element, delimiter, unescaped, scratch };
    let written = parser.list(out, DIMENSIONS_MAX).filter(|()| parser.rest.is_empty());
    parser.scratch.elements.push(parser.unescaped);
    written
}

struct Parser<'a> {
    rest: &'a [u8],
    element: &'a Decoder,
    delimiter: u8,
    unescaped: Vec<u8>,
    scratch: &'a mut Scratch,
}

impl Parser<'_> {
    fn list(&mut self, out: &mut CellsWriter<'_>, dimensions_left: usize) -> Option<()> {
        self.rest = self.rest.strip_prefix(b"{")?;
        out.list(|out| {
            if let Some(rest) = self.rest.strip_prefix(b"}") {
                self.rest = rest;
                return Some(());
            }
            loop {
                match self.rest.first()? {
                    b'{' if dimensions_left > 1 => self.list(out, dimensions_left - 1)?,
                    b'{' => return None,
                    b'"' => self.quoted(out)?,
                    _ => self.bare(out)?,
                }
                match *self.rest.split_off_first()? {
                    b'}' => return Some(()),
                    byte if byte == self.delimiter => {}
                    _ => return None,
                }
            }
        })
    }

    fn bare(&mut self, out: &mut CellsWriter<'_>) -> Option<()> {
        let end = self.rest.iter().position(|byte| *byte == self.delimiter || *byte == b'}')?;
        match self.rest.split_off(..end)? {
            b"NULL" => out.null(),
            text => self.element.write(text, out, self.scratch)?,
        }
        Some(())
    }

    fn quoted(&mut self, out: &mut CellsWriter<'_>) -> Option<()> {
        self.rest.split_off_first()?;
        self.unescaped.clear();
        loop {
            let end = memchr::memchr2(b'"', b'\\', self.rest)?;
            self.unescaped.extend_from_slice(self.rest.split_off(..end)?);
            if *self.rest.split_off_first()? == b'"' {
                return self.element.write(&self.unescaped, out, self.scratch);
            }
            self.unescaped.push(*self.rest.split_off_first()?);
        }
    }
}
