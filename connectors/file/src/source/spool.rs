//! The source's loop: lists the files, decides which are complete, and has those read.

use std::collections::{HashMap, HashSet};
use std::fs::File;
use std::io::ErrorKind;
use std::time::{Duration, Instant, SystemTime};

use acequia_codec::End;
use acequia_sdk::{Error, Result, SourceIo, Task};
use tokio::runtime::Handle;

use super::FileSourceConfig;
use super::ledger::Ledger;
use super::listing::{Found, Listing, Stamp};
use super::output::Output;
use super::pattern::Pattern;
use super::reading::{CHUNK_BYTES, Outcome, Reading};
use super::watch::{Watcher, has_writer};
use crate::failure::Doing;

/// Listing is the truth, and events only bring it forward.
const LIST_EVERY: Duration = Duration::from_millis(500);
const LIST_AGAIN_AFTER: Duration = Duration::from_millis(50);

/// An idle source spends at most one part in this many on listing.
const IDLE_SHARE: u32 = 50;

/// How long a single run waits, beyond `complete_after`, for a file that keeps changing.
const ONCE_PATIENCE: Duration = Duration::from_secs(60);

pub(super) struct Spool {
    config: FileSourceConfig,
    patterns: Vec<Pattern>,
    output: Output,
    watcher: Watcher,
    once: bool,
    chunk: Vec<u8>,
    /// Since when each file that is still to be read has had its stamp. A file's own time may lie in the future.
    sightings: HashMap<String, (Stamp, Instant)>,
    /// What has been logged and still holds, so that it is logged once.
    notices: HashSet<String>,
    /// All files of a listing are judged by one clock, so that files of one age stay in order.
    listed_at: SystemTime,
    /// The time of the oldest file so far in this listing that waits because its arrival was not seen.
    undecided_since: Option<SystemTime>,
}

enum Visit {
    Done,
    /// All is read but a last record, which its writer has not finished.
    Held,
    Again(Duration),
}

impl Spool {
    pub fn new(config: FileSourceConfig, task: Task, io: SourceIo, runtime: Handle) -> Result<Self> {
        let patterns = config.paths.iter().map(|path| Pattern::new(path)).collect::<Result<_>>()?;
        let watcher = if io.once { Watcher::default() } else { Watcher::start(&runtime, config.complete_after.0) };
        let output = Output::new(Ledger::load(&io.offsets)?, task, io.out, io.stop, runtime);
        let (sightings, notices) = Default::default();
        Ok(Self {
            config,
            patterns,
            output,
            watcher,
            once: io.once,
            chunk: vec![0; CHUNK_BYTES],
            sightings,
            notices,
            listed_at: SystemTime::now(),
            undecided_since: None,
        })
    }

    pub fn run(mut self) -> Result<()> {
        let outcome = if self.once { self.drain() } else { self.follow() };
        // The records before a bad one still go out.
        self.output.send().and(outcome)
    }

    fn follow(&mut self) -> Result<()> {
        let mut has_broken_off = false;
        loop {
            let started = Instant::now();
            let Some(listing) = self.list() else { return Ok(()) };
            self.output.ledger.sweep(&listing.files, SystemTime::now(), false);
            let cost = started.elapsed();
            let mut pause = LIST_EVERY.max(cost * IDLE_SHARE);
            let may_break = !std::mem::take(&mut has_broken_off);
            for file in &listing.files {
                let Visit::Again(after) = self.visit(file)? else { continue };
                pause = pause.min(after);
                // A file that needs only a second look keeps its turn, but cannot hold up the others for ever.
                if after.is_zero() && may_break {
                    has_broken_off = true;
                    break;
                }
            }
            self.output.send()?;
            if !has_broken_off {
                self.output.enter("watching");
            }
            drop(listing);
            self.pause(LIST_AGAIN_AFTER.max(cost), pause);
        }
    }

    /// Reads the files that are there now, in order, following those that are renamed meanwhile.
    fn drain(&mut self) -> Result<()> {
        let Some(mut listing) = self.list() else { return Ok(()) };
        let missing = listing.unmatched.iter().map(|&index| &self.patterns[index]).find(|pattern| pattern.is_literal());
        let missing = missing.map(|pattern| {
            Error::needs_operator(format!("{} does not exist", pattern.text))
                .hint("correct `paths`, or create the file")
        });
        let failure = listing.failures.first().cloned().or(missing);
        let unread = || listing.files.iter().filter(|file| !self.output.ledger.is_read(file));
        let mut names: HashSet<_> = unread().map(|file| file.name.clone()).collect();
        let mut inodes: HashSet<_> = unread().map(|file| (file.device, file.stamp.inode)).collect();
        let mut waiting_since = None;
        loop {
            let mut awaited = None;
            for file in &listing.files {
                let inode = (file.device, file.stamp.inode);
                if !names.contains(&file.name) && !inodes.contains(&inode) {
                    continue;
                }
                match self.visit(file)? {
                    Visit::Done => {}
                    Visit::Held => {
                        tracing::warn!("the last line of {} is unfinished, and is left for the next run", file.name)
                    }
                    Visit::Again(_) => {
                        awaited = Some(&file.name);
                        break;
                    }
                }
                names.remove(&file.name);
                inodes.remove(&inode);
                waiting_since = None;
            }
            let Some(name) = awaited else { break };
            self.await_file(name, &mut waiting_since)?;
            let Some(next) = self.list() else { return Ok(()) };
            listing = next;
        }
        self.output.ledger.sweep(&listing.files, SystemTime::now(), true);
        failure.map_or(Ok(()), Err)
    }

