//! The main job, from Postgres through topics into files, under faults and at size.
//!
//! Each test has a short form, and a long one that differs only in its numbers.

mod crashes;
mod install;
mod large_transaction;
mod load;
mod oracle;
mod replay;

use std::fs::File;
use std::io::{BufRead, BufReader};

use acequia_rig::{Acequia, Postgres, Site};

/// Sends `tables` to `out/shop.public.TABLE/`. Files are finished often, so that crashes find the sink in every state.
fn pipeline(tables: &str) -> String {
    format!(
        "
name: shop
source: {{ postgres: {{ url: '${{SHOP_URL}}', tables: [{tables}] }} }}
---
name: archive
topics: ['shop.*']
sink: {{ file: {{ to: out, roll: {{ time: 300ms }} }} }}
"
    )
}

fn topic(table: &str) -> String {
    format!("shop.public.{table}")
}

/// The lines that a sink has written for a topic, read as they are needed.
fn lines(site: &Site, folder: &str, topic: &str) -> impl Iterator<Item = String> + use<> {
    let files = site.jsonl_files(format!("{folder}/{topic}")).into_iter();
    files.flat_map(|path| BufReader::new(File::open(path).unwrap()).lines()).map(Result::unwrap)
}

/// Waits until the source has told Postgres that all that is committed by now is durable in topics.
#[track_caller]
fn wait_until_caught_up(postgres: &Postgres, acequia: &Acequia) {
    let lsn = postgres.sql("select pg_current_wal_lsn()");
    let query = format!(
        "select bool_or(confirmed_flush_lsn >= '{lsn}') from pg_replication_slots where slot_name = 'acequia_shop'"
    );
    acequia_rig::wait_until("the source to catch up", || {
        assert!(acequia.is_running(), "acequia ended by itself");
        postgres.sql(&query) == "t"
    });
}
