//! What clients' changes to topics do to the running broker, its cleaner and its connectors.

use std::path::Path;
use std::time::Duration;

use acequia_log::batch::{BatchWriter, Compression};
use acequia_log::{Consumer, Event, GroupOffset, Hold, Retention, Subscription, TopicSelector, TopicSpec};
use acequia_sdk::{ErrorKind, Offset};

use super::running::{Rig, at, one, until};
use crate::{
    Admin, AdminError, Alteration, Edit, Isolation, NewTopic, Scope, Settings, StorageError, Topic, TopicConfig,
};

const HOUR: Duration = Duration::from_hours(1);

impl Rig {
    /// Each batch gets a segment of its own.
    async fn with_small_segments() -> Self {
        let topics = TopicConfig { segment_bytes: 1, ..TopicConfig::built_in() };
        Self::new(Settings { topics, ..Settings::default() }, TopicSpec::new("t")).await
    }

    async fn change<T>(
        &self,
        change: impl FnOnce(&mut Admin, &Topic) -> Result<T, AdminError>,
    ) -> Result<(), AdminError> {
        let mut admin = self.broker.admin(&[]).await;
        change(&mut admin, &self.broker.topic("t").unwrap())?;
        admin.commit().await
    }

    async fn set(&self, name: &str, value: &str) {
        let edits = vec![(name, Edit::Set(value))];
        let alteration = |id| Alteration { scope: Scope::Topic(id), edits, replaces_all: false };
        self.change(|admin, topic| admin.alter_configs(&alteration(topic.id))).await.unwrap();
    }

    /// Replaces the topic with one that a client has made.
    async fn recreate(&self) {
        self.change(|admin, topic| admin.delete_topic(topic)).await.unwrap();
        let mut admin = self.broker.admin(&[]).await;
        admin.create_topic(NewTopic { name: "t", partitions: 1, configs: Vec::new() }).unwrap();
        admin.commit().await.unwrap();
    }

    async fn write(&self, timestamp_ms: i64, size: usize) {
        let mut batch = BatchWriter::default();
        batch.push(timestamp_ms, Some(b"k"), Some(&vec![0; size]));
        let batches = vec![(self.broker.partition(&at(0)).unwrap(), batch.seal(Compression::None))];
        self.broker.append(batches).await.unwrap().await.unwrap();
    }

    async fn sink(&self) -> Box<dyn Consumer> {
        let (group, topics) = (String::from("g"), TopicSelector { names: vec!["t".into()], ..Default::default() });
        self.broker
            .log()
            .set_holds("owner", vec![Hold { group: group.clone(), topics: topics.clone(), max_bytes: None }])
            .await
            .unwrap();
        self.broker.log().subscribe(Subscription { group, topics, member_index: 0, member_count: 1 }).await.unwrap()
    }

    fn start(&self) -> i64 {
        self.broker.partition(&at(0)).unwrap().bounds().start.0
    }

    fn has_segments(&self) -> bool {
        self.disk.state().files().iter().any(|path| path.starts_with("/data/topics"))
    }
}

async fn consume_to(sink: &mut dyn Consumer, next: i64) {
    sink.commit([(at(0), GroupOffset { next: Offset(next), metadata: String::new() })].into()).await.unwrap();
}

#[tokio::test]
async fn five_thousand_topics_take_one_sync_and_no_files_and_the_total_is_limited() {
    let rig = Rig::new(Settings::default(), TopicSpec::new("t")).await;
    let create = |count, partitions| {
        rig.change(move |admin, _| {
            let mut names = (0..count).map(|number| format!("{partitions}-{number}"));
            names.try_for_each(|name| {
                admin.create_topic(NewTopic { name: &name, partitions, configs: Vec::new() }).map(drop)
            })
        })
    };
    create(5000, 1).await.unwrap();
    assert_eq!(rig.disk.state().syncs, [Path::new("/data/journal-0")]);
    assert_eq!((rig.broker.topics().len(), rig.has_segments()), (5001, false));
    assert!(matches!(create(10, 9500).await, Err(AdminError::PolicyViolation(_))));
}

#[tokio::test]
async fn deleting_a_topic_works_on_a_full_disk_and_tells_its_readers_and_writers() {
    let rig = Rig::with_small_segments().await;
    rig.commit(one()).await.unwrap();
    let (old, mut sink) = (rig.broker.partition(&at(0)).unwrap(), rig.sink().await);
    assert!(matches!(sink.poll().await.unwrap(), Event::Assigned(_)));
    sink.seek(&at(0), Offset(1)).await.unwrap();
    assert!(matches!(sink.poll().await.unwrap(), Event::CaughtUp));

    rig.disk.state().free_bytes = 1 << 20;
    let end = [(old.clone(), Offset(1))];
    let (waited, polled, deleted) = tokio::join!(
        rig.broker.wait_for_data(&end, Isolation::Committed),
        sink.poll(),
        rig.change(|admin, topic| admin.delete_topic(topic))
    );
    assert_eq!((waited, deleted), (Err(StorageError::Deleted), Ok(())));
    assert!(matches!(polled.unwrap(), Event::Revoked(lost) if lost == [at(0)]));
    until(|| !rig.broker.0.store.files.topics().unwrap().contains(&old.topic_id)).await;

    rig.disk.state().free_bytes = u64::MAX;
    assert_eq!(rig.commit(one()).await.unwrap_err().kind(), ErrorKind::Transient);
    let new = rig.broker.ensure_topic(&TopicSpec::new("t")).await.unwrap();
    assert_ne!(new.id, old.topic_id);
    assert!(matches!(sink.poll().await.unwrap(), Event::Assigned(gained) if gained == [(at(0), new.id)]));
    let stale = rig.broker.append(vec![(old, one().remove(0).1.seal(Compression::None))]).await.unwrap();
    assert_eq!((stale.await, rig.end()), (Err(StorageError::Deleted), 0));

    rig.change(|admin, topic| admin.add_partitions(topic, 2)).await.unwrap();
    assert!(matches!(sink.poll().await.unwrap(), Event::Assigned(gained) if gained == [(at(1), new.id)]));
}

