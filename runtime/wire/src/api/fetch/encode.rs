//! Writes a Fetch reply field by field, because the generated encoder would copy every batch.

use acequia_broker::{Aborted, Isolation};
use bytes::{BufMut, Bytes};
use kafka_protocol::messages::FetchRequest;

use super::{Slot, TOPIC_IDS_FROM};
use crate::frame::{Reply, Request};

/// From this version, lengths are varints and each structure ends with its tagged fields.
const FLEXIBLE_FROM: i16 = 12;

/// `slots` has one entry for each partition of `asked`, in the same order.
pub(super) fn reply(request: &Request, asked: &FetchRequest, slots: Vec<Slot>) -> Reply {
    let mut encoder = Encoder { reply: request.begin_reply(), version: request.version };
    let mut slots = slots.into_iter();
    encoder.reply.tail.put_i32(0); // throttle_time_ms
    if encoder.version >= 7 {
        encoder.reply.tail.put_i16(0); // error_code
        encoder.reply.tail.put_i32(0); // session_id
    }
    encoder.length(asked.topics.len());
    for topic in &asked.topics {
        if encoder.version >= TOPIC_IDS_FROM {
            encoder.reply.tail.put_slice(topic.topic_id.as_bytes());
        } else {
            encoder.string(&topic.topic);
        }
        encoder.length(topic.partitions.len());
        for (partition, slot) in topic.partitions.iter().zip(&mut slots) {
            encoder.partition(partition.partition, slot);
        }
        encoder.end_structure();
    }
    encoder.end_structure();
    encoder.reply
}

struct Encoder {
    reply: Reply,
    version: i16,
}

impl Encoder {
    fn partition(&mut self, index: i32, slot: Slot) {
        let (error_code, [stable, start, end], batches, aborts) = match slot.partition {
            Ok(partition) => {
                // Both only grow, so in this order the last stable offset is never past the end.
                let (stable, bounds) = (partition.visible_end(Isolation::Committed), partition.bounds());
                (0, [stable.0, bounds.start.0, bounds.end.0], slot.batches, slot.aborts)
            }
            Err(error) => (error.code(), [-1; 3], Vec::new(), Vec::new()),
        };
        self.reply.tail.put_i32(index);
        self.reply.tail.put_i16(error_code);
        self.reply.tail.put_i64(end); // high_watermark
        self.reply.tail.put_i64(stable);
        if self.version >= 5 {
            self.reply.tail.put_i64(start);
        }
        self.aborts(aborts);
        if self.version >= 11 {
            self.reply.tail.put_i32(-1); // preferred_read_replica
        }
        self.length(batches.iter().map(Bytes::len).sum());
        batches.into_iter().for_each(|batches| self.reply.share(batches));
        self.end_structure();
    }

    /// Some clients rely on the order of first offsets.
    fn aborts(&mut self, mut aborts: Vec<Aborted>) {
        aborts.sort_unstable_by_key(|aborted| aborted.first);
        aborts.dedup();
        self.length(aborts.len());
        for aborted in aborts {
            self.reply.tail.put_i64(aborted.producer_id);
            self.reply.tail.put_i64(aborted.first.0);
            self.end_structure();
        }
    }

    /// Of an array or of bytes.
    fn length(&mut self, length: usize) {
        if self.version < FLEXIBLE_FROM {
            return self.reply.tail.put_u32(length as u32);
        }
        let mut rest = length + 1;
        while rest >= 0x80 {
            self.reply.tail.put_u8(rest as u8 | 0x80);
            rest >>= 7;
        }
        self.reply.tail.put_u8(rest as u8);
    }

    /// The text comes from a request of the same version, so its length fits.
    fn string(&mut self, text: &str) {
        if self.version < FLEXIBLE_FROM {
            self.reply.tail.put_u16(text.len() as u16);
        } else {
            self.length(text.len());
        }
        self.reply.tail.put_slice(text.as_bytes());
    }

    fn end_structure(&mut self) {
        if self.version >= FLEXIBLE_FROM {
            self.reply.tail.put_u8(0);
        }
    }
}
