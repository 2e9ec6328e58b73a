//! What the worker does around any connector: stored configs, topics, where sinks start, draining and gaps.

use std::collections::BTreeSet;
use std::fs;
use std::os::unix::fs::PermissionsExt;

use acequia_rig::{Port, Postgres, Site, wait_until};

use super::{PIPELINE, assert_has_line, numbers_in, write_numbers};

fn site_with(yaml: &str) -> Site {
    let site = Site::new();
    site.write("c.yaml", yaml);
    site
}

#[test]
fn sigterm_delivers_what_the_sources_have_written() {
    let site = site_with(PIPELINE);
    write_numbers(&site, 0..100);
    let acequia = site.start(&["c.yaml"]);
    acequia.kcat().wait_for("lines", 100);
    acequia.stop();
    assert_eq!(numbers_in(&site, "out/lines"), Vec::from_iter(0..100));
}

#[test]
fn stored_connectors_run_without_their_files_until_other_files_are_given() {
    let site = site_with(PIPELINE);
    write_numbers(&site, 0..2);
    site.once(&["c.yaml"]).success();
    write_numbers(&site, 2..4);
    site.once(&[]).success();
    assert_eq!(numbers_in(&site, "out/lines"), [0, 1, 2, 3]);

    site.write("source.yaml", PIPELINE.split("---").next().unwrap());
    write_numbers(&site, 4..6);
    assert_has_line(&site.once(&["source.yaml"]).log, &["archive is stopped", "c.yaml"]);
    assert_eq!(numbers_in(&site, "out/lines"), [0, 1, 2, 3]);
    site.once(&["c.yaml"]).success();
    assert_eq!(numbers_in(&site, "out/lines"), [0, 1, 2, 3, 4, 5]);
}

#[test]
fn a_secret_reaches_no_topic_log_or_file() {
    let nobody_listens = Port::reserve();
    let url = |password| format!("postgres://u:{password}@127.0.0.1:{}/d", nobody_listens.number);
    let source =
        |name, url: &str| format!("name: {name}\nsource: {{ postgres: {{ url: '{url}', tables: [t] }} }}\n---\n");
    let yaml = source("literal", &url("hunter1"))
        + &source("named", "${URL}")
        + &source("default", &format!("${{NONE:-{}}}", url("hunter3")));
    let site = site_with(&yaml).env("URL", url("hunter2"));
    site.start(&["c.yaml"]).stop();

    let acequia = site.start(&["c.yaml", "--log-level", "debug"]);
    let configs: Vec<_> =
        acequia.kcat().read("acequia-configs").into_iter().map(|record| record.value.unwrap()).collect();
    assert_eq!(configs.len(), 3, "an unchanged config was stored again");
    assert!(configs.concat().contains("${URL}") && !configs.concat().contains("hunter"), "{configs:?}");
    wait_until("all three have failed to connect", || acequia.log().matches("retrying").count() >= 3);
    assert!(!acequia.stop().contains("hunter"));
    let search = std::process::Command::new("grep").arg("-r").arg("hunter").arg(site.path("data")).status().unwrap();
    assert_eq!(search.code(), Some(1));
    assert_eq!(fs::metadata(site.path("data/secret.key")).unwrap().permissions().mode() & 0o777, 0o600);
}

#[test]
fn latest_skips_only_what_was_there_when_the_sink_was_created() {
    let site = site_with(PIPELINE);
    write_numbers(&site, 0..2);
    site.once(&["c.yaml"]).success();
    let late =
        |name, start| format!("---\nname: {name}\ntopics: '*'\nstart: {start}\nsink: {{ file: {{ to: {name} }} }}\n");
    site.write(
        "c.yaml",
        [
            PIPELINE,
            &late("latest", "latest"),
            &late("future", "2999-01-01T00:00:00Z"),
            &late("past", "2000-01-01T00:00:00Z"),
        ]
        .concat(),
    );
    site.once(&["c.yaml"]).success();
    write_numbers(&site, 2..4);
    site.once(&["c.yaml"]).success();
    assert_eq!(numbers_in(&site, "latest/lines"), [2, 3]);
    assert_eq!(numbers_in(&site, "past/lines"), [0, 1, 2, 3]);
    assert!(numbers_in(&site, "future/lines").iter().all(|number| *number >= 2));
    let topics =
        fs::read_dir(site.path("past")).unwrap().map(|entry| entry.unwrap().file_name().into_string().unwrap());
    assert_eq!(
        topics.filter(|name| !name.starts_with('.')).collect::<Vec<_>>(),
        ["lines"],
        "`*` matched an internal topic"
    );
}

