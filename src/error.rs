use std::fmt;

use crate::capi::Status;

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What went wrong. Each kind is one Python exception class.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// A wrong name, count, type, rank or size.
    Input,
    /// A wrong option.
    Config,
    /// A model that cannot be read.
    Model,
    ModelNotFound,
    /// A provider or engine library that cannot start.
    Provider,
    Download,
    /// A run that failed.
    Run,
    Terminated,
    Timeout,
    /// A full queue.
    Overloaded,
    /// Use after `close`.
    Closed,
}

impl ErrorKind {
    #[cold]
    pub fn error(self, message: impl fmt::Display) -> Error {
        Error(Box::new((self, message.to_string(), None)))
    }
}

/// Boxed, so that a `Result` on the hot path stays one word.
#[derive(Debug, Clone)]
pub struct Error(Box<(ErrorKind, String, Option<Status>)>);

impl Error {
    pub fn kind(&self) -> ErrorKind {
        self.0.0
    }

    pub fn message(&self) -> &str {
        &self.0.1
    }

    /// The same error, with its subject in front.
    pub fn about(self, subject: impl fmt::Display) -> Error {
        Error(Box::new((self.kind(), format!("{subject}: {self}"), self.0.2)))
    }

    /// The engine's own code and text, if it was the engine that refused.
    pub fn engine_status(&self) -> Option<(i32, &str)> {
        self.0.2.as_ref().map(|status| (status.code, status.text.as_str()))
    }

    pub(crate) fn from_engine(kind: ErrorKind, status: Status) -> Error {
        Error(Box::new((kind, status.to_string(), Some(status))))
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.message())
    }
}

impl std::error::Error for Error {}

/// Returns an error of the given kind, with a formatted message.
macro_rules! fail {
    ($kind:ident, $($message:tt)+) => {
        return Err($crate::ErrorKind::$kind.error(format_args!($($message)+)).into())
    };
}
pub(crate) use fail;

/// Gives a foreign error (the engine's, `ort`'s, the system's) its kind and subject, and keeps its text.
pub(crate) trait Blame<T> {
    fn blame(self, kind: ErrorKind, subject: impl fmt::Display) -> Result<T>;
}

impl<T, E: fmt::Display> Blame<T> for Result<T, E> {
    #[inline]
    fn blame(self, kind: ErrorKind, subject: impl fmt::Display) -> Result<T> {
        self.map_err(|cause| kind.error(format_args!("{subject}: {cause}")))
    }
}
