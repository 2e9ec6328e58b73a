//! Every topic config of Kafka 4, and the typed values of those that take effect.

use acequia_log::batch::Compression;
use acequia_log::{Retention, TopicSpec};

use super::kind::Kind::{self, Bool, Int, ListOf, Long, OneOf, Ratio, Replicas};
use super::kind::{items, typed};
use super::{Overrides, unknown};
use crate::settings::later;

const MINUTE_MS: i64 = 60_000;
const HOUR_MS: i64 = 60 * MINUTE_MS;
const DAY_MS: i64 = 24 * HOUR_MS;
const NEVER: &str = "9223372036854775807";
/// In the order of [`Compression::ALL`], and then the word for leaving a batch as it came.
const CODECS: [&str; 6] = ["uncompressed", "gzip", "snappy", "lz4", "zstd", "producer"];

/// The values in force for one topic.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct TopicConfig {
    pub compacts: bool,
    pub deletes: bool,
    /// Negative for no limit, as is `retention_bytes`.
    pub retention_ms: i64,
    pub retention_bytes: i64,
    pub segment_bytes: u64,
    pub segment_ms: i64,
    pub delete_retention_ms: i64,
    pub min_compaction_lag_ms: i64,
    pub max_compaction_lag_ms: i64,
    pub min_cleanable_dirty_ratio: f64,
    pub max_message_bytes: usize,
    pub uses_log_append_time: bool,
    pub timestamp_before_max_ms: i64,
    pub timestamp_after_max_ms: i64,
    /// `None` keeps the codec that the producer chose.
    pub compression: Option<Compression>,
}

impl TopicConfig {
    /// What holds where nothing is set.
    pub fn built_in() -> Self {
        let mut config = Self::default();
        DEFINITIONS.iter().for_each(|definition| definition.apply(&mut config, definition.default));
        config
    }

    /// The codec for batches that are made in this process.
    pub fn own_compression(&self) -> Compression {
        self.compression.unwrap_or(Compression::Lz4)
    }

    /// The age that ends a segment. Only whole segments expire and only closed ones are compacted, so a slowly
    /// filled one ends early.
    pub fn roll_ms(&self) -> i64 {
        let expiry = (self.deletes && self.retention_ms >= 0).then(|| self.retention_ms.max(1000));
        let compaction = self.compacts.then_some(self.max_compaction_lag_ms);
        expiry.into_iter().chain(compaction).fold(self.segment_ms.min(DAY_MS), i64::min)
    }

    pub(crate) fn with(mut self, overrides: &Overrides) -> Self {
        for (name, value) in overrides {
            Definition::named(name).into_iter().for_each(|definition| definition.apply(&mut self, value));
        }
        self
    }

    /// Checks the values against each other.
    pub(crate) fn check(&self) -> Result<(), String> {
        let Self { min_compaction_lag_ms: min, max_compaction_lag_ms: max, .. } = self;
        if min > max {
            return Err(format!("min.compaction.lag.ms ({min}) is above max.compaction.lag.ms ({max}); lower it"));
        }
        Ok(())
    }
}

/// The overrides that a spec asks for. What it leaves at its default is not among them.
pub(crate) fn declared_by(spec: &TopicSpec) -> Overrides {
    let (policy, retention_ms) = match spec.retention {
        Retention::Default => (None, None),
        Retention::For(duration) => (Some("delete"), Some(later(0, duration))),
        Retention::Forever => (Some("delete"), Some(-1)),
        Retention::Compact => (Some("compact"), None),
    };
    let codec = (spec.compression != Compression::Lz4).then_some(CODECS[spec.compression as usize]);
    let values = [
        ("cleanup.policy", policy.map(String::from)),
        ("retention.ms", retention_ms.map(|ms| ms.to_string())),
        ("compression.type", codec.map(String::from)),
        ("segment.bytes", spec.segment_bytes.map(|bytes| bytes.to_string())),
    ];
    values.into_iter().filter_map(|(name, value)| Some((name.into(), value?))).collect()
}

