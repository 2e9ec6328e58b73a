//! One transaction that is larger than the memory that Acequia may use.

use std::fs::File;
use std::io::{BufRead, Seek, SeekFrom};
use std::time::Duration;

use acequia_rig::{Acequia, Flow, Postgres, Process, Site, Valve, wait_until, wait_within};

use super::{lines, pipeline, topic, wait_until_caught_up};

const RSS_MAX_BYTES: u64 = 150_000_000;
const LONG_DEADLINE: Duration = Duration::from_secs(1800);

#[derive(Clone, Copy)]
struct Size {
    rows: u64,
    note_bytes: u64,
}

const WIDE: Size = Size { rows: 20_000, note_bytes: 8000 };
const LONG: Size = Size { rows: 10_000_000, note_bytes: 20 };

#[test]
fn a_transaction_of_wide_rows_passes_in_bounded_memory_across_a_crash() {
    pass(WIDE, true);
}

#[test]
#[ignore = "long: ten million rows"]
fn ten_million_rows_pass_in_bounded_memory() {
    pass(LONG, false);
}

#[test]
#[ignore = "long: ten million rows"]
fn ten_million_rows_pass_in_bounded_memory_across_a_crash() {
    pass(LONG, true);
}

fn pass(size: Size, is_interrupted: bool) {
    let postgres = Postgres::start_with(&["max_wal_size = 4GB"], &[]);
    postgres.sql("create table big (id bigint primary key, note text not null)");
    let valve = Valve::before(&postgres);
    let site = Site::new().env("SHOP_URL", if is_interrupted { valve.url() } else { postgres.url() });
    site.write("shop.yaml", pipeline("big"));
    if is_interrupted {
        // Postgres sends over 25 bytes for a row beside its note, so the stream stalls before the half.
        valve.set(Flow::ReplicationUpTo(size.rows * (size.note_bytes + 25) / 2));
    }
    let mut acequia = site.start(&["shop.yaml"]);
    wait_until_streaming(&postgres, &acequia);
    let insert = format!("insert into big select generate_series(1, {}), repeat('n', {})", size.rows, size.note_bytes);
    Process::spawn(postgres.psql().args(["--command", &insert])).wait_within(LONG_DEADLINE).success();

    if is_interrupted {
        let (kcat, topic) = (acequia.kcat(), topic("big"));
        let stored = || kcat.end_offset(&topic) as u64;
        wait_within(LONG_DEADLINE, "a fifth of the rows", || (stored() > size.rows / 5).then_some(()));
        assert!(stored() < size.rows / 2);
        assert_small(&acequia);
        acequia.kill();
        valve.set(Flow::Open);
        acequia = site.start(&["shop.yaml"]);
    }
    wait_within(LONG_DEADLINE, "the last row in a file", || {
        assert!(acequia.is_running(), "acequia ended by itself");
        tail_of_files(&site, size)?.contains(&start_of_event(size.rows)).then_some(())
    });
    assert_small(&acequia);
    wait_until_caught_up(&postgres, &acequia);

    let mut kcat = Process::spawn(&mut acequia.kcat().command(&["-C", "-e", "-t", &topic("big"), "-f", "%k\n"]));
    assert!(kcat.finish(LONG_DEADLINE).success());
    acequia.stop();
    assert_each_row_once(kcat.stdout_reader().lines().map(Result::unwrap), size, |id| format!(r#"{{"id":{id}}}"#));
    let note = "n".repeat(size.note_bytes as usize);
    let event = |id| format!(r#"{}"note":"{note}"}}"#, start_of_event(id));
    assert_each_row_once(lines(&site, "out", &topic("big")), size, event);
}

/// Rows that commit any earlier could be copied instead.
fn wait_until_streaming(postgres: &Postgres, acequia: &Acequia) {
    let query = "select count(*) from pg_stat_replication where state = 'streaming'";
    wait_until("the stream to start", || !acequia.is_running() || postgres.sql(query) == "1");
}

#[track_caller]
fn assert_small(acequia: &Acequia) {
    let peak_bytes = acequia.peak_rss_bytes();
    println!("peak memory: {} MB", peak_bytes / 1_000_000);
    assert!(peak_bytes < RSS_MAX_BYTES, "acequia took {peak_bytes} bytes");
}

/// Events are compared as text, because parsing ten million takes an unoptimised test far longer than making them.
fn start_of_event(id: u64) -> String {
    format!(r#"{{"before":null,"after":{{"id":{id},"#)
}

/// At least the last line of the newest file.
fn tail_of_files(site: &Site, size: Size) -> Option<String> {
    let mut file = File::open(site.jsonl_files(format!("out/{}", topic("big"))).pop()?).unwrap();
    file.seek(SeekFrom::Start(file.metadata().unwrap().len().saturating_sub(size.note_bytes + 1000))).unwrap();
    std::io::read_to_string(file).ok()
}

#[track_caller]
fn assert_each_row_once(mut lines: impl Iterator<Item = String>, size: Size, start_of: impl Fn(u64) -> String) {
    for id in 1..=size.rows {
        let line = lines.next().unwrap_or_default();
        assert!(line.starts_with(&start_of(id)), "in the place of row {id} is `{line:.200}`");
    }
    assert_eq!(lines.next(), None);
}
