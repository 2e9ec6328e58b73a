//! Reads one file on from where its entry says that it ended.
//!
//! An untouched file resumes at the stored position. Any other is parsed again from its start without sending:
//! if it still begins with the records that were sent it goes on after them, and otherwise it is a new file.

use std::fs::File;
use std::os::unix::fs::FileExt;

use acequia_codec::{End, Item, Options, Reader};
use acequia_sdk::Result;
use twox_hash::XxHash64;

use super::ledger::{Entry, Progress};
use super::listing::{Found, Stamp};
use super::output::Output;
use crate::failure::Doing;

pub(super) const CHUNK_BYTES: usize = 128 * 1024;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Outcome {
    Finished,
    /// Its writer has it open, in the middle of a record.
    Unfinished,
    /// The file changed, or the task is stopping.
    Interrupted,
}

pub(super) struct Reading<'a> {
    pub file: &'a File,
    pub found: &'a Found,
    pub options: Options,
    pub end: End,
    pub chunk: &'a mut [u8],
    pub output: &'a mut Output,
}

/// How a file compares with the records that were sent from it.
enum Comparison {
    Same,
    /// The same but for the last, which had no line ending and is now longer. This is the progress before it.
    LastGrew(Progress),
    Different,
    Undecided(Outcome),
}

enum Feed {
    Pushed,
    Exhausted,
    Interrupted,
}

