//! The `acequia` binary, run as a user runs it.

use std::ffi::OsString;
use std::fs;
use std::ops::Deref;
use std::path::{Path, PathBuf};
use std::process::Command;

use rustix::process::Signal;
use tempfile::TempDir;

use crate::programs::{acequia_bin, isolated};
use crate::{Kcat, Outcome, Process};

/// A working directory and an environment, which last across runs. The data directory is `data` inside it.
pub struct Site {
    folder: TempDir,
    binary: PathBuf,
    variables: Vec<(String, OsString)>,
}

impl Default for Site {
    fn default() -> Self {
        Self::new()
    }
}

impl Site {
    pub fn new() -> Self {
        Self::with_binary(acequia_bin())
    }

    pub fn with_binary(binary: PathBuf) -> Self {
        Self { folder: TempDir::new().unwrap(), binary, variables: Vec::new() }
    }

    pub fn env(mut self, name: &str, value: impl Into<OsString>) -> Self {
        self.variables.push((name.to_owned(), value.into()));
        self
    }

    pub fn path(&self, relative: impl AsRef<Path>) -> PathBuf {
        self.folder.path().join(relative)
    }

    /// Writes a file and the folders above it. The file appears whole.
    pub fn write(&self, relative: impl AsRef<Path>, content: impl AsRef<[u8]>) {
        let (draft, path) = (self.path(".draft"), self.path(relative));
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&draft, content).and_then(|()| fs::rename(&draft, &path)).unwrap();
    }

    /// The finished `.jsonl` files directly in a folder, in the order of their names.
    pub fn jsonl_files(&self, folder: impl AsRef<Path>) -> Vec<PathBuf> {
        let entries = fs::read_dir(self.path(folder)).into_iter().flatten();
        let mut paths: Vec<_> = entries.map(|entry| entry.unwrap().path()).collect();
        paths.retain(|path| path.extension().is_some_and(|extension| extension == "jsonl"));
        paths.sort();
        paths
    }

    /// The lines of [`Self::jsonl_files`], parsed.
    pub fn jsonl(&self, folder: impl AsRef<Path>) -> Vec<serde_json::Value> {
        let text: String = self.jsonl_files(folder).iter().map(|path| fs::read_to_string(path).unwrap()).collect();
        text.lines().map(|line| serde_json::from_str(line).unwrap_or_else(|error| panic!("{error}: {line}"))).collect()
    }

    /// The binary with no arguments, in this folder and environment.
    pub fn command(&self) -> Command {
        let mut command = isolated(&self.binary, "ACEQUIA_");
        command.current_dir(self.folder.path()).env_remove("RUST_LOG").envs(self.variables.iter().cloned());
        command
    }

    /// Starts `acequia run` with `args`, and free ports and our data directory where they name none.
    pub fn spawn(&self, args: &[&str]) -> Acequia {
        const ANY_PORT: &str = "127.0.0.1:0";
        let defaults = [["--data-dir", "data"], ["--api", ANY_PORT], ["--broker", ANY_PORT], ["--webhooks", ANY_PORT]];
        let defaults = defaults.into_iter().filter(|[flag, _]| !args.contains(flag)).flatten();
        Acequia(Process::spawn(self.command().arg("run").args(args).args(defaults)))
    }

    /// Like [`Self::spawn`], and waits until it is ready.
    #[track_caller]
    pub fn start(&self, args: &[&str]) -> Acequia {
        let acequia = self.spawn(args);
        acequia.wait_until_ready();
        acequia
    }

    /// Runs with `--once`, to the end.
    #[track_caller]
    pub fn once(&self, args: &[&str]) -> Outcome {
        self.spawn(&[args, &["--once"]].concat()).wait()
    }
}

/// A running `acequia run`. Its log, memory and signals are those of its [`Process`].
pub struct Acequia(pub Process);

impl Acequia {
    #[track_caller]
    pub fn wait_until_ready(&self) {
        // The word alone would also match "already in use".
        self.wait_for_log("webhooks on ");
        self.wait_for_log("ready");
    }

    /// The `host:port` of the REST API.
    pub fn api(&self) -> String {
        self.address_after("API on http://")
    }

    pub fn broker(&self) -> String {
        self.address_after("Kafka on ")
    }

    pub fn webhooks(&self) -> String {
        self.address_after("webhooks on http://")
    }

    pub fn kcat(&self) -> Kcat {
        Kcat::new(self.broker())
    }

    /// Sends SIGTERM, asserts a clean exit, and gives the log.
    #[track_caller]
    pub fn stop(self) -> String {
        self.signal(Signal::TERM);
        let Outcome { status, log, .. } = self.wait();
        assert!(status.success() && !log.contains("panicked at"), "acequia ended with {status}:\n{log}");
        log
    }

    /// `kill -9`. Asserts that it was still running, and gives the log.
    #[track_caller]
    pub fn kill(self) -> String {
        assert!(self.is_running(), "acequia ended by itself");
        self.signal(Signal::KILL);
        let log = self.wait().log;
        assert!(!log.contains("panicked at"), "{log}");
        log
    }

    #[track_caller]
    pub fn wait(self) -> Outcome {
        self.0.wait()
    }

    fn address_after(&self, label: &str) -> String {
        let line = self.wait_for_log(label);
        let (_, rest) = line.split_once(label).expect("the line holds the label");
        rest.chars().take_while(|char| char.is_ascii_hexdigit() || ".:[]".contains(*char)).collect()
    }
}

impl Deref for Acequia {
    type Target = Process;

    fn deref(&self) -> &Process {
        &self.0
    }
}
