//! What every exactly-once sink promises.

use std::collections::BTreeMap;
use std::ops::Range;

use acequia_log::TopicSpec;
use acequia_log::batch::BatchWriter;
use acequia_sdk::TopicPartition;
use serde_json::{Value, json};

use crate::Registry;
use crate::scenarios::{self, ROUND_RECORDS, Subject, assert_exactly_once, run_to_the_end};
use crate::steps::{Fault, Point, Steps};
use crate::testbed::{CLUSTER, CONNECTOR, Setup, TOPIC, Testbed, wait_until};

const PARTITIONS: u64 = 2;
const BATCH_RECORDS: usize = 500;

/// An empty destination of its own. The kit sends it values like `{"id":7,"text":"…"}` on the topic `records`.
pub trait Fixture {
    fn plugins(&self) -> Registry;

    /// What goes under `sink:`.
    fn config(&self) -> Value;

    /// The ids that a reader of the destination sees, in the order in which they arrived from each partition.
    fn delivered(&mut self) -> Vec<u64>;
}

pub fn resumes_after_a_clean_stop<F: Fixture>(mut fresh: impl FnMut() -> F) {
    scenarios::resume(Sink::new(fresh()));
}

pub fn survives_a_crash_at_every_step<F: Fixture>(mut fresh: impl FnMut() -> F) {
    scenarios::crash_at_every_step(|| Sink::new(fresh()));
}

pub fn adds_nothing_once_fenced<F: Fixture>(mut fresh: impl FnMut() -> F) {
    scenarios::freeze_at_every_step(|| Sink::new(fresh()));
}

/// While it is stalled, its topic takes more records and it is handed none. Afterwards it delivers them all.
pub fn waits_under_backpressure<F: Fixture>(mut fresh: impl FnMut() -> F) {
    const STEP: &str = "batch written";
    let (mut sink, steps) = (Sink::new(fresh()), Steps::with(Some((Fault::Freeze, Point { step: STEP, visit: 1 }))));
    sink.feed(0..ROUND_RECORDS);
    let run = sink.testbed.start(Setup { once: false, ..sink.testbed.setup() }, &steps);
    wait_until("the sink stalls", || steps.has_struck());
    sink.feed(ROUND_RECORDS..10 * ROUND_RECORDS);
    assert_eq!(steps.visits()[STEP], 1, "a stalled sink was handed more");
    assert!(sink.output().len() as u64 <= ROUND_RECORDS);

    steps.thaw();
    wait_until("the sink goes on", || steps.visits()[STEP] > 1);
    run.stop();
    run_to_the_end(&sink.testbed, "after backpressure");
    assert_exactly_once(&mut sink, 10 * ROUND_RECORDS, "after backpressure");
}

struct Sink<F> {
    testbed: Testbed,
    fixture: F,
}

impl<F: Fixture> Sink<F> {
    fn new(fixture: F) -> Self {
        let testbed =
            Testbed::new(fixture.plugins(), json!({ "name": CONNECTOR, "sink": fixture.config(), "topics": [TOPIC] }));
        let spec = TopicSpec { partitions: PARTITIONS as i32, ..TopicSpec::new(TOPIC) };
        testbed.runtime.block_on(testbed.log().ensure_topic(&spec)).unwrap();
        Self { testbed, fixture }
    }
}

impl<F: Fixture> Subject for Sink<F> {
    fn testbed(&mut self) -> &mut Testbed {
        &mut self.testbed
    }

    fn feed(&mut self, ids: Range<u64>) {
        let mut transaction = Vec::new();
        for partition in 0..PARTITIONS {
            let ids: Vec<_> = ids.clone().filter(|id| id % PARTITIONS == partition).collect();
            for ids in ids.chunks(BATCH_RECORDS) {
                let mut batch = BatchWriter::default();
                for id in ids {
                    let value = format!(r#"{{"id":{id},"text":"{}"}}"#, "x".repeat(380));
                    batch.push(now_ms(), Some(id.to_string().as_bytes()), Some(value.as_bytes()));
                }
                transaction.push((TopicPartition::new(TOPIC, partition as i32), batch));
            }
        }
        let log = self.testbed.log();
        self.testbed.runtime.block_on(async { log.producer("kit").await?.commit(transaction).await?.await }).unwrap();
    }

    fn output(&mut self) -> Vec<u64> {
        // Read first: a group offset may trail the destination, but never lead it.
        let in_group =
            self.testbed.runtime.block_on(self.testbed.log().group_offsets(&format!("{CLUSTER}-{CONNECTOR}"))).unwrap();
        let (ids, mut counts) = (self.fixture.delivered(), BTreeMap::<_, u64>::new());
        for id in &ids {
            let count = counts.entry(id % PARTITIONS).or_default();
            assert_eq!(id / PARTITIONS, *count, "record {id} is out of order, repeated, or follows a gap");
            *count += 1;
        }
        for (partition, offset) in in_group {
            let delivered = counts.get(&(partition.partition as u64)).copied().unwrap_or(0);
            assert!(
                offset.next.0 as u64 <= delivered,
                "{partition} is committed at {}, past what was delivered",
                offset.next
            );
        }
        ids
    }
}

fn now_ms() -> i64 {
    std::time::UNIX_EPOCH.elapsed().unwrap().as_millis() as i64
}
