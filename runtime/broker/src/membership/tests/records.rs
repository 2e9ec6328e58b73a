//! The stored formats.

use acequia_sdk::TopicId;
use fastrand::Rng;

use super::*;
use crate::membership::record::{BadRecord, Extra, Record, Stamped, partition_of, subscribed_topics};

fn text(random: &mut Rng) -> Arc<str> {
    (0..random.usize(..4)).map(|_| random.char(..)).collect::<String>().into()
}

fn any_record(random: &mut Rng) -> Record {
    if random.bool() {
        let (extra, leader_epoch) = match random.u8(..3) {
            0 => (Extra::Nothing, random.i32(..)),
            1 => (Extra::Expiry { at_ms: random.i64(..) }, -1),
            _ => (Extra::Topic(TopicId(Uuid::from_u128(random.u128(..)))), random.i32(..)),
        };
        let metadata = text(random).repeat([1, 20, 2000][random.usize(..3)]);
        let committed = Committed { next: Offset(random.i64(..)), leader_epoch, metadata };
        let stamped = Stamped { committed, committed_ms: random.i64(..), extra };
        return Record::Offset(TopicPartition::new(text(random), random.i32(..)), random.bool().then_some(stamped));
    }
    let members = (0..random.usize(..3)).map(|_| MemberSummary {
        id: text(random),
        instance_id: random.bool().then(|| text(random)),
        client_id: text(random),
        client_host: text(random),
        session_timeout_ms: random.i32(..),
        rebalance_timeout_ms: random.i32(..),
        metadata: text(random).to_string().into(),
        assignment: text(random).to_string().into(),
    });
    let members: Vec<_> = members.collect();
    let summary = GroupSummary {
        state: if members.is_empty() { GroupState::Empty } else { GroupState::Stable },
        protocol_type: text(random),
        generation: random.i32(..),
        protocol: random.bool().then(|| text(random)),
        leader: random.bool().then(|| text(random)),
        changed_ms: random.i64(..),
        members,
    };
    Record::Group(random.bool().then_some(summary))
}

#[test]
fn a_record_reads_back_and_is_refused_if_cut_short() {
    for mut random in (0..2000).map(Rng::with_seed) {
        let (group, record) = (text(&mut random), any_record(&mut random));
        let (key, value) = record.encode(&group);
        assert_eq!(Record::decode(&key, value.as_deref()), Ok((&*group, record)));
        assert_eq!(Record::decode(&key[..random.usize(..key.len())], None), Err(BadRecord::Malformed));
        if let Some(value) = value {
            assert_eq!(Record::decode(&key, Some(&value[..random.usize(..value.len())])), Err(BadRecord::Malformed));
        }
    }
}

#[test]
fn garbled_records_never_panic() {
    garble_records(0..5_000);
}

#[test]
#[ignore = "long: half a million records"]
fn many_garbled_records_never_panic() {
    garble_records(5_000..500_000);
}

fn garble_records(seeds: std::ops::Range<u64>) {
    let refused = seeds.map(Rng::with_seed).map(|mut random| {
        let (key, value) = any_record(&mut random).encode("group");
        let mut bytes = [&key[..], value.as_deref().unwrap_or_default()].concat();
        for _ in 0..random.u8(1..4) {
            let at = random.usize(..bytes.len());
            bytes[at] = [random.u8(..), 0, 0x7f, 0xff][random.usize(..4)];
        }
        let (key, value) = bytes.split_at(key.len());
        subscribed_topics(value).ok();
        Record::decode(key, Some(value)).is_err()
    });
    assert!(refused.filter(|is_refused| *is_refused).count() > 500);
}

#[test]
fn unknown_types_and_versions_are_refused() {
    assert_eq!(Record::decode(b"\0\x03\0\0", None), Err(BadRecord::Unknown("type", 3)));
    assert_eq!(Record::decode(b"\0\x02\0\0", Some(b"\0\x04")), Err(BadRecord::Unknown("version", 4)));
}

#[test]
fn a_subscription_that_claims_more_topics_than_it_has_is_refused() {
    assert_eq!(subscribed_topics(b"\0\x03\0\0\0\x02\0\x01a\0\x01bmore"), Ok(vec!["a", "b"]));
    assert_eq!(subscribed_topics(b"\0\0\xff\xff\xff\xff\0\x01a"), Err(BadRecord::Malformed));
}

/// The second's hash is the one number that has no absolute value.
#[test]
fn a_groups_partition_follows_javas_hash() {
    assert_eq!(["test-group", "polygenelubricants", "😀"].map(|group| partition_of(group, 50)), [12, 0, 49]);
}
