//! Topic configs and broker properties, under Kafka's names.
//!
//! A topic's value is the first of: its own override, the default set on this node through the protocol, the one set
//! for the cluster, the one that the broker was started with, and the built-in one.

mod describe;
mod kind;
#[cfg(test)]
mod manual;
mod properties;
mod topic;

use std::collections::BTreeMap;

pub use describe::{ConfigEntry, ConfigSource, ConfigValue};
pub use kind::Kind as ConfigKind;
pub(crate) use kind::{VALUE_MAX_BYTES, items};
pub(crate) use properties::is_property;
pub use topic::TopicConfig;
pub(crate) use topic::{Definition, declared_by};

/// Values by name, each in the form that [`ConfigKind::parse`] gives.
pub(crate) type Overrides = BTreeMap<String, String>;

/// Refuses a name, and offers the known one that it most resembles.
pub(crate) fn unknown<'a>(what: &str, name: &str, known: impl Iterator<Item = &'a str>) -> String {
    let name = abridged(name);
    let written = name.to_lowercase().replace(['_', '-'], ".");
    let nearest = known.min_by_key(|known| strsim::damerau_levenshtein(&written, known)).unwrap_or_default();
    format!("unknown {what} `{name}`; the nearest is `{nearest}`")
}

/// As much of a client's text as a message repeats.
pub(crate) fn abridged(text: &str) -> &str {
    text.char_indices().nth(80).map_or(text, |(end, _)| &text[..end])
}
