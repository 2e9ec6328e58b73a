//! Checks one table's topic against the oracle, event by event.
//!
//! From its first event on, the topic must hold exactly the oracle's changes, in their order. Each copied row must be
//! that row's true state at its place among them, and may repeat only if the row has changed under the load.
//! Only a table without a key may start again, after a truncate event.

use std::collections::{BTreeSet, HashSet};

use acequia_rig::Record;
use serde_json::{Value, json};

use super::load::Table;
use super::oracle::{Change, History, Row, Rows, id_of};

/// Rows that changes are applied to.
#[derive(Default)]
struct Replica {
    rows: Rows,
    /// A change of key leaves out the values that it did not touch, which are those of the row just deleted.
    deleted: Option<Row>,
}

impl Replica {
    fn apply(&mut self, change: &Change) {
        let old = self.rows.remove(&change.id);
        if change.op == 'd' {
            self.deleted = old;
        } else {
            let old = old.or(self.deleted.take()).unwrap_or_default();
            let cell = |(index, cell): (usize, &Option<String>)| cell.clone().or_else(|| old.get(index)?.clone());
            self.rows.insert(change.id.clone(), change.after.iter().enumerate().map(cell).collect());
        }
    }
}

/// What a topic turned out to hold.
#[derive(Debug, Default)]
pub struct Tally {
    /// The position of each snapshot that rows were copied under.
    pub snapshots: BTreeSet<u64>,
    pub changes: usize,
    pub truncates: usize,
}

pub struct Replay<'a> {
    table: &'a Table,
    ahead: History,
    /// The table after the oracle's changes so far.
    truth: Replica,
    /// The table as a consumer of the topic has it.
    replica: Replica,
    /// Until the first event, and after a truncate, changes may be left to the copy that follows.
    has_begun: bool,
    /// Where the last change that was taken from the oracle committed.
    lsn: u64,
    changed: HashSet<String>,
    copied: HashSet<(u64, String)>,
    awaited_tombstone: Option<Value>,
    tally: Tally,
}

impl<'a> Replay<'a> {
    pub fn new(table: &'a Table, mut history: History) -> Self {
        Self {
            table,
            truth: Replica { rows: std::mem::take(&mut history.rows), deleted: None },
            ahead: history,
            replica: Replica::default(),
            has_begun: false,
            lsn: 0,
            changed: HashSet::new(),
            copied: HashSet::new(),
            awaited_tombstone: None,
            tally: Tally::default(),
        }
    }

    pub fn accept(&mut self, record: &Record) {
        let (key, event) = (record.key_json(), record.json());
        let awaited = self.awaited_tombstone.take();
        assert_eq!(awaited, event.is_null().then(|| key.clone()), "a tombstone follows each delete: {record:?}");
        let Some(op) = event["op"].as_str().and_then(|op| op.chars().next()) else { return };
        if op == 't' {
            assert!(!self.table.has_key, "a table with a key resumes its copy: {record:?}");
            (self.replica, self.has_begun) = (Replica::default(), false);
            self.tally.truncates += 1;
            return;
        }
        let image = &event[if op == 'd' { "before" } else { "after" }];
        let id_column = self.table.columns[0];
        let expected_key = if self.table.has_key { json!({ id_column: image[id_column] }) } else { Value::Null };
        assert_eq!(key, expected_key, "{record:?}");

        let text = |cell: &Value| cell.as_str().map_or_else(|| cell.to_string(), str::to_owned);
        let row: Row = self.table.columns.iter().map(|column| image.get(column).map(text)).collect();
        let number = |name: &str| event["source"][name].as_u64().unwrap();
        if op == 'r' {
            self.accept_copy(number("commit_lsn"), row, record);
        } else {
            let (id, after) = (id_of(&row), if op == 'd' { Row::new() } else { row });
            self.accept_change(Change { xid: number("txId"), op, id, after }, record);
            self.awaited_tombstone = (op == 'd').then_some(key);
        }
        self.has_begun = true;
    }

