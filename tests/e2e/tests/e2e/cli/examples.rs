//! Each example in `configs/`, run as its comments say.

use std::fs;

use acequia_rig::{Postgres, Site, repository, wait_until};
use serde_json::json;

/// The examples' paths start at the repository's root.
fn site() -> Site {
    let site = Site::new();
    std::os::unix::fs::symlink(repository().join("configs"), site.path("configs")).unwrap();
    site
}

#[test]
fn every_example_has_a_test_here() {
    let entries = fs::read_dir(repository().join("configs")).unwrap();
    let mut names: Vec<_> = entries.map(|entry| entry.unwrap().file_name()).collect();
    names.sort();
    assert_eq!(names, ["postgres-to-files.yaml", "quickstart", "worker.yaml"]);
}

#[test]
fn the_quickstart_writes_its_sample_to_files_while_it_runs() {
    let site = site();
    let acequia = site.start(&["configs/quickstart"]);
    wait_until("the sample has reached a file", || site.jsonl("out/readings").len() == 12);
    acequia.stop();
    site.once(&["configs/quickstart", "--config", "configs/worker.yaml"]).success();
    let readings = site.jsonl("out/readings");
    assert_eq!(readings.len(), 12);
    assert_eq!(
        readings[0],
        json!({ "gate": "007", "at": "2026-04-01T06:00:00Z", "litres_per_second": "41.5", "note": "opened" })
    );
}

#[test]
fn the_postgres_example_copies_a_table_and_then_follows_it() {
    let postgres = Postgres::start();
    postgres.sql("create table orders (id int primary key, total numeric); insert into orders values (1, 9.50)");
    let site = site().env("DATABASE_URL", postgres.url()).env("TABLES", "public.orders");
    site.once(&["configs/postgres-to-files.yaml"]).success();
    postgres.sql("update orders set total = 12.00");
    site.once(&["configs/postgres-to-files.yaml"]).success();
    let events = site.jsonl("out/shop.public.orders");
    let seen: Vec<_> = events.iter().map(|event| json!([event["op"], event["after"]])).collect();
    assert_eq!(seen, [json!(["r", { "id": 1, "total": "9.50" }]), json!(["u", { "id": 1, "total": "12.00" }])]);
}
