//! The records of `__consumer_offsets`, in Kafka's formats. A key starts with its type, and a value with its version.

use std::sync::Arc;

use acequia_log::batch::BatchWriter;
use acequia_sdk::{Offset, TopicId, TopicPartition};
use bytes::{Buf, BufMut, Bytes, TryGetError};
use uuid::Uuid;

use super::{Committed, GroupState, GroupSummary, MemberSummary};

const OFFSET_KEY: i16 = 1;
const GROUP_KEY: i16 = 2;
/// The last version without tagged fields, which every lag monitor reads.
const VALUE_VERSION: i16 = 3;
const EXPIRING_OFFSET_VERSION: i16 = 1;
const TAGGED_OFFSET_VERSION: i16 = 4;
/// One tagged field, with tag 0 and 16 bytes.
const TOPIC_ID_TAG: &[u8] = &[1, 0, 16];
/// What an offset or a member costs in memory beside its strings, roughly.
const ENTRY_BYTES: usize = 192;

/// What a record says about its group. `None` is a tombstone.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Record {
    Offset(TopicPartition, Option<Stamped>),
    Group(Option<GroupSummary>),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Stamped {
    pub committed: Committed,
    pub committed_ms: i64,
    pub extra: Extra,
}

/// No version of an offset's record has room for both.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Extra {
    Nothing,
    /// Old clients can ask for a retention of their own.
    Expiry {
        at_ms: i64,
    },
    /// The topic that a sink was reading. Its offset outlives that topic, and says nothing of another of that name.
    Topic(TopicId),
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum BadRecord {
    #[error("a record is malformed")]
    Malformed,
    #[error("a record has {0} {1}, which this version of Acequia does not know")]
    Unknown(&'static str, i16),
}

impl From<TryGetError> for BadRecord {
    fn from(_: TryGetError) -> Self {
        Self::Malformed
    }
}

/// The partition that holds a group's records: Java's hash of its id, as Kafka has it.
pub(super) fn partition_of(group: &str, partitions: usize) -> usize {
    let hash = group.encode_utf16().fold(0_i32, |hash, unit| hash.wrapping_mul(31).wrapping_add(unit.into()));
    hash.checked_abs().unwrap_or(0) as usize % partitions
}

pub(super) fn offset_bytes(group: &str, partition: &TopicPartition, metadata: &str) -> usize {
    ENTRY_BYTES + group.len() + partition.topic.len() + metadata.len()
}

impl Record {
    /// An estimate, for limits.
    pub fn size_bytes(&self, group: &str) -> usize {
        let member_bytes = |member: &MemberSummary| {
            let names = member.client_id.len() + member.instance_id.as_deref().map_or(0, str::len);
            ENTRY_BYTES + names + member.metadata.len() + member.assignment.len()
        };
        match self {
            Self::Offset(partition, None) => offset_bytes(group, partition, ""),
            Self::Offset(partition, Some(stamped)) => offset_bytes(group, partition, &stamped.committed.metadata),
            Self::Group(summary) => {
                ENTRY_BYTES
                    + group.len()
                    + summary.iter().flat_map(|group| &group.members).map(member_bytes).sum::<usize>()
            }
        }
    }

    pub fn write(&self, group: &str, timestamp_ms: i64, batch: &mut BatchWriter) {
        let (key, value) = self.encode(group);
        batch.push(timestamp_ms, Some(&key), value.as_deref());
    }

    pub fn encode(&self, group: &str) -> (Vec<u8>, Option<Vec<u8>>) {
        let mut key = Vec::new();
        key.put_i16(if matches!(self, Self::Group(_)) { GROUP_KEY } else { OFFSET_KEY });
        put_string(&mut key, Some(group));
        match self {
            Self::Group(summary) => (key, summary.as_ref().map(encode_group)),
            Self::Offset(partition, stamped) => {
                put_string(&mut key, Some(&partition.topic));
                key.put_i32(partition.partition);
                (key, stamped.as_ref().map(encode_offset))
            }
        }
    }

    /// Gives the group's id too.
    pub fn decode<'a>(mut key: &'a [u8], value: Option<&[u8]>) -> Result<(&'a str, Self), BadRecord> {
        let key = &mut key;
        match key.try_get_i16()? {
            GROUP_KEY => Ok((take_string(key)?, Self::Group(value.map(decode_group).transpose()?))),
            OFFSET_KEY => {
                let (group, partition) =
                    (take_string(key)?, TopicPartition::new(take_string(key)?, key.try_get_i32()?));
                Ok((group, Self::Offset(partition, value.map(decode_offset).transpose()?)))
            }
            other => Err(BadRecord::Unknown("type", other)),
        }
    }
}

fn encode_offset(Stamped { committed, committed_ms, extra }: &Stamped) -> Vec<u8> {
    let mut out = Vec::new();
    out.put_i16(match extra {
        Extra::Expiry { .. } => EXPIRING_OFFSET_VERSION,
        Extra::Nothing => VALUE_VERSION,
        Extra::Topic(_) => TAGGED_OFFSET_VERSION,
    });
    out.put_i64(committed.next.0);
    if !matches!(extra, Extra::Expiry { .. }) {
        out.put_i32(committed.leader_epoch);
    }
    match extra {
        Extra::Topic(_) => put_compact_string(&mut out, &committed.metadata),
        _ => put_string(&mut out, Some(&committed.metadata)),
    }
    out.put_i64(*committed_ms);
    match extra {
        Extra::Expiry { at_ms } => out.put_i64(*at_ms),
        Extra::Nothing => {}
        Extra::Topic(id) => out.extend([TOPIC_ID_TAG, id.0.as_bytes()].concat()),
    }
    out
}

