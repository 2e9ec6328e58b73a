//! Places in the write-ahead log, and the rule for resuming from one.

use std::fmt::{self, Display};
use std::str::FromStr;

use acequia_sdk::Error;
use serde::{Deserialize, Serialize};

use crate::connect::malformed;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Lsn(pub u64);

impl Display for Lsn {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:X}/{:X}", self.0 >> 32, self.0 as u32)
    }
}

impl FromStr for Lsn {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let half = |digits| u32::from_str_radix(digits, 16).ok().map(u64::from);
        let lsn = text.split_once('/').and_then(|(high, low)| Some(half(high)? << 32 | half(low)?));
        lsn.map(Self).ok_or_else(|| malformed("WAL position"))
    }
}

impl TryFrom<String> for Lsn {
    type Error = Error;

    fn try_from(text: String) -> Result<Self, Error> {
        text.parse()
    }
}

impl From<Lsn> for String {
    fn from(lsn: Lsn) -> Self {
        lsn.to_string()
    }
}

/// Covers every transaction that commits below `lsn`, and the first `ordinal` changes of one that commits at it.
///
/// The server resends a transaction that commits at or after the start point, so `lsn` is both where to restart
/// and what may be confirmed. The changes' own LSNs are of no use here: they repeat and go backwards.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Position {
    pub lsn: Lsn,
    pub ordinal: u64,
}

impl From<Lsn> for Position {
    fn from(lsn: Lsn) -> Self {
        Self { lsn, ordinal: 0 }
    }
}

/// Follows the server's messages, and tells new changes from those that are resent.
pub struct Cursor {
    covered: Position,
    /// The last change seen in the open transaction.
    open: Option<Position>,
    /// Transactions that commit here or later are left for the next session.
    until: Option<Lsn>,
}

impl Cursor {
    pub fn new(covered: Position, until: Option<Lsn>) -> Self {
        Self { covered, open: None, until }
    }

    pub fn covered(&self) -> Position {
        self.covered
    }

    #[inline]
    pub fn is_finished(&self) -> bool {
        self.until.is_some_and(|until| self.covered.lsn >= until)
    }

    pub fn begin(&mut self, commit_lsn: Lsn) {
        self.reach(commit_lsn);
        self.open = Some(commit_lsn.into());
    }

    /// Counts a change, and gives its position unless it is covered already. [`Self::cover`] follows.
    #[inline]
    pub fn change(&mut self) -> Result<Option<Position>, Error> {
        let open = self.open.as_mut().ok_or_else(|| malformed("stream: a change outside a transaction"))?;
        open.ordinal += 1;
        Ok((*open > self.covered).then_some(*open))
    }

    #[inline]
    pub fn cover(&mut self, change: Position) {
        self.covered = change;
    }

    pub fn commit(&mut self, end_lsn: Lsn) {
        self.open = None;
        self.reach(end_lsn);
    }

    /// The server has sent every transaction that commits below `lsn`. Inside one, that says nothing new.
    pub fn reach(&mut self, lsn: Lsn) {
        if self.open.is_none() {
            self.covered = self.covered.max(self.until.map_or(lsn, |until| until.min(lsn)).into());
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;

    use super::*;

    /// A transaction's commit LSN and number of changes. Its commit record is one byte long.
    type Transaction = (u64, u64);

    /// Plays the server for at most `steps` messages, with a keepalive after each.
    fn session(log: &[Transaction], cursor: &mut Cursor, mut steps: usize, delivered: &mut Vec<Position>) {
        let start = cursor.covered().lsn.0;
        for &(commit, changes) in log.iter().filter(|(commit, _)| *commit >= start) {
            for message in 0..changes + 2 {
                if steps == 0 || cursor.is_finished() {
                    return;
                }
                steps -= 1;
                if message == 0 {
                    cursor.begin(Lsn(commit));
                } else if message > changes {
                    cursor.commit(Lsn(commit + 1));
                } else if let Some(position) = cursor.change().unwrap() {
                    delivered.push(position);
                    cursor.cover(position);
                }
                cursor.reach(Lsn(commit + 1));
            }
        }
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn each_change_is_delivered_once_wherever_sessions_end(
            shapes in vec((1..3_u64, 0..5_u64), 0..10),
            sessions in vec((0..12_usize, prop::option::of(0..20_u64)), 0..10),
        ) {
            let log: Vec<_> = shapes.iter().scan(0, |lsn, (gap, changes)| { *lsn += gap; Some((*lsn, *changes)) }).collect();
            let (mut stored, mut delivered) = (Position::default(), Vec::new());
            for (steps, until) in sessions.into_iter().chain([(usize::MAX, None)]) {
                let (mut cursor, before) = (Cursor::new(stored, until.map(Lsn)), delivered.len());
                session(&log, &mut cursor, steps, &mut delivered);
                prop_assert!(delivered[before..].iter().all(|change| until.is_none_or(|until| change.lsn.0 < until)));
                stored = cursor.covered();
            }
            let all = log.iter().flat_map(|&(lsn, changes)| (1..=changes).map(move |ordinal| Position { lsn: Lsn(lsn), ordinal }));
            prop_assert_eq!(delivered, all.collect::<Vec<_>>());
        }

        #[test]
        fn an_lsn_reads_back_from_its_text(lsn: u64) {
            prop_assert_eq!(Lsn(lsn).to_string().parse(), Ok(Lsn(lsn)));
        }
    }
}
