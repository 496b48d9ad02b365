//! The derived tables as of one commit of the events: what is stored, merged with what is newer.

use std::sync::Arc;

use runlog_core::error::{Error, ErrorKind, Result};
use runlog_core::table::{DataFile, FileSet, Snapshot, Table, retry_on_conflict};
use runlog_core::task::lock;

use super::Runs;
use super::build::build;
use super::cutoff::Cutoff;
use super::events::Events;
use super::files::RunsWriter;
use super::provenance::Provenance;
use super::summaries::ResourceSummaries;
use super::update::{StoredTables, Updated, update};
use crate::health::table::SummaryRows;
use crate::tools::connections::ConnectionsFingerprint;
use runlog_core::account::Connections;

/// An update holds the new events in memory. With more than this many, the tables are rebuilt a day at a time.
const MAX_NEW_EVENTS: u64 = 1_000_000;

#[derive(Debug)]
pub struct View {
    /// The commit of the events that the view covers.
    pub events: Arc<Snapshot>,
    /// The provenance of the stored tables when the view was computed.
    pub(super) provenance: Option<Provenance>,
    pub connections: Arc<Connections>,
    pub(crate) runs: Vec<FileSet>,
    pub(super) resources: ResourceSummaries,
}

/// What the tables are derived for.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Purpose {
    /// Nothing is written to the store.
    Reading,
    Storing,
    /// As for storing, and every resource of which the settings expect something is made active.
    Monitoring,
}

/// The snapshots that a view is worked out from.
pub(crate) struct Sources {
    pub events: Arc<Snapshot>,
    pub(crate) cutoff: Cutoff,
    pub connections: Arc<Connections>,
    pub table: Table,
    pub stored: Arc<Snapshot>,
    /// `None` if nothing that is stored can be used.
    pub(crate) provenance: Option<Provenance>,
}

/// The result of deriving the tables, apart from the new files in the output.
pub(crate) struct Derivation {
    pub kept: Vec<Arc<DataFile>>,
    pub resources: ResourceSummaries,
    /// Whether `resources` is unchanged from what is stored.
    pub is_same: bool,
}

impl Runs {
    /// The tables as of this commit of the events, or a later one. Nothing is written to the store.
    pub async fn view(&self, events: Arc<Snapshot>) -> Result<Arc<View>> {
        let mut pinned = Some(events);
        retry_on_conflict("reading runs", || self.try_view(pinned.take())).await
    }

    async fn try_view(&self, events: Option<Arc<Snapshot>>) -> Result<Option<Arc<View>>> {
        let table = self.runs.reopen();
        let (stored, connections) = tokio::join!(table.latest(), Connections::latest(&self.connectors));
        let stored = match stored {
            Err(error) if error.is_damage() || error.kind() == ErrorKind::Unsupported => Arc::default(),
            stored => stored?,
        };
        let sources = self.sources(table, stored, events, connections?).await?;
        if let Some(view) = self.cached_for(&sources) {
            return Ok(Some(view));
        }
        let mut output = self.scratch();
        let Some(derived) = self.derive(&sources, Purpose::Reading, &mut output).await? else { return Ok(None) };
        let added = FileSet { table: output.table, files: output.uploaded.into_iter().map(Arc::new).collect() };
        let runs = vec![added, FileSet { table: sources.table, files: derived.kept }];
        Ok(Some(self.remember(View {
            events: sources.events,
            provenance: sources.provenance,
            connections: sources.connections,
            runs,
            resources: derived.resources,
        })))
    }

    /// Applies `active` to the resources that are active, and `idle` to the others, some at a time.
    pub(crate) async fn map_summaries<T: Send>(
        &self,
        events: Arc<Snapshot>,
        active: impl Fn(&SummaryRows) -> Result<T> + Send + Sync,
        idle: impl Fn(&SummaryRows) -> Result<T> + Send + Sync,
    ) -> Result<Vec<T>> {
        let view = self.view(events).await?;
        let (first, rest) = match view.resources.map_idle(&idle).await {
            // A part is damaged, or has been replaced and deleted since the view was made.
            Err(error) if error.is_damage() => {
                lock(&self.cached).take();
                let (events, _) = Cutoff::cut(&self.events.latest().await?, self.events.now(), None);
                let built =
                    build(&self.events, &events, &view.connections, &self.declarations, &mut self.scratch()).await?;
                (active(&built.active)?, built.map_idle(&idle).await?)
            }
            rest => (active(&view.resources.active)?, rest?),
        };
        Ok([first].into_iter().chain(rest).collect())
    }

    /// A writer that keeps its files in memory.
    pub(super) fn scratch(&self) -> RunsWriter {
        RunsWriter::new(self.runs.in_memory(), self.encoding)
    }

