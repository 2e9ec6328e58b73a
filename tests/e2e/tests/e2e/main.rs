//! End-to-end tests of the `acequia` binary. They share one test binary, because linking is slow.
//!
//! A test marked `#[ignore = "long: …"]` runs under `tests/run all`.

mod broker;
mod cli;
mod conformance;
mod files;
mod kafka;
mod main_job;
mod postgres;
