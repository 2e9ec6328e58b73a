//! What a reader is told about its input. The small types double as settings of connectors.

use schemars::JsonSchema;
use serde::Deserialize;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Format {
    /// Each line is a record, as bytes.
    Lines,
    /// Each line is one JSON value.
    Jsonl,
    /// Each row below the header is a record of text cells.
    Csv,
    /// As `csv`, with tabs as the separator wherever there are any.
    Tsv,
}

#[derive(Clone, Copy, Debug)]
pub struct Options {
    pub format: Format,
    /// Applies where there is no byte order mark.
    pub encoding: Encoding,
    pub csv: CsvOptions,
    pub record_max_bytes: usize,
}

/// Whatever is `None` is worked out from the first rows.
#[derive(Clone, Copy, Debug, Default)]
pub struct CsvOptions {
    pub separator: Option<Separator>,
    /// Counts from 1. With 0 there is no header.
    pub header_line: Option<u32>,
    pub pad_short_rows: bool,
}

/// A character encoding, by a name that browsers know: `utf-8`, `utf-16le`, `windows-1252`, `shift_jis`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(try_from = "String")]
#[schemars(with = "String")]
pub struct Encoding(pub(crate) &'static encoding_rs::Encoding);

impl Default for Encoding {
    fn default() -> Self {
        Self(encoding_rs::UTF_8)
    }
}

impl TryFrom<String> for Encoding {
    type Error = String;

    fn try_from(name: String) -> Result<Self, String> {
        encoding_rs::Encoding::for_label_no_replacement(name.as_bytes()).map(Self).ok_or_else(|| {
            format!("`{name}` is not a known encoding; write a name such as `utf-8`, `utf-16le` or `windows-1252`")
        })
    }
}

/// What stands between two cells: one ASCII character, or `tab`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(try_from = "String")]
#[schemars(with = "String")]
pub struct Separator(pub(crate) u8);

impl TryFrom<String> for Separator {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        match text.as_bytes() {
            b"tab" | b"\\t" => Ok(Self(b'\t')),
            &[byte] if !matches!(byte, b'"' | b'\r' | b'\n') => Ok(Self(byte)),
            _ => Err(format!("`{text}` cannot separate cells; write one ASCII character, as in \";\", or `tab`")),
        }
    }
}
