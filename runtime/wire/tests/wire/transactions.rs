//! Idempotent and transactional producers, and what consumers and operators see of them.

use acequia_log::batch::Header;
use kafka_protocol::ResponseError::{self, *};
use kafka_protocol::messages::add_partitions_to_txn_request::AddPartitionsToTxnTopic;
use kafka_protocol::messages::describe_producers_request::TopicRequest;
use kafka_protocol::messages::list_offsets_request::{ListOffsetsPartition, ListOffsetsTopic};
use kafka_protocol::messages::offset_fetch_request::OffsetFetchRequestTopic;
use kafka_protocol::messages::txn_offset_commit_request::{
    TxnOffsetCommitRequestPartition, TxnOffsetCommitRequestTopic,
};
use kafka_protocol::messages::write_txn_markers_request::{WritableTxnMarker, WritableTxnMarkerTopic};
use kafka_protocol::messages::*;

use crate::client::{Client, Server, name, plain};

type Outcome<T> = Result<T, ResponseError>;

fn outcome<T>(code: i16, value: T) -> Outcome<T> {
    ResponseError::try_from_code(code).map_or(Ok(value), Err)
}

/// Writes to the topic `plain`.
struct Producer<'a> {
    server: &'a Server,
    client: Client,
    name: Option<TransactionalId>,
    id: ProducerId,
    epoch: i16,
}

impl<'a> Producer<'a> {
    async fn start(server: &'a Server, name: Option<&'static str>) -> Self {
        let (client, name) = (server.connect().await, name.map(|name| TransactionalId(name.into())));
        let mut producer = Self { server, client, name, id: ProducerId(-1), epoch: -1 };
        (producer.id, producer.epoch) = producer.init(60_000).await.unwrap();
        producer
    }

    async fn init(&mut self, timeout_ms: i32) -> Outcome<(ProducerId, i16)> {
        let request = InitProducerIdRequest::default().with_transactional_id(self.name.clone());
        let request = request.with_producer_id(self.id).with_producer_epoch(self.epoch);
        let reply = self.client.call(&request.with_transaction_timeout_ms(timeout_ms), 5).await;
        outcome(reply.error_code, (reply.producer_id, reply.producer_epoch))
    }

    async fn add(&mut self, partitions: &[i32]) -> Vec<Outcome<()>> {
        let topic = AddPartitionsToTxnTopic::default().with_name(name("plain")).with_partitions(partitions.into());
        let request = AddPartitionsToTxnRequest::default()
            .with_v3_and_below_transactional_id(self.name.clone().unwrap())
            .with_v3_and_below_producer_id(self.id)
            .with_v3_and_below_producer_epoch(self.epoch)
            .with_v3_and_below_topics(vec![topic]);
        let results = self.client.call(&request, 3).await.results_by_topic_v3_and_below.remove(0);
        results.results_by_partition.iter().map(|result| outcome(result.partition_error_code, ())).collect()
    }

    /// Two records, to partition 0.
    async fn send(&mut self, base_sequence: i32) -> Outcome<i64> {
        let (mut batch, flags) = (plain(&["a", "b"]), if self.name.is_some() { Header::TRANSACTIONAL } else { 0 });
        let (producer_id, producer_epoch, header) = (self.id.0, self.epoch, Header::parse(&batch).unwrap());
        Header { flags, producer_id, producer_epoch, base_sequence, ..header }.write(&mut batch);
        let request = self.server.produce("plain", &[&batch]).with_transactional_id(self.name.clone());
        let reply = self.client.produce(&request, 11).await.remove(0);
        assert_eq!(reply.error_code != 0, reply.base_offset == -1);
        outcome(reply.error_code, reply.base_offset)
    }

    async fn begin(&mut self, base_sequence: i32) {
        assert_eq!(self.add(&[0]).await, [Ok(())]);
        self.send(base_sequence).await.unwrap();
    }

    fn ending(&self, is_commit: bool) -> EndTxnRequest {
        let request = EndTxnRequest::default().with_transactional_id(self.name.clone().unwrap());
        request.with_producer_id(self.id).with_producer_epoch(self.epoch).with_committed(is_commit)
    }

    async fn end(&mut self, is_commit: bool) -> Outcome<()> {
        outcome(self.client.call(&self.ending(is_commit), 4).await.error_code, ())
    }

    async fn add_offsets(&mut self) -> Outcome<()> {
        let request = AddOffsetsToTxnRequest::default().with_transactional_id(self.name.clone().unwrap());
        let request = request.with_producer_id(self.id).with_producer_epoch(self.epoch);
        outcome(self.client.call(&request.with_group_id(GroupId("g".into())), 4).await.error_code, ())
    }

    async fn commit_offset(&mut self, offset: i64) -> Outcome<()> {
        let partitions = vec![TxnOffsetCommitRequestPartition::default().with_committed_offset(offset)];
        let request = TxnOffsetCommitRequest::default()
            .with_transactional_id(self.name.clone().unwrap())
            .with_group_id(GroupId("g".into()))
            .with_producer_id(self.id)
            .with_producer_epoch(self.epoch)
            .with_topics(vec![
                TxnOffsetCommitRequestTopic::default().with_name(name("plain")).with_partitions(partitions),
            ]);
        outcome(self.client.call(&request, 4).await.topics[0].partitions[0].error_code, ())
    }

