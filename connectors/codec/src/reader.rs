//! The one reader for all formats: bytes go in, and records and positions come out.

use std::ops::Range;

use acequia_sdk::{Error, Result};

use crate::csv::Table;
use crate::input::Input;
use crate::item::Value;
use crate::lines::{Endings, Extent};
use crate::{End, Format, Item, Options, Position, json};

/// The layout is judged from this much text, however it arrives, so that every reading agrees.
const SAMPLE_BYTES: usize = 64 * 1024;

/// An unfinished record above this size is looked at again only once it has doubled, which keeps the work linear.
const RESCAN_MAX_BYTES: usize = 1024;

const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();

/// Take records until there is none, push the bytes from [`Self::offset`], and repeat. When the bytes run out,
/// call [`Self::finish`] and take the rest. Memory is bounded by the largest record and the largest push.
pub struct Reader {
    options: Options,
    input: Input,
    layout: Option<Layout>,
    resume_at: Position,
    sample_bytes: usize,
    /// How much text it takes before another look is worth while.
    wanted_bytes: usize,
}

enum Layout {
    Lines(Endings),
    Table(Box<Table>),
}

impl Reader {
    pub fn new(options: Options) -> Self {
        Self::resume(options, Position::default())
    }

    /// Reads the records after `position`. It still asks for the first bytes, which hold the layout.
    pub fn resume(options: Options, position: Position) -> Self {
        let input = Input::new(options.encoding);
        Self { options, input, layout: None, resume_at: position, sample_bytes: SAMPLE_BYTES, wanted_bytes: 0 }
    }

    /// Where in the input the next push must start. It jumps ahead at most once, on a resume.
    pub fn offset(&self) -> u64 {
        self.input.offset
    }

    pub fn push(&mut self, bytes: &[u8]) {
        self.input.push(bytes);
    }

    /// Says that there are no more bytes. Call it once.
    pub fn finish(&mut self, end: End) {
        self.input.finish(end);
    }

    /// Just after the last record taken. After an error, just before the record that caused it.
    pub fn position(&self) -> Position {
        if self.layout.is_some() { self.input.position } else { self.resume_at }
    }

    /// The line of a CSV header, if rows above it were taken for a title and left out.
    pub fn header_below_title(&self) -> Option<u64> {
        match &self.layout {
            Some(Layout::Table(table)) => table.line_below_title,
            _ => None,
        }
    }

    /// Whether some text has not become a record.
    pub fn holds_text(&self) -> bool {
        !self.input.text().is_empty()
    }

