//! CSV as spreadsheets save it: finds the table in the text, names its columns and holds each row to them.

mod cells;
mod header;
mod sample;

use std::collections::{HashMap, HashSet};

use acequia_sdk::{CellsWriter, Error, Result};
use twox_hash::XxHash64;

use self::cells::{Cells, Dialect};
use self::sample::Sample;
use crate::input::Input;
use crate::lines::Extent;
use crate::{End, Options, Position};

pub(crate) struct Table {
    dialect: Dialect,
    columns: Vec<String>,
    /// For each column, a digest of the names up to it.
    name_digests: Vec<u64>,
    pad_short_rows: bool,
    /// The header's line, if rows above it were taken for a title.
    pub line_below_title: Option<u64>,
    /// The row that was cut last.
    cells: Cells,
}

impl Table {
    /// Finds the table and where its rows start, or `None` if `text` shows too little of it.
    pub fn find(
        input: &Input,
        text: &[u8],
        is_all: bool,
        is_largest: bool,
        options: &Options,
    ) -> Result<Option<(Self, Position)>> {
        let is_complete = is_all && input.end == Some(End::Complete);
        let sample = Sample::take(text, is_complete, options)?;
        if !is_largest && !sample.shows_a_table() {
            return Ok(None);
        }
        let (sample, index) = header::find(sample, options)?;
        let Some(header) = sample.rows.get(index) else { return Ok(None) };
        let at_line = |error: Error| error.context(format_args!("line {}", header.line()));
        let mut cells = Cells::default();
        let mut dialect = Dialect { separator: sample.separator, is_spaced: true };
        let Some(extent) = cells.split(&text[header.start.bytes as usize..], dialect, is_complete).map_err(at_line)?
        else {
            return Ok(None);
        };
        let names = cells.iter().map(str::from_utf8).collect::<Result<Vec<_>, _>>();
        let mut names = names.map_err(|_| at_line(input.undecodable()))?;
        let mut body = header.start;
        if options.csv.header_line == Some(0) {
            names.fill("");
        } else {
            // A separator at the end of every line makes no column.
            let used = sample.rows[index..].iter().map(|row| row.used).max();
            names.truncate(used.unwrap_or_default());
            body = Position { bytes: body.bytes + extent.total_bytes as u64, lines: body.lines + extent.lines };
        }
        dialect.is_spaced = cells.spaced > 0 && cells.spaced + 1 >= header.filled;
        let columns = name_columns(&names);
        let name_digests = columns.iter().scan(0, |digest, name| {
            *digest = XxHash64::oneshot(*digest, name.as_bytes());
            Some(*digest)
        });
        let name_digests = name_digests.collect();
        let (pad_short_rows, line_below_title) = (options.csv.pad_short_rows, (index > 0).then(|| header.line()));
        Ok(Some((Self { dialect, columns, name_digests, pad_short_rows, line_below_title, cells }, body)))
    }

    #[inline]
    pub fn cut(&mut self, text: &[u8], is_complete: bool) -> Result<Option<Extent>> {
        self.cells.split(text, self.dialect, is_complete)
    }

    /// Whether the row that was cut is a record. An empty one is not.
    #[inline]
    pub fn check(&self) -> Result<bool> {
        let is_blank = |cell: &[u8]| cell.trim_ascii().is_empty();
        if self.cells.iter().all(is_blank) {
            return Ok(false);
        }
        let (found, wanted) = (self.cells.len(), self.columns.len());
        let remedy = if found < wanted && !self.pad_short_rows {
            "mend the line, or set `pad_short_rows: true` to make the missing cells null"
        } else if found > wanted && !self.cells.iter().skip(wanted).all(is_blank) {
            "put quotes around a cell that holds the separator, or name the column in the header"
        } else {
            return Ok(true);
        };
        let cells = if found == 1 { "cell" } else { "cells" };
        Err(Error::bad_record(format!("the row has {found} {cells} and the header has {wanted}"))
            .hint(format_args!("{remedy}; if the header is misread, set `header_line` or `separator`")))
    }

    /// The row that was cut, unless it is not UTF-8.
    #[inline]
    pub fn row(&self) -> Option<Row<'_>> {
        let ends = &self.cells.ends[..self.cells.len().min(self.columns.len())];
        let text = str::from_utf8(&self.cells.text[..*ends.last()?]).ok()?;
        Some(Row { table: self, text, ends })
    }
}

/// An empty name becomes `column_3`, and a repeated one `name_2`, passing over names that the header has itself.
fn name_columns(names: &[&str]) -> Vec<String> {
    let names = names.iter().map(|name| name.trim_matches(|c: char| c.is_whitespace() || c == '\u{feff}'));
    let given: HashSet<&str> = names.clone().collect();
    let mut taken = HashSet::new();
    let mut repeats = HashMap::new();
    let columns = names.enumerate().map(|(index, name)| {
        let base = if name.is_empty() { format!("column_{}", index + 1) } else { name.to_owned() };
        let repeat = repeats.entry(base.clone()).or_insert(1);
        let mut column = base.clone();
        while (column != name && given.contains(column.as_str())) || !taken.insert(column.clone()) {
            *repeat += 1;
            column = format!("{base}_{repeat}");
        }
        column
    });
    columns.collect()
}

pub(crate) struct Row<'a> {
    table: &'a Table,
    text: &'a str,
    ends: &'a [usize],
}

impl Row<'_> {
    pub fn columns(&self) -> &[String] {
        &self.table.columns
    }

    #[inline]
    pub fn write(&self, cells: &mut CellsWriter<'_>) {
        let mut start = 0;
        for &end in self.ends {
            cells.text(&self.text[start..end]);
            start = end + 1;
        }
        (self.ends.len()..self.table.columns.len()).for_each(|_| cells.null());
    }

    /// Leaves out empty cells at the end, so that a column added to mend a long row changes no earlier record.
    #[inline]
    pub fn content(&self) -> &[u8] {
        self.text.trim_end_matches('\0').as_bytes()
    }

    /// A digest of the names of the columns that the first `size_bytes` of the content fall in.
    #[inline]
    pub fn names_digest(&self, size_bytes: usize) -> u64 {
        self.table.name_digests[self.ends.partition_point(|&end| end < size_bytes)]
    }
}
