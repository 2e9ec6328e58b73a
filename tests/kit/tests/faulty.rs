//! The kit itself: it passes a source that keeps the contract, and catches each way of breaking it.

use std::ops::Range;

use acequia_kit::{Registry, source};
use acequia_sdk::settings::Settings;
use acequia_sdk::{Payload, Result, Source, SourceBatch, SourceConfig, SourceIo, SourcePartition, Task, async_trait};
use serde_json::{Value, json};
use tempfile::NamedTempFile;

/// Counts up to the length of a file.
#[derive(serde::Deserialize, schemars::JsonSchema)]
struct Counter {
    path: String,
    fault: String,
}

impl Settings for Counter {}

impl SourceConfig for Counter {
    const NAME: &'static str = "counter";

    fn build(self, _: Task) -> Box<dyn Source> {
        Box::new(self)
    }
}

#[async_trait]
impl Source for Counter {
    async fn run(self: Box<Self>, mut io: SourceIo) -> Result<()> {
        let (partition, stream) = (SourcePartition::new(&json!({})), Default::default());
        let mut next: u64 = io.offsets.get(&partition)?.unwrap_or(0);
        while !io.stop.is_cancelled() {
            let end = std::fs::metadata(&self.path).unwrap().len().min(next + 1000);
            if next == end && io.once {
                break;
            }
            let (mut records, mut offset) = (SourceBatch::default(), SourceBatch::default());
            for id in next..end {
                let mut record = records.records.record(&stream);
                record.value(&Payload::Bytes(id.to_string().as_bytes()));
                record.finish();
            }
            if self.fault == "none" { &mut records } else { &mut offset }.set_offset(partition.clone(), &end);
            for batch in if self.fault == "offset first" { [offset, records] } else { [records, offset] } {
                io.commits.reached(io.out.send(batch).await).await?;
            }
            next = end;
        }
        Ok(())
    }
}

struct Fixture(NamedTempFile, &'static str);

fn counter(fault: &'static str) -> impl FnMut() -> Fixture {
    move || Fixture(NamedTempFile::new().unwrap(), fault)
}

impl source::Fixture for Fixture {
    fn plugins(&self) -> Registry {
        Registry::default().with_source::<Counter>()
    }

    fn config(&self) -> Value {
        json!({ "counter": { "path": self.0.path(), "fault": self.1 } })
    }

    fn write(&mut self, ids: Range<u64>) {
        self.0.as_file().set_len(ids.end).unwrap();
    }

    fn id_of(&self, value: &[u8]) -> u64 {
        serde_json::from_slice(value).unwrap()
    }
}

acequia_kit::tests!(source, counter("none"));

#[test]
#[should_panic(expected = "records are lost")]
fn an_offset_stored_before_its_records_is_caught() {
    source::survives_a_crash_at_every_step(counter("offset first"));
}

#[test]
#[should_panic(expected = "repeated")]
fn an_offset_stored_after_its_records_is_caught() {
    source::survives_a_crash_at_every_step(counter("offset last"));
}
