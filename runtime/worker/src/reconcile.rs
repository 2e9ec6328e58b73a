//! The one loop that starts and stops tasks, so that those running match the config topic.

use std::collections::{BTreeMap, BTreeSet};
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use acequia_log::Hold;
use acequia_sdk::{CancellationToken, Error, Result};
use futures_util::FutureExt;
use futures_util::future::join_all;
use tokio::time::timeout;
use tokio_util::task::AbortOnDropHandle;
use tracing::{Instrument, error_span, warn};

use crate::configs::{Configs, SinkInput, StoredConnector, Target};
use crate::state_topic::Follower;
use crate::supervisor::{Assignment, panicked, supervise};
use crate::{Shared, Worker};

/// A drain has three parts. Together they stay under the 10 s that container runtimes allow after SIGTERM.
const SOURCES_STOP_LIMIT: Duration = Duration::from_secs(3);
const SINKS_CATCH_UP_LIMIT: Duration = Duration::from_secs(2);
const SINKS_STOP_LIMIT: Duration = Duration::from_secs(4);

/// Sources get this long to create their topics before a sink's wait for them is pointed out.
const MISSING_TOPICS_GRACE: Duration = Duration::from_secs(10);

/// How a run ended.
#[derive(Debug, Default)]
pub struct Outcome {
    /// With `once`, the connectors that failed.
    pub failed: BTreeMap<String, Error>,
    /// Whether it ended because it was told to stop.
    pub was_stopped: bool,
}

impl Worker {
    /// Runs the stored connectors until `stop`, and then drains; with `once`, until they are done.
    /// Dropping the future is a crash.
    pub async fn run(&self, stop: CancellationToken) -> Result<Outcome> {
        let mut configs = Follower::<Configs>::open(&self.0.log, &self.0.cluster.configs).await?;
        for (name, stored) in configs.state.0.iter().filter(|(_, stored)| stored.target == Target::Stopped) {
            let kept =
                if stored.input.is_some() { "the records that it has yet to read" } else { "any replication slot" };
            warn!("{name} is stopped, as {} is no longer given; it keeps its position and {kept}", stored.file);
        }
        let mut tasks = Tasks { shared: Arc::clone(&self.0), running: BTreeMap::new(), holds: None };
        tasks.reconcile(&configs.state).await?;
        if self.0.settings.once {
            if let Some(failed) = stop.run_until_cancelled(tasks.finish()).await {
                if failed.is_empty() {
                    point_out_missing_topics(&self.0, &configs.state).await?;
                }
                return Ok(Outcome { failed, was_stopped: false });
            }
        } else {
            let mut grace = pin!(tokio::time::sleep(MISSING_TOPICS_GRACE).fuse());
            loop {
                tokio::select! {
                    () = stop.cancelled() => break,
                    () = &mut grace => point_out_missing_topics(&self.0, &configs.state).await?,
                    advanced = configs.advance() => {
                        advanced?;
                        tasks.reconcile(&configs.state).await?;
                    }
                }
            }
        }
        tasks.drain().await;
        Ok(Outcome { was_stopped: true, ..Outcome::default() })
    }
}

/// A mistyped topic would otherwise look like a quiet one.
async fn point_out_missing_topics(shared: &Shared, configs: &Configs) -> Result<()> {
    let topics: BTreeSet<_> = shared.log.topics().await?.into_iter().map(|topic| topic.name).collect();
    for (sink, stored) in configs.0.iter().filter(|(_, stored)| stored.target == Target::Running) {
        let Some(wanted) = stored.input.as_ref().map(|input| shared.cluster.selector(&input.topics())) else {
            continue;
        };
        for name in wanted.names.iter().filter(|name| !topics.contains(name.as_str())) {
            warn!("{sink} reads topic {name}, which does not exist yet; check `topics` if nothing will create it");
        }
        if wanted.names.is_empty() && !topics.iter().any(|topic| wanted.matches(topic)) {
            warn!("{sink} matches no topic yet; check `topics` if nothing will create one");
        }
    }
    Ok(())
}

struct Tasks {
    shared: Arc<Shared>,
    /// By connector and task index.
    running: BTreeMap<(String, u32), Running>,
    holds: Option<Vec<Hold>>,
}

struct Running {
    assignment: Arc<Assignment>,
    /// Taken once the task has ended.
    handle: Option<AbortOnDropHandle<Result<()>>>,
    failure: Option<Error>,
}

