//! Building blocks for a connector's settings. One struct is the parser, the JSON Schema and the reference.
//!
//! Give each struct `#[serde(deny_unknown_fields)]`, and avoid `flatten` and `untagged`, which lose the place of
//! a mistake. `${…}` is resolved, and turned into a number or boolean where one is expected, before parsing.

use std::borrow::Cow;
use std::fmt::{self, Display};
use std::marker::PhantomData;
use std::str::FromStr;
use std::time::Duration;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use secrecy::{ExposeSecret, SecretString};
use serde::de::value::MapAccessDeserializer;
use serde::de::{self, DeserializeOwned, MapAccess, Visitor};
use serde::{Deserialize, Deserializer};

pub trait Settings: DeserializeOwned + JsonSchema + Send + 'static {
    /// Finds what the types alone cannot rule out. It does no I/O.
    fn problems(&self) -> Vec<Problem> {
        Vec::new()
    }
}

/// A mistake in a config.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Problem {
    /// The keys and list indexes that lead to it.
    pub path: Vec<String>,
    /// The cause and the remedy.
    pub message: String,
}

impl Problem {
    pub fn new(path: &[&str], message: impl Display) -> Self {
        Self { path: path.iter().map(ToString::to_string).collect(), message: message.to_string() }
    }
}

impl Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if !self.path.is_empty() {
            write!(f, "{}: ", self.path.join("."))?;
        }
        f.write_str(&self.message)
    }
}

/// Text that is sealed wherever the config is stored, and hidden from `Debug`.
#[derive(Clone, Debug)]
pub struct Secret(SecretString);

impl Secret {
    pub fn expose(&self) -> &str {
        self.0.expose_secret()
    }
}

impl From<String> for Secret {
    fn from(text: String) -> Self {
        Self(text.into())
    }
}

impl<'de> Deserialize<'de> for Secret {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer).map(Self::from)
    }
}

impl JsonSchema for Secret {
    fn schema_name() -> Cow<'static, str> {
        "Secret".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({ "type": "string", "writeOnly": true })
    }
}

/// A length of time above zero, with its unit: `500ms`, `30s`, `1h 30m`, `7d`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(try_from = "String")]
#[schemars(with = "String")]
pub struct Period(pub Duration);

impl TryFrom<String> for Period {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let span = text.parse::<jiff::Span>();
        let signed = span.and_then(|span| span.to_duration(jiff::SpanRelativeTo::days_are_24_hours()));
        match signed.ok().and_then(|signed| Duration::try_from(signed).ok()) {
            Some(duration) if !duration.is_zero() => Ok(Self(duration)),
            _ => {
                Err(format!("`{text}` is not a length of time; write one above zero with a unit, as in `30s` or `7d`"))
            }
        }
    }
}

/// A number of bytes above zero: `65536`, `128MB`, `16MiB`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Size(pub u64);

impl FromStr for Size {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text.parse::<bytesize::ByteSize>() {
            Ok(size) if size.as_u64() > 0 => Ok(Self(size.as_u64())),
            _ => Err(format!("`{text}` is not a size; write one above zero, as in `65536` or `128MB`")),
        }
    }
}

impl<'de> Deserialize<'de> for Size {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        match serde_json::Value::deserialize(deserializer)? {
            serde_json::Value::String(text) => text.parse(),
            number => number.to_string().parse(),
        }
        .map_err(de::Error::custom)
    }
}

impl JsonSchema for Size {
    fn schema_name() -> Cow<'static, str> {
        "Size".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({ "type": ["integer", "string"] })
    }
}

/// A `T` written in full as a map, or in short as text that `T::from_str` takes.
#[derive(Clone, Debug)]
pub struct Shorthand<T>(pub T);

impl<'de, T: Deserialize<'de> + FromStr<Err: Display>> Deserialize<'de> for Shorthand<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct TextOrMap<T>(PhantomData<T>);

        impl<'de, T: Deserialize<'de> + FromStr<Err: Display>> Visitor<'de> for TextOrMap<T> {
            type Value = T;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("text or a map")
            }

            fn visit_str<E: de::Error>(self, text: &str) -> Result<T, E> {
                text.parse().map_err(E::custom)
            }

            fn visit_map<A: MapAccess<'de>>(self, map: A) -> Result<T, A::Error> {
                T::deserialize(MapAccessDeserializer::new(map))
            }
        }

        deserializer.deserialize_any(TextOrMap(PhantomData)).map(Self)
    }
}

impl<T: JsonSchema> JsonSchema for Shorthand<T> {
    fn schema_name() -> Cow<'static, str> {
        format!("{}OrText", T::schema_name()).into()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        json_schema!({ "anyOf": [{ "type": "string" }, generator.subschema_for::<T>()] })
    }
}
