//! What the source asks of the server's catalog, and the little that it creates there.

pub mod identity;
pub mod publication;
pub mod selection;
pub mod slot;
mod tables;
mod theirs;
mod types;

use std::time::Duration;

use acequia_sdk::{Error, Result};
use postgres_protocol::escape::escape_literal;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use tokio::sync::Mutex;

use crate::connect::{Endpoint, Failure, Session, malformed};
use crate::drift::Horizon;
use crate::position::Lsn;

pub use tables::{Attribute, Relation, Table, checksum, describe, describe_again};
pub use types::Types;

/// Longer than `lock_timeout`, so that only a dead link reaches it.
const QUERY_TIMEOUT: Duration = Duration::from_secs(45);

const VERSION_MIN: u32 = 130_000;

pub struct Catalog {
    endpoint: Endpoint,
    session: Mutex<Option<Session>>,
}

#[derive(Deserialize)]
pub struct Server {
    /// As in `server_version_num`.
    pub version: u32,
    pub database: String,
    pub database_oid: u32,
    pub role: String,
    wal_level: String,
    is_standby: bool,
}

impl Catalog {
    pub async fn open(endpoint: &mut Endpoint) -> Result<Self> {
        Ok(Self { session: Mutex::new(Some(connect(endpoint).await?)), endpoint: endpoint.clone() })
    }

    async fn query(&self, sql: &str) -> Result<Vec<String>, Failure> {
        let mut idle = self.session.lock().await;
        // A query that fails or is cancelled takes its session along, so none is reused with an answer pending.
        let mut session = match idle.take() {
            Some(session) => session,
            None => connect(&mut self.endpoint.clone()).await.map_err(Failure::Login)?,
        };
        let silent = |_| Failure::Link(format!("no answer in {} s", QUERY_TIMEOUT.as_secs()));
        let row = tokio::time::timeout(QUERY_TIMEOUT, session.query(sql)).await.map_err(silent)??;
        *idle = Some(session);
        Ok(row)
    }

    /// Runs statements in which every name from outside is already quoted.
    pub async fn execute(&self, sql: String) -> Result<(), Failure> {
        self.query(&sql).await.map(drop)
    }

    /// Runs a query whose parameters, `$1` to `$9`, are text, and reads each row by its columns' names.
    pub async fn rows<T: DeserializeOwned>(&self, sql: &'static str, parameters: &[&str]) -> Result<Vec<T>> {
        let sql = format!("SELECT coalesce(json_agg(found), '[]') FROM ({}) AS found", bind(sql, parameters));
        serde_json::from_str(&self.query(&sql).await?.concat())
            .map_err(|error| malformed(&format!("catalog row: {error}")))
    }

    pub async fn row<T: DeserializeOwned>(&self, sql: &'static str, parameters: &[&str]) -> Result<T> {
        self.rows(sql, parameters).await?.pop().ok_or_else(|| malformed("answer: it has no row"))
    }

    /// Whether a query, in which every name from outside is already quoted, has a row.
    pub async fn exists(&self, sql: &str) -> Result<bool, Failure> {
        Ok(self.query(&format!("SELECT EXISTS ({sql})")).await? == ["t"])
    }

    /// The oldest transaction that the current snapshot does not see.
    pub async fn horizon(&self) -> Result<Horizon> {
        self.row("SELECT txid_snapshot_xmin(txid_current_snapshot()) % 4294967296 AS xid", &[]).await
    }

    /// Describes the server, and refuses one that cannot be decoded from.
    pub async fn server(&self) -> Result<Server> {
        const SQL: &str = "
            SELECT current_setting('server_version_num')::int AS version, datname AS database,
                oid::int8 AS database_oid, current_user AS role, current_setting('wal_level') AS wal_level,
                pg_is_in_recovery() AS is_standby
            FROM pg_database WHERE datname = current_database()";
        let server: Server = self.row(SQL, &[]).await?;
        if server.version < VERSION_MIN {
            Err(Error::needs_operator("this Postgres is older than version 13").hint("upgrade it"))
        } else if server.is_standby {
            Err(Error::needs_operator("this Postgres is a standby").hint("point `url` at the primary"))
        } else if server.wal_level != "logical" {
            Err(Error::needs_operator(format!("wal_level is `{}`, and capture needs `logical`", server.wal_level))
                .hint("run ALTER SYSTEM SET wal_level = logical and restart Postgres"))
        } else {
            Ok(server)
        }
    }

    /// A position above every commit so far, which the stream is sure to reach.
    pub async fn end_of_wal(&self) -> Result<Lsn> {
        #[derive(Deserialize)]
        struct End {
            lsn: Lsn,
        }
        // Only flushed WAL is streamed. Taking a transaction id adds a commit record, and so a flush, past this point.
        Ok(self.row::<End>("SELECT pg_current_wal_insert_lsn() AS lsn, txid_current()", &[]).await?.lsn)
    }
}

async fn connect(endpoint: &mut Endpoint) -> Result<Session> {
    let mut session = endpoint.negotiate().await?;
    session.query("SET lock_timeout = '30s'").await?;
    Ok(session)
}

/// Puts literals in place of parameters, in one pass, so that a `$` in a value stays text.
fn bind(sql: &str, parameters: &[&str]) -> String {
    let mut pieces = sql.split('$');
    let mut bound = pieces.next().unwrap_or_default().to_owned();
    for (digit, rest) in pieces.map(|piece| piece.split_at(1)) {
        bound += &escape_literal(parameters[digit.parse::<usize>().expect("a parameter's number follows `$`") - 1]);
        bound += rest;
    }
    bound
}

/// A parameter for `$1::json`.
fn json(value: &impl serde::Serialize) -> String {
    serde_json::to_string(value).expect("names and numbers serialise as JSON")
}
