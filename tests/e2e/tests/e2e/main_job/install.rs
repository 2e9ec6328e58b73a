//! An installed binary needs nothing from the checkout.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use acequia_rig::{Postgres, Process, Site, acequia_bin, repository};
use serde_json::{Value, json};
use tempfile::TempDir;

use super::{pipeline, topic};

const BUILD_DEADLINE: Duration = Duration::from_secs(3600);

#[test]
fn the_built_binary_runs_the_main_job_outside_the_checkout() {
    run_main_job(acequia_bin());
}

#[test]
#[ignore = "long: a release build"]
fn the_binary_installed_from_a_path_runs_the_main_job() {
    let root = TempDir::new().unwrap();
    run_main_job(install(root.path(), &["--path", repository().join("runtime/cli").to_str().unwrap()]));
}

/// This builds the last commit, without any changes in the work tree.
#[test]
#[ignore = "long: a release build"]
fn the_binary_installed_from_git_runs_the_main_job() {
    let root = TempDir::new().unwrap();
    run_main_job(install(root.path(), &["--git", &format!("file://{}", repository().display()), "acequia"]));
}

fn install(root: &Path, source: &[&str]) -> PathBuf {
    let mut cargo = Command::new(env!("CARGO"));
    cargo.current_dir(root).args(["install", "--locked", "--root", "."]).args(source);
    // Both installations share this folder. In the usual one they would replace the binary that other tests run.
    cargo.arg("--target-dir").arg(repository().join("target/install"));
    Process::spawn(&mut cargo).wait_within(BUILD_DEADLINE).success();
    root.join("bin/acequia")
}

fn run_main_job(binary: PathBuf) {
    let postgres = Postgres::start();
    postgres.sql("create table people (id int primary key, name text); insert into people values (1, 'Ada')");
    let site = Site::with_binary(binary).env("SHOP_URL", postgres.url());
    site.write("shop.yaml", pipeline("people"));
    site.once(&["shop.yaml"]).success();
    postgres.sql("insert into people values (2, 'Grace'); update people set name = 'Augusta' where id = 1");
    postgres.sql("delete from people where id = 2");
    site.once(&["shop.yaml"]).success();

    let events = site.jsonl(format!("out/{}", topic("people")));
    let seen: Vec<Value> = events.iter().map(|event| json!([event["op"], event["after"]["name"]])).collect();
    assert_eq!(json!(seen), json!([["r", "Ada"], ["c", "Grace"], ["u", "Augusta"], ["d", null]]));
    let acequia = site.start(&["shop.yaml"]);
    let records = acequia.kcat().read(&topic("people"));
    assert_eq!(records.iter().map(|record| record.json()).collect::<Vec<_>>(), [events, vec![Value::Null]].concat());
    acequia.stop();
}
