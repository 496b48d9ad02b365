//! Looking after a store: compacting, expiring, cleaning up, erasing and verifying.
//! All of it is safe beside writers, readers and itself.

mod compact;
mod erase;
mod plan;
mod verify;

use std::fmt;
use std::time::Duration;

pub(crate) use erase::ERASURES;
pub use erase::{EraseOptions, Erased};
pub use verify::Verified;

use crate::account::TABLES;
use crate::append::append_change;
use crate::deliver::Holds;
use crate::error::{Error, Result};
use crate::event::{Event, time};
use crate::log::Log;
use crate::table::{Change, Leftover, Table};
use crate::{Resource, counted};

/// What [`Log::maintain`] should do beyond its settings.
#[derive(Debug, Clone, Copy, Default)]
#[must_use]
pub struct MaintainOptions {
    retain: Option<Duration>,
    dry_run: bool,
}

impl MaintainOptions {
    /// Drops the days whose events are all older than this.
    pub fn retain(self, age: Duration) -> Self {
        Self { retain: Some(age), ..self }
    }

    /// Reports what would be done, and changes nothing.
    pub fn dry_run(self, dry_run: bool) -> Self {
        Self { dry_run, ..self }
    }
}

/// What [`Log::maintain`] did. It prints as a line for each thing.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct Maintained {
    /// Files that compaction replaced.
    pub files_merged: u64,
    /// Files that replaced them.
    pub files_written: u64,
    /// Events dropped for their age.
    pub events_expired: u64,
    /// Replaced and abandoned files deleted.
    pub files_deleted: u64,
    /// Their size.
    pub bytes_reclaimed: u64,
    /// Old commits and checkpoints deleted.
    pub log_entries_deleted: u64,
    /// Files added to or removed from the published tree to mend it.
    pub published_repaired: u64,
    /// The sinks for whose sake expired events were kept.
    pub kept_for: Vec<String>,
    /// Files that could not be deleted. The next pass tries again.
    pub failures: Vec<Error>,
}

impl Log {
    /// Compacts, applies retention, checkpoints, deletes what has expired and repairs the published tree.
    /// Each step is its own durable commit, so stopping at any point is harmless.
    pub async fn maintain(&self, options: MaintainOptions) -> Result<Maintained> {
        let mut done = Maintained::default();
        for table in self.stored_tables().await? {
            let mut needed_from = None;
            let mut cutoff = i32::MIN;
            if table.definition().by_day {
                let holds = self.holds().await?;
                needed_from = holds.first_commit;
                cutoff = self.expire(options, &holds, &mut done).await?;
            }
            compact::compact(self, &table, cutoff, options.dry_run, &mut done).await?;
            self.clean(&table, needed_from, options.dry_run, &mut done).await?;
        }
        if !options.dry_run {
            self.events().clean_temporary_files(false).await?;
            self.report(&done).await?;
        }
        Ok(done)
    }

    /// The tables that have been written.
    pub(crate) async fn tables_in_use(&self) -> Result<Vec<Table>> {
        let all: Vec<Table> =
            std::iter::once(self.events().clone()).chain(TABLES.iter().map(|spec| spec.table(self))).collect();
        let snapshots = futures::future::try_join_all(all.iter().map(Table::latest)).await?;
        Ok(all.into_iter().zip(snapshots).filter_map(|(table, snapshot)| snapshot.version.map(|_| table)).collect())
    }

    /// Like [`Self::tables_in_use`], for a store that must exist.
    async fn stored_tables(&self) -> Result<Vec<Table>> {
        let stored = self.tables_in_use().await?;
        if stored.is_empty() { Err(self.events().missing()) } else { Ok(stored) }
    }

