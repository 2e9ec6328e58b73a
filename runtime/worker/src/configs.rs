//! The config topic. Each connector is one self-contained JSON record, under the key `connector-NAME`.

use std::collections::BTreeMap;
use std::sync::Arc;

use acequia_log::TopicSelector;
use acequia_log::batch::BatchWriter;
use acequia_sdk::{Offset, TopicPartition};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use uuid::Uuid;

use crate::state_topic::{self, State};

const KEY_PREFIX: &str = "connector-";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct StoredConnector {
    /// Tells this connector from a deleted one of the same name.
    pub incarnation: Uuid,
    pub target: Target,
    /// The file that declared it.
    pub file: String,
    pub tasks: u32,
    /// What a sink reads, kept resolved so that its topics are held also while its config cannot be.
    pub input: Option<SinkInput>,
    /// With references unresolved and literal secrets sealed.
    pub config: Value,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Target {
    Running,
    Stopped,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct SinkInput {
    pub group: String,
    pub names: Vec<String>,
    pub pattern: Option<String>,
    pub hold_max_bytes: Option<u64>,
    /// For `start: latest`, where its partitions ended when it was created. Fixing that here keeps a restart
    /// before the first flush from skipping what came since.
    pub latest: Vec<(TopicPartition, Offset)>,
}

impl SinkInput {
    pub fn topics(&self) -> TopicSelector {
        let pattern = self.pattern.as_ref().and_then(|pattern| pattern.parse().ok());
        TopicSelector { names: self.names.clone(), pattern, excluded: Vec::new() }
    }
}

#[derive(Default)]
pub(crate) struct Configs(pub BTreeMap<String, Arc<StoredConnector>>);

impl State for Configs {
    fn apply(&mut self, key: &[u8], value: Option<&[u8]>) -> Result<(), serde_json::Error> {
        if let Some(name) = String::from_utf8_lossy(key).strip_prefix(KEY_PREFIX) {
            match value {
                Some(value) => self.0.insert(name.to_owned(), serde_json::from_slice(value)?),
                None => self.0.remove(name),
            };
        }
        Ok(())
    }
}

pub(crate) fn put(batch: &mut BatchWriter, name: &str, connector: &StoredConnector) {
    let value = serde_json::to_string(connector).expect("a stored connector serialises as JSON");
    state_topic::put(batch, &format!("{KEY_PREFIX}{name}"), Some(&value));
}