fn decode_offset(mut input: &[u8]) -> Result<Stamped, BadRecord> {
    let input = &mut input;
    let version = input.try_get_i16()?;
    if ![EXPIRING_OFFSET_VERSION, VALUE_VERSION, TAGGED_OFFSET_VERSION].contains(&version) {
        return Err(BadRecord::Unknown("version", version));
    }
    let committed = Committed {
        next: Offset(input.try_get_i64()?),
        leader_epoch: if version == EXPIRING_OFFSET_VERSION { -1 } else { input.try_get_i32()? },
        metadata: if version == TAGGED_OFFSET_VERSION { take_compact_string(input)? } else { take_string(input)? }
            .into(),
    };
    let committed_ms = input.try_get_i64()?;
    let extra = match version {
        EXPIRING_OFFSET_VERSION => Extra::Expiry { at_ms: input.try_get_i64()? },
        VALUE_VERSION => Extra::Nothing,
        _ => {
            let mut id = input.strip_prefix(TOPIC_ID_TAG).ok_or(BadRecord::Malformed)?;
            Extra::Topic(TopicId(Uuid::from_u128(id.try_get_u128()?)))
        }
    };
    Ok(Stamped { committed, committed_ms, extra })
}

fn encode_group(group: &GroupSummary) -> Vec<u8> {
    let mut out = Vec::new();
    out.put_i16(VALUE_VERSION);
    put_string(&mut out, Some(&group.protocol_type));
    out.put_i32(group.generation);
    put_string(&mut out, group.protocol.as_deref());
    put_string(&mut out, group.leader.as_deref());
    out.put_i64(group.changed_ms);
    out.put_i32(group.members.len() as i32);
    for member in &group.members {
        put_string(&mut out, Some(&member.id));
        put_string(&mut out, member.instance_id.as_deref());
        put_string(&mut out, Some(&member.client_id));
        put_string(&mut out, Some(&member.client_host));
        out.put_i32(member.rebalance_timeout_ms);
        out.put_i32(member.session_timeout_ms);
        for payload in [&member.metadata, &member.assignment] {
            out.put_i32(payload.len() as i32);
            out.put_slice(payload);
        }
    }
    out
}

fn decode_group(mut input: &[u8]) -> Result<GroupSummary, BadRecord> {
    let input = &mut input;
    match input.try_get_i16()? {
        VALUE_VERSION => {}
        other => return Err(BadRecord::Unknown("version", other)),
    }
    let mut group = GroupSummary {
        state: GroupState::Empty,
        protocol_type: take_string(input)?.into(),
        generation: input.try_get_i32()?,
        protocol: take_nullable(input)?.map(Arc::from),
        leader: take_nullable(input)?.map(Arc::from),
        changed_ms: input.try_get_i64()?,
        members: Vec::new(),
    };
    for _ in 0..input.try_get_u32()? {
        group.state = GroupState::Stable;
        group.members.push(MemberSummary {
            id: take_string(input)?.into(),
            instance_id: take_nullable(input)?.map(Arc::from),
            client_id: take_string(input)?.into(),
            client_host: take_string(input)?.into(),
            rebalance_timeout_ms: input.try_get_i32()?,
            session_timeout_ms: input.try_get_i32()?,
            metadata: take_payload(input)?,
            assignment: take_payload(input)?,
        });
    }
    Ok(group)
}

/// The topics in a `consumer` member's metadata. Every version of it starts with them.
pub(super) fn subscribed_topics(mut metadata: &[u8]) -> Result<Vec<&str>, BadRecord> {
    metadata.try_get_i16()?;
    (0..metadata.try_get_u32()?).map(|_| take_string(&mut metadata)).collect()
}

fn put_string(out: &mut Vec<u8>, text: Option<&str>) {
    out.put_i16(text.map_or(-1, |text| text.len().try_into().expect("lengths are checked on the way in")));
    out.put_slice(text.unwrap_or_default().as_bytes());
}

fn take_nullable<'a>(input: &mut &'a [u8]) -> Result<Option<&'a str>, BadRecord> {
    let Ok(size) = usize::try_from(input.try_get_i16()?) else { return Ok(None) };
    take_text(input, size).map(Some)
}

fn take_text<'a>(input: &mut &'a [u8], size: usize) -> Result<&'a str, BadRecord> {
    input.split_off(..size).and_then(|text| str::from_utf8(text).ok()).ok_or(BadRecord::Malformed)
}

/// Its length plus one comes first, seven bits at a time.
fn put_compact_string(out: &mut Vec<u8>, text: &str) {
    let mut rest = text.len() + 1;
    while rest >= 0x80 {
        out.push(rest as u8 | 0x80);
        rest >>= 7;
    }
    out.push(rest as u8);
    out.put_slice(text.as_bytes());
}

fn take_compact_string<'a>(input: &mut &'a [u8]) -> Result<&'a str, BadRecord> {
    let digits = input.iter().take(3).position(|byte| *byte < 0x80).and_then(|last| input.split_off(..=last));
    let count = digits.unwrap_or_default().iter().rfold(0, |count, byte| count << 7 | usize::from(byte & 0x7f));
    take_text(input, count.checked_sub(1).ok_or(BadRecord::Malformed)?)
}

fn take_string<'a>(input: &mut &'a [u8]) -> Result<&'a str, BadRecord> {
    take_nullable(input)?.ok_or(BadRecord::Malformed)
}

fn take_payload(input: &mut &[u8]) -> Result<Bytes, BadRecord> {
    let size = input.try_get_u32()? as usize;
    input.split_off(..size).map(Bytes::copy_from_slice).ok_or(BadRecord::Malformed)
}
