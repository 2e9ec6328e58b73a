//! Settles which slot the connector reads, and that the stored offsets are about this database and that slot.

use acequia_sdk::{Error, Result, SourceBatch};

use crate::catalog::publication;
use crate::catalog::slot::{self, gap};
use crate::connect::{Session, malformed};
use crate::names::default_slot;
use crate::offsets::{Origin, Part, State};
use crate::position::{Lsn, Position};
use crate::source::Context;

/// Stores the origin, if it is new. Gives it, and whether its slot exists.
pub async fn claim(context: &Context, session: &mut Session) -> Result<(Origin, bool)> {
    let Context { config, task, catalog, ledger, .. } = context;
    let identity = session.query("IDENTIFY_SYSTEM").await?;
    let [system_id, _timeline, wal_end, ..] = &identity[..] else { return Err(malformed("answer to IDENTIFY_SYSTEM")) };
    let name = config.slot.clone().unwrap_or_else(|| default_slot(&task.cluster, &task.connector));
    let origin = Origin {
        system_id: system_id.clone(),
        database_oid: context.server.database_oid,
        publication: config.publication.clone().unwrap_or_else(|| name.clone()),
        slot: name.clone(),
    };
    let state = ledger.state()?;
    let slot = slot::find_released(catalog, &name).await?;
    match (&state.origin, state.position) {
        (Some(stored), Some(position)) if stored.slot == name => {
            check_same(stored, &origin, position, wal_end.parse()?)?;
            slot::check_continues(slot.as_ref(), &name, position)?;
        }
        (Some(stored), None) if *stored == origin => {}
        _ => {
            if let Some(slot) = &slot {
                check_claimable(context, &state, &origin, slot)?;
            }
            begin_anew(context, &state, &origin).await?;
        }
    }
    slot.as_ref().map_or(Ok(()), slot::Slot::check_usable)?;
    Ok((origin, slot.is_some()))
}

fn check_same(stored: &Origin, found: &Origin, position: Position, wal_end: Lsn) -> Result<()> {
    if stored.system_id != found.system_id {
        let (stored, found) = (&stored.system_id, &found.system_id);
        Err(gap(&format!("this is another server, with system identifier {found} in place of {stored}")))
    } else if stored.database_oid != found.database_oid {
        Err(gap("this is another database than the one read so far, or it has been recreated"))
    } else if wal_end < position.lsn {
        Err(gap(&format!("the server's WAL ends at {wal_end}, before {}, as after a restore", position.lsn)))
    } else if stored.publication != found.publication {
        let (stored, found) = (&stored.publication, &found.publication);
        Err(gap(&format!("the slot has been read through publication {stored}, and `publication` now says {found}")))
    } else {
        Ok(())
    }
}

fn check_claimable(context: &Context, state: &State, origin: &Origin, slot: &slot::Slot) -> Result<()> {
    let name = &origin.slot;
    if state.origin.as_ref().is_some_and(|stored| stored.slot == *name && stored.system_id == origin.system_id) {
        Ok(())
    } else if context.config.slot.is_none() {
        let cause = format!("replication slot {name} exists, but this connector has no record of it");
        Err(Error::needs_operator(cause).hint(format!(
            "if another Acequia uses it, rename this connector or set `slot` to a new name; \
             if it is left over, run `SELECT pg_drop_replication_slot('{name}')`"
        )))
    } else if let Some(pid) = slot.active_pid {
        Err(Error::needs_operator(format!("replication slot {name} is in use by another reader, server process {pid}"))
            .hint("stop that reader, or set `slot` to a new name"))
    } else {
        slot.check_usable()
    }
}

/// Stores the intent to use a slot before it is created, so that after a crash the slot is known to be ours.
async fn begin_anew(context: &Context, state: &State, origin: &Origin) -> Result<()> {
    if let Some(old) = state.origin.as_ref().filter(|old| old.system_id == origin.system_id) {
        let name = &old.slot;
        if *name != origin.slot && slot::find(&context.catalog, name).await?.is_some() {
            return Err(Error::needs_operator(format!("`slot` has changed, and the old slot {name} still exists"))
                .hint(format!(
                    "change it back or, to copy every table again, run `SELECT pg_drop_replication_slot('{name}')`"
                )));
        }
        publication::release(&context.catalog, old).await?;
    }
    let mut batch = SourceBatch::default();
    Part::Origin.set(&mut batch, origin);
    if state.position.is_some() {
        Part::Stream.remove(&mut batch);
    }
    state.tables.keys().for_each(|table| state.abandon(table, &mut batch));
    context.ledger.commit(batch).await?;
    context.task.step("postgres: slot claimed")
}
