//! `acequia run`: one process that is the broker and the only worker.

use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::Arc;

use acequia_broker::Broker;
use acequia_config::{Declared, Mistakes, Registry, Role, SecretKey, Validator, load_connectors};
use acequia_sdk::{CancellationToken, Error, Result};
use acequia_worker::{DEFAULT_BUDGET_BYTES, OnProgress, Outcome, Worker, WorkerSettings};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tracing::{error, info, warn};

use crate::settings::{WorkerOptions, settings_file};
use crate::{EXIT_USAGE, listeners, logging, progress, signals};

const CLUSTER: &str = "acequia";
const DEFAULT_DATA_DIR: &str = "acequia-data";

#[derive(clap::Args)]
pub(crate) struct Arguments {
    /// YAML files of connectors, or folders of them. With none, the stored connectors run
    #[arg(value_name = "PATH")]
    paths: Vec<PathBuf>,

    /// A YAML file of the options below, which flags and variables override [default: worker.yaml, if there is one]
    #[arg(long, env = "ACEQUIA_CONFIG", value_name = "FILE")]
    config: Option<PathBuf>,

    #[command(flatten)]
    options: WorkerOptions,
}

/// Everything that was read and checked before anything starts.
struct Standalone {
    options: WorkerOptions,
    validator: Arc<Validator>,
    /// `None` leaves the stored connectors as they are.
    declared: Option<Vec<Declared>>,
    on_progress: Option<OnProgress>,
}

pub(crate) fn main(arguments: Arguments, plugins: Registry) -> ExitCode {
    match prepare(arguments, plugins).map(Standalone::run_to_end) {
        Ok(Ok(())) => ExitCode::SUCCESS,
        Ok(Err(error)) => {
            error!("{error}");
            ExitCode::FAILURE
        }
        Err(mistakes) => {
            mistakes.0.iter().for_each(|mistake| error!("{mistake}"));
            ExitCode::from(EXIT_USAGE)
        }
    }
}

fn prepare(Arguments { paths, config, mut options }: Arguments, plugins: Registry) -> Result<Standalone, Mistakes> {
    let file = settings_file(config);
    let filled = file.as_deref().map_or(Ok(()), |file| options.fill_from(file));
    let bars = logging::start(options.log_format.unwrap_or_default(), options.log_level.unwrap_or_default());
    filled?;
    let validator = Arc::new(Validator::new(plugins));
    let declared = (!paths.is_empty()).then(|| load_connectors(&paths, file.as_deref(), &validator)).transpose()?;
    if let Some(file) = file {
        info!("settings from {}", file.display());
    }
    Ok(Standalone { options, validator, declared, on_progress: progress::bars(bars) })
}

impl Standalone {
    fn run_to_end(self) -> Result<()> {
        // The usual soft limit of 1,024 descriptors is there for `select`, which nothing here uses.
        let maximum = getrlimit(Resource::Nofile).maximum;
        let _ = setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum });
        let runtime = tokio::runtime::Runtime::new()
            .map_err(|error| Error::needs_operator(error).context("cannot start threads"))?;
        let outcome = runtime.block_on(self.run());
        // A task that overran its drain may still be stuck in a system call, and is not waited for.
        runtime.shutdown_background();
        outcome
    }

    async fn run(self) -> Result<()> {
        let stop = signals::stop_requested()?;
        let data_dir = self.options.data_dir.clone().unwrap_or_else(|| DEFAULT_DATA_DIR.into());
        let once = self.options.once.unwrap_or(false);
        let broker = Broker::open(&data_dir)?;
        let outcome = tokio::select! {
            biased;
            error = broker.failed() => return Err(error),
            outcome = self.serve(&broker, &data_dir, stop) => outcome,
        };
        broker.close().await?;
        conclude(&outcome?, once)
    }

    async fn serve(self, broker: &Broker, data_dir: &Path, stop: CancellationToken) -> Result<Outcome> {
        let Self { options, validator, declared, on_progress } = self;
        let (api, api_address) = listeners::API.bind(options.api).await?;
        let (kafka, kafka_address) = listeners::BROKER.bind(options.broker).await?;
        let (webhooks, webhooks_address) = listeners::WEBHOOKS.bind(options.webhooks).await?;
        let secret_key = match &options.secret_key_file {
            Some(file) => SecretKey::read(file)?,
            None => SecretKey::read_or_create(&data_dir.join("secret.key"))?,
        };
        let settings = WorkerSettings {
            cluster: CLUSTER.to_owned(),
            validator,
            secret_key,
            budget_bytes: options
                .budget_bytes
                .map_or(DEFAULT_BUDGET_BYTES, |size| size.0.try_into().unwrap_or(u32::MAX)),
            once: options.once.unwrap_or(false),
            on_progress,
            step_hook: None,
        };
        info!("Acequia {}, with its data in {}", env!("CARGO_PKG_VERSION"), data_dir.display());
        let worker = Worker::open(broker.log(), settings).await?;
        if let Some(declared) = declared {
            announce(&declared);
            worker.declare(declared).await?;
        }

        // The listeners outlast the drain, so that consumers get what it commits.
        let closing = CancellationToken::new();
        let _close_at_the_end = closing.clone().drop_guard();
        let checked = broker.clone();
        tokio::spawn(acequia_api::serve_api(api, Arc::new(move || checked.health().problems), closing.clone()));
        tokio::spawn(acequia_api::serve_webhooks(webhooks, closing.clone()));
        tokio::spawn(acequia_wire::serve(kafka, broker.clone(), closing, worker.internal_topics()));
        info!("API on http://{api_address}");
        info!("Kafka on {kafka_address}");
        info!("webhooks on http://{webhooks_address}");
        info!("ready");
        worker.run(stop).await
    }
}

fn announce(declared: &[Declared]) {
    for Declared { connector, file, .. } in declared {
        let role = if matches!(connector.role, Role::Source(_)) { "source" } else { "sink" };
        info!("running {}, a {} {role}, from {}", connector.name, connector.plugin, file.display());
    }
    if declared.is_empty() {
        warn!("the given paths declare no connector; name a YAML file, or a folder with `.yaml` files");
    }
}

fn conclude(outcome: &Outcome, once: bool) -> Result<()> {
    if !outcome.failed.is_empty() {
        let names: Vec<_> = outcome.failed.keys().map(String::as_str).collect();
        return Err(Error::needs_operator(format!("not finished: {} failed", names.join(", "))));
    }
    if once && outcome.was_stopped {
        return Err(Error::needs_operator("stopped before the work was done").hint("run again to go on from here"));
    }
    info!("{}", if once { "done" } else { "stopped" });
    Ok(())
}
