//! One replication session: reads changes, sends batches, and confirms to the slot what is durable.

mod changes;
mod pace;

use std::collections::VecDeque;
use std::future::ready;
use std::time::Duration;

use acequia_sdk::{CancellationToken, Commits, Error, ErrorKind, Permit, Result, Ticket};
use postgres_protocol::escape::escape_identifier;
use tokio::time::{MissedTickBehavior, interval, sleep, timeout};

use crate::catalog::{Table, Types, slot};
use crate::connect::{Failure, Mode, Route, Session};
use crate::decode::pgoutput::{Relation, status_update};
use crate::event::{Layout, now_ms};
use crate::position::{Cursor, Lsn, Position};
use crate::source::{Context, Published};
use changes::{Changes, Need};
use pace::Pace;

/// How often the slot hears of progress. Records never wait for this.
const TICK: Duration = Duration::from_secs(1);

/// How often, with no changes, the server hears from us and its position is checkpointed.
const IDLE_TICKS: u32 = 5;

/// Above `wal_sender_timeout`, within half of which even a busy server speaks.
const SILENCE_MAX_TICKS: u32 = 90;

/// How long a stop waits for the batches on their way to disk, to confirm them too.
const STOP_WAIT: Duration = Duration::from_secs(2);

pub struct Stream<'a> {
    context: &'a Context,
    session: Session,
    changes: Changes<'a>,
    types: Types,
    pace: Pace,
    commits: Commits,
    in_flight: VecDeque<(Ticket, Lsn)>,
    /// The position in the last batch sent, the last that is durable, and the last that the server knows of.
    sent: Position,
    durable: Lsn,
    confirmed: Lsn,
    /// The position is to be stored even though there are no records.
    wants_checkpoint: bool,
    /// The server has asked for a reply, as it does until all is confirmed when it shuts down.
    owes_reply: bool,
    ticks: u32,
    silent_ticks: u32,
}

impl<'a> Stream<'a> {
    /// Starts from the stored position, for transactions that commit below `until`.
    pub async fn open(context: &'a Context, published: &'a Published, until: Option<Lsn>) -> Result<Self> {
        let state = context.ledger.state()?;
        let position = state.position.expect("a position is stored before any stream starts");
        let name = &published.slot;
        let mut session = Session::open(&context.endpoint, Mode::Replication, context.task.record_max_bytes).await?;
        let publications: Vec<_> = published.publications.iter().map(|name| escape_identifier(name)).collect();
        // The grammar of replication commands has only standard strings, where a backslash is itself.
        let options = format!("proto_version '1', publication_names '{}'", publications.join(",").replace('\'', "''"));
        slot::find_released(&context.catalog, name).await?;
        let started =
            session.query(&format!("START_REPLICATION SLOT \"{name}\" LOGICAL {} ({options})", position.lsn)).await;
        // Now that we hold the slot, nobody can move it after this check.
        slot::check_continues(slot::find(&context.catalog, name).await?.as_ref(), name, position)?;
        started?;
        Ok(Self {
            context,
            session,
            changes: Changes::new(Cursor::new(position, until), &published.tables, &state),
            types: Types::default(),
            pace: Pace::new(),
            commits: context.ledger.commits.clone(),
            in_flight: VecDeque::new(),
            sent: position,
            durable: position.lsn,
            confirmed: Lsn::default(),
            wants_checkpoint: false,
            owes_reply: false,
            ticks: 0,
            silent_ticks: 0,
        })
    }

    /// Runs up to the end position, or until `stop`, and then confirms what is durable.
    pub async fn run(mut self, stop: &CancellationToken) -> Result<()> {
        match stop.run_until_cancelled(self.pump()).await {
            Some(Err(error)) if error.kind() == ErrorKind::BadRecord => {
                // What came before the bad record is good.
                if let Some(permit) = stop.run_until_cancelled(self.context.ledger.out.reserve(0)).await {
                    self.send(permit)?;
                }
                return Err(error);
            }
            Some(ended) => ended?,
            None => {}
        }
        if let (Some(&(_, lsn)), Ok(Ok(()))) =
            (self.in_flight.back(), timeout(STOP_WAIT, self.context.ledger.settle()).await)
        {
            self.durable = lsn;
        }
        self.context.task.step("postgres: stream ended")?;
        // The checkpoint is the authority, so a confirmation that does not arrive costs only retained WAL.
        if let Ok(Ok(())) = timeout(STOP_WAIT, self.confirm(false)).await {
            self.session.close().await;
        }
        Ok(())
    }

