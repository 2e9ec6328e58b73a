//! Turns a client's message into a commit for the real writer, and the commit's outcome into an answer.

use acequia_log::batch::{BatchWriter, Compression, Header};
use acequia_sdk::Offset;
use tokio::sync::oneshot::{self, Sender};

use super::client::{Message, Step, transactional_id};
use super::ledger::{KEYS, Ledger, PARTITIONS, name};
use crate::membership::{self, Caller, Committed, Driver};
use crate::op::{Commit, Op};
use crate::partition::PartitionId;
use crate::store::Store;
use crate::transactions::Request;
use crate::{Claim, Identity, ProducerError, Stored};

pub const TIMEOUT_MS: i32 = 25_000;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Reply {
    Producer(Identity),
    Stored(Offset),
    Done,
}

/// To be called once the commit has succeeded.
pub type Collect = Box<dyn FnOnce() -> Result<Reply, ProducerError>>;

pub fn ask<T: 'static>(
    ops: Vec<Op>,
    request: impl FnOnce(Sender<Result<T, ProducerError>>) -> Request,
    reply: fn(T) -> Result<Reply, ProducerError>,
) -> (Commit, Collect) {
    let (answer, mut receiver) = oneshot::channel();
    (request(answer).commit(ops), Box::new(move || receiver.try_recv().unwrap().and_then(reply)))
}

pub fn translate(store: &Store, ledger: &Ledger, message: &Message) -> (Commit, Collect) {
    let Message { client, session, producer, step } = message.clone();
    let (id, locate) = (transactional_id(client), |index| store.locate(&name(index)).unwrap().1.id());
    let claim =
        || Claim { transactional_id: id.clone().unwrap(), producer: producer.unwrap(), session: session.clone() };
    let produce = |partition: PartitionId, mut batch: Vec<u8>, base_sequence| {
        let (Identity { id: producer_id, epoch: producer_epoch }, header) = (producer.unwrap(), Header::parse(&batch));
        let flags = if id.is_some() { Header::TRANSACTIONAL } else { 0 };
        Header { flags, producer_id, producer_epoch, base_sequence, ..header.unwrap() }.write(&mut batch);
        let request = |answer| Request::Produce { session: session.clone(), answer };
        let reply = |mut all: Vec<Result<Stored, _>>| Ok(Reply::Stored(all.remove(0)?.offset));
        ask(vec![Op::append(partition, batch)], request, reply)
    };
    let offsets = store.topic(membership::TOPIC).unwrap().partitions[0].id();
    match step {
        Step::Init => {
            let transactional = id.clone().map(|id| (id, TIMEOUT_MS));
            ask(
                Vec::new(),
                |answer| Request::Init { transactional, current: None, answer },
                |new| Ok(Reply::Producer(new)),
            )
        }
        Step::Add => {
            let partitions = (0..PARTITIONS.len()).map(locate).chain([offsets]).collect();
            ask(Vec::new(), |answer| Request::Add { claim: claim(), partitions, answer }, |()| Ok(Reply::Done))
        }
        Step::Send { record, sequence } => {
            let mut batch = BatchWriter::default();
            batch.push(store.clock.now_ms(), Some(&[(record % KEYS) as u8]), Some(&record.to_be_bytes()));
            produce(locate(ledger.records[record].partition), batch.seal(Compression::None), sequence)
        }
        Step::Offsets { transaction } => {
            produce(offsets, offsets_batch(store, id.as_deref().unwrap(), transaction), -1)
        }
        Step::End { is_commit, .. } => {
            ask(Vec::new(), |answer| Request::End { claim: claim(), is_commit, answer }, |()| Ok(Reply::Done))
        }
    }
}

fn offsets_batch(store: &Store, group: &str, next: usize) -> Vec<u8> {
    let caller = Caller { group, member_id: "", instance_id: None, generation: -1 };
    let committed = Committed { next: Offset(next as i64), leader_epoch: -1, metadata: String::new() };
    let write = Driver::with(store, |coordinator, now| {
        let write = coordinator.stage(caller, [(name(0), committed)].into(), now).unwrap();
        coordinator.handle_written(&write.ticket, Ok(()), now);
        write
    });
    write.commit(store).ops[0].batch().to_vec()
}
