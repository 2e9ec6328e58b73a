//! The integrated broker, as `kcat` uses it.

use std::time::{SystemTime, UNIX_EPOCH};

use acequia_rig::{Acequia, Kcat, Process, Record, Site, wait_until};

const CONFIG: &str = "
name: lines
source: { file: { paths: [in/*.jsonl] } }
---
name: wide
source: { file: { paths: [wide/*.jsonl] } }
topic: { name: wide, partitions: 3 }
---
name: archive
topics: [lines]
sink: { file: { to: out, roll: { time: 50ms } } }
";

/// The topic `lines` holds the numbers below `count`, put there by a connector.
fn start(count: usize) -> (Site, Acequia, Kcat) {
    let site = Site::new();
    site.write("kafka.yaml", CONFIG);
    site.write("in/first.jsonl", numbers(0..count).join("\n") + "\n");
    site.write("wide/first.jsonl", "0\n");
    let acequia = site.start(&["kafka.yaml"]);
    let kcat = acequia.kcat();
    kcat.wait_for("lines", count);
    (site, acequia, kcat)
}

fn numbers(range: std::ops::Range<usize>) -> Vec<String> {
    range.map(|number| number.to_string()).collect()
}

fn values(records: impl IntoIterator<Item = Record>) -> Vec<String> {
    records.into_iter().map(|record| record.value.unwrap()).collect()
}

fn now_ms() -> i64 {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_millis() as i64
}

#[test]
fn topics_are_listed_and_asking_for_one_does_not_create_it() {
    let (_site, acequia, kcat) = start(1);
    kcat.wait_for("wide", 1);
    assert!(kcat.run(&["-C", "-e", "-t", "missing"], "").failure().contains("Unknown topic"));
    let metadata = kcat.metadata();
    assert_eq!(metadata["brokers"], serde_json::json!([{ "id": 1, "name": acequia.broker() }]));
    let partitions = |name: &str| {
        let topic = metadata["topics"].as_array()?.iter().find(|topic| topic["topic"] == name)?;
        Some(topic["partitions"].as_array()?.len())
    };
    assert_eq!(["lines", "wide", "missing"].map(partitions), [Some(1), Some(3), None]);
    acequia.stop();
}

#[test]
fn a_topic_is_read_from_its_start_an_offset_a_time_or_its_end() {
    let (site, acequia, kcat) = start(5000);
    let first_ms = kcat.read("lines").iter().map(|record| record.timestamp_ms).max().unwrap();
    wait_until("the clock to move on", || now_ms() > first_ms);
    site.write("in/second.jsonl", "5000\n5001\n");
    assert_eq!(values(kcat.wait_for("lines", 5002)), numbers(0..5002));

    let from = |start: &str| values(kcat.records("lines", &["-o", start]));
    assert_eq!(from("4321"), numbers(4321..5002));
    assert_eq!(from("-3"), numbers(4999..5002));
    assert_eq!(from(&format!("s@{}", first_ms + 1)), numbers(5000..5002));
    assert_eq!(from("end"), numbers(0..0));
    for (time, offset) in [(-2, 0), (-1, 5002), (first_ms + 1, 5000), (now_ms() + 60_000, -1)] {
        let answer = kcat.run(&["-Q", "-m", "60", "-t", &format!("lines:0:{time}")], "").success();
        assert_eq!(answer.trim_end(), format!("lines [0] offset {offset}"));
    }
    let beyond = kcat.run(&["-C", "-e", "-t", "lines", "-o", "9999", "-X", "auto.offset.reset=error"], "");
    assert!(beyond.failure().contains("Offset out of range"));
    acequia.stop();
}

#[test]
fn a_waiting_consumer_gets_new_records_and_does_not_hold_up_a_stop() {
    let (site, acequia, kcat) = start(1);
    let consumer = Process::spawn(&mut kcat.command(&["-C", "-u", "-t", "lines", "-X", "fetch.wait.max.ms=30000"]));
    wait_until("the first record", || consumer.stdout() == "0\n");
    site.write("in/second.jsonl", "1\n");
    wait_until("the second record", || consumer.stdout() == "0\n1\n");
    acequia.stop();
}

#[test]
fn records_written_in_each_codec_outlast_a_crash_and_reach_a_sink() {
    let (site, acequia, kcat) = start(1);
    let codecs = ["none", "gzip", "snappy", "lz4", "zstd"];
    for (index, codec) in codecs.iter().enumerate() {
        let input = numbers(1 + 1000 * index..1001 + 1000 * index).join("\n") + "\n";
        let options = ["-P", "-t", "lines", "-k", codec, "-H", "twice=1", "-H", "twice=2", "-H", "bare"];
        kcat.run(&[&options[..], &["-X", &format!("compression.codec={codec}")]].concat(), input).success();
    }
    acequia.kill();

    let acequia = site.start(&["kafka.yaml"]);
    let records = acequia.kcat().read("lines");
    let headers = [("twice", Some("1")), ("twice", Some("2")), ("bare", None)];
    let headers = headers.map(|(name, value)| (name.to_owned(), value.map(str::to_owned)));
    for (index, record) in records[1..].iter().enumerate() {
        assert_eq!((record.key.as_deref(), &record.headers[..]), (Some(codecs[index / 1000]), &headers[..]));
    }
    assert_eq!(values(records), numbers(0..5001));
    wait_until("the sink", || site.jsonl("out/lines").len() >= 5001);
    assert_eq!(site.jsonl("out/lines").iter().map(ToString::to_string).collect::<Vec<_>>(), numbers(0..5001));
    acequia.stop();
}

#[test]
fn writes_to_internal_topics_are_refused() {
    let (_site, acequia, kcat) = start(1);
    let internal: Vec<_> = kcat.topics().into_iter().filter(|name| !["lines", "wide"].contains(&&**name)).collect();
    assert!(internal.contains(&"acequia-offsets".to_owned()), "{internal:?}");
    for topic in internal {
        let refusal = kcat.run(&["-P", "-t", &topic, "-k", "key"], "value\n").failure();
        assert!(refusal.contains("Invalid topic"), "{topic}: {refusal}");
    }
    acequia.stop();
}