    /// Drops expired days, and returns the first day that is kept.
    async fn expire(&self, options: MaintainOptions, holds: &Holds, done: &mut Maintained) -> Result<i32> {
        let Some(age) = options.retain.or(self.settings().maintain.retain) else { return Ok(i32::MIN) };
        let age = i64::try_from(age.as_micros()).unwrap_or(i64::MAX);
        let cutoff = time::day_of(chrono::Utc::now().timestamp_micros().saturating_sub(age));
        loop {
            let transaction = self.events().begin().await?;
            let needs = holds.needs(self.events(), transaction.snapshot()).await?;
            let old = transaction.snapshot().files().filter(|file| file.day.is_some_and(|day| day < cutoff));
            let (kept, remove): (Vec<_>, Vec<_>) =
                old.cloned().partition(|file| needs.sinks_needing(file.day).next().is_some());
            done.kept_for = kept
                .iter()
                .flat_map(|file| needs.sinks_needing(file.day))
                .collect::<std::collections::BTreeSet<_>>()
                .into_iter()
                .map(str::to_owned)
                .collect();
            let events: u64 = remove.iter().map(|file| file.summary.rows).sum();
            let change = Change { operation: "DELETE", remove, ..Change::default() };
            // A conflict means that one of these files was just replaced, which leaves fewer each time.
            if change.remove.is_empty() || options.dry_run || transaction.commit(&change).await?.is_some() {
                done.events_expired += events;
                return Ok(cutoff);
            }
        }
    }

    async fn clean(&self, table: &Table, needed_from: Option<u64>, dry_run: bool, done: &mut Maintained) -> Result<()> {
        // First, so that no file is deleted while its published link remains.
        done.published_repaired +=
            if dry_run { table.published_differences().await?.len() } else { table.republish().await? } as u64;
        let keep = self.settings().maintain.keep_replaced;
        let expired: Vec<Leftover> =
            table.leftovers().await?.into_iter().filter(|leftover| leftover.has_expired(keep)).collect();
        if dry_run {
            done.files_deleted += expired.len() as u64;
            done.bytes_reclaimed += expired.iter().map(|leftover| leftover.file.size()).sum::<u64>();
        } else {
            let reclaimed = table.reclaim(expired).await?.unwrap_or_default();
            done.files_deleted += reclaimed.files;
            done.bytes_reclaimed += reclaimed.bytes;
            done.failures.extend(reclaimed.failures);
            table.checkpoint(&table.latest().await?).await?;
        }
        done.log_entries_deleted += table.clean_log(needed_from, dry_run).await?;
        Ok(())
    }

    async fn report(&self, done: &Maintained) -> Result<()> {
        let mut events = Vec::new();
        if done.files_deleted + done.events_expired > 0 {
            let reaped = store_event("warehouse.objects_reaped").metric("files_deleted", done.files_deleted);
            let reaped =
                reaped.metric("bytes_reclaimed", done.bytes_reclaimed).metric("events_expired", done.events_expired);
            events.push(reaped.metric("files_merged", done.files_merged).metric("files_written", done.files_written));
        }
        if let Some(first) = done.failures.first() {
            events.push(
                store_event("warehouse.reclaim_failed")
                    .error_message(first.message())
                    .metric("files", done.failures.len()),
            );
        }
        if !events.is_empty() {
            self.record(events, append_change(Vec::new())).await?;
        }
        Ok(())
    }
}

/// An event about the store itself.
fn store_event(event_type: &str) -> Event {
    Event::new(event_type).resource(&Resource::new("warehouse", "runlog")).triggered_by("system")
}

impl fmt::Display for Maintained {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let lines = [
            (self.files_merged, format!("merged {} into {}", counted(self.files_merged, "file"), self.files_written)),
            (self.events_expired, format!("expired {}", counted(self.events_expired, "event"))),
            (
                self.kept_for.len() as u64,
                format!("kept expired events that are not yet delivered to {}", self.kept_for.join(", ")),
            ),
            (
                self.files_deleted,
                format!(
                    "deleted {} ({})",
                    counted(self.files_deleted, "old file"),
                    bytesize::ByteSize(self.bytes_reclaimed)
                ),
            ),
            (self.log_entries_deleted, format!("deleted {}", counted(self.log_entries_deleted, "old log file"))),
            (self.published_repaired, format!("repaired {}", counted(self.published_repaired, "published file"))),
            (self.failures.len() as u64, format!("could not delete {}", counted(self.failures.len() as u64, "file"))),
        ];
        let lines: Vec<String> = lines.into_iter().filter(|line| line.0 > 0).map(|line| line.1).collect();
        f.write_str(&if lines.is_empty() { "nothing to do".to_owned() } else { lines.join("\n") })
    }
}
