//! The one error type. It is classed where it arises, and its class alone decides what the worker does.

use std::fmt::{self, Display};

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ErrorKind {
    /// May heal by itself: the task is rebuilt for ever, with backoff.
    Transient,
    /// Someone has to act: the task is FAILED, and is tried again at least once a minute.
    NeedsOperator,
    /// A newer owner has taken over this task's work.
    Fenced,
    /// One record cannot be carried. It stops the task.
    BadRecord,
}

/// A cause and, where one is known, a remedy. It displays as one line, and must never hold a secret.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Error {
    kind: ErrorKind,
    cause: String,
    remedy: Option<String>,
}

impl Error {
    pub fn new(kind: ErrorKind, cause: impl Display) -> Self {
        Self { kind, cause: one_line(cause), remedy: None }
    }

    pub fn transient(cause: impl Display) -> Self {
        Self::new(ErrorKind::Transient, cause)
    }

    pub fn needs_operator(cause: impl Display) -> Self {
        Self::new(ErrorKind::NeedsOperator, cause)
    }

    pub fn fenced(cause: impl Display) -> Self {
        Self::new(ErrorKind::Fenced, cause)
    }

    pub fn bad_record(cause: impl Display) -> Self {
        Self::new(ErrorKind::BadRecord, cause)
    }

    /// Says what to do about it, as an instruction in lower case.
    #[must_use]
    pub fn hint(mut self, remedy: impl Display) -> Self {
        self.remedy = Some(one_line(remedy));
        self
    }

    /// Puts what was being done, or to what, in front of the cause.
    #[must_use]
    pub fn context(mut self, context: impl Display) -> Self {
        self.cause = format!("{}: {}", one_line(context), self.cause);
        self
    }

    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    pub fn cause(&self) -> &str {
        &self.cause
    }

    pub fn remedy(&self) -> Option<&str> {
        self.remedy.as_deref()
    }
}

impl Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.remedy {
            Some(remedy) => write!(f, "{}; {remedy}", self.cause),
            None => f.write_str(&self.cause),
        }
    }
}

impl std::error::Error for Error {}

/// Messages quote outside text, whose line breaks and escapes must not forge log lines or drive a terminal.
fn one_line(text: impl Display) -> String {
    text.to_string().trim_end().replace(char::is_control, " ")
}
