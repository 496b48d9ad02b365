//! Withholds a muted resource's events from sinks that notify people. An incident's events carry their own mute state.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use runlog_core::error::Result;
use runlog_core::table::Snapshot;
use runlog_core::time::Timestamp;
use runlog_runs::{ResourceKey, Runs};

use super::feed::Outgoing;

pub(super) struct Mutes<'a> {
    runs: &'a Runs,
    events: Arc<Snapshot>,
    /// Each resource's muted periods. Loaded on first use, since most passes have nothing to send.
    by_resource: Option<HashMap<ResourceKey, Vec<Range<Timestamp>>>>,
}

impl<'a> Mutes<'a> {
    pub(super) fn new(runs: &'a Runs, events: Arc<Snapshot>) -> Self {
        Self { runs, events, by_resource: None }
    }

    /// Whether the event was appended while its resource was muted. The `resource.muted` event itself is always sent.
    pub(super) async fn cover(&mut self, event: &Outgoing) -> Result<bool> {
        if event.resource.id.is_none() || event.text("event_type").as_deref() == Some("resource.muted") {
            return Ok(false);
        }
        let mutes = match &self.by_resource {
            Some(mutes) => mutes,
            None => self.by_resource.insert(Box::pin(self.runs.view(self.events.clone())).await?.mutes()?),
        };
        Ok(mutes.get(&event.resource).into_iter().flatten().any(|mute| mute.contains(&event.ingested_at)))
    }
}
