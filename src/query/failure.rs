//! DataFusion's errors in our terms, and ours in its.

use arrow::error::ArrowError;
use datafusion::common::SchemaError;
use datafusion::error::DataFusionError;
use parquet::errors::ParquetError;

use crate::error::{Error, ErrorKind, cause_of_type};

impl From<Error> for DataFusionError {
    fn from(error: Error) -> Self {
        Self::External(Box::new(error))
    }
}

impl From<DataFusionError> for Error {
    fn from(error: DataFusionError) -> Self {
        // Storage failures are among these: `reader` has named their causes.
        if let Some(ours) = cause_of_type::<Error>(&error) {
            return ours.clone();
        }
        let text = error.strip_backtrace();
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
            root => {
                let (text, state) = (root.strip_backtrace(), state_of(root));
                Error::query(text.trim_start_matches("Error during planning: ")).with_state(state).with_source(error)
            }
        }
    }
}

/// DataFusion's own message is a dump of the expression.
fn is_unplanned_subquery(text: &str) -> bool {
    let Some(dump) = text.strip_prefix("Physical plan does not support logical expression ") else { return false };
    ["Exists", "InSubquery", "SetComparison", "ScalarSubquery", "OuterRef"].iter().any(|kind| dump.starts_with(kind))
}

/// The SQLSTATE. DataFusion has one type for most mistakes in a query, so for those only its words tell.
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
