//! Where the server is and how to log in, read once from the URL.

use std::fmt::{self, Display};
use std::path::PathBuf;
use std::time::Duration;

use acequia_sdk::{Error, Result};
use percent_encoding::percent_decode_str;
use sqlx::ConnectOptions;
use sqlx::postgres::{PgConnectOptions, PgSslMode};
use url::Url;

use super::failure::depends_on_tls;
use super::{Failure, Mode, Session};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

/// The largest answer to a catalog query.
const ANSWER_MAX_BYTES: usize = 256 << 20;

const PARAMETERS: &str = "sslmode, sslrootcert, sslcert, sslkey, host, hostaddr, port, dbname, user, password, \
    application_name, options, connect_timeout";

/// Makes every session print values alike and scan in page order, whatever the role or database sets.
/// One whose client has gone stops waiting for locks, on servers that can tell.
/// Going through `pg_settings` skips the names that an older server lacks.
pub const SESSION_SETTINGS: &str = "
    SELECT pg_catalog.set_config(name, value, false) FROM pg_catalog.pg_settings JOIN (VALUES
        ('DateStyle', 'ISO, MDY'), ('IntervalStyle', 'iso_8601'), ('TimeZone', 'UTC'), ('extra_float_digits', '3'),
        ('bytea_output', 'hex'), ('lc_monetary', 'C'), ('search_path', 'pg_catalog'), ('row_security', 'off'),
        ('quote_all_identifiers', 'off'), ('statement_timeout', '0'), ('lock_timeout', '0'),
        ('transaction_timeout', '0'), ('idle_in_transaction_session_timeout', '0'), ('idle_session_timeout', '0'),
        ('wal_sender_timeout', '60s'), ('synchronize_seqscans', 'off'), ('max_parallel_workers_per_gather', '0'),
        ('enable_tidscan', 'on'), ('jit', 'off'),
        ('client_connection_check_interval', CASE WHEN pg_catalog.version() LIKE '%linux%' THEN '1s' ELSE '0' END)
    ) AS pinned (name, value) USING (name)";

/// Checks a URL's form. Messages avoid quoting it, since a mistyped password can land in any part.
pub fn parse_url(text: &str) -> Result<Url> {
    let refuse = |cause: &str| {
        Error::needs_operator(format!("`url` is not a Postgres URL ({cause})")).hint(
            "write it as postgres://user:password@host:5432/database, with a password that has symbols in `password`",
        )
    };
    let url = Url::parse(text).map_err(|error| refuse(&error.to_string()))?;
    if !matches!(url.scheme(), "postgres" | "postgresql") || url.cannot_be_a_base() {
        return Err(refuse("it does not start with postgres://"));
    }
    if url.fragment().is_some() || url.path().contains('@') {
        return Err(refuse("it has a `#`, `/` or `@` that is not percent-encoded"));
    }
    if let Some((key, _)) = url.query_pairs().find(|(key, _)| !PARAMETERS.split(", ").any(|known| known == key)) {
        // With an `@` after it, or a password before it, the name may be the rest of a password.
        let may_be_secret = url.query().is_some_and(|query| query.contains('@') || query.contains("password="));
        let name = if may_be_secret { String::new() } else { format!(", `{key}`") };
        let cause = format!("`url` has an unknown parameter{name}");
        return Err(Error::needs_operator(cause).hint(format!("use only {PARAMETERS}")));
    }
    if url.query_pairs().any(|(key, value)| key == "sslmode" && value.parse::<PgSslMode>().is_err()) {
        return Err(Error::needs_operator("`url` has an unknown `sslmode`")
            .hint("use disable, allow, prefer, require, verify-ca or verify-full"));
    }
    Ok(url)
}

#[derive(Clone)]
pub struct Endpoint {
    pub options: PgConnectOptions,
    /// The options as sqlx resolved them, from `PG*` variables too. It shows some of them in no other way.
    resolved: Url,
    password: Option<String>,
    timeout: Duration,
}

