//! What a running task knows of itself, and how it tells the worker what it is doing.

use std::sync::Arc;

use crate::Result;

/// Called at each [`Task::step`] with its name. It may block, to freeze the task, or fail, to crash it.
pub type StepHook = Arc<dyn Fn(&'static str) -> Result<()> + Send + Sync>;

#[derive(Clone)]
pub struct Task {
    pub cluster: Arc<str>,
    /// The connector's name: ASCII letters, digits, `.`, `_` and `-`, starting with a letter or digit.
    pub connector: Arc<str>,
    /// Which of the connector's tasks this is, from 0.
    pub index: u32,
    /// The largest record allowed. A source refuses a larger one as a bad record, before it holds all of it.
    pub record_max_bytes: usize,
    pub reporter: Arc<dyn Fn(Report) + Send + Sync>,
    /// Set only by the conformance kit.
    pub step_hook: Option<StepHook>,
}

impl Task {
    pub fn report(&self, report: Report) {
        (self.reporter)(report);
    }

    /// Marks a point between two durable effects. The conformance kit crashes and freezes the task at each.
    pub fn step(&self, name: &'static str) -> Result<()> {
        self.step_hook.as_ref().map_or(Ok(()), |hook| hook(name))
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum Report {
    /// The source has reached its origin and is at work, such as `copying` or `streaming`. The first one ends
    /// the task's last failure, so send it only once the checks at the start have passed.
    Phase(&'static str),
    Copy(CopyProgress),
}

/// How far the copy of one table has got.
#[derive(Clone, Debug, PartialEq)]
pub struct CopyProgress {
    pub name: String,
    /// Rows sent since the task started.
    pub rows: u64,
    /// From 0 to 1, counting what earlier runs copied. It is 1 only when the copy is complete.
    pub share: f64,
}
