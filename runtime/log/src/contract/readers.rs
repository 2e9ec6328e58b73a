//! Promises about reading one partition outside any group.

use acequia_sdk::Offset;

use super::probe::{briefly, create, part, read, read_from, records_of, values, write};
use crate::{Log, TopicSpec};

pub async fn a_reader_starts_at_any_offset(log: &dyn Log) {
    let [partition] = create(log, "anywhere").await;
    for batch in [&["a", "b", "c"][..], &["d"], &["e", "f"]] {
        write(log, part(&partition, batch)).await;
    }
    let all = read(log, &partition).await;
    assert_eq!(values(&all), ["a", "b", "c", "d", "e", "f"]);
    for from in (0..=log.bounds(&partition).await.unwrap().end.0).map(Offset) {
        let skipped = all.partition_point(|record| record.offset < from);
        assert_eq!(read_from(log, &partition, from).await, all[skipped..]);
    }
}

pub async fn a_waiting_reader_wakes_and_survives_cancellation(log: &dyn Log) {
    let [partition] = create(log, "wake").await;
    let topic_id = log.ensure_topic(&TopicSpec::new("wake")).await.unwrap().id;
    let mut reader = log.reader(&partition, Offset(0)).await.unwrap();
    assert!(briefly(reader.fetch()).await.is_none(), "an empty partition gives nothing");
    let (fetched, ()) = tokio::join!(reader.fetch(), write(log, part(&partition, &["0"])));
    let fetched = fetched.unwrap();
    assert_eq!((fetched.topic_id, fetched.from), (topic_id, Offset(0)));

    let mut seen = records_of(&fetched);
    for count in 1..20 {
        write(log, part(&partition, &[&count.to_string()])).await;
        while seen.len() <= count {
            // A fetch that is dropped after its first poll may have begun a read.
            let fetched = tokio::select! {
                biased;
                fetched = reader.fetch() => fetched,
                () = std::future::ready(()) => reader.fetch().await,
            };
            seen.extend(records_of(&fetched.unwrap()));
        }
    }
    assert_eq!(seen, read(log, &partition).await);
}

pub async fn a_reader_past_the_end_is_an_error(log: &dyn Log) {
    let [partition] = create(log, "beyond").await;
    write(log, part(&partition, &["a"])).await;
    let outcome = async { log.reader(&partition, Offset(1000)).await?.fetch().await }.await;
    assert!(outcome.is_err(), "{outcome:?}");
}
