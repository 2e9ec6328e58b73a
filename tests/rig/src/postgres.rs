//! A private Postgres, ready for logical replication, in a temporary folder.

use std::fs;
use std::io::Write;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use rustix::process::{Signal, geteuid};
use tempfile::TempDir;

use crate::programs::{isolated, postgres_bin};
use crate::{Port, Process, run, wait_for, wait_until};

/// Postgres refuses to run as root, so root runs it as `nobody`.
const NOBODY: u32 = 65_534;

/// Nothing is synced: the tests end processes, never the machine, so what is written survives.
const SETTINGS: &str = "
listen_addresses = '127.0.0.1'
wal_level = logical
fsync = off
shared_buffers = 32MB
dynamic_shared_memory_type = mmap
max_wal_senders = 20
max_replication_slots = 20
timezone = 'UTC'
";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Shutdown {
    /// Ends sessions and writes a checkpoint.
    Fast,
    /// Like a crash: the next start recovers from the write-ahead log.
    Immediate,
}

/// Its superuser and its database are both `postgres`, and it asks for no password.
pub struct Postgres {
    server: Option<Process>,
    port: Port,
    folder: TempDir,
}

impl Postgres {
    pub fn start() -> Self {
        Self::start_with(&[], &[])
    }

    /// `settings` are lines of postgresql.conf, such as `wal_level = replica`, and override ours. `hba` are lines
    /// of pg_hba.conf, and come before the one that trusts loopback; they never affect [`Self::sql`].
    pub fn start_with(settings: &[&str], hba: &[&str]) -> Self {
        let mut postgres = Self { server: None, port: Port::reserve(), folder: TempDir::new().unwrap() };
        hand_over(postgres.folder.path());
        let options = ["--username=postgres", "--auth=trust", "--encoding=UTF8", "--locale=C", "--no-sync"];
        run(postgres.as_owner("initdb").args(options), "").success();
        let socket = format!("unix_socket_directories = '{}'", postgres.folder.path().display());
        let port = format!("port = {}", postgres.port());
        postgres.write("postgresql.conf", [SETTINGS, &socket, &port, &settings.join("\n"), ""].join("\n"));
        let rules = ["local all all trust", &hba.join("\n"), "host all all 127.0.0.1/32 trust", ""];
        postgres.write("pg_hba.conf", rules.join("\n"));
        postgres.resume();
        postgres
    }

    pub fn port(&self) -> u16 {
        self.port.number
    }

    pub fn url(&self) -> String {
        self.url_as("postgres")
    }

    /// `credentials` is `user` or `user:password`.
    pub fn url_as(&self, credentials: &str) -> String {
        format!("postgres://{credentials}@127.0.0.1:{}/postgres", self.port())
    }

    /// Puts a file that only the server can read, such as a TLS key, into its data folder.
    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) -> PathBuf {
        let path = self.folder.path().join("data").join(name);
        fs::write(&path, content).unwrap();
        fs::set_permissions(&path, std::os::unix::fs::PermissionsExt::from_mode(0o600)).unwrap();
        hand_over(&path);
        path
    }

    /// Runs statements, each in its own transaction unless they say otherwise. Gives the rows, one per line, with
    /// `|` between columns.
    #[track_caller]
    pub fn sql(&self, sql: &str) -> String {
        match self.try_sql(sql) {
            Ok(rows) => rows,
            Err(error) => panic!("{error}in: {sql}"),
        }
    }

    pub fn try_sql(&self, sql: &str) -> Result<String, String> {
        let outcome = run(&mut self.psql(), sql);
        if outcome.status.success() { Ok(outcome.stdout.trim_end_matches('\n').to_owned()) } else { Err(outcome.log) }
    }

    /// Waits until a query gives `true`.
    #[track_caller]
    pub fn wait_until(&self, query: &str) {
        wait_until(query, || self.sql(query) == "t");
    }

    /// A connection that stays open, to hold a transaction or a lock.
    pub fn session(&self) -> Session {
        Session { psql: Process::spawn_with(&mut self.psql(), Stdio::piped(), Signal::KILL) }
    }

    /// One of Postgres's clients, such as `pgbench`, set to connect to this server as the superuser.
    pub fn client(&self, program: &str) -> Command {
        let mut command = isolated(&postgres_bin(program), "PG");
        command.env("PGHOST", self.folder.path()).env("PGPORT", self.port().to_string());
        command.envs([("PGUSER", "postgres"), ("PGDATABASE", "postgres"), ("PGCLIENTENCODING", "UTF8")]);
        command
    }

    pub fn psql(&self) -> Command {
        let mut command = self.client("psql");
        command.args(["--no-psqlrc", "--quiet", "--no-align", "--tuples-only", "--set=ON_ERROR_STOP=1"]);
        command
    }

    /// The server's log since its last start.
    pub fn log(&self) -> String {
        self.server.as_ref().expect("Postgres is running").log()
    }

    #[track_caller]
    pub fn restart(&mut self, shutdown: Shutdown) {
        self.stop(shutdown);
        self.resume();
    }

    #[track_caller]
    pub fn stop(&mut self, shutdown: Shutdown) {
        let server = self.server.take().expect("Postgres is running");
        server.signal(if shutdown == Shutdown::Fast { Signal::INT } else { Signal::QUIT });
        server.wait();
    }

    /// Starts a stopped server, on the same port.
    #[track_caller]
    pub fn resume(&mut self) {
        assert!(self.server.is_none(), "Postgres is already running");
        let server = Process::spawn_with(&mut self.as_owner("postgres"), Stdio::null(), Signal::QUIT);
        wait_until("Postgres to accept connections", || {
            assert!(server.is_running(), "Postgres did not start");
            self.try_sql("select").is_ok()
        });
        self.server = Some(server);
    }

    fn as_owner(&self, program: &str) -> Command {
        let mut command = isolated(&postgres_bin(program), "PG");
        command.current_dir(self.folder.path()).env("PGDATA", self.folder.path().join("data")).env("LC_ALL", "C");
        if geteuid().is_root() {
            command.uid(NOBODY).gid(NOBODY);
        }
        command
    }
}

fn hand_over(path: &Path) {
    if geteuid().is_root() {
        std::os::unix::fs::chown(path, Some(NOBODY), Some(NOBODY)).unwrap();
    }
}

/// Dropping it closes the connection, which rolls back an open transaction.
pub struct Session {
    psql: Process,
}

impl Session {
    /// Like [`Postgres::sql`].
    #[track_caller]
    pub fn sql(&mut self, sql: &str) -> String {
        const END: &str = "-- end of the rows --";
        let start = self.psql.stdout().len();
        writeln!(self.psql.stdin(), "{sql}\n;\n\\echo {END}").expect("the session is open");
        wait_for(sql, || {
            assert!(self.psql.is_running(), "the session ended in: {sql}");
            let output = self.psql.stdout();
            Some(output[start..].strip_suffix('\n')?.strip_suffix(END)?.trim_end_matches('\n').to_owned())
        })
    }
}
