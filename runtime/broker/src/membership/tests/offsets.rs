//! Commits, transactions, deletion, expiry, and the groups of sinks.

use GroupError::*;

use super::*;
use crate::membership::settings::GROUPS_MAX;

const WEEK_MS: i64 = 7 * 24 * 3_600_000;
const CHECK_MS: i64 = 600_000;

fn outsider() -> Caller<'static> {
    Caller::outsider(GROUP)
}

impl Rig {
    fn stage(&mut self, caller: Caller, producer_id: i64, next: i64) -> Result<(), GroupError> {
        let write = self.coordinator.stage(caller, [at("t", next)].into(), self.now)?;
        assert_eq!(self.fetch("t", true), Err(UnstableOffsetCommit));
        self.append(write.batch(0), Header::TRANSACTIONAL, producer_id);
        self.coordinator.handle_written(&write.ticket, Ok(()), self.now);
        Ok(())
    }

    fn end(&mut self, producer_id: i64, is_commit: bool) {
        let mut marker = BatchWriter::default();
        marker.push(0, Some(&[0, 0, 0, is_commit.into()]), Some(&[0; 6]));
        self.append(marker, Header::TRANSACTIONAL | Header::CONTROL, producer_id);
    }
}

#[test]
fn only_the_current_generation_commits_to_a_group_with_members() {
    let mut rig = Rig::new();
    assert_eq!(rig.commit(member("a", 1), "t", 1), Err(GroupIdNotFound));
    assert_eq!(rig.stage(member("a", 1), 7, 1), Err(IllegalGeneration));
    assert_eq!((rig.commit(outsider(), "t", 1), rig.commit(member("a", 1), "t", 2)), (Ok(()), Err(UnknownMemberId)));
    let [a] = rig.settle([plain("")]);
    assert_eq!(rig.commit(outsider(), "t", 2), Err(UnknownMemberId));
    assert_eq!(rig.commit(member(&a, 0), "t", 2), Err(IllegalGeneration));
    assert_eq!(rig.stage(member(&a, 0), 7, 2), Err(IllegalGeneration));
    assert_eq!(rig.fetch("t", true), Ok(Some(1)));

    rig.join(plain(""));
    assert_eq!(rig.commit(member(&a, 1), "t", 3), Ok(()));
    rig.join(plain(&a));
    assert_eq!(rig.commit(member(&a, 2), "t", 4), Err(RebalanceInProgress));
    assert_eq!((rig.stage(member(&a, 2), 7, 5), rig.stage(outsider(), 8, 6)), (Ok(()), Ok(())));
    assert_eq!(rig.fetch("t", false), Ok(Some(3)));
}

#[test]
fn a_commit_keeps_a_session_alive_and_shows_once_it_is_durable() {
    let mut rig = Rig::new();
    let [a] = rig.settle([plain("")]);
    rig.wait(SESSION_MS - 1);
    rig.coordinator.commit(member(&a, 1), [at("t", 1)].into(), None, rig.now).unwrap();
    assert_eq!(rig.fetch("t", true), Ok(None));
    rig.wait(SESSION_MS - 1);
    assert_eq!((rig.fetch("t", true), rig.heartbeat(&a, 1)), (Ok(Some(1)), Ok(())));
}

