//! Files into a topic and out to files again, through the real binary.

mod faults;
mod formats;

use acequia_rig::Site;
use serde_json::Value;

const PIPELINE: &[&str] = &["pipeline.yaml"];

/// A site whose pipeline reads `in/*` and writes `out/rows`. The settings are extra keys of a YAML map.
fn site(source: &str, sink: &str) -> Site {
    let site = Site::new();
    configure(&site, source, sink);
    site
}

fn configure(site: &Site, source: &str, sink: &str) {
    let source = format!("name: inbox\ntopic: rows\nsource: {{ file: {{ paths: ['in/*'], {source} }} }}\n");
    let sink = format!("name: archive\ntopics: [rows]\nsink: {{ file: {{ to: out, {sink} }} }}\n");
    site.write(PIPELINE[0], format!("{source}---\n{sink}"));
}

fn rows(site: &Site) -> Vec<Value> {
    site.jsonl("out/rows")
}