impl Endpoint {
    pub fn new(url: &str, password: Option<&str>, application_name: &str) -> Result<Self> {
        let mut url = parse_url(url)?;
        let refuse =
            |cause: &dyn Display| Error::needs_operator(format!("`url` is not usable: {cause}")).hint("correct it");
        let (timeouts, others): (Vec<_>, Vec<_>) =
            url.query_pairs().into_owned().partition(|(key, _)| key == "connect_timeout");
        url.query_pairs_mut().clear().extend_pairs(others);
        let seconds = timeouts.last().map(|(_, seconds)| seconds.parse::<u16>()).transpose();
        let seconds = seconds.map_err(|_| refuse(&"`connect_timeout` is not a number of seconds"))?;
        let timeout = seconds.filter(|seconds| *seconds > 0).map_or(CONNECT_TIMEOUT, |s| Duration::from_secs(s.into()));

        let mut options = PgConnectOptions::from_url(&url).map_err(|error| refuse(&error))?;
        if let Some(password) = password {
            options = options.password(password);
        }
        if options.get_application_name().is_none() {
            options = options.application_name(application_name);
        }
        // sqlx panics on a user or host that needs escaping, so it gets plain ones here.
        let resolved = options.clone().username("user").host("host").to_url_lossy();
        let password = resolved.password().map(|text| percent_decode_str(text).decode_utf8_lossy().into_owned());
        Ok(Self { options, resolved, password, timeout })
    }

    pub(super) fn password(&self) -> &[u8] {
        self.password.as_deref().unwrap_or_default().as_bytes()
    }

    pub(super) fn parameter(&self, name: &str) -> Option<String> {
        self.resolved.query_pairs().find(|(key, _)| key == name).map(|(_, value)| value.into_owned())
    }

    pub(super) fn host(&self) -> &str {
        self.options.get_host().trim_matches(['[', ']'])
    }

    pub(super) fn socket_path(&self) -> Option<PathBuf> {
        let host = self.options.get_host();
        let folder = self.options.get_socket().cloned().or_else(|| host.starts_with('/').then(|| host.into()))?;
        Some(folder.join(format!(".s.PGSQL.{}", self.options.get_port())))
    }

    /// Opens a session for catalog queries. As in libpq, `allow` tries again with TLS and `prefer` without. Later
    /// sessions take the way that worked.
    pub async fn negotiate(&mut self) -> Result<Session> {
        let first = match Session::open(self, Mode::Sql, ANSWER_MAX_BYTES).await {
            Err(error) if depends_on_tls(&error) => error,
            done => return done,
        };
        let other = match self.options.get_ssl_mode() {
            PgSslMode::Allow => PgSslMode::Prefer,
            PgSslMode::Prefer => PgSslMode::Disable,
            _ => return Err(first),
        };
        self.options = self.options.clone().ssl_mode(other);
        Session::open(self, Mode::Sql, ANSWER_MAX_BYTES)
            .await
            .map_err(|second| if depends_on_tls(&second) { first } else { second })
    }

    /// Bounds an attempt to connect, and names the server if it fails.
    pub async fn attempt<T>(&self, connect: impl Future<Output = Result<T, Failure>>) -> Result<T> {
        let silent = || Failure::Link(format!("no answer in {} s", self.timeout.as_secs()));
        let result = tokio::time::timeout(self.timeout, connect).await.unwrap_or_else(|_| Err(silent()));
        result.map_err(|failure| {
            let error = match failure {
                Failure::Link(cause) => {
                    Error::transient(cause).hint("check that it is running and that `url` names it")
                }
                other => other.at_login(self.options.get_username()),
            };
            error.context(format!("cannot connect to Postgres at {self}"))
        })
    }
}

impl Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.socket_path() {
            Some(path) => path.display().fmt(f),
            None => write!(f, "{}:{}", self.options.get_host(), self.options.get_port()),
        }
    }
}
