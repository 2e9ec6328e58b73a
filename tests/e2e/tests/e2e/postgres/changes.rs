//! The events that each kind of change gives, under each replica identity.

use acequia_rig::{Postgres, Record};
use serde_json::{Value, json};

use super::{Shop, ops};

fn field(records: &[Record], name: &str) -> Vec<Value> {
    records.iter().filter(|record| record.value.is_some()).map(|record| record.json()[name].take()).collect()
}

#[test]
fn changes_have_debeziums_shape() {
    let shop = Shop::new(
        "create table t (id int primary key, v text); insert into t values (1, 'a')",
        json!({"tables": ["t"]}),
    );
    shop.once();
    let xid = shop.postgres.sql(
        "begin; insert into t values (2, 'b'); update t set v = 'c' where id = 2; update t set id = 3 where id = 2;
         savepoint s; insert into t values (9, 'undone'); rollback to s;
         delete from t where id = 1; truncate t; select txid_current(); commit",
    );
    let [records] = shop.drain(["t"]);
    assert_eq!(ops(&records), "rcud-cd-t");
    let keys: Vec<_> = records.iter().map(|record| record.key_json()["id"].as_i64().unwrap_or(0)).collect();
    assert_eq!(keys, [1, 2, 2, 2, 2, 3, 1, 1, 0]);
    assert_eq!(field(&records, "before")[2..4], [json!(null), json!({ "id": 2 })]);
    assert_eq!(field(&records, "after")[4], json!({ "id": 3, "v": "c" }));
    let sources = field(&records, "source");
    assert_eq!(sources.iter().map(|s| s["ordinal"].as_i64().unwrap()).collect::<Vec<_>>(), [0, 1, 2, 3, 3, 4, 5]);
    assert_eq!([&sources[0]["snapshot"], &sources[0]["txId"]], [&json!("true"), &json!(null)]);
    let names =
        ["connector", "name", "snapshot", "db", "schema", "table"].map(|name| sources[1][name].as_str().unwrap());
    assert_eq!(names, ["postgresql", "shop", "false", "postgres", "public", "t"]);
    assert_eq!(sources[1]["txId"].to_string(), xid);
    assert!((sources[1]["ts_ms"].as_i64().unwrap() - records[1].timestamp_ms).abs() < 3_600_000);
}

#[test]
fn the_identity_decides_the_key_and_what_an_update_carries() {
    let shop = Shop::new(
        "select format('create table %s (id int, code text not null, big text);
                        alter table %1$s alter big set storage external;
                        insert into %1$s values (1, ''a'', repeat(''x'', 9000))', name)
         from unnest('{plain,whole,coded,keyless,inserts}'::text[]) name \\gexec
         alter table plain add primary key (id) include (code);
         alter table whole add primary key (id), replica identity full;
         create unique index by_code on coded (code);
         alter table coded add primary key (id), replica identity using index by_code;
         alter table keyless replica identity full",
        json!({ "tables": ["*", { "name": "inserts", "operations": ["insert"] }] }),
    );
    shop.once();
    let names = ["plain", "whole", "coded", "keyless", "inserts"];
    for name in names {
        shop.postgres
            .sql(&format!("update {name} set code = 'b'; delete from {name}; insert into {name} values (2, 'c')"));
    }
    let [plain, whole, coded, keyless, inserts] = shop.drain(names);
    let big = "x".repeat(9000);
    assert_eq!(
        [&plain, &whole, &coded, &keyless, &inserts].map(|r| ops(r)),
        ["rud-c", "rud-c", "rd-cd-c", "rudc", "rc"]
    );
    assert_eq!([plain[1].key_json(), whole[1].key_json()], [json!({ "id": 1 }), json!({ "id": 1 })]);
    assert_eq!(plain[1].json()["after"], json!({ "id": 1, "code": "b" }));
    assert_eq!(whole[1].json()["before"], json!({ "id": 1, "code": "a", "big": big }));
    assert_eq!(whole[1].json()["after"], json!({ "id": 1, "code": "b", "big": big }));
    assert_eq!([coded[0].key_json(), coded[3].key_json()], [json!({ "code": "a" }), json!({ "code": "b" })]);
    assert!(keyless.iter().chain(&inserts).all(|record| record.key.is_none()));
}

#[test]
fn a_backlog_is_decoded_by_the_columns_of_its_time() {
    let shop = Shop::new(
        "create table t (id int primary key, a int, b text); alter table t replica identity full",
        json!({ "tables": ["t"] }),
    );
    shop.once();
    shop.postgres.sql(
        "insert into t values (1, 1, 'b'); alter table t add c bool; insert into t values (2, 2, 'b', true);
         alter table t drop b, alter a type text; alter table t rename id to no; insert into t values (3, 'x', false)",
    );
    let [records] = shop.drain(["t"]);
    let expected =
        json!([{"id": 1, "a": 1, "b": "b"}, {"id": 2, "a": 2, "b": "b", "c": true}, {"no": 3, "a": "x", "c": false}]);
    assert_eq!(json!(field(&records, "after")[..3]), expected);
    assert_eq!([records[0].key_json(), records[2].key_json()], [json!({ "id": 1 }), json!({ "no": 3 })]);
}

#[test]
fn overlapping_transactions_arrive_in_commit_order() {
    let shop = Shop::new("create table t (id int primary key)", json!({ "tables": ["t"] }));
    let acequia = shop.stream();
    let mut early = shop.postgres.session();
    early.sql("begin; insert into t values (1)");
    shop.postgres.sql("insert into t values (2)");
    acequia.kcat().wait_for("shop.public.t", 1);
    acequia.kill();
    early.sql("commit");
    let [records] = shop.drain(["t"]);
    assert_eq!(json!(field(&records, "after")), json!([{ "id": 2 }, { "id": 1 }]));
}

#[test]
fn a_row_above_the_limit_stops_the_connector_until_the_limit_is_raised() {
    let tables = json!({ "tables": ["t"] });
    let shop = Shop::new("create table t (id int primary key, v text)", tables.clone());
    for (id, size) in [(1, 70_000), (3, 900_000), (5, 70_000)] {
        shop.postgres.sql(&format!("insert into t values ({id}, ''), ({id} + 1, repeat('x', {size}))"));
        shop.configure_with(json!({ "record_max_bytes": "64KiB" }), tables.clone());
        shop.assert_refuses(&["public.t", "65536", "record_max_bytes"]);
        shop.configure(tables.clone());
        shop.once();
    }
    let [records] = shop.drain(["t"]);
    assert_eq!(ops(&records), "rrcccc");
    shop.assert_replays("t", &records);
}

#[test]
fn a_prepared_transaction_arrives_when_it_commits() {
    let postgres = Postgres::start_with(&["max_prepared_transactions = 2"], &[]);
    let shop = Shop::on(postgres, "create table t (id int primary key)", json!({ "tables": ["t"] }));
    shop.once();
    shop.postgres.sql(
        "begin; insert into t values (1); prepare transaction 'kept';
         begin; insert into t values (2); prepare transaction 'undone'; insert into t values (3)",
    );
    shop.once();
    shop.postgres.sql("commit prepared 'kept'; rollback prepared 'undone'");
    assert_eq!(json!(field(&shop.drain(["t"])[0], "after")), json!([{ "id": 3 }, { "id": 1 }]));
}
