//! The command line. This is the only crate that names the log's adapters and the connectors.

mod broker;
mod listeners;
mod logging;
mod node;
mod progress;
mod properties;
mod repair;
mod run;
mod security;
mod settings;
mod signals;

use std::process::ExitCode;

use acequia_config::Mistakes;
pub use acequia_config::Registry;
use clap::Parser;
use tracing::error;

/// Moves Postgres changes and files into Kafka-compatible topics and out again, exactly once.
#[derive(Parser)]
#[command(name = "acequia", version)]
enum Command {
    /// Runs the connectors of YAML files and folders, on the integrated broker.
    Run(run::Arguments),
    /// Runs the integrated broker alone, for Kafka clients and for workers in other processes.
    Broker(settings::NodeArguments),
    /// Checks a data directory for damage, lists what is lost, and with --apply makes it usable again.
    Repair(repair::Arguments),
}

pub fn built_in_plugins() -> Registry {
    Registry::default()
        .with_source::<acequia_postgres::PostgresSourceConfig>()
        .with_source::<acequia_file::FileSourceConfig>()
        .with_sink::<acequia_file::FileSinkConfig>()
}

/// Runs the command that the process's arguments name, with these plugins.
pub fn main(plugins: Registry) -> ExitCode {
    let outcome = match Command::parse() {
        Command::Run(arguments) => run::main(arguments, plugins),
        Command::Broker(arguments) => broker::main(arguments),
        Command::Repair(arguments) => repair::main(arguments),
    };
    match outcome {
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

/// How a command ended, unless mistakes kept it from starting.
type Ending = Result<acequia_sdk::Result<()>, Mistakes>;

/// The exit code for a mistake in arguments or YAML, found before anything started. It is clap's too.
const EXIT_USAGE: u8 = 2;
