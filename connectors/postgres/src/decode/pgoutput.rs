//! The replication stream: its envelopes, and version 1 of pgoutput's messages inside them.

use serde::Deserialize;

use super::{Extent, Tuple};
use crate::config::Operation;
use crate::position::Lsn;

/// From 1970 to 2000, where Postgres' clock starts.
const EPOCH_MS: i64 = 946_684_800_000;

#[derive(Debug)]
pub enum Message<'a> {
    Keepalive {
        sent_lsn: Lsn,
        wants_reply: bool,
    },
    /// `lag_ms` is how long after the commit the server sent this, by its own clock.
    Begin {
        commit_lsn: Lsn,
        committed_ms: i64,
        xid: u32,
        lag_ms: i64,
    },
    Commit {
        end_lsn: Lsn,
        lag_ms: i64,
    },
    Relation(Relation),
    /// `tuples` is for [`TupleParser::parse`], which only captured tables need.
    Row {
        lsn: Lsn,
        operation: Operation,
        relation: u32,
        tuples: &'a [u8],
    },
    Truncate {
        lsn: Lsn,
        relations: Vec<u32>,
    },
    /// Types, origins and the like, which carry no change.
    Other,
}

#[derive(Debug, PartialEq, Eq)]
pub struct Relation {
    pub oid: u32,
    pub has_full_identity: bool,
    pub columns: Vec<RelationColumn>,
}

#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
pub struct RelationColumn {
    pub name: String,
    pub type_oid: u32,
    pub type_modifier: i32,
    #[serde(default)]
    pub is_identity: bool,
}

struct Reader<'a>(&'a [u8]);

impl<'a> Reader<'a> {
    #[inline]
    fn array<const N: usize>(&mut self) -> Option<[u8; N]> {
        let (head, rest) = self.0.split_first_chunk()?;
        self.0 = rest;
        Some(*head)
    }

    #[inline]
    fn u8(&mut self) -> Option<u8> {
        self.0.split_off_first().copied()
    }

    #[inline]
    fn u16(&mut self) -> Option<u16> {
        self.array().map(u16::from_be_bytes)
    }

    #[inline]
    fn u32(&mut self) -> Option<u32> {
        self.array().map(u32::from_be_bytes)
    }

    #[inline]
    fn lsn(&mut self) -> Option<Lsn> {
        self.array().map(u64::from_be_bytes).map(Lsn)
    }

    #[inline]
    fn time_ms(&mut self) -> Option<i64> {
        self.array().map(|micros| i64::from_be_bytes(micros) / 1000 + EPOCH_MS)
    }

    fn name(&mut self) -> Option<&'a str> {
        let name = self.0.split_off(..=memchr::memchr(0, self.0)?)?;
        str::from_utf8(&name[..name.len() - 1]).ok()
    }
}

/// Reads the body of one CopyData message.
#[inline]
pub fn parse(body: &[u8]) -> Option<Message<'_>> {
    let mut reader = Reader(body);
    let (envelope, lsn) = (reader.u8()?, reader.lsn()?);
    match envelope {
        b'k' => {
            return reader
                .array::<9>()
                .map(|[.., reply]| Message::Keepalive { sent_lsn: lsn, wants_reply: reply != 0 });
        }
        b'w' => reader.lsn()?,
        _ => return None,
    };
    let sent_ms = reader.time_ms()?;
    let row = |operation, mut reader: Reader<'_>| Some((operation, reader.u32()?, body.len() - reader.0.len()));
    let (operation, relation, tuples_start) = match reader.u8()? {
        b'I' => row(Operation::Insert, reader)?,
        b'U' => row(Operation::Update, reader)?,
        b'D' => row(Operation::Delete, reader)?,
        tag => return parse_other(tag, reader, lsn, sent_ms),
    };
    Some(Message::Row { lsn, operation, relation, tuples: &body[tuples_start..] })
}

