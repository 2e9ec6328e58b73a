//! Streaming readers for lines, JSON Lines and CSV, with resume positions. They take bytes in pieces of any
//! size and do no I/O, so a file and an HTTP reply are read by the same code.

mod binary;
mod csv;
mod input;
mod item;
pub mod json;
mod lines;
mod options;
mod reader;

pub use input::{End, Position};
pub use item::Item;
pub use options::{CsvOptions, Encoding, Format, Options, Separator};
pub use reader::Reader;