/// What a config does, and how it is read.
type Effect = (&'static str, fn(&mut TopicConfig, &str));

pub(crate) struct Definition {
    pub name: &'static str,
    pub kind: Kind,
    pub default: &'static str,
    /// The broker property that gives the default.
    pub property: Option<&'static str>,
    /// Properties in larger units, each with its factor. The first one that is set counts, after `property`.
    pub coarser: &'static [(&'static str, i64)],
    /// Without one, the config is only stored and reported.
    pub effect: Option<Effect>,
}

impl Definition {
    pub fn all() -> impl Iterator<Item = &'static Self> {
        DEFINITIONS.iter()
    }

    pub fn named(name: &str) -> Result<&'static Self, String> {
        let found = Self::all().find(|definition| definition.name == name);
        found.ok_or_else(|| unknown("topic config", name, Self::all().map(|definition| definition.name)))
    }

    pub fn of_property(name: &str) -> Option<&'static Self> {
        Self::all().find(|definition| definition.property == Some(name))
    }

    /// `name` is the one that the value came under: this config's, or its property's.
    pub fn parse(&self, name: &str, text: &str) -> Result<String, String> {
        let value = self.kind.parse(name, text)?;
        match (self.name, &*value) {
            ("remote.storage.enable", "true") => Err(format!("there is no tiered storage; leave `{name}` false")),
            ("compression.gzip.level", "0") => Err(format!("invalid value `0` for `{name}`; use 1 to 9, or -1")),
            _ => Ok(value),
        }
    }

    pub fn documentation(&self) -> &'static str {
        self.effect.map_or("Accepted as in Kafka. It has no effect here.", |(documentation, _)| documentation)
    }

    pub(super) fn apply(&self, config: &mut TopicConfig, value: &str) {
        if let Some((_, read)) = self.effect {
            read(config, value);
        }
    }

    const fn new(name: &'static str, kind: Kind, default: &'static str) -> Self {
        Self { name, kind, default, property: None, coarser: &[], effect: None }
    }

    const fn from(self, property: &'static str) -> Self {
        Self { property: Some(property), ..self }
    }

    const fn or(self, coarser: &'static [(&'static str, i64)]) -> Self {
        Self { coarser, ..self }
    }

    const fn does(self, documentation: &'static str, read: fn(&mut TopicConfig, &str)) -> Self {
        Self { effect: Some((documentation, read)), ..self }
    }
}

