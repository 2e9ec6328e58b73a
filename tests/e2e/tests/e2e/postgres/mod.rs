//! The Postgres source, through the binary and against a real server.

mod changes;
mod connecting;
mod ddl;
mod refusals;
mod relay;
mod resume;
mod slots;
mod tables;
mod types;

use std::collections::BTreeMap;

use acequia_rig::{Acequia, Postgres, Record, Site, wait_for};
use serde_json::{Value, json};

const CONFIG: &[&str] = &["shop.yaml"];

/// A server, and a connector named `shop` that reads it.
struct Shop {
    postgres: Postgres,
    site: Site,
}

impl Shop {
    fn new(sql: &str, settings: Value) -> Self {
        Self::on(Postgres::start(), sql, settings)
    }

    fn on(postgres: Postgres, sql: &str, settings: Value) -> Self {
        postgres.sql(sql);
        let shop = Self { postgres, site: Site::new() };
        shop.configure(settings);
        shop
    }

    fn configure(&self, settings: Value) {
        self.configure_with(json!({}), settings);
    }

    fn configure_with(&self, mut connector: Value, mut settings: Value) {
        if settings["url"].is_null() {
            settings["url"] = self.postgres.url().into();
        }
        connector["name"] = "shop".into();
        connector["source"] = json!({ "postgres": settings });
        self.site.write(CONFIG[0], connector.to_string());
    }

    /// Starts the connector, and waits until its copy is over.
    #[track_caller]
    fn stream(&self) -> Acequia {
        let acequia = self.site.start(CONFIG);
        acequia.wait_for_log("streaming");
        acequia
    }

    #[track_caller]
    fn once(&self) {
        self.site.once(CONFIG).success();
    }

    /// Runs until all that exists is captured, and gives the topics of these tables of `public`.
    #[track_caller]
    fn drain<const N: usize>(&self, tables: [&str; N]) -> [Vec<Record>; N] {
        self.once();
        let acequia = self.stream();
        let topics = tables.map(|table| acequia.kcat().read(&format!("shop.public.{table}")));
        acequia.stop();
        topics
    }

    /// Asserts that the connector fails with one line that holds all of `words`, and gives the log.
    #[track_caller]
    fn assert_refuses(&self, words: &[&str]) -> String {
        let log = self.site.once(CONFIG).failure();
        assert!(log.lines().any(|line| words.iter().all(|word| line.contains(word))), "no line has {words:?}:\n{log}");
        log
    }

    /// The rows of a table of numbers and text, in the order that [`replay`] gives.
    fn rows(&self, table: &str) -> Vec<String> {
        let rows = self.postgres.sql(&format!("select to_jsonb(t) from {table} t"));
        sorted(rows.lines().map(|row| serde_json::from_str(row).unwrap()))
    }

    #[track_caller]
    fn assert_replays(&self, table: &str, records: &[Record]) {
        let (replayed, rows) = (replay(records), self.rows(table));
        let difference = replayed.iter().zip(&rows).find(|(a, b)| a != b);
        assert!(replayed == rows, "{table}: {} rows for {}, and {difference:.200?}", replayed.len(), rows.len());
    }

    /// Waits until the topic of a table of `public` replays to that table.
    #[track_caller]
    fn wait_until_mirrored(&self, acequia: &Acequia, table: &str) -> Vec<Record> {
        let (topic, rows) = (format!("shop.public.{table}"), self.rows(table));
        wait_for(&topic, || Some(acequia.kcat().wait_for(&topic, 1)).filter(|records| replay(records) == rows))
    }
}

fn sorted(rows: impl Iterator<Item = Value>) -> Vec<String> {
    let text = |mut row: Value| {
        row.sort_all_objects();
        row.to_string()
    };
    let mut rows: Vec<_> = rows.map(text).collect();
    rows.sort();
    rows
}

/// Applies a topic as a mirror would, and asserts that positions never go back.
fn replay(records: &[Record]) -> Vec<String> {
    let mut rows = BTreeMap::<String, Value>::new();
    let (mut last, mut deleted) = ((0, 0), None);
    for record in records.iter().filter(|record| record.value.is_some()) {
        let event = record.json();
        let position = (event["source"]["commit_lsn"].as_u64().unwrap(), event["source"]["ordinal"].as_u64().unwrap());
        let is_key_change = position == last && event["op"] == "c" && deleted.is_some();
        assert!(position > last || (position == last && position.1 == 0) || is_key_change, "out of order: {event}");
        last = position;
        let key = record.key.clone().unwrap_or_else(|| record.offset.to_string());
        let moved = deleted.take().filter(|_| is_key_change).flatten();
        match event["op"].as_str().unwrap() {
            "t" => rows.clear(),
            "d" => deleted = Some(rows.remove(&key)),
            _ => {
                let row = rows.entry(key).or_insert(moved.unwrap_or(json!({})));
                row.as_object_mut().unwrap().extend(event["after"].as_object().unwrap().clone());
            }
        }
    }
    sorted(rows.into_values())
}

/// Each record's `op`, with `-` for a tombstone.
fn ops(records: &[Record]) -> String {
    records.iter().map(|record| record.json()["op"].as_str().unwrap_or("-").to_owned()).collect()
}
