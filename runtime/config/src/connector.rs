//! The keys that every connector has, and the typed connector that validation gives.

use std::num::NonZeroU32;
use std::str::FromStr;

use acequia_log::batch::Compression;
use acequia_log::{Retention, TopicSelector, TopicSpec, check_topic_name};
use acequia_sdk::settings::{Period, Problem, Settings, Shorthand, Size};
use acequia_sdk::{Sink, Source, Template};
use regex::Regex;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Map, Value};

use crate::registry::Build;

const NAME_MAX_BYTES: usize = 100;
const RECORD_DEFAULT_BYTES: u64 = 16 * 1024 * 1024;
const RECORD_MAX_BYTES: u64 = 512 * 1024 * 1024;

pub struct Connector {
    pub name: String,
    /// The key under `source` or `sink`.
    pub plugin: &'static str,
    pub tasks: u32,
    pub record_max_bytes: usize,
    pub role: Role,
}

pub enum Role {
    Source(SourceRole),
    Sink(SinkRole),
}

pub struct SourceRole {
    pub topic: TopicSettings,
    pub stream_labels: &'static [&'static str],
    pub build: Build<dyn Source>,
}

pub struct SinkRole {
    pub topics: TopicSelector,
    pub start: Start,
    pub group: Option<String>,
    pub hold_max_bytes: Option<u64>,
    pub build: Build<dyn Sink>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct ConnectorSettings {
    /// Identifies the connector and its stored progress.
    pub name: String,
    /// One source plugin and its settings.
    pub source: Option<Map<String, Value>>,
    /// One sink plugin and its settings.
    pub sink: Option<Map<String, Value>>,
    /// The topics that a source writes.
    pub topic: Option<Shorthand<TopicSettings>>,
    /// The topics that a sink reads: names, or globs with `*` and `?`.
    #[serde(default)]
    pub topics: Vec<String>,
    /// The topics that a sink reads, as a regular expression over the whole name.
    pub topics_regex: Option<String>,
    /// Where a sink begins in a partition for which it has no position: `earliest`, `latest` or a time.
    pub start: Option<Start>,
    /// The consumer group of a sink.
    pub group: Option<String>,
    /// How much a sink may have yet to read before retention stops waiting for it.
    pub hold_max_bytes: Option<Size>,
    /// The most tasks that share the connector's work.
    #[schemars(range(max = 1000))]
    pub tasks: Option<NonZeroU32>,
    /// The largest record that the connector carries.
    pub record_max_bytes: Option<Size>,
}

impl Settings for ConnectorSettings {
    fn problems(&self) -> Vec<Problem> {
        let (is_source, is_sink) = (self.source.is_some(), self.sink.is_some());
        let (only_source, only_sink) = (is_source && !is_sink, is_sink && !is_source);
        let reads_topics = !self.topics.is_empty() || self.topics_regex.is_some();
        let for_sinks = "only a sink takes this key; remove it";
        let name_rule = format!(
            "use 1 to {NAME_MAX_BYTES} ASCII letters, digits, `.`, `_` and `-`, starting with a letter or digit"
        );
        let rules: [(bool, &[&str], &str); 12] = [
            (!is_name(&self.name), &["name"], &format!("this is not a valid name; {name_rule}")),
            (
                !self.group.as_deref().is_none_or(is_name),
                &["group"],
                &format!("this is not a valid group; {name_rule}"),
            ),
            (!is_source && !is_sink, &[], "the connector has neither `source` nor `sink`; add one"),
            (is_source && is_sink, &["sink"], "a connector is a source or a sink; make two, separated by `---`"),
            (
                only_source && !self.topics.is_empty(),
                &["topics"],
                "a source does not take `topics`; did you mean `topic`?",
            ),
            (only_source && self.topics_regex.is_some(), &["topics_regex"], for_sinks),
            (only_source && self.start.is_some(), &["start"], for_sinks),
            (only_source && self.group.is_some(), &["group"], for_sinks),
            (only_source && self.hold_max_bytes.is_some(), &["hold_max_bytes"], for_sinks),
            (only_sink && self.topic.is_some(), &["topic"], "a sink does not take `topic`; did you mean `topics`?"),
            (
                only_sink && !reads_topics && self.topic.is_none(),
                &[],
                "the sink reads nothing; add `topics` or `topics_regex`",
            ),
            (self.record_max_bytes() as u64 > RECORD_MAX_BYTES, &["record_max_bytes"], "too large; use 512MiB or less"),
        ];
        rules
            .into_iter()
            .filter(|(is_broken, ..)| *is_broken)
            .map(|(_, path, message)| Problem::new(path, message))
            .collect()
    }
}

fn is_name(name: &str) -> bool {
    name.len() <= NAME_MAX_BYTES
        && name.starts_with(|c: char| c.is_ascii_alphanumeric())
        && check_topic_name(name).is_ok()
}

impl ConnectorSettings {
    pub fn record_max_bytes(&self) -> usize {
        usize::try_from(self.record_max_bytes.map_or(RECORD_DEFAULT_BYTES, |size| size.0)).unwrap_or(usize::MAX)
    }

