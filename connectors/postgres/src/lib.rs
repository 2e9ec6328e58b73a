//! The Postgres source: copies tables under a replication slot's snapshot, then streams their changes through
//! pgoutput, with no gap or overlap between the two.
//!
//! `source` gives the order of work, `copy` and `stream` do it, and `offsets` is all that is remembered of it.
//! `drift` finds the changes that DDL makes without events.

mod catalog;
mod config;
mod connect;
mod copy;
mod decode;
mod drift;
mod event;
mod ledger;
mod names;
mod offsets;
mod origin;
mod position;
mod source;
mod stream;

pub use config::PostgresSourceConfig;

/// Property tests try the same cases on every run.
#[cfg(test)]
fn seeded() -> proptest::test_runner::Config {
    let rng_seed = proptest::test_runner::RngSeed::Fixed(1);
    proptest::test_runner::Config { rng_seed, cases: 512, failure_persistence: None, ..Default::default() }
}
