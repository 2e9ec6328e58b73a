//! Keeps an eye on the catalog while the source works. Tables are described only when a checksum has changed.

use std::convert::Infallible;
use std::time::Duration;

use acequia_sdk::{Result, SourceBatch};

use super::{Shape, Trace, is_in_doubt};
use crate::catalog::{Table, checksum, describe_again, identity, publication};
use crate::offsets::Part;
use crate::source::Context;

pub struct Watch<'a> {
    context: &'a Context,
    tables: &'a [Table],
    checksum: Option<String>,
}

impl<'a> Watch<'a> {
    /// The time between looks. A look also fails once the server shuts down, which ends a stream that backpressure
    /// keeps from confirming, and which the shutdown would otherwise wait for.
    pub const PERIOD: Duration = Duration::from_secs(2);

    pub fn new(context: &'a Context, tables: &'a [Table]) -> Self {
        Self { context, tables, checksum: None }
    }

    /// Does `work`, unless a table loses its replica identity meanwhile.
    pub async fn guard<T>(mut self, work: impl Future<Output = Result<T>>) -> Result<T> {
        tokio::select! {
            done = work => done,
            Err(error) = self.until_unsafe() => Err(error),
        }
    }

    async fn until_unsafe(&mut self) -> Result<Infallible> {
        loop {
            tokio::time::sleep(Self::PERIOD).await;
            self.altered().await?;
        }
    }

    /// Describes the tables if any has been altered since the last look. Fails if one has lost its replica identity.
    async fn altered(&mut self) -> Result<Option<Vec<Table>>> {
        let Context { catalog, server, ledger, .. } = self.context;
        let checksum = Some(checksum(catalog, self.tables).await?);
        if checksum == self.checksum {
            return Ok(None);
        }
        self.checksum = checksum;
        let tables = describe_again(catalog, self.tables).await?;
        if let Err(error) = tables.iter().try_for_each(|table| identity::check(table, server)) {
            publication::withdraw_unsafe(catalog, server, ledger.state()?.origin.as_ref()).await?;
            return Err(error);
        }
        Ok(Some(tables))
    }

    /// Whether the stream no longer carries one of the tables.
    async fn has_displaced(&self) -> Result<bool> {
        let displaced = publication::find_displaced(&self.context.catalog, self.tables).await?;
        if let Some(table) = &displaced {
            tracing::info!("{table} has been replaced or taken out of the publication");
        }
        Ok(displaced.is_some())
    }

    /// Whether the stream should stop. With `checks_shapes`, that includes DDL which calls for a review.
    pub async fn look(&mut self, checks_shapes: bool) -> Result<bool> {
        let Context { catalog, ledger, .. } = self.context;
        let horizon = catalog.horizon().await?;
        let altered = self.altered().await?;
        if self.has_displaced().await? {
            return Ok(true);
        }
        if !checks_shapes {
            return Ok(false);
        }
        let mut batch = SourceBatch::default();
        if let Some(tables) = altered {
            let state = ledger.state()?;
            for table in tables.iter().filter(|table| is_in_doubt(&state, table)) {
                // A new file under the same columns is harmless where each truncate has its event.
                let (before, shape) = (state.shapes.get(table.name()), Shape::of(table));
                if table.is_partitioned() || !before.is_some_and(|before| before.has_columns_of(&shape)) {
                    return Ok(true);
                }
                Part::Shape(table.name().clone()).set(&mut batch, &shape);
            }
        }
        // A partition that came and went between two looks shows only in the stream.
        for table in self.tables.iter().filter(|table| table.is_partitioned()) {
            let trace: Option<Trace> = ledger.offset(&Part::Trace(table.name().clone()))?;
            if trace.is_some_and(|trace| trace.has_orphans(table)) {
                return Ok(true);
            }
        }
        Part::Horizon.set(&mut batch, &horizon);
        ledger.enclose(batch);
        Ok(false)
    }
}
