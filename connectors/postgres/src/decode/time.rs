//! Dates and times, from Postgres' ISO style in UTC to ISO 8601.

use std::fmt::Write;

use acequia_sdk::{CellsWriter, TextWriter};

pub(super) fn date(text: &str, out: &mut CellsWriter<'_>) -> Option<()> {
    if text.ends_with("infinity") {
        out.text(text);
        return Some(());
    }
    let (date, is_bc) = era(text);
    out.text_with(|out| write_date(date, is_bc, out))
}

#[inline]
pub(super) fn timestamp(text: &str, has_zone: bool, out: &mut CellsWriter<'_>) -> Option<()> {
    if text.ends_with("infinity") {
        out.text(text);
        return Some(());
    }
    let (text, is_bc) = era(text);
    let text = if has_zone { text.strip_suffix("+00")? } else { text };
    let space = text.bytes().position(|byte| byte == b' ')?;
    out.text_with(|out| {
        write_date(&text[..space], is_bc, out)?;
        out.push_str("T");
        out.push_str(&text[space + 1..]);
        if has_zone {
            out.push_str("Z");
        }
        Some(())
    })
}

/// Postgres leaves the minutes out of a whole-hour offset.
pub(super) fn time_with_zone(text: &str, out: &mut CellsWriter<'_>) -> Option<()> {
    let (_, offset) = text.rsplit_once(['+', '-'])?;
    out.text_with(|out| {
        out.push_str(text);
        if !offset.contains(':') {
            out.push_str(":00");
        }
    });
    Some(())
}

#[inline]
fn era(text: &str) -> (&str, bool) {
    text.strip_suffix(" BC").map_or((text, false), |text| (text, true))
}

#[inline]
fn write_date(date: &str, is_bc: bool, out: &mut TextWriter<'_>) -> Option<()> {
    if !is_bc && date.len() == "2026-01-31".len() {
        out.push_str(date);
        return Some(());
    }
    let (year, month_and_day) = date.split_once('-')?;
    let year = i64::from(year.parse::<u32>().ok()?);
    match if is_bc { 1 - year } else { year } {
        year @ 0..=9999 => write!(out, "{year:04}-{month_and_day}").ok(),
        year => write!(out, "{year:+07}-{month_and_day}").ok(),
    }
}
