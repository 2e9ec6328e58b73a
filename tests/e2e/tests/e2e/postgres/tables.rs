//! Which tables are captured, and what happens when that changes.

use serde_json::json;

use super::{Shop, ops};

const PUBLISHED: &str = "select string_agg(prrelid::regclass::text, ' ' order by prrelid) from pg_publication_rel";

#[test]
fn partitions_share_their_roots_topic_and_inheritors_keep_their_own() {
    let shop = Shop::new(
        "create table parted (id int primary key, v text) partition by range (id);
         create table low partition of parted for values from (0) to (10);
         create table high (v text, gone int, id int primary key); alter table high drop gone;
         alter table parted attach partition high for values from (10) to (20);
         create table parent (id int primary key); create table child () inherits (parent);
         create table \"Secret\" (id int);
         insert into parted values (1, 'a'), (11, 'b'); insert into parent values (1); insert into child values (2)",
        json!({ "tables": ["public.*"], "exclude_tables": ["child", "Secret"] }),
    );
    shop.once();
    shop.postgres.sql(
        "create table later partition of parted for values from (20) to (30); insert into parted values (21, 'c');
         update parted set id = 12 where id = 1; insert into child values (3); update child set id = id + 1",
    );
    let [parted, parent] = shop.drain(["parted", "parent"]);
    assert_eq!([ops(&parted), ops(&parent)], ["rrcd-c", "r"]);
    shop.assert_replays("parted", &parted);
    assert_eq!(shop.postgres.sql(PUBLISHED), "parted parent");
}

#[test]
fn a_table_is_copied_when_added_and_again_after_any_absence() {
    let shop = Shop::new(
        "create table a (id serial primary key); create table b (id serial primary key)",
        json!({ "tables": ["a"] }),
    );
    let run = |tables| {
        shop.postgres.sql("insert into a default values; insert into b default values");
        shop.configure(json!({ "tables": tables }));
        shop.once();
        shop.postgres.sql(PUBLISHED)
    };
    assert_eq!(run(json!(["a"])), "a");
    assert_eq!(run(json!(["a", "b"])), "a b");
    assert_eq!(run(json!(["a", "b"])), "a b");
    assert_eq!(run(json!(["a"])), "a");
    assert_eq!(run(json!(["*"])), "a b");
    shop.postgres.sql("drop table b; create table b (id serial primary key)");
    assert_eq!(run(json!(["*"])), "a b");
    let [a, b] = shop.drain(["a", "b"]);
    assert_eq!([ops(&a), ops(&b)], ["rccccc", "rrctrrrrrtr"]);
}

#[test]
fn a_table_that_is_swapped_while_streaming_is_copied_again() {
    let shop = Shop::new("create table t (id int primary key); insert into t values (1)", json!({ "tables": ["t"] }));
    let acequia = shop.stream();
    shop.postgres.sql(
        "begin; create table fresh (id int primary key); insert into fresh values (2);
         alter table t rename to old; alter table fresh rename to t; commit",
    );
    assert_eq!(ops(&shop.wait_until_mirrored(&acequia, "t")), "rtr");
    shop.postgres.sql("alter publication acequia_shop drop table t; insert into t values (3)");
    assert_eq!(ops(&shop.wait_until_mirrored(&acequia, "t")), "rtrtrr");
    acequia.stop();
}

#[test]
fn names_stay_text_in_every_statement() {
    const TABLE: &str = r#""a$1'b\c""#;
    let shop = Shop::new(
        &format!(r#"create table {TABLE} ("i$2 ""d" int primary key); insert into {TABLE} values (1)"#),
        json!({ "tables": [TABLE], "publication": r"p$1'\" }),
    );
    shop.once();
    shop.postgres.sql(&format!(r#"insert into {TABLE} values (2); alter table {TABLE} add "x$1'" serial"#));
    let [records] = shop.drain(["a-241-27b-5Cc"]);
    assert_eq!(ops(&records), "rctrr");
    shop.assert_replays(TABLE, &records);
}
