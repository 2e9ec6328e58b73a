//! The shape of the first rows, under the separator that suits them best.

use acequia_sdk::{Error, Result};

use super::cells::{Cells, Dialect};
use crate::lines::{Endings, Extent};
use crate::{Format, Options, Position};

const ROWS_MAX: usize = 100;
const SEPARATORS: [u8; 4] = [b',', b';', b'\t', b'|'];

/// What matters about a row that is not empty.
#[derive(Default)]
pub(super) struct Shape {
    pub start: Position,
    /// Its cells, or 0 if it is malformed.
    pub width: usize,
    /// Its cells that hold something.
    pub filled: usize,
    /// Its cells up to the last that holds something.
    pub used: usize,
    /// The columns in which it has something like a number or a date.
    pub figures: Vec<usize>,
    /// Whether one of those is a plain number that is not a year.
    pub has_amount: bool,
    pub first_cell: Vec<u8>,
    pub is_spaced: bool,
    pub follows_gap: bool,
}

impl Shape {
    pub fn line(&self) -> u64 {
        self.start.lines + 1
    }

    fn of(cells: &Cells) -> Self {
        let mut shape = Self { width: cells.len(), is_spaced: cells.spaced > 0, ..Self::default() };
        for (index, cell) in cells.iter().map(<[u8]>::trim_ascii).enumerate().filter(|(_, cell)| !cell.is_empty()) {
            shape.filled += 1;
            shape.used = index + 1;
            if index == 0 {
                shape.first_cell = cell.to_vec();
            }
            if cell.iter().any(u8::is_ascii_digit)
                && !cell.iter().any(|byte| byte.is_ascii_alphabetic() || *byte >= 0xc3)
            {
                shape.figures.push(index);
                let number = str::from_utf8(cell).ok().and_then(|text| text.parse::<f64>().ok());
                shape.has_amount |= number.is_some_and(|number| !(1800.0..2200.0).contains(&number));
            }
        }
        shape
    }
}

pub(super) struct Sample<'a> {
    pub separator: u8,
    pub is_separator_stated: bool,
    pub rows: Vec<Shape>,
    text: &'a [u8],
    start: Position,
    is_complete: bool,
}

impl<'a> Sample<'a> {
    pub fn take(text: &'a [u8], is_complete: bool, options: &Options) -> Result<Self> {
        let (start, announced) = skip_preamble(text, is_complete, options)?;
        let stated = options.csv.separator.map(|separator| separator.0).or(announced);
        let blank =
            Self { separator: 0, is_separator_stated: stated.is_some(), rows: Vec::new(), text, start, is_complete };
        if let Some(separator) = stated {
            return Ok(blank.with_separator(separator));
        }
        let present = SEPARATORS.into_iter().filter(|&separator| memchr::memchr(separator, text).is_some());
        let mut samples: Vec<_> = present.map(|separator| blank.with_separator(separator)).collect();
        samples.retain(|sample| sample.rows.iter().any(|row| row.width > 1));
        if options.format == Format::Tsv {
            // Without a tab, the name counts for more than commas in the rows, and less than commas in the header.
            let has_tabs = samples.iter().any(|sample| sample.separator == b'\t');
            samples.retain(|sample| if has_tabs { sample.separator == b'\t' } else { sample.rows[0].width > 1 });
        }
        samples.sort_by_cached_key(Self::misfit);
        if let [best, next, ..] = &samples[..]
            && best.misfit() == next.misfit()
        {
            let [best, next] = [best, next].map(|sample| char::from(sample.separator));
            return Err(Error::needs_operator(format!("both {best:?} and {next:?} could be what separates the cells"))
                .hint("set `separator` to the right one"));
        }
        Ok(samples.into_iter().next().unwrap_or_else(|| blank.with_usual_separator(options)))
    }

    pub fn with_usual_separator(&self, options: &Options) -> Self {
        self.with_separator(if options.format == Format::Tsv { b'\t' } else { b',' })
    }

    /// Whether there is enough to tell a title from a header.
    pub fn shows_a_table(&self) -> bool {
        self.rows.len() == ROWS_MAX || self.rows.iter().filter(|row| row.filled > 1).count() > 2
    }

    fn with_separator(&self, separator: u8) -> Self {
        let (mut rows, mut cells) = (Vec::new(), Cells::default());
        let (mut start, mut follows_gap) = (self.start, false);
        while rows.len() < ROWS_MAX {
            let text = &self.text[start.bytes as usize..];
            let (extent, shape) = match cells.split(text, Dialect { separator, is_spaced: true }, self.is_complete) {
                Ok(extent) => (extent, Shape::of(&cells)),
                Err(_) => (Endings::Any.cut(text, true), Shape::default()),
            };
            let Some(extent) = extent else { break };
            let is_gap = shape.width > 0 && shape.filled == 0;
            if !is_gap {
                rows.push(Shape { start, follows_gap, ..shape });
            }
            follows_gap = is_gap;
            start = after(start, extent);
        }
        Self { separator, rows, ..*self }
    }

    /// Lower is better: the rows that are not split at all, the changes of width, and the first row that is split.
    fn misfit(&self) -> (usize, usize, Option<usize>) {
        let unsplit = self.rows.iter().filter(|row| row.width < 2).count();
        let changes = self.rows.windows(2).filter(|pair| pair[0].width != pair[1].width).count();
        (unsplit, changes, self.rows.iter().position(|row| row.width > 1))
    }
}

/// Passes Excel's `sep=;` line, whose separator it returns, and the lines above a stated header.
fn skip_preamble(text: &[u8], is_complete: bool, options: &Options) -> Result<(Position, Option<u8>)> {
    let header_line = u64::from(options.csv.header_line.unwrap_or(0));
    let (mut start, mut announced) = (Position::default(), None);
    while let Some(extent) = Endings::Any.cut(&text[start.bytes as usize..], is_complete) {
        if start.lines == 0 {
            announced = announced_separator(&text[..extent.content_bytes]);
        }
        if start.lines + 1 >= header_line && (start.lines > 0 || announced.is_none()) {
            return Ok((start, announced));
        }
        start = after(start, extent);
    }
    if is_complete && start.lines > 0 && start.lines < header_line {
        return Err(Error::needs_operator(format!(
            "`header_line` is {header_line}, but line {} is the last",
            start.lines
        ))
        .hint("correct `header_line`"));
    }
    Ok((Position { bytes: text.len() as u64, ..start }, announced))
}

fn announced_separator(line: &[u8]) -> Option<u8> {
    let (word, rest) = line.strip_prefix(b"\"").unwrap_or(line).split_at_checked(4)?;
    let (&separator, rest) = rest.split_first()?;
    let is_alone = rest.iter().all(|byte| [separator, b'"', b' '].contains(byte));
    (word.eq_ignore_ascii_case(b"sep=") && is_alone && separator.is_ascii() && separator != b'"').then_some(separator)
}

fn after(start: Position, extent: Extent) -> Position {
    Position { bytes: start.bytes + extent.total_bytes as u64, lines: start.lines + extent.lines }
}
