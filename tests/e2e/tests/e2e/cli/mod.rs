//! `acequia run` itself: its settings, its messages, and what the worker does around any connector.

mod examples;
mod holds;
mod mistakes;
mod settings;
mod worker;

use acequia_rig::Site;

/// Lines from `in/` to the topic `lines`, and on to `out/lines/`.
const PIPELINE: &str = "
name: lines
source: { file: { paths: ['in/*.jsonl'] } }
---
name: archive
topics: [lines]
sink: { file: { to: out } }
";

fn write_numbers(site: &Site, numbers: std::ops::Range<u64>) {
    let name = format!("in/{:08}.jsonl", numbers.start);
    site.write(name, numbers.map(|number| format!("{number}\n")).collect::<String>());
}

fn numbers_in(site: &Site, folder: &str) -> Vec<u64> {
    site.jsonl(folder).iter().map(|value| value.as_u64().unwrap()).collect()
}

#[track_caller]
fn assert_has_line(log: &str, parts: &[&str]) {
    assert!(log.lines().any(|line| parts.iter().all(|part| line.contains(part))), "no line has {parts:?} in:\n{log}");
}