#[test]
fn a_sink_stops_at_an_emptied_destination_and_at_another_data_directory() {
    let site = site_with(PIPELINE);
    write_numbers(&site, 0..2);
    site.once(&["c.yaml"]).success();
    assert_has_line(&site.once(&["c.yaml", "--data-dir", "other"]).failure(), &["archive", "another data directory"]);
    site.once(&["c.yaml"]).success();
    assert_eq!(numbers_in(&site, "out/lines"), [0, 1]);
    fs::remove_dir_all(site.path("out")).unwrap();
    for _ in 0..2 {
        assert_has_line(&site.once(&["c.yaml"]).failure(), &["archive", "no trace", "new `name`"]);
    }
}

#[test]
fn a_failed_connector_goes_on_by_itself_once_the_cause_is_gone() {
    let site = site_with(PIPELINE);
    site.write("out", "a file where the folder should be");
    write_numbers(&site, 0..2);
    let acequia = site.start(&["c.yaml"]);
    acequia.wait_for_log("failed: ");
    fs::remove_file(site.path("out")).unwrap();
    acequia.wait_for_log("delivering");
    acequia.stop();
    assert_eq!(numbers_in(&site, "out/lines"), [0, 1]);
}

#[test]
fn a_source_cannot_write_an_internal_topic() {
    let site = site_with("name: acequia-offsets\nsource: { file: { paths: 'in/*' } }");
    write_numbers(&site, 0..2);
    assert_has_line(&site.once(&["c.yaml"]).failure(), &["acequia-offsets is reserved", "`topic`"]);
}

#[test]
fn keys_land_where_kafkas_partitioner_puts_them_and_sink_tasks_share_the_partitions() {
    let postgres = Postgres::start();
    postgres
        .sql("create table t (id int primary key, price numeric(8,2)); insert into t select generate_series(1, 300)");
    let site = site_with(
        "name: shop
source: { postgres: { url: '${URL}', tables: [public.t] } }
topic: { name: 'cdc.{{ table }}', partitions: '${PARTITIONS}', compression: zstd, compact: true }
---
name: archive
topics_regex: cdc\\..+
tasks: 3
sink: { file: { to: out } }
---
name: twin
source: { file: { paths: 'in/*' } }
topic: { partitions: 5 }",
    );
    let site = site.env("URL", postgres.url()).env("PARTITIONS", "5");
    write_numbers(&site, 0..1);
    let acequia = site.start(&["c.yaml"]);
    let kcat = acequia.kcat();
    let copied = kcat.wait_for("cdc.t", 300);
    kcat.wait_for("twin", 1);
    let keys: String = copied.iter().map(|record| format!("{}|\n", record.key.as_ref().unwrap())).collect();
    kcat.run(&["-P", "-t", "twin", "-K", "|", "-X", "partitioner=murmur2"], keys).success();
    let places = |topic| {
        BTreeSet::from_iter(kcat.read(topic).into_iter().filter_map(|record| Some((record.key?, record.partition))))
    };
    assert_eq!(places("cdc.t"), places("twin"));

    let schema_id = copied[0].headers.iter().find(|(name, _)| name == "acequia.schema").unwrap().1.clone();
    let schema = kcat.read("acequia-schemas").into_iter().find(|record| record.key == schema_id).unwrap().json();
    let price = &schema["value"]["fields"][1]["type"]["row"]["fields"][1];
    assert_eq!(price["type"], serde_json::json!({ "decimal": { "precision": 8, "scale": 2 } }));

    postgres.sql("truncate t");
    let truncates = kcat.wait_for("cdc.t", 305).into_iter().filter(|record| record.json()["op"] == "t");
    assert_eq!(BTreeSet::from_iter(truncates.map(|record| record.partition)), BTreeSet::from_iter(0..5));
    acequia.stop();
    assert_eq!(site.jsonl("out/cdc.t").len(), 305);
}

#[test]
fn a_mistyped_topic_is_pointed_out_unless_a_source_has_failed() {
    let site = site_with(&PIPELINE.replace("[lines]", "[lnies]"));
    write_numbers(&site, 0..1);
    assert_has_line(&site.once(&["c.yaml"]).log, &["archive", "lnies", "does not exist"]);
    site.write("in/bad.jsonl", "{\n");
    assert!(!site.once(&["c.yaml"]).failure().contains("lnies"));
}

#[test]
fn a_topic_that_a_client_asked_for_first_still_gets_the_sources_partitions() {
    let site = site_with("name: lines\nsource: { file: { paths: 'in/*' } }\ntopic: { partitions: 3 }");
    let acequia = site.start(&["c.yaml"]);
    let kcat = acequia.kcat();
    let describe = || kcat.run(&["-L", "-t", "lines", "-X", "allow.auto.create.topics=true"], "").success();
    wait_until("the topic is created", || describe().contains("with 1 partitions"));
    write_numbers(&site, 0..1);
    kcat.wait_for("lines", 1);
    assert!(describe().contains("with 3 partitions"));
    acequia.stop();
}
