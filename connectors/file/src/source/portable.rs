//! Takes the place of `watch` on systems other than Linux, where listings and file times are all there is.

use std::fs::File;
use std::path::Path;
use std::time::{Duration, SystemTime};

use tokio::runtime::Handle;

pub(super) fn has_writer(_: &File) -> Option<bool> {
    None
}

#[derive(Default)]
pub(super) struct Watcher {}

impl Watcher {
    pub fn start(_: &Handle, _: Duration) -> Self {
        Self {}
    }

    pub fn add(&mut self, _: &Path) {}

    pub fn saw_arrive(&mut self, _: &Path, _: SystemTime) -> bool {
        false
    }

    pub fn was_watching(&self, _: &Path, _: SystemTime) -> bool {
        false
    }

    pub fn take_events(&mut self) {}

    pub async fn activity(&mut self) {
        std::future::pending().await
    }
}
