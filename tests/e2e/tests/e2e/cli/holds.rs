//! Retention waits for a sink, and for nothing that the sink does not need.

use acequia_rig::{Acequia, Kcat, Process, Site, wait_until};

use super::{assert_has_line, numbers_in};

const QUICK_RETENTION: [&str; 4] =
    ["--broker-set", "log.retention.ms=1", "--broker-set", "log.retention.check.interval.ms=20"];

fn sink(name: &str, more: &str) -> String {
    format!("---\nname: {name}\ntopics: {name}\nsink: {{ file: {{ to: out }} }}\n{more}\n")
}

fn produce(kcat: &Kcat, topic: &str, number: u64) {
    kcat.run(&["-P", "-t", topic], format!("{number}\n")).success();
}

fn wait_until_expired(kcat: &Kcat, topic: &str) {
    wait_until(&format!("{topic} expires"), || kcat.read(topic).is_empty());
}

#[test]
fn a_stopped_sink_keeps_its_records_up_to_its_limit_whatever_others_commit() {
    let site = Site::new();
    site.write("sinks.yaml", sink("kept", "") + &sink("limited", "hold_max_bytes: 10"));
    site.once(&["sinks.yaml"]).success();

    let mut command = site.command();
    command.args(["broker", "--data-dir", "data", "--api", "127.0.0.1:0", "--broker", "127.0.0.1:0"]);
    let broker = Acequia(Process::spawn(command.args(QUICK_RETENTION)));
    let kcat = broker.kcat();
    produce(&kcat, "kept", 1);
    let read = kcat.run(&["-G", "acequia-kept", "kept", "-c", "1", "-X", "auto.offset.reset=earliest"], "");
    assert_eq!(read.success(), "1\n");
    produce(&kcat, "limited", 2);
    wait_until_expired(&kcat, "limited");
    assert_eq!(kcat.read("kept").len(), 1);
    broker.stop();
}

#[test]
fn a_sink_stops_at_records_that_expired_unread() {
    let site = Site::new();
    site.write("sinks.yaml", sink("limited", "hold_max_bytes: 10"));
    site.write("none.yaml", "");
    let acequia = site.start(&["sinks.yaml"]);
    produce(&acequia.kcat(), "limited", 1);
    acequia.stop();
    let acequia = site.start(&[&["none.yaml"], &QUICK_RETENTION[..]].concat());
    wait_until_expired(&acequia.kcat(), "limited");
    produce(&acequia.kcat(), "limited", 2);
    wait_until_expired(&acequia.kcat(), "limited");
    acequia.stop();
    assert_has_line(&site.once(&["sinks.yaml"]).failure(), &["limited", "deleted unread", "new `name`"]);
    assert_eq!(numbers_in(&site, "out/limited"), [1]);
}

#[test]
fn a_sink_does_not_hold_what_its_start_skips() {
    let site = Site::new();
    site.write("sinks.yaml", sink("late", "start: latest"));
    let acequia = site.start(&[]);
    produce(&acequia.kcat(), "late", 1);
    acequia.stop();
    site.once(&["sinks.yaml"]).success();
    let acequia = site.start(&QUICK_RETENTION);
    wait_until_expired(&acequia.kcat(), "late");
    produce(&acequia.kcat(), "late", 2);
    acequia.stop();
    assert_eq!(numbers_in(&site, "out/late"), [2]);
}
