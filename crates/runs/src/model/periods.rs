//! Which runs are backfills. No I/O.
//!
//! A run that was not scheduled is a backfill if, by its end, a run of its resource had named a newer period. A period in
//! the future is never the newest, so such a run is a backfill too, unless its resource always works ahead.

use std::collections::BTreeMap;
use std::time::Duration;

use hashbrown::HashMap;
use runlog_core::time::Timestamp;

use super::run::Run;
use crate::facts::key::ResourceKey;

/// A date without a zone is read as UTC, where it begins up to this much later than it does for the job.
const WIDEST_ZONE: Duration = Duration::from_hours(14);

/// A resource always works ahead if it has named no present period that began within this time.
const RECENT: Duration = Duration::from_hours(62 * 24);

/// A period that a run has named, and that had begun by then.
#[derive(Debug, Clone, Copy)]
pub(crate) struct NamedPeriod {
    pub start: Timestamp,
    pub named_at: Timestamp,
}

/// The condition on which a run is a backfill.
#[derive(Debug, Clone, Copy)]
pub(crate) struct BackfillIf {
    pub period_after: Timestamp,
    pub named_by: Timestamp,
}

impl NamedPeriod {
    pub(crate) fn of(run: &Run) -> Option<Self> {
        let (start, named_at) = (run.period_start?, run.context().period_named_at?);
        (start <= named_at + WIDEST_ZONE && !run.context().is_dry_run).then_some(Self { start, named_at })
    }
}

impl BackfillIf {
    /// `None` if the run is scheduled, or names no period. The run must not be settled.
    pub(crate) fn of(run: &Run) -> Option<Self> {
        let named_at = run.context().period_named_at.filter(|_| !run.context().is_scheduled)?;
        let period_after = NamedPeriod::of(run).map_or(named_at - RECENT, |period| period.start);
        Some(Self { period_after, named_by: run.ended_at.unwrap_or(run.last_event_at) })
    }

    pub(crate) fn is_met_by(self, period: NamedPeriod) -> bool {
        period.start > self.period_after && period.named_at <= self.named_by
    }
}

/// Each resource's newest period at every time. Runs can be added in any order, and more than once.
#[derive(Default)]
pub(crate) struct Periods {
    /// From the time at which a period was named to its start. Both rise.
    newest: HashMap<ResourceKey, BTreeMap<Timestamp, Timestamp>>,
}

impl Periods {
    pub(crate) fn add(&mut self, run: &Run) {
        let Some(NamedPeriod { start, named_at }) = NamedPeriod::of(run) else { return };
        if self.newest_by(&run.resource, named_at).is_some_and(|newest| newest.start >= start) {
            return;
        }
        let newest = self.newest.entry_ref(&run.resource).or_default();
        while let Some((&later, _)) = newest.range(named_at..).next().filter(|(_, other)| **other <= start) {
            newest.remove(&later);
        }
        newest.insert(named_at, start);
    }

    fn newest_by(&self, resource: &ResourceKey, time: Timestamp) -> Option<NamedPeriod> {
        let (&named_at, &start) = self.newest.get(resource)?.range(..=time).next_back()?;
        Some(NamedPeriod { start, named_at })
    }

    pub(super) fn is_backfill(&self, run: &Run) -> bool {
        BackfillIf::of(run).is_some_and(|condition| {
            self.newest_by(&run.resource, condition.named_by).is_some_and(|newest| condition.is_met_by(newest))
        })
    }
}
