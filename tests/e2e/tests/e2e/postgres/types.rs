//! Values are lossless, and the same whether they were copied or streamed.

use serde_json::{Value, json};

use super::{Shop, ops};

/// A column's type, a value in SQL, and that value on the topic.
fn cases() -> Vec<(&'static str, &'static str, Value)> {
    vec![
        ("bool", "true", json!(true)),
        ("int2", "-32768", json!(-32768)),
        ("int8", "'-9223372036854775808'", json!(i64::MIN)),
        ("float4", "0.1", json!(0.1)),
        ("float8", "0.1::float8 + 0.2", json!(0.300_000_000_000_000_04)),
        ("float8[]", "'{NaN,-Infinity,1e-7}'", json!(["NaN", "-Infinity", 1e-7])),
        ("numeric(12,2)", "-12.5", json!("-12.50")),
        ("numeric", "'123456789012345678901234567890.0001'", json!("123456789012345678901234567890.0001")),
        ("numeric", "'NaN'", json!("NaN")),
        ("money", "1234.5", json!("$1,234.50")),
        ("text", r"E'a\tb\nc\r\\ \b\f\013 é🙂'", json!("a\tb\nc\r\\ \u{8}\u{c}\u{b} é🙂")),
        ("text", r"'\N'", json!("\\N")),
        ("text", "''", json!("")),
        ("text", "null", json!(null)),
        ("char(3)", "'a'", json!("a  ")),
        ("bytea", r"'\x00ff5c'", json!("AP9c")),
        ("bytea[]", r"array['\x00ff5c'::bytea, '']", json!(["AP9c", ""])),
        ("date", "'2026-01-31'", json!("2026-01-31")),
        ("date[]", "'{0001-02-03 BC,0044-03-15 BC}'", json!(["0000-02-03", "-000043-03-15"])),
        ("date[]", "'{12345-01-01,-infinity}'", json!(["+012345-01-01", "-infinity"])),
        ("time", "'24:00'", json!("24:00:00")),
        ("timetz[]", "'{13:05:00.25+02,01:00-05:30}'", json!(["13:05:00.25+02:00", "01:00:00-05:30"])),
        ("timestamp(3)", "'2026-01-31 13:05:00.25'", json!("2026-01-31T13:05:00.25")),
        ("timestamptz", "'2026-01-31 13:05+02'", json!("2026-01-31T11:05:00Z")),
        ("timestamptz[]", "'{0100-01-01 00:00+00 BC,infinity}'", json!(["-000099-01-01T00:00:00Z", "infinity"])),
        ("interval", "'1 year 2 months -3 days 4 hours'", json!("P1Y2M-3DT4H")),
        ("uuid", "'A0EEBC99-9C0B-4EF8-BB6D-6BB9BD380A11'", json!("a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11")),
        ("int[][]", "'{{1,NULL},{3,4}}'", json!([[1, null], [3, 4]])),
        ("int[]", "'{}'", json!([])),
        ("int[]", "'[0:1]={7,8}'", json!("[0:1]={7,8}")),
        ("text[]", r#"array['NULL', null, '', 'a,"b"\ {}']"#, json!(["NULL", null, "", "a,\"b\"\\ {}"])),
        ("box[]", "'{(1,1),(0,0);(2,2),(1,1)}'", json!(["(1,1),(0,0)", "(2,2),(1,1)"])),
        ("mood[]", "'{ok}'", json!(["ok"])),
        ("positive", "5", json!(5)),
        ("pair[]", "array['{1,2}'::pair, '{3,4}'::pair]", json!([[1, 2], [3, 4]])),
        ("point3", "row(1, 'a b', null)", json!("(1,\"a b\",)")),
        ("int4range", "'[1,5]'", json!("[1,6)")),
        ("int2vector", "'1 2'", json!("1 2")),
        ("varbit", "'101'", json!("101")),
        ("inet", "'10.0.0.1/8'", json!("10.0.0.1/8")),
    ]
}

#[test]
fn each_type_has_one_form_on_both_paths_whatever_the_role_sets() {
    let cases = cases();
    let columns: String = cases.iter().enumerate().map(|(index, (ty, ..))| format!(", c{index} {ty}")).collect();
    let values: String = cases.iter().map(|(_, value, _)| format!(", {value}")).collect();
    let insert = |id| format!(r#"insert into t values ({id} {values}, E'{{"a":\n [1.50]}}', '{{"b": "\\"}}')"#);
    let shop = Shop::new(
        &format!(
            "create type mood as enum ('ok'); create type point3 as (x int, y text, z int);
             create domain positive as int check (value > 0); create domain pair as positive[];
             create table t (id int primary key {columns}, j json, jb jsonb, g int generated always as (id * 2) stored);
             {};
             alter role postgres set datestyle = 'German'; alter role postgres set timezone = 'Asia/Kathmandu';
             alter role postgres set intervalstyle = 'sql_standard'; alter role postgres set bytea_output = 'escape';
             alter role postgres set extra_float_digits = -5",
            insert(1)
        ),
        json!({ "tables": ["t"] }),
    );
    shop.once();
    shop.postgres.sql(&insert(2));
    let [records] = shop.drain(["t"]);
    assert_eq!(ops(&records), "rc");
    let [mut copied, streamed] = [0, 1].map(|index| records[index].json()["after"].take());
    for (index, (ty, value, expected)) in cases.iter().enumerate() {
        assert_eq!(copied[format!("c{index}")], *expected, "{value} as {ty}");
    }
    assert!(copied.get("g").is_none() && copied["j"].to_string().contains("1.5"), "{copied}");
    copied["id"] = 2.into();
    assert_eq!(copied, streamed);
}

#[test]
fn a_latin1_database_arrives_as_utf8() {
    let shop = Shop::new("create database old encoding 'LATIN1' template template0", json!({}));
    let insert = |id| shop.postgres.sql(&format!("\\c old\ninsert into t values ({id}, 'café')"));
    shop.postgres.sql("\\c old\ncreate table t (id int primary key, \"né\" text)");
    shop.configure(json!({ "url": format!("{}?dbname=old", shop.postgres.url()), "tables": ["t"] }));
    insert(1);
    shop.once();
    insert(2);
    let [records] = shop.drain(["t"]);
    assert_eq!(ops(&records), "rc");
    assert!(records.iter().all(|record| record.json()["after"]["né"] == "café"), "{records:?}");
}