    pub fn selector(&self) -> Result<TopicSelector, Problem> {
        let (mut names, mut patterns) = (Vec::new(), Vec::new());
        for (index, topic) in self.topics.iter().enumerate() {
            check_topic_name(&topic.replace(['*', '?'], "x")).map_err(|_| {
                let message =
                    format!("`{topic}` cannot name a topic; use ASCII letters, digits, `.`, `_`, `-`, `*` and `?`");
                Problem::new(&["topics", &index.to_string()], message)
            })?;
            if topic.contains(['*', '?']) {
                patterns.push(regex::escape(topic).replace(r"\*", ".*").replace(r"\?", "."));
            } else {
                names.push(topic.clone());
            }
        }
        let compile = |pattern: &str| {
            Regex::new(pattern).map_err(|error| {
                let cause = error.to_string().lines().last().unwrap_or_default().replace("error: ", "");
                Problem::new(&["topics_regex"], format!("not a valid regular expression ({cause}); correct it"))
            })
        };
        if let Some(pattern) = &self.topics_regex {
            // Alone first: wrapped in a group, an unbalanced `a)(b` would pass.
            patterns.push(format!("(?:{})", compile(pattern)?));
        }
        let pattern = (!patterns.is_empty()).then(|| compile(&format!("^(?:{})$", patterns.join("|")))).transpose()?;
        Ok(TopicSelector { names, pattern, excluded: Vec::new() })
    }
}

#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct TopicSettings {
    /// A name, or a template over `name` and the source's own variables.
    pub name: Option<Template>,
    /// For a topic that does not exist yet.
    #[schemars(range(max = 1000))]
    partitions: Option<NonZeroU32>,
    /// How long records are kept: a length of time, or `forever`.
    retention: Option<Kept>,
    /// Keeps the newest record of each key, however old, in place of `retention`.
    #[serde(default)]
    compact: bool,
    compression: Option<Compression>,
}

impl FromStr for TopicSettings {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        Ok(Self { name: Some(name.to_owned().try_into()?), ..Self::default() })
    }
}

impl TopicSettings {
    pub fn spec(&self, name: &str) -> TopicSpec {
        let default = TopicSpec::new(name);
        let kept = self.retention.map_or(default.retention, |kept| kept.0);
        TopicSpec {
            partitions: self.partitions.map_or(default.partitions, |count| count.get().cast_signed()),
            retention: if self.compact { Retention::Compact } else { kept },
            compression: self.compression.unwrap_or(default.compression),
            ..default
        }
    }

    pub(crate) fn check(&self, connector: &str, labels: &[&'static str]) -> Result<(), String> {
        if self.compact && self.retention.is_some() {
            return Err("a compacted topic keeps each key for ever; remove `compact` or `retention`".to_owned());
        }
        let Some(template) = &self.name else { return Ok(()) };
        let known = [&["name"], labels].concat();
        if let Some(unknown) = template.variables().iter().find(|variable| !known.contains(&variable.as_str())) {
            return Err(format!("the template has no variable `{unknown}`; use `{}`", known.join("`, `")));
        }
        let example = labels.iter().map(|label| (*label, *label)).chain([("name", connector)]);
        check_topic_name(&template.render(example)?)
            .map_err(|cause| format!("{cause}, and write a variable as in `{{{{ {} }}}}`", known[known.len() - 1]))
    }
}

#[derive(Clone, Copy, Debug, Deserialize, JsonSchema)]
#[serde(try_from = "String")]
#[schemars(with = "String")]
struct Kept(Retention);

impl TryFrom<String> for Kept {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        if text.eq_ignore_ascii_case("forever") {
            return Ok(Self(Retention::Forever));
        }
        let period = Period::try_from(text).map_err(|cause| format!("{cause}, or `forever`"))?;
        Ok(Self(Retention::For(period.0)))
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(try_from = "String")]
#[schemars(with = "String")]
pub enum Start {
    #[default]
    Earliest,
    /// Skips what the topics held when the connector was created.
    Latest,
    At {
        timestamp_ms: i64,
    },
}

impl TryFrom<String> for Start {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        match (text.to_ascii_lowercase().as_str(), text.parse::<jiff::Timestamp>()) {
            ("earliest", _) => Ok(Self::Earliest),
            ("latest", _) => Ok(Self::Latest),
            (_, Ok(time)) => Ok(Self::At { timestamp_ms: time.as_millisecond() }),
            _ => Err(format!(
                "`{text}` is not a start; use `earliest`, `latest`, or a time with its zone, as in `2026-01-31T08:00:00Z`"
            )),
        }
    }
}
