//! Whether a resource is paused. Every job asks before it starts, so this reads as little as it can.

use std::sync::Arc;

use arrow::array::RecordBatch;
use runlog_core::error::Result;
use runlog_core::event::catalogue::PAUSES_TAG;
use runlog_core::table::{DataFile, Snapshot};

use super::Runs;
use super::cutoff::Cutoff;
use super::events::{self, Events};
use super::provenance::Provenance;
use crate::facts::columns::resources;
use crate::facts::key::ResourceKey;
use crate::facts::notice::NoticeKind;
use crate::health::summary::Summary;
use crate::health::table::SummaryRows;
use crate::tools::connections::{ConnectionsFingerprint, locate, may_be_connection};
use crate::tools::environments;
use crate::tools::read::notices_in;
use runlog_core::account::Connections;

/// About how many requests it takes to read the stored summaries.
const STORED_REQUESTS: usize = 4;

/// What decides whether a resource is paused. In each summary, only pauses and resumes are up to date.
#[derive(Debug, Default)]
pub(crate) struct PauseState {
    pub own: Summary,
    /// The summary of the same resource with no destination.
    everywhere: Summary,
}

impl PauseState {
    /// A pause with no destination applies in every destination, until the resource is resumed there.
    pub(crate) fn is_paused_by_hand(&self) -> bool {
        let is_later = self.everywhere.last(NoticeKind::Paused) > self.own.last(NoticeKind::Resumed);
        self.own.is_paused_by_hand() || (self.everywhere.is_paused_by_hand() && is_later)
    }

    fn add_notices(mut self, resource: &ResourceKey, batches: &[RecordBatch]) -> Self {
        let everywhere = resource.everywhere();
        let batches: Vec<RecordBatch> = batches.iter().map(environments::with_named).collect();
        for notice in batches.iter().flat_map(notices_in).flatten() {
            if notice.resource == resource.borrowed() {
                self.own.add_notice(&notice);
            } else if notice.resource == everywhere.borrowed() {
                self.everywhere.add_notice(&notice);
            }
        }
        self
    }
}

impl Runs {
    pub(crate) async fn pauses_of(&self, resource: &ResourceKey) -> Result<PauseState> {
        let connections = async {
            if may_be_connection(resource.borrowed()) {
                Connections::latest(&self.connectors).await
            } else {
                Ok(Connections::default())
            }
        };
        let (snapshot, connections) = tokio::try_join!(self.events.latest(), connections)?;
        let (resource, state) = locate(&connections, resource);
        let mut pauses = self.pauses_in(&snapshot, &resource, &connections).await?;
        pauses.own.imported = state;
        Ok(pauses)
    }

    async fn pauses_in(
        &self,
        snapshot: &Arc<Snapshot>,
        resource: &ResourceKey,
        connections: &Connections,
    ) -> Result<PauseState> {
        let (snapshot, cutoff) = Cutoff::cut(snapshot, self.events.now(), None);
        let tagged: Vec<Arc<DataFile>> =
            snapshot.files().filter(|file| file.has_tag_or_is_foreign(PAUSES_TAG)).cloned().collect();
        if tagged.len() > STORED_REQUESTS {
            match self.stored_pauses(resource, connections, &snapshot, cutoff, tagged.len()).await {
                Ok(Some(pauses)) => return Ok(pauses),
                Err(error) if !error.is_damage() => return Err(error),
                Ok(None) | Err(_) => {}
            }
        }
        let is_of_resource = |batch: &RecordBatch| {
            let of_row = resources(batch);
            (0..batch.num_rows()).map(|row| of_row(row).id == resource.id.as_deref()).collect()
        };
        let batches =
            events::read(&self.events, tagged, &["resource_type", "resource_id", "destination_id"], is_of_resource)
                .await?;
        let placed: Vec<RecordBatch> = batches.iter().map(|batch| connections.place(batch)).collect();
        Ok(PauseState::default().add_notices(resource, &placed))
    }

    /// Reads the pause state from the stored summaries and the events since. `None` if the tables cannot be used, or
    /// are so far behind that the `tagged` files are quicker to read.
    async fn stored_pauses(
        &self,
        resource: &ResourceKey,
        connections: &Connections,
        snapshot: &Snapshot,
        cutoff: Cutoff,
        tagged: usize,
    ) -> Result<Option<PauseState>> {
        let provenance = Provenance::of(&*self.runs.reopen().latest().await?)?;
        let provenance =
            provenance.filter(|provenance| provenance.leads_to(snapshot) && cutoff.follows(provenance.cutoff));
        let is_placed_alike = |provenance: &Provenance| {
            !may_be_connection(resource.borrowed())
                || provenance.connections.places == ConnectionsFingerprint::of(connections).places
        };
        let provenance = provenance.filter(is_placed_alike);
        let (Some(provenance), Some(version)) = (provenance, snapshot.version) else { return Ok(None) };
        if version - provenance.events_version > tagged as u64 {
            return Ok(None);
        }
        let Some(new_commits) = self.events.only_appends(provenance.events_version + 1..=version).await? else {
            return Ok(None);
        };
        let events = Events { table: &self.events, snapshot, new_commits: &new_commits, connections };
        let (stored, new) = tokio::try_join!(
            provenance.resources.active.read(self.events.store()),
            events.read_new(|file| file.has_tag_or_is_foreign(PAUSES_TAG))
        )?;
        let keys = [resource.clone(), resource.everywhere()];
        let mut summaries =
            SummaryRows::concat(&stored)?.summaries(|other| keys.iter().any(|key| other == key.borrowed()))?;
        let [own, everywhere] = keys.map(|key| summaries.remove(&key).unwrap_or_default());
        Ok(Some(PauseState { own, everywhere }.add_notices(resource, &new)))
    }
}
