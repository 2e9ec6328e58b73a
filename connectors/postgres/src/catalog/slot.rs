//! The replication slot: creating it, and making sure that it still continues our checkpoint.

use std::pin::pin;
use std::time::Duration;

use acequia_sdk::{Error, Result};
use serde::Deserialize;
use tokio::time::{Instant, sleep, timeout};

use super::Catalog;
use crate::connect::{Session, malformed};
use crate::position::{Lsn, Position};

/// How long a sender whose client has just gone is given to notice.
const RELEASE_WAIT: Duration = Duration::from_secs(3);
const RELEASE_POLL: Duration = Duration::from_millis(50);

const BLOCKER_POLL: Duration = Duration::from_secs(1);

#[derive(Deserialize)]
pub struct Slot {
    name: String,
    /// Whether it is a lasting pgoutput slot of this database.
    is_suitable: bool,
    is_lost: bool,
    pub active_pid: Option<i32>,
    confirmed: Option<Lsn>,
}

pub async fn find(catalog: &Catalog, name: &str) -> Result<Option<Slot>> {
    const SQL: &str = "
        SELECT slot_name AS name, active_pid, confirmed_flush_lsn AS confirmed,
            coalesce(plugin = 'pgoutput' AND database = current_database() AND NOT temporary, false) AS is_suitable,
            coalesce(wal_status = 'lost', false) OR to_jsonb(s) ->> 'invalidation_reason' IS NOT NULL AS is_lost
        FROM pg_replication_slots s WHERE slot_name = $1";
    Ok(catalog.rows(SQL, &[name]).await?.pop())
}

/// Like [`find`], but waits briefly for a slot that is in use.
pub async fn find_released(catalog: &Catalog, name: &str) -> Result<Option<Slot>> {
    let deadline = Instant::now() + RELEASE_WAIT;
    loop {
        match find(catalog, name).await? {
            Some(Slot { active_pid: Some(_), .. }) if Instant::now() < deadline => sleep(RELEASE_POLL).await,
            slot => return Ok(slot),
        }
    }
}

impl Slot {
    pub fn check_usable(&self) -> Result<()> {
        let name = &self.name;
        if let Some(pid) = self.active_pid {
            return Err(Error::transient(format!("replication slot {name} is in use by server process {pid}"))
                .hint("if that lasts, stop the other reader"));
        }
        if !self.is_suitable || self.is_lost {
            return Err(Error::needs_operator(format!(
                "replication slot {name} is not a valid pgoutput slot of this database"
            ))
            .hint("set `slot` to another name"));
        }
        Ok(())
    }
}

/// Says that changes are missing, with the way out.
pub fn gap(cause: &str) -> Error {
    Error::needs_operator(format!("there is a gap in the changes: {cause}")).hint(
        "to copy every table again after a truncate event, drop the old slot if it exists and set `slot` to a new name",
    )
}

/// The server would silently start from wherever the slot is.
pub fn check_continues(slot: Option<&Slot>, name: &str, position: Position) -> Result<()> {
    let lsn = position.lsn;
    let cause = match slot {
        None => format!("replication slot {name} no longer exists, and with it went what followed {lsn}"),
        Some(Slot { is_lost: true, .. }) => {
            format!("Postgres has invalidated replication slot {name}, and removed the WAL that followed {lsn}")
        }
        Some(Slot { confirmed: Some(confirmed), .. }) if *confirmed > lsn => {
            format!("replication slot {name} was advanced or recreated, and skips from {lsn} to {confirmed}")
        }
        Some(_) => return Ok(()),
    };
    Err(gap(&cause))
}

/// A view of the database that holds exactly the transactions that commit below `lsn`.
pub struct Snapshot {
    pub lsn: Lsn,
    /// Can be imported until the session that exported it runs another command.
    pub name: String,
}

/// Creates the slot `lasting` or, without a name, a temporary one that only serves for its snapshot.
pub async fn create(catalog: &Catalog, session: &mut Session, lasting: Option<&str>) -> Result<Snapshot> {
    #[derive(Deserialize, PartialEq)]
    struct Blocker {
        pid: i32,
    }
    let pid = session.pid.to_string();
    let slot = lasting.map_or_else(|| format!("acequia__snapshot_{pid} TEMPORARY"), |name| format!("\"{name}\""));
    let command = format!("CREATE_REPLICATION_SLOT {slot} LOGICAL pgoutput EXPORT_SNAPSHOT");
    // Only SQL starts the server's checks on its client, without which an abandoned wait would keep the slot in use.
    session.query("SELECT").await?;
    let mut creation = pin!(session.query(&command));
    let mut reported = Vec::new();
    let row = loop {
        if let Ok(row) = timeout(BLOCKER_POLL, &mut creation).await {
            break row.map_err(|failure| Error::from(failure).context("cannot create a replication slot"))?;
        }
        let blockers: Vec<Blocker> = catalog.rows("SELECT unnest(pg_blocking_pids($1::int)) AS pid", &[&pid]).await?;
        for Blocker { pid } in blockers.iter().filter(|blocker| !reported.contains(*blocker)) {
            let whose =
                if *pid == 0 { "a prepared transaction".into() } else { format!("the transaction of pid {pid}") };
            tracing::warn!("creating the replication slot waits for {whose} to end");
        }
        reported = blockers;
    };
    let [_slot, lsn, name, ..] = &row[..] else { return Err(malformed("answer to CREATE_REPLICATION_SLOT")) };
    Ok(Snapshot { lsn: lsn.parse()?, name: name.clone() })
}
