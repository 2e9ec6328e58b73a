//! Finds where lines end.

/// How much text a record takes up.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Extent {
    pub content_bytes: usize,
    /// With the line ending, if there is one.
    pub total_bytes: usize,
    pub lines: u64,
    pub is_terminated: bool,
}

impl Extent {
    /// A record that stops at `at`, which is a CR, an LF or the end of `text`. `None` if more text could change it.
    #[inline]
    pub fn ending_at(text: &[u8], at: usize, lines: u64, is_complete: bool) -> Option<Self> {
        let ending_bytes = match text[at..] {
            [] | [b'\r'] if !is_complete => return None,
            [] => 0,
            [b'\r', b'\n', ..] => 2,
            _ => 1,
        };
        Some(Self { content_bytes: at, total_bytes: at + ending_bytes, lines, is_terminated: ending_bytes > 0 })
    }
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Endings {
    /// LF and CRLF. A CR by itself is part of the line, as in the log of a progress bar.
    Feed,
    /// CR as well.
    Any,
}

impl Endings {
    pub fn of(sample: &[u8]) -> Self {
        match memchr::memchr(b'\n', sample) {
            None if memchr::memchr(b'\r', sample).is_some_and(|at| at + 1 < sample.len()) => Self::Any,
            _ => Self::Feed,
        }
    }

    /// The first line of `text`, if all of it is there.
    #[inline]
    pub fn cut(self, text: &[u8], is_complete: bool) -> Option<Extent> {
        if text.is_empty() {
            return None;
        }
        let at = match self {
            Self::Any => memchr::memchr2(b'\n', b'\r', text).unwrap_or(text.len()),
            Self::Feed => {
                let at = memchr::memchr(b'\n', text).unwrap_or(text.len());
                at - usize::from(text[..at].ends_with(b"\r"))
            }
        };
        Extent::ending_at(text, at, 1, is_complete)
    }
}

/// Counts CR, LF and CRLF as one each.
pub(crate) fn count_endings(text: &[u8]) -> u64 {
    memchr::memchr2_iter(b'\n', b'\r', text).filter(|&at| !text[at..].starts_with(b"\r\n")).count() as u64
}
