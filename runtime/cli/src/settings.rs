//! The worker's settings. One struct gives the flags, the `ACEQUIA_*` variables and the keys of `worker.yaml`.

use std::path::{Path, PathBuf};

use acequia_config::{Mistakes, load_settings};
use acequia_sdk::settings::{Settings, Size};
use clap::builder::BoolishValueParser;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::listeners::Address;
use crate::logging::{LogFormat, LogLevel};

const DEFAULT_FILE: &str = "worker.yaml";

#[derive(clap::Args, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct WorkerOptions {
    /// Where topics and progress are stored [default: acequia-data]
    #[arg(long, env = "ACEQUIA_DATA_DIR", value_name = "DIR")]
    pub data_dir: Option<PathBuf>,

    /// Where the HTTP API listens [default: 127.0.0.1:8083]
    #[arg(long, env = "ACEQUIA_API", value_name = "ADDR")]
    pub api: Option<Address>,

    /// Where Kafka clients connect [default: 127.0.0.1:9092]
    #[arg(long, env = "ACEQUIA_BROKER", value_name = "ADDR")]
    pub broker: Option<Address>,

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

    /// The form of the log, which goes to standard error [default: text]
    #[arg(long, env = "ACEQUIA_LOG_FORMAT", value_name = "FORMAT", ignore_case = true)]
    pub log_format: Option<LogFormat>,

    /// The least severe messages to log [default: info]
    #[arg(long, env = "ACEQUIA_LOG_LEVEL", value_name = "LEVEL", ignore_case = true)]
    pub log_level: Option<LogLevel>,
}

impl Settings for WorkerOptions {}

/// The file that is named, or else `worker.yaml` if the working directory has one.
pub(crate) fn settings_file(named: Option<PathBuf>) -> Option<PathBuf> {
    named.or_else(|| Path::new(DEFAULT_FILE).exists().then(|| DEFAULT_FILE.into()))
}

impl WorkerOptions {
    /// Takes from the file what no flag or variable has set.
    pub fn fill_from(&mut self, file: &Path) -> Result<(), Mistakes> {
        let Self { data_dir, api, broker, webhooks, once, secret_key_file, budget_bytes, log_format, log_level } =
            load_settings(file)?;
        macro_rules! fill {
            ($($field:ident),*) => { $(self.$field = self.$field.take().or($field);)* };
        }
        fill!(data_dir, api, broker, webhooks, once, secret_key_file, budget_bytes, log_format, log_level);
        Ok(())
    }
}