    /// The next record, or `None` if the bytes pushed so far hold no further one.
    #[inline]
    pub fn next_record(&mut self) -> Result<Option<Item<'_>>> {
        if self.layout.is_none() && !self.find_layout()? {
            return Ok(None);
        }
        let at_line = |error: Error, line: u64| error.context(format_args!("line {line}"));
        let (line, extent, content) = loop {
            let line = self.input.position.lines + 1;
            let Some(extent) = self.cut().map_err(|error| at_line(error, line))? else { return Ok(None) };
            match self.check(extent).map_err(|error| at_line(error, line))? {
                Some(content) => break (line, extent, content),
                None => self.input.consume(extent.total_bytes, extent.lines),
            }
        };
        let row = match &self.layout {
            Some(Layout::Table(table)) => Some(table.row().ok_or_else(|| at_line(self.input.undecodable(), line))?),
            _ => None,
        };
        self.input.consume(extent.total_bytes, extent.lines);
        let value = match row {
            Some(row) => Value::Row(row),
            None if self.options.format == Format::Jsonl => Value::Json(&self.input.buffer[content]),
            None => Value::Bytes(&self.input.buffer[content]),
        };
        Ok(Some(Item { value, line, is_terminated: extent.is_terminated }))
    }

    fn find_layout(&mut self) -> Result<bool> {
        if !self.input.open()? {
            return Ok(false);
        }
        while self.layout.is_none() {
            let text = self.input.text();
            let is_all = text.len() <= self.sample_bytes;
            if is_all && self.input.end.is_none() {
                return Ok(false);
            }
            let sample = &text[..text.len().min(self.sample_bytes)];
            if matches!(self.options.format, Format::Lines | Format::Jsonl) {
                self.layout = Some(Layout::Lines(Endings::of(sample)));
                break;
            }
            let is_largest = is_all || self.sample_bytes > self.options.record_max_bytes;
            match Table::find(&self.input, sample, is_all, is_largest, &self.options)? {
                Some((table, body)) => {
                    self.input.skip_to(body);
                    self.layout = Some(Layout::Table(Box::new(table)));
                }
                None if is_all => return Ok(false),
                None if is_largest => return Err(self.too_large().context("the header")),
                None => self.sample_bytes *= 2,
            }
        }
        self.input.skip_to(self.resume_at);
        Ok(true)
    }

    #[inline]
    fn cut(&mut self) -> Result<Option<Extent>> {
        let text = self.input.text();
        if text.len() < self.wanted_bytes && self.input.end.is_none() {
            return Ok(None);
        }
        // Looking no further than the limit gives the same error however much has arrived.
        let window_bytes = self.options.record_max_bytes.saturating_add(b"\r\n".len());
        let window = &text[..text.len().min(window_bytes)];
        let is_complete = self.input.end == Some(End::Complete) && text.len() < window_bytes;
        let extent = match self.layout.as_mut().expect("the layout is found first") {
            Layout::Lines(endings) => endings.cut(window, is_complete),
            Layout::Table(table) => table.cut(window, is_complete)?,
        };
        self.wanted_bytes = 0;
        match extent {
            Some(extent) if extent.content_bytes <= self.options.record_max_bytes => Ok(Some(extent)),
            None if window.len() < window_bytes => {
                if window.len() > RESCAN_MAX_BYTES {
                    self.wanted_bytes = window_bytes.min(window.len() * 2);
                }
                Ok(None)
            }
            _ => Err(self.too_large()),
        }
    }

    /// Gives the record's place in the buffer, or `None` for a blank line that is no record.
    #[inline]
    fn check(&mut self, extent: Extent) -> Result<Option<Range<usize>>> {
        let range = self.input.start..self.input.start + extent.content_bytes;
        match &self.layout {
            Some(Layout::Table(table)) => Ok(table.check()?.then_some(range)),
            _ if self.options.format == Format::Jsonl => self.check_json(range),
            _ if self.input.is_decoded() && str::from_utf8(&self.input.buffer[range.clone()]).is_err() => {
                Err(self.input.undecodable())
            }
            _ => Ok(Some(range)),
        }
    }

    #[inline]
    fn check_json(&mut self, range: Range<usize>) -> Result<Option<Range<usize>>> {
        // Files that were joined end to end have a mark at the start of each.
        let line = &self.input.buffer[range.clone()];
        let line = line.strip_prefix(BYTE_ORDER_MARK).unwrap_or(line);
        let start = range.end - line.trim_ascii_start().len();
        let range = start..start + line.trim_ascii().len();
        if range.is_empty() {
            return Ok(None);
        }
        json::check(str::from_utf8(line).map_err(|_| self.input.undecodable())?).map_err(|error| {
            let cause = error.to_string().replace(" at line 1 column ", " at column ");
            Error::bad_record(format!("not JSON: {cause}"))
                .hint("mend the line so that it holds one whole JSON value, or set `format: lines` to read it as text")
        })?;
        json::unfold(&mut self.input.buffer[range.clone()]);
        Ok(Some(range))
    }

    fn too_large(&self) -> Error {
        let remedy = match self.options.format {
            Format::Csv | Format::Tsv => "look for a quote that is not closed, or shorten the row",
            Format::Lines | Format::Jsonl => "shorten or remove the line",
        };
        let limit = self.options.record_max_bytes;
        Error::bad_record(format!("the record is larger than the limit of {limit} bytes")).hint(remedy)
    }
}
