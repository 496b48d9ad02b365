//! Rules in SQL.

use futures::TryStreamExt;

use super::settings::Alert;
use crate::error::Result;
use crate::event::Event;
use crate::query::Session;
use crate::runs::{NoticeKind, Summary};
use crate::text::counted;
use crate::time::Timestamp;

/// The event for a rule that has started or stopped returning rows, and its type.
pub(super) async fn check(
    alert: &Alert,
    session: &Session,
    summary: &Summary,
    now: Timestamp,
) -> Result<Option<(&'static str, Event)>> {
    let mut rows = session.query(&alert.sql).await?;
    let mut count = 0;
    while let Some(batch) = rows.try_next().await? {
        count += batch.num_rows() as u64;
    }
    if (count > 0) == summary.is_firing() {
        return Ok(None);
    }
    // A change must sort after the last one, even if this machine's clock is behind.
    let last = summary.last(NoticeKind::Firing).max(summary.last(NoticeKind::Resolved));
    let at = last.map_or(now, |last| now.max(last.next()));
    if count == 0 {
        let event = Event::at(at, "alert.resolved").message(format!("{} returns no rows", alert.name));
        return Ok(Some(("alert.resolved", event)));
    }
    let event = Event::at(at, "alert.firing")
        .maybe(Event::severity, alert.severity)
        .metric("matches", count)
        .message(format!("{} returns {}", alert.name, counted(count, "row")));
    Ok(Some(("alert.firing", event)))
}
