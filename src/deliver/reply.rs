//! What a sink's receiver said to a request.

use bytes::Bytes;
use chrono::{DateTime, Utc};
use runlog_core::error::{Error, Result};

use crate::retry::{Retried, deferred};

#[derive(Debug)]
pub(super) enum Reply {
    /// The request was accepted. Holds the start of the reply's body.
    Accepted(Bytes),
    /// Some events of a batch were dropped, and the receiver does not say which.
    Partly {
        refused: usize,
        reason: String,
    },
    /// The receiver refused the request, for this reason.
    Refused(String),
    Later(DateTime<Utc>),
}

impl Reply {
    /// For a request that has no events to keep or give up.
    pub(super) fn require_accepted(self) -> Result<()> {
        match self {
            Self::Accepted(_) => Ok(()),
            Self::Partly { reason, .. } | Self::Refused(reason) => Err(Error::settings(reason)),
            Self::Later(until) => Err(deferred(until)),
        }
    }
}

impl From<Retried<Self>> for Reply {
    fn from(retried: Retried<Self>) -> Self {
        match retried {
            Retried::Done(reply) => reply,
            Retried::Later(until) => Self::Later(until),
        }
    }
}
