//! Whether a resource is paused. Every job asks before it starts, so this reads as little as it can.

use std::sync::Arc;

use arrow::array::RecordBatch;

use super::Runs;
use super::columns::resources;
use super::connections::Connections;
use super::events::{self, Events};
use super::fact;
use super::horizon::Horizon;
use super::key::ResourceKey;
use super::stored::Basis;
use super::summary::Summary;
use super::view::is_damage;
use crate::error::Result;
use crate::event::catalogue::PAUSES_TAG;
use crate::table::{DataFile, Snapshot};

/// About how many requests it takes to read the stored resources.
const STORED_REQUESTS: usize = 4;

impl Runs {
    /// A summary of the resource in which only pauses and resumes are up to date.
    pub(crate) async fn pauses_of(&self, resource: &ResourceKey) -> Result<Summary> {
        let (snapshot, horizon) = Horizon::cut(&self.events.latest().await?, self.events.now(), None);
        let tagged: Vec<Arc<DataFile>> =
            snapshot.files().filter(|file| file.may_deserve_tag(PAUSES_TAG)).cloned().collect();
        if tagged.len() > STORED_REQUESTS {
            match self.stored_pauses(resource, &snapshot, horizon, tagged.len()).await {
                Ok(Some(summary)) => return Ok(summary),
                Err(error) if !is_damage(&error) => return Err(error),
                Ok(None) | Err(_) => {}
            }
        }
        let is_its = |batch: &RecordBatch| {
            let of_row = resources(batch);
            (0..batch.num_rows()).map(|row| of_row(row) == resource.borrowed()).collect()
        };
        let batches =
            events::read(&self.events, tagged, &["resource_type", "resource_id", "destination_id"], is_its).await?;
        Ok(with_notices(Summary::default(), resource, &batches))
    }

    /// `None` if the tables cannot be used, or are so far behind that the `tagged` files are quicker to read.
    async fn stored_pauses(
        &self,
        resource: &ResourceKey,
        snapshot: &Snapshot,
        horizon: Horizon,
        tagged: usize,
    ) -> Result<Option<Summary>> {
        let basis = Basis::of(&*self.runs.reopen().latest().await?)?;
        let basis = basis.filter(|basis| basis.leads_to(snapshot) && horizon.follows(basis.horizon));
        let (Some(basis), Some(version)) = (basis, snapshot.version) else { return Ok(None) };
        if version - basis.events_version > tagged as u64 {
            return Ok(None);
        }
        let Some(new_commits) = self.events.only_appends(basis.events_version + 1..=version).await? else {
            return Ok(None);
        };
        let events =
            Events { table: &self.events, snapshot, new_commits: &new_commits, connections: &Connections::default() };
        let (stored, new) = tokio::try_join!(
            basis.resources.read(self.events.store()),
            events.read_new(|file| file.may_deserve_tag(PAUSES_TAG))
        )?;
        let summary = stored.summaries(|other| other == resource.borrowed())?.remove(resource).unwrap_or_default();
        Ok(Some(with_notices(summary, resource, &new)))
    }
}

fn with_notices(mut summary: Summary, resource: &ResourceKey, batches: &[RecordBatch]) -> Summary {
    for notice in batches.iter().flat_map(fact::notices).flatten() {
        if notice.resource == resource.borrowed() {
            summary.add_notice(&notice);
        }
    }
    summary
}