impl Reading<'_> {
    pub fn run(&mut self) -> Result<Outcome> {
        let Some(entry) = self.output.ledger.get(self.found).cloned().filter(|entry| entry.progress.records > 0) else {
            return self.send_rest(Cursor::at(self.options, Progress::default()));
        };
        if entry.stamp == self.found.stamp && entry.settings == self.settings() {
            return self.send_rest(Cursor::at(self.options, entry.progress));
        }
        let mut cursor = Cursor::at(self.options, Progress::default());
        let path = self.found.path.display();
        match self.compare(&mut cursor, &entry)? {
            Comparison::Same => self.send_rest(cursor),
            Comparison::LastGrew(before) => {
                tracing::warn!("the last line of {path} has grown since it was read, so it is sent again whole");
                self.send_rest(Cursor::at(self.options, before))
            }
            Comparison::Different => {
                tracing::info!("{path} no longer starts with the records that were read, so it is read as a new file");
                self.send_rest(Cursor::at(self.options, Progress::default()))
            }
            Comparison::Undecided(outcome) => Ok(outcome),
        }
    }

    fn compare(&mut self, cursor: &mut Cursor, entry: &Entry) -> Result<Comparison> {
        let sent = entry.progress;
        loop {
            let before = cursor.progress;
            let is_last = before.records + 1 == sent.records;
            let unterminated_bytes = sent.unterminated_bytes.filter(|_| is_last);
            match cursor.reader.next_record() {
                Ok(Some(item)) => {
                    let grew =
                        unterminated_bytes.is_some_and(|size| item.digest_of_start(before.digest, size) == sent.digest);
                    count(&mut cursor.progress, &item);
                    cursor.progress.position = cursor.reader.position();
                    match (is_last, cursor.progress.digest == sent.digest) {
                        (false, _) => {}
                        (true, true) => return Ok(Comparison::Same),
                        (true, false) if grew => return Ok(Comparison::LastGrew(before)),
                        (true, false) => return Ok(Comparison::Different),
                    }
                }
                Ok(None) => match self.feed(cursor)? {
                    Feed::Pushed => {}
                    // The record that would decide is the one that its writer has yet to finish.
                    Feed::Exhausted if is_last && self.is_held(cursor) => {
                        return Ok(Comparison::Undecided(Outcome::Unfinished));
                    }
                    Feed::Exhausted => return Ok(Comparison::Different),
                    Feed::Interrupted => return Ok(Comparison::Undecided(Outcome::Interrupted)),
                },
                // A slip while mending must not make the file new, which would repeat its records.
                Err(error) if !entry.is_finished || unterminated_bytes.is_some() => {
                    return Err(error.context(self.found.path.display()));
                }
                Err(_) => return Ok(Comparison::Different),
            }
        }
    }

    fn send_rest(&mut self, mut cursor: Cursor) -> Result<Outcome> {
        let is_new = cursor.progress.records == 0;
        let outcome = self.send_records(&mut cursor);
        if let Some(line) = cursor.reader.header_below_title().filter(|_| is_new && outcome != Ok(Outcome::Unfinished))
        {
            tracing::info!("the header of {} is line {line}, and what is above it is left out", self.found.name);
        }
        // An attempt that got nowhere leaves the old entry, in case the file is put right.
        if cursor.progress.records > 0 || outcome == Ok(Outcome::Finished) {
            self.note(cursor.progress, outcome == Ok(Outcome::Finished));
        }
        outcome
    }

    fn send_records(&mut self, cursor: &mut Cursor) -> Result<Outcome> {
        let mut stream = None;
        loop {
            match cursor.reader.next_record().map_err(|error| error.context(self.found.path.display()))? {
                Some(item) => {
                    let stream = stream.get_or_insert_with(|| self.output.stream(item.columns()));
                    let mut record = self.output.records.record(stream);
                    item.write(&mut record);
                    record.offset(item.line as i64);
                    record.finish();
                    count(&mut cursor.progress, &item);
                    cursor.progress.position = cursor.reader.position();
                    if self.output.is_full() {
                        self.note(cursor.progress, false);
                        self.output.send()?;
                    }
                }
                None => match self.feed(cursor)? {
                    Feed::Pushed => {}
                    Feed::Exhausted if self.is_held(cursor) => return Ok(Outcome::Unfinished),
                    Feed::Exhausted => return Ok(Outcome::Finished),
                    Feed::Interrupted => return Ok(Outcome::Interrupted),
                },
            }
        }
    }

    fn feed(&mut self, cursor: &mut Cursor) -> Result<Feed> {
        if cursor.is_exhausted {
            return Ok(Feed::Exhausted);
        }
        let Found { path, stamp, .. } = self.found;
        let offset = cursor.reader.offset();
        let size = self.file.read_at(self.chunk, offset).doing("read", path)?;
        // Looking after the read shows that these bytes belong with all the earlier ones.
        let now = Stamp::of(&self.file.metadata().doing("read", path)?);
        if !now.is_unwritten(stamp) || self.output.stop.is_cancelled() {
            return Ok(Feed::Interrupted);
        }
        cursor.reader.push(&self.chunk[..size]);
        if size == 0 || offset + size as u64 == stamp.size {
            cursor.reader.finish(self.end);
            cursor.is_exhausted = true;
        }
        Ok(Feed::Pushed)
    }

    fn is_held(&self, cursor: &Cursor) -> bool {
        self.end == End::Paused && cursor.reader.holds_text()
    }

    fn note(&mut self, progress: Progress, is_finished: bool) {
        self.output.ledger.set(&self.found.name, Entry::new(self.found, self.settings(), progress, is_finished));
    }

    /// Should the text change between versions, the only cost is one comparison of each half-read file.
    fn settings(&self) -> u64 {
        let Options { format, encoding, csv, .. } = self.options;
        XxHash64::oneshot(0, format!("{format:?} {encoding:?} {csv:?}").as_bytes())
    }
}

struct Cursor {
    reader: Reader,
    progress: Progress,
    is_exhausted: bool,
}

impl Cursor {
    fn at(options: Options, progress: Progress) -> Self {
        Self { reader: Reader::resume(options, progress.position), progress, is_exhausted: false }
    }
}

#[inline]
fn count(progress: &mut Progress, item: &Item<'_>) {
    progress.records += 1;
    progress.digest = item.digest(progress.digest);
    progress.unterminated_bytes = (!item.is_terminated).then(|| item.size_bytes());
}