    async fn stable_offset(&mut self) -> Outcome<i64> {
        let topic = OffsetFetchRequestTopic::default().with_name(name("plain")).with_partition_indexes(vec![0]);
        let request = OffsetFetchRequest::default().with_group_id(GroupId("g".into())).with_require_stable(true);
        let reply = self.client.call(&request.with_topics(Some(vec![topic])), 7).await;
        outcome(reply.topics[0].partitions[0].error_code, reply.topics[0].partitions[0].committed_offset)
    }
}

async fn lookup(client: &mut Client, timestamp: i64, isolation_level: i8) -> i64 {
    let partitions = vec![ListOffsetsPartition::default().with_timestamp(timestamp)];
    let topics = vec![ListOffsetsTopic::default().with_name(name("plain")).with_partitions(partitions)];
    let request = ListOffsetsRequest::default()
        .with_replica_id(BrokerId(-1))
        .with_isolation_level(isolation_level)
        .with_topics(topics);
    client.call(&request, 8).await.topics[0].partitions[0].offset
}

#[tokio::test]
async fn the_last_five_batches_are_known_again_and_sequences_wrap() {
    let server = Server::start().await;
    let mut producer = Producer::start(&server, None).await;
    let sequences = [i32::MAX - 4, i32::MAX - 2, i32::MAX, 1, 3, 5];
    for (sequence, offset) in sequences.into_iter().zip((0..).step_by(2)) {
        assert_eq!(producer.send(sequence).await, Ok(offset));
    }
    assert_eq!(producer.send(sequences[1]).await, Ok(2));
    assert_eq!(producer.send(sequences[0]).await, Err(OutOfOrderSequenceNumber));
    assert_eq!(producer.send(8).await, Err(OutOfOrderSequenceNumber));
    producer.epoch = 1;
    assert_eq!((producer.send(7).await, producer.send(0).await), (Err(OutOfOrderSequenceNumber), Ok(12)));
    producer.epoch = 0;
    assert_eq!((producer.send(7).await, server.end("plain", 0)), (Err(InvalidProducerEpoch), 14));
    assert_ne!(Producer::start(&server, None).await.id, producer.id);
}

#[tokio::test]
async fn a_committed_fetch_waits_for_the_decision_and_lists_what_was_aborted() {
    let server = Server::start().await;
    let (mut one, mut other) = (Producer::start(&server, Some("1")).await, Producer::start(&server, Some("2")).await);
    let (mut consumer, committed) = (server.connect().await, server.fetch("plain", &[0]).with_isolation_level(1));
    let parked = consumer.send(&committed, 12).await;
    one.begin(0).await;
    other.begin(0).await;
    other.end(false).await.unwrap();
    let all = one.client.fetch(&server.fetch("plain", &[0]), 12).await.remove(0);
    assert_eq!((all.last_stable_offset, all.high_watermark), (0, 5));
    for (timestamp, offsets) in [(-1, (0, 5)), (1, (-1, 1)), (-3, (-1, 4))] {
        assert_eq!((lookup(&mut one.client, timestamp, 1).await, lookup(&mut one.client, timestamp, 0).await), offsets);
    }

    one.end(true).await.unwrap();
    let woken = consumer.receive::<FetchRequest>(parked, 12).await.responses.remove(0).partitions.remove(0);
    for data in [woken, consumer.fetch(&committed, 4).await.remove(0)] {
        let aborted: Vec<_> =
            data.aborted_transactions.unwrap().iter().map(|at| (at.producer_id, at.first_offset)).collect();
        assert_eq!((aborted, data.last_stable_offset), (vec![(other.id, 2)], 6));
        assert_eq!(acequia_log::batch::batches(&data.records.unwrap()).count(), 4);
    }
    let later = consumer.fetch(&server.fetch("plain", &[5]).with_isolation_level(1), 12).await.remove(0);
    assert_eq!(later.aborted_transactions, Some(Vec::new()));
}

#[tokio::test]
async fn requests_out_of_turn_get_kafkas_errors() {
    let server = Server::start().await;
    let mut producer = Producer::start(&server, Some("t")).await;
    assert_eq!(producer.end(true).await, Err(InvalidTxnState));
    assert_eq!(producer.add(&[0, 9]).await, [Err(OperationNotAttempted), Err(UnknownTopicOrPartition)]);
    assert_eq!(producer.send(0).await, Err(TransactionAbortable));
    producer.begin(0).await;
    assert_eq!(producer.commit_offset(1).await, Err(TransactionAbortable));
    assert_eq!([producer.end(true).await, producer.end(true).await], [Ok(()), Ok(())]);
    assert_eq!((producer.end(false).await, producer.send(2).await), (Err(InvalidTxnState), Err(TransactionAbortable)));
    assert_eq!([producer.init(0).await, producer.init(900_001).await], [Err(InvalidTransactionTimeout); 2]);
    producer.id.0 += 1;
    assert_eq!((producer.end(true).await, server.end("plain", 0)), (Err(InvalidProducerIdMapping), 3));
}

