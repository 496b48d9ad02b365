//! Looking after a store: compacting, expiring, cleaning up, erasing and verifying.
//! Each is safe to run concurrently with writers, readers and other maintenance.

mod compact;
mod erase;
mod plan;
mod quotes;
mod retention;
mod verify;

use std::fmt;
use std::time::Duration;

use bytesize::ByteSize;
pub use erase::{EraseOptions, Erased};
use serde::Deserialize;
pub use verify::Verified;

use crate::answers::{Answers, Occasion};
use crate::catalog::Catalog;
use crate::deliver::{Backlogs, Sink};
use runlog_core::account::redundant_rows_filter;
use runlog_core::append::Appender;
use runlog_core::error::{Error, Result};
use runlog_core::event::{Event, Resource};
use runlog_core::table::{Change, Table};
use runlog_core::text::counted;
use runlog_core::time::{DAY, WEEK};

/// The `[maintain]` section of the settings.
#[derive(Debug, Clone, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct Maintain {
    /// The file size at which compaction starts a new file.
    pub target_file_size: ByteSize,
    /// How long a replaced file stays for readers that are still using it.
    #[serde(with = "humantime_serde")]
    pub keep_replaced: Duration,
    /// Days wholly older than this are dropped.
    #[serde(with = "humantime_serde")]
    pub retain: Option<Duration>,
}

impl Default for Maintain {
    fn default() -> Self {
        Self { target_file_size: ByteSize::mib(128), keep_replaced: DAY, retain: None }
    }
}

impl Maintain {
    pub(crate) fn check(&self) -> Result<(), String> {
        if self.keep_replaced > WEEK {
            return Err("maintain.keep_replaced must be at most 7d".to_owned());
        }
        if self.retain.is_some_and(|age| age < DAY) {
            return Err("maintain.retain must be at least 1d; write months as 6months".to_owned());
        }
        Ok(())
    }
}

/// What [`Log::maintain`](crate::Log::maintain) should do beyond its settings.
#[derive(Debug, Clone, Copy, Default)]
#[must_use]
pub struct MaintainOptions {
    retain: Option<Duration>,
    dry_run: bool,
    rebuild: bool,
}

impl MaintainOptions {
    /// Drops the days whose events are all older than this.
    pub fn retain(self, age: Duration) -> Self {
        Self { retain: Some(age), ..self }
    }

    /// Derives `runs` and the other derived tables again from all events, as `verify` advises if it finds them wrong.
    pub fn rebuild(self, rebuild: bool) -> Self {
        Self { rebuild, ..self }
    }

    /// Reports what would be done, and changes nothing.
    pub fn dry_run(self, dry_run: bool) -> Self {
        Self { dry_run, ..self }
    }
}

/// What [`Log::maintain`](crate::Log::maintain) did. It prints as one line for each kind of work.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct Maintained {
    /// Files that compaction replaced.
    pub files_merged: u64,
    /// Files that compaction wrote.
    pub files_written: u64,
    /// Events dropped for their age.
    pub events_expired: u64,
    /// Replaced and abandoned files deleted.
    pub files_deleted: u64,
    /// The total size of the deleted files.
    pub bytes_reclaimed: u64,
    /// Old commits and checkpoints deleted.
    pub log_entries_deleted: u64,
    /// Files added to or removed from the published tree to mend it.
    pub published_repaired: u64,
    /// The sinks that have yet to receive some expired events, which were therefore kept.
    pub kept_for: Vec<String>,
    /// Published files that no commit names. They are kept, and `verify` says how to recover their rows.
    pub unclaimed_files: u64,
    /// Files that could not be deleted. The next pass tries again.
    pub failures: Vec<Error>,
}

/// One pass of upkeep.
pub(crate) struct Maintainer<'a> {
    pub catalog: &'a Catalog,
    pub appender: &'a Appender,
    pub answers: Answers<'a>,
    pub settings: &'a Maintain,
    /// Events are kept until these sinks have received them.
    pub sinks: &'a [Sink],
}

