//! What comes out for each kind of file that goes in.

use std::fs;

use serde_json::json;

use super::{PIPELINE, configure, rows, site};

#[test]
fn each_format_arrives_once_with_its_text_intact() {
    let site = site("", "");
    let sheet = "\u{feff}Our people\t\r\n\t\r\nid \tname\r\n007\t\"Zoë\nLee\"\r\n";
    site.write("in/a.CSV", sheet.encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>());
    site.write("in/b.ndjson", "{\"n\":12345678901234567890.10}\r\n\r\n");
    site.write("in/c.log", "say \"hi\"\n\nlast");
    site.write("in/.hidden.log", "hidden\n");
    site.once(PIPELINE).success();
    site.once(PIPELINE).success();
    let text: String = site.jsonl_files("out/rows").iter().map(|path| fs::read_to_string(path).unwrap()).collect();
    let lines = [
        r#"{"id":"007","name":"Zoë\nLee"}"#,
        r#"{"n":12345678901234567890.10}"#,
        r#""say \"hi\"""#,
        r#""""#,
        r#""last""#,
    ];
    assert_eq!(text.lines().collect::<Vec<_>>(), lines);
}

#[test]
fn a_bad_line_is_named_and_the_file_goes_on_once_it_is_mended() {
    let site = site("", "");
    site.write("in/a.csv", "id,name\n1,a\n2,\"b\n3,c\n");
    let log = site.once(PIPELINE).failure();
    assert!(log.contains("in/a.csv: line 3: a quote"), "{log}");
    site.write("in/a.csv", "id,name\n1,a\n2,b\n3,c\n");
    site.once(PIPELINE).success();
    assert_eq!(rows(&site).iter().map(|row| &row["id"]).collect::<Vec<_>>(), ["1", "2", "3"]);
}

#[test]
fn the_settings_that_errors_name_settle_the_file() {
    let site = site("", "");
    site.write("in/a.dat", b"1;Z\xfcrich\n");
    let steps =
        [("`format`", "format: csv,"), ("`header_line: 0`", "header_line: 0,"), ("`encoding`", "encoding: latin1,")];
    let mut settings = String::new();
    for (named, setting) in steps {
        let log = site.once(PIPELINE).failure();
        assert!(log.contains(named), "{log}");
        settings += setting;
        configure(&site, &settings, "");
    }
    site.once(PIPELINE).success();
    assert_eq!(rows(&site), [json!({ "column_1": "1", "column_2": "Zürich" })]);
}

#[test]
fn bytes_that_are_not_text_need_an_envelope() {
    let site = site("", "");
    site.write("in/a.txt", b"ok\ncaf\xe9\n");
    let log = site.once(PIPELINE).failure();
    assert!(log.contains("rows partition 0, offset 1") && log.contains("`envelope: true`"), "{log}");
    configure(&site, "", "envelope: true");
    site.once(PIPELINE).success();
    let rows = rows(&site);
    assert_eq!((rows.len(), &rows[0], &rows[1]["value"]), (2, &json!("ok"), &json!("Y2Fm6Q==")));
}

#[test]
fn a_glob_without_a_match_is_pointed_out() {
    let outcome = site("", "").once(PIPELINE);
    assert!(outcome.status.success() && outcome.log.contains("no file matches `in/*`"), "{outcome:?}");
}
