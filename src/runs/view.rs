//! The derived tables as of one commit of the events: what is stored, merged with what is newer.

use std::sync::Arc;

use super::Runs;
use super::build::build;
use super::connections::Connections;
use super::events::Events;
use super::files::Output;
use super::health::Resources;
use super::horizon::Horizon;
use super::stored::Basis;
use super::update::{Base, Updated, update};
use crate::error::{Error, ErrorKind, Result};
use crate::query::FileSet;
use crate::table::{DataFile, Snapshot, Table, retry_on_conflict};
use crate::task::lock;

/// An update holds the new events in memory. Past this many, the tables are built afresh, a day at a time.
const MAX_NEW_EVENTS: u64 = 1_000_000;

#[derive(Debug)]
pub(crate) struct View {
    /// The commit that it covers.
    pub events: Arc<Snapshot>,
    /// What the stored tables were made from, when it was worked out.
    pub(super) basis: Option<Basis>,
    pub(super) connections: Arc<Connections>,
    pub(super) runs: Vec<FileSet>,
    pub(super) resources: Resources,
}

/// The snapshots that a view is worked out from.
pub(super) struct Sources {
    pub events: Arc<Snapshot>,
    pub horizon: Horizon,
    pub connections: Arc<Connections>,
    pub table: Table,
    pub stored: Arc<Snapshot>,
    /// `None` if nothing that is stored can be used.
    pub basis: Option<Basis>,
}

/// What `runs` holds besides the files in the output, and the resources.
pub(super) struct Derivation {
    pub kept: Vec<Arc<DataFile>>,
    pub resources: Resources,
    /// Whether the resources are just as they are stored.
    pub is_same: bool,
}

pub(super) fn is_damage(error: &Error) -> bool {
    matches!(error.kind(), ErrorKind::Corrupt | ErrorKind::NotFound)
}

impl Runs {
    /// The tables as of this commit of the events, or a later one. Nothing is written to the store.
    pub(crate) async fn view(&self, events: Arc<Snapshot>) -> Result<Arc<View>> {
        let mut pinned = Some(events);
        retry_on_conflict("reading runs", || self.try_view(pinned.take())).await
    }

    async fn try_view(&self, events: Option<Arc<Snapshot>>) -> Result<Option<Arc<View>>> {
        let table = self.runs.reopen();
        let (stored, connections) = tokio::join!(table.latest(), Connections::load(&self.connectors));
        let stored = match stored {
            Err(error) if is_damage(&error) || error.kind() == ErrorKind::Unsupported => Arc::default(),
            stored => stored?,
        };
        let sources = self.sources(table, stored, events, connections?).await?;
        if let Some(view) = self.cached_for(&sources) {
            return Ok(Some(view));
        }
        let mut output = self.scratch();
        let Some(derived) = self.derive(&sources, false, &mut output).await? else { return Ok(None) };
        let added = FileSet { table: output.table, files: output.uploaded.into_iter().map(Arc::new).collect() };
        let runs = vec![added, FileSet { table: sources.table, files: derived.kept }];
        Ok(Some(self.remember(View {
            events: sources.events,
            basis: sources.basis,
            connections: sources.connections,
            runs,
            resources: derived.resources,
        })))
    }

    /// Somewhere in memory to write runs to.
    pub(super) fn scratch(&self) -> Output {
        Output::new(self.runs.in_memory(), self.encoding)
    }

    /// Pairs a snapshot of `runs` with one of the events that is no older than it.
    pub(super) async fn sources(
        &self,
        table: Table,
        stored: Arc<Snapshot>,
        events: Option<Arc<Snapshot>>,
        connections: Connections,
    ) -> Result<Sources> {
        let basis = Basis::of(&stored)?;
        let events = match events {
            Some(events) if basis.is_none_or(|basis| basis.leads_to(&events)) => events,
            _ => self.events.latest().await?,
        };
        let basis = basis.filter(|basis| basis.leads_to(&events));
        let (events, horizon) = Horizon::cut(&events, self.events.now(), basis.map(|basis| basis.horizon));
        let places = connections.fingerprint().places;
        let basis = basis.filter(|basis| horizon.follows(basis.horizon) && basis.connections.places == places);
        Ok(Sources { basis, events, horizon, connections: Arc::new(connections), table, stored })
    }

    fn cached_for(&self, sources: &Sources) -> Option<Arc<View>> {
        let Sources { events, basis, connections, .. } = sources;
        let view =
            lock(&self.cached).clone().filter(|view| view.connections.fingerprint() == connections.fingerprint())?;
        let is_same_commit = view.events.version == events.version && view.events.table_id() == events.table_id();
        // As days pass, the same commit can have more files that count.
        (view.basis == *basis && is_same_commit && view.events.files().count() == events.files().count())
            .then_some(view)
    }

    pub(super) fn remember(&self, view: View) -> Arc<View> {
        lock(&self.cached).insert(Arc::new(view)).clone()
    }

    /// Works the tables out, from what is stored if that can be used, and otherwise from all events.
    /// `None` if another process replaced a file meanwhile.
    pub(super) async fn derive(
        &self,
        sources: &Sources,
        merges: bool,
        output: &mut Output,
    ) -> Result<Option<Derivation>> {
        match self.derive_from_stored(sources, merges, output).await {
            Ok(Some(derived)) => return Ok(Some(derived)),
            Ok(None) => {}
            Err(error) if is_damage(&error) => {
                if self.has_moved(sources, &error).await? {
                    return Ok(None);
                }
                tracing::info!(error = error.message(), "the stored runs cannot be used");
                output.discard().await;
            }
            Err(error) => return Err(error),
        }
        tracing::info!(version = sources.events.version, "working out runs from all events");
        match build(&self.events, &sources.events, &sources.connections, output).await {
            Ok(resources) => Ok(Some(Derivation { kept: Vec::new(), resources, is_same: false })),
            Err(error) if self.has_moved(sources, &error).await? => Ok(None),
            Err(error) if error.kind() == ErrorKind::NotFound => Err(Error::corrupt("the table", error.message())),
            Err(error) => Err(error),
        }
    }

    async fn derive_from_stored(
        &self,
        sources: &Sources,
        merges: bool,
        output: &mut Output,
    ) -> Result<Option<Derivation>> {
        let (Some(basis), Some(version)) = (sources.basis, sources.events.version) else { return Ok(None) };
        let Some(new_commits) = self.events.only_appends(basis.events_version + 1..=version).await? else {
            return Ok(None);
        };
        if new_commits.iter().map(|commit| commit.rows).sum::<u64>() > MAX_NEW_EVENTS {
            return Ok(None);
        }
        let stored = basis.resources.read(self.events.store()).await?;
        let events = Events {
            table: &self.events,
            snapshot: &sources.events,
            new_commits: &new_commits,
            connections: &sources.connections,
        };
        let base = Base { table: &sources.table, snapshot: &sources.stored, resources: &stored };
        let Updated { kept, mut resources } = update(&events, &base, merges, output).await?;
        if basis.connections != sources.connections.fingerprint() {
            resources = Some(resources.as_ref().unwrap_or(&stored).with_states(&sources.connections)?);
        }
        Ok(Some(Derivation { kept, is_same: resources.is_none(), resources: resources.unwrap_or(stored) }))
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
