//! JSON as text. It is checked and never rebuilt, so numbers keep their digits and keys their order.

use serde::de::IgnoredAny;

/// Checks that `text` is exactly one JSON value, at any depth of nesting.
#[inline]
pub fn check(text: &str) -> Result<(), serde_json::Error> {
    serde_json::from_str::<IgnoredAny>(text).map(drop)
}

/// Puts valid JSON on one line. It has line breaks only between tokens, where a space means the same.
#[inline]
pub fn unfold(json: &mut [u8]) {
    if let Some(first) = memchr::memchr2(b'\n', b'\r', json) {
        json[first..].iter_mut().filter(|byte| matches!(byte, b'\n' | b'\r')).for_each(|byte| *byte = b' ');
    }
}

/// Rules out most plain text by its first byte, without the allocation that a failed [`check`] costs.
#[inline]
pub fn may_start(text: &[u8]) -> bool {
    matches!(text.trim_ascii_start(), [b'{' | b'[' | b'"' | b'-' | b'0'..=b'9' | b't' | b'f' | b'n', ..])
}
