//! `acequia broker`: the integrated broker with no worker.

use tracing::info;

use crate::Ending;
use crate::node::{Plan, cores};
use crate::settings::{self, NodeArguments, WorkerOptions};

pub(crate) fn main(arguments: NodeArguments) -> Ending {
    let plan = Plan::new(settings::settle(arguments, WorkerOptions::default())?.node)?;
    // The journal's thread keeps one core busy. A further thread for it would add only wake-ups.
    let served = plan.run((cores() - 1).max(1), async |node| {
        node.greet();
        // Workers in other processes write their own topics, so none is protected.
        let stop = node.listen(Vec::new());
        info!("ready");
        stop.cancelled().await;
        Ok(())
    });
    Ok(served.inspect(|()| info!("stopped")))
}