fn parse_other(tag: u8, mut reader: Reader<'_>, lsn: Lsn, sent_ms: i64) -> Option<Message<'static>> {
    Some(match tag {
        b'B' => {
            let (commit_lsn, committed_ms) = (reader.lsn()?, reader.time_ms()?);
            Message::Begin { commit_lsn, committed_ms, xid: reader.u32()?, lag_ms: sent_ms - committed_ms }
        }
        b'C' => {
            let (_flags, _commit_lsn) = (reader.u8()?, reader.lsn()?);
            Message::Commit { end_lsn: reader.lsn()?, lag_ms: sent_ms - reader.time_ms()? }
        }
        b'T' => {
            let (count, _options) = (reader.u32()?, reader.u8()?);
            Message::Truncate { lsn, relations: (0..count).map(|_| reader.u32()).collect::<Option<_>>()? }
        }
        b'R' => Message::Relation(relation(reader)?),
        // A type, an origin, a logical message, and a Stream Abort, which some servers send unasked.
        b'Y' | b'O' | b'M' | b'A' => Message::Other,
        _ => return None,
    })
}

fn relation(mut reader: Reader<'_>) -> Option<Relation> {
    let (oid, _schema, _table, identity) = (reader.u32()?, reader.name()?, reader.name()?, reader.u8()?);
    let count = reader.u16()?;
    let column = |_| {
        let (flags, name) = (reader.u8()?, reader.name()?.to_owned());
        let (type_oid, type_modifier) = (reader.u32()?, reader.u32()?.cast_signed());
        Some(RelationColumn { name, type_oid, type_modifier, is_identity: flags & 1 != 0 })
    };
    Some(Relation { oid, has_full_identity: identity == b'f', columns: (0..count).map(column).collect::<Option<_>>()? })
}

#[derive(Default)]
pub struct TupleParser {
    old: Vec<Extent>,
    new: Vec<Extent>,
}

impl TupleParser {
    /// Gives a change's old and new rows, each with a value for every column of `is_identity`.
    #[inline]
    pub fn parse<'a>(&'a mut self, bytes: &'a [u8], is_identity: &[bool]) -> Option<[Option<Tuple<'a>>; 2]> {
        let mut reader = Reader(bytes);
        let has_old = matches!(bytes.first()?, b'K' | b'O');
        if has_old {
            let is_key_only = reader.u8()? == b'K';
            extents(&mut reader, bytes.len(), is_identity.len(), &mut self.old)?;
            // Outside the identity, a key-only tuple says NULL where it means unknown.
            for (extent, is_identity) in self.old.iter_mut().zip(is_identity) {
                if is_key_only && !is_identity && *extent == Extent::Null {
                    *extent = Extent::Unsent;
                }
            }
        }
        let has_new = reader.u8() == Some(b'N');
        if has_new {
            extents(&mut reader, bytes.len(), is_identity.len(), &mut self.new)?;
        }
        if has_old && has_new {
            for (new, old) in self.new.iter_mut().zip(&self.old) {
                if matches!((&new, old), (Extent::Unsent, Extent::Text { .. })) {
                    *new = *old;
                }
            }
        }
        let tuple = |is_present: bool, extents| is_present.then_some(Tuple { bytes, extents });
        reader.0.is_empty().then(|| [tuple(has_old, &self.old[..]), tuple(has_new, &self.new[..])])
    }
}

#[inline]
fn extents(reader: &mut Reader<'_>, total_bytes: usize, count: usize, extents: &mut Vec<Extent>) -> Option<()> {
    extents.clear();
    if usize::from(reader.u16()?) != count {
        return None;
    }
    for _ in 0..count {
        extents.push(match reader.u8()? {
            b't' => {
                let size = reader.u32()? as usize;
                reader.0.split_off(..size)?;
                let end = total_bytes - reader.0.len();
                Extent::Text { start: end - size, end }
            }
            b'n' => Extent::Null,
            b'u' => Extent::Unsent,
            _ => return None,
        });
    }
    Some(())
}

/// A standby status update, which lets the slot forget every transaction that commits below `confirmed`.
pub fn status_update(confirmed: Lsn, now_ms: i64, wants_reply: bool) -> Vec<u8> {
    let lsn = confirmed.0.to_be_bytes();
    let now = ((now_ms - EPOCH_MS) * 1000).to_be_bytes();
    [&b"r"[..], &lsn, &lsn, &lsn, &now, &[wants_reply.into()]].concat()
}
