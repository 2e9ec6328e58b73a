//! Seeded mutations of a frame's body. Its checksum keeps them from the decoder, which must not count on that.

use std::ops::Range;

use acequia_log::TopicSpec;
use acequia_log::batch::marker;
use acequia_sdk::{Offset, TopicId};
use fastrand::Rng;
use uuid::Uuid;

use super::frame::{decode_body, with_body};
use crate::catalog_op::CatalogOp;
use crate::op::Op;
use crate::partition::PartitionId;
use crate::segment::Segment;
use crate::transactions::Change;

#[test]
fn a_garbled_body_is_refused_or_read_and_never_panics() {
    garble_bodies(0..5_000);
}

#[test]
#[ignore = "long: a million frames"]
fn many_garbled_bodies_are_refused_or_read_and_never_panic() {
    garble_bodies(5_000..1_000_000);
}

fn garble_bodies(seeds: Range<u64>) {
    let partition = PartitionId { topic: TopicId(Uuid::max()), index: 3 };
    let segment = Some(Segment::new(Offset(1), 2, 3));
    let ops = [
        CatalogOp::ensure(partition.topic, &TopicSpec::new("topic")).into(),
        Op::append(partition, marker(1, 2, true, 3)),
        Op::Transaction(Change::Add("id".into(), vec![partition])),
        Op::Compact { partition, replaced: Offset(1)..Offset(9), segment, compacted_until: Offset(9) },
    ];
    let body = with_body(7, &ops.each_ref(), |pieces| pieces.concat());
    assert_eq!(decode_body(&body).map(|(now_ms, ops)| (now_ms, ops.len())), Some((7, 4)));
    let refused = seeds.map(Rng::with_seed).map(|mut rng| {
        let mut body = body.clone();
        for _ in 0..rng.u8(1..5) {
            let at = rng.usize(..body.len());
            match rng.u8(..8) {
                0 => body.truncate(at + 1),
                1 => drop(body.splice(at..at, [0xff; 8])),
                _ => body[at] = rng.u8(..),
            }
        }
        decode_body(&body).is_none()
    });
    assert!(refused.filter(|is_refused| *is_refused).count() > 1000);
}
