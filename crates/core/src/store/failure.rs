//! Names the cause of a storage failure.

use std::io;

use crate::error::{Error, ErrorKind, cause_of_type, causes};

pub(super) fn no_conditional_writes() -> Error {
    Error::settings("this store does not honour conditional writes (If-None-Match), so commits could be lost")
        .with_hint("use a store that does, such as Amazon S3, MinIO, Google Cloud Storage or Azure Blob Storage")
}

impl From<object_store::Error> for Error {
    fn from(error: object_store::Error) -> Self {
        let text = with_root_cause(&error);
        // The source error is dropped if its text holds a URL query, which may be a secret.
        if without_queries(&text) == text { describe(&error).with_source(error) } else { describe(&error) }
    }
}

/// Converts a storage failure to an [`Error`] of the matching kind.
pub fn describe(error: &object_store::Error) -> Error {
    use object_store::Error as Cause;
    if let Some(ours) = cause_of_type::<Error>(error) {
        return ours.clone();
    }
    let text = without_queries(&with_root_cause(error));
    let is_full = cause_of_type::<io::Error>(error)
        .is_some_and(|cause| matches!(cause.kind(), io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded));
    if is_full {
        return Error::unavailable(format!("the disk is full: {text}"));
    }
    match error {
        Cause::NotFound { path, .. } => Error::new(ErrorKind::NotFound, format!("{path} is missing")),
        Cause::PermissionDenied { .. } | Cause::Unauthenticated { .. } => access_refused(&text),
        Cause::NotImplemented { .. } => no_conditional_writes(),
        Cause::UnknownConfigurationKey { .. } => Error::settings(text),
        _ => Error::unavailable(format!("the store failed: {text}")),
    }
}

fn with_root_cause(error: &object_store::Error) -> String {
    let (text, root) = (error.to_string(), causes(error).last().unwrap_or(error).to_string());
    if text.ends_with(&root) { text } else { format!("{text}: {root}") }
}

pub(super) fn access_refused(text: &str) -> Error {
    Error::settings(format!("the store refused the credentials: {text}"))
}

/// Drops the query of each URL, where Azure carries its shared access signature.
pub(super) fn without_queries(text: &str) -> String {
    let words = text.split(' ').map(|word| match word.split_once('?') {
        Some((address, _)) if address.contains("://") => address,
        _ => word,
    });
    words.collect::<Vec<_>>().join(" ")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn signatures_in_urls_never_reach_the_error() {
        let source = "Error performing PUT https://a.example/c/x?sig=SECRET in 1s".into();
        let error = Error::from(object_store::Error::Generic { store: "Azure", source });
        assert!(error.to_string().contains("https://a.example/c/x in 1s"));
        assert!(!format!("{error:?}").contains("SECRET"));
    }

    #[test]
    fn a_full_disk_is_named() {
        let source = Box::new(io::Error::from(io::ErrorKind::StorageFull));
        assert!(
            Error::from(object_store::Error::Generic { store: "local", source })
                .message()
                .starts_with("the disk is full")
        );
    }
}
