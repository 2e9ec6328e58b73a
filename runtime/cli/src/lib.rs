//! The command line. This is the only crate that names the log's adapters and the connectors.

mod listeners;
mod logging;
mod progress;
mod run;
mod settings;
mod signals;

use std::process::ExitCode;

pub use acequia_config::Registry;
use clap::Parser;

/// Moves Postgres changes and files into Kafka-compatible topics and out again, exactly once.
#[derive(Parser)]
#[command(name = "acequia", version)]
enum Command {
    /// Runs the connectors of YAML files and folders, on the integrated broker.
    Run(run::Arguments),
}

pub fn built_in_plugins() -> Registry {
    Registry::default()
        .with_source::<acequia_postgres::PostgresSourceConfig>()
        .with_source::<acequia_file::FileSourceConfig>()
        .with_sink::<acequia_file::FileSinkConfig>()
}

/// Runs the command that the process's arguments name, with these plugins.
pub fn main(plugins: Registry) -> ExitCode {
    match Command::parse() {
        Command::Run(arguments) => run::main(arguments, plugins),
    }
}

/// The exit code for a mistake in arguments or YAML, found before anything started. It is clap's too.
const EXIT_USAGE: u8 = 2;
