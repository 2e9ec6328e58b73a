//! DDL that changes rows without events leads to a new copy, and other DDL does not.

use acequia_rig::{Acequia, Record};
use serde_json::json;

use super::{Shop, ops};

/// `@` stands for the table's name.
const PARTITIONED: &str = "create table @ (id int primary key, v text) partition by range (id);
    create table @_a partition of @ for values from (0) to (10);
    create table @_b partition of @ for values from (10) to (20);
    create table @_empty partition of @ for values from (90) to (99);
    insert into @ values (1, 'a'), (11, 'b')";

const PLAIN: &str = "create table @ (id int primary key, v varchar(9), n int); insert into @ values (1, 'a', 1)";

const NEW: &str = "create table @_c partition of @ for values from (20) to (30)";
const LOOSE: &str = "create table @_c (like @ including all)";
const ATTACH: &str = "alter table @ attach partition @_c for values from (20) to (30)";
const FILL: &str = "insert into @_c values (21, 'c')";

/// Statements, and the events that follow the first copy.
type Case = (&'static [&'static str], &'static str);

const PARTITION_CASES: &[Case] = &[
    (&["truncate @_a"], "tr"),
    (&["truncate @_a", "insert into @ values (2, 'c')"], "ctrr"),
    (&["drop table @_a"], "tr"),
    (&["alter table @ detach partition @_a"], "tr"),
    (
        &[
            "alter table @ detach partition @_a; delete from @_a",
            "alter table @ attach partition @_a for values from (0) to (10)",
        ],
        "tr",
    ),
    (&[LOOSE, FILL, ATTACH], "trrr"),
    (&[LOOSE, "begin", "lock @", "savepoint s", FILL, "release s", ATTACH, "commit"], "trrr"),
    (&[LOOSE, FILL, "begin", ATTACH, "insert into @ values (22, 'd')", "commit"], "ctrrrr"),
    (&["begin", NEW, FILL, "drop table @_c", "commit"], "ctrr"),
    (&[NEW, FILL, "truncate @_c"], "ctrr"),
    (&["begin; truncate @; insert into @ values (2, 'c'); commit", "truncate @_a"], "tct"),
    (&["alter table @ add n int default 7"], "trr"),
    (&["begin", NEW, "alter table @_c set unlogged", FILL, "alter table @_c set logged", "commit"], "trrr"),
    (&[NEW, FILL], "c"),
    (&[LOOSE, ATTACH, FILL], "c"),
    (&["drop table @_empty"], ""),
    (&["vacuum full @"], ""),
    (&["truncate @", "insert into @ values (2, 'c')"], "tc"),
    (&["alter table @_a rename to @_z", "create index on @ (v)", "analyze @"], ""),
];

const COLUMN_CASES: &[Case] = &[
    (&["alter table @ add c int default 7"], "tr"),
    (&["alter table @ add c int not null default 7", "alter table @ alter c drop default", "vacuum full @"], "tr"),
    (&["alter table @ add c serial"], "tr"),
    (&["alter table @ alter n type text"], "tr"),
    (&["alter table @ alter n type int using n * 2"], "tr"),
    (&["alter table @ alter v type varchar(3) using upper(v)"], "tr"),
    (&["alter table @ add c int", "update @ set c = 1", "vacuum full @"], "u"),
    (&["alter table @ alter v type text", "alter table @ alter n set default 2, alter n set not null"], ""),
    (&["alter table @ alter v type varchar(20)", "cluster @ using @_pkey"], ""),
    (&["alter table @ drop n", "vacuum full @", "delete from @"], "d-"),
    (&["truncate @", "insert into @ values (2)", "alter table @ rename n to m", "alter table @ rename m to n"], "tc"),
];

/// Each case has a table of its own.
fn shop_for(setup: &str, cases: &[Case]) -> Shop {
    let tables: Vec<_> = (0..cases.len()).map(|index| format!("t{index}")).collect();
    let sql: Vec<_> = tables.iter().map(|table| setup.replace('@', table)).collect();
    Shop::new(&sql.join(";"), json!({ "tables": tables }))
}

fn alter(shop: &Shop, cases: &[Case]) {
    let sql = cases.iter().enumerate().map(|(index, (sql, _))| sql.join(";").replace('@', &format!("t{index}")));
    shop.postgres.sql(&sql.collect::<Vec<_>>().join(";"));
}

fn after_first_copy(records: &[Record]) -> String {
    ops(records).trim_start_matches('r').to_owned()
}

fn check_while_down(setup: &str, cases: &[Case]) {
    let shop = shop_for(setup, cases);
    shop.once();
    alter(&shop, cases);
    shop.once();
    let acequia = shop.stream();
    for (index, (sql, expected)) in cases.iter().enumerate() {
        let records = acequia.kcat().read(&format!("shop.public.t{index}"));
        assert_eq!(after_first_copy(&records), *expected, "{sql:?}");
        shop.assert_replays(&format!("t{index}"), &records);
    }
    acequia.stop();
}

