//! SIGTERM and Ctrl-C: the first asks for a drain, and a second ends the process at once.

use acequia_sdk::{CancellationToken, Error, Result};
use tokio::signal::unix::{SignalKind, signal};
use tracing::{info, warn};

pub(crate) fn stop_requested() -> Result<CancellationToken> {
    let listen = |kind| signal(kind).map_err(|error| Error::needs_operator(error).context("cannot handle signals"));
    let (mut terminate, mut interrupt) = (listen(SignalKind::terminate())?, listen(SignalKind::interrupt())?);
    let stop = CancellationToken::new();
    let requested = stop.clone();
    tokio::spawn(async move {
        loop {
            tokio::select! {
                _ = terminate.recv() => {}
                _ = interrupt.recv() => {}
            }
            if stop.is_cancelled() {
                warn!("stopping at once; the next start resumes from the last commit");
                std::process::exit(1);
            }
            info!("draining");
            stop.cancel();
        }
    });
    Ok(requested)
}
