//! Which runs are backfills. No I/O.
//!
//! A run that was not scheduled is a backfill if, by its end, a run of its resource had named a newer period. A period in
//! the future is never the newest, so such a run is a backfill too, unless its resource always works ahead. A
//! scheduled run that someone has cleared is a backfill only if a newer period was scheduled too.

use std::collections::BTreeMap;
use std::time::Duration;

use hashbrown::HashMap;
use runlog_core::time::Timestamp;

use super::run::Run;
use crate::facts::key::ResourceKey;

/// A date without a zone is read as UTC, where it begins up to this much later than it does for the job.
const WIDEST_ZONE: Duration = Duration::from_hours(14);

/// A time that is no date may be ahead by this much, since clocks differ and jobs start early.
const EARLY: Duration = Duration::from_mins(15);

/// A resource always works ahead if it has named no present period that began within this time.
const RECENT: Duration = Duration::from_hours(62 * 24);

/// A period that a run has named, and that had begun by then.
#[derive(Debug, Clone, Copy)]
pub(crate) struct NamedPeriod {
    pub start: Timestamp,
    pub named_at: Timestamp,
    pub is_scheduled: bool,
}

/// The condition on which a run is a backfill.
#[derive(Debug, Clone, Copy)]
pub(crate) struct BackfillIf {
    pub period_after: Timestamp,
    pub named_by: Timestamp,
    only_scheduled: bool,
}

impl NamedPeriod {
    pub(crate) fn of(run: &Run) -> Option<Self> {
        let (start, named_at) = (run.period_start?, run.context().period_named_at?);
        let has_begun = start <= named_at + if start == start.day().start() { WIDEST_ZONE } else { EARLY };
        (has_begun && !run.context().is_dry_run).then_some(Self {
            start,
            named_at,
            is_scheduled: run.context().is_scheduled,
        })
    }
}

impl BackfillIf {
    /// `None` if the run is scheduled and has not been cleared, or names no period. The run must not be settled.
    pub(crate) fn of(run: &Run) -> Option<Self> {
        let context = run.context();
        let named_at = context.period_named_at.filter(|_| !context.is_scheduled || context.is_rerun)?;
        let period_after = NamedPeriod::of(run).map_or(named_at - RECENT, |period| period.start);
        Some(Self {
            period_after,
            named_by: run.ended_at.unwrap_or(run.last_event_at),
            only_scheduled: context.is_scheduled,
        })
    }

    pub(crate) fn is_met_by(self, period: NamedPeriod) -> bool {
        period.start > self.period_after
            && period.named_at <= self.named_by
            && (period.is_scheduled || !self.only_scheduled)
    }
}

/// Each resource's newest period at every time. Runs can be added in any order, and more than once.
#[derive(Default)]
pub(crate) struct Periods {
    of_all: Newest,
    of_scheduled: Newest,
}

/// From the time at which a period was named to its start. Both rise.
#[derive(Default)]
struct Newest(HashMap<ResourceKey, BTreeMap<Timestamp, Timestamp>>);

impl Newest {
    fn add(&mut self, resource: &ResourceKey, NamedPeriod { start, named_at, .. }: NamedPeriod) {
        if self.start_by(resource, named_at) >= Some(start) {
            return;
        }
        let newest = self.0.entry_ref(resource).or_default();
        while let Some((&later, _)) = newest.range(named_at..).next().filter(|(_, other)| **other <= start) {
            newest.remove(&later);
        }
        newest.insert(named_at, start);
    }

    fn start_by(&self, resource: &ResourceKey, time: Timestamp) -> Option<Timestamp> {
        Some(*self.0.get(resource)?.range(..=time).next_back()?.1)
    }
}

impl Periods {
    pub(crate) fn add(&mut self, run: &Run) {
        let Some(period) = NamedPeriod::of(run) else { return };
        self.of_all.add(&run.resource, period);
        if period.is_scheduled {
            self.of_scheduled.add(&run.resource, period);
        }
    }

    pub(super) fn is_backfill(&self, run: &Run) -> bool {
        BackfillIf::of(run).is_some_and(|BackfillIf { period_after, named_by, only_scheduled }| {
            let newest = if only_scheduled { &self.of_scheduled } else { &self.of_all };
            newest.start_by(&run.resource, named_by) > Some(period_after)
        })
    }
}
