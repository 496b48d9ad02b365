//! What is expected of one resource: by the settings, and by what the monitor has learned.

use chrono::{DateTime, Utc};
use runlog_core::error::{Error, ErrorKind, Result};
use runlog_core::text::lasting;
use runlog_core::time::Timestamp;
use serde::Serialize;

use super::baselines::{Baselines, LEARNING_WINDOW};
use super::usual::Usual;
use crate::declared::Due;
use crate::facts::key::ResourceKey;
use crate::storage::Runs;
use crate::tools::Runner;

/// The low and the high end for each hour of the week in the resource's zone, from midnight on Monday.
type Ranges = Vec<Option<[f64; 2]>>;

#[derive(Debug, Serialize)]
pub struct Outlook {
    schedule: Option<String>,
    every: Option<String>,
    ready_by: Option<String>,
    next_deadline: Option<DateTime<Utc>>,
    never_due: bool,
    time_zone: &'static str,
    paused_by_hand: bool,
    /// Whether a pause can stop the job.
    can_pause: bool,
    /// The ranges were learned from the runs since this time.
    usual_since: Option<DateTime<Utc>>,
    usual_rows: Option<Ranges>,
    usual_seconds: Option<Ranges>,
}

pub(crate) fn unknown_resource() -> Error {
    Error::new(ErrorKind::NotFound, "no such resource is known in that destination")
}

impl Outlook {
    pub async fn of(runs: &Runs, key: &ResourceKey) -> Result<Self> {
        let events = runs.events().latest().await?;
        if events.version.is_none() {
            return Err(unknown_resource());
        }
        let view = runs.view(events).await?;
        let (summary, resource) = view.summary(key).await?.zip(key.resource()).ok_or_else(unknown_resource)?;
        let declared = runs.declarations().of(&resource);
        let baselines = Baselines::stored(runs.events().store(), &view).await?;
        let baseline = baselines.of(key, &declared);
        let (schedule, every) = match declared.due {
            Some(Due::On(schedule)) => (Some(schedule.text().to_owned()), None),
            Some(Due::Every(every)) => (None, Some(lasting(every))),
            Some(Due::Never) | None => (None, None),
        };
        let next_deadline = declared.ready_by.and_then(|it| it.next_after(runs.events().now(), declared.zone()));
        Ok(Self {
            schedule,
            every,
            ready_by: declared.ready_by.map(|schedule| schedule.text().to_owned()),
            next_deadline: next_deadline.map(Timestamp::to_datetime),
            can_pause: summary.runner() != Runner::OtherTool,
            never_due: matches!(declared.due, Some(Due::Never)),
            time_zone: declared.zone().name(),
            paused_by_hand: summary.is_paused_by_hand(),
            usual_since: summary.last_run_at().map(|last| (last - LEARNING_WINDOW).to_datetime()),
            usual_rows: baseline.and_then(|baseline| baseline.rows.as_ref()).map(Usual::ranges),
            usual_seconds: baseline.and_then(|baseline| baseline.seconds.as_ref()).map(Usual::ranges),
        })
    }
}
