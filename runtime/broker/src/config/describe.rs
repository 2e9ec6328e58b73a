//! Each config's value and where it comes from, as DescribeConfigs reports them.

use super::kind::{Kind, typed};
use super::properties::PROPERTIES;
use super::{Definition, Overrides};
use crate::catalog::{Defaults, Topic};
use crate::{Broker, Settings};

/// In order of precedence, with Kafka's numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ConfigSource {
    Topic = 1,
    Node = 2,
    Cluster = 3,
    Start = 4,
    BuiltIn = 5,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ConfigValue {
    pub name: &'static str,
    pub value: String,
    pub source: ConfigSource,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ConfigEntry {
    pub name: &'static str,
    /// `None` for a property that gives way to another one when it is not set.
    pub value: Option<String>,
    pub source: ConfigSource,
    pub kind: Kind,
    pub is_read_only: bool,
    pub documentation: &'static str,
    /// Every place that has a value for it, the one in force first.
    pub synonyms: Vec<ConfigValue>,
}

impl Broker {
    pub fn describe_topic(&self, topic: &Topic) -> Vec<ConfigEntry> {
        let (settings, defaults) = (self.settings(), self.0.store.catalog.read().defaults.clone());
        let describe = |definition: &Definition| {
            let own = set_in(&topic.overrides, definition.name, definition.name, ConfigSource::Topic);
            let mut synonyms: Vec<_> = own.into_iter().chain(definition.defaults(settings, &defaults)).collect();
            // Kafka leaves out a built-in value that is in another unit.
            synonyms.pop_if(|last| last.source == ConfigSource::BuiltIn && !definition.coarser.is_empty());
            let (value, source) = match synonyms.first() {
                Some(first) if first.source == ConfigSource::Start => (definition.given(settings), first.source),
                Some(first) => (Some(first.value.clone()), first.source),
                None => (Some(definition.default.into()), ConfigSource::BuiltIn),
            };
            ConfigEntry { value, source, ..definition.entry(definition.name, synonyms) }
        };
        Definition::all().map(describe).collect()
    }

    pub fn describe_node(&self) -> Vec<ConfigEntry> {
        describe_properties(self.settings(), &self.0.store.catalog.read().defaults)
    }

    /// Only what has been set for the whole cluster.
    pub fn describe_cluster(&self) -> Vec<ConfigEntry> {
        let defaults = Defaults { node: Overrides::new(), ..self.0.store.catalog.read().defaults.clone() };
        let mut entries = describe_properties(self.settings(), &defaults);
        entries.retain(|entry| entry.source == ConfigSource::Cluster);
        entries.iter_mut().for_each(|entry| entry.synonyms.truncate(1));
        entries
    }
}

fn describe_properties(settings: &Settings, defaults: &Defaults) -> Vec<ConfigEntry> {
    let built_in = Settings::default();
    let own = PROPERTIES.iter().map(|property| {
        let name = property.name;
        let given = set_in(&settings.given, name, name, ConfigSource::Start);
        let source = given.as_ref().map_or(ConfigSource::BuiltIn, |given| given.source);
        let default = ConfigValue { name, value: (property.get)(&built_in), source: ConfigSource::BuiltIn };
        ConfigEntry {
            name,
            value: Some((property.get)(settings)),
            source,
            kind: property.kind,
            is_read_only: true,
            documentation: property.documentation,
            synonyms: given.into_iter().chain([default]).collect(),
        }
    });
    let for_topics = Definition::all().flat_map(|definition| {
        definition.properties().map(move |(name, unit)| {
            let entry = definition.entry(name, definition.defaults(settings, defaults));
            ConfigEntry { is_read_only: unit != 1, ..entry }
        })
    });
    own.chain(for_topics).collect()
}

fn set_in(values: &Overrides, key: &str, name: &'static str, source: ConfigSource) -> Option<ConfigValue> {
    Some(ConfigValue { name, value: values.get(key)?.clone(), source })
}

impl Definition {
    /// The broker's values for this config, the one in force first.
    fn defaults(&self, settings: &Settings, defaults: &Defaults) -> Vec<ConfigValue> {
        let (Some(property), Some((coarsest, unit))) = (self.property, self.properties().last()) else {
            return Vec::new();
        };
        let changed = [(&defaults.node, ConfigSource::Node), (&defaults.cluster, ConfigSource::Cluster)];
        let changed = changed.into_iter().filter_map(|(values, source)| set_in(values, self.name, property, source));
        let given = self.properties().filter_map(|(name, _)| set_in(&settings.given, name, name, ConfigSource::Start));
        // Kafka has its built-in value under the name with the largest unit.
        let value = if unit == 1 { self.default.into() } else { (typed::<i64>(self.default) / unit).to_string() };
        let built_in = ConfigValue { name: coarsest, value, source: ConfigSource::BuiltIn };
        changed.chain(given).chain([built_in]).collect()
    }

    fn entry(&self, name: &'static str, synonyms: Vec<ConfigValue>) -> ConfigEntry {
        let own = synonyms.iter().find(|synonym| synonym.name == name);
        ConfigEntry {
            name,
            value: own.map(|own| own.value.clone()),
            source: own.map_or(ConfigSource::BuiltIn, |own| own.source),
            kind: self.kind,
            is_read_only: false,
            documentation: self.documentation(),
            synonyms,
        }
    }
}
