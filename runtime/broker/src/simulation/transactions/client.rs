//! Producers that behave as Kafka's do: each sends a request again, on a new connection if need be, until it is answered.

use std::collections::VecDeque;
use std::sync::Arc;

use fastrand::Rng;

use super::ledger::{Ledger, PARTITIONS};
use crate::{Identity, ProducerError, Session};

#[derive(Clone, Debug, PartialEq)]
pub enum Step {
    Init,
    /// The group's partition too.
    Add,
    /// One record, whose value is its number in the ledger.
    Send {
        record: usize,
        sequence: i32,
    },
    Offsets {
        transaction: usize,
    },
    End {
        transaction: usize,
        is_commit: bool,
    },
}

#[derive(Clone)]
pub struct Message {
    pub client: usize,
    pub session: Arc<Session>,
    pub producer: Option<Identity>,
    pub step: Step,
}

pub struct Client {
    index: usize,
    session: Arc<Session>,
    producer: Option<Identity>,
    sequences: [i32; PARTITIONS.len()],
    steps: VecDeque<Step>,
    unanswered: usize,
}

/// Which is also its group. Client 0 is idempotent and has none.
pub fn transactional_id(client: usize) -> Option<Arc<str>> {
    (client > 0).then(|| format!("client-{client}").into())
}

impl Client {
    pub fn new(index: usize) -> Self {
        let steps = [Step::Init].into();
        Self { index, session: Session::new(0), producer: None, sequences: Default::default(), steps, unanswered: 0 }
    }

    /// What it has sent may still arrive.
    pub fn reconnect(&mut self, connection: u64) {
        (self.session, self.unanswered) = (Session::new(connection), 0);
    }

    /// Leaves its transaction to the next instance, or to the timeout.
    pub fn restart(&mut self, connection: u64) {
        *self = Self::new(self.index);
        self.reconnect(connection);
    }

    pub fn send(&mut self, ledger: &mut Ledger, random: &mut Rng) -> Vec<Message> {
        if self.unanswered > 0 {
            return Vec::new();
        }
        if self.steps.is_empty() {
            self.plan(ledger, random);
        }
        let sends = self.steps.iter().take_while(|step| matches!(step, Step::Send { .. })).count();
        self.unanswered = sends.max(1);
        let (client, session, producer) = (self.index, &self.session, self.producer);
        let steps = self.steps.iter().take(self.unanswered).cloned();
        steps.map(|step| Message { client, session: session.clone(), producer, step }).collect()
    }

    fn plan(&mut self, ledger: &mut Ledger, random: &mut Rng) {
        let transaction = (self.index > 0).then(|| ledger.begin(self.index));
        self.steps.extend(transaction.map(|_| Step::Add));
        // Every transaction writes to the first partition, which is never cleaned and so shows what became of it.
        for partition in [0, random.usize(..PARTITIONS.len()), PARTITIONS.len() - 1] {
            let record = ledger.add_record(self.index, partition, transaction);
            self.steps.push_back(Step::Send { record, sequence: self.sequences[partition] });
            self.sequences[partition] += 1;
        }
        if let Some(transaction) = transaction {
            self.steps
                .extend([Step::Offsets { transaction }, Step::End { transaction, is_commit: random.u8(..3) > 0 }]);
        }
    }

    /// Whether it is still on the message's connection.
    pub fn uses(&self, message: &Message) -> bool {
        Arc::ptr_eq(&message.session, &self.session)
    }

    /// Says whether the client has to restart. An answer to `Init` has the new producer.
    pub fn receive(&mut self, message: &Message, answer: &Result<Option<Identity>, ProducerError>) -> bool {
        if !self.uses(message) {
            return false;
        }
        self.unanswered -= 1;
        match answer {
            Ok(producer) => {
                self.producer = producer.or(self.producer);
                self.steps.retain(|step| *step != message.step);
            }
            Err(ProducerError::Storage(_)) => {}
            Err(ProducerError::OutOfOrder { .. }) if self.steps.front() != Some(&message.step) => {}
            Err(ProducerError::Fenced) => return true,
            Err(error) => panic!("a client that keeps to the protocol is refused {:?}: {error}", message.step),
        }
        false
    }
}
