//! Parsers for what the server sends. COPY rows and pgoutput tuples both become a [`Tuple`] of Postgres text,
//! and one [`Decoder`] turns that into cells, so a value is the same whichever way it came.

mod array;
mod cell;
pub mod copy_text;
pub mod pgoutput;
#[cfg(test)]
mod tests;
mod time;

pub use cell::{Decoder, Scratch};

/// Where one column's text lies in a [`Tuple`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Extent {
    Null,
    Unsent,
    Text { start: usize, end: usize },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Value<'a> {
    Null,
    Unsent,
    Text(&'a [u8]),
}

#[derive(Clone, Copy, Debug)]
pub struct Tuple<'a> {
    bytes: &'a [u8],
    extents: &'a [Extent],
}

impl<'a> Tuple<'a> {
    pub fn column_count(&self) -> usize {
        self.extents.len()
    }

    #[inline]
    pub fn get(&self, column: usize) -> Value<'a> {
        match self.extents[column] {
            Extent::Null => Value::Null,
            Extent::Unsent => Value::Unsent,
            Extent::Text { start, end } => Value::Text(&self.bytes[start..end]),
        }
    }

    pub fn has_unsent(&self) -> bool {
        self.extents.contains(&Extent::Unsent)
    }

    /// No value is larger than this.
    #[inline]
    pub fn message_bytes(&self) -> usize {
        self.bytes.len()
    }
}
