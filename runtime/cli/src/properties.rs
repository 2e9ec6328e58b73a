//! The broker's properties, under Kafka's names, as `--broker-set` takes them.

use std::collections::BTreeMap;
use std::str::FromStr;

use acequia_broker::Settings;
use serde::{Deserialize, Deserializer, de};
use serde_json::Value;

/// Names and values that the broker accepts.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Properties(Vec<(String, String)>);

impl Properties {
    fn checked(pairs: Vec<(String, String)>) -> Result<Self, String> {
        let properties = Self(pairs);
        properties.apply(&mut Settings::default()).map(|()| properties)
    }

    pub fn apply(&self, settings: &mut Settings) -> Result<(), String> {
        self.0.iter().try_for_each(|(name, value)| settings.set(name.trim(), value.trim()))
    }

    /// The settings file has a map in place of a list.
    pub fn from_map<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<Self>, D::Error> {
        let text = |value: Value| value.as_str().map_or_else(|| value.to_string(), str::to_owned);
        let pairs = BTreeMap::<String, Value>::deserialize(deserializer)?.into_iter();
        Ok(vec![Self::checked(pairs.map(|(name, value)| (name, text(value))).collect()).map_err(de::Error::custom)?])
    }
}

impl FromStr for Properties {
    type Err = String;

    /// Commas part the pairs, since a variable cannot be repeated. A piece without `=` continues a list of values.
    fn from_str(text: &str) -> Result<Self, String> {
        let mut pairs: Vec<(String, String)> = Vec::new();
        for piece in text.split(',') {
            match (piece.split_once('='), pairs.last_mut()) {
                (Some((name, value)), _) => pairs.push((name.into(), value.into())),
                (None, Some((_, value))) => value.extend([",", piece]),
                (None, None) => return Err("write PROPERTY=VALUE, as in `num.partitions=3`".into()),
            }
        }
        Self::checked(pairs)
    }
}

#[cfg(test)]
mod tests {
    use super::Properties;

    #[test]
    fn a_comma_parts_pairs_or_continues_a_value() {
        let pairs = [("log.cleanup.policy", "compact,delete"), ("num.partitions", "3")];
        let expected = Properties(pairs.map(|(name, value)| (name.into(), value.into())).into());
        assert_eq!("log.cleanup.policy=compact,delete,num.partitions=3".parse(), Ok(expected));
    }
}
