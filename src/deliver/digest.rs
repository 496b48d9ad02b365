//! The report that a sink gets on a schedule.

use std::time::Duration;

use runlog_core::error::Result;
use runlog_core::text::digest;
use runlog_core::time::{HOUR, Timestamp};
use runlog_runs::{Schedule, Zone};
use serde_json::json;

use super::audience::Audience;
use super::cursor::Cursor;
use super::feed::Outgoing;
use super::sink::Sink;
use crate::catalog::Catalog;
use crate::report::{self, Report, ReportOptions};

/// The time that a digest covers.
#[derive(Debug, Clone, Copy)]
pub(super) struct Period {
    pub since: Timestamp,
    pub until: Timestamp,
}

/// The period of the digest that is due, if one is. It reaches back to the last that was sent, so a sink that was down
/// gets one for all that it has missed. A new sink gets none that was due over an hour ago.
pub(super) fn due(sink: &Sink, cursor: &Cursor, zone: Zone, now: Timestamp) -> Option<Period> {
    let schedule = Schedule::parse(sink.digest.as_deref()?).ok()?;
    let until = schedule.last_by(now, zone).filter(|until| *until > cursor.digests_from.unwrap_or(now - HOUR))?;
    let previous = schedule.last_by(until - Duration::from_secs(1), zone)?;
    let since =
        cursor.digests_from.and_then(|from| schedule.last_by(from, zone)).map_or(previous, |it| it.min(previous));
    Some(Period { since, until })
}

/// The report, and an event that holds it. A sink that teams name gets their report, and one with a destination gets
/// that destination's.
pub(super) async fn write(
    catalog: &Catalog,
    sink: &Sink,
    audience: &Audience,
    period: Period,
) -> Result<(Report, Outgoing)> {
    let mut options = ReportOptions::default().since(period.since.to_datetime()).until(period.until.to_datetime());
    options = audience.teams.keys().filter(|_| audience.is_named).fold(options, ReportOptions::team);
    options = sink.destination.iter().fold(options, ReportOptions::destination);
    let report = Box::pin(report::make(catalog, &options)).await?;

    let id = digest([catalog.events().store().location(), &sink.name, &period.until.rfc3339()]);
    let attributes = json!({"since": period.since.rfc3339(), "until": period.until.rfc3339(), "html": report.html()});
    let event = Outgoing::unstored(&id, period.until, "report.digest", sink, &report.to_string(), attributes);
    Ok((report, event))
}
