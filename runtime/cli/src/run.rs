//! `acequia run`: one process that is the broker and the only worker.

use std::path::PathBuf;
use std::sync::Arc;

use acequia_config::{Declared, Registry, Role, SecretKey, Validator, load_connectors};
use acequia_sdk::{Error, Result};
use acequia_worker::{DEFAULT_BUDGET_BYTES, OnProgress, Outcome, Worker, WorkerSettings};
use tracing::{info, warn};

use crate::node::{Node, Plan, cores};
use crate::settings::{self, NodeArguments, WorkerOptions};
use crate::{Ending, listeners, progress};

const CLUSTER: &str = "acequia";

#[derive(clap::Args)]
pub(crate) struct Arguments {
    /// YAML files of connectors, or folders of them. With none, the stored connectors run
    #[arg(value_name = "PATH")]
    paths: Vec<PathBuf>,

    #[command(flatten)]
    node: NodeArguments,

    #[command(flatten)]
    worker: WorkerOptions,
}

/// Everything that was read and checked before anything starts.
struct Standalone {
    options: WorkerOptions,
    validator: Arc<Validator>,
    /// `None` leaves the stored connectors as they are.
    declared: Option<Vec<Declared>>,
    on_progress: Option<OnProgress>,
}

pub(crate) fn main(Arguments { paths, node, worker }: Arguments, plugins: Registry) -> Ending {
    let settled = settings::settle(node, worker)?;
    let validator = Arc::new(Validator::new(plugins));
    let own_files: Vec<_> = settled.file.iter().chain(&settled.node.broker_users_file).cloned().collect();
    let load = || load_connectors(&paths, &own_files, &validator);
    let declared = (!paths.is_empty()).then(load).transpose()?;
    let plan = Plan::new(settled.node)?;
    let once = settled.worker.once.unwrap_or(false);
    let standalone =
        Standalone { options: settled.worker, validator, declared, on_progress: progress::bars(settled.bars) };
    Ok(plan.run(cores(), async |node| standalone.serve(node).await).and_then(|outcome| conclude(&outcome, once)))
}

impl Standalone {
    async fn serve(self, node: Node) -> Result<Outcome> {
        let Self { options, validator, declared, on_progress } = self;
        let (webhooks, webhooks_address) = listeners::WEBHOOKS.bind(options.webhooks, false).await?;
        let secret_key = match &options.secret_key_file {
            Some(file) => SecretKey::read(file)?,
            None => SecretKey::read_or_create(&node.data_dir.join("secret.key"))?,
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
        node.greet();
        let worker = Worker::open(node.broker.log(), settings).await?;
        if let Some(declared) = declared {
            announce(&declared);
            worker.declare(declared).await?;
        }

        tokio::spawn(acequia_api::serve_webhooks(webhooks, node.closing.clone()));
        let stop = node.listen(worker.internal_topics());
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