    /// Pairs a snapshot of `runs` with one of the events that is no older than it.
    pub(super) async fn sources(
        &self,
        table: Table,
        stored: Arc<Snapshot>,
        events: Option<Arc<Snapshot>>,
        connections: Connections,
    ) -> Result<Sources> {
        let provenance = Provenance::of(&stored)?;
        let events = match events {
            Some(events) if provenance.is_none_or(|provenance| provenance.leads_to(&events)) => events,
            _ => self.events.latest().await?,
        };
        let provenance = provenance.filter(|provenance| provenance.leads_to(&events));
        let (events, cutoff) = Cutoff::cut(&events, self.events.now(), provenance.map(|provenance| provenance.cutoff));
        let places = ConnectionsFingerprint::of(&connections).places;
        let provenance = provenance
            .filter(|provenance| cutoff.follows(provenance.cutoff) && provenance.connections.places == places);
        Ok(Sources { provenance, events, cutoff, connections: Arc::new(connections), table, stored })
    }

    fn cached_for(&self, sources: &Sources) -> Option<Arc<View>> {
        let Sources { events, provenance, connections, .. } = sources;
        let view = lock(&self.cached)
            .clone()
            .filter(|view| ConnectionsFingerprint::of(&view.connections) == ConnectionsFingerprint::of(connections))?;
        let is_same_commit = view.events.version == events.version && view.events.table_id() == events.table_id();
        // As days pass, the same commit can have more files that count.
        (view.provenance == *provenance && is_same_commit && view.events.files().count() == events.files().count())
            .then_some(view)
    }

    pub(super) fn remember(&self, view: View) -> Arc<View> {
        lock(&self.cached).insert(Arc::new(view)).clone()
    }

    /// Derives the tables: from the stored ones if they can be used, and otherwise from all events. `None` if another
    /// process replaced a file meanwhile.
    pub(crate) async fn derive(
        &self,
        sources: &Sources,
        purpose: Purpose,
        output: &mut RunsWriter,
    ) -> Result<Option<Derivation>> {
        match self.derive_from_stored(sources, purpose, output).await {
            Ok(Some(derived)) => return Ok(Some(derived)),
            Ok(None) => {}
            Err(error) if error.is_damage() => {
                if self.has_moved(sources, &error).await? {
                    return Ok(None);
                }
                tracing::info!(target: "runlog::runs", error = error.message(), "the stored runs cannot be used");
                output.discard().await;
            }
            Err(error) => return Err(error),
        }
        tracing::info!(target: "runlog::runs", version = sources.events.version, "working out runs from all events");
        match build(&self.events, &sources.events, &sources.connections, &self.declarations, output).await {
            Ok(resources) => {
                self.tidied(Derivation { kept: Vec::new(), resources, is_same: false }, purpose).await.map(Some)
            }
            Err(error) if self.has_moved(sources, &error).await? => Ok(None),
            Err(error) if error.kind() == ErrorKind::NotFound => Err(Error::corrupt("the table", error.message())),
            Err(error) => Err(error),
        }
    }

    async fn derive_from_stored(
        &self,
        sources: &Sources,
        purpose: Purpose,
        output: &mut RunsWriter,
    ) -> Result<Option<Derivation>> {
        let (Some(provenance), Some(version)) = (sources.provenance, sources.events.version) else { return Ok(None) };
        let Some(new_commits) = self.events.only_appends(provenance.events_version + 1..=version).await? else {
            return Ok(None);
        };
        if new_commits.iter().map(|commit| commit.rows).sum::<u64>() > MAX_NEW_EVENTS {
            return Ok(None);
        }
        let mut resources = ResourceSummaries::read(self.events.store(), provenance.resources).await?;
        let events = Events {
            table: &self.events,
            snapshot: &sources.events,
            new_commits: &new_commits,
            connections: &sources.connections,
        };
        let base = StoredTables { table: &sources.table, snapshot: &sources.stored, resources: &resources };
        let Some(Updated { kept, changed }) = update(&events, &base, purpose != Purpose::Reading, output).await? else {
            return Ok(None);
        };
        let has_new_states = provenance.connections != ConnectionsFingerprint::of(&sources.connections);
        if !changed.is_empty() {
            resources.update(&changed)?;
        }
        if has_new_states {
            resources.update_states(&sources.connections).await?;
        }
        self.tidied(Derivation { kept, is_same: changed.is_empty() && !has_new_states, resources }, purpose)
            .await
            .map(Some)
    }

    async fn tidied(&self, mut derived: Derivation, purpose: Purpose) -> Result<Derivation> {
        if purpose != Purpose::Reading {
            let (is_monitor, now) = (purpose == Purpose::Monitoring, self.events.now());
            derived.is_same &= !derived.resources.tidy(&self.declarations, is_monitor, now, self.encoding).await?;
        }
        Ok(derived)
    }

    /// Whether a file may be missing because a later commit replaced it.
    async fn has_moved(&self, sources: &Sources, error: &Error) -> Result<bool> {
        if error.kind() != ErrorKind::NotFound {
            return Ok(false);
        }
        let events: Vec<_> = sources.events.files().cloned().collect();
        Ok(self.events.was_replaced(error, &events).await?
            || (sources.stored.version.is_some()
                && self.runs.reopen().latest().await?.version != sources.stored.version))
    }
}
