//! Dividing a store's resources into shares that are derived one after another, so that any number fits in memory.

use std::sync::Arc;

use arrow::array::{BooleanArray, RecordBatch};
use hashbrown::HashSet;
use runlog_core::error::Result;
use runlog_core::table::{Snapshot, Table};
use runlog_core::task::blocking;

use super::summaries::{hash, parts_for, range_of};
use crate::facts::columns::texts;
use crate::tools;

/// The most resources that are derived at once, where they can be divided.
pub(super) const RESOURCES_AT_ONCE: usize = 65_536;

/// Resources are told apart by the hashes of their ids.
pub(super) struct Shares {
    /// The resources whose runs have nothing to do with any other's. They are divided by ranges of their hashes. All the
    /// rest are in one last share.
    independent: HashSet<u64>,
    ranges: usize,
}

/// Notes the resources of some events. Returns whether `seen` is still few enough to be derived at once.
pub(super) fn are_few(seen: &mut HashSet<u64>, events: &RecordBatch) -> bool {
    let (id, mut last) = (texts(events, "resource_id"), None);
    seen.extend((0..events.num_rows()).map(id).filter(|id| last.replace(*id) != Some(*id)).map(hash));
    seen.len() <= RESOURCES_AT_ONCE
}

impl Shares {
    /// Reads a few columns of all events.
    pub(super) async fn plan(events: &Table, snapshot: &Snapshot) -> Result<Self> {
        let columns = &["resource_id", "event_type", "source", "attributes"];
        let (mut with_runs, related, parents) =
            fold(events, snapshot, columns, <(HashSet<u64>, HashSet<u64>, HashSet<u64>)>::default(), |found, batch| {
                let (with_runs, related, parents) = found;
                let [id, event_type, source, attributes] = columns.map(|column| texts(batch, column));
                for row in 0..batch.num_rows() {
                    let relation = tools::relation(source(row), attributes(row));
                    if relation.is_some() {
                        related.insert(hash(id(row)));
                    } else if event_type(row).is_some_and(|name| name.starts_with("run.")) {
                        with_runs.insert(hash(id(row)));
                    }
                    parents.extend(relation.flatten().map(|parent| hash(Some(&parent))));
                }
            })
            .await?;
        with_runs.retain(|id| !related.contains(id));
        if !parents.is_empty() {
            let parents = Arc::new(parents);
            let remove_parents = move |with_runs: &mut HashSet<u64>, batch: &RecordBatch| {
                let (id, run_id) = (texts(batch, "resource_id"), texts(batch, "run_id"));
                for row in (0..batch.num_rows()).filter(|row| parents.contains(&hash(run_id(*row)))) {
                    with_runs.remove(&hash(id(row)));
                }
            };
            with_runs = fold(events, snapshot, &["resource_id", "run_id"], with_runs, remove_parents).await?;
        }
        let ranges = with_runs.len().div_ceil(RESOURCES_AT_ONCE).next_power_of_two();
        Ok(Self { independent: with_runs, ranges })
    }

    pub(super) fn count(&self) -> usize {
        self.ranges + 1
    }

    /// How many parts the idle resources may need. Each is within one share.
    pub(super) fn parts(&self) -> usize {
        parts_for(self.independent.len())
    }

    /// The events of one share.
    pub(super) fn select(&self, share: usize, events: &RecordBatch) -> Result<RecordBatch> {
        let (id, event_type) = (texts(events, "resource_id"), texts(events, "event_type"));
        // An incident's events are under its roots, and must stay together.
        let is_independent = |row, hash| {
            self.independent.contains(&hash) && !event_type(row).is_some_and(|name| name.starts_with("incident."))
        };
        let is_in_share = |row| match hash(id(row)) {
            hash if share == self.ranges => !is_independent(row, hash),
            hash => range_of(hash, self.ranges) == share && is_independent(row, hash),
        };
        let selected: BooleanArray = (0..events.num_rows()).map(|row| Some(is_in_share(row))).collect();
        Ok(arrow::compute::filter_record_batch(events, &selected)?)
    }
}

async fn fold<T: Send + 'static>(
    events: &Table,
    snapshot: &Snapshot,
    columns: &[&str],
    mut found: T,
    add: impl Fn(&mut T, &RecordBatch) + Clone + Send + 'static,
) -> Result<T> {
    for file in snapshot.files() {
        let (mut batches, add) = (events.fetch(file).await?.batches(Some(columns))?, add.clone());
        found =
            blocking(move || batches.try_for_each(|batch| batch.map(|batch| add(&mut found, &batch))).map(|()| found))
                .await?;
    }
    Ok(found)
}
