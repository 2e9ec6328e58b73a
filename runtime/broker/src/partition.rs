//! A partition as readers see it: its durable segments, and those who wait for it to grow.

use std::collections::VecDeque;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Weak};

use acequia_log::Bounds;
use acequia_log::batch::Header;
use acequia_sdk::{Offset, TopicId, TopicPartition};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::sync::Notify;

use crate::error::{Result, StorageError};
use crate::files::FileId;
use crate::segment::Segment;
use crate::transactions::Producers;

/// About as many as there are readers of one partition at different places.
const BOOKMARKS_MAX: usize = 4;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub(crate) struct PartitionId {
    pub topic: TopicId,
    pub index: i32,
}

/// How far a reader may see.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Isolation {
    /// To the end.
    Uncommitted,
    /// To the last stable offset, where the oldest open transaction begins.
    Committed,
}

pub struct Partition {
    pub name: TopicPartition,
    pub topic_id: TopicId,
    /// Changed only by the writer, and only after a sync.
    pub(crate) contents: Mutex<Contents>,
    is_deleted: AtomicBool,
    waiters: Mutex<Vec<Waiter>>,
    bookmarks: Mutex<VecDeque<Bookmark>>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Contents {
    pub start: Offset,
    pub end: Offset,
    /// Below this offset no key appears twice.
    pub compacted_until: Offset,
    /// In order, and none of them empty. The last one is appended to, and reaches `end`.
    pub segments: Vec<Segment>,
    pub producers: Producers,
}

impl Contents {
    pub fn bounds(&self) -> Bounds {
        Bounds { start: self.start, end: self.end }
    }

    pub fn visible_end(&self, isolation: Isolation) -> Offset {
        let first_open = self.producers.first_open().filter(|_| isolation == Isolation::Committed);
        first_open.map_or(self.end, |first| first.max(self.start))
    }

    /// Takes a batch, with the last segment's new extent or a new last segment.
    pub fn grow(&mut self, segment: Segment, header: &Header, now_ms: i64) {
        if header.producer_id >= 0 {
            self.producers.apply(header, now_ms);
        }
        self.segments.pop_if(|last| last.base == segment.base);
        self.segments.push(segment);
        self.end = segment.next;
    }

    /// Drops what lies before `start`, or before the present start if that is later.
    pub fn trim(&mut self, start: Offset) {
        self.start = self.start.max(start);
        self.segments.retain(|segment| segment.next > self.start);
    }

    pub fn has(&self, file: FileId) -> bool {
        let found = self.segments.binary_search_by_key(&file.base, |segment| segment.base);
        found.is_ok_and(|at| self.segments[at].revision == file.revision)
    }
}

/// Where a read ended, which spares the read that continues it a search of the index.
#[derive(Clone, Copy)]
pub(crate) struct Bookmark {
    pub file: FileId,
    pub offset: Offset,
    pub position: u64,
}

/// Tells one waiting task which of its partitions have grown.
#[derive(Default)]
pub(crate) struct Signal {
    pub tokens: Mutex<Vec<usize>>,
    pub raised: Notify,
}

struct Waiter {
    signal: Weak<Signal>,
    token: usize,
    position: Offset,
    isolation: Isolation,
}

impl Partition {
    pub(crate) fn new(name: TopicPartition, topic_id: TopicId, contents: Contents) -> Self {
        Self {
            name,
            topic_id,
            contents: contents.into(),
            is_deleted: false.into(),
            waiters: Mutex::default(),
            bookmarks: Mutex::default(),
        }
    }

    pub fn bounds(&self) -> Bounds {
        self.contents.lock().bounds()
    }

    pub fn visible_end(&self, isolation: Isolation) -> Offset {
        self.contents.lock().visible_end(isolation)
    }

    /// Whether a read from here would give neither a batch nor an error.
    pub fn is_exhausted(&self, position: Offset, isolation: Isolation) -> bool {
        let contents = self.contents.lock();
        (contents.visible_end(isolation)..=contents.end).contains(&position) && self.check_exists().is_ok()
    }

    /// Of its segments' batches.
    pub fn size_bytes(&self) -> u64 {
        self.contents.lock().segments.iter().map(|segment| segment.size_bytes).sum()
    }

    /// Fails once its topic is deleted.
    pub fn check_exists(&self) -> Result<()> {
        if self.is_deleted.load(SeqCst) { Err(StorageError::Deleted) } else { Ok(()) }
    }

    pub(crate) fn mark_deleted(&self) {
        self.is_deleted.store(true, SeqCst);
        self.wake();
    }

    pub(crate) fn id(&self) -> PartitionId {
        PartitionId { topic: self.topic_id, index: self.name.partition }
    }

    /// If there is nothing to read at `position`, has `signal` raised once when there is, and returns `true`.
    pub(crate) fn watch(&self, position: Offset, isolation: Isolation, signal: &Arc<Signal>, token: usize) -> bool {
        // The writer moves the end before it takes this lock to wake, so no growth falls between check and entry.
        let mut waiters = self.waiters.lock();
        if !self.is_exhausted(position, isolation) {
            return false;
        }
        let signal = Arc::downgrade(signal);
        waiters.retain(|waiter| waiter.signal.strong_count() > 0 && !waiter.signal.ptr_eq(&signal));
        waiters.push(Waiter { signal, token, position, isolation });
        true
    }

    pub(crate) fn wake(&self) {
        let mut waiters = self.waiters.lock();
        for waiter in waiters.extract_if(.., |waiter| !self.is_exhausted(waiter.position, waiter.isolation)) {
            if let Some(signal) = waiter.signal.upgrade() {
                signal.tokens.lock().push(waiter.token);
                signal.raised.notify_one();
            }
        }
    }

    pub(crate) fn bookmarked(&self, file: FileId, offset: Offset) -> Option<u64> {
        self.bookmarks.lock().iter().find(|mark| mark.offset == offset && mark.file == file).map(|mark| mark.position)
    }

    pub(crate) fn bookmark(&self, mark: Bookmark) {
        let mut bookmarks = self.bookmarks.lock();
        bookmarks.truncate(BOOKMARKS_MAX - 1);
        bookmarks.push_front(mark);
    }
}
