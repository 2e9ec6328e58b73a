//! `kill -9` in the middle of a transaction, of a copy, and of the catch-up that precedes a resumed copy.

use std::collections::BTreeSet;

use acequia_rig::{Process, Record, wait_until};
use serde_json::{Value, json};

use super::relay::Relay;
use super::{CONFIG, Shop, ops};

const ROWS: usize = 20_000;
const TOPIC: &str = "shop.public.t";

/// Enough for a few batches, and for well under half of the rows.
const STALL_BYTES: u64 = 900_000;

/// Every hundredth row has a value that is stored out of line, which an update does not resend.
fn table(key: &str) -> String {
    format!(
        "create table t (id int {key}, n int, pad text, big text) with (autovacuum_enabled = off);
         alter table t alter big set storage external;
         insert into t select i, 0, repeat('p', 100), case when i % 100 = 0 then repeat(i::text, 900) end
         from generate_series(1, {ROWS}) i"
    )
}

/// Runs through a link that stalls, and kills the process once the topic has grown.
fn run_partly(shop: &Shop, tables: &Value) {
    let relay = Relay::new(&shop.postgres, "IDENTIFY_SYSTEM", STALL_BYTES);
    shop.configure(json!({ "url": relay.url, "tables": tables, "copy_parallelism": 1 }));
    let acequia = shop.site.start(CONFIG);
    let before = acequia.kcat().end_offset(TOPIC);
    relay.release();
    wait_until("more records", || acequia.kcat().end_offset(TOPIC) > before + 1);
    acequia.kill();
    shop.configure(json!({ "tables": tables }));
}

fn ids(records: &[Record], op: &str) -> Vec<i64> {
    let events = records.iter().map(Record::json).filter(|event| event["op"] == op);
    events.map(|event| event["after"]["id"].as_i64().unwrap()).collect()
}

#[test]
fn a_transaction_resumes_at_the_change_after_the_last_one_stored() {
    let shop = Shop::new("create table t (id int primary key, pad text)", json!({ "tables": ["t"] }));
    shop.once();
    // COPY puts many rows on one LSN.
    let rows: String = (1..=ROWS).map(|id| format!("{id}\t{}\n", "p".repeat(100))).collect();
    shop.postgres.sql(&format!("copy t from stdin;\n{rows}\\.\n"));
    run_partly(&shop, &json!(["t"]));
    let [records] = shop.drain(["t"]);
    assert!(ids(&records, "c").into_iter().eq(1..=ROWS as i64));
    shop.assert_replays("t", &records);
}

#[test]
fn a_copy_resumes_mid_table_although_rows_move_between_snapshots() {
    let shop = Shop::new(&table("primary key"), json!({}));
    let tables = json!(["t"]);
    run_partly(&shop, &tables);
    // Freeing space at the front makes unread rows move into pages that are already read, and read ones to the end.
    shop.postgres.sql(
        "delete from t where id <= 600; vacuum t;
         update t set n = 1 where id > 19000 and id % 50 = 0; update t set id = -id where id = 18000;
         update t set n = 1 where id between 1000 and 1200;
         insert into t select i, 0, repeat('p', 100) from generate_series(30001, 40000) i",
    );
    assert_ne!(shop.postgres.sql("select count(*) from t where id > 19000 and big <> '' and ctid < '(15,0)'"), "0");
    run_partly(&shop, &tables);
    shop.once();
    shop.postgres.sql("update t set n = 2 where id = 19900");
    let [records] = shop.drain(["t"]);
    shop.assert_replays("t", &records);
    assert!(!ops(&records).contains('t'));
    assert_eq!([ids(&records, "u").len(), ids(&records, "c").len()], [20 + 201 + 1, 10_001]);
    let mut seen = BTreeSet::new();
    let repeated: Vec<_> = ids(&records, "r").into_iter().filter(|id| !seen.insert(*id)).collect();
    assert!(repeated.iter().all(|id| (1000..=1200).contains(id)), "unchanged rows were read twice: {repeated:?}");
}

