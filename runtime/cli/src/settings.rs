//! The settings. Each field of the two option structs is a flag, an `ACEQUIA_*` variable and a key of `worker.yaml`.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use acequia_config::{Mistakes, load_settings, parse};
use acequia_sdk::settings::{Problem, Settings, Size};
use acequia_wire::Endpoint;
use clap::builder::BoolishValueParser;
use indicatif::MultiProgress;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;
use tracing::info;

use crate::listeners::Address;
use crate::logging::{self, LogFormat, LogLevel};
use crate::properties::Properties;

const DEFAULT_FILE: &str = "worker.yaml";
const DEFAULT_DATA_DIR: &str = "acequia-data";

#[derive(clap::Args)]
pub(crate) struct NodeArguments {
    /// A YAML file of the options below, which flags and variables override [default: worker.yaml, if there is one]
    #[arg(long, env = "ACEQUIA_CONFIG", value_name = "FILE")]
    config: Option<PathBuf>,

    #[command(flatten)]
    options: NodeOptions,
}

#[derive(clap::Args)]
pub(crate) struct DirectoryArguments {
    /// The data directory [default: the one that worker.yaml names, or acequia-data]
    #[arg(long, env = "ACEQUIA_DATA_DIR", value_name = "DIR")]
    data_dir: Option<PathBuf>,

    /// The settings file to take it from, in place of worker.yaml
    #[arg(long, env = "ACEQUIA_CONFIG", value_name = "FILE")]
    config: Option<PathBuf>,
}

impl From<DirectoryArguments> for NodeArguments {
    fn from(DirectoryArguments { data_dir, config }: DirectoryArguments) -> Self {
        Self { config, options: NodeOptions { data_dir, ..NodeOptions::default() } }
    }
}

// For every command that serves a data directory.
#[derive(Default, clap::Args, Deserialize, JsonSchema)]
pub(crate) struct NodeOptions {
    /// Where topics and progress are stored [default: acequia-data]
    #[arg(long, env = "ACEQUIA_DATA_DIR", value_name = "DIR")]
    pub data_dir: Option<PathBuf>,

    /// Where the HTTP API listens [default: 127.0.0.1:8083]
    #[arg(long, env = "ACEQUIA_API", value_name = "ADDR")]
    pub api: Option<Address>,

    /// Where Kafka clients connect [default: 127.0.0.1:9092]
    #[arg(long, env = "ACEQUIA_BROKER", value_name = "ADDR")]
    pub broker: Option<Address>,

    /// Where Kafka clients are told to connect [default: the address that each one came in on]
    #[arg(long, env = "ACEQUIA_ADVERTISE", value_name = "HOST:PORT")]
    #[schemars(with = "Option<String>")]
    pub advertise: Option<Endpoint>,

    /// Sets a property of the broker, under Kafka's name. It may be repeated
    #[arg(long, env = "ACEQUIA_BROKER_SET", value_name = "PROPERTY=VALUE")]
    #[serde(default, deserialize_with = "Properties::from_map")]
    #[schemars(with = "BTreeMap<String, Value>")]
    pub broker_set: Vec<Properties>,

    /// The broker's certificate chain, in PEM form. With it, Kafka clients must use TLS
    #[arg(long, env = "ACEQUIA_BROKER_TLS_CERT", value_name = "FILE")]
    pub broker_tls_cert: Option<PathBuf>,

    /// The private key of that certificate, in PEM form
    #[arg(long, env = "ACEQUIA_BROKER_TLS_KEY", value_name = "FILE")]
    pub broker_tls_key: Option<PathBuf>,

    /// A YAML map of user name to password. With it, Kafka clients must log in
    #[arg(long, env = "ACEQUIA_BROKER_USERS_FILE", value_name = "FILE")]
    pub broker_users_file: Option<PathBuf>,

    /// The form of the log, which goes to standard error [default: text]
    #[arg(long, env = "ACEQUIA_LOG_FORMAT", value_name = "FORMAT", ignore_case = true)]
    pub log_format: Option<LogFormat>,

