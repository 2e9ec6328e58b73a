//! Kills, files that are moved away, and files that are too large to hold.

use std::fs::{self, File};
use std::io::Write;

use acequia_rig::wait_until;

use super::{PIPELINE, rows, site};

#[test]
fn every_row_arrives_once_through_kills_while_the_output_is_moved_away() {
    const ROUNDS: u64 = 6;
    const ROWS: u64 = 10_000;
    let site = site("complete_after: 50ms", "roll: { count: 700, time: 50ms }");
    let (mut random, filler) = (fastrand::Rng::with_seed(3), "x".repeat(200));
    for round in 0..ROUNDS {
        let lines: String = (round * ROWS..(round + 1) * ROWS).map(|id| format!("{id},\"{filler}\"\n")).collect();
        site.write(format!("in/{round}.csv"), format!("id,text\n{lines}"));
        let (acequia, files) = (site.start(PIPELINE), random.usize(1..8));
        wait_until("some files are finished", || site.jsonl_files("out/rows").len() >= files);
        fs::rename(site.path("out/rows"), site.path(format!("moved-{round}"))).unwrap();
        acequia.kill();
    }
    site.once(PIPELINE).success();
    let moved = (0..ROUNDS).flat_map(|round| site.jsonl(format!("moved-{round}")));
    let ids = moved.chain(rows(&site)).map(|row| row["id"].as_str().unwrap().parse::<u64>().unwrap());
    assert!(ids.eq(0..ROUNDS * ROWS));
}

#[test]
fn a_running_pipeline_picks_up_files_and_finishes_its_own_when_stopped() {
    let site = site("complete_after: 1h", "");
    fs::create_dir(site.path("in")).unwrap();
    let acequia = site.start(PIPELINE);
    acequia.wait_for_log("watching");
    site.write("in/a.jsonl", "1\n2");
    let state = site.path("out/.acequia/acequia/archive/rows/0");
    let entries = |folder| fs::read_dir(folder).into_iter().flatten().map(|entry| entry.unwrap().path());
    wait_until("the sink has an unfinished file", || entries(state.clone()).flat_map(entries).count() > 0);
    assert!(rows(&site).is_empty());
    acequia.stop();
    assert_eq!(rows(&site), [1, 2]);
}

#[test]
fn a_line_without_end_is_refused_before_it_fills_the_memory() {
    let site = site("complete_after: 50ms", "");
    fs::create_dir(site.path("in")).unwrap();
    let mut file = File::create(site.path("in/a.txt")).unwrap();
    write!(file, "ok\n{}", "x".repeat(10_000)).and_then(|()| file.set_len(4 << 30)).unwrap();
    drop(file);
    let acequia = site.start(PIPELINE);
    acequia.wait_for_log("in/a.txt: line 2: the record is larger than the limit");
    assert!(acequia.peak_rss_bytes() < 150 << 20);
    acequia.kill();
}
