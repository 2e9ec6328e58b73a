//! What the source asks of the server's catalog, and the little that it creates there.

pub mod identity;
pub mod publication;
pub mod selection;
pub mod slot;
mod tables;
mod types;

use std::time::Duration;

use acequia_sdk::{Error, Result};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use sqlx::{AssertSqlSafe, ConnectOptions, PgConnection};
use tokio::sync::Mutex;

use crate::connect::{Endpoint, Failure, SESSION_SETTINGS, malformed};
use crate::drift::Horizon;
use crate::position::Lsn;

pub use tables::{Attribute, Relation, Table, checksum, describe, describe_again};
pub use types::Types;

/// Longer than `lock_timeout`, so that only a dead link reaches it.
const QUERY_TIMEOUT: Duration = Duration::from_secs(45);

const VERSION_MIN: u32 = 130_000;

pub struct Catalog {
    connection: Mutex<PgConnection>,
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
    pub async fn open(endpoint: &Endpoint) -> Result<Self> {
        let connection = endpoint.attempt(async { Ok(endpoint.options.connect().await?) }).await?;
        let catalog = Self { connection: Mutex::new(connection) };
        catalog.execute(format!("{SESSION_SETTINGS}; SET lock_timeout = '30s'")).await?;
        Ok(catalog)
    }

    /// Runs statements in which every name from outside is already quoted.
    pub async fn execute(&self, sql: String) -> Result<(), Failure> {
        let mut connection = self.connection.lock().await;
        bounded(sqlx::raw_sql(AssertSqlSafe(sql)).execute(&mut *connection)).await.map(drop)
    }

    /// Runs a query whose parameters are text, and reads each row by its columns' names.
    pub async fn rows<T: DeserializeOwned>(&self, sql: &'static str, parameters: &[&str]) -> Result<Vec<T>> {
        let sql = AssertSqlSafe(format!("SELECT row_to_json(found)::text FROM ({sql}) AS found"));
        let query = parameters.iter().fold(sqlx::query_scalar::<_, String>(sql), |query, text| query.bind(*text));
        let mut connection = self.connection.lock().await;
        let rows = bounded(query.fetch_all(&mut *connection)).await?;
        let read =
            |row: &String| serde_json::from_str(row).map_err(|error| malformed(&format!("catalog row: {error}")));
        rows.iter().map(read).collect()
    }

    pub async fn row<T: DeserializeOwned>(&self, sql: &'static str, parameters: &[&str]) -> Result<T> {
        self.rows(sql, parameters).await?.pop().ok_or_else(|| malformed("answer: it has no row"))
    }

    /// Whether a query, in which every name from outside is already quoted, has a row.
    pub async fn exists(&self, sql: &str) -> Result<bool, Failure> {
        let query = sqlx::query_scalar(AssertSqlSafe(format!("SELECT EXISTS ({sql})"))).persistent(false);
        bounded(query.fetch_one(&mut *self.connection.lock().await)).await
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

async fn bounded<T>(query: impl Future<Output = sqlx::Result<T>>) -> Result<T, Failure> {
    let silent = |_| Failure::Link(format!("no answer in {} s", QUERY_TIMEOUT.as_secs()));
    Ok(tokio::time::timeout(QUERY_TIMEOUT, query).await.map_err(silent)??)
}

/// A parameter for `$1::json`.
fn json(value: &impl serde::Serialize) -> String {
    serde_json::to_string(value).expect("names and numbers serialise as JSON")
}
