//! Promises about topics and their bounds.

use acequia_sdk::Offset;

use super::probe::{create, now_ms, part, read, write};
use crate::batch::BatchWriter;
use crate::{Bounds, Log, Retention, TopicSpec};

pub async fn a_topic_is_created_once_and_keeps_its_partitions(log: &dyn Log) {
    let spec = TopicSpec { partitions: 3, ..TopicSpec::new("once") };
    let (first, raced) = tokio::join!(log.ensure_topic(&spec), log.ensure_topic(&spec));
    let first = first.unwrap();
    assert_eq!((&*first.name, first.partitions), ("once", 3));
    assert_eq!(raced.unwrap(), first);

    let changed = TopicSpec { partitions: 5, retention: Retention::Forever, ..spec };
    assert_eq!(log.ensure_topic(&changed).await.unwrap(), first);
    let other = log.ensure_topic(&TopicSpec::new("once-more")).await.unwrap();
    assert_ne!(other.id, first.id);
    let listed = log.topics().await.unwrap();
    assert!(listed.contains(&first) && listed.contains(&other), "{listed:?}");
}

pub async fn an_illegal_topic_name_is_refused(log: &dyn Log) {
    for name in ["", "..", "../outside", "with space", &"x".repeat(250)] {
        assert!(log.ensure_topic(&TopicSpec::new(name)).await.is_err(), "`{name}` was accepted");
        assert!(log.topics().await.unwrap().iter().all(|topic| *topic.name != *name));
    }
}

pub async fn a_new_partition_is_empty(log: &dyn Log) {
    let [written, untouched] = create(log, "empty").await;
    write(log, part(&written, &["a", "b"])).await;
    assert_eq!(log.bounds(&untouched).await.unwrap(), Bounds { start: Offset(0), end: Offset(0) });
    assert_eq!(log.offset_at(&untouched, 0).await.unwrap(), Offset(0));
    let bounds = log.bounds(&written).await.unwrap();
    assert!(bounds.start == Offset(0) && bounds.end > read(log, &written).await[1].offset, "{bounds:?}");
}

pub async fn a_time_finds_the_first_record_at_or_after_it(log: &dyn Log) {
    let [partition] = create(log, "times").await;
    // Markers carry the broker's time, so records from the near future are the only ones that can match.
    let base_ms = now_ms() + 600_000;
    for times in [[10, 30, 20], [25, 50, 40]] {
        let mut batch = BatchWriter::default();
        times.iter().for_each(|time| batch.push(base_ms + time, None, Some(&[b'x'; 1000])));
        write(log, (partition.clone(), batch)).await;
    }
    let (records, end) = (read(log, &partition).await, log.bounds(&partition).await.unwrap().end);
    for time_ms in [0, 10, 11, 20, 30, 31, 45, 50, 51].map(|time| base_ms + time) {
        let expected = records.iter().find(|record| record.timestamp_ms >= time_ms).map_or(end, |record| record.offset);
        assert_eq!(log.offset_at(&partition, time_ms).await.unwrap(), expected, "at {}", time_ms - base_ms);
    }
}
