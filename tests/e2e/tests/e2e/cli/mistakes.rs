//! A mistake is named in one line, with its remedy, before anything starts.

use std::net::TcpListener;

use acequia_rig::Site;

use super::{PIPELINE, assert_has_line};

#[track_caller]
fn refusal(yaml: impl AsRef<[u8]>) -> String {
    let site = Site::new();
    site.write("c.yaml", yaml);
    let outcome = site.once(&["c.yaml"]);
    assert_eq!(outcome.status.code(), Some(2), "{}", outcome.log);
    assert!(!site.path("data").exists(), "something started");
    outcome.log
}

const SOURCE: &str = "name: a\nsource:\n  postgres:\n    url: postgres://h/d\n    tables:\n      - public.a\n";
const SINK: &str = "name: b\nsink:\n  file:\n    to: out\n";

#[test]
fn a_mistake_in_yaml_is_named_with_its_line_and_remedy() {
    let cases: &[(String, &[&str])] = &[
        (SOURCE.replace("tables", "tabels"), &["c.yaml:5:", "did you mean `tables`?"]),
        (SOURCE.replace("postgres:\n", "postgresql:\n"), &["c.yaml:3:", "did you mean `postgres`?"]),
        (SOURCE.replace("source", "Source"), &["c.yaml:2:", "did you mean `source`?"]),
        (format!("{SOURCE}      - name: b\n        operation: [insert]\n"), &["c.yaml:8:", "`operations`"]),
        (
            format!("{SOURCE}      - name: b\n        operations:\n        - insert\n        - updte\n"),
            &["c.yaml:10:", "`update`"],
        ),
        (format!("{SOURCE}slot: s\n"), &["c.yaml:7:", "under `source`"]),
        (format!("{SOURCE}topics: [x]\n"), &["c.yaml:7:", "did you mean `topic`?"]),
        (format!("{SOURCE}topic: 'x.{{{{ tabel }}}}'\n"), &["c.yaml:7:", "`tabel`", "`table`"]),
        (format!("{SOURCE}topic: a b\n"), &["c.yaml:7:", "not a valid topic name"]),
        (format!("{SOURCE}topic:\n  retention: 7\n"), &["c.yaml:8:", "topic.retention"]),
        (format!("{SOURCE}topic:\n  retention: soon\n"), &["c.yaml:8:", "`7d`"]),
        (format!("{SOURCE}name: c\n"), &["c.yaml:7:", "`name` appears twice"]),
        (format!("{SOURCE}---\n{SOURCE}"), &["c.yaml:8:", "also names a connector"]),
        (format!("{SOURCE}---\n# comment\n{SINK}topics: [a]\ntasks: 0\n"), &["c.yaml:14:", "use 1 or more"]),
        (SOURCE.replace("postgres://h/d", "${UNSET_URL}"), &["c.yaml:4:", "UNSET_URL is not set"]),
        (SOURCE.replace("    url: postgres://h/d\n", ""), &["c.yaml:3:", "`url` is missing"]),
        (SOURCE.replace("    url", "\turl"), &["c.yaml:4:", "not tabs"]),
        (SOURCE.replace("name: a", "name: a/b"), &["c.yaml:1:", "not a valid name"]),
        (SINK.to_owned(), &["c.yaml:1:", "add `topics`"]),
        (format!("{SINK}topics_regex: a)(b\n"), &["c.yaml:5:", "regular expression"]),
        (format!("{SINK}topics: [a]\nstart: yesterday\n"), &["c.yaml:6:", "`latest`"]),
        ("name: b\ntopics: [a]\nsink: { file: { to: ${OUT} } }\n".to_owned(), &["c.yaml:3:", "put quotes"]),
        ("- name: b\n".to_owned(), &["c.yaml:1:", "expected a map"]),
    ];
    for (yaml, parts) in cases {
        let log = refusal(yaml);
        assert_has_line(&log, parts);
        assert_eq!(log.lines().count(), 1, "{log}");
    }
}

#[test]
fn every_mistake_of_shape_is_named_at_once() {
    let log = refusal(format!("{}taks: 2\n---\n{}", SOURCE.replace("url", "ulr"), SINK.replace("to:", "too:")));
    for parts in [["c.yaml:4:", "`url`"], ["c.yaml:7:", "`tasks`"], ["c.yaml:12:", "`to`"]] {
        assert_has_line(&log, &parts);
    }
}

#[test]
fn yaml_past_a_limit_is_refused() {
    assert_has_line(&refusal("#".repeat(5 << 20)), &["c.yaml", "larger than the limit"]);
    assert_has_line(&refusal("[".repeat(1000) + &"]".repeat(1000)), &["c.yaml:1:", "recursion limit"]);
    let bomb = format!("a: &a {}\nb: [{}]", "x".repeat(1 << 20), "*a, ".repeat(10_000));
    assert_has_line(&refusal(bomb), &["aliases expand"]);
    assert_has_line(&refusal(b"name: \xff"), &["c.yaml", "save it as UTF-8"]);
}

#[test]
fn a_missing_path_is_named() {
    assert_has_line(&Site::new().once(&["nowhere.yaml"]).failure(), &["nowhere.yaml", "check the path"]);
}

#[test]
fn a_port_in_use_is_named_with_its_flag() {
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = taken.local_addr().unwrap().to_string();
    for flag in ["--api", "--broker", "--webhooks"] {
        let log = Site::new().once(&[flag, &address]).failure();
        assert_has_line(&log, &[&address, "in use", flag]);
        assert_eq!(log.lines().count(), 1, "{log}");
    }
}

#[test]
fn the_api_and_the_broker_stay_on_loopback() {
    for flag in ["--api", "--broker"] {
        assert_has_line(&Site::new().once(&[flag, "0.0.0.0:0"]).failure(), &["without credentials", flag]);
    }
}

#[test]
fn a_data_directory_in_use_is_named_with_its_holder() {
    let site = Site::new();
    site.write("c.yaml", PIPELINE);
    let first = site.start(&["c.yaml"]);
    let log = site.once(&["c.yaml"]).failure();
    assert_has_line(&log, &["in use", &first.id().to_string()]);
    assert_eq!(log.lines().count(), 1, "{log}");
    first.stop();
}
