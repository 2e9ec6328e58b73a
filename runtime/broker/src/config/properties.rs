//! The broker's properties. Those that are defaults for topics come from the table of topic configs.

use std::time::Duration;

use super::kind::Kind::{self, Bool, Int, Long, OneOf};
use super::kind::typed;
use super::{Definition, unknown};
use crate::{PARTITIONS_MAX, Settings};

pub(super) struct Property {
    pub name: &'static str,
    pub kind: Kind,
    pub documentation: &'static str,
    pub get: fn(&Settings) -> String,
    /// Takes a value that `kind` has accepted.
    set: fn(&mut Settings, &str),
}

pub(super) static PROPERTIES: &[Property] = &[
    Property {
        name: "auto.create.topics.enable",
        kind: Bool,
        documentation: "Whether a client that asks for an unknown topic may have it created.",
        get: |settings| settings.creates_topics.to_string(),
        set: |settings, value| settings.creates_topics = typed(value),
    },
    Property {
        name: "num.partitions",
        kind: Int(1, PARTITIONS_MAX),
        documentation: "The partitions of a client's new topic, unless it gives a number.",
        get: |settings| settings.default_partitions.to_string(),
        set: |settings, value| settings.default_partitions = typed(value),
    },
    Property {
        name: "delete.topic.enable",
        kind: Bool,
        documentation: "Whether clients may delete topics.",
        get: |settings| settings.deletes_topics.to_string(),
        set: |settings, value| settings.deletes_topics = typed(value),
    },
    Property {
        name: "log.retention.check.interval.ms",
        kind: Long(1),
        documentation: "The time between searches for segments that have expired.",
        get: |settings| settings.retention_interval.as_millis().to_string(),
        set: |settings, value| settings.retention_interval = Duration::from_millis(typed(value)),
    },
    Property {
        name: "log.cleaner.backoff.ms",
        kind: Long(0),
        documentation: "The time between searches for partitions to compact.",
        get: |settings| settings.cleaner_interval.as_millis().to_string(),
        set: |settings, value| settings.cleaner_interval = Duration::from_millis(typed(value)),
    },
    Property {
        name: "connections.max.idle.ms",
        kind: Long(1),
        documentation: "A connection that is silent for this long is closed.",
        get: |settings| settings.connections_max_idle.as_millis().to_string(),
        set: |settings, value| settings.connections_max_idle = Duration::from_millis(typed(value)),
    },
    Property {
        name: "group.min.session.timeout.ms",
        kind: Int(1, i32::MAX),
        documentation: "The shortest session timeout that a member may ask for.",
        get: |settings| settings.groups.session_timeout_min_ms.to_string(),
        set: |settings, value| settings.groups.session_timeout_min_ms = typed(value),
    },
    Property {
        name: "group.max.session.timeout.ms",
        kind: Int(1, i32::MAX),
        documentation: "The longest session timeout that a member may ask for.",
        get: |settings| settings.groups.session_timeout_max_ms.to_string(),
        set: |settings, value| settings.groups.session_timeout_max_ms = typed(value),
    },
    Property {
        name: "group.initial.rebalance.delay.ms",
        kind: Int(0, i32::MAX),
        documentation: "How long an empty group waits for more members before its first assignment.",
        get: |settings| settings.groups.initial_rebalance_delay_ms.to_string(),
        set: |settings, value| settings.groups.initial_rebalance_delay_ms = typed(value),
    },
    Property {
        name: "group.max.size",
        kind: Int(1, i32::MAX),
        documentation: "The most members that a group can have.",
        get: |settings| settings.groups.members_max.to_string(),
        set: |settings, value| settings.groups.members_max = typed(value),
    },
    Property {
        name: "offsets.retention.minutes",
        kind: Int(1, i32::MAX),
        documentation: "How long offsets outlast their group's last member, or their commit.",
        get: |settings| (settings.groups.offsets_retention_ms / 60_000).to_string(),
        set: |settings, value| settings.groups.offsets_retention_ms = typed::<i64>(value) * 60_000,
    },
    Property {
        name: "offsets.retention.check.interval.ms",
        kind: Long(1),
        documentation: "The shortest time between searches for offsets that have expired.",
        get: |settings| settings.groups.offsets_retention_check_ms.to_string(),
        set: |settings, value| settings.groups.offsets_retention_check_ms = typed(value),
    },
    Property {
        name: "offset.metadata.max.bytes",
        kind: Int(0, i16::MAX as i32),
        documentation: "The longest metadata that can be committed with an offset.",
        get: |settings| settings.groups.offset_metadata_max_bytes.to_string(),
        set: |settings, value| settings.groups.offset_metadata_max_bytes = typed(value),
    },
    Property {
        name: "offsets.topic.num.partitions",
        kind: Int(1, PARTITIONS_MAX),
        documentation: "The partitions of `__consumer_offsets`, when it is created.",
        get: |settings| settings.groups.offsets_topic_partitions.to_string(),
        set: |settings, value| settings.groups.offsets_topic_partitions = typed(value),
    },
    Property {
        name: "transaction.max.timeout.ms",
        kind: Int(1, i32::MAX),
        documentation: "The longest transaction timeout that a producer may ask for.",
        get: |settings| settings.transactions.timeout_max.as_millis().to_string(),
        set: |settings, value| settings.transactions.timeout_max = Duration::from_millis(typed(value)),
    },
    Property {
        name: "transactional.id.expiration.ms",
        kind: Int(1, i32::MAX),
        documentation: "How long a transactional id outlasts its last transaction.",
        get: |settings| settings.transactions.transactional_id_lifetime.as_millis().to_string(),
        set: |settings, value| settings.transactions.transactional_id_lifetime = Duration::from_millis(typed(value)),
    },
    Property {
        name: "producer.id.expiration.ms",
        kind: Int(1, i32::MAX),
        documentation: "How long a partition remembers a producer after its last write.",
        get: |settings| settings.transactions.producer_lifetime.as_millis().to_string(),
        set: |settings, value| settings.transactions.producer_lifetime = Duration::from_millis(typed(value)),
    },
    fixed("node.id", Int(1, 1), "The id of the one node.", |_| "1".into()),
    fixed("broker.id", Int(1, 1), "The same as `node.id`.", |_| "1".into()),
    fixed("default.replication.factor", Int(1, 1), "Each partition has one replica.", |_| "1".into()),
    // Consoles decide by this one which requests to send.
    fixed("inter.broker.protocol.version", OneOf(&["4.2"]), "The Kafka release whose APIs are served.", |_| {
        "4.2".into()
    }),
];

