//! The plugins that a binary is built with.

use std::collections::BTreeMap;

use acequia_sdk::settings::{Problem, Settings};
use acequia_sdk::{Sink, SinkConfig, Source, SourceConfig, Task};
use serde_json::{Map, Value, json};

use crate::shape;

/// Settings that have passed validation, waiting for the task that they will run as.
pub(crate) type Build<T> = Box<dyn FnOnce(Task) -> Box<T> + Send>;

pub(crate) struct Plugin<T: ?Sized> {
    pub stream_labels: &'static [&'static str],
    pub parse: fn(&Value) -> Result<Build<T>, Vec<Problem>>,
    schema: Value,
}

pub(crate) type Plugins<T> = BTreeMap<&'static str, Plugin<T>>;

#[derive(Default)]
pub struct Registry {
    pub(crate) sources: Plugins<dyn Source>,
    pub(crate) sinks: Plugins<dyn Sink>,
}

impl Registry {
    #[must_use]
    pub fn with_source<C: SourceConfig>(mut self) -> Self {
        let parse = |value: &Value| checked::<C>(value).map(|config| Box::new(|task| config.build(task)) as Build<_>);
        let plugin = Plugin { stream_labels: C::STREAM_LABELS, parse, schema: shape::schema_of::<C>() };
        self.sources.insert(C::NAME, plugin);
        self
    }

    #[must_use]
    pub fn with_sink<C: SinkConfig>(mut self) -> Self {
        let parse = |value: &Value| checked::<C>(value).map(|config| Box::new(|task| config.build(task)) as Build<_>);
        self.sinks.insert(C::NAME, Plugin { stream_labels: &[], parse, schema: shape::schema_of::<C>() });
        self
    }
}

/// The schema of a map from a plugin's name to its settings.
pub(crate) fn schema_of_choice<T: ?Sized>(plugins: &Plugins<T>) -> Value {
    let properties: Map<_, _> =
        plugins.iter().map(|(name, plugin)| (name.to_string(), plugin.schema.clone())).collect();
    json!({ "type": "object", "properties": properties, "additionalProperties": false })
}

pub(crate) fn checked<C: Settings>(value: &Value) -> Result<C, Vec<Problem>> {
    let config: C = shape::parse(value)?;
    let problems = config.problems();
    if problems.is_empty() { Ok(config) } else { Err(problems) }
}