    fn accept_copy(&mut self, snapshot_lsn: u64, row: Row, record: &Record) {
        while self.ahead.changes.front().is_some_and(|(lsn, _)| *lsn <= snapshot_lsn) {
            let skipped = self.advance();
            assert!(!self.has_begun, "{skipped:?} is missing before {record:?}");
        }
        assert!(self.lsn <= snapshot_lsn, "a change is ahead of an older copy: {record:?}");
        let id = id_of(&row);
        assert_eq!(Some(&row), self.truth.rows.get(&id), "the row is not as its snapshot had it: {record:?}");
        assert!(self.copied.insert((snapshot_lsn, id.clone())), "copied twice under one snapshot: {record:?}");
        let is_repeat = self.replica.rows.insert(id.clone(), row).is_some();
        assert!(!is_repeat || self.changed.contains(&id), "copied again without having changed: {record:?}");
        self.tally.snapshots.insert(snapshot_lsn);
    }

    fn accept_change(&mut self, change: Change, record: &Record) {
        while !self.has_begun && self.ahead.changes.front().is_some_and(|(_, next)| next.xid != change.xid) {
            self.advance();
        }
        assert_eq!(Some(&change), self.advance().as_ref(), "not the change that comes next: {record:?}");
        self.replica.apply(&change);
        self.tally.changes += 1;
    }

    fn advance(&mut self) -> Option<Change> {
        let (lsn, change) = self.ahead.changes.pop_front()?;
        self.lsn = lsn;
        self.truth.apply(&change);
        self.changed.insert(change.id.clone());
        Some(change)
    }

    /// `rows` is what the table holds in the end.
    pub fn finish(self, rows: &Rows) -> Tally {
        let name = self.table.name;
        assert_eq!(self.ahead.changes.front(), None, "the topic of {name} ends early");
        assert_eq!(self.awaited_tombstone, None);
        for (id, row) in rows {
            assert_eq!(self.replica.rows.get(id), Some(row), "replaying the topic of {name} gives another row");
        }
        assert_eq!(self.replica.rows.len(), rows.len(), "replaying the topic of {name} leaves rows over");
        self.tally
    }
}

#[test]
fn the_replay_notices_a_lost_doubled_or_swapped_event() {
    const TABLE: Table = Table { name: "t", columns: &["id", "n"], has_key: true };
    // The first event copies a row, and each later one updates it. Its last value does not depend on the middle ones.
    let row = |n: u64| vec![Some("1".to_owned()), Some(n.to_string())];
    let rows = |n| Rows::from([("1".to_owned(), row(n))]);
    let record = |n: u64| {
        let (op, source) = (if n == 0 { "r" } else { "u" }, json!({ "txId": n, "commit_lsn": n }));
        let value = Some(json!({ "op": op, "after": { "id": 1, "n": n }, "source": source }).to_string());
        Record { partition: 0, offset: 0, timestamp_ms: 0, key: Some(r#"{"id":1}"#.into()), value, headers: Vec::new() }
    };
    let passes = |events: &[u64]| {
        let changes = (1..=3).map(|n| (n, Change { xid: n, op: 'u', id: "1".into(), after: row(n) })).collect();
        let replay = || {
            let mut replay = Replay::new(&TABLE, History { rows: rows(0), changes });
            events.iter().for_each(|n| replay.accept(&record(*n)));
            replay.finish(&rows(3))
        };
        std::panic::catch_unwind(replay).is_ok()
    };
    assert!(passes(&[0, 1, 2, 3]));
    for events in [&[0, 1, 3][..], &[0, 1, 2], &[0, 1, 1, 2, 3], &[0, 0, 1, 2, 3], &[0, 2, 1, 3], &[1, 0, 2, 3]] {
        assert!(!passes(events), "{events:?}");
    }
}