impl Maintainer<'_> {
    pub(crate) async fn run(&self, options: MaintainOptions) -> Result<Maintained> {
        let (events, runs, mut done) = (self.catalog.events(), self.catalog.runs(), Maintained::default());
        let tables = self.catalog.existing_tables().await?;
        let has_events = tables.iter().any(|table| table.name() == events.name());
        if !options.dry_run {
            self.free_space(&tables, &mut done).await?;
        }
        if has_events {
            self.keep_events(options, &mut done).await?;
        }
        for table in tables.iter().filter(|table| table.name() != events.name()) {
            self.keep_account_table(table, options.dry_run, &mut done).await?;
        }
        if !options.dry_run {
            self.report(&done).await?;
            if has_events {
                // This pass's own commits would otherwise be left for every query to read.
                runs.refresh().await?;
                runs.clean(self.settings.keep_replaced).await?;
            }
            self.keep_answers(options.rebuild).await?;
        }
        tracing::info!(
            dry_run = options.dry_run,
            files_merged = done.files_merged,
            files_deleted = done.files_deleted,
            events_expired = done.events_expired,
            "maintain pass"
        );
        Ok(done)
    }

    /// Deletes the files whose removal needs no write. On a full disk, this makes room for the rest of the pass.
    async fn free_space(&self, tables: &[Table], done: &mut Maintained) -> Result<()> {
        for table in tables {
            let mut expired = table.leftovers().await?;
            expired.retain(|file| file.was_removed() && file.has_expired(self.settings.keep_replaced, table.now()));
            // What cannot be deleted now is tried again, and reported, by `clean`.
            let reclaimed = table.reclaim(expired).await?.unwrap_or_default();
            done.files_deleted += reclaimed.files;
            done.bytes_reclaimed += reclaimed.bytes;
        }
        self.catalog.events().clean_temporary_files(false).await
    }

    async fn keep_events(&self, options: MaintainOptions, done: &mut Maintained) -> Result<()> {
        let (events, runs) = (self.catalog.events(), self.catalog.runs());
        let backlogs = Backlogs::load(events.store(), self.sinks).await?;
        let first_day = options.retain.or(self.settings.retain).map(|age| (events.now() - age).day());
        if let Some(first_day) = first_day {
            self.expire(first_day, &backlogs, options.dry_run, done).await?;
        }
        // Before compaction, while the new events are in files of their own, and before the log is cleaned.
        if !options.dry_run {
            runs.repair(options.rebuild).await?;
        }
        self.compaction(events).run(first_day, options.dry_run, done).await?;
        self.clean(events, backlogs.first_commit(), options.dry_run, done).await
    }

    async fn keep_account_table(&self, table: &Table, dry_run: bool, done: &mut Maintained) -> Result<()> {
        let account = self.catalog.account();
        let is_counted = table.name() == account.active_keys().name() && !dry_run;
        if is_counted {
            account.store_counts().await?;
        }
        let merged = self.compaction(table).run(None, dry_run, done).await?;
        if is_counted && !merged.old.is_empty() {
            account.note_merged(&merged.old, &merged.new).await?;
        }
        self.clean(table, None, dry_run, done).await
    }

    async fn keep_answers(&self, rebuild: bool) -> Result<()> {
        let tables = self.answers.existing().await?;
        for table in &tables {
            if rebuild || table.is_damaged().await? {
                table.destroy().await?;
            }
        }
        self.answers.store(Occasion::Maintain).await?;
        for table in tables {
            table.reopen().clean_derived(self.settings.keep_replaced).await?;
        }
        Ok(())
    }

    fn compaction<'t>(&self, table: &'t Table) -> compact::Compaction<'t> {
        compact::Compaction {
            table,
            encoding: self.appender.encoding().compact(),
            filter: redundant_rows_filter(table),
        }
    }

    async fn clean(&self, table: &Table, needed_from: Option<u64>, dry_run: bool, done: &mut Maintained) -> Result<()> {
        let repaired = if dry_run { table.published_differences().await?.len() } else { table.republish().await? };
        done.published_repaired += repaired as u64;
        let mut expired = table.leftovers().await?;
        let unclaimed = table.unclaimed_files().await?;
        done.unclaimed_files += unclaimed.len() as u64;
        expired.retain(|leftover| {
            leftover.has_expired(self.settings.keep_replaced, table.now()) && !unclaimed.contains(&leftover.file.name)
        });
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
            let reaped = self
                .store_event("warehouse.objects_reaped")
                .metric("files_deleted", done.files_deleted)
                .metric("bytes_reclaimed", done.bytes_reclaimed)
                .metric("events_expired", done.events_expired)
                .metric("files_merged", done.files_merged)
                .metric("files_written", done.files_written);
            events.push(reaped);
        }
        if let Some(first) = done.failures.first() {
            events.push(
                self.store_event("warehouse.reclaim_failed")
                    .error_message(first.message())
                    .metric("files", done.failures.len()),
            );
        }
        if !events.is_empty() {
            self.appender.record(events, Change::write([])).await?;
        }
        Ok(())
    }

    /// An event about the store itself.
    fn store_event(&self, event_type: &str) -> Event {
        let event = Event::at(self.catalog.events().now(), event_type);
        event.resource(&Resource::new("warehouse", "runlog")).triggered_by("system")
    }
}

impl fmt::Display for Maintained {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut lines = Vec::new();
        if self.files_merged > 0 {
            lines.push(format!("merged {} into {}", counted(self.files_merged, "file"), self.files_written));
        }
        if self.events_expired > 0 {
            lines.push(format!("expired {}", counted(self.events_expired, "event")));
        }
        if !self.kept_for.is_empty() {
            lines.push(format!("kept expired events that are not yet delivered to {}", self.kept_for.join(", ")));
        }
        if self.files_deleted > 0 {
            lines.push(format!(
                "deleted {} ({})",
                counted(self.files_deleted, "old file"),
                ByteSize(self.bytes_reclaimed)
            ));
        }
        if self.log_entries_deleted > 0 {
            lines.push(format!("deleted {}", counted(self.log_entries_deleted, "old log file")));
        }
        if self.published_repaired > 0 {
            lines.push(format!("repaired {}", counted(self.published_repaired, "published file")));
        }
        if self.unclaimed_files > 0 {
            let files = counted(self.unclaimed_files, "published file");
            lines.push(format!("kept {files} that no commit names; see `runlog verify`"));
        }
        if !self.failures.is_empty() {
            lines.push(format!("could not delete {}", counted(self.failures.len() as u64, "file")));
        }
        if lines.is_empty() { f.write_str("nothing to do") } else { f.write_str(&lines.join("\n")) }
    }
}
