//! Names the cause of a storage failure.

use std::io;

use crate::error::{Error, ErrorKind, causes};

pub(super) fn no_conditional_writes() -> Error {
    Error::settings("this store does not honour conditional writes (If-None-Match), so commits could be lost")
        .with_hint("use a store that does, such as Amazon S3, MinIO, Google Cloud Storage or Azure Blob Storage")
}

impl From<object_store::Error> for Error {
    fn from(error: object_store::Error) -> Self {
        use object_store::Error as Cause;
        if let Some(ours) = causes(&error).find_map(|cause| cause.downcast_ref::<Error>()) {
            return ours.clone();
        }
        let mut full = error.to_string();
        if let Some(root) = causes(&error).last().map(ToString::to_string).filter(|root| !full.contains(root)) {
            full = format!("{full}: {root}");
        }
        let text = without_queries(&full);
        let io_kind = causes(&error).find_map(|cause| cause.downcast_ref::<io::Error>()).map(io::Error::kind);
        let described = match (&error, io_kind) {
            _ if ["NoSuchBucket", "ContainerNotFound"].iter().any(|code| text.contains(code)) => {
                Error::settings("the store's bucket does not exist").with_hint("create it, or correct the URL")
            }
            (_, Some(io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded)) => {
                Error::unavailable(format!("the disk is full: {text}"))
            }
            (Cause::NotFound { path, .. }, _) => Error::new(ErrorKind::NotFound, format!("{path} is missing")),
            (Cause::PermissionDenied { .. } | Cause::Unauthenticated { .. }, _) => access_refused(&text),
            _ if text.contains("403 Forbidden") => access_refused(&text),
            (Cause::NotImplemented { .. }, _) => no_conditional_writes(),
            _ if text.contains("501 Not Implemented") => no_conditional_writes(),
            (Cause::UnknownConfigurationKey { .. }, _) => Error::settings(text.as_str()),
            _ if text.contains("token request") => Error::settings(format!("found no working credentials: {text}")),
            _ => Error::unavailable(format!("the store failed: {text}")),
        };
        // A cause whose text had to be censored is not kept.
        if text == full { described.with_source(error) } else { described }
    }
}

fn access_refused(text: &str) -> Error {
    Error::settings(format!("the store refused the credentials: {text}"))
}

/// Drops the query of each URL, where Azure carries its shared access signature.
pub(crate) fn without_queries(text: &str) -> String {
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
