//! The source's order of work: check, publish, copy what needs copying, then stream.

use std::collections::BTreeMap;
use std::sync::Arc;

use acequia_sdk::{CancellationToken, Report, Result, Source, SourceBatch, SourceIo, Task, async_trait};

use crate::catalog::{Catalog, Server, Table, identity, publication, selection, slot};
use crate::connect::{Endpoint, Mode, Session};
use crate::copy::Generation;
use crate::drift::{Review, Watch};
use crate::ledger::Ledger;
use crate::names::TableName;
use crate::offsets::{State, TableOffset};
use crate::position::Lsn;
use crate::stream::Stream;
use crate::{PostgresSourceConfig, origin};

pub struct PostgresSource {
    pub config: PostgresSourceConfig,
    pub task: Task,
}

/// What all parts of a running source share.
pub struct Context {
    pub config: PostgresSourceConfig,
    pub task: Task,
    pub endpoint: Endpoint,
    pub catalog: Catalog,
    pub server: Server,
    pub ledger: Arc<Ledger>,
}

/// What a stream reads.
pub struct Published {
    pub slot: String,
    pub publications: Vec<String>,
    pub tables: Vec<Table>,
}

/// Why a stream runs.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Purpose {
    Capture,
    /// To reach the snapshot of a copy.
    Copy,
    /// To reach the moment of a [`Review`].
    Review,
}

#[async_trait]
impl Source for PostgresSource {
    async fn run(self: Box<Self>, io: SourceIo) -> Result<()> {
        let SourceIo { offsets, out, commits, stop, once } = io;
        let connect = async {
            let context = self.connect(Ledger::new(offsets, out, commits)).await?;
            let until = if once { Some(context.catalog.end_of_wal().await?) } else { None };
            Ok((context, until))
        };
        let Some((context, until)) = unless_stopped(&stop, connect).await? else { return Ok(()) };
        while let Some((published, generation)) = unless_stopped(&stop, context.prepare()).await? {
            if let Some(generation) = generation {
                context.copy(&published, generation, &stop).await?;
                if !uncopied(&context.ledger.state()?.tables, &published.tables).is_empty() {
                    continue;
                }
            }
            let has_arrived = context.stream(&published, until, Purpose::Capture, &stop).await?;
            if context.review(&published, &stop).await? && has_arrived {
                break;
            }
        }
        Ok(())
    }
}

async fn unless_stopped<T>(stop: &CancellationToken, work: impl Future<Output = Result<T>>) -> Result<Option<T>> {
    stop.run_until_cancelled(work).await.transpose()
}

fn uncopied<'a>(offsets: &BTreeMap<TableName, TableOffset>, tables: &'a [Table]) -> Vec<&'a Table> {
    tables.iter().filter(|table| !matches!(offsets.get(table.name()), Some(TableOffset::Streaming { .. }))).collect()
}

impl PostgresSource {
    async fn connect(self, ledger: Ledger) -> Result<Context> {
        let Self { config, task } = self;
        let password = config.password.as_ref().map(|password| password.expose());
        let mut endpoint =
            Endpoint::new(config.url.expose(), password, &format!("{} {}", task.cluster, task.connector))?;
        let catalog = Catalog::open(&mut endpoint).await?;
        let server = catalog.server().await?;
        Ok(Context { config, task, endpoint, catalog, server, ledger: Arc::new(ledger) })
    }
}

