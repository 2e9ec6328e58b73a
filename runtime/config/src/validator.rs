//! The one validation: from a config as it is written or stored, to a typed connector or all of its problems.

use acequia_sdk::settings::Problem;
use serde_json::{Map, Value};

use crate::connector::ConnectorSettings;
use crate::registry::{self, Build, Plugins};
use crate::{Connector, Registry, Role, SecretKey, SinkRole, SourceRole, references, shape};

pub struct Validator {
    registry: Registry,
    schema: Value,
}

impl Validator {
    pub fn new(registry: Registry) -> Self {
        let mut schema = shape::schema_of::<ConnectorSettings>();
        schema["properties"]["source"] = registry::schema_of_choice(&registry.sources);
        schema["properties"]["sink"] = registry::schema_of_choice(&registry.sinks);
        Self { registry, schema }
    }

    /// Reads the references' current values, and touches nothing else outside.
    pub fn validate(&self, config: &Value) -> Result<Connector, Vec<Problem>> {
        self.typed(&shape::conform(config.clone(), &self.schema, references::resolve)?)
    }

    /// Validates a config as [`Self::seal`] left it.
    pub fn validate_sealed(&self, config: &Value, key: &SecretKey) -> Result<Connector, Vec<Problem>> {
        self.typed(&shape::conform(config.clone(), &self.schema, |text| references::resolve(&key.unseal(text)?))?)
    }

    /// Gives a valid config as it may be stored: references stay as they are, and literal secrets are sealed.
    pub fn seal(&self, config: &Value, key: &SecretKey) -> Value {
        self.with_secrets(
            config,
            |text| if references::holds_no_literal(text) { text.to_owned() } else { key.seal(text) },
        )
    }

    /// Whether two sealed configs say the same. Their text cannot tell, as each sealing differs.
    pub fn is_same(&self, a: &Value, b: &Value, key: &SecretKey) -> bool {
        let unsealed = |config| self.with_secrets(config, |text| key.unseal(text).unwrap_or_else(|_| text.to_owned()));
        unsealed(a) == unsealed(b)
    }

    fn with_secrets(&self, config: &Value, rewrite: impl Fn(&str) -> String) -> Value {
        let mut config = config.clone();
        shape::map_secrets(&mut config, &self.schema, rewrite);
        config
    }

    fn typed(&self, config: &Value) -> Result<Connector, Vec<Problem>> {
        let settings: ConnectorSettings = registry::checked(config)?;
        let (plugin, tasks, role) = match (&settings.source, &settings.sink) {
            (Some(choice), _) => {
                let (plugin, build) = choose("source", choice, &self.registry.sources)?;
                let stream_labels = self.registry.sources[plugin].stream_labels;
                let topic = settings.topic.clone().map(|topic| topic.0).unwrap_or_default();
                topic.check(&settings.name, stream_labels).map_err(|cause| vec![Problem::new(&["topic"], cause)])?;
                // A source is one loop over its origin, whatever `tasks` would allow.
                (plugin, 1, Role::Source(SourceRole { topic, stream_labels, build }))
            }
            (None, choice) => {
                let (plugin, build) = choose("sink", &choice.clone().unwrap_or_default(), &self.registry.sinks)?;
                let topics = settings.selector().map_err(|problem| vec![problem])?;
                let sink = SinkRole {
                    topics,
                    start: settings.start.unwrap_or_default(),
                    group: settings.group.clone(),
                    hold_max_bytes: settings.hold_max_bytes.map(|size| size.0),
                    build,
                };
                (plugin, settings.tasks.map_or(1, u32::from), Role::Sink(sink))
            }
        };
        Ok(Connector { record_max_bytes: settings.record_max_bytes(), name: settings.name, plugin, tasks, role })
    }
}

fn choose<T: ?Sized>(
    role: &str,
    choice: &Map<String, Value>,
    plugins: &Plugins<T>,
) -> Result<(&'static str, Build<T>), Vec<Problem>> {
    let Some((name, plugin)) = plugins.iter().find(|(name, _)| choice.len() == 1 && choice.contains_key(**name)) else {
        let names = plugins.keys().copied().collect::<Vec<_>>().join("`, `");
        return Err(vec![Problem::new(&[role], format!("a {role} is exactly one plugin; choose from `{names}`"))]);
    };
    let build = (plugin.parse)(&choice[*name]).map_err(|mut problems| {
        for problem in &mut problems {
            problem.path.splice(..0, [role.to_owned(), name.to_string()]);
        }
        problems
    })?;
    Ok((name, build))
}