#[test]
fn a_copy_survives_a_crash_in_each_generation() {
    let shop = Shop::new(&table("primary key"), json!({}));
    for round in 0..3 {
        run_partly(&shop, &json!(["t"]));
        shop.postgres.sql(&format!(
            "delete from t where id between {round}000 and {round}200; vacuum t;
             update t set n = n + 1 where id = 19000 + {round} * 100"
        ));
    }
    let [records] = shop.drain(["t"]);
    shop.assert_replays("t", &records);
    assert!(!ops(&records).contains('t'));
}

#[test]
fn a_copy_that_cannot_resume_starts_again_after_a_truncate_event() {
    for (key, tables, meanwhile) in [
        ("primary key", json!(["t"]), "delete from t where id < 500; vacuum full t"),
        ("", json!([{ "name": "t", "operations": ["insert"] }]), "insert into t values (1, 1)"),
    ] {
        let shop = Shop::new(&table(key), json!({}));
        run_partly(&shop, &tables);
        shop.postgres.sql(meanwhile);
        let [records] = shop.drain(["t"]);
        shop.assert_replays("t", &records);
        let ops = ops(&records);
        assert_eq!(ops.split_once('t').unwrap().1, "r".repeat(shop.rows("t").len()));
    }
}

#[test]
fn a_table_that_is_altered_under_the_snapshot_is_not_taken_for_empty() {
    let shop = Shop::new(
        "create table rewritten (id int primary key, n int); create table narrowed (id int primary key, n int);
         insert into rewritten values (1, 1); insert into narrowed values (1, 1)",
        json!({ "tables": ["*"] }),
    );
    let relay = Relay::new(&shop.postgres, "LOCK ONLY", u64::MAX);
    shop.configure(json!({ "url": relay.url, "tables": ["*"] }));
    let acequia = shop.site.start(CONFIG);
    relay.wait_until_holding();
    shop.postgres.sql("alter table rewritten alter n type bigint; alter table narrowed drop n");
    relay.release();
    for table in ["rewritten", "narrowed"] {
        acequia.wait_for_log(&format!("{table} was altered during its copy"));
        shop.wait_until_mirrored(&acequia, table);
    }
    acequia.stop();
}

#[test]
fn a_copy_that_is_killed_under_concurrent_writes_still_gives_the_table() {
    const WRITES: &str = r"\set id random(1, 20000)
        \set big 100 * random(1, 200)
        begin;
        update t set n = n + 1 where id = :big;
        update t set id = -id where id = :id and :id % 3 = 0;
        delete from t where id = :id and :id % 3 = 1;
        insert into t values (nextval('fresh'), 0, 'new');
        commit;";
    let shop = Shop::new(&format!("{}; create sequence fresh start 30000", table("primary key")), json!({}));
    shop.site.write("writes.sql", WRITES);
    let mut pgbench = shop.postgres.client("pgbench");
    pgbench.args(["--no-vacuum", "--random-seed=1", "--rate=100", "--time=3600", "--file"]);
    let writers = Process::spawn(pgbench.arg(shop.site.path("writes.sql")));
    for _ in 0..4 {
        run_partly(&shop, &json!(["t"]));
        shop.postgres.sql("vacuum t");
    }
    shop.once();
    assert!(writers.is_running());
    drop(writers);
    shop.postgres.wait_until("select not exists (select from pg_stat_activity where application_name = 'pgbench')");
    let [records] = shop.drain(["t"]);
    shop.assert_replays("t", &records);
    let inserted: Vec<_> = ids(&records, "c").into_iter().filter(|id| *id > 0).collect();
    assert!(!inserted.is_empty() && inserted.windows(2).all(|pair| pair[0] + 1 == pair[1]), "{inserted:?}");
}
