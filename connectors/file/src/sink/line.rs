//! Turns a record into one line of JSON.

use std::io::Write;

use acequia_codec::json;
use acequia_sdk::{Error, Headers, Payload, Record, Result, TopicPartition};
use base64::display::Base64Display;
use base64::engine::general_purpose::STANDARD;

/// Appends the value alone. A tombstone has none, and gets no line.
#[inline]
pub(super) fn plain(out: &mut Vec<u8>, record: &Record<'_>) -> Result<()> {
    if matches!(record.value, Payload::Null) {
        return Ok(());
    }
    if payload(out, &record.value)?.is_some() {
        return Err(Error::bad_record("the value is not UTF-8 text, so JSON cannot hold it")
            .hint("set `envelope: true` to have it written as base64"));
    }
    out.push(b'\n');
    Ok(())
}

pub(super) fn envelope(out: &mut Vec<u8>, partition: &TopicPartition, record: &Record<'_>) -> Result<()> {
    // A topic's name holds nothing that needs an escape.
    let TopicPartition { topic, partition } = partition;
    put(out, format_args!(r#"{{"topic":"{topic}","partition":{partition},"offset":{},"time":"#, record.offset));
    match record.timestamp_ms.map(|time_ms| jiff::Timestamp::from_millisecond(time_ms).map_err(|_| time_ms)) {
        Some(Ok(time)) => put(out, format_args!("\"{time:.3}\"")),
        Some(Err(out_of_range_ms)) => put(out, format_args!("{out_of_range_ms}")),
        None => out.extend_from_slice(b"null"),
    }
    for (name, content) in [("key", &record.key), ("value", &record.value)] {
        put(out, format_args!(",\"{name}\":"));
        if let Some(binary) = payload(out, content)? {
            put(out, format_args!(r#""{}","{name}_encoding":"base64""#, Base64Display::new(binary, &STANDARD)));
        }
    }
    out.extend_from_slice(b",\"headers\":{");
    headers(out, record.headers.clone());
    out.extend_from_slice(b"}}\n");
    Ok(())
}

/// Appends a key or value as JSON. Bytes that are not text are handed back instead.
#[inline]
fn payload<'a>(out: &mut Vec<u8>, payload: &Payload<'a>) -> Result<Option<&'a [u8]>> {
    match *payload {
        Payload::Null => out.extend_from_slice(b"null"),
        Payload::Json(json) => out.extend_from_slice(json),
        Payload::Bytes(bytes) => match str::from_utf8(bytes) {
            Ok(text) if json::may_start(bytes) && json::check(text).is_ok() => {
                let start = out.len();
                out.extend_from_slice(bytes.trim_ascii());
                json::unfold(&mut out[start..]);
            }
            Ok(text) => string(out, text),
            Err(_) => return Ok(Some(bytes)),
        },
        Payload::Row(_) => return Err(Error::bad_record("the record is a typed row, which this sink does not take")),
    }
    Ok(None)
}

/// A name that repeats gets a list of its values, since most readers of JSON keep only one of two equal keys.
fn headers(out: &mut Vec<u8>, headers: Headers<'_>) {
    let mut headers: Vec<_> = headers.collect();
    headers.sort_by_key(|(name, _)| *name);
    for (index, group) in headers.chunk_by(|one, other| one.0 == other.0).enumerate() {
        out.extend((index > 0).then_some(b','));
        string(out, group[0].0);
        out.push(b':');
        out.extend((group.len() > 1).then_some(b'['));
        for (index, (_, value)) in group.iter().enumerate() {
            out.extend((index > 0).then_some(b','));
            match value.map(|value| str::from_utf8(value).map_err(|_| value)) {
                Some(Ok(text)) => string(out, text),
                Some(Err(binary)) => {
                    put(out, format_args!(r#"{{"base64":"{}"}}"#, Base64Display::new(binary, &STANDARD)))
                }
                None => out.extend_from_slice(b"null"),
            }
        }
        out.extend((group.len() > 1).then_some(b']'));
    }
}

fn string(out: &mut Vec<u8>, text: &str) {
    serde_json::to_writer(out, text).expect("a Vec takes every write");
}

fn put(out: &mut Vec<u8>, text: std::fmt::Arguments<'_>) {
    out.write_fmt(text).expect("a Vec takes every write");
}
