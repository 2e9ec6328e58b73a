//! `acequia broker`: the integrated broker with no worker.

use tracing::info;

use crate::Ending;
use crate::node::Plan;
use crate::settings::{self, NodeArguments, WorkerOptions};

pub(crate) fn main(arguments: NodeArguments) -> Ending {
    let plan = Plan::new(settings::settle(arguments, WorkerOptions::default())?.node)?;
    let served = plan.run(async |node| {
        node.greet();
        // Workers in other processes write their own topics, so none is protected.
        let stop = node.listen(Vec::new());
        info!("ready");
        stop.cancelled().await;
        Ok(())
    });
    Ok(served.inspect(|()| info!("stopped")))
}
