//! The one error type. Its kind tells the caller what to do: fix the project, try again, or give up.

use std::fmt::Display;

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ErrorKind {
    /// The command, settings or models are wrong, and nothing was changed.
    Settings,
    /// The same call may succeed later.
    Transient,
    /// Trying again will not help.
    Failed,
}

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    pub kind: ErrorKind,
    pub message: String,
}

impl Error {
    pub fn settings(message: impl Display) -> Self {
        Self { kind: ErrorKind::Settings, message: message.to_string() }
    }

    pub fn transient(message: impl Display) -> Self {
        Self { kind: ErrorKind::Transient, message: message.to_string() }
    }

    pub fn failed(message: impl Display) -> Self {
        Self { kind: ErrorKind::Failed, message: message.to_string() }
    }
}

/// Says what was being done when an error happened.
pub trait Context<T> {
    /// An [`Error`] anywhere in the chain of causes keeps its kind. Any other error is [`ErrorKind::Failed`].
    fn context(self, doing: impl Display) -> Result<T>;
}

impl<T, E: std::error::Error + 'static> Context<T> for Result<T, E> {
    fn context(self, doing: impl Display) -> Result<T> {
        self.map_err(|error| {
            let first: &(dyn std::error::Error + 'static) = &error;
            let kind = std::iter::successors(Some(first), |cause| cause.source()).find_map(own_kind);
            Error { kind: kind.unwrap_or(ErrorKind::Failed), message: format!("{doing}: {error}") }
        })
    }
}

fn own_kind(cause: &(dyn std::error::Error + 'static)) -> Option<ErrorKind> {
    // `io::Error::source` skips the error that it wraps.
    let wrapped = cause.downcast_ref::<std::io::Error>().and_then(|io| io.get_ref()?.downcast_ref::<Error>());
    wrapped.or(cause.downcast_ref()).map(|own| own.kind)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_transient_error_stays_transient_through_a_reader() {
        let read: Result<(), _> = Err(std::io::Error::other(Error::transient("timed out")));
        assert_eq!(read.context("reading a.csv"), Err(Error::transient("reading a.csv: timed out")));
    }
}
