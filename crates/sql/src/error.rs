//! Conversions between DataFusion's errors and ours.

use std::fmt;

use arrow::error::ArrowError;
use datafusion::common::SchemaError;
use datafusion::error::DataFusionError;
use parquet::errors::ParquetError;
use runlog_core::error::{Error, ErrorKind, cause_of_type};

/// DataFusion reports many mistakes in a query with this prefix, and asks for a bug report.
const INTERNAL: &str = "Internal error: ";

pub type Result<T, E = SqlError> = std::result::Result<T, E>;

/// An [`Error`] that `?` converts to and from DataFusion's. Neither of those two types is this crate's, so they cannot
/// be given such conversions themselves.
#[derive(Debug, Clone)]
pub struct SqlError(Error);

impl SqlError {
    pub fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self(Error::new(kind, message))
    }

    pub fn query(message: impl Into<String>) -> Self {
        Self(Error::query(message))
    }

    pub fn with_hint(self, hint: impl fmt::Display) -> Self {
        Self(self.0.with_hint(hint))
    }

    pub fn with_state(self, state: &'static str) -> Self {
        Self(self.0.with_state(state))
    }
}

impl std::ops::Deref for SqlError {
    type Target = Error;

    fn deref(&self) -> &Error {
        &self.0
    }
}

impl From<Error> for SqlError {
    fn from(error: Error) -> Self {
        Self(error)
    }
}

impl From<SqlError> for Error {
    fn from(error: SqlError) -> Self {
        error.0
    }
}

impl From<ArrowError> for SqlError {
    fn from(error: ArrowError) -> Self {
        Self(error.into())
    }
}

impl From<SqlError> for DataFusionError {
    fn from(error: SqlError) -> Self {
        Self::External(Box::new(error.0))
    }
}

impl From<DataFusionError> for SqlError {
    fn from(error: DataFusionError) -> Self {
        Self(in_our_terms(error))
    }
}

fn in_our_terms(error: DataFusionError) -> Error {
    // This includes storage failures, which `reader` has already classified.
    if let Some(ours) = cause_of_type::<Error>(&error) {
        return ours.clone();
    }
    let text = error.strip_backtrace();
    // When a condition fails while a file is being decoded, DataFusion keeps only this text of its error.
    if let Some((_, cause)) = text.split_once("Error evaluating filter predicate: ") {
        return Error::query(format!("the condition failed on a row: {cause}")).with_state("22000");
    }
    if cause_of_type::<ParquetError>(&error).is_some() {
        return Error::corrupt("a data file", text);
    }
    match error.find_root() {
        DataFusionError::ResourcesExhausted(_) => {
            Error::new(ErrorKind::TooLarge, format!("the query ran out of memory: {text}"))
                .with_hint("raise query.memory in the settings")
                .with_state("53200")
        }
        DataFusionError::ArrowError(cause, _) if matches!(**cause, ArrowError::ParquetError(_)) => {
            Error::corrupt("a data file", text)
        }
        DataFusionError::NotImplemented(text) if is_unplanned_subquery(text) => {
            Error::query("a subquery in this place is not supported")
                .with_hint("use a join or a window")
                .with_state("0A000")
        }
        DataFusionError::NotImplemented(text) if text.starts_with("Conflicting ordering requirements") => {
            Error::query("aggregates of one SELECT cannot each have their own ORDER BY")
                .with_hint("compute each in a WITH query, and join those")
                .with_state("0A000")
        }
        DataFusionError::NotImplemented(text) if text.contains("used as a sliding accumulator") => {
            Error::query("this aggregate's frame must start at UNBOUNDED PRECEDING")
                .with_hint("use count(*) FILTER (WHERE ...), min, max, sum or array_agg over that frame")
                .with_state("0A000")
        }
        root if let Some(error) = wrong_arguments(&root.strip_backtrace()) => error,
        root if let Some((_, why)) = root.strip_backtrace().rsplit_once(INTERNAL) => {
            let why = why.split("\nThis issue was likely caused").next().unwrap_or(why).trim_end_matches('.');
            Error::query(format!("this form of query is not supported: {why}"))
                .with_hint("give each value its type with a cast, or take the query in steps with WITH")
                .with_state("0A000")
        }
        root => {
            let (text, state) = (root.strip_backtrace(), state_of(root));
            Error::query(text.trim_start_matches("Error during planning: ")).with_state(state).with_source(error)
        }
    }
}

/// The error of a call that fits none of a function's signatures, unless the function has given its own reason.
fn wrong_arguments(text: &str) -> Option<Error> {
    let (reason, rest) = text.split_once("No function matches the given name and argument types '")?;
    if reason.contains("user-defined coercion") && !reason.contains(INTERNAL) {
        return None;
    }
    let (name, types) = rest.split_once(")'.")?.0.split_once('(')?;
    let types = types.replace("Utf8View", "text").replace("LargeUtf8", "text").replace("Utf8", "text");
    let hint = match name {
        "substr" if types == "text, text" => "for a pattern that is not a constant, use regexp_match(text, pattern)",
        _ if types.ends_with("text") || (types.starts_with("text") && !name.starts_with("date_")) => {
            "cast text to what it holds, as in (metrics ->> 'rows')::bigint"
        }
        _ => "cast the arguments; SHOW FUNCTIONS lists what each function takes",
    };
    Some(Error::query(format!("{name} does not take ({types})")).with_hint(hint).with_state("42883"))
}

/// Whether the error is about a subquery that could not be planned. DataFusion's message dumps the expression.
fn is_unplanned_subquery(text: &str) -> bool {
    let Some(dump) = text.strip_prefix("Physical plan does not support logical expression ") else { return false };
    ["Exists", "InSubquery", "SetComparison", "ScalarSubquery", "OuterRef"].iter().any(|kind| dump.starts_with(kind))
}

/// The error's SQLSTATE. DataFusion has one variant for most mistakes in a query, so those are told apart by message.
fn state_of(error: &DataFusionError) -> &'static str {
    match error {
        DataFusionError::SchemaError(cause, _) if matches!(**cause, SchemaError::FieldNotFound { .. }) => "42703",
        DataFusionError::SchemaError(..) => "42702",
        DataFusionError::SQL(..) => "42601",
        DataFusionError::NotImplemented(_) | DataFusionError::Internal(_) => "0A000",
        DataFusionError::ArrowError(cause, _) => match &**cause {
            ArrowError::DivideByZero => "22012",
            ArrowError::ArithmeticOverflow(_) => "22003",
            ArrowError::CastError(text) if text.starts_with("Can't cast value") => "22003",
            ArrowError::CastError(_) | ArrowError::ParseError(_) => "22P02",
            _ => "22000",
        },
        DataFusionError::Plan(text) if text.starts_with("Invalid function") => "42883",
        DataFusionError::Plan(text) if text.starts_with("table ") && text.ends_with("not found") => "42P01",
        DataFusionError::Plan(text) if text.contains("must be in GROUP BY") => "42803",
        DataFusionError::Plan(text) if text.contains("orrelated") || text.contains("ubquery") => "0A000",
        DataFusionError::Plan(_) => "42000",
        _ => "22000",
    }
}
