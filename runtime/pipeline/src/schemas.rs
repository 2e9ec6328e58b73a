//! How a record names the schemas that its plain JSON was written from.

use acequia_sdk::Stream;

/// Holds the id of a [`SchemaEntry`].
pub const SCHEMA_HEADER: &str = "acequia.schema";

/// A record of the schemas topic. Its id is a hash of its content, so any task may write it, any number of times.
pub struct SchemaEntry {
    pub id: String,
    /// `{"key": SCHEMA or null, "value": SCHEMA or null}`
    pub json: String,
}

impl SchemaEntry {
    pub(crate) fn of(stream: &Stream) -> Option<Self> {
        stream.key_schema.as_ref().or(stream.value_schema.as_ref())?;
        let json = serde_json::json!({ "key": stream.key_schema, "value": stream.value_schema }).to_string();
        Some(Self { id: format!("{:016x}", crc_fast::crc64_nvme(json.as_bytes())), json })
    }
}
