//! Bringing the stored tables up to date. Any number of processes may do it at once: one commits,
//! and the others find the work done.

use std::collections::HashSet;
use std::sync::Arc;

use runlog_core::error::{ErrorKind, Result};
use runlog_core::table::{Change, FileSet, Snapshot, Transaction, retry_on_conflict};

use super::Runs;
use super::files::RunsWriter;
use super::provenance::Provenance;
use super::view::{Derivation, Purpose, Sources, View};
use crate::tools::connections::ConnectionsFingerprint;
use runlog_core::account::Connections;

impl Runs {
    /// Stores `runs` and the summaries as of the latest commit of the events. They are durable when this returns.
    pub async fn refresh(&self) -> Result<Arc<View>> {
        self.refresh_for(Purpose::Storing).await
    }

    pub(crate) async fn refresh_for(&self, purpose: Purpose) -> Result<Arc<View>> {
        let publish = self.publishes_with(&*self.events.existing().await?);
        retry_on_conflict("storing runs", || Box::pin(self.store_runs(publish, purpose))).await
    }

    /// Derived tables are published if the events table is.
    pub async fn publishes(&self) -> Result<bool> {
        Ok(self.publishes_with(&*self.events.latest().await?))
    }

    fn publishes_with(&self, events: &Snapshot) -> bool {
        self.events.definition().publish.unwrap_or(events.publishes())
    }

    async fn store_runs(&self, publish: bool, purpose: Purpose) -> Result<Option<Arc<View>>> {
        let transaction = self.runs.begin_derived(publish).await?;
        let (table, stored) = (transaction.table().clone(), transaction.snapshot().clone());
        let connections = Connections::latest(&self.connectors).await?;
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
        let provenance =
            Provenance::new(&sources.events, sources.cutoff, ConnectionsFingerprint::of(&sources.connections), file);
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
}
