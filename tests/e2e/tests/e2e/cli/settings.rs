//! Flags, variables and `worker.yaml`; the log; and health.

use std::io::{Read, Write};
use std::net::TcpStream;

use acequia_rig::{Site, run};
use serde_json::Value;

use super::{PIPELINE, assert_has_line, numbers_in, write_numbers};

const WORKER_YAML: &str = "
data_dir: from-file
api: 127.0.0.1:0
broker: localhost:0
webhooks: ${HOOKS:-127.0.0.1:0}
once: true
";

#[test]
fn a_flag_overrides_a_variable_which_overrides_the_file() {
    let site = Site::new();
    site.write("worker.yaml", WORKER_YAML);
    let made = || ["from-file", "from-variable", "from-flag"].map(|folder| site.path(folder).exists());
    run(site.command().args(["run", "--data-dir", "from-flag"]).env("ACEQUIA_DATA_DIR", "from-variable"), "").success();
    assert_eq!(made(), [false, false, true]);
    run(site.command().arg("run").env("ACEQUIA_DATA_DIR", "from-variable"), "").success();
    assert_eq!(made(), [false, true, true]);
    run(site.command().arg("run"), "").success();
    assert_eq!(made(), [true, true, true]);
}

#[test]
fn a_folder_gives_its_connectors_but_not_its_settings_or_hidden_files() {
    let site = Site::new();
    site.write("conf/settings.yaml", WORKER_YAML.replace("data_dir", "data-dir"));
    site.write("conf/.draft.yaml", "not: [valid");
    site.write("conf/more/pipeline.YML", format!("\u{feff}---{PIPELINE}---\n").replace('\n', "\r\n"));
    write_numbers(&site, 0..3);
    run(site.command().args(["run", "conf", "--config", "conf/settings.yaml"]), "").success();
    assert_eq!(numbers_in(&site, "out/lines"), [0, 1, 2]);
    assert!(site.path("from-file").exists());
}

#[test]
fn a_mistake_in_the_settings_file_is_named_with_its_line() {
    let site = Site::new();
    site.write("worker.yaml", "once: yes\nbrokr: 127.0.0.1:0\n");
    assert_has_line(&site.once(&[]).failure(), &["worker.yaml:2:", "did you mean `broker`?"]);
}

#[test]
fn the_json_log_is_one_object_a_line_and_names_the_connector() {
    let site = Site::new().env("ACEQUIA_LOG_FORMAT", "json");
    site.write("c.yaml", PIPELINE);
    site.write("in/bad.jsonl", "{\n");
    let lines: Vec<Value> =
        site.once(&["c.yaml"]).failure().lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    let failure = lines.iter().find(|line| line["level"] == "ERROR").unwrap();
    assert_eq!(failure["span"]["connector"], "lines");
    assert!(failure["message"].as_str().unwrap().contains("bad.jsonl"), "{failure}");
}

fn get(address: &str, path: &str) -> String {
    let (mut connection, mut reply) = (TcpStream::connect(address).unwrap(), String::new());
    write!(connection, "GET {path} HTTP/1.1\r\nHost: {address}\r\nConnection: close\r\n\r\n").unwrap();
    connection.read_to_string(&mut reply).unwrap();
    reply
}

#[test]
fn it_says_what_it_runs_and_answers_on_each_listener() {
    let site = Site::new();
    site.write("c.yaml", PIPELINE);
    let acequia = site.start(&["c.yaml"]);
    let health = get(&acequia.api(), "/health");
    assert!(health.starts_with("HTTP/1.1 200") && health.contains(r#""status":"healthy""#), "{health}");
    assert!(get(&acequia.webhooks(), "/hooks/none").starts_with("HTTP/1.1 404"));
    assert!(acequia.kcat().topics().contains(&"acequia-offsets".to_owned()));
    let log = acequia.stop();
    assert_has_line(&log, &["lines", "file source", "c.yaml"]);
    assert_has_line(&log, &["archive", "file sink", "c.yaml"]);
}
