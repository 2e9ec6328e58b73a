//! YAML text to JSON values, and back from a place in a value to its line.

use std::cell::Cell;
use std::fmt;

use serde::de::{self, DeserializeSeed, Deserializer, IgnoredAny, MapAccess, SeqAccess, Visitor};
use serde_json::{Map, Value};

/// What a file may hold once its aliases are expanded, counting the bytes of text and this much per value.
const EXPANDED_MAX_BYTES: usize = 32 * 1024 * 1024;
const VALUE_BYTES: usize = size_of::<Value>();

pub(crate) struct SyntaxError {
    pub line: usize,
    pub message: String,
}

/// Gives one value for each document, `Null` for an empty one.
pub(crate) fn parse(text: &str) -> Result<Vec<Value>, SyntaxError> {
    let budget_bytes = Cell::new(EXPANDED_MAX_BYTES);
    serde_yaml::Deserializer::from_str(text)
        .map(|document| Build(&budget_bytes).deserialize(document))
        .collect::<Result<_, _>>()
        .map_err(|error| {
            let line = error.location().map_or(1, |location| location.line());
            SyntaxError { line, message: format!("{error}; {}", advice(text.lines().nth(line - 1).unwrap_or(""))) }
        })
}

/// The usual causes of a syntax error, which the parser reports only by their effect.
fn advice(line: &str) -> &'static str {
    if line.trim_start_matches(' ').starts_with('\t') {
        "indent with spaces, not tabs"
    } else if line.contains("${") || line.contains("{{") || line.contains('*') {
        "put quotes around a value that holds `${…}`, `{{…}}` or `*`"
    } else {
        "check the indentation, colons and quotes of this line and the one above"
    }
}

/// The line of the key or list item at `path`, or of the nearest one above it that the text has.
pub(crate) fn line_of(text: &str, document: usize, path: &[String]) -> usize {
    // The parser tells positions only in its errors, so reading is made to fail at the place.
    let fail_at = |path| Find(path).deserialize(serde_yaml::Deserializer::from_str(text).nth(document)?).err();
    let error = (0..=path.len()).rev().find_map(|depth| fail_at(&path[..depth]));
    error.and_then(|error| error.location()).map_or(1, |location| location.line())
}

#[derive(Clone, Copy)]
struct Build<'a>(&'a Cell<usize>);

impl Build<'_> {
    fn spend<E: de::Error>(self, bytes: usize) -> Result<(), E> {
        let left = self.0.get().checked_sub(bytes);
        self.0.set(left.ok_or_else(|| E::custom(format!("aliases expand to over {EXPANDED_MAX_BYTES} bytes")))?);
        Ok(())
    }
}

impl<'de> DeserializeSeed<'de> for Build<'_> {
    type Value = Value;

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<Value, D::Error> {
        self.spend(VALUE_BYTES)?;
        deserializer.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for Build<'_> {
    type Value = Value;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("text, a number, a list or a map")
    }

    fn visit_none<E>(self) -> Result<Value, E> {
        Ok(Value::Null)
    }

    fn visit_unit<E>(self) -> Result<Value, E> {
        Ok(Value::Null)
    }

    fn visit_bool<E>(self, value: bool) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_i64<E>(self, value: i64) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_u64<E>(self, value: u64) -> Result<Value, E> {
        Ok(value.into())
    }

    /// The default would quote the digits in its error, and they may be a password.
    fn visit_u128<E>(self, value: u128) -> Result<Value, E> {
        Ok((value as f64).into())
    }

    fn visit_f64<E>(self, value: f64) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<Value, E> {
        self.spend(text.len())?;
        Ok(text.into())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Value, A::Error> {
        std::iter::from_fn(|| items.next_element_seed(self).transpose()).collect()
    }

    fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<Value, A::Error> {
        let mut map = Map::new();
        while let Some(key) = entries.next_key_seed(Key(|key: &str| map.contains_key(key)))? {
            self.spend(key.len())?;
            map.insert(key, entries.next_value_seed(self)?);
        }
        let merged = match map.remove("<<") {
            Some(Value::Array(maps)) => maps,
            other => other.into_iter().collect(),
        };
        for merged in merged {
            let Value::Object(merged) = merged else { return Err(de::Error::custom("`<<` merges only maps")) };
            for (key, value) in merged {
                map.entry(key).or_insert(value);
            }
        }
        Ok(map.into())
    }
}

/// Reads a key, and fails on its line if the closure knows it already.
struct Key<F>(F);

impl<'de, F: FnOnce(&str) -> bool> DeserializeSeed<'de> for Key<F> {
    type Value = String;

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<String, D::Error> {
        deserializer.deserialize_str(self)
    }
}

impl<F: FnOnce(&str) -> bool> Visitor<'_> for Key<F> {
    type Value = String;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a key")
    }

    fn visit_str<E: de::Error>(self, key: &str) -> Result<String, E> {
        if self.0(key) { Err(E::custom(format!("the key `{key}` appears twice"))) } else { Ok(key.to_owned()) }
    }
}

/// Fails at the end of the path, or at a scalar on the way.
struct Find<'a>(&'a [String]);

impl<'de> DeserializeSeed<'de> for Find<'_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<(), D::Error> {
        deserializer.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for Find<'_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a list or a map")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<(), A::Error> {
        let (step, rest) = self.0.split_first().ok_or_else(|| de::Error::custom("found"))?;
        for _ in 0..step.parse().unwrap_or(0_usize) {
            items.next_element::<IgnoredAny>()?;
        }
        items.next_element_seed(Find(rest))?;
        IgnoredAny.visit_seq(items).map(drop)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<(), A::Error> {
        let (step, rest) = self.0.split_first().ok_or_else(|| de::Error::custom("found"))?;
        let is_step = |key: &str| key == step || key.replace('-', "_") == *step;
        while let Some(key) = entries.next_key_seed(Key(|key: &str| rest.is_empty() && is_step(key)))? {
            if is_step(&key) {
                entries.next_value_seed(Find(rest))?;
            } else {
                entries.next_value::<IgnoredAny>()?;
            }
        }
        Ok(())
    }
}
