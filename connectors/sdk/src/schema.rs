//! Schemas: the names and logical types of a row's cells. Their serde form is what the schemas topic stores.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Schema {
    pub name: String,
    pub kind: SchemaKind,
    pub fields: Vec<Field>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum SchemaKind {
    Row,
    /// The envelope that [`crate::change::schema`] builds.
    Change,
}

impl Schema {
    pub fn new(name: impl Into<String>, fields: Vec<Field>) -> Arc<Self> {
        Arc::new(Self { name: name.into(), kind: SchemaKind::Row, fields })
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Field {
    pub name: String,
    #[serde(rename = "type")]
    pub ty: Type,
    pub nullable: bool,
    /// The type as its origin spells it, such as `character varying(20)`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub origin_type: Option<String>,
}

impl Field {
    pub fn required(name: impl Into<String>, ty: Type) -> Self {
        Self { name: name.into(), ty, nullable: false, origin_type: None }
    }

    pub fn nullable(name: impl Into<String>, ty: Type) -> Self {
        Self { nullable: true, ..Self::required(name, ty) }
    }
}

/// A logical type, and the [`crate::Cell`] that holds its values.
///
/// Decimals and times are held as canonical text. That carries every value an origin has (`NaN`, `infinity`,
/// years before 1 and past 9999, `24:00:00`), and the default format copies it without conversion.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Type {
    /// `Cell::Bool`.
    Bool,
    /// `Cell::Int`.
    Int16,
    /// `Cell::Int`.
    Int32,
    /// `Cell::Int`.
    Int64,
    /// `Cell::Float`, widened exactly from an `f32`.
    Float32,
    /// `Cell::Float`.
    Float64,
    /// `Cell::Text`: plain digits such as `-12.50`, or `NaN`, `Infinity`, `-Infinity`. Unbounded without a precision.
    Decimal { precision: Option<u16>, scale: Option<i16> },
    /// `Cell::Text`. Also every origin type that has no closer match here.
    Text,
    /// `Cell::Bytes`.
    Bytes,
    /// `Cell::Text`: `2026-01-31`, or `infinity`, `-infinity`. A year outside 0 to 9999 has a sign and at least
    /// six digits, and 1 BC is year 0, as in ISO 8601.
    Date,
    /// `Cell::Text`: `13:05:00.25`. The precision counts digits after the point.
    Time { precision: Option<u8> },
    /// `Cell::Text`: `13:05:00.25+02:00`.
    TimeTz { precision: Option<u8> },
    /// `Cell::Text`: a date, `T` and a time; or `infinity`, `-infinity`.
    Timestamp { precision: Option<u8> },
    /// `Cell::Text`: a timestamp in UTC, ending in `Z`; or `infinity`, `-infinity`.
    TimestampTz { precision: Option<u8> },
    /// `Cell::Text`: an ISO 8601 duration whose parts carry their own signs, such as `P1Y2M-3DT4H`.
    Interval,
    /// `Cell::Text`, hyphenated and in lower case.
    Uuid,
    /// `Cell::Text` holding a JSON document.
    Json,
    /// `Cell::List` of the element type, or of further lists for more dimensions. A value that has no list
    /// form, such as an array with its own lower bound, is the origin's text in a `Cell::Text`.
    List(Box<Type>),
    /// `Cell::Row`.
    Row(Arc<Schema>),
}