impl Context {
    /// Brings the publications and the slot in line with the config, and takes a snapshot if a table needs one.
    async fn prepare(&self) -> Result<(Published, Option<Generation>)> {
        self.ledger.settle().await?;
        let State { origin, tables: offsets, .. } = self.ledger.state()?;
        // This comes first, so that no other failure leaves the application unable to write.
        publication::withdraw_unsafe(&self.catalog, &self.server, origin.as_ref()).await?;
        let mut session = Session::open(&self.endpoint, Mode::Replication, 0).await?;
        let mut tables = selection::select(&self.catalog, &self.config, &self.server).await?;
        self.check_privileges(&uncopied(&offsets, &tables))?;
        let (origin, has_slot) = origin::claim(self, &mut session).await?;
        let has_position = self.ledger.state()?.position.is_some();
        let publications = publication::ensure(&self.catalog, &self.server, &origin, has_position, &mut tables).await?;
        self.task.step("postgres: tables published")?;
        self.abandon_interrupted(&tables).await?;

        let uncopied = uncopied(&self.ledger.state()?.tables, &tables);
        self.check_privileges(&uncopied)?;
        let mut generation = None;
        if !uncopied.is_empty() {
            // Creating a slot waits for running writers, so none that began before a table was published is missed.
            let creation = slot::create(&self.catalog, &mut session, (!has_slot).then_some(&origin.slot));
            let snapshot = Watch::new(self, &tables).guard(creation).await?;
            self.task.step("postgres: snapshot taken")?;
            generation = Some(Generation::open(self, &snapshot, &uncopied).await?);
        }
        session.close().await;
        Ok((Published { slot: origin.slot, publications, tables }, generation))
    }

    /// Marks as stale each table whose changes the stream has not carried, or will not carry, without a break.
    async fn abandon_interrupted(&self, tables: &[Table]) -> Result<()> {
        let state = self.ledger.state()?;
        let captures: BTreeMap<_, _> = tables.iter().map(|table| (table.name(), &table.capture)).collect();
        let mut batch = SourceBatch::default();
        for (name, offset) in &state.tables {
            if let TableOffset::Copying { capture, .. } | TableOffset::Streaming { capture } = offset
                && captures.get(name) != Some(&capture)
            {
                state.abandon(name, &mut batch);
            }
        }
        self.ledger.commit(batch).await
    }

    fn check_privileges(&self, tables: &[&Table]) -> Result<()> {
        tables
            .iter()
            .flat_map(|table| &table.leaves)
            .try_for_each(|leaf| identity::check_privileges(leaf, &self.server))
    }

    async fn copy(&self, published: &Published, generation: Generation, stop: &CancellationToken) -> Result<()> {
        let has_position = self.ledger.state()?.position.is_some();
        if has_position && !self.stream(published, Some(generation.lsn), Purpose::Copy, stop).await? {
            return Ok(());
        }
        self.task.report(Report::Phase("copying"));
        unless_stopped(stop, Watch::new(self, &published.tables).guard(generation.run(self))).await.map(drop)
    }

    /// Marks as stale the tables whose rows DDL has changed, and says whether all are known to be in line.
    async fn review(&self, published: &Published, stop: &CancellationToken) -> Result<bool> {
        let Some(review) = unless_stopped(stop, Review::begin(self, &published.tables)).await? else {
            return Ok(false);
        };
        if review.has_doubts(&self.ledger.state()?) {
            let Some(end) = unless_stopped(stop, self.catalog.end_of_wal()).await? else { return Ok(false) };
            if !self.stream(published, Some(end), Purpose::Review, stop).await? {
                return Ok(false);
            }
        }
        Ok(unless_stopped(stop, review.conclude(self)).await? == Some(true))
    }

    /// Streams up to `until`, and says whether it got there before a stop or a change that calls for a new copy.
    async fn stream(
        &self,
        published: &Published,
        until: Option<Lsn>,
        purpose: Purpose,
        stop: &CancellationToken,
    ) -> Result<bool> {
        let Some(stream) = unless_stopped(stop, Stream::open(self, published, until)).await? else { return Ok(false) };
        self.task.report(Report::Phase(if purpose == Purpose::Copy { "catching up" } else { "streaming" }));
        let interrupt = stop.child_token();
        let run = async {
            let _ends_watch = interrupt.drop_guard_ref();
            stream.run(&interrupt).await.map(|()| !interrupt.is_cancelled())
        };
        let watch = async {
            let mut watch = Watch::new(self, &published.tables);
            while interrupt.run_until_cancelled(tokio::time::sleep(Watch::PERIOD)).await.is_some() {
                if unless_stopped(stop, watch.look(purpose == Purpose::Capture)).await? == Some(true) {
                    interrupt.cancel();
                }
            }
            Ok(())
        };
        Ok(tokio::try_join!(run, watch)?.0)
    }
}
