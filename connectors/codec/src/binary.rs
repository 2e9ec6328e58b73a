//! Refuses input that is not text, which would otherwise be cut into lines of nonsense.

use acequia_sdk::{Error, Result};

const SIGNATURES: &[(&[u8], &str)] = &[
    (b"\x1f\x8b", "gzip"),
    (b"\x28\xb5\x2f\xfd", "zstd"),
    (b"\xfd7zXZ\0", "xz"),
    (b"BZh91AY&SY", "bzip2"),
    (b"\x04\x22\x4d\x18", "lz4"),
    (b"7z\xbc\xaf\x27\x1c", "7z"),
    (b"PK\x03\x04", "zip or Excel"),
    (b"\xd0\xcf\x11\xe0", "Excel or Word"),
    (b"PAR1\x15", "Parquet"),
    (b"Obj\x01", "Avro"),
    (b"%PDF-", "PDF"),
    (b"SQLite format 3\0", "SQLite"),
];

/// Judges by the first bytes. A few NULs, colour codes or bytes that are not UTF-8 still count as text.
pub(crate) fn refuse(head: &[u8]) -> Result<()> {
    if let Some((_, name)) = SIGNATURES.iter().find(|(signature, _)| head.starts_with(signature)) {
        return Err(Error::needs_operator(format!("this is {name} data, not text"))
            .hint("unpack it or save it as text, or keep it out of what the connector reads"));
    }
    let nuls = memchr::memchr_iter(0, head).count();
    let is_utf8 = str::from_utf8(head).map_or_else(|error| error.error_len().is_none(), |_| true);
    if nuls == 0 && is_utf8 {
        return Ok(());
    }
    let controls = head.iter().filter(|byte| matches!(byte, 1..=6 | 14..=26 | 28..=31)).count();
    if (nuls > 1 && nuls * 3 > head.len()) || (controls > 1 && controls * 50 > head.len()) {
        return Err(Error::needs_operator("this is binary data, or UTF-16 without a byte order mark")
            .hint("keep it out of what the connector reads or, if it is text, set `encoding`, as in `utf-16le`"));
    }
    Ok(())
}
