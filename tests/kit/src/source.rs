//! What every source promises.

use std::ops::Range;
use std::sync::Arc;

use acequia_log::batch;
use acequia_sdk::{BATCH_TARGET_BYTES, Offset, TopicPartition};
use serde_json::{Value, json};

use crate::Registry;
use crate::gate::{Gate, Gated};
use crate::scenarios::{self, ROUND_RECORDS, Subject, assert_exactly_once, run_to_the_end};
use crate::steps::Steps;
use crate::testbed::{CONNECTOR, Setup, TOPIC, Testbed, wait_until};

/// An empty origin of its own, which the kit fills.
pub trait Fixture {
    /// Whether what exists before the first start may arrive in any order, as a parallel copy does.
    const COPIES_IN_ANY_ORDER: bool = false;

    fn plugins(&self) -> Registry;

    /// What goes under `source:`.
    fn config(&self) -> Value;

    /// Adds one record of about 400 bytes to the origin for each id, in order.
    fn write(&mut self, ids: Range<u64>);

    /// Finds the id in a record's value.
    fn id_of(&self, value: &[u8]) -> u64;
}

pub fn resumes_after_a_clean_stop<F: Fixture>(mut fresh: impl FnMut() -> F) {
    scenarios::resume(Source::new(fresh()));
}

pub fn survives_a_crash_at_every_step<F: Fixture>(mut fresh: impl FnMut() -> F) {
    scenarios::crash_at_every_step(|| Source::new(fresh()));
}

pub fn adds_nothing_once_fenced<F: Fixture>(mut fresh: impl FnMut() -> F) {
    scenarios::freeze_at_every_step(|| Source::new(fresh()));
}

/// With no budget and a log that does not answer, it has one batch under way, and does not let the next grow.
pub fn waits_under_backpressure<F: Fixture>(mut fresh: impl FnMut() -> F) {
    const HALF: u64 = 5 * ROUND_RECORDS;
    let (mut source, gate) = (Source::new(fresh()), Arc::new(Gate::default()));
    run_to_the_end(&source.testbed, "on an empty origin");
    source.feed(0..HALF);
    let log = Arc::new(Gated(source.testbed.log(), Arc::clone(&gate)));
    let run = source.testbed.start(Setup { log, once: false, budget_bytes: 0 }, &Steps::with(None));
    wait_until("the first records are sent", || !gate.commit_sizes.lock().is_empty());
    source.feed(HALF..2 * HALF);
    assert_eq!(gate.commit_sizes.lock().len(), 1, "batches went past the budget");

    gate.opened.cancel();
    wait_until("all records arrive", || source.end().0.cast_unsigned() >= 2 * HALF);
    run.stop();
    assert_exactly_once(&mut source, 2 * HALF, "after backpressure");
    let largest_bytes = gate.commit_sizes.lock().iter().copied().max();
    assert!(largest_bytes <= Some(6 * BATCH_TARGET_BYTES), "a batch grew to {largest_bytes:?} bytes");
}

struct Source<F> {
    testbed: Testbed,
    fixture: F,
}

impl<F: Fixture> Source<F> {
    fn new(fixture: F) -> Self {
        let config = json!({ "name": CONNECTOR, "source": fixture.config(), "topic": TOPIC });
        Self { testbed: Testbed::new(fixture.plugins(), config), fixture }
    }

    /// A topic that does not exist yet ends at 0.
    fn end(&self) -> Offset {
        let bounds = self.testbed.runtime.block_on(self.testbed.log().bounds(&TopicPartition::new(TOPIC, 0)));
        bounds.map_or(Offset(0), |bounds| bounds.end)
    }

    async fn read_ids(&self, end: Offset) -> Vec<u64> {
        let (mut ids, mut scratch, mut next) = (Vec::new(), Vec::new(), Offset(0));
        while next < end {
            let mut reader = self.testbed.log().reader(&TopicPartition::new(TOPIC, 0), next).await.unwrap();
            let fetched = reader.fetch().await.unwrap();
            for stored in batch::batches(&fetched.batches) {
                let records = stored.unwrap().records(&mut scratch, usize::MAX / 2).unwrap();
                ids.extend(
                    records.map(|record| self.fixture.id_of(record.unwrap().value.expect("a record has a value"))),
                );
            }
            next = fetched.next;
        }
        ids
    }
}

impl<F: Fixture> Subject for Source<F> {
    fn testbed(&mut self) -> &mut Testbed {
        &mut self.testbed
    }

    fn feed(&mut self, ids: Range<u64>) {
        self.fixture.write(ids);
    }

    fn output(&mut self) -> Vec<u64> {
        let ids = self.testbed.runtime.block_on(self.read_ids(self.end()));
        let unordered = if F::COPIES_IN_ANY_ORDER { ROUND_RECORDS as usize } else { 0 };
        let step_back = ids.windows(2).skip(unordered).find(|pair| pair[0] > pair[1]);
        assert_eq!(step_back, None, "records are out of order or repeated");
        ids
    }
}
