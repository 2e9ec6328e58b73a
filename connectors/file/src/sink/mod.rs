//! The file sink: writes each partition to a series of JSON Lines files, exactly once.

mod claim;
mod commit;
mod line;
mod writer;

use std::num::NonZeroU64;
use std::path::PathBuf;
use std::time::Duration;

use acequia_sdk::settings::{Period, Problem, Settings, Size};
use acequia_sdk::{Sink, SinkConfig, Task};
use schemars::JsonSchema;
use serde::Deserialize;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct FileSinkConfig {
    /// The folder that gets a folder of files for each topic.
    pub to: PathBuf,
    #[serde(default)]
    pub format: SinkFormat,
    /// Whether each line is an object with the key, headers, place and time beside the value.
    #[serde(default)]
    pub envelope: bool,
    /// When a file is finished and appears. Whichever limit is reached first applies.
    #[serde(default)]
    pub roll: Roll,
}

#[derive(Clone, Copy, Default, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum SinkFormat {
    /// One JSON value on each line.
    #[default]
    Jsonl,
}

#[derive(Clone, Copy, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub struct Roll {
    /// The largest file, unless a single record is larger.
    pub size: Size,
    /// The most records in a file.
    pub count: Option<NonZeroU64>,
    /// The longest that a record waits in an unfinished file.
    pub time: Period,
}

impl Default for Roll {
    fn default() -> Self {
        Self { size: Size(128_000_000), count: None, time: Period(Duration::from_secs(60)) }
    }
}

impl Settings for FileSinkConfig {
    fn problems(&self) -> Vec<Problem> {
        let to = self.to.to_string_lossy();
        if to.trim().is_empty() || to.contains("://") {
            return vec![Problem::new(&["to"], "this is not the path of a folder; write one such as `out`")];
        }
        Vec::new()
    }
}

impl SinkConfig for FileSinkConfig {
    const NAME: &'static str = "file";

    fn build(self, task: Task) -> Box<dyn Sink> {
        Box::new(writer::FileSink::new(self, task))
    }
}
