//! Keeping a muted resource's events from the sinks that tell people. An incident's own events say if it is muted.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use super::feed::Outgoing;
use crate::catalog::Catalog;
use crate::error::Result;
use crate::runs::ResourceKey;
use crate::table::{Snapshot, TransactionId};
use crate::time::{DAY, Timestamp};

/// When the last of all mutes ends. With it, most passes need not read any resource.
const MUTED_UNTIL: &str = "muted_until";

/// What a commit that mutes something must record.
pub(crate) fn mute_until(events: &Snapshot, until: Timestamp) -> Result<TransactionId> {
    let known = events.transaction_value(MUTED_UNTIL)?;
    Ok(TransactionId::set(MUTED_UNTIL, known, known.unwrap_or(0).max(until.micros())))
}

#[derive(Default)]
pub(super) struct Mutes {
    by_resource: HashMap<ResourceKey, Range<Timestamp>>,
}

impl Mutes {
    pub(super) async fn load(catalog: &Catalog, events: &Arc<Snapshot>) -> Result<Self> {
        let until = events.transaction_value(MUTED_UNTIL)?.map(Timestamp::from_micros);
        if until.is_none_or(|until| until + DAY < catalog.events().now()) {
            return Ok(Self::default());
        }
        Ok(Self { by_resource: catalog.runs().view(events.clone()).await?.mutes()? })
    }

    /// Whether it was appended while its resource was muted. The mute itself is told.
    pub(super) fn cover(&self, event: &Outgoing) -> bool {
        if self.by_resource.is_empty() || event.text("event_type").as_deref() == Some("resource.muted") {
            return false;
        }
        let [destination, kind, id] =
            ["destination_id", "resource_type", "resource_id"].map(|column| event.text(column).map(Into::into));
        self.by_resource
            .get(&ResourceKey { destination, kind, id })
            .is_some_and(|mute| mute.contains(&event.ingested_at))
    }
}