impl Tasks {
    async fn reconcile(&mut self, configs: &Configs) -> Result<()> {
        let inputs = configs.0.values().filter_map(|stored| stored.input.as_ref());
        let hold = |input: &SinkInput| Hold {
            group: input.group.clone(),
            max_bytes: input.hold_max_bytes,
            topics: self.shared.cluster.selector(&input.topics()),
        };
        let holds: Vec<_> = inputs.map(hold).collect();
        if self.holds.as_ref() != Some(&holds) {
            self.shared.log.set_holds(&self.shared.cluster.name, holds.clone()).await?;
            self.holds = Some(holds);
        }
        let wanted = plan(configs);
        let is_outdated = |id: &_, task: &mut Running| wanted.get(id) != Some(&&task.assignment.stored);
        let mut outdated: Vec<_> = self.running.extract_if(.., is_outdated).map(|(_, task)| task).collect();
        // The old task ends before its successor starts, so neither has to be fenced in the middle of its work.
        stop_all(outdated.iter_mut(), SINKS_STOP_LIMIT).await;
        for ((name, index), stored) in wanted {
            self.running
                .entry((name.clone(), index))
                .or_insert_with(|| Running::start(&self.shared, name, index, stored));
        }
        Ok(())
    }

    /// Waits for the sources to end by themselves, then for the sinks to deliver what those wrote.
    async fn finish(&mut self) -> BTreeMap<String, Error> {
        join_all(self.sources().map(Running::wait)).await;
        self.let_sinks_catch_up().await;
        self.running.iter().filter_map(|((name, _), task)| Some((name.clone(), task.failure.clone()?))).collect()
    }

    async fn drain(&mut self) {
        stop_all(self.sources(), SOURCES_STOP_LIMIT).await;
        let _ = timeout(SINKS_CATCH_UP_LIMIT, self.let_sinks_catch_up()).await;
        stop_all(self.sinks(), SINKS_STOP_LIMIT).await;
    }

    async fn let_sinks_catch_up(&mut self) {
        self.sinks().for_each(|task| task.assignment.finish.cancel());
        join_all(self.sinks().map(Running::wait)).await;
    }

    fn sources(&mut self) -> impl Iterator<Item = &mut Running> {
        self.running.values_mut().filter(|task| task.assignment.stored.input.is_none())
    }

    fn sinks(&mut self) -> impl Iterator<Item = &mut Running> {
        self.running.values_mut().filter(|task| task.assignment.stored.input.is_some())
    }
}

/// The tasks that this worker should run. In a cluster of one, that is all of them.
fn plan(configs: &Configs) -> BTreeMap<(String, u32), &Arc<StoredConnector>> {
    let running = configs.0.iter().filter(|(_, stored)| stored.target == Target::Running);
    running.flat_map(|(name, stored)| (0..stored.tasks).map(move |index| ((name.clone(), index), stored))).collect()
}

async fn stop_all(tasks: impl Iterator<Item = &mut Running>, limit: Duration) {
    join_all(tasks.map(|task| task.stop(limit))).await;
}

impl Running {
    fn start(shared: &Arc<Shared>, name: String, index: u32, stored: &Arc<StoredConnector>) -> Self {
        // At this level the span is there whatever the log filter, so that every line names its connector.
        let span = error_span!("task", connector = name, task = (stored.tasks > 1).then_some(index));
        let (stop, finish) = Default::default();
        let assignment = Arc::new(Assignment { name, index, stored: Arc::clone(stored), stop, finish });
        let handle = tokio::spawn(supervise(Arc::clone(shared), Arc::clone(&assignment)).instrument(span));
        Self { assignment, handle: Some(AbortOnDropHandle::new(handle)), failure: None }
    }

    /// Cancel-safe.
    async fn wait(&mut self) {
        if let Some(handle) = &mut self.handle {
            self.failure = handle.await.unwrap_or_else(|_| Err(panicked())).err();
            self.handle = None;
        }
    }

    async fn stop(&mut self, limit: Duration) {
        self.assignment.stop.cancel();
        if timeout(limit, self.wait()).await.is_err() {
            warn!("{} did not stop within {limit:?}; it will resume from its last commit", self.assignment.name);
            self.handle = None;
        }
    }
}
