//! The types of config values, and their checks.

use std::str::FromStr;

use super::abridged;

/// Far more than any value needs, and well within a string of the protocol.
pub(crate) const VALUE_MAX_BYTES: usize = 4096;

/// A type with the values that it allows. Bounds are inclusive.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Bool,
    Int(i32, i32),
    /// From this value up.
    Long(i64),
    /// From 0 to 1.
    Ratio,
    OneOf(&'static [&'static str]),
    ListOf(&'static [&'static str]),
    /// `*`, or a list of `partition:broker`.
    Replicas,
}

impl Kind {
    pub(crate) const fn int_from(min: i32) -> Self {
        Self::Int(min, i32::MAX)
    }

    pub(crate) fn is_list(self) -> bool {
        matches!(self, Self::ListOf(_) | Self::Replicas)
    }

    /// Gives the value in its one spelling, or says what `name` takes.
    pub(crate) fn parse(self, name: &str, text: &str) -> Result<String, String> {
        let parsed = self.canonical(text.trim()).filter(|value| value.len() <= VALUE_MAX_BYTES);
        parsed.ok_or_else(|| format!("invalid value `{}` for `{name}`; use {}", abridged(text), self.expectation()))
    }

    fn canonical(self, text: &str) -> Option<String> {
        match self {
            Self::Bool => text.to_lowercase().parse::<bool>().ok().map(|value| value.to_string()),
            Self::Int(min, max) => text.parse().ok().filter(|n| (min..=max).contains(n)).map(|n| n.to_string()),
            Self::Long(min) => text.parse::<i64>().ok().filter(|n| *n >= min).map(|n| n.to_string()),
            Self::Ratio => text.parse().ok().filter(|n| (0.0..=1.0).contains(n)).map(|n: f64| format!("{n:?}")),
            Self::OneOf(words) => words.contains(&text).then(|| text.into()),
            Self::ListOf(words) => {
                let mut distinct = Vec::new();
                for item in items(text) {
                    words.contains(&item).then_some(())?;
                    distinct.extend((!distinct.contains(&item)).then_some(item));
                }
                Some(distinct.join(","))
            }
            Self::Replicas => {
                let is_pair = |item: &str| {
                    item.split_once(':').is_some_and(|(a, b)| a.parse::<u32>().is_ok() && b.parse::<u32>().is_ok())
                };
                (text == "*" || items(text).all(is_pair)).then(|| items(text).collect::<Vec<_>>().join(","))
            }
        }
    }

    fn expectation(self) -> String {
        match self {
            Self::Bool => "true or false".into(),
            Self::Int(min, max) if min == max => min.to_string(),
            Self::Int(min, max) => format!("a whole number from {min} to {max}"),
            Self::Long(i64::MIN) => "a whole number".into(),
            Self::Long(min) => format!("a whole number of at least {min}"),
            Self::Ratio => "a number from 0 to 1".into(),
            Self::OneOf(words) => format!("one of {}", words.join(", ")),
            Self::ListOf(words) => format!("any of {}, with commas between them", words.join(", ")),
            Self::Replicas => "`*`, or pairs of partition:broker with commas between them".into(),
        }
    }
}

/// The items of a list. An empty text has none.
pub(crate) fn items(list: &str) -> impl Iterator<Item = &str> {
    let list = list.trim();
    list.split(',').map(str::trim).filter(move |_| !list.is_empty())
}

/// Reads a value that its kind has accepted.
pub(super) fn typed<T: FromStr>(value: &str) -> T {
    value.parse().ok().expect("a value is checked before it is used")
}
