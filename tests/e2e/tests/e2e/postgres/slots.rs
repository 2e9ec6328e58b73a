//! The slot: whose it is, that it advances, and what happens when it no longer continues the checkpoint.

use acequia_rig::Postgres;
use serde_json::json;

use super::{CONFIG, Shop, ops};

const TABLE: &str = "create table t (id int primary key); insert into t values (1)";
const RELEASED: &str = "select not exists (select from pg_replication_slots where active)";

#[test]
fn a_slot_that_skips_changes_stops_the_connector_and_a_new_one_copies_again() {
    let shop = Shop::on(Postgres::start_with(&["max_slot_wal_keep_size = 1MB"], &[]), TABLE, json!({}));
    let lose_wal = "create table filler (); select pg_switch_wal(); drop table filler; select pg_switch_wal();";
    let faults = [
        ("select pg_drop_replication_slot('s0')".to_owned(), "s0 no longer exists"),
        ("select pg_replication_slot_advance('s1', pg_current_wal_lsn())".to_owned(), "s1 was advanced"),
        (format!("{lose_wal} {lose_wal} checkpoint"), "invalidated replication slot s2"),
        ("drop publication s3".to_owned(), "has been dropped"),
    ];
    for (index, (fault, cause)) in faults.iter().enumerate() {
        shop.configure(json!({ "tables": ["t"], "slot": format!("s{index}") }));
        shop.once();
        shop.postgres.wait_until(RELEASED);
        shop.postgres.sql(&format!("update t set id = id + 1; {fault}"));
        shop.assert_refuses(&["gap", cause, "set `slot` to a new name"]);
        shop.postgres.sql("select pg_drop_replication_slot(slot_name) from pg_replication_slots");
    }
    shop.configure(json!({ "tables": ["t"], "slot": "last" }));
    let [records] = shop.drain(["t"]);
    assert_eq!(ops(&records), "rtrtrtrtr");
    shop.assert_replays("t", &records);
    assert_eq!(shop.postgres.sql("select pubname from pg_publication order by 1"), "last\nlast_inserts");
}

#[test]
fn another_server_is_not_taken_for_the_first() {
    let shop = Shop::new(TABLE, json!({ "tables": ["t"] }));
    shop.once();
    let other = Postgres::start();
    other.sql(&format!("{TABLE}; select pg_create_logical_replication_slot('acequia_shop', 'pgoutput')"));
    shop.configure(json!({ "url": other.url(), "tables": ["t"] }));
    shop.assert_refuses(&["gap", "another server", "system identifier"]);
}

#[test]
fn an_existing_slot_is_adopted_only_by_name() {
    let shop = Shop::new(TABLE, json!({ "tables": ["t"] }));
    shop.postgres
        .sql("select pg_create_logical_replication_slot('acequia_shop', 'pgoutput'); insert into t values (2)");
    shop.assert_refuses(&["acequia_shop exists", "pg_drop_replication_slot"]);
    assert_eq!(shop.postgres.sql("select count(*) from pg_publication"), "0");
    shop.configure(json!({ "tables": ["t"], "slot": "acequia_shop" }));
    shop.once();
    shop.postgres.sql("insert into t values (3)");
    assert_eq!(ops(&shop.drain(["t"])[0]), "rrc");
    shop.configure(json!({ "tables": ["t"], "slot": "other" }));
    shop.assert_refuses(&["old slot acequia_shop still exists"]);
}

#[test]
fn an_idle_slot_follows_the_wal() {
    let shop = Shop::new(TABLE, json!({ "tables": ["t"] }));
    let acequia = shop.stream();
    let lsn = shop.postgres.sql("create table other as select 1; select pg_current_wal_lsn()");
    shop.postgres.wait_until(&format!("select confirmed_flush_lsn >= '{lsn}' from pg_replication_slots"));
    acequia.kill();
    assert_eq!(ops(&shop.drain(["t"])[0]), "r");
}

#[test]
fn a_wait_for_a_writer_is_logged_and_can_be_interrupted() {
    let shop = Shop::new(TABLE, json!({ "tables": ["t"] }));
    let mut writer = shop.postgres.session();
    let pid = writer.sql("begin; insert into t values (2); select pg_backend_pid()");
    let acequia = shop.site.start(CONFIG);
    acequia.wait_for_log(&format!("waits for the transaction of pid {pid}"));
    acequia.stop();
    shop.postgres.wait_until(
        "select current_setting('server_version_num')::int < 140000 or not exists (select from pg_replication_slots)",
    );
    writer.sql("commit");
    assert_eq!(ops(&shop.drain(["t"])[0]), "rr");
}

#[test]
fn once_takes_in_a_commit_that_is_not_yet_flushed_and_confirms_it() {
    let settings = ["synchronous_commit = off", "wal_writer_delay = 2s"];
    let shop = Shop::on(Postgres::start_with(&settings, &[]), TABLE, json!({ "tables": ["t"] }));
    shop.once();
    let lsn = shop.postgres.sql("insert into t values (2); select pg_current_wal_insert_lsn()");
    shop.once();
    shop.postgres.wait_until(&format!("select confirmed_flush_lsn >= '{lsn}' from pg_replication_slots"));
    assert_eq!(ops(&shop.drain(["t"])[0]), "rc");
}