    /// The least severe messages to log [default: info]
    #[arg(long, env = "ACEQUIA_LOG_LEVEL", value_name = "LEVEL", ignore_case = true)]
    pub log_level: Option<LogLevel>,
}

impl NodeOptions {
    pub fn data_dir(&self) -> PathBuf {
        self.data_dir.clone().unwrap_or_else(|| DEFAULT_DATA_DIR.into())
    }
}

// For a command that runs connectors.
#[derive(Default, clap::Args, Deserialize, JsonSchema)]
pub(crate) struct WorkerOptions {
    /// Where webhooks are received [default: 127.0.0.1:8084]
    #[arg(long, env = "ACEQUIA_WEBHOOKS", value_name = "ADDR")]
    pub webhooks: Option<Address>,

    /// Drain sources up to what exists now, let sinks finish, and exit
    #[arg(long, env = "ACEQUIA_ONCE", value_name = "BOOL", value_parser = BoolishValueParser::new())]
    #[arg(num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    pub once: Option<bool>,

    /// The key that seals literal secrets in stored configs [default: secret.key, made in the data directory]
    #[arg(long, env = "ACEQUIA_SECRET_KEY_FILE", value_name = "FILE")]
    pub secret_key_file: Option<PathBuf>,

    /// What all sources together may hold in batches that are not yet on disk [default: 32MiB]
    #[arg(long, env = "ACEQUIA_BUDGET_BYTES", value_name = "SIZE")]
    pub budget_bytes: Option<Size>,
}

/// One file serves every command, so each accepts all of its keys.
#[derive(JsonSchema)]
#[schemars(deny_unknown_fields)]
struct Options {
    #[schemars(flatten)]
    node: NodeOptions,
    #[schemars(flatten)]
    worker: WorkerOptions,
}

/// Serde's `flatten` forgets the key of a bad value, and with it the line, so each part is parsed by itself.
#[derive(Deserialize, JsonSchema)]
#[serde(transparent)]
#[schemars(with = "Options")]
struct Document(Value);

impl Document {
    fn options(&self) -> Result<Options, Vec<Problem>> {
        Ok(Options { node: parse(&self.0)?, worker: parse(&self.0)? })
    }
}

impl Settings for Document {
    fn problems(&self) -> Vec<Problem> {
        self.options().err().unwrap_or_default()
    }
}

impl Options {
    /// Takes from the file what no flag or variable has set.
    fn fill_from(&mut self, file: &Path) -> Result<(), Mistakes> {
        let mut stored = load_settings::<Document>(file)?.options().expect("loading has checked it");
        // Later properties override earlier ones.
        self.node.broker_set.splice(..0, stored.node.broker_set.drain(..));
        macro_rules! fill {
            ($part:ident: $type:ident { $($field:ident),* } $(except $merged:ident)?) => {
                let $type { $($field,)* $($merged: _)? } = stored.$part;
                $(self.$part.$field = self.$part.$field.take().or($field);)*
            };
        }
        fill!(node: NodeOptions {
            data_dir, api, broker, advertise, broker_tls_cert, broker_tls_key, broker_users_file, log_format, log_level
        } except broker_set);
        fill!(worker: WorkerOptions { webhooks, once, secret_key_file, budget_bytes });
        Ok(())
    }
}

pub(crate) struct Settled {
    pub node: NodeOptions,
    pub worker: WorkerOptions,
    pub file: Option<PathBuf>,
    pub bars: MultiProgress,
}

/// Completes the arguments from the settings file, and starts the log.
pub(crate) fn settle(node: NodeArguments, worker: WorkerOptions) -> Result<Settled, Mistakes> {
    let file = node.config.or_else(|| Path::new(DEFAULT_FILE).exists().then(|| DEFAULT_FILE.into()));
    let mut options = Options { node: node.options, worker };
    let filled = file.as_deref().map_or(Ok(()), |file| options.fill_from(file));
    let Options { node, worker } = options;
    let bars = logging::start(node.log_format.unwrap_or_default(), node.log_level.unwrap_or_default());
    filled?;
    if let Some(file) = &file {
        info!("settings from {}", file.display());
    }
    Ok(Settled { node, worker, file, bars })
}
