//! The integrated broker keeps the promises of the `Log` interface.

use std::sync::Arc;

use acequia_broker::Broker;
use acequia_log::Log;
use tempfile::TempDir;

async fn open() -> (Arc<dyn Log>, (Broker, TempDir)) {
    let folder = TempDir::new().unwrap();
    let broker = Broker::open(folder.path()).unwrap();
    (broker.log(), (broker, folder))
}

acequia_log::contract_tests!(open);
