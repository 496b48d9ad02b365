//! What a pass of delivery is asked to do, and what it did.

use std::fmt;

use chrono::{DateTime, Utc};
use runlog_core::error::Error;
use runlog_core::text::counted;

/// What [`Log::deliver`](crate::Log::deliver) should send.
#[derive(Debug, Clone, Default)]
#[must_use]
pub struct DeliverOptions {
    pub(super) sink: Option<String>,
    pub(super) replay_from: Option<DateTime<Utc>>,
    pub(super) drop_refused: bool,
    pub(super) test: bool,
}

impl DeliverOptions {
    /// Sends only to the sink of this name.
    pub fn sink(self, name: impl Into<String>) -> Self {
        Self { sink: Some(name.into()), ..self }
    }

    /// Also resends the events that occurred at or after this time, with the same ids.
    pub fn replay_from(self, time: DateTime<Utc>) -> Self {
        Self { replay_from: Some(time), ..self }
    }

    /// Skips each event that a sink refuses, even if the sink accepts none. Otherwise such a sink stops, and its
    /// events wait.
    pub fn drop_refused(self, drop_refused: bool) -> Self {
        Self { drop_refused, ..self }
    }

    /// Sends each sink only a sample, to check its settings. Nothing is recorded, and no cursor moves.
    pub fn test(self, test: bool) -> Self {
        Self { test, ..self }
    }
}

/// What happened for one sink. It prints as one line.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct Delivered {
    /// The sink's name.
    pub sink: String,
    /// Events that the sink accepted.
    pub sent: u64,
    /// Events left out for being older than the sink's `max_age`.
    pub too_old: u64,
    /// Events left out because their resource was muted.
    pub muted: u64,
    /// Events that the sink refused for good.
    pub refused: u64,
    /// The sink's reason for its last refusal.
    pub reason: Option<String>,
    /// Whether the sink was left to another deliverer that was at work on it.
    pub busy: bool,
    /// Why delivery stopped early. What is left waits for the next pass.
    pub error: Option<Error>,
    /// Whether the sink was sent its digest.
    pub digest: bool,
    /// Whether the error came from the receiver, and not from our own store.
    pub(super) is_at_fault: bool,
}

impl fmt::Display for Delivered {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: sent {}", self.sink, counted(self.sent, "event"))?;
        if self.digest {
            f.write_str(", and its digest")?;
        }
        if self.too_old > 0 {
            write!(f, "; skipped {} older than max_age", self.too_old)?;
        }
        if self.muted > 0 {
            write!(f, "; skipped {} of muted resources", self.muted)?;
        }
        if self.refused > 0 {
            write!(f, "; {} refused ({})", self.refused, self.reason.as_deref().unwrap_or_default())?;
        }
        if let Some(error) = &self.error {
            write!(f, "; stopped: {}", error.message())?;
        } else if self.busy {
            f.write_str("; another deliverer is at work on it")?;
        }
        Ok(())
    }
}
