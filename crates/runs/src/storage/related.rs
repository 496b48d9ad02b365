//! Settling the runs that new events have changed, together with the stored runs that are related to them.

use arrow::array::RecordBatch;
use hashbrown::{HashMap, HashSet};
use runlog_core::error::Result;
use runlog_core::table::DataFile;
use runlog_core::time::{Span, Timestamp};

use super::lookup::{Lookup, RowLocation, Search, StoredRun};
use crate::facts::columns::{resources, texts, times};
use crate::facts::key::ResourceRef;
use crate::model::context::RunContext;
use crate::model::periods::{BackfillIf, NamedPeriod, Periods};
use crate::model::run::Run;
use crate::model::settle::settle;
use crate::model::ties::{Tie, lifetime};

/// Some stored runs, and the runs that take their place.
pub(super) struct Replacement {
    pub old: Vec<StoredRun>,
    pub new: Vec<Run>,
}

impl Replacement {
    /// Widens the replacement to every stored run that it can affect, and settles the new runs.
    pub(super) async fn settled(mut self, lookup: &mut Lookup<'_>) -> Result<Self> {
        self.include(self.possible_backfills(lookup).await?);
        while self.include(self.relatives(lookup).await?) {}
        let periods = self.periods(lookup).await?;
        settle(&mut self.new, &periods);
        Ok(self)
    }

    fn old_and_new(&self) -> impl Iterator<Item = &Run> {
        self.old.iter().map(|stored| &stored.run).chain(&self.new)
    }

    fn not_included(&self, mut found: Vec<StoredRun>) -> Vec<StoredRun> {
        if !found.is_empty() {
            let mut rows: HashSet<RowLocation> = self.old.iter().map(|stored| stored.row).collect();
            found.retain(|stored| rows.insert(stored.row));
        }
        found
    }

    /// Returns whether any of the runs was not included yet.
    fn include(&mut self, found: Vec<StoredRun>) -> bool {
        let found = self.not_included(found);
        let has_grown = !found.is_empty();
        self.new.extend(found.iter().map(|stored| stored.run.unsettled().into_owned()));
        self.old.extend(found);
        has_grown
    }

    /// The stored runs that a period of these runs may make backfills, or may have made so.
    async fn possible_backfills(&self, lookup: &mut Lookup<'_>) -> Result<Vec<StoredRun>> {
        // For each resource, the newest of the periods, as if it had been named when the first was.
        let mut periods: HashMap<ResourceRef<'_>, NamedPeriod> = HashMap::new();
        for run in self.old_and_new() {
            let Some(period) = NamedPeriod::of(run) else { continue };
            let known = periods.entry(run.resource.borrowed()).or_insert(period);
            *known = NamedPeriod {
                start: known.start.max(period.start),
                named_at: known.named_at.min(period.named_at),
                is_scheduled: known.is_scheduled || period.is_scheduled,
            };
        }
        let Some(since) = periods.values().map(|period| period.named_at).min() else { return Ok(Vec::new()) };
        let mut search =
            Search::new(&PERIOD_COLUMNS, |batch| with_period(batch, |resource, _| periods.contains_key(&resource)));
        let may_hold = |file: &DataFile| {
            file.span("period_start").is_some() && file.span("last_event_at").is_some_and(|span| span.last >= since)
        };
        let mut found = lookup.find(&mut search, may_hold).await?;
        found.retain(|StoredRun { run, .. }| {
            BackfillIf::of(&run.unsettled())
                .is_some_and(|condition| condition.is_met_by(periods[&run.resource.borrowed()]))
        });
        Ok(found)
    }

    /// The stored parents, children and siblings of these runs.
    async fn relatives(&self, lookup: &mut Lookup<'_>) -> Result<Vec<StoredRun>> {
        let Some(reach) = self.old_and_new().map(lifetime).reduce(Span::union) else { return Ok(Vec::new()) };
        let parents: HashSet<Tie<'_>> = self.old_and_new().filter_map(Tie::as_child).collect();
        let ties: HashSet<Tie<'_>> = self
            .old_and_new()
            .flat_map(|run| [Tie::as_parent(run), Tie::as_child(run), Tie::by_link(run)])
            .flatten()
            .collect();
        let mut search = Search::new(&["destination_id", "run_id", "parent_run_id", "context"], |batch| {
            let [destination, run_id, parent, context] =
                ["destination_id", "run_id", "parent_run_id", "context"].map(|column| texts(batch, column));
            let is_related = |row| {
                let by_id = |id| Tie::RunId(destination(row), id);
                run_id(row).is_some_and(|id| parents.contains(&by_id(id)))
                    || parent(row).is_some_and(|id| ties.contains(&by_id(id)))
                    || context(row)
                        .and_then(RunContext::link_in)
                        .is_some_and(|hash| ties.contains(&Tie::Link(destination(row), hash)))
            };
            (0..batch.num_rows()).map(is_related).collect()
        });
        let may_hold = |file: &DataFile| {
            let last = file.span("closes_at").map_or(Timestamp::MAX, |span| span.last);
            let is_in_reach = file.span("first_event_at").is_some_and(|span| reach.overlaps(Span { last, ..span }));
            is_in_reach
                && (!parents.is_empty()
                    || ["parent_run_id", "context"].iter().any(|column| file.may_have_values(column)))
        };
        lookup.find(&mut search, may_hold).await
    }

    /// The periods of the new runs, and all stored ones that can make any of them a backfill.
    async fn periods(&self, lookup: &mut Lookup<'_>) -> Result<Periods> {
        let (mut periods, mut after) = (Periods::default(), HashMap::<ResourceRef<'_>, Timestamp>::new());
        for run in &self.new {
            periods.add(run);
            if let Some(BackfillIf { period_after, .. }) = BackfillIf::of(run) {
                let known = after.entry(run.resource.borrowed()).or_insert(period_after);
                *known = period_after.min(*known);
            }
        }
        let Some(&oldest) = after.values().min() else { return Ok(periods) };
        let is_newer = |resource: ResourceRef<'_>, period| after.get(&resource).is_some_and(|after| period > *after);
        let mut search = Search::new(&PERIOD_COLUMNS, |batch| with_period(batch, is_newer));
        let found =
            lookup.find(&mut search, |file| file.span("period_start").is_some_and(|span| span.last > oldest)).await?;
        self.not_included(found).iter().for_each(|stored| periods.add(&stored.run));
        Ok(periods)
    }
}

const PERIOD_COLUMNS: [&str; 5] = ["destination_id", "resource_type", "resource_id", "environment", "period_start"];

fn with_period(batch: &RecordBatch, is_wanted: impl Fn(ResourceRef<'_>, Timestamp) -> bool) -> Vec<bool> {
    let (resource, period) = (resources(batch), times(batch, "period_start"));
    (0..batch.num_rows()).map(|row| period(row).is_some_and(|period| is_wanted(resource(row), period))).collect()
}
