//! What really happened, from Postgres's own `test_decoding`, which shares no code with the source.

use std::collections::{BTreeMap, VecDeque};

use acequia_rig::Postgres;

use super::load::{TABLES, Table};

/// The text of each compared column, with `null` for NULL and `None` for a value that was not sent.
pub type Row = Vec<Option<String>>;
/// By their first column.
pub type Rows = BTreeMap<String, Row>;

/// One event that a topic should hold. A change of key is a delete and then a create.
#[derive(Clone, Debug, PartialEq)]
pub struct Change {
    pub xid: u64,
    pub op: char,
    pub id: String,
    /// Empty for a delete.
    pub after: Row,
}

/// A table's rows when the oracle began, and its changes since, each with the position just after its commit.
pub struct History {
    pub rows: Rows,
    pub changes: VecDeque<(u64, Change)>,
}

pub struct Oracle(BTreeMap<&'static str, History>);

impl Oracle {
    /// Nothing may write while this runs.
    pub fn begin(postgres: &Postgres) -> Self {
        postgres.sql("select pg_create_logical_replication_slot('oracle', 'test_decoding')");
        let history = |table: &Table| (table.name, History { rows: rows(postgres, table), changes: VecDeque::new() });
        Self(TABLES.iter().map(history).collect())
    }

    pub fn finish(mut self, postgres: &Postgres) -> BTreeMap<&'static str, History> {
        let lines =
            postgres.sql("select lsn - '0/0', xid, data from pg_logical_slot_peek_changes('oracle', null, null)");
        let mut open = Vec::new();
        for line in lines.lines() {
            let [lsn, xid, data] = line.splitn(3, '|').collect::<Vec<_>>()[..] else { panic!("{line}") };
            if let Some((name, change)) = data.strip_prefix("table public.").and_then(|rest| rest.split_once(": ")) {
                let table = TABLES.iter().find(|table| table.name == name).unwrap();
                open.extend(parse(table, xid.parse().unwrap(), change).into_iter().map(|change| (table.name, change)));
            } else if data.starts_with("COMMIT") {
                for (name, change) in open.drain(..) {
                    self.0.get_mut(name).unwrap().changes.push_back((lsn.parse().unwrap(), change));
                }
            }
        }
        self.0
    }
}

pub fn rows(postgres: &Postgres, table: &Table) -> Rows {
    let lines = postgres.sql(&format!("\\pset null null\nselect {} from {}", table.columns.join(", "), table.name));
    let rows = lines.lines().map(|line| line.split('|').map(|cell| Some(cell.to_owned())).collect::<Row>());
    rows.map(|row| (id_of(&row), row)).collect()
}

pub fn id_of(row: &Row) -> String {
    row[0].clone().expect("the first column is always sent")
}

/// Reads a line such as `UPDATE: old-key: id[integer]:1 new-tuple: id[integer]:2 note[text]:'a b'`.
fn parse(table: &Table, xid: u64, line: &str) -> Vec<Change> {
    let change = |op, columns| {
        let row = parse_row(table, columns);
        Change { xid, op, id: id_of(&row), after: if op == 'd' { Row::new() } else { row } }
    };
    match line.split_once(": ").unwrap() {
        ("INSERT", columns) => vec![change('c', columns)],
        ("DELETE", columns) => vec![change('d', columns)],
        ("UPDATE", columns) => {
            match columns.strip_prefix("old-key: ").and_then(|rest| rest.split_once("new-tuple: ")) {
                Some((old, new)) => vec![change('d', old), change('c', new)],
                None => vec![change('u', columns)],
            }
        }
        _ => panic!("the load makes no such change: {line}"),
    }
}

/// No value in the load holds a quote.
fn parse_row(table: &Table, mut text: &str) -> Row {
    let mut row = vec![None; table.columns.len()];
    while let Some((name, rest)) = text.trim_start().split_once('[') {
        let (_type, rest) = rest.split_once("]:").unwrap();
        let value;
        (value, text) = match rest.strip_prefix('\'') {
            Some(quoted) => quoted.split_once('\'').unwrap(),
            None => rest.split_once(' ').unwrap_or((rest, "")),
        };
        if let Some(index) = table.columns.iter().position(|column| *column == name) {
            row[index] = (value != "unchanged-toast-datum").then(|| value.to_owned());
        }
    }
    row
}
