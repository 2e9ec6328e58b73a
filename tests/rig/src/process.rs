//! A child process whose output is kept, and which ends when its test does.

use std::fs::{self, File};
use std::io::{BufReader, Seek, Write};
use std::process::{Child, ChildStdin, Command, ExitStatus, Stdio};
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process};
use tempfile::NamedTempFile;

use crate::wait::{DEADLINE, wait_for, wait_within};

const LOG_LINES_SHOWN: usize = 40;

/// Runs a command to its end, with `input` as its standard input.
#[track_caller]
pub fn run(command: &mut Command, input: impl AsRef<[u8]>) -> Outcome {
    let mut file = tempfile::tempfile().unwrap();
    file.write_all(input.as_ref()).and_then(|()| file.rewind()).unwrap();
    Process::spawn_with(command, file.into(), Signal::KILL).wait()
}

/// How a process ended.
#[derive(Debug)]
pub struct Outcome {
    pub status: ExitStatus,
    pub stdout: String,
    /// Its standard error.
    pub log: String,
}

impl Outcome {
    /// Asserts exit code 0, and gives the standard output.
    #[track_caller]
    pub fn success(self) -> String {
        assert!(self.status.success(), "the process ended with {}:\n{}", self.status, self.log);
        self.stdout
    }

    /// Asserts another exit code than 0, without a panic, and gives the log.
    #[track_caller]
    pub fn failure(self) -> String {
        let is_refusal = self.status.code().is_some_and(|code| code != 0) && !self.log.contains("panicked at");
        assert!(is_refusal, "the process should have failed cleanly, and ended with {}:\n{}", self.status, self.log);
        self.log
    }
}

pub struct Process {
    name: String,
    child: Child,
    stdout: NamedTempFile,
    stderr: NamedTempFile,
    last_signal: Signal,
    /// Sends `last_signal` when its input closes, which covers a test that is killed before it can drop anything.
    watchdog: Child,
}

impl Process {
    pub fn spawn(command: &mut Command) -> Self {
        Self::spawn_with(command, Stdio::null(), Signal::KILL)
    }

    /// `last_signal` ends the process, and whatever it started, if the test does not.
    pub(crate) fn spawn_with(command: &mut Command, stdin: Stdio, last_signal: Signal) -> Self {
        let name = command.get_program().to_string_lossy().into_owned();
        let [stdout, stderr] = [(); 2].map(|()| NamedTempFile::new().unwrap());
        command.stdin(stdin).stdout(stdout.reopen().unwrap()).stderr(stderr.reopen().unwrap());
        let child = command.spawn().unwrap_or_else(|error| panic!("cannot start {name}: {error}"));
        let watchdog = Command::new("sh")
            .args(["-c", &format!("read -r _; kill -{} {}", last_signal.as_raw(), child.id())])
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn()
            .expect("a shell starts");
        Self { name, child, stdout, stderr, last_signal, watchdog }
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    pub(crate) fn stdin(&mut self) -> &mut ChildStdin {
        self.child.stdin.as_mut().expect("the input is a pipe")
    }

    /// What it has written to standard output so far.
    pub fn stdout(&self) -> String {
        text_of(&self.stdout)
    }

    /// The same, for output that is too large to hold.
    pub fn stdout_reader(&self) -> BufReader<File> {
        BufReader::new(self.stdout.reopen().unwrap())
    }

    /// What it has written to standard error so far.
    pub fn log(&self) -> String {
        text_of(&self.stderr)
    }

    /// Gives the first whole line of the log that contains `text`. Fails at once if the process ends without one.
    #[track_caller]
    pub fn wait_for_log(&self, text: &str) -> String {
        wait_for(&format!("`{text}` in the log of {}", self.name), || {
            let was_running = self.is_running();
            let log = self.log();
            let line = log.split_inclusive('\n').find(|line| line.contains(text) && line.ends_with('\n'));
            assert!(was_running || line.is_some(), "{} ended without logging `{text}`", self.name);
            line.map(|line| line.trim_end().to_owned())
        })
    }

    /// Leaves an ended process unreaped, so that its id stays ours to signal until the drop.
    pub fn is_running(&self) -> bool {
        use rustix::process::{WaitId, WaitIdOptions as Options, waitid};
        let options = Options::EXITED | Options::NOHANG | Options::NOWAIT;
        matches!(waitid(WaitId::Pid(Pid::from_child(&self.child)), options), Ok(None))
    }

    /// The most memory that it has held so far. It must be running.
    #[track_caller]
    pub fn peak_rss_bytes(&self) -> u64 {
        let status = fs::read_to_string(format!("/proc/{}/status", self.id())).unwrap();
        let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).expect("the process is running");
        peak.trim_end_matches("kB").trim().parse::<u64>().unwrap() * 1024
    }

    pub fn signal(&self, signal: Signal) {
        if self.is_running() {
            kill_process(Pid::from_child(&self.child), signal).expect("a child can be signalled");
        }
    }

    #[track_caller]
    pub fn wait(self) -> Outcome {
        self.wait_within(DEADLINE)
    }

    #[track_caller]
    pub fn wait_within(mut self, limit: Duration) -> Outcome {
        let status = self.finish(limit);
        Outcome { status, stdout: self.stdout(), log: self.log() }
    }

    /// Waits for the end, and leaves the output unread.
    #[track_caller]
    pub fn finish(&mut self, limit: Duration) -> ExitStatus {
        wait_within(limit, &format!("{} to end", self.name), || (!self.is_running()).then_some(()));
        self.reap()
    }

    /// The watchdog goes first: once the child is reaped, its id may become another process's.
    fn reap(&mut self) -> ExitStatus {
        self.watchdog.kill().and_then(|()| self.watchdog.wait()).expect("the watchdog is our child");
        self.child.wait().expect("the process is our child")
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let log = self.log();
            let lines: Vec<_> = log.lines().collect();
            let tail = lines[lines.len().saturating_sub(LOG_LINES_SHOWN)..].join("\n");
            eprintln!("---- the log of {} ends with:\n{tail}", self.name);
        }
        self.signal(self.last_signal);
        // A stopped process acts on no signal but KILL.
        self.signal(Signal::CONT);
        self.reap();
    }
}

fn text_of(file: &NamedTempFile) -> String {
    String::from_utf8_lossy(&fs::read(file.path()).unwrap()).into_owned()
}
