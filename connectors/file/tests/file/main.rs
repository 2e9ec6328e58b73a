//! The source and the sink on real folders, with the test in the worker's place.

mod completeness;
mod identity;
mod inbox;
mod paths;
mod sink;

use std::sync::Arc;

use acequia_sdk::{StepHook, Task};

fn task(connector: &str, step_hook: Option<StepHook>) -> Task {
    let (cluster, connector) = ("acequia".into(), connector.into());
    Task { cluster, connector, index: 0, record_max_bytes: 1 << 20, reporter: Arc::new(|_| {}), step_hook }
}