    async fn pump(&mut self) -> Result<()> {
        let mut tick = interval(TICK);
        tick.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let out = &self.context.ledger.out;
        loop {
            self.decode().await?;
            let is_finished = self.changes.cursor.is_finished();
            let has_moved = self.changes.cursor.covered() > self.sent;
            if is_finished && !has_moved && self.in_flight.is_empty() {
                return Ok(());
            }
            let is_due = has_moved && (self.changes.is_ripe() || self.wants_checkpoint || is_finished);
            let is_reading = self.changes.wants_more();
            let is_lazy =
                is_reading && self.session.route != Route::UnixSocket && self.pace.is_lazy(self.changes.lag_ms);
            tokio::select! {
                biased; // What has arrived is read before sending, so batches grow under load without a timer.
                ticket = self.commits.next(), if !self.in_flight.is_empty() => self.on_commit(ticket?).await?,
                _ = tick.tick() => self.on_tick(is_reading).await?,
                size_bytes = self.session.fill(), if is_reading => {
                    self.pace.note_read(size_bytes?);
                    self.silent_ticks = 0;
                }
                permit = out.reserve(self.changes.events.batch().size_bytes()), if is_due => self.send(permit)?,
                () = ready(()), if is_lazy => sleep(self.pace.next_pause()).await,
            }
        }
    }

    /// Turns the messages that have arrived into events, until the batch is full.
    async fn decode(&mut self) -> Result<()> {
        self.changes.events.seen_ms = now_ms();
        while self.changes.wants_more() {
            let Some(frame) = self.session.buffered().map_err(classify)? else { break };
            let need = match frame.tag {
                b'd' => self.changes.accept(&frame)?,
                b'c' | b'C' => {
                    return Err(Error::transient("Postgres ended the stream, as it does when it shuts down"));
                }
                _ => Need::Nothing,
            };
            match need {
                Need::Nothing => {}
                Need::Layout(table, relation) => {
                    let layout = self.layout(table, &relation).await?;
                    self.changes.set_layout(&relation, layout);
                }
                Need::Reply => self.on_reply_request().await?,
            }
        }
        Ok(())
    }

    async fn layout(&mut self, table: &Table, relation: &Relation) -> Result<Layout> {
        let Context { catalog, task, server, .. } = self.context;
        let columns = self.types.columns(catalog, &relation.columns).await?;
        let key = table.key_among(&relation.columns, relation.has_full_identity);
        Ok(Layout::new(task, &server.database, table.name(), columns, key))
    }

    fn send(&mut self, permit: Permit<'_>) -> Result<()> {
        let (batch, position) = self.changes.take();
        self.in_flight.push_back((self.context.ledger.send(permit, batch), position.lsn));
        (self.sent, self.wants_checkpoint) = (position, false);
        self.context.task.step("postgres: changes sent")
    }

    async fn on_commit(&mut self, ticket: Ticket) -> Result<()> {
        while let Some((_, lsn)) = self.in_flight.pop_front_if(|(sent, _)| *sent <= ticket) {
            self.durable = lsn;
        }
        self.context.task.step("postgres: changes durable")?;
        if self.owes_reply {
            self.confirm(false).await?;
        }
        Ok(())
    }

    /// A position is checkpointed before it is confirmed, or the slot would seem to have been advanced by another.
    async fn on_reply_request(&mut self) -> Result<()> {
        self.wants_checkpoint = self.changes.cursor.covered() > self.sent;
        self.owes_reply = self.wants_checkpoint || !self.in_flight.is_empty();
        if self.owes_reply { Ok(()) } else { self.confirm(false).await }
    }

    async fn on_tick(&mut self, is_reading: bool) -> Result<()> {
        self.ticks = self.ticks.wrapping_add(1);
        self.silent_ticks = if is_reading { self.silent_ticks + 1 } else { 0 };
        if self.silent_ticks > SILENCE_MAX_TICKS {
            return Err(Failure::Link(format!("nothing has arrived for {:?}", TICK * SILENCE_MAX_TICKS)).into());
        }
        let is_idle_tick = self.ticks.is_multiple_of(IDLE_TICKS);
        self.wants_checkpoint |= is_idle_tick && self.changes.cursor.covered() > self.sent;
        if is_idle_tick || self.durable > self.confirmed {
            self.confirm(self.silent_ticks >= IDLE_TICKS).await?;
        }
        Ok(())
    }

    async fn confirm(&mut self, wants_reply: bool) -> Result<()> {
        (self.confirmed, self.owes_reply) = (self.durable, false);
        Ok(self.session.send_copy_data(&status_update(self.durable, now_ms(), wants_reply)).await?)
    }
}

/// Decoding looks a publication up as of each change, so it fails for good on one that was made after that.
#[cold]
fn classify(failure: Failure) -> Error {
    match failure {
        Failure::Server { code, message } if code == "42704" => slot::gap(&format!("as of the next change, {message}")),
        other => other.into(),
    }
}