static DEFINITIONS: &[Definition] = &[
    Definition::new("cleanup.policy", ListOf(&["compact", "delete"]), "delete").from("log.cleanup.policy").does(
        "`delete` removes old records, `compact` keeps each key's newest, and `compact,delete` does both.",
        |config, value| {
            [config.compacts, config.deletes] = ["compact", "delete"].map(|word| items(value).any(|item| item == word));
        },
    ),
    Definition::new("retention.ms", Long(-1), "604800000")
        .from("log.retention.ms")
        .or(&[("log.retention.minutes", MINUTE_MS), ("log.retention.hours", HOUR_MS)])
        .does("A segment goes once its newest record is this old. -1 is no limit.", |config, value| {
            config.retention_ms = typed(value);
        }),
    Definition::new("retention.bytes", Long(i64::MIN), "-1")
        .from("log.retention.bytes")
        .does("A partition's oldest segment goes if this much remains without it. -1 is no limit.", |config, value| {
            config.retention_bytes = typed(value)
        }),
    Definition::new("segment.bytes", Kind::int_from(1 << 20), "134217728")
        .from("log.segment.bytes")
        .does("The size that ends a segment.", |config, value| config.segment_bytes = typed(value)),
    Definition::new("segment.ms", Long(1), "604800000")
        .from("log.roll.ms")
        .or(&[("log.roll.hours", HOUR_MS)])
        .does("The age that ends a segment. One also ends after a day, or after `retention.ms`.", |config, value| {
            config.segment_ms = typed(value)
        }),
    Definition::new("delete.retention.ms", Long(0), "86400000")
        .from("log.cleaner.delete.retention.ms")
        .does("How long a tombstone outlives its first compaction.", |config, value| {
            config.delete_retention_ms = typed(value)
        }),
    Definition::new("min.compaction.lag.ms", Long(0), "0")
        .from("log.cleaner.min.compaction.lag.ms")
        .does("Younger records are not compacted.", |config, value| config.min_compaction_lag_ms = typed(value)),
    Definition::new("max.compaction.lag.ms", Long(1), NEVER)
        .from("log.cleaner.max.compaction.lag.ms")
        .does("An older record starts compaction, however little is new.", |config, value| {
            config.max_compaction_lag_ms = typed(value)
        }),
    Definition::new("min.cleanable.dirty.ratio", Ratio, "0.5")
        .from("log.cleaner.min.cleanable.ratio")
        .does("Compaction starts when this share of a partition is new.", |config, value| {
            config.min_cleanable_dirty_ratio = typed(value)
        }),
    Definition::new("max.message.bytes", Kind::int_from(0), "1048588")
        .from("message.max.bytes")
        .does("The largest batch that a client may write.", |config, value| config.max_message_bytes = typed(value)),
    Definition::new("message.timestamp.type", OneOf(&["CreateTime", "LogAppendTime"]), "CreateTime")
        .from("log.message.timestamp.type")
        .does("`LogAppendTime` gives a client's records the broker's time.", |config, value| {
            config.uses_log_append_time = value == "LogAppendTime";
        }),
    Definition::new("message.timestamp.before.max.ms", Long(0), NEVER)
        .from("log.message.timestamp.before.max.ms")
        .does("How far in the past a client's timestamp may lie.", |config, value| {
            config.timestamp_before_max_ms = typed(value);
        }),
    Definition::new("message.timestamp.after.max.ms", Long(0), "3600000")
        .from("log.message.timestamp.after.max.ms")
        .does("How far in the future a client's timestamp may lie.", |config, value| {
            config.timestamp_after_max_ms = typed(value);
        }),
    Definition::new("compression.type", OneOf(&CODECS), "producer").from("compression.type").does(
        "The codec of stored batches. `producer` keeps a client's own, and means lz4 for a source.",
        |config, value| {
            config.compression = Compression::ALL.into_iter().find(|codec| CODECS[*codec as usize] == value)
        },
    ),
    // As in Kafka, a write never needs more replicas than its partition has.
    Definition::new("min.insync.replicas", Kind::int_from(1), "1").from("min.insync.replicas"),
    Definition::new("compression.gzip.level", Int(-1, 9), "-1").from("compression.gzip.level"),
    Definition::new("compression.lz4.level", Int(1, 17), "9").from("compression.lz4.level"),
    Definition::new("compression.zstd.level", Int(-131_072, 22), "3").from("compression.zstd.level"),
    Definition::new("errors.deadletterqueue.group.enable", Bool, "false"),
    Definition::new("file.delete.delay.ms", Long(0), "60000").from("log.segment.delete.delay.ms"),
    Definition::new("flush.messages", Long(1), NEVER).from("log.flush.interval.messages"),
    Definition::new("flush.ms", Long(0), NEVER).from("log.flush.interval.ms"),
    Definition::new("follower.replication.throttled.replicas", Replicas, ""),
    Definition::new("index.interval.bytes", Kind::int_from(0), "4096").from("log.index.interval.bytes"),
    Definition::new("leader.replication.throttled.replicas", Replicas, ""),
    Definition::new("local.retention.bytes", Long(-2), "-2").from("log.local.retention.bytes"),
    Definition::new("local.retention.ms", Long(-2), "-2").from("log.local.retention.ms"),
    Definition::new("max.decompressed.message.bytes", Int(1, i32::MAX - 8), "2147483639")
        .from("max.decompressed.message.bytes"),
    Definition::new("preallocate", Bool, "false").from("log.preallocate"),
    Definition::new("remote.copy.lag.bytes", Long(-1), "-1").from("log.remote.copy.lag.bytes"),
    Definition::new("remote.copy.lag.ms", Long(-1), "0").from("log.remote.copy.lag.ms"),
    Definition::new("remote.log.copy.disable", Bool, "false"),
    Definition::new("remote.log.delete.on.disable", Bool, "false"),
    Definition::new("remote.storage.enable", Bool, "false"),
    Definition::new("segment.index.bytes", Kind::int_from(4), "10485760").from("log.index.size.max.bytes"),
    Definition::new("segment.jitter.ms", Long(0), "0").from("log.roll.jitter.ms"),
    Definition::new("unclean.leader.election.enable", Bool, "false").from("unclean.leader.election.enable"),
];
