//! Errors as PostgreSQL clients expect them.

use pgwire::error::{ErrorInfo, PgWireError};
use runlog_core::error::{Error, ErrorKind};

/// It ends the connection.
pub(super) fn fatal(state: &str, message: &str) -> PgWireError {
    PgWireError::UserError(Box::new(info("FATAL", state, message)))
}

pub(super) fn wire_error(error: &Error) -> PgWireError {
    let state = error.state().unwrap_or(match error.kind() {
        ErrorKind::BadQuery | ErrorKind::BadInput => "42000",
        ErrorKind::TooLarge => "54000",
        ErrorKind::Corrupt => "XX001",
        _ => "58000",
    });
    let mut info = info("ERROR", state, error.message());
    info.hint = error.hint().map(without_nul);
    PgWireError::UserError(Box::new(info))
}

fn info(severity: &str, state: &str, message: &str) -> ErrorInfo {
    let mut info = ErrorInfo::new(severity.to_owned(), state.to_owned(), without_nul(message));
    info.severity_nonlocalized = Some(severity.to_owned());
    info
}

/// A NUL would end the field.
pub(super) fn without_nul(text: &str) -> String {
    text.replace('\0', "\\0")
}

pub(super) fn unsupported(what: impl std::fmt::Display) -> Error {
    Error::query(format!("{what} is not supported")).with_state("0A000")
}
