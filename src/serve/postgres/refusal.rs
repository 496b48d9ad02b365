//! Errors as PostgreSQL clients expect them.

use datafusion_postgres::pgwire::error::{ErrorInfo, PgWireError};

use crate::error::{Error, ErrorKind};

pub(super) fn refusal(severity: &str, code: &str, message: impl Into<String>) -> PgWireError {
    PgWireError::UserError(Box::new(ErrorInfo::new(
        severity.to_owned(),
        code.to_owned(),
        message.into().replace('\0', "\\0"),
    )))
}

pub(super) fn wire_error(error: Error) -> PgWireError {
    let code = match error.kind() {
        ErrorKind::BadQuery | ErrorKind::BadInput => "42000",
        ErrorKind::TooLarge => "54000",
        ErrorKind::Corrupt => "XX001",
        _ => "58000",
    };
    refusal("ERROR", code, error.to_string())
}
