//! `acequia repair`: checks a data directory and, if asked to, mends it.

use std::io::Write;

use acequia_broker::{RepairMode, RepairReport};
use acequia_sdk::{Error, Result};

use crate::Ending;
use crate::settings::{self, DirectoryArguments};

#[derive(clap::Args)]
pub(crate) struct Arguments {
    #[command(flatten)]
    directory: DirectoryArguments,

    /// Accept the losses that a run without this flag lists, and change the directory
    #[arg(long)]
    apply: bool,
}

pub(crate) fn main(Arguments { directory, apply }: Arguments) -> Ending {
    let data_dir = settings::settle(directory.into(), Default::default())?.node.data_dir();
    let mode = if apply { RepairMode::Apply } else { RepairMode::Trial };
    Ok(acequia_broker::repair(&data_dir, mode).and_then(|report| conclude(report, mode)))
}

fn conclude(RepairReport { mut findings, kept_in }: RepairReport, mode: RepairMode) -> Result<()> {
    let mut outcome = Ok(());
    if findings.is_empty() {
        findings.push("No damage found.".into());
    } else if mode == RepairMode::Trial {
        outcome = Err(Error::needs_operator("the data directory is damaged, and nothing was changed")
            .hint("restore a backup, or run this again with --apply to accept these losses"));
    } else if kept_in.exists() {
        findings.push(format!("Repaired. The bytes that were cut are in {}.", kept_in.display()));
    } else {
        findings.push("Repaired.".into());
    }
    let printed = writeln!(std::io::stdout(), "{}", findings.join("\n"));
    outcome.and(printed.map_err(|error| Error::needs_operator(error).context("cannot print the report")))
}
