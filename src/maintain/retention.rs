//! Dropping old days of events.

use std::collections::BTreeSet;
use std::sync::Arc;

use runlog_core::error::Result;
use runlog_core::table::{Change, DataFile, retry_on_conflict};
use runlog_core::time::Day;
use runlog_core::write::rewrite;
use runlog_runs::RetainedNotices;

use super::{Maintained, Maintainer};
use crate::deliver::Backlogs;

/// What one commit of retention dropped, and for which sinks it kept more.
#[derive(Default)]
struct Expired {
    events: u64,
    kept_for: BTreeSet<String>,
}

impl Maintainer<'_> {
    /// Drops the days before `first_day`. Keeps the events that a sink has yet to receive, and those that record a
    /// state that still holds.
    pub(super) async fn expire(
        &self,
        first_day: Day,
        backlogs: &Backlogs,
        dry_run: bool,
        done: &mut Maintained,
    ) -> Result<()> {
        let expired = retry_on_conflict("retention", || self.try_expire(first_day, backlogs, dry_run)).await?;
        done.events_expired = expired.events;
        done.kept_for = Vec::from_iter(expired.kept_for);
        Ok(())
    }

    /// `None` if another process replaced one of the files first.
    async fn try_expire(&self, first_day: Day, backlogs: &Backlogs, dry_run: bool) -> Result<Option<Expired>> {
        let table = self.catalog.events();
        let transaction = table.begin().await?;
        let backlogs = backlogs.as_of(table, transaction.snapshot()).await?;
        let (mut expired, mut old) = (Expired::default(), Vec::new());
        for file in transaction.snapshot().files() {
            let Some(day) = file.day.filter(|day| *day < first_day) else { continue };
            let waiting: Vec<_> = backlogs.iter().filter(|backlog| backlog.needs(day)).collect();
            if waiting.is_empty() {
                old.push(file.clone());
            }
            expired.kept_for.extend(waiting.iter().map(|backlog| backlog.sink.to_owned()));
        }
        if old.is_empty() {
            return Ok(Some(expired));
        }

        let holding = Arc::new(self.catalog.runs().holding(transaction.snapshot().clone()).await?);
        let mut change = Change::new("DELETE");
        for file in old {
            match self.expire_file(&file, &holding, (!dry_run).then_some(&mut change)).await {
                Ok(events) => expired.events += events,
                Err(error) => {
                    table.discard(&change.add).await;
                    return if table.was_replaced(&error, &[file]).await? { Ok(None) } else { Err(error) };
                }
            }
        }
        if change.remove.is_empty() {
            return Ok(Some(expired));
        }
        Ok(transaction.commit(change).await?.map(|_| expired))
    }

    /// Counts a file's expired events. With a `change`, also adds their removal to it.
    async fn expire_file(
        &self,
        file: &Arc<DataFile>,
        holding: &Arc<RetainedNotices>,
        change: Option<&mut Change>,
    ) -> Result<u64> {
        let (table, mut kept) = (self.catalog.events(), 0);
        if file.day.is_some_and(|day| holding.may_be_in(day)) {
            for batch in table.fetch(file).await?.batches(None)? {
                kept += holding.filter(&batch?)?.num_rows() as u64;
            }
        }
        if let Some(change) = change
            && (kept == 0 || kept < file.stats.rows)
        {
            if kept > 0 {
                let (holding, encoding) = (holding.clone(), self.appender.encoding().compact());
                let keep = Arc::new(move |batch| holding.filter(&batch));
                change.add.extend(rewrite(table, std::slice::from_ref(file), encoding, None, keep).await?);
            }
            change.remove.push(file.clone());
        }
        Ok(file.stats.rows.saturating_sub(kept))
    }
}
