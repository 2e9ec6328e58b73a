//! The cells of a typed row, packed one after another in a batch's arena.
//!
//! A cell is a tag and, for most tags, eight bytes of value or four bytes of length and then its content.
//! This layout lives in memory only.

use std::fmt;

const NULL: u8 = 0;
const UNCHANGED: u8 = 1;
const FALSE: u8 = 2;
const TRUE: u8 = 3;
const INT: u8 = 4;
const FLOAT: u8 = 5;
const TEXT: u8 = 6;
const BYTES: u8 = 7;
const LIST: u8 = 8;
const ROW: u8 = 9;

/// One value of a row or list. [`crate::Type`] says which variant each type uses.
#[derive(Clone, Debug, PartialEq)]
pub enum Cell<'a> {
    Null,
    /// The origin did not send this value, which is not to say that it is NULL.
    Unchanged,
    Bool(bool),
    Int(i64),
    Float(f64),
    Text(&'a str),
    Bytes(&'a [u8]),
    List(Cells<'a>),
    Row(Cells<'a>),
}

/// The cells of a row, in the order of its schema's fields, or the items of a list.
#[derive(Clone, PartialEq)]
pub struct Cells<'a>(&'a [u8]);

impl<'a> Cells<'a> {
    /// `packed` must be exactly what one [`CellsWriter`] wrote: reading text relies on it.
    pub(crate) fn new(packed: &'a [u8]) -> Self {
        Self(packed)
    }

    #[inline]
    fn take<const N: usize>(&mut self) -> [u8; N] {
        let (head, rest) = self.0.split_first_chunk().expect("a cell is written whole");
        self.0 = rest;
        *head
    }

    #[inline]
    fn take_sized(&mut self) -> &'a [u8] {
        let size = u32::from_ne_bytes(self.take());
        let (content, rest) = self.0.split_at(size as usize);
        self.0 = rest;
        content
    }
}

impl<'a> Iterator for Cells<'a> {
    type Item = Cell<'a>;

    #[inline]
    fn next(&mut self) -> Option<Cell<'a>> {
        Some(match *self.0.split_off_first()? {
            NULL => Cell::Null,
            UNCHANGED => Cell::Unchanged,
            FALSE => Cell::Bool(false),
            TRUE => Cell::Bool(true),
            INT => Cell::Int(i64::from_ne_bytes(self.take())),
            FLOAT => Cell::Float(f64::from_ne_bytes(self.take())),
            // SAFETY: a text cell is written only through `CellsWriter::text` and `TextWriter`, which take `str`s.
            #[expect(unsafe_code)]
            TEXT => Cell::Text(unsafe { str::from_utf8_unchecked(self.take_sized()) }),
            BYTES => Cell::Bytes(self.take_sized()),
            LIST => Cell::List(Cells(self.take_sized())),
            ROW => Cell::Row(Cells(self.take_sized())),
            tag => unreachable!("no cell is written with tag {tag}"),
        })
    }
}

impl fmt::Debug for Cells<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.clone()).finish()
    }
}

/// Appends cells to a row or list. The methods that take a closure pass its result through.
pub struct CellsWriter<'a>(pub(crate) &'a mut Vec<u8>);

impl CellsWriter<'_> {
    #[inline]
    pub fn null(&mut self) {
        self.0.push(NULL);
    }

    #[inline]
    pub fn unchanged(&mut self) {
        self.0.push(UNCHANGED);
    }

    #[inline]
    pub fn bool(&mut self, value: bool) {
        self.0.push(if value { TRUE } else { FALSE });
    }

    #[inline]
    pub fn int(&mut self, value: i64) {
        self.fixed(INT, value.to_ne_bytes());
    }

    #[inline]
    pub fn float(&mut self, value: f64) {
        self.fixed(FLOAT, value.to_ne_bytes());
    }

    #[inline]
    pub fn text(&mut self, value: &str) {
        self.sized(TEXT, value.as_bytes());
    }

    #[inline]
    pub fn bytes(&mut self, value: &[u8]) {
        self.sized(BYTES, value);
    }

    /// Writes a text cell in pieces.
    #[inline]
    pub fn text_with<T>(&mut self, write: impl FnOnce(&mut TextWriter<'_>) -> T) -> T {
        self.nested(TEXT, |arena| write(&mut TextWriter(arena)))
    }

    #[inline]
    pub fn list<T>(&mut self, write: impl FnOnce(&mut CellsWriter<'_>) -> T) -> T {
        self.nested(LIST, |arena| write(&mut CellsWriter(arena)))
    }

    #[inline]
    pub fn row<T>(&mut self, write: impl FnOnce(&mut CellsWriter<'_>) -> T) -> T {
        self.nested(ROW, |arena| write(&mut CellsWriter(arena)))
    }

    /// Copies cells that were written before, such as those that many rows share.
    #[inline]
    pub fn extend(&mut self, cells: &Cells<'_>) {
        self.0.extend_from_slice(cells.0);
    }

    #[inline]
    fn fixed(&mut self, tag: u8, value: [u8; 8]) {
        let mut cell = [tag; 9];
        cell[1..].copy_from_slice(&value);
        self.0.extend_from_slice(&cell);
    }

    #[inline]
    fn head(&mut self, tag: u8, size: usize) {
        let mut head = [tag; 5];
        head[1..].copy_from_slice(&size_bytes(size));
        self.0.extend_from_slice(&head);
    }

    #[inline]
    fn sized(&mut self, tag: u8, content: &[u8]) {
        self.head(tag, content.len());
        self.0.extend_from_slice(content);
    }

    #[inline]
    fn nested<T>(&mut self, tag: u8, write: impl FnOnce(&mut Vec<u8>) -> T) -> T {
        self.head(tag, 0);
        let start = self.0.len();
        let cell = Unfinished { arena: self.0, start };
        write(cell.arena)
    }
}

/// Fills in a cell's size when dropped, so that even a closure that unwinds leaves the row well formed.
struct Unfinished<'a> {
    arena: &'a mut Vec<u8>,
    start: usize,
}

impl Drop for Unfinished<'_> {
    #[inline]
    fn drop(&mut self) {
        let size = size_bytes(self.arena.len() - self.start);
        self.arena[self.start - 4..self.start].copy_from_slice(&size);
    }
}

#[inline]
fn size_bytes(size: usize) -> [u8; 4] {
    u32::try_from(size).expect("the record limit keeps a cell under 4 GiB").to_ne_bytes()
}

/// Appends to one text cell.
pub struct TextWriter<'a>(&'a mut Vec<u8>);

impl TextWriter<'_> {
    #[inline]
    pub fn push_str(&mut self, text: &str) {
        self.0.extend_from_slice(text.as_bytes());
    }
}

impl fmt::Write for TextWriter<'_> {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        self.push_str(text);
        Ok(())
    }
}

/// Cells kept outside any batch, to be copied into many rows with [`CellsWriter::extend`].
#[derive(Clone, Default)]
pub struct OwnedCells(Vec<u8>);

impl OwnedCells {
    pub fn writer(&mut self) -> CellsWriter<'_> {
        CellsWriter(&mut self.0)
    }

    pub fn cells(&self) -> Cells<'_> {
        Cells(&self.0)
    }
}
