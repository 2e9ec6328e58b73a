//! Exactly once, under load, across `kill -9` of Acequia and restarts of Postgres.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use acequia_rig::{Acequia, Flow, Kcat, Postgres, Process, Shutdown, Site, Valve, wait_for};
use fastrand::Rng;

use super::load::{self, ACCOUNTS_BYTES, TABLES, Table};
use super::oracle::{self, History, Oracle};
use super::replay::{Replay, Tally};
use super::{lines, pipeline, topic, wait_until_caught_up};

const CONFIGS: &[&str] = &["shop.yaml", "envelopes.yaml"];

const ENVELOPES: &str = "
name: envelopes
topics: ['shop.*']
tasks: 2
sink: { file: { to: envelopes, envelope: true, roll: { count: 5000 } } }
";

struct Plan {
    scale: u64,
    transactions_per_second: u32,
    kills_in_copy: usize,
    kills_in_stream: usize,
}

#[test]
fn every_change_arrives_once_across_a_few_crashes() {
    survive(&Plan { scale: 1, transactions_per_second: 100, kills_in_copy: 3, kills_in_stream: 4 });
}

#[test]
#[ignore = "long: twenty crashes under heavy load"]
fn every_change_arrives_once_across_twenty_crashes() {
    survive(&Plan { scale: 5, transactions_per_second: 1000, kills_in_copy: 5, kills_in_stream: 15 });
}

/// The faults' moments follow from `$SEED`.
fn survive(plan: &Plan) {
    let seed = std::env::var("SEED").map_or(1, |seed| seed.parse().expect("SEED is a number"));
    println!("SEED={seed}");
    let postgres = Postgres::start();
    load::create_tables(&postgres, plan.scale);
    let (oracle, valve) = (Oracle::begin(&postgres), Valve::before(&postgres));
    let site = Site::new().env("SHOP_URL", valve.url());
    site.write(CONFIGS[0], pipeline(load::CAPTURED));
    site.write(CONFIGS[1], ENVELOPES);
    let load = load::start(&postgres, plan.transactions_per_second);

    let mut scene = Scene { plan, rng: Rng::with_seed(seed), load, postgres, site };
    scene.crash_in_copy(&valve);
    scene.crash_in_stream();
    let Scene { postgres, site, load, .. } = scene;
    load::stop(&postgres, load);
    site.once(CONFIGS).success();

    let tallies = check(&postgres, &site, oracle.finish(&postgres));
    println!("{tallies:?}");
    let snapshots: BTreeSet<_> = tallies.values().flat_map(|tally| &tally.snapshots).collect();
    assert_eq!(snapshots.len(), plan.kills_in_copy + 1, "each kill in the copy, and no other, left rows to copy");
    assert!(tallies.values().all(|tally| tally.changes > 0 && tally.truncates <= plan.kills_in_copy));
}

struct Scene<'a> {
    plan: &'a Plan,
    rng: Rng,
    load: Process,
    postgres: Postgres,
    site: Site,
}

impl Scene<'_> {
    /// Kills each run after it has stored some rows, then lets one finish the copy.
    fn crash_in_copy(&mut self, valve: &Valve) {
        // All of the killed runs together, with two readers each, get too few bytes to finish.
        let allowance = self.plan.scale * ACCOUNTS_BYTES / (2 * self.plan.kills_in_copy as u64);
        let mut snapshot = 0;
        for _ in 0..self.plan.kills_in_copy {
            valve.set(Flow::SqlUpTo(self.rng.u64(allowance / 2..allowance)));
            let acequia = self.site.start(CONFIGS);
            snapshot = wait_for_rows_copied_after(&acequia.kcat(), snapshot);
            self.kill_within(acequia, 200);
        }
        valve.set(Flow::Open);
        let acequia = self.site.start(CONFIGS);
        // The first wait may end as the source catches up to its new snapshot. It goes further only after the copy.
        wait_until_caught_up(&self.postgres, &acequia);
        self.postgres.sql("update pgbench_branches set bbalance = bbalance where bid = 1");
        wait_until_caught_up(&self.postgres, &acequia);
        acequia.stop();
    }

    fn crash_in_stream(&mut self) {
        let kills = self.plan.kills_in_stream;
        let restarts = [(self.rng.usize(..kills), Shutdown::Fast), (self.rng.usize(..kills), Shutdown::Immediate)];
        for kill in 0..kills {
            let acequia = self.site.spawn(CONFIGS);
            for (_, shutdown) in restarts.into_iter().filter(|(before_kill, _)| *before_kill == kill) {
                wait_until_caught_up(&self.postgres, &acequia);
                assert!(self.load.is_running(), "pgbench failed");
                self.postgres.restart(shutdown);
                self.load = load::start(&self.postgres, self.plan.transactions_per_second);
                wait_until_caught_up(&self.postgres, &acequia);
            }
            // Every third kill may land in recovery or in the backlog, and the others land in a flowing stream.
            if kill % 3 != 1 {
                wait_until_caught_up(&self.postgres, &acequia);
            }
            self.kill_within(acequia, if kill % 3 == 1 { 300 } else { 1000 });
        }
    }

    /// The pause waits for nothing: it chooses the moment, and any moment must do.
    fn kill_within(&mut self, acequia: Acequia, limit_ms: u64) {
        std::thread::sleep(Duration::from_micros(self.rng.u64(..limit_ms * 1000)));
        acequia.kill();
    }
}

/// Waits until a topic ends with a row that was copied under a later snapshot than this one, and gives that snapshot.
fn wait_for_rows_copied_after(kcat: &Kcat, snapshot: u64) -> u64 {
    wait_for("rows copied under a new snapshot", || {
        let topics = kcat.topics().into_iter().filter(|name| name.starts_with("shop."));
        let last_events = topics.filter_map(|name| kcat.records(&name, &["-o", "-1", "-c", "1"]).next());
        let copies = last_events.map(|record| record.json()).filter(|event| event["op"] == "r");
        copies.filter_map(|event| event["source"]["commit_lsn"].as_u64()).find(|lsn| *lsn > snapshot)
    })
}

fn check(postgres: &Postgres, site: &Site, mut histories: BTreeMap<&str, History>) -> BTreeMap<&'static str, Tally> {
    let acequia = site.start(CONFIGS);
    let check_table = |table: &Table| {
        let topic = topic(table.name);
        let mut replay = Replay::new(table, histories.remove(table.name).unwrap());
        let (mut values, mut envelopes) = (lines(site, "out", &topic), lines(site, "envelopes", &topic));
        for record in acequia.kcat().records(&topic, &["-o", "beginning"]) {
            replay.accept(&record);
            if record.value.is_some() {
                assert_eq!(values.next(), record.value, "the files of {topic} at offset {}", record.offset);
            }
            let [key, value] = [&record.key, &record.value].map(|json| json.as_deref().unwrap_or("null"));
            let parts = [format!(r#""offset":{},"#, record.offset), format!(r#""key":{key},"value":{value},"#)];
            let envelope = envelopes.next().unwrap_or_default();
            assert!(parts.iter().all(|part| envelope.contains(part)), "`{envelope}` is not {record:?}");
        }
        assert_eq!((values.next(), envelopes.next()), (None, None), "the files hold more than {topic}");
        (table.name, replay.finish(&oracle::rows(postgres, table)))
    };
    let tallies = TABLES.iter().map(check_table).collect();
    acequia.stop();
    tallies
}
