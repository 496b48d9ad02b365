//! Bringing the stored tables up to date. Any number of processes may do it at once: one commits,
//! and the others find the work done.

use std::collections::HashSet;
use std::sync::Arc;

use runlog_core::error::{ErrorKind, Result};
use runlog_core::table::{Change, FileSet, NewFile, Table, Transaction, retry_on_conflict};
use runlog_core::write::write_plain;

use super::Runs;
use super::files::RunsWriter;
use super::provenance::Provenance;
use super::view::{Derivation, Purpose, Sources, View, is_damage};
use crate::tools::connections::Connections;

impl Runs {
    /// Stores the tables as of the latest commit of the events. They are durable when this returns.
    pub async fn refresh(&self) -> Result<Arc<View>> {
        self.refresh_for(Purpose::Storing).await
    }

    pub(crate) async fn refresh_for(&self, purpose: Purpose) -> Result<Arc<View>> {
        // The derived tables are published if the events table is.
        let publishes = self.events.existing().await?.publishes();
        let publish = self.events.definition().publish.unwrap_or(publishes);
        let view = retry_on_conflict("storing runs", || Box::pin(self.store_runs(publish, purpose))).await?;
        retry_on_conflict("storing health", || self.store_health(&view, publish)).await?;
        Ok(view)
    }

    /// Like [`Self::refresh`], for a caller who may lack write access. Returns whether the tables are stored.
    pub async fn refresh_if_possible(&self) -> Result<bool> {
        match self.refresh().await {
            Err(error) if matches!(error.kind(), ErrorKind::BadSettings | ErrorKind::Unavailable) => {
                Ok(self.health.reopen().latest().await?.version.is_some()
                    && self.runs.reopen().latest().await?.version.is_some())
            }
            stored => stored.map(|_| true),
        }
    }

    async fn store_runs(&self, publish: bool, purpose: Purpose) -> Result<Option<Arc<View>>> {
        let transaction = begin(&self.runs, publish).await?;
        let (table, stored) = (transaction.table().clone(), transaction.snapshot().clone());
        let connections = Connections::load(&self.connectors).await?;
        let sources = self.sources(table.clone(), stored.clone(), None, connections).await?;
        let mut output = RunsWriter::new(table.clone(), self.encoding);
        let mut derived = match self.derive(&sources, purpose, &mut output).await {
            Ok(Some(derived)) => derived,
            unfinished => {
                output.discard().await;
                return unfinished.map(|_| None);
            }
        };
        let is_current =
            sources.provenance.is_some_and(|provenance| Some(provenance.events_version) == sources.events.version);
        let provenance = if is_current && derived.is_same && output.uploaded.is_empty() && stored.publishes() == publish
        {
            sources.provenance
        } else {
            self.commit_runs(transaction, &sources, &mut derived, &mut output).await?
        };
        let Some(provenance) = provenance else { return Ok(None) };
        let files = derived.kept.into_iter().chain(output.uploaded.into_iter().map(Arc::new)).collect();
        let runs = vec![FileSet { table, files }];
        Ok(Some(self.remember(View {
            events: sources.events,
            provenance: Some(provenance),
            connections: sources.connections,
            runs,
            resources: derived.resources,
        })))
    }

    /// Commits the new version of `runs`. `None` if another process committed first.
    async fn commit_runs(
        &self,
        transaction: Transaction,
        sources: &Sources,
        derived: &mut Derivation,
        output: &mut RunsWriter,
    ) -> Result<Option<Provenance>> {
        let (table, store) = (&sources.table, self.events.store());
        let old_file = Provenance::of(&sources.stored)?.map(|provenance| provenance.resources);
        let file = match old_file.filter(|_| derived.is_same) {
            Some(file) => file,
            None => match derived.resources.write(self.encoding).await {
                Ok(file) => file,
                Err(error) => {
                    output.discard().await;
                    return Err(error);
                }
            },
        };
        let provenance = Provenance::new(&sources.events, sources.cutoff, sources.connections.fingerprint(), file);
        let kept: HashSet<&str> = derived.kept.iter().map(|file| file.name.as_str()).collect();
        let change = Change {
            add: output.uploaded.clone(),
            remove: sources.stored.files().filter(|file| !kept.contains(file.name.as_str())).cloned().collect(),
            transaction_ids: provenance.transaction_ids(&sources.stored)?,
            ..Change::new("MERGE")
        };
        let committed = transaction.commit(change).await;
        let unused = match &committed {
            Ok(Some(_)) => old_file,
            Err(error) if error.kind() == ErrorKind::OutcomeUnknown => None,
            Ok(None) | Err(_) => Some(file),
        };
        if let Some(unused) = unused.filter(|_| Some(file) != old_file) {
            unused.active.discard(store).await;
        }
        if committed?.is_none() {
            return Ok(None);
        }
        // With a checkpoint of each version, a reader never has commits to replay.
        table.checkpoint(&table.latest().await?).await?;
        Ok(Some(provenance))
    }

    /// Copies the view's health to `resource_health`, unless a later view has been stored.
    /// `None` if another process committed first.
    async fn store_health(&self, view: &View, publish: bool) -> Result<Option<()>> {
        let transaction = begin(&self.health, publish).await?;
        let (table, stored) = (transaction.table().clone(), transaction.snapshot().clone());
        let (Some(provenance), old) = (view.provenance, Provenance::of(&stored)?) else { return Ok(Some(())) };
        if old == Some(provenance) && stored.publishes() == publish {
            return Ok(Some(()));
        }
        // Read after this table's snapshot, so that an older view can never replace a newer.
        if Provenance::of(&*self.runs.reopen().latest().await?)? != Some(provenance) {
            return Ok(Some(()));
        }
        let mut change = Change { transaction_ids: provenance.transaction_ids(&stored)?, ..Change::new("MERGE") };
        // There is a file for each file of summaries.
        let (active, copied): (_, HashSet<_>) =
            (provenance.resources.active, stored.files().filter_map(|file| file.origin()).collect());
        let mut current = HashSet::new();
        for file in view.resources.part_files().chain([active]).collect::<Vec<_>>() {
            current.insert(Some(file.id));
            if !copied.contains(&file.id) {
                let rows = if file == active {
                    view.resources.active.health()?
                } else {
                    view.resources.read_file(file).await?.health()?
                };
                let copy = NewFile { origin: Some(file.id), ..write_plain(&[rows], self.encoding)? };
                change.add.push(table.upload(None, copy).await?);
            }
        }
        change.remove.extend(stored.files().filter(|file| !current.contains(&file.origin())).cloned());
        Ok(transaction.commit(change).await?.map(drop))
    }
}

/// Begins a transaction. A table whose log is damaged is deleted and created again.
async fn begin(table: &Table, publish: bool) -> Result<Transaction> {
    match table.publishing(publish).begin().await {
        Err(error) if is_damage(&error) => {
            tracing::info!(target: "runlog::runs", table = table.name(), error = error.message(), "deleting a damaged derived table");
            table.destroy().await?;
            table.publishing(publish).begin().await
        }
        begun => begun,
    }
}
