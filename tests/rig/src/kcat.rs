//! Topics as a real Kafka client sees them.

use std::io::BufRead;
use std::process::Command;
use std::time::Duration;

use serde_json::Value;

use crate::programs::{isolated, kcat_bin};
use crate::{Outcome, Process, run, wait_until};

/// Enough for the tens of millions of records of a long test.
const READ_DEADLINE: Duration = Duration::from_secs(900);

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Record {
    pub partition: i64,
    pub offset: i64,
    pub timestamp_ms: i64,
    pub key: Option<String>,
    /// A tombstone has none.
    pub value: Option<String>,
    pub headers: Vec<(String, Option<String>)>,
}

impl Record {
    /// The value, parsed. A tombstone gives `null`.
    pub fn json(&self) -> Value {
        parse(self.value.as_deref())
    }

    pub fn key_json(&self) -> Value {
        parse(self.key.as_deref())
    }

    fn from_envelope(line: &str) -> Self {
        let envelope = parse(Some(line));
        let number = |name: &str| envelope[name].as_i64().expect("kcat prints this number");
        let text = |value: &Value| value.as_str().map(str::to_owned);
        let headers = envelope["headers"].as_array().map_or(&[][..], Vec::as_slice);
        Self {
            partition: number("partition"),
            offset: number("offset"),
            timestamp_ms: number("ts"),
            key: text(&envelope["key"]),
            value: text(&envelope["payload"]),
            headers: headers.chunks(2).map(|pair| (text(&pair[0]).unwrap(), text(&pair[1]))).collect(),
        }
    }
}

fn parse(json: Option<&str>) -> Value {
    json.map_or(Value::Null, |json| serde_json::from_str(json).unwrap_or_else(|error| panic!("{error}: {json}")))
}

pub struct Kcat {
    broker: String,
}

impl Kcat {
    pub fn new(broker: String) -> Self {
        Self { broker }
    }

    pub fn command(&self, args: &[&str]) -> Command {
        let mut command = isolated(&kcat_bin(), "KCAT_");
        // An empty file takes the place of the developer's own settings.
        command.args(["-F", "/dev/null", "-b", &self.broker]).args(args);
        command
    }

    #[track_caller]
    pub fn run(&self, args: &[&str], input: impl AsRef<[u8]>) -> Outcome {
        run(&mut self.command(args), input)
    }

    /// The output of `kcat -L`.
    #[track_caller]
    pub fn metadata(&self) -> Value {
        parse(Some(&self.run(&["-L", "-J", "-m", "60"], "").success()))
    }

    /// The names of all topics, sorted.
    #[track_caller]
    pub fn topics(&self) -> Vec<String> {
        let metadata = self.metadata();
        let topics = metadata["topics"].as_array().expect("kcat lists topics");
        let mut names: Vec<_> = topics.iter().map(|topic| topic["topic"].as_str().unwrap().to_owned()).collect();
        names.sort();
        names
    }

    /// The offset after the last record of partition 0, or 0 if the topic does not exist.
    #[track_caller]
    pub fn end_offset(&self, topic: &str) -> i64 {
        if !self.topics().iter().any(|name| name == topic) {
            return 0;
        }
        let answer = self.run(&["-Q", "-m", "60", "-t", &format!("{topic}:0:-1")], "").success();
        answer.split_whitespace().last().and_then(|offset| offset.parse().ok()).expect("kcat prints an offset")
    }

    /// Every record that the topic holds now.
    #[track_caller]
    pub fn read(&self, topic: &str) -> Vec<Record> {
        self.records(topic, &["-o", "beginning"]).collect()
    }

    /// Reads to the end of the topic, with more of kcat's arguments. The records are not held in memory.
    #[track_caller]
    pub fn records(&self, topic: &str, args: &[&str]) -> impl Iterator<Item = Record> + use<> {
        // kcat learns of the end from a fetch that comes back empty, so a short wait ends it sooner.
        let options = ["-C", "-e", "-J", "-m", "60", "-X", "fetch.wait.max.ms=10", "-X", "check.crcs=true"];
        let mut kcat = Process::spawn(self.command(&options).args(["-t", topic]).args(args));
        assert!(kcat.finish(READ_DEADLINE).success(), "kcat could not read {topic}");
        kcat.stdout_reader().split(b'\n').map(|line| Record::from_envelope(&String::from_utf8_lossy(&line.unwrap())))
    }

    /// Waits until the topic exists and holds at least `count` records, and gives all that it holds.
    #[track_caller]
    pub fn wait_for(&self, topic: &str, count: usize) -> Vec<Record> {
        wait_until(&format!("the topic {topic}"), || self.topics().iter().any(|name| name == topic));
        let enough = || Some(self.read(topic)).filter(|records| records.len() >= count);
        crate::wait_for(&format!("{count} records in {topic}"), enough)
    }
}