/// A property with only one possible value.
const fn fixed(name: &'static str, kind: Kind, documentation: &'static str, get: fn(&Settings) -> String) -> Property {
    Property { name, kind, documentation, get, set: |_, _| {} }
}

fn names() -> impl Iterator<Item = &'static str> {
    let defaults = Definition::all().flat_map(|definition| definition.properties().map(|(name, _)| name));
    PROPERTIES.iter().map(|property| property.name).chain(defaults)
}

pub(crate) fn is_property(name: &str) -> Result<(), String> {
    if names().any(|known| known == name) { Ok(()) } else { Err(unknown("broker property", name, names())) }
}

impl Definition {
    /// The properties that give this config's default, each with its unit. The first one that is set counts.
    pub(super) fn properties(&self) -> impl Iterator<Item = (&'static str, i64)> {
        self.property.map(|name| (name, 1)).into_iter().chain(self.coarser.iter().copied())
    }

    /// The default as the broker's start has set it.
    pub(super) fn given(&self, settings: &Settings) -> Option<String> {
        let (value, unit) = self.properties().find_map(|(name, unit)| Some((settings.given.get(name)?, unit)))?;
        Some(if unit == 1 { value.clone() } else { typed::<i64>(value).saturating_mul(unit).max(-1).to_string() })
    }
}

impl Settings {
    /// Sets a property by Kafka's name for it. The error is one line, with the remedy.
    pub fn set(&mut self, name: &str, text: &str) -> Result<(), String> {
        let name = name.trim();
        is_property(name)?;
        if let Some(property) = PROPERTIES.iter().find(|property| property.name == name) {
            let value = property.kind.parse(name, text)?;
            (property.set)(self, &value);
            self.given.insert(name.into(), value);
        }
        for definition in Definition::all().filter(|each| each.properties().any(|(known, _)| known == name)) {
            self.given.insert(name.into(), definition.parse(name, text)?);
            let value = definition.given(self).expect("one of its properties has just been set");
            definition.apply(&mut self.topics, &value);
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_finest_unit_counts_in_whatever_order_it_is_set() {
        let mut settings = Settings::default();
        for (name, value, retention_ms) in [
            ("log.retention.hours", "-1", -1),
            ("log.retention.minutes", " 2 ", 120_000),
            ("log.retention.hours", "5", 120_000),
            ("log.retention.ms", "7", 7),
        ] {
            settings.set(name, value).unwrap();
            assert_eq!(settings.topics.retention_ms, retention_ms);
        }
    }

    #[test]
    fn a_mistake_is_named_with_its_remedy() {
        let refusal = |name, value| Settings::default().set(name, value).unwrap_err();
        assert!(refusal("NUM_PARTITON", "3").ends_with("the nearest is `num.partitions`"));
        assert!(refusal("retention.ms", "3").ends_with("the nearest is `log.retention.ms`"));
        assert!(refusal("num.partitions", "0").ends_with("use a whole number from 1 to 10000"));
        assert!(refusal("default.replication.factor", "3").ends_with("use 1"));
    }

    #[test]
    fn every_default_is_valid_and_no_text_causes_a_panic() {
        for definition in Definition::all() {
            assert_eq!(definition.parse(definition.name, definition.default).as_deref(), Ok(definition.default));
        }
        let pieces = ["", "-", "0", "1", "2147483647", "9223372036854775807", ",", ".", " ", "TRUE", "compact", "é"];
        let mut random = fastrand::Rng::with_seed(1);
        for name in names().flat_map(|name| [name; 100]) {
            let text = [(); 2].map(|()| pieces[random.usize(..pieces.len())]).concat();
            let refusal = Settings::default().set(name, &text).err();
            assert!(refusal.is_none_or(|refusal| refusal.contains(name)));
        }
    }
}
