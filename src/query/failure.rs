//! DataFusion's errors in our terms, and ours in its.

use arrow::error::ArrowError;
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
            }
            DataFusionError::ArrowError(cause, _) if matches!(**cause, ArrowError::ParquetError(_)) => {
                Error::corrupt("a data file", text)
            }
            root => {
                Error::query(root.strip_backtrace().trim_start_matches("Error during planning: ")).with_source(error)
            }
        }
    }
}
