//! DDL that changes a table's rows without events: dropping, truncating or attaching a partition, adding a column with
//! a default, changing a column's type. Such a table is marked stale, and so is copied again.
//!
//! `watch` notices that a table differs from its stored `shape`. A [`Review`] then lets the stream catch up, since the
//! events may account for the difference, and `inquiry` decides.

mod inquiry;
mod shape;
mod watch;

use acequia_sdk::{Result, SourceBatch};

use crate::catalog::{Table, describe_again};
use crate::offsets::{Part, State};
use crate::source::Context;
use inquiry::Inquiry;

pub use shape::{ColumnShape, Horizon, Shape, Trace};
pub use watch::Watch;

fn is_in_doubt(state: &State, table: &Table) -> bool {
    state.shapes.get(table.name()) != Some(&Shape::of(table))
        || state.traces.get(table.name()).is_some_and(|trace| trace.has_orphans(table))
}

/// The tables as they were at one moment.
pub struct Review {
    horizon: Horizon,
    tables: Vec<Table>,
}

impl Review {
    pub async fn begin(context: &Context, tables: &[Table]) -> Result<Self> {
        let horizon = context.catalog.horizon().await?;
        Ok(Self { horizon, tables: describe_again(&context.catalog, tables).await? })
    }

    /// If so, the stream must pass the review's moment before [`Self::conclude`].
    pub fn has_doubts(&self, state: &State) -> bool {
        self.tables.iter().any(|table| is_in_doubt(state, table))
    }

    /// Stores each table's new shape or marks it stale, and says whether all are in line with their topics.
    pub async fn conclude(self, context: &Context) -> Result<bool> {
        let state = context.ledger.state()?;
        let doubted: Vec<_> = self.tables.into_iter().filter(|table| is_in_doubt(&state, table)).collect();
        let latest = describe_again(&context.catalog, &doubted).await?;
        let (mut batch, mut is_in_line) = (SourceBatch::default(), true);
        for table in &doubted {
            let (name, shape) = (table.name(), Shape::of(table));
            // The stream may have passed later DDL too, which leaves the table to the next review.
            if !latest.iter().any(|latest| latest.name() == name && Shape::of(latest) == shape) {
                is_in_line = false;
                continue;
            }
            let cause = match (state.shapes.get(name), state.horizon) {
                (Some(before), Some(since)) => {
                    let trace = &state.traces.get(name).cloned().unwrap_or_default();
                    Inquiry { context, table, before, trace, since, streamed: self.horizon }.find_cause().await?
                }
                _ => Some("its stored shape is missing".to_owned()),
            };
            if let Some(cause) = cause {
                tracing::warn!("{name} needs a new copy, as Postgres sent no events for this: {cause}");
                state.abandon(name, &mut batch);
                is_in_line = false;
            } else {
                Part::Shape(name.clone()).set(&mut batch, &shape);
            }
        }
        if is_in_line {
            Part::Horizon.set(&mut batch, &self.horizon);
        }
        context.ledger.commit(batch).await?;
        Ok(is_in_line)
    }
}
