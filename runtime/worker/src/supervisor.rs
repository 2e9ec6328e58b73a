//! Keeps one task going: builds it from its config, runs it, and after an error waits and builds it again.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::{Duration, Instant};

use acequia_config::Role;
use acequia_sdk::{CancellationToken, Error, ErrorKind, Report, Result, Task};
use backon::{BackoffBuilder, ExponentialBackoff, ExponentialBuilder};
use futures_util::FutureExt;
use parking_lot::Mutex;
use tracing::{Span, error, info, warn};

use crate::configs::StoredConnector;
use crate::{Shared, sink_task, source_task};

/// An attempt that lasted this long was healthy, so the delay after it starts small again.
const HEALTHY_AFTER: Duration = Duration::from_secs(30);

/// How often a failure that stays the same is logged again.
const REMIND_EVERY: Duration = Duration::from_secs(60);

pub(crate) struct Assignment {
    pub name: String,
    pub index: u32,
    pub stored: Arc<StoredConnector>,
    /// Asks the task to make what it holds durable, and end.
    pub stop: CancellationToken,
    /// Asks a sink to deliver what its topics hold, and end.
    pub finish: CancellationToken,
}

/// One try at running a task.
pub(crate) struct Attempt {
    pub shared: Arc<Shared>,
    pub assignment: Arc<Assignment>,
    pub task: Task,
    signs: Arc<Mutex<Signs>>,
}

/// What an attempt showed of its health.
#[derive(Default)]
struct Signs {
    phase: Option<&'static str>,
    has_moved_records: bool,
}

impl Attempt {
    /// Notes that records have become durable.
    pub fn moved_records(&self) {
        self.signs.lock().has_moved_records = true;
    }
}

/// Fails only with `once`, which has no operator to wait for.
pub(crate) async fn supervise(shared: Arc<Shared>, assignment: Arc<Assignment>) -> Result<()> {
    let mut retries = Retries::default();
    loop {
        let (signs, started) = (Arc::<Mutex<Signs>>::default(), Instant::now());
        let outcome = AssertUnwindSafe(attempt(&shared, &assignment, &signs)).catch_unwind().await;
        let Err(error) = outcome.unwrap_or_else(|_| Err(panicked())) else { return Ok(()) };
        if assignment.stop.is_cancelled() {
            warn!("while stopping: {error}");
            return Ok(());
        }
        if shared.settings.once && error.kind() != ErrorKind::Transient {
            error!("failed: {error}");
            return Err(error);
        }
        let Signs { phase, has_moved_records } = std::mem::take(&mut *signs.lock());
        if has_moved_records || started.elapsed() >= HEALTHY_AFTER {
            retries = Retries::default();
        }
        let delay = retries.after(error, phase.is_some());
        if assignment.stop.run_until_cancelled(tokio::time::sleep(delay)).await.is_none() {
            return Ok(());
        }
    }
}

pub(crate) fn panicked() -> Error {
    Error::needs_operator("the task panicked").hint("report the panic's message to the connector's authors")
}

async fn attempt(shared: &Arc<Shared>, assignment: &Arc<Assignment>, signs: &Arc<Mutex<Signs>>) -> Result<()> {
    // Validating anew reads references again, so a rotated password is picked up at the next connect.
    let connector = shared.settings.validator.validate_sealed(&assignment.stored.config, &shared.settings.secret_key);
    let connector = connector.map_err(|problems| {
        Error::needs_operator(problems.iter().map(ToString::to_string).collect::<Vec<_>>().join("; and "))
    })?;
    let task = Task {
        cluster: Arc::clone(&shared.cluster.name),
        connector: assignment.name.as_str().into(),
        index: assignment.index,
        record_max_bytes: connector.record_max_bytes,
        reporter: reporter(shared, &assignment.name, signs),
        step_hook: shared.settings.step_hook.clone(),
    };
    let attempt =
        Attempt { shared: Arc::clone(shared), assignment: Arc::clone(assignment), task, signs: Arc::clone(signs) };
    match connector.role {
        Role::Source(source) => source_task::run(&attempt, source).await,
        Role::Sink(sink) => sink_task::run(&attempt, sink).await,
    }
}

fn reporter(shared: &Shared, connector: &str, signs: &Arc<Mutex<Signs>>) -> Arc<dyn Fn(Report) + Send + Sync> {
    let (on_progress, connector) = (shared.settings.on_progress.clone(), connector.to_owned());
    let (signs, span) = (Arc::clone(signs), Span::current());
    Arc::new(move |report| match report {
        Report::Phase(phase) => {
            if signs.lock().phase.replace(phase) != Some(phase) {
                info!(parent: &span, "{phase}");
            }
        }
        Report::Copy(progress) => {
            if let Some(on_progress) = &on_progress {
                on_progress(&connector, &progress);
            }
        }
    })
}

/// The delays between the failures of one unhealthy stretch, and what has been said about them.
struct Retries {
    quick: ExponentialBackoff,
    slow: ExponentialBackoff,
    last_logged: Option<(Error, Instant)>,
}

impl Default for Retries {
    fn default() -> Self {
        // Jitter adds up to as much again, so the longest waits are 6 s and 30 s.
        let delays = |min_ms, max_ms| {
            let builder = ExponentialBuilder::new().with_jitter().without_max_times();
            builder.with_min_delay(Duration::from_millis(min_ms)).with_max_delay(Duration::from_millis(max_ms)).build()
        };
        Self { quick: delays(100, 3000), slow: delays(1000, 15_000), last_logged: None }
    }
}

impl Retries {
    /// Logs the failure, unless it is the last thing that the log says of this task, and gives the wait after it.
    fn after(&mut self, error: Error, has_logged_since: bool) -> Duration {
        let is_transient = error.kind() == ErrorKind::Transient;
        let delay = if is_transient { &mut self.quick } else { &mut self.slow }.next().expect("delays have no end");
        let is_repeat =
            self.last_logged.as_ref().is_some_and(|(last, at)| *last == error && at.elapsed() < REMIND_EVERY);
        if has_logged_since || !is_repeat {
            if is_transient {
                warn!("{error} (retrying until it works)");
            } else {
                error!("failed: {error} (checking again within a minute)");
            }
            self.last_logged = Some((error, Instant::now()));
        }
        delay
    }
}
