//! The error type that every runlog crate returns.

use std::fmt;
use std::sync::Arc;

/// The result of every fallible call in this crate.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What a caller can do about an [`Error`].
#[derive(Debug, Clone, Copy, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
#[warn(missing_docs)]
pub enum ErrorKind {
    /// A record or file was refused and nothing was written. Fix the input.
    BadInput,
    /// The input is past a stated limit and nothing was written.
    TooLarge,
    /// The SQL is wrong or not allowed, or it failed on the data.
    BadQuery,
    /// A setting, URL or credential is wrong.
    BadSettings,
    /// The store, or a file in it, does not exist.
    NotFound,
    /// The store did not do what was asked and nothing was committed. Try again.
    Unavailable,
    /// The store stopped answering during a commit. Repeat the call with the same identity.
    OutcomeUnknown,
    /// Stored data is damaged. `runlog verify` names it.
    Corrupt,
    /// The store was written by a newer runlog, or uses Delta features that this one lacks.
    Unsupported,
    /// The resource is paused, and its job must not run.
    Paused,
}

/// A failure: its kind, a message that names the place and the cause, and often a hint on how to fix it.
#[derive(Debug, Clone)]
#[warn(missing_docs)]
pub struct Error {
    kind: ErrorKind,
    message: String,
    hint: Option<String>,
    /// The SQLSTATE code, when it cannot be derived from `kind`.
    state: Option<&'static str>,
    source: Option<Arc<dyn std::error::Error + Send + Sync>>,
}

#[warn(missing_docs)]
impl Error {
    #[doc(hidden)]
    pub fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self { kind, message: message.into(), hint: None, state: None, source: None }
    }

    #[doc(hidden)]
    pub fn input(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::BadInput, message)
    }

    #[doc(hidden)]
    pub fn query(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::BadQuery, message)
    }

    #[doc(hidden)]
    pub fn settings(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::BadSettings, message)
    }

    #[doc(hidden)]
    pub fn unavailable(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Unavailable, message)
    }

    #[doc(hidden)]
    pub fn corrupt(what: impl fmt::Display, cause: impl fmt::Display) -> Self {
        Self::new(ErrorKind::Corrupt, format!("{what} is damaged: {cause}"))
            .with_hint("`runlog verify` lists everything that is wrong")
    }

    /// Appends a hint on how to fix the failure, after any existing hint.
    #[doc(hidden)]
    pub fn with_hint(mut self, hint: impl fmt::Display) -> Self {
        self.hint = Some(match self.hint {
            Some(first) => format!("{first}; {hint}"),
            None => hint.to_string(),
        });
        self
    }

    pub(crate) fn with_kind(mut self, kind: ErrorKind) -> Self {
        self.kind = kind;
        self
    }

    #[doc(hidden)]
    pub fn with_state(mut self, state: &'static str) -> Self {
        self.state = Some(state);
        self
    }

    #[doc(hidden)]
    pub fn state(&self) -> Option<&'static str> {
        self.state
    }

    #[doc(hidden)]
    pub fn with_source(mut self, source: impl std::error::Error + Send + Sync + 'static) -> Self {
        self.source = Some(Arc::new(source));
        self
    }

    /// Puts a place, such as a file and line, in front of the message.
    #[doc(hidden)]
    pub fn at(mut self, place: impl fmt::Display) -> Self {
        self.message = format!("{place}: {}", self.message);
        self
    }

    /// The category of failure, which tells the caller what to do.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    /// Whether something that was stored is missing or cannot be read.
    #[doc(hidden)]
    pub fn is_damage(&self) -> bool {
        matches!(self.kind(), ErrorKind::Corrupt | ErrorKind::NotFound)
    }

    /// The place and the cause, without the hint.
    pub fn message(&self) -> &str {
        &self.message
    }

    /// How to fix the failure, if known.
    pub fn hint(&self) -> Option<&str> {
        self.hint.as_deref()
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)?;
        match &self.hint {
            Some(hint) => write!(f, "\n  {hint}"),
            None => Ok(()),
        }
    }
}

impl std::error::Error for Error {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        self.source.as_deref().map(|source| source as _)
    }
}

/// An error followed by its causes, outermost first.
pub fn causes<'a>(
    error: &'a (dyn std::error::Error + 'static),
) -> impl Iterator<Item = &'a (dyn std::error::Error + 'static)> {
    std::iter::successors(Some(error), |error| error.source())
}

/// The first of an error and its causes that has the type `T`.
pub fn cause_of_type<'a, T: std::error::Error + 'static>(
    error: &'a (dyn std::error::Error + 'static),
) -> Option<&'a T> {
    causes(error).find_map(|cause| cause.downcast_ref())
}

impl From<arrow::error::ArrowError> for Error {
    fn from(error: arrow::error::ArrowError) -> Self {
        Self::input(error.to_string()).with_source(error)
    }
}

impl From<parquet::errors::ParquetError> for Error {
    fn from(error: parquet::errors::ParquetError) -> Self {
        Self::new(ErrorKind::Corrupt, error.to_string()).with_source(error)
    }
}
