//! The conformance kit that every connector passes. It drives the real worker, on the real broker, through a
//! crash at every step, resuming, a frozen owner that wakes up fenced, and backpressure.
//!
//! Implement [`source::Fixture`] or [`sink::Fixture`], and hand it to [`tests!`]. The steps are those that the
//! worker and the connector mark with [`acequia_sdk::Task::step`]; the kit finds them by itself.

mod gate;
mod scenarios;
pub mod sink;
pub mod source;
mod steps;
mod testbed;

pub use acequia_config::Registry;

/// Declares the kit's tests: `tests!(source, || MyFixture::new())`, or the same with `sink`.
///
/// The second argument is evaluated once per test, and called for each fresh fixture that the test needs.
#[macro_export]
macro_rules! tests {
    ($role:ident, $fresh:expr) => {
        $crate::tests!(@each $role, $fresh, resumes_after_a_clean_stop survives_a_crash_at_every_step
            adds_nothing_once_fenced waits_under_backpressure);
    };
    (@each $role:ident, $fresh:expr, $($promise:ident)*) => {
        $(
            #[test]
            fn $promise() {
                $crate::$role::$promise($fresh);
            }
        )*
    };
}
