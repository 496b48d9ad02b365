//! Recording that one of runlog's own parts, a sink, a rule or a pull, has failed or works again. The monitor makes an incident
//! of the failure.

use std::sync::Arc;

use runlog_core::append::Appender;
use runlog_core::cause;
use runlog_core::error::{Error, Result};
use runlog_core::event::{Event, Resource};
use runlog_core::table::{Change, Snapshot, TransactionId};
use runlog_core::text::{digest, shortened};
use runlog_core::time::Timestamp;
use twox_hash::XxHash64;

use crate::Runs;

/// A failure that lasts is recorded again after this many minutes: if its error has changed, and in any case.
const MINUTES_FOR_NEW_ERROR: u64 = 5;
const MINUTES_FOR_SAME_ERROR: u64 = 24 * 60;
const MAX_CHARACTERS: usize = 200;

/// The last failure that was recorded. As a transaction id, it lets racing processes record each change once.
#[derive(Clone, Copy)]
struct Recorded {
    minute: i64,
    error_hash: u16,
}

impl Recorded {
    fn new(error: &Error, now: Timestamp) -> Self {
        let error_hash = XxHash64::oneshot(0, cause::signature(error.message(), &[]).as_bytes()) as u16;
        Self { minute: now.micros() / 60_000_000, error_hash }
    }

    /// Zero stands for a part that works.
    fn from_value(value: Option<i64>) -> Option<Self> {
        value.filter(|value| *value != 0).map(|value| Self { minute: value >> 16, error_hash: value as u16 })
    }

    fn value(self) -> i64 {
        self.minute << 16 | i64::from(self.error_hash)
    }

    fn adds_to(self, last: Self) -> bool {
        let wait = if self.error_hash == last.error_hash { MINUTES_FOR_SAME_ERROR } else { MINUTES_FOR_NEW_ERROR };
        self.minute.abs_diff(last.minute) >= wait
    }
}

fn transaction_name(part: &Resource) -> String {
    format!("failing:{}", digest([&*part.kind, &part.id]))
}

pub fn is_failing(events: &Snapshot, part: &Resource) -> Result<bool> {
    Ok(Recorded::from_value(events.transaction_value(&transaction_name(part))?).is_some())
}

/// When and how a part failed, unless it has worked since.
pub async fn failure(runs: &Runs, events: &Arc<Snapshot>, part: &Resource) -> Result<Option<(Timestamp, String)>> {
    // The first question is cheap, and its usual answer spares the second.
    if is_failing(events, part)? { runs.view(events.clone()).await?.failure_of(part) } else { Ok(None) }
}

/// Appends `TYPE.failed` or `TYPE.recovered` if `events` does not show this outcome yet, and returns the event's type.
/// The event is durable when this returns. If another process records one first, this records none.
pub async fn record(
    appender: &Appender,
    events: &Snapshot,
    part: &Resource,
    failure: Option<&Error>,
    now: Timestamp,
) -> Result<Option<String>> {
    let name = transaction_name(part);
    let stored = events.transaction_value(&name)?;
    let (last, current) = (Recorded::from_value(stored), failure.map(|error| Recorded::new(error, now)));
    let (outcome, message) = match (failure.zip(current), last) {
        (Some((error, current)), last) if last.is_none_or(|last| current.adds_to(last)) => {
            ("failed", shortened(error.message().lines().next().unwrap_or_default(), MAX_CHARACTERS).into_owned())
        }
        (None, Some(_)) => ("recovered", "it works again".to_owned()),
        _ => return Ok(None),
    };
    let event_type = format!("{}.{outcome}", part.kind);
    let event = Event::at(now, &event_type).resource(part).message(message).triggered_by("system");
    let change = Change::write([TransactionId::set(name, stored, current.map_or(0, Recorded::value))]);
    Ok(appender.record(vec![event], change).await?.map(|_| event_type))
}