#[test]
fn commits_past_a_limit_are_refused() {
    let mut rig = Rig::new();
    let commit = |rig: &mut Rig, group: &str, partitions: i32, metadata_bytes: usize| {
        let committed = Committed { metadata: "m".repeat(metadata_bytes), ..at("t", 1).1 };
        let offsets = (0..partitions).map(|index| (TopicPartition::new("t", index), committed.clone()));
        rig.coordinator.commit(Caller::outsider(group), offsets.collect(), None, rig.now)
    };
    let long = &"g".repeat(32_000);
    assert_eq!(commit(&mut rig, &"g".repeat(32_768), 1, 0), Err(InvalidGroupId));
    assert_eq!(commit(&mut rig, GROUP, 1, 4097), Err(OffsetMetadataTooLarge));
    assert_eq!(commit(&mut rig, long, 600, 0), Err(InvalidCommitOffsetSize));
    assert_eq!((0..9).find_map(|_| commit(&mut rig, long, 500, 0).err()), Some(CoordinatorNotAvailable));
    rig.fail_writes();

    for index in 0..GROUPS_MAX {
        commit(&mut rig, &index.to_string(), 1, 0).unwrap();
        rig.flush();
    }
    assert_eq!((commit(&mut rig, GROUP, 1, 0), commit(&mut rig, "0", 2, 0)), (Err(BrokerFull), Ok(())));
}

#[test]
fn a_transactions_offsets_wait_for_its_marker_across_a_restart() {
    for is_commit in [true, false] {
        let mut rig = Rig::new();
        rig.commit(outsider(), "t", 1).unwrap();
        rig.stage(outsider(), 7, 2).unwrap();
        rig.restart();
        rig.end(8, true);
        assert_eq!((rig.fetch("t", true), rig.fetch("t", false)), (Err(UnstableOffsetCommit), Ok(Some(1))));
        rig.wait(2 * WEEK_MS);
        rig.end(7, is_commit);
        assert_eq!(rig.fetch("t", true), Ok(Some(1 + i64::from(is_commit))));
        rig.wait(CHECK_MS);
        assert_eq!(rig.coordinator.list(), []);
    }
}

#[test]
fn the_later_record_wins_over_a_transaction_as_it_does_in_compaction() {
    let mut rig = Rig::new();
    rig.stage(outsider(), 7, 1).unwrap();
    rig.commit(outsider(), "t", 2).unwrap();
    rig.end(7, true);
    assert_eq!(rig.fetch("t", true), Ok(Some(2)));
    rig.stage(outsider(), 7, 3).unwrap();
    rig.coordinator.delete_group(GROUP).unwrap();
    rig.flush();
    rig.end(7, true);
    assert_eq!(rig.fetch("t", true), Ok(None));
}

#[test]
fn a_group_is_deleted_only_when_empty_and_with_its_commits_in_flight() {
    let mut rig = Rig::new();
    assert_eq!(rig.coordinator.delete_group(GROUP), Err(GroupIdNotFound));
    let [a] = rig.settle([plain("")]);
    assert_eq!(rig.coordinator.delete_group(GROUP), Err(NonEmptyGroup));
    rig.leave(&a);
    rig.coordinator.commit(outsider(), [at("t", 1)].into(), None, rig.now).unwrap();
    rig.coordinator.delete_group(GROUP).unwrap();
    rig.flush();
    assert_eq!(rig.coordinator.list(), []);
    rig.restart();
    assert_eq!(rig.coordinator.list(), []);
}

#[test]
fn offsets_are_deleted_only_for_topics_that_the_members_do_not_read() {
    let (mut rig, both) = (Rig::new(), [at("t", 0).0, at("old", 0).0]);
    let [a] = rig.settle([plain("")]);
    both.iter().for_each(|partition| rig.commit(member(&a, 1), &partition.topic, 1).unwrap());
    assert_eq!(rig.coordinator.delete_offsets(GROUP, &both), Ok(vec![Err(GroupSubscribedToTopic), Ok(())]));
    rig.flush();
    assert_eq!((rig.fetch("t", true), rig.fetch("old", true)), (Ok(Some(1)), Ok(None)));

    let mut rig = Rig::new();
    rig.settle([Join { protocol_type: "connect".into(), ..plain("") }]);
    assert_eq!(rig.coordinator.delete_offsets(GROUP, &both), Err(NonEmptyGroup));
}

