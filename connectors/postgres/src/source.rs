//! The source's order of work: check, publish, copy what needs copying, then stream.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use acequia_sdk::{CancellationToken, Report, Result, Source, SourceBatch, SourceIo, Task, async_trait};

use crate::catalog::{Catalog, Server, Table, publication, selection, slot};
use crate::connect::{Endpoint, Mode, Session};
use crate::copy::Generation;
use crate::ledger::Ledger;
use crate::offsets::TableOffset;
use crate::position::Lsn;
use crate::stream::Stream;
use crate::{PostgresSourceConfig, origin};

/// How often a stream's tables are checked for being replaced. The check also fails once the server shuts down, which
/// ends a stream that backpressure keeps from confirming, and which the shutdown would otherwise wait for.
const WATCH_PERIOD: Duration = Duration::from_secs(5);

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
                if !context.uncopied(&published.tables)?.is_empty() {
                    continue;
                }
            }
            if context.stream(&published, until, "streaming", &stop).await? {
                break;
            }
        }
        Ok(())
    }
}

async fn unless_stopped<T>(stop: &CancellationToken, work: impl Future<Output = Result<T>>) -> Result<Option<T>> {
    stop.run_until_cancelled(work).await.transpose()
}

impl PostgresSource {
    async fn connect(self, ledger: Ledger) -> Result<Context> {
        let Self { config, task } = self;
        let password = config.password.as_ref().map(|password| password.expose());
        let endpoint = Endpoint::new(config.url.expose(), password, &format!("{} {}", task.cluster, task.connector))?;
        // Our own session checks certificates more strictly than sqlx, so it is the first to present the password.
        Session::open(&endpoint, Mode::Sql, 0).await?.close().await;
        let catalog = Catalog::open(&endpoint).await?;
        let server = catalog.server().await?;
        Ok(Context { config, task, endpoint, catalog, server, ledger: Arc::new(ledger) })
    }
}

impl Context {
    /// Brings the publications and the slot in line with the config, and takes a snapshot if a table needs one.
    async fn prepare(&self) -> Result<(Published, Option<Generation>)> {
        self.ledger.settle().await?;
        let mut session = Session::open(&self.endpoint, Mode::Replication, 0).await?;
        let mut tables = selection::select(&self.catalog, &self.config, &self.server).await?;
        let (origin, has_slot) = origin::claim(self, &mut session).await?;
        let has_position = self.ledger.state()?.position.is_some();
        let publications = publication::ensure(&self.catalog, &self.server, &origin, has_position, &mut tables).await?;
        self.task.step("postgres: tables published")?;
        self.abandon_interrupted(&tables).await?;

        let uncopied = self.uncopied(&tables)?;
        let mut generation = None;
        if !uncopied.is_empty() {
            // Creating a slot waits for running writers, so none that began before a table was published is missed.
            let snapshot = slot::create(&self.catalog, &mut session, (!has_slot).then_some(&origin.slot)).await?;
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

    fn uncopied<'a>(&self, tables: &'a [Table]) -> Result<Vec<&'a Table>> {
        let offsets = self.ledger.state()?.tables;
        Ok(tables.iter().filter(|t| !matches!(offsets.get(t.name()), Some(TableOffset::Streaming { .. }))).collect())
    }

    async fn copy(&self, published: &Published, generation: Generation, stop: &CancellationToken) -> Result<()> {
        let has_position = self.ledger.state()?.position.is_some();
        if has_position && !self.stream(published, Some(generation.lsn), "catching up", stop).await? {
            return Ok(());
        }
        self.task.report(Report::Phase("copying"));
        unless_stopped(stop, generation.run(self)).await.map(drop)
    }

    /// Streams up to `until`, and says whether it got there before a stop or a change that calls for a new copy.
    async fn stream(
        &self,
        published: &Published,
        until: Option<Lsn>,
        phase: &'static str,
        stop: &CancellationToken,
    ) -> Result<bool> {
        let Some(stream) = unless_stopped(stop, Stream::open(self, published, until)).await? else { return Ok(false) };
        self.task.report(Report::Phase(phase));
        let interrupt = stop.child_token();
        let run = async {
            let _ends_watch = interrupt.drop_guard_ref();
            stream.run(&interrupt).await.map(|()| !interrupt.is_cancelled())
        };
        let watch = async {
            while interrupt.run_until_cancelled(tokio::time::sleep(WATCH_PERIOD)).await.is_some() {
                let displaced = publication::find_displaced(&self.catalog, &published.tables);
                if let Some(table) = unless_stopped(stop, displaced).await?.flatten() {
                    tracing::info!("{table} has been replaced or taken out of the publication");
                    interrupt.cancel();
                }
            }
            Ok(())
        };
        Ok(tokio::try_join!(run, watch)?.0)
    }
}
