//! Sets of row addresses within one table file, kept as a few sorted spans.

use std::fmt::{self, Display};

use serde::{Deserialize, Serialize};

/// A `ctid`: a block, and an item within it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Tid(u64);

impl Tid {
    #[inline]
    pub fn new(block: u32, item: u16) -> Self {
        Self(u64::from(block) << 16 | u64::from(item))
    }

    #[inline]
    pub fn next(self) -> Self {
        Self(self.0 + 1)
    }
}

impl Display for Tid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "({},{})", self.0 >> 16, self.0 as u16)
    }
}

/// From the first address up to, and without, the second.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Span(pub Tid, pub Tid);

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Spans(Vec<Span>);

impl Spans {
    pub fn of_blocks(count: u32) -> Self {
        Self(vec![Span(Tid::new(0, 0), Tid::new(count, 0))])
    }

    pub fn remove(&mut self, Span(from, to): Span) {
        let remains = |span: &Span| [Span(span.0, span.1.min(from)), Span(span.0.max(to), span.1)];
        if from < to {
            self.0 = self.0.iter().flat_map(remains).filter(|span| span.0 < span.1).collect();
        }
    }

    pub fn without(mut self, other: &Self) -> Self {
        other.0.iter().for_each(|span| self.remove(*span));
        self
    }

    /// How many addresses it holds.
    pub fn size(&self) -> u64 {
        self.0.iter().map(|Span(from, to)| to.0 - from.0).sum()
    }

    /// The same addresses, in spans of at most `blocks`.
    pub fn chunks(&self, blocks: u32) -> impl Iterator<Item = Span> {
        let step = Tid::new(blocks, 0).0;
        self.0.iter().flat_map(move |Span(from, to)| {
            (from.0..to.0).step_by(step as usize).map(move |start| Span(Tid(start), Tid(to.0.min(start + step))))
        })
    }
}