#[test]
fn a_subscribed_topics_offsets_last_until_the_group_has_been_empty_for_the_retention_time() {
    let mut rig = Rig::with(GroupSettings { offsets_retention_ms: 2 * CHECK_MS, ..GroupSettings::default() });
    let [a] = rig.settle([plain("")]);
    ["t", "old"].iter().for_each(|topic| rig.commit(member(&a, 1), topic, 1).unwrap());
    rig.wait_alive(3 * CHECK_MS, &[&a], 1);
    assert_eq!((rig.fetch("t", true), rig.fetch("old", true)), (Ok(Some(1)), Ok(None)));
    rig.leave(&a);
    rig.wait(CHECK_MS);
    rig.restart();
    rig.wait(CHECK_MS - 1);
    assert_eq!(rig.fetch("t", true), Ok(Some(1)));
    rig.wait(1);
    rig.restart();
    assert_eq!(rig.coordinator.list(), []);
}

#[test]
fn an_outsiders_offsets_expire_one_by_one_and_nothing_wakes_in_between() {
    let mut rig = Rig::new();
    rig.commit(outsider(), "t", 1).unwrap();
    rig.coordinator.commit(outsider(), [at("brief", 1)].into(), Some(5), rig.now).unwrap();
    rig.flush();
    rig.wait(2 * CHECK_MS);
    assert_eq!((rig.fetch("brief", true), rig.coordinator.wake_ms()), (Ok(None), Some(WEEK_MS)));
    rig.wait(WEEK_MS - 2 * CHECK_MS - 1);

    // The sweep comes while a fresh offset is on its way to the disk.
    rig.coordinator.commit(outsider(), [at("t", 2)].into(), None, rig.now).unwrap();
    rig.wait(1);
    assert_eq!(rig.fetch("t", true), Ok(Some(2)));
    rig.wait(WEEK_MS);
    assert_eq!(rig.coordinator.list(), []);
}

#[test]
fn a_sinks_group_is_out_of_clients_reach_and_does_not_expire() {
    let mut rig = Rig::new();
    rig.commit(outsider(), "t", 1).unwrap();
    let assert_reserved = |rig: &mut Rig| {
        assert_eq!((rig.refusal(plain("")), rig.state().0), (InconsistentGroupProtocol, GroupState::Stable));
        assert_eq!(
            (rig.commit(outsider(), "t", 2), rig.stage(outsider(), 7, 2)),
            (Err(UnknownMemberId), Err(UnknownMemberId))
        );
        assert_eq!(rig.coordinator.delete_group(GROUP), Err(NonEmptyGroup));
        assert_eq!(rig.coordinator.delete_offsets(GROUP, &[at("t", 0).0]), Err(NonEmptyGroup));
        rig.coordinator.forget_topics(|_| true);
        rig.wait(2 * WEEK_MS);
        assert_eq!(rig.fetch("t", true), Ok(Some(1)));
    };
    rig.coordinator.add_consumer(GROUP).unwrap();
    assert_reserved(&mut rig);
    rig.coordinator.note_worker();
    rig.coordinator.set_held([GROUP.into()].into(), rig.now);
    rig.coordinator.remove_consumer(GROUP, rig.now);
    assert_reserved(&mut rig);
    rig.coordinator.set_held([].into(), rig.now);
    rig.wait(CHECK_MS);
    assert_eq!(rig.fetch("t", true), Ok(None));
}

#[test]
fn without_a_worker_a_held_group_takes_members_and_a_sink_waits_for_them_to_leave() {
    let mut rig = Rig::new();
    rig.coordinator.set_held([GROUP.into()].into(), rig.now);
    let [a] = rig.settle([plain("")]);
    rig.coordinator.note_worker();
    assert_eq!((rig.coordinator.add_consumer(GROUP), rig.commit(member(&a, 1), "t", 1)), (Err(NonEmptyGroup), Ok(())));
    rig.leave(&a);
    assert_eq!(rig.coordinator.add_consumer(GROUP), Ok(()));
}