/// How often a table is copied depends on when the source looks, so events are compared where there is no copy.
fn check_while_streaming(setup: &str, cases: &[Case]) {
    let shop = shop_for(setup, cases);
    let acequia = shop.stream();
    alter(&shop, cases);
    for index in 0..cases.len() {
        shop.wait_until_mirrored(&acequia, &format!("t{index}"));
    }
    acequia.stop();
    shop.once();
    let acequia = shop.stream();
    for (index, (sql, expected)) in cases.iter().enumerate().filter(|(_, case)| !case.1.ends_with(['r', 't'])) {
        assert_eq!(after_first_copy(&acequia.kcat().read(&format!("shop.public.t{index}"))), *expected, "{sql:?}");
    }
    acequia.stop();
}

#[test]
fn partitions_that_change_while_the_source_is_down_are_accounted_for() {
    check_while_down(PARTITIONED, PARTITION_CASES);
}

#[test]
fn partitions_that_change_while_it_streams_are_accounted_for() {
    check_while_streaming(PARTITIONED, PARTITION_CASES);
}

#[test]
fn columns_that_change_while_the_source_is_down_are_accounted_for() {
    check_while_down(PLAIN, COLUMN_CASES);
}

#[test]
fn columns_that_change_while_it_streams_are_accounted_for() {
    check_while_streaming(PLAIN, COLUMN_CASES);
}

#[test]
fn a_column_that_reads_differently_from_the_same_file_is_copied_again() {
    let shop = Shop::new(
        "create table a (id int primary key, at timestamp); insert into a values (1, '2026-01-31');
         create table b (id int primary key, n int generated always as (id) stored); insert into b values (1)",
        json!({ "tables": ["*"] }),
    );
    shop.once();
    shop.postgres
        .sql("set timezone = 'UTC'; alter table a alter at type timestamptz; alter table b alter n drop expression");
    let [a, b] = shop.drain(["a", "b"]);
    assert_eq!(a[2].json()["after"]["at"], "2026-01-31T00:00:00Z");
    shop.assert_replays("b", &b);
}

#[test]
fn a_new_partition_needs_no_grant_until_it_is_read() {
    let shop = Shop::new(
        &format!(
            "{}; create role app login replication; grant select on t_a, t_b, t_empty to app;
             create publication acequia_shop for table t with (publish_via_partition_root)",
            PARTITIONED.replace('@', "t")
        ),
        json!({}),
    );
    shop.configure(json!({ "url": shop.postgres.url_as("app"), "tables": ["t"] }));
    shop.once();
    shop.postgres.sql(&format!("{NEW}; {FILL}").replace('@', "t"));
    assert_eq!(ops(&shop.drain(["t"])[0]), "rrc");
    shop.postgres.sql("truncate t_a");
    shop.assert_refuses(&["GRANT SELECT ON \"public\".\"t_c\""]);
}

fn wait_until_withdrawn(shop: &Shop, acequia: &Acequia, table: &str) {
    acequia.wait_for_log(&format!("ALTER TABLE \"public\".\"{table}\" REPLICA IDENTITY FULL"));
    shop.postgres.sql(&format!("update {table} set id = id + 1"));
}

#[test]
fn a_table_that_loses_its_identity_is_withdrawn_until_it_is_fixed() {
    let shop = Shop::new(
        "create table t (id int primary key); insert into t values (1);
         create table parted (id int) partition by list (id); alter table parted replica identity full",
        json!({ "tables": ["t", "parted"] }),
    );
    let acequia = shop.stream();
    for (table, fault, culprit) in [
        ("t", "alter table t drop constraint t_pkey", "t"),
        ("parted", "create table part partition of parted default; insert into parted values (1)", "part"),
    ] {
        shop.postgres.sql(fault);
        wait_until_withdrawn(&shop, &acequia, culprit);
        shop.postgres.sql(&format!("alter table {culprit} replica identity full"));
        shop.wait_until_mirrored(&acequia, table);
    }
    acequia.stop();
}

#[test]
fn a_table_is_withdrawn_although_the_start_is_held_up_or_fails() {
    let shop = Shop::new(
        "create table t (id int primary key); create table u (id int primary key)",
        json!({ "tables": ["t", "u"] }),
    );
    let mut writer = shop.postgres.session();
    writer.sql("begin; select txid_current()");
    let acequia = shop.site.start(super::CONFIG);
    acequia.wait_for_log("waits for the transaction");
    shop.postgres.sql("alter table t drop constraint t_pkey");
    wait_until_withdrawn(&shop, &acequia, "t");
    acequia.stop();
    shop.postgres.sql("alter table u replica identity nothing");
    shop.configure(json!({ "tables": ["missing"] }));
    shop.assert_refuses(&["missing does not exist"]);
    shop.postgres.sql("delete from u");
}