#[tokio::test]
async fn a_new_producer_aborts_and_fences_the_old_and_a_bump_can_be_retried() {
    let server = Server::start().await;
    let mut old = Producer::start(&server, Some("t")).await;
    old.begin(0).await;
    let mut new = Producer::start(&server, Some("t")).await;
    assert_eq!((new.id, new.epoch, lookup(&mut new.client, -1, 1).await), (old.id, 2, 3));
    assert_eq!((old.send(2).await, old.commit_offset(1).await), (Err(InvalidProducerEpoch), Err(InvalidProducerEpoch)));
    assert_eq!([old.end(true).await, old.add_offsets().await, old.add(&[0]).await[0]], [Err(ProducerFenced); 3]);
    assert_eq!(old.client.call(&old.ending(true), 1).await.error_code, InvalidProducerEpoch.code());
    assert_eq!(old.init(1000).await, Err(ProducerFenced));
    assert_eq!([new.init(1000).await, new.init(1000).await], [Ok((old.id, 3)); 2]);
}

#[tokio::test]
async fn offsets_are_pending_until_their_transaction_ends() {
    let server = Server::start().await;
    let mut producer = Producer::start(&server, Some("t")).await;
    for (offset, is_commit) in [(7, true), (9, false)] {
        assert_eq!([producer.add_offsets().await, producer.commit_offset(offset).await], [Ok(()), Ok(())]);
        assert_eq!(producer.stable_offset().await, Err(UnstableOffsetCommit));
        assert_eq!((producer.end(is_commit).await, producer.stable_offset().await), (Ok(()), Ok(7)));
    }
}

#[tokio::test]
async fn a_late_commit_on_an_older_connection_does_not_end_the_next_transaction() {
    let server = Server::start().await;
    let mut producer = Producer::start(&server, Some("t")).await;
    producer.begin(0).await;
    let mut older = std::mem::replace(&mut producer.client, server.connect().await);
    producer.end(true).await.unwrap();
    producer.begin(2).await;
    older.send(&producer.ending(true), 4).await;
    assert_eq!((older.next_frame().await, lookup(&mut producer.client, -1, 1).await), (None, 3));
}

#[tokio::test]
async fn an_operator_finds_an_open_transaction_and_aborts_all_of_it() {
    let server = Server::start().await;
    let (mut producer, _idle) = (Producer::start(&server, Some("t")).await, Producer::start(&server, Some("u")).await);
    producer.begin(0).await;
    producer.add(&[2]).await;
    let (mut operator, id) = (server.connect().await, producer.name.clone().unwrap());
    let states = ListTransactionsRequest::default().with_state_filters(vec!["Ongoing".into(), "Lost".into()]);
    let listed = operator.call(&states, 2).await;
    assert_eq!((listed.transaction_states.len(), listed.unknown_state_filters), (1, vec!["Lost".into()]));
    let pattern =
        |pattern: &'static str| ListTransactionsRequest::default().with_transactional_id_pattern(Some(pattern.into()));
    assert_eq!(operator.call(&pattern("u|x"), 2).await.transaction_states[0].transaction_state.as_str(), "Empty");
    assert_eq!(operator.call(&pattern("("), 2).await.error_code, InvalidRegularExpression.code());
    let ids = DescribeTransactionsRequest::default().with_transactional_ids(vec![id, TransactionalId("x".into())]);
    let described = operator.call(&ids, 0).await.transaction_states;
    assert_eq!(described[0].topics[0].partitions, [0, 2]);
    assert_eq!(described[1].error_code, TransactionalIdNotFound.code());
    let topics = vec![TopicRequest::default().with_name(name("plain")).with_partition_indexes(vec![0])];
    let mut reply = operator.call(&DescribeProducersRequest::default().with_topics(topics), 0).await;
    let active = reply.topics[0].partitions[0].active_producers.remove(0);
    assert_eq!((active.producer_id, active.last_sequence, active.current_txn_start_offset), (producer.id, 1, 0));

    let topics = vec![WritableTxnMarkerTopic::default().with_name(name("plain")).with_partition_indexes(vec![0])];
    let marker = WritableTxnMarker::default().with_producer_id(producer.id).with_topics(topics);
    for (epoch, is_commit, expected) in
        [(0, true, Err(InvalidRequest)), (5, false, Err(InvalidProducerEpoch)), (0, false, Ok(()))]
    {
        let markers = vec![marker.clone().with_producer_epoch(epoch).with_transaction_result(is_commit)];
        let reply = operator.call(&WriteTxnMarkersRequest::default().with_markers(markers), 1).await;
        assert_eq!(outcome(reply.markers[0].topics[0].partitions[0].error_code, ()), expected);
    }
    assert_eq!((server.end("plain", 0), server.end("plain", 2), producer.end(true).await), (3, 1, Err(ProducerFenced)));
}
