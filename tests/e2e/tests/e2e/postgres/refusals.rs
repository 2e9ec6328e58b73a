//! What cannot be captured safely is refused in one line, with the remedy, before anything is created.

use acequia_rig::Postgres;
use serde_json::json;

use super::{Shop, ops};

const CREATED: &str = "select (select count(*) from pg_publication) + (select count(*) from pg_replication_slots)";

/// Runs the SQL that a refusal offers.
fn apply_remedy(shop: &Shop, log: &str) {
    let (_, rest) = log.split_once("run `").unwrap_or_else(|| panic!("no SQL in: {log}"));
    shop.postgres.sql(rest.split_once('`').unwrap().0);
}

#[test]
fn a_table_without_an_identity_is_refused_with_sql_that_fixes_it() {
    let shop = Shop::new(
        r#"create table good (id int primary key);
           create table "No ""Key'" (id int);
           create table nothing (id int primary key); alter table nothing replica identity nothing;
           create table lost (id int not null); create unique index i on lost (id);
           alter table lost replica identity using index i; drop index i;
           create table deferred (id int primary key deferrable);
           create table computed (a int, id int generated always as (a) stored primary key);
           create table parted (id int primary key) partition by list (id);
           create table part partition of parted default; alter table part replica identity nothing;
           create table loose (id int) partition by list (id); create table loose1 partition of loose default"#,
        json!({}),
    );
    shop.configure(json!({ "tables": ["computed"] }));
    shop.assert_refuses(&["generated column in its key", "operations: [insert]"]);
    let cases = [
        (r#""No ""Key'""#, "has no primary key"),
        ("nothing", "NOTHING"),
        ("lost", "lost its identity index"),
        ("deferred", "deferrable"),
        ("parted", "partition public.part"),
        ("loose", "has no primary key"),
    ];
    for (table, cause) in cases {
        shop.configure(json!({ "tables": ["good", table] }));
        let log = shop.assert_refuses(&[table, cause, "REPLICA IDENTITY FULL", "operations: [insert]"]);
        assert_eq!(shop.postgres.sql(CREATED), "0");
        apply_remedy(&shop, &log);
    }
    shop.configure(json!({ "tables": cases.map(|(table, _)| table) }));
    shop.once();
    for (table, _) in cases {
        shop.postgres.sql(&format!("insert into {table} values (1); delete from {table}"));
    }
}

#[test]
fn a_name_that_is_no_table_is_explained() {
    let shop = Shop::new(
        "create schema sales; create table sales.orders (id int primary key); create view v as select 1;
         create unlogged table scratch (id int primary key)",
        json!({}),
    );
    for (table, words) in [
        ("sales.ordres", ["sales.ordres does not exist", "nearest table is sales.orders"]),
        ("orders", ["public.orders does not exist", "nearest table is sales.orders"]),
        ("sale.*", ["no table to capture", "sales.orders"]),
        ("v", ["public.v is a view", "list the tables"]),
        ("scratch", ["unlogged", "SET LOGGED"]),
        ("a.b.c", ["not a table name", "shop.yaml"]),
    ] {
        shop.configure(json!({ "tables": [table] }));
        shop.assert_refuses(&words);
    }
    assert_eq!(shop.postgres.sql(CREATED), "0");
}

#[test]
fn each_missing_privilege_is_named_with_its_grant() {
    let shop = Shop::new(
        "create role app login; create schema s; create table s.t (id int primary key); insert into s.t values (1);
         alter table s.t enable row level security",
        json!({}),
    );
    shop.configure(json!({ "url": shop.postgres.url_as("app"), "tables": ["s.t"] }));
    shop.assert_refuses(&["ALTER ROLE \"app\" REPLICATION"]);
    shop.postgres.sql("alter role app replication");
    for remedy in ["GRANT USAGE", "GRANT SELECT", "BYPASSRLS", "OWNER TO", "GRANT CREATE ON DATABASE"] {
        assert_eq!(shop.postgres.sql(CREATED), "0");
        apply_remedy(&shop, &shop.assert_refuses(&[remedy]));
    }
    shop.once();
}

#[test]
fn a_server_that_is_not_set_up_names_its_setting() {
    for (setting, words) in [
        ("wal_level = replica", ["wal_level is `replica`", "ALTER SYSTEM SET wal_level = logical"]),
        ("max_wal_senders = 0", ["max_wal_senders", "raise"]),
        ("max_replication_slots = 0", ["max_replication_slots", "raise"]),
    ] {
        let postgres = Postgres::start_with(&[setting], &[]);
        Shop::on(postgres, "create table t (id int primary key)", json!({ "tables": ["t"] })).assert_refuses(&words);
    }
}

#[test]
fn another_publication_is_checked_and_used_but_never_altered() {
    let shop = Shop::new(
        r#"create role app login replication; create table a (id int primary key); create table b (id int primary key);
           grant select on a, b to app; insert into a values (1); create publication "Their's" for table a, b;
           create table c (id int primary key); grant select on c to app;
           create publication inserts for table a with (publish = 'insert')"#,
        json!({}),
    );
    let configure = |publication, tables| {
        shop.configure(json!({ "url": shop.postgres.url_as("app"), "publication": publication, "tables": tables }));
    };
    configure("inserts", json!(["a"]));
    shop.assert_refuses(&["does not publish \"update\""]);
    configure("Their's", json!(["a", "c"]));
    shop.assert_refuses(&["does not publish table public.c", "ADD TABLE"]);
    configure("Their's", json!(["a"]));
    shop.once();
    shop.postgres.sql("insert into b values (1); insert into a values (2)");
    let [a] = shop.drain(["a"]);
    assert_eq!(ops(&a), "rc");
    assert_eq!(
        shop.postgres.sql("select count(*), (select count(*) from pg_publication) from pg_publication_rel"),
        "3|2"
    );
}

#[test]
fn a_role_that_owns_nothing_is_given_sql_that_leaves_writes_working() {
    let shop = Shop::new(
        "create role app login replication; create table a (id int primary key); create table log (id int);
         create table later (id int); create table child () inherits (a); grant select on a, log, later to app",
        json!({}),
    );
    let configure = |tables| shop.configure(json!({ "url": shop.postgres.url_as("app"), "tables": tables }));
    configure(json!(["a", { "name": "l*g", "operations": ["insert"] }]));
    let log = shop.assert_refuses(&["does not own", "CREATE PUBLICATION"]);
    apply_remedy(&shop, log.split_once("tables' owner").unwrap().1);
    shop.once();
    configure(json!(["a", { "name": "l*", "operations": ["insert"] }]));
    apply_remedy(&shop, &shop.assert_refuses(&["does not publish table public.later"]));
    shop.once();
    for table in ["a", "log", "later", "child"] {
        shop.postgres.sql(&format!("insert into {table} values (1); delete from {table}"));
    }
    assert_eq!(shop.drain(["a", "log", "later"]).map(|records| ops(&records)), ["cd-", "c", "c"]);

    shop.postgres.sql(
        "drop publication acequia_shop; insert into log values (2); create publication acequia_shop for table only a",
    );
    shop.assert_refuses(&["gap", "acequia_shop", "set `slot` to a new name"]);
}
