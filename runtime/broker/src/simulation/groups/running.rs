//! Groups in the whole broker, threads included.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use acequia_log::{GroupOffset, Hold, Subscription, TopicSelector, TopicSpec};
use acequia_sdk::{Offset, TopicPartition};

use crate::cleaner::Holds;
use crate::membership::tests::request;
use crate::membership::{Caller, Committed, GroupError, GroupSettings, GroupState, Sync};
use crate::simulation::DATA_DIR;
use crate::simulation::disk::MemoryDisk;
use crate::simulation::running::until;
use crate::{Broker, Settings, SystemClock};

async fn open(disk: &MemoryDisk, groups: GroupSettings) -> Broker {
    let settings = Settings { groups, ..Settings::default() };
    let broker =
        Broker::open_with(Path::new(DATA_DIR), Arc::new(disk.clone()), Arc::new(SystemClock), settings).unwrap();
    broker.ensure_topic(&TopicSpec::new("t")).await.unwrap();
    broker
}

async fn commit(broker: &Broker, caller: Caller<'_>, metadata: &str) -> Result<(), GroupError> {
    let committed = Committed { next: Offset(1), leader_epoch: -1, metadata: metadata.into() };
    broker.groups().commit(caller, vec![(TopicPartition::new("t", 0), committed)], None).await
}

#[tokio::test]
async fn a_full_disk_lets_groups_form_commit_and_be_deleted() {
    let disk = MemoryDisk::new(0);
    let broker = open(&disk, GroupSettings::default()).await;
    disk.state().free_bytes = 1 << 20;
    let id = broker.groups().join("g", request("", &["range"])).await.member_id;
    let caller = Caller { member_id: &id, generation: 1, ..Caller::outsider("g") };
    broker.groups().sync(caller, Sync::default()).await.unwrap();
    commit(&broker, caller, "").await.unwrap();
    broker.groups().leave("g", &[(&id, None)]).await.unwrap();
    broker.groups().delete("g").await.unwrap();
    assert_eq!((broker.groups().list(), broker.health().problems.len()), (Vec::new(), 1));
}

#[tokio::test]
async fn sessions_and_offsets_run_out_with_no_request_to_prompt_it() {
    let settings = GroupSettings {
        session_timeout_min_ms: 1,
        offsets_retention_ms: 20,
        offsets_retention_check_ms: 5,
        ..GroupSettings::default()
    };
    let broker = open(&MemoryDisk::new(0), settings).await;
    let mut brief = request("", &["range"]);
    brief.profile.session_timeout_ms = 20;
    broker.groups().join("members", brief).await.outcome.unwrap();
    commit(&broker, Caller::outsider("offsets"), "").await.unwrap();
    until(|| broker.groups().list().is_empty()).await;
}

#[tokio::test]
async fn closing_the_broker_answers_a_waiting_join() {
    let broker = open(&MemoryDisk::new(0), GroupSettings::default()).await;
    let groups = broker.groups();
    groups.join("g", request("", &["range"])).await.outcome.unwrap();
    let (reply, ()) = tokio::join!(groups.join("g", request("", &["range"])), async {
        until(|| groups.describe("g").unwrap().state == GroupState::PreparingRebalance).await;
        broker.close().await.unwrap();
    });
    assert_eq!(reply.outcome, Err(GroupError::CoordinatorNotAvailable));
}

#[tokio::test]
async fn damage_stops_the_groups_of_its_partition_and_no_others() {
    let disk = MemoryDisk::new(0);
    let broker = open(&disk, GroupSettings::default()).await;
    for (group, metadata) in [("hit", "old"), ("hit", "rot"), ("spared", "")] {
        commit(&broker, Caller::outsider(group), metadata).await.unwrap();
    }
    broker.close().await.unwrap();
    let files = disk.state().files();
    for path in files.iter().filter(|path| path.extension().is_some_and(|extension| extension == "log")) {
        let mut state = disk.state();
        if let Some(at) = memchr::memmem::find(state.content(path), b"rot") {
            state.content(path)[at] ^= 1;
        }
    }

    let broker = open(&disk, GroupSettings::default()).await;
    assert_eq!(broker.groups().fetch("hit", None, false), Err(GroupError::CoordinatorNotAvailable));
    assert_eq!(commit(&broker, Caller::outsider("hit"), "").await, Err(GroupError::CoordinatorNotAvailable));
    assert!(broker.log().group_offsets("hit").await.unwrap_err().to_string().contains("is damaged"));
    assert_eq!(broker.groups().fetch("spared", None, false).unwrap().len(), 1);
    assert!(broker.health().problems.iter().any(|problem| problem.to_string().contains("consumer groups")));
}

#[tokio::test]
async fn a_deleted_topic_leaves_only_a_sinks_offset_which_releases_nothing_of_its_successor() {
    let (disk, partition) = (MemoryDisk::new(0), TopicPartition::new("t", 0));
    let broker = open(&disk, GroupSettings::default()).await;
    commit(&broker, Caller::outsider("client"), "").await.unwrap();
    let (group, topics) = ("sink".to_owned(), TopicSelector { names: vec!["t".into()], ..TopicSelector::default() });
    broker
        .log()
        .set_holds("worker", vec![Hold { group: group.clone(), topics: topics.clone(), max_bytes: None }])
        .await
        .unwrap();
    let mut sink =
        broker.log().subscribe(Subscription { group, topics, member_index: 0, member_count: 1 }).await.unwrap();
    sink.poll().await.unwrap();
    let offsets = BTreeMap::from([(partition.clone(), GroupOffset { next: Offset(5), metadata: String::new() })]);
    sink.commit(offsets.clone()).await.unwrap();
    let held_from = |broker: &Broker| Holds::read(&broker.0.store).unwrap().held_from(&partition).unwrap();
    assert_eq!(held_from(&broker), Offset(5));

    let mut admin = broker.admin(&[]).await;
    admin.delete_topic(&broker.topic("t").unwrap()).unwrap();
    admin.commit().await.unwrap();
    broker.ensure_topic(&TopicSpec::new("t")).await.unwrap();
    sink.commit(offsets.clone()).await.unwrap();
    broker.close().await.unwrap();

    let broker = open(&disk, GroupSettings::default()).await;
    assert_eq!(broker.groups().fetch("client", None, false), Ok(Vec::new()));
    assert_eq!((broker.log().group_offsets("sink").await.unwrap(), held_from(&broker)), (offsets, Offset(0)));
}
