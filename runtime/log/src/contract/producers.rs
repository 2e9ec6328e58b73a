//! Promises about transactions and fencing.

use acequia_sdk::{ErrorKind, TopicPartition};

use super::probe::{Seen, commit, create, now_ms, part, read, values, write};
use crate::batch::{BatchWriter, Compression};
use crate::{Log, TopicSpec};

pub async fn records_come_back_whole_in_every_codec(log: &dyn Log) {
    let large = b"compressible ".repeat(10_000);
    let payloads: [[Option<&[u8]>; 2]; 4] =
        [[Some(b"key"), Some(&large)], [None, Some(b"\0\xff")], [Some(b""), Some(b"")], [Some(b"deleted"), None]];
    let headers: [(&str, Option<&[u8]>); 3] = [("twice", Some(b"1")), ("twice", Some(b"")), ("bare", None)];
    for compression in Compression::ALL {
        let spec = TopicSpec { compression, ..TopicSpec::new(format!("codec-{compression:?}")) };
        let partition = TopicPartition::new(log.ensure_topic(&spec).await.unwrap().name, 0);
        let (mut batch, timestamp_ms) = (BatchWriter::default(), now_ms());
        for [key, value] in payloads {
            batch.push_with_headers(timestamp_ms, key, value, headers.into_iter());
        }
        write(log, (partition.clone(), batch)).await;

        let records = read(log, &partition).await;
        assert_eq!(records.len(), payloads.len());
        for (record, payload) in records.into_iter().zip(payloads) {
            let [key, value] = payload.map(|bytes| bytes.map(Vec::from));
            let headers = headers.iter().map(|(name, value)| (Vec::from(*name), value.map(Vec::from))).collect();
            assert_eq!(record, Seen { offset: record.offset, timestamp_ms, key, value, headers });
        }
    }
}

pub async fn a_transaction_spans_partitions_and_keeps_its_order(log: &dyn Log) {
    let ([a, b], [c]) = (create(log, "span").await, create(log, "span-other").await);
    let transaction = vec![part(&a, &["1", "2"]), part(&b, &["3"]), part(&a, &["4"]), part(&c, &["5"])];
    commit(&mut *log.producer("span").await.unwrap(), transaction).await.unwrap();
    assert_eq!(values(&read(log, &a).await), ["1", "2", "4"]);
    assert_eq!(values(&read(log, &b).await), ["3"]);
    assert_eq!(values(&read(log, &c).await), ["5"]);
}

pub async fn overlapping_commits_keep_the_order_of_their_calls(log: &dyn Log) {
    let [partition] = create(log, "overlap").await;
    let mut producer = log.producer("overlap").await.unwrap();
    // A large batch takes longer to compress, which gives the small one after it a chance to overtake.
    let sent: Vec<_> = (0..40).map(|n| format!("{n:02}").repeat(if n % 2 == 0 { 50_000 } else { 1 })).collect();
    let mut pending = Vec::new();
    for value in &sent {
        pending.push(producer.commit(vec![part(&partition, &[value])]).await.unwrap());
    }
    for pending in pending.into_iter().rev() {
        pending.await.unwrap();
    }
    assert!(values(&read(log, &partition).await) == sent, "the records are not those sent, in their order");
}

pub async fn dropping_a_pending_commit_does_not_undo_it(log: &dyn Log) {
    let [partition] = create(log, "dropped").await;
    let mut producer = log.producer("dropped").await.unwrap();
    drop(producer.commit(vec![part(&partition, &["unwatched"])]).await.unwrap());
    commit(&mut *producer, vec![part(&partition, &["watched"])]).await.unwrap();
    assert_eq!(values(&read(log, &partition).await), ["unwatched", "watched"]);
}

pub async fn nothing_commits_in_or_after_a_failed_transaction(log: &dyn Log) {
    let [partition] = create(log, "failed").await;
    let missing = TopicPartition::new("failed", 9);
    let mut producer = log.producer("failed").await.unwrap();
    commit(&mut *producer, vec![part(&partition, &["before"])]).await.unwrap();
    commit(&mut *producer, vec![part(&partition, &["within"]), part(&missing, &["nowhere"])]).await.unwrap_err();
    commit(&mut *producer, vec![part(&partition, &["after"])]).await.unwrap_err();

    write(log, part(&partition, &["afresh"])).await;
    assert_eq!(values(&read(log, &partition).await), ["before", "afresh"]);
}

pub async fn a_new_producer_fences_only_its_own_id(log: &dyn Log) {
    let [partition] = create(log, "fence").await;
    let (mut old, mut other) = (log.producer("fence").await.unwrap(), log.producer("fence-other").await.unwrap());
    commit(&mut *old, vec![part(&partition, &["old"])]).await.unwrap();
    let mut new = log.producer("fence").await.unwrap();

    let refusal = commit(&mut *old, vec![part(&partition, &["zombie"])]).await.unwrap_err();
    assert_eq!(refusal.kind(), ErrorKind::Fenced, "{refusal}");
    drop(old);
    commit(&mut *new, vec![part(&partition, &["new"])]).await.unwrap();
    commit(&mut *other, vec![part(&partition, &["other"])]).await.unwrap();
    assert_eq!(values(&read(log, &partition).await), ["old", "new", "other"]);
}

pub async fn a_fence_settles_the_transactions_in_flight(log: &dyn Log) {
    let [a, b] = create(log, "settle").await;
    for round in 0..10 {
        let mut old = log.producer("settle").await.unwrap();
        let mut in_flight = Vec::new();
        for value in (0..5).map(|n| format!("{round}.{n}")) {
            in_flight.push((old.commit(vec![part(&a, &[&value]), part(&b, &[&value])]).await.unwrap(), value));
        }
        let _new = log.producer("settle").await.unwrap();
        let settled = read(log, &a).await;
        for (pending, value) in in_flight {
            assert!(pending.await.is_err() || values(&settled).contains(&&*value), "{value} committed after the fence");
        }
        assert_eq!(read(log, &a).await, settled);
        assert_eq!(values(&read(log, &b).await), values(&settled));
    }
}
