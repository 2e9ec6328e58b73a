//! Repair of real data directories with damaged segments, journals and checkpoints.

mod site;

use std::collections::BTreeSet;
use std::fs;
use std::ops::Range;

use acequia_broker::{Broker, RepairMode, repair};
use acequia_log::TopicSpec;
use fastrand::Rng;
use site::{Site, flip, flip_in};

/// The offsets that a report calls lost.
fn lost(findings: &[String]) -> BTreeSet<i64> {
    let ranges = findings.iter().filter_map(|finding| {
        let (first, rest) = finding.split_once(": offsets ")?.1.split_once(" to ")?;
        Some(first.parse::<i64>().unwrap()..=rest.split_once(' ')?.0.parse().unwrap())
    });
    ranges.flatten().collect()
}

#[tokio::test]
async fn a_sound_directory_is_left_alone_and_a_busy_or_foreign_one_is_refused() {
    let (site, broker) = Site::open().await;
    site::append(&broker, 0..5).await;
    assert_eq!(site.image().repair(), [""; 0]);
    assert!(repair(site.path(), RepairMode::Trial).unwrap_err().to_string().contains("in use"));
    let missing = site.path().join("missing");
    assert!(repair(&missing, RepairMode::Apply).unwrap_err().to_string().contains("not an Acequia data directory"));
    assert!(!missing.exists());
}

#[tokio::test]
async fn exactly_the_reported_offsets_of_a_damaged_segment_are_lost() {
    damage_segments(0..24).await;
}

#[tokio::test]
#[ignore = "long: 500 repairs"]
async fn exactly_the_reported_offsets_of_many_damaged_segments_are_lost() {
    damage_segments(24..524).await;
}

async fn damage_segments(seeds: Range<u64>) {
    let (sound, broker) = Site::open().await;
    site::append(&broker, 0..10).await;
    for (numbers, is_commit) in [(10..13, false), (13..16, true), (16..19, false), (19..22, true)] {
        site::transact(&broker, numbers, is_commit).await;
    }
    let (before, end) = site::committed(&broker).await;
    broker.close().await.unwrap();
    for seed in seeds {
        let (site, mut rng) = (sound.image(), Rng::with_seed(seed));
        let files = site.files(if rng.u8(..8) == 0 { "aborts" } else { "log" });
        let file = rng.choice(&files).unwrap();
        let (mut bytes, at) = (fs::read(file).unwrap(), rng.usize(..fs::read(file).unwrap().len()));
        match rng.u8(..6) {
            0 => bytes.clear(),
            1 => bytes.truncate(at),
            2 => bytes.iter_mut().skip(at).take(200).for_each(|byte| *byte = !*byte),
            _ => bytes[at] ^= 1 << rng.u8(..8),
        }
        if bytes.is_empty() { fs::remove_file(file) } else { fs::write(file, &bytes) }.unwrap();

        let findings = site.repair();
        assert!(!findings.is_empty(), "seed {seed}");
        assert!(bytes.is_empty() || site.kept().contains(&bytes), "seed {seed}");
        let (lost, broker) = (lost(&findings), Broker::open(site.path()).unwrap());
        let expected: Vec<_> = before.iter().filter(|(offset, _)| !lost.contains(offset)).cloned().collect();
        let (after, new_end) = site::committed(&broker).await;
        assert_eq!(after, expected, "seed {seed}: {findings:?}");
        assert!(new_end >= end && site::append(&broker, 99..100).await == new_end, "seed {seed}");
        assert_eq!(broker.health().problems, []);
    }
}

#[tokio::test]
async fn a_damaged_journal_goes_back_to_the_commit_before_and_no_offset_is_used_again() {
    let (live, broker) = Site::open().await;
    site::append(&broker, 0..20).await;
    broker.ensure_topic(&TopicSpec::new("late")).await.unwrap();
    let producer = broker.transactions().new_producer().await.unwrap();
    // After a power cut, the segments may show nothing of the dropped commits.
    for has_segments in [true, false] {
        let site = live.image();
        if !has_segments {
            fs::remove_dir_all(site.path().join("topics")).unwrap();
        }
        let journal = flip_in(&site.path().join("journal-0"), "value 12");
        assert!(Broker::open(site.path()).err().unwrap().to_string().contains("`acequia repair`"));

        let findings = site.repair();
        assert_eq!(lost(&findings), (12..20).collect());
        assert!(findings.iter().any(|line| line.contains("undone") && line.contains("late")), "{findings:?}");
        assert!(site.kept().contains(&journal));
        let broker = Broker::open(site.path()).unwrap();
        assert_eq!(site::append(&broker, 20..21).await, 20);
        let expected: Vec<_> = (0..12).chain([20]).map(|number| (number, format!("value {number}"))).collect();
        assert_eq!(site::committed(&broker).await.0, expected);
        assert!(broker.transactions().new_producer().await.unwrap().id > producer.id);
    }
}

#[tokio::test]
async fn a_missing_journal_file_is_replaced() {
    let (live, broker) = Site::open().await;
    // The checkpoint of a clean stop has the topic, and moves the journal to its second file.
    broker.close().await.unwrap();
    let broker = Broker::open(live.path()).unwrap();
    site::append(&broker, 0..3).await;
    for (name, lost_offsets) in [("journal-0", 0..0), ("journal-1", 0..3)] {
        let site = live.image();
        fs::remove_file(site.path().join(name)).unwrap();
        assert_eq!(lost(&site.repair()), lost_offsets.collect());
        assert_eq!(site::append(&Broker::open(site.path()).unwrap(), 3..4).await, 3);
    }
}

#[tokio::test]
async fn either_checkpoint_is_restored_from_the_other() {
    let (sound, broker) = Site::open().await;
    site::append(&broker, 0..5).await;
    let before = site::committed(&broker).await;
    broker.close().await.unwrap();
    for name in ["checkpoint", "checkpoint-copy"] {
        let site = sound.image();
        flip(&site.path().join(name), 30);
        assert!(site.repair()[0].contains("nothing is lost"));
        assert_eq!(site::committed(&Broker::open(site.path()).unwrap()).await, before);
    }
    ["checkpoint", "checkpoint-copy"].iter().for_each(|name| drop(flip(&sound.path().join(name), 30)));
    assert!(repair(sound.path(), RepairMode::Apply).unwrap_err().to_string().contains("backup"));
}
