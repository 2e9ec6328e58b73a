//! End-to-end tests: postgres.
