//! The tests that every [`Log`](crate::Log) adapter passes: one for each promise of the interface.
//!
//! They assume no more than Apache Kafka gives. Markers may take offsets, so an offset is only ever compared with
//! another that the adapter gave; a group may take several rebalances to settle. Each test has its own topics,
//! groups and transactional ids, so all may share one new broker.

mod consumers;
mod probe;
mod producers;
mod readers;
mod topics;

pub use consumers::*;
pub use producers::*;
pub use readers::*;
pub use topics::*;

/// Declares the tests. `$open` is an async function that gives an `Arc<dyn Log>`, and a value to keep meanwhile.
#[macro_export]
macro_rules! contract_tests {
    ($open:path) => {
        $crate::contract_tests!($open:
            a_topic_is_created_once_and_keeps_its_partitions,
            an_illegal_topic_name_is_refused,
            a_new_partition_is_empty,
            a_time_finds_the_first_record_at_or_after_it,
            records_come_back_whole_in_every_codec,
            a_transaction_spans_partitions_and_keeps_its_order,
            overlapping_commits_keep_the_order_of_their_calls,
            dropping_a_pending_commit_does_not_undo_it,
            nothing_commits_in_or_after_a_failed_transaction,
            a_new_producer_fences_only_its_own_id,
            a_fence_settles_the_transactions_in_flight,
            a_reader_starts_at_any_offset,
            a_waiting_reader_wakes_and_survives_cancellation,
            a_reader_past_the_end_is_an_error,
            a_partition_is_silent_until_its_seek,
            a_consumer_says_once_that_it_has_caught_up,
            a_seek_moves_a_consumer_back,
            a_consumer_past_the_end_is_an_error,
            a_pattern_takes_new_topics_but_not_excluded_ones,
            members_share_the_partitions,
            a_busy_partition_does_not_starve_another,
            a_group_keeps_its_own_newest_offsets,
            holds_leave_records_and_offsets_as_they_are,
        );
    };
    ($open:path: $($name:ident,)+) => {
        $(
            #[tokio::test(flavor = "multi_thread", worker_threads = 2)]
            async fn $name() {
                let (log, _kept) = $open().await;
                let test = tokio::time::timeout($crate::contract::DEADLINE, $crate::contract::$name(&*log));
                test.await.expect("the test ends before its deadline");
            }
        )+
    };
}

/// For a whole test, on a busy machine.
pub const DEADLINE: std::time::Duration = std::time::Duration::from_secs(120);
