//! One connector under test: a broker in a temporary folder, and workers that run on it.

use std::sync::Arc;
use std::time::{Duration, Instant};

use acequia_broker::Broker;
use acequia_config::{Declared, Registry, SecretKey, Validator};
use acequia_log::Log;
use acequia_sdk::{CancellationToken, Result};
use acequia_worker::{DEFAULT_BUDGET_BYTES, Outcome, Worker, WorkerSettings};
use serde_json::Value;
use tempfile::TempDir;
use tokio::runtime::{Builder, Runtime};
use tokio::task::JoinHandle;

use crate::steps::Steps;

pub(crate) const CLUSTER: &str = "acequia";
pub(crate) const CONNECTOR: &str = "kit";
pub(crate) const TOPIC: &str = "records";

const DEADLINE: Duration = Duration::from_secs(120);

#[track_caller]
pub(crate) fn wait_until(what: &str, mut is_so: impl FnMut() -> bool) {
    let started = Instant::now();
    while !is_so() {
        assert!(started.elapsed() < DEADLINE, "gave up waiting until {what}");
        std::thread::sleep(Duration::from_millis(2));
    }
}

pub(crate) struct Testbed {
    broker: Broker,
    /// For the kit's own calls to the log.
    pub runtime: Runtime,
    validator: Arc<Validator>,
    config: Value,
    folder: TempDir,
}

/// How a worker runs.
pub(crate) struct Setup {
    pub log: Arc<dyn Log>,
    pub once: bool,
    pub budget_bytes: u32,
}

impl Testbed {
    pub fn new(plugins: Registry, config: Value) -> Self {
        let (folder, runtime) = (TempDir::new().unwrap(), Builder::new_current_thread().enable_all().build().unwrap());
        let broker = Broker::open(&folder.path().join("data")).unwrap();
        Self { broker, runtime, validator: Arc::new(Validator::new(plugins)), config, folder }
    }

    pub fn log(&self) -> Arc<dyn Log> {
        self.broker.log()
    }

    /// Forgets all that the broker knew only in memory.
    pub fn restart_broker(&mut self) {
        self.runtime.block_on(self.broker.close()).unwrap();
        self.broker = Broker::open(&self.folder.path().join("data")).unwrap();
    }

    pub fn setup(&self) -> Setup {
        Setup { log: self.log(), once: true, budget_bytes: DEFAULT_BUDGET_BYTES }
    }

    /// Starts a worker on threads of its own, as if in another process.
    pub fn start(&self, setup: Setup, steps: &Arc<Steps>) -> Run {
        let settings = WorkerSettings {
            cluster: CLUSTER.to_owned(),
            validator: Arc::clone(&self.validator),
            secret_key: SecretKey::read_or_create(&self.folder.path().join("secret.key")).unwrap(),
            budget_bytes: setup.budget_bytes,
            once: setup.once,
            on_progress: None,
            step_hook: Some(steps.hook()),
        };
        let connector =
            self.validator.validate(&self.config).unwrap_or_else(|problems| panic!("invalid config: {problems:?}"));
        let declared = Declared { connector, config: self.config.clone(), file: "kit.yaml".into() };
        let (runtime, stop) =
            (Builder::new_multi_thread().worker_threads(3).enable_all().build().unwrap(), CancellationToken::new());
        let stopped = stop.clone();
        let worker = runtime.spawn(async move {
            let worker = Worker::open(setup.log, settings).await?;
            worker.declare(vec![declared]).await?;
            worker.run(stopped).await
        });
        Run { worker, stop, steps: Arc::clone(steps), runtime }
    }
}

impl Drop for Testbed {
    fn drop(&mut self) {
        let _ = self.runtime.block_on(self.broker.close());
    }
}

/// A running worker. Dropping it is a crash.
pub(crate) struct Run {
    worker: JoinHandle<Result<Outcome>>,
    stop: CancellationToken,
    steps: Arc<Steps>,
    runtime: Runtime,
}

impl Run {
    pub fn has_ended(&self) -> bool {
        self.worker.is_finished()
    }

    /// Waits for the worker to end, and gives its connector's error, if it failed.
    #[track_caller]
    pub fn wait(mut self) -> Result<()> {
        wait_until("the worker ends", || self.has_ended());
        let outcome = self.runtime.block_on(&mut self.worker).unwrap()?;
        outcome.failed.into_values().next().map_or(Ok(()), Err)
    }

    /// Drains, as SIGTERM does.
    #[track_caller]
    pub fn stop(self) {
        self.stop.cancel();
        self.wait().unwrap();
    }
}

impl Drop for Run {
    /// The runtime waits for its threads, so none may stay frozen.
    fn drop(&mut self) {
        self.steps.thaw();
    }
}