    fn await_file(&mut self, name: &str, since: &mut Option<Instant>) -> Result<()> {
        if since.is_none() && !self.output.stop.is_cancelled() {
            tracing::info!("waiting for {name} to be complete");
        }
        let waited = since.get_or_insert_with(Instant::now).elapsed();
        if waited.saturating_sub(self.config.complete_after.0) > ONCE_PATIENCE {
            return Err(Error::needs_operator(format!("{name} is still being written after {} s", waited.as_secs()))
                .hint("run again when it is complete, or lower `complete_after`"));
        }
        self.output.send()?;
        self.pause(LIST_AGAIN_AFTER, LIST_AGAIN_AFTER);
        Ok(())
    }

    /// `None` once the task is stopping.
    fn list(&mut self) -> Option<Listing> {
        self.watcher.take_events();
        (self.listed_at, self.undecided_since) = (SystemTime::now(), None);
        let listing = Listing::take(&self.patterns, &mut self.watcher, &self.output.stop)?;
        self.output.ledger.follow(&listing.files, &self.patterns);
        if !self.sightings.is_empty() {
            let listed: HashSet<&str> = listing.files.iter().map(|file| file.name.as_str()).collect();
            self.sightings.retain(|name, _| listed.contains(name.as_str()));
        }
        let unmatched =
            listing.unmatched.iter().map(|&index| format!("no file matches `{}`", self.patterns[index].text));
        let notices: HashSet<_> = unmatched.chain(listing.failures.iter().map(Error::to_string)).collect();
        notices.difference(&self.notices).for_each(|notice| tracing::warn!("{notice}"));
        self.notices = notices;
        Some(listing)
    }

    fn visit(&mut self, found: &Found) -> Result<Visit> {
        if self.output.ledger.is_read(found) {
            return Ok(Visit::Done);
        }
        let again = Ok(Visit::Again(Duration::ZERO));
        let sighted = self.sightings.get(&found.name).filter(|(stamp, _)| *stamp == found.stamp).map(|(_, at)| *at);
        if sighted.is_none() {
            self.sightings.insert(found.name.clone(), (found.stamp, Instant::now()));
        }
        // The file that had this name may have been renamed behind the listing's back. The next one finds it.
        let is_replaced = self.output.ledger.get(found).is_some_and(|entry| entry.stamp.inode != found.stamp.inode);
        if self.output.stop.is_cancelled() || (is_replaced && sighted.is_none() && !self.once) {
            return again;
        }
        let quiet = self.listed_at.duration_since(found.stamp.modified()).unwrap_or_default();
        let quiet = quiet.max(sighted.map_or(Duration::ZERO, |at| at.elapsed()));
        let wait = self.config.complete_after.0.saturating_sub(quiet);
        let is_renamed_in = !wait.is_zero() && !self.once && self.is_renamed_in_turn(found);
        if !wait.is_zero() && !is_renamed_in && !self.once {
            return Ok(Visit::Again(wait));
        }
        let file = match File::open(&found.path) {
            Err(error) if error.kind() == ErrorKind::NotFound => return again,
            opened => opened.doing("open", &found.path)?,
        };
        let has_writer = has_writer(&file);
        if Stamp::of(&file.metadata().doing("read", &found.path)?) != found.stamp {
            return again;
        }
        match has_writer {
            _ if wait.is_zero() => {}
            Some(false) => {}
            None if is_renamed_in => {}
            _ => return Ok(Visit::Again(wait.min(LIST_EVERY))),
        }
        self.read(found, &file, if has_writer == Some(true) { End::Paused } else { End::Complete })
    }

    /// A file from before the watch may have been renamed in too, so newer files further on do not overtake it.
    fn is_renamed_in_turn(&mut self, found: &Found) -> bool {
        let modified = found.stamp.modified();
        if self.undecided_since.is_some_and(|earlier| earlier <= modified) {
            return false;
        }
        let is_renamed = self.watcher.saw_arrive(&found.path, modified) || found.bears_marks_of_rename();
        if !is_renamed && !self.watcher.was_watching(&found.path, modified) {
            self.undecided_since = Some(modified);
        }
        is_renamed
    }

    fn read(&mut self, found: &Found, file: &File, end: End) -> Result<Visit> {
        let options = self.config.options(&found.path, self.output.task.record_max_bytes);
        let options = options.map_err(|error| error.context(found.path.display()))?;
        let outcome = Reading { file, found, options, end, chunk: &mut self.chunk, output: &mut self.output }.run()?;
        if self.output.is_full() {
            self.output.send()?;
        }
        Ok(match outcome {
            Outcome::Finished => {
                self.sightings.remove(&found.name);
                Visit::Done
            }
            Outcome::Unfinished => Visit::Held,
            Outcome::Interrupted => Visit::Again(Duration::ZERO),
        })
    }

    /// Waits for `at_least`, and then until something happens in a folder or `at_most` has passed.
    fn pause(&mut self, at_least: Duration, at_most: Duration) {
        let Self { output, watcher, .. } = self;
        output.runtime.block_on(output.stop.run_until_cancelled(async {
            tokio::time::sleep(at_least).await;
            let _ = tokio::time::timeout(at_most.saturating_sub(at_least), watcher.activity()).await;
        }));
    }
}
