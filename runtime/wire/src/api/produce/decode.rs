//! Reads a Produce request field by field. The generated decoder reserves memory for as many entries as a request
//! claims, up to one per byte, which is gigabytes for a frame of this size.

use acequia_sdk::TopicId;
use bytes::{Buf, Bytes};
use uuid::Uuid;

const FLEXIBLE_FROM: i16 = 9;
const TOPIC_IDS_FROM: i16 = 13;
/// Topics and partitions together.
const ENTRIES_MAX: usize = 25_000;

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

pub(super) struct Asked {
    pub has_transactional_id: bool,
    pub acks: i16,
    pub topics: Vec<AskedTopic>,
}

pub(super) struct AskedTopic {
    /// Empty if there is an id.
    pub name: String,
    pub id: Option<TopicId>,
    /// Each one's index and records.
    pub partitions: Vec<(i32, Bytes)>,
}

pub(super) fn request(body: Bytes, version: i16) -> Result<Asked> {
    let mut decoder = Decoder { body, version, entries: 0 };
    let has_transactional_id = !decoder.string()?.is_empty();
    let acks = decoder.body.try_get_i16()?;
    decoder.body.try_get_i32()?; // timeout_ms, which is for replicas
    let topics = decoder.structures(Decoder::topic)?;
    decoder.end_structure()?;
    Ok(Asked { has_transactional_id, acks, topics })
}

struct Decoder {
    body: Bytes,
    version: i16,
    entries: usize,
}

impl Decoder {
    fn topic(&mut self) -> Result<AskedTopic> {
        let (name, id) = if self.version >= TOPIC_IDS_FROM {
            (String::new(), Some(TopicId(Uuid::from_u128(self.body.try_get_u128()?))))
        } else {
            (String::from_utf8(self.string()?.to_vec())?, None)
        };
        Ok(AskedTopic { name, id, partitions: self.structures(Self::partition)? })
    }

    fn partition(&mut self) -> Result<(i32, Bytes)> {
        let (index, size) = (self.body.try_get_i32()?, self.length()?);
        Ok((index, self.take(size)?))
    }

    fn structures<T>(&mut self, fields: fn(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        let count = self.length()?;
        self.entries = self.entries.saturating_add(count);
        if self.entries > ENTRIES_MAX {
            return Err(format!("it names over {ENTRIES_MAX} topics and partitions; send smaller requests").into());
        }
        (0..count).map(|_| fields(self).and_then(|entry| self.end_structure().map(|()| entry))).collect()
    }

    /// Skips the tagged fields.
    fn end_structure(&mut self) -> Result<()> {
        let count = if self.version >= FLEXIBLE_FROM { self.varint()? } else { 0 };
        for _ in 0..count {
            let (_tag, size) = (self.varint()?, self.varint()?);
            self.take(size)?;
        }
        Ok(())
    }

    fn string(&mut self) -> Result<Bytes> {
        let size = match self.version {
            FLEXIBLE_FROM.. => self.length()?,
            _ => usize::try_from(self.body.try_get_i16()?).unwrap_or(0),
        };
        self.take(size)
    }

    /// Of an array or of bytes. Null counts as empty.
    fn length(&mut self) -> Result<usize> {
        match self.version {
            FLEXIBLE_FROM.. => Ok(self.varint()?.saturating_sub(1)),
            _ => Ok(usize::try_from(self.body.try_get_i32()?).unwrap_or(0)),
        }
    }

    fn varint(&mut self) -> Result<usize> {
        let mut value = 0;
        for shift in (0..32).step_by(7) {
            let byte = self.body.try_get_u8()?;
            value |= usize::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return Ok(value);
            }
        }
        Err("a length takes over five bytes".into())
    }

    fn take(&mut self, size: usize) -> Result<Bytes> {
        if size <= self.body.len() { Ok(self.body.split_to(size)) } else { Err("it is cut short".into()) }
    }
}
