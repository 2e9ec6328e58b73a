//! The log on standard error, as text or JSON.

use std::io::{self, IsTerminal, Write};

use indicatif::{MultiProgress, ProgressDrawTarget};
use schemars::JsonSchema;
use serde::Deserialize;
use tracing::Level;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

#[derive(Clone, Copy, Default, PartialEq, Eq, clap::ValueEnum, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub(crate) enum LogFormat {
    #[default]
    Text,
    Json,
}

#[derive(Clone, Copy, Default, clap::ValueEnum, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub(crate) enum LogLevel {
    Error,
    Warn,
    #[default]
    Info,
    Debug,
}

/// Starts the log, and gives the area below it where progress bars go. That is hidden unless a person watches.
pub(crate) fn start(format: LogFormat, level: LogLevel) -> MultiProgress {
    let is_watched = format == LogFormat::Text && io::stderr().is_terminal();
    let bars = MultiProgress::with_draw_target(if is_watched {
        ProgressDrawTarget::stderr()
    } else {
        ProgressDrawTarget::hidden()
    });
    let level = match level {
        LogLevel::Error => Level::ERROR,
        LogLevel::Warn => Level::WARN,
        LogLevel::Info => Level::INFO,
        LogLevel::Debug => Level::DEBUG,
    };
    // The database driver logs statements and the parts of a URL that it does not know, which may be secrets.
    let filter = Targets::new().with_default(level).with_target("sqlx", Level::ERROR);
    let writer = AboveBars(bars.clone());
    let layer = tracing_subscriber::fmt::layer().with_writer(move || writer.clone()).log_internal_errors(false);
    let layer = match format {
        LogFormat::Text => {
            layer.with_target(false).with_ansi(is_watched && std::env::var_os("NO_COLOR").is_none()).boxed()
        }
        LogFormat::Json => layer.json().flatten_event(true).with_span_list(false).boxed(),
    };
    tracing_subscriber::registry().with(layer).with(filter).init();
    bars
}

#[derive(Clone)]
struct AboveBars(MultiProgress);

impl Write for AboveBars {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        self.0.suspend(|| io::stderr().write_all(line)).map(|()| line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
