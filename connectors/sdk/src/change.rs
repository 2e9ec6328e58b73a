//! Change events: rows over an envelope schema, in Debezium's shape.
//!
//! The cells are, in order: `before` and `after` (each a row or NULL), `source` (a row that the connector
//! defines), `op` (an [`Op::code`]) and `ts_ms` (when the connector saw the change).

use std::sync::Arc;

use crate::{Field, Schema, SchemaKind, Type};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Op {
    /// A row that a copy found.
    Read,
    Create,
    Update,
    Delete,
    Truncate,
}

impl Op {
    pub fn code(self) -> &'static str {
        match self {
            Self::Read => "r",
            Self::Create => "c",
            Self::Update => "u",
            Self::Delete => "d",
            Self::Truncate => "t",
        }
    }
}

/// The schema of change events about rows of `row`.
pub fn schema(row: &Arc<Schema>, source: &Arc<Schema>) -> Arc<Schema> {
    let fields = vec![
        Field::nullable("before", Type::Row(Arc::clone(row))),
        Field::nullable("after", Type::Row(Arc::clone(row))),
        Field::required("source", Type::Row(Arc::clone(source))),
        Field::required("op", Type::Text),
        Field::required("ts_ms", Type::Int64),
    ];
    Arc::new(Schema { name: row.name.clone(), kind: SchemaKind::Change, fields })
}