#[tokio::test]
async fn a_clients_records_expire_by_their_timestamps_and_a_sources_no_sooner_than_they_were_written() {
    let rig = Rig::with_small_segments().await;
    rig.write(0, 1).await;
    rig.clock.advance(2 * HOUR);
    rig.write(0, 1).await;
    rig.set("retention.ms", "3600000").await;
    until(|| rig.start() > 0).await;
    assert_eq!(rig.offsets(), [1]);

    rig.recreate().await;
    for timestamp_ms in [0, 7_200_000, 0] {
        rig.write(timestamp_ms, 1).await;
    }
    rig.set("retention.ms", "3600000").await;
    until(|| rig.start() > 0).await;
    assert_eq!(rig.offsets(), [1, 2]);
    rig.clean_after(HOUR, || rig.start() == 3 && !rig.has_segments()).await;
}

#[tokio::test]
async fn neither_a_size_limit_nor_a_client_passes_a_sink_and_health_names_one_that_fills_the_disk() {
    let rig = Rig::with_small_segments().await;
    let mut sink = rig.sink().await;
    assert!(matches!(sink.poll().await.unwrap(), Event::Assigned(_)));
    for _ in 0..5 {
        rig.write(0, 1000).await;
    }
    consume_to(&mut *sink, 1).await;
    let refusal = rig.change(|admin, topic| admin.delete_records(topic, 0, Some(Offset(2)))).await.unwrap_err();
    assert!(matches!(refusal, AdminError::PolicyViolation(message) if message.contains("group `g`")));

    rig.disk.state().free_bytes = 4000;
    rig.set("retention.bytes", "1500").await;
    until(|| rig.start() > 0).await;
    assert_eq!(rig.offsets(), [1, 2, 3, 4]);
    assert!(rig.broker.health().problems.iter().any(|problem| problem.to_string().contains("sink of group `g`")));

    rig.disk.state().free_bytes = u64::MAX;
    consume_to(&mut *sink, 5).await;
    rig.clean_after(HOUR, || rig.start() > 1).await;
    assert_eq!((rig.offsets(), rig.broker.health().problems), (vec![3, 4], Vec::new()));
}

#[tokio::test]
async fn a_cleaner_that_falls_behind_shows_in_health() {
    let rig = Rig::with_small_segments().await;
    rig.write(0, 1).await;
    let gate = rig.disk.sync_gate.write().await;
    rig.clean_after(8 * 24 * HOUR, || rig.disk.state().syncs.len() == 2).await;
    rig.clock.advance(HOUR);
    assert!(rig.broker.health().problems[0].to_string().contains("fallen behind"));
    drop(gate);
    until(|| rig.broker.health().problems.is_empty()).await;
}

#[tokio::test]
async fn a_spec_replaces_only_what_it_sets() {
    let spec = TopicSpec { retention: Retention::Forever, compression: Compression::Zstd, ..TopicSpec::new("t") };
    let rig = Rig::new(Settings::default(), spec.clone()).await;
    let ensured = async |spec| {
        let config = rig.broker.ensure_topic(&spec).await.unwrap().config.clone();
        (config.retention_ms, config.retention_bytes, config.own_compression())
    };
    rig.set("retention.bytes", "5").await;
    rig.set("retention.ms", "6").await;
    assert_eq!(ensured(spec).await, (-1, 5, Compression::Zstd));
    rig.set("retention.ms", "7").await;
    assert_eq!(ensured(TopicSpec::new("t")).await, (7, 5, Compression::Lz4));
    assert_eq!(rig.broker.topic("t").unwrap().config.max_message_bytes, crate::COMMIT_MAX_BYTES);
}

#[tokio::test]
async fn records_and_topics_can_be_deleted_while_they_are_compacted() {
    let (rig, mut random) = (Rig::with_small_segments().await, fastrand::Rng::with_seed(1));
    for _ in 0..10 {
        rig.recreate().await;
        rig.set("cleanup.policy", "compact,delete").await;
        for end in 1..=30 {
            rig.write(0, 1).await;
            if random.u8(..4) == 0 {
                let start = random.i64(rig.start()..=end);
                rig.change(|admin, topic| admin.delete_records(topic, 0, Some(Offset(start)))).await.unwrap();
                assert_eq!((rig.start(), rig.end()), (start, end));
            }
        }
        rig.write(0, 1).await;
        assert_eq!((rig.offsets().last(), rig.broker.health().problems), (Some(&30), Vec::new()));
    }
    rig.change(|admin, topic| admin.delete_topic(topic)).await.unwrap();
    until(|| !rig.has_segments()).await;
}
