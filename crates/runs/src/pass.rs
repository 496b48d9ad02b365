//! One pass of the monitor: finding the signal and incident events that are due and not yet stored.

use std::collections::BTreeMap;

use hashbrown::HashSet;
use runlog_core::append::own_batches;
use runlog_core::error::{Error, Result};
use runlog_core::event::{Event, Resource};
use runlog_core::time::{DAY, Timestamp, WEEK};

use crate::alert::Alert;
use crate::facts::key::ResourceKey;
use crate::health::incident::TroubleKind;
use crate::health::lineage;
use crate::health::summary::Summary;
use crate::incidents::revise::Reviser;
use crate::incidents::{grouping, trouble};
use crate::model::run::Run;
use crate::signals::baselines::Baselines;
use crate::signals::cursor::Cursor;
use crate::signals::pass_time::PassTime;
use crate::signals::signal::{Measure, Signal, SignalKind};
use crate::signals::{anomalies, late, streaks, stuck};
use crate::storage::Runs;
use crate::storage::history::add_notices;
use crate::storage::view::View;

/// How many resources' new runs are in memory at once.
const RESOURCES_AT_ONCE: usize = 2000;

/// What one pass of `Log::monitor` did.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
#[warn(missing_docs)]
pub struct Monitored {
    /// The type of each signal that it appended, and the resource.
    pub signals: Vec<(String, Resource)>,
    /// Alert rules that could not be run. The rest of the pass went ahead.
    pub failures: Vec<Error>,
    /// The type of each event that it appended about an incident, and the incident's root.
    pub incidents: Vec<(String, Resource)>,
}

/// The events that one commit is to append.
#[derive(Default)]
pub(crate) struct PendingEvents {
    pub events: Vec<Event>,
    pub report: Monitored,
    /// The resources that these events pause.
    paused: HashSet<ResourceKey>,
}

pub(crate) struct Pass<'a> {
    runs: &'a Runs,
    view: &'a View,
    time: PassTime,
    summaries: BTreeMap<ResourceKey, Summary>,
    open: Vec<Run>,
    cursor: Option<Cursor>,
    baselines: Baselines,
}

impl<'a> Pass<'a> {
    pub(crate) async fn begin(runs: &'a Runs, view: &'a View, time: PassTime) -> Result<Self> {
        let (store, declarations) = (runs.events().store(), runs.declarations());
        let (cursor, open) = tokio::try_join!(Cursor::load(store, &view.events), view.open_runs())?;
        let mut summaries = view.summaries()?;
        let baselines = Baselines::current(store, view, &summaries, declarations, cursor.as_ref(), time.now).await?;
        for key in lineage::never_seen(&summaries, declarations) {
            summaries.insert(key, Summary::default());
        }
        Ok(Self { runs, view, time, summaries, open, cursor, baselines })
    }

    /// The cursor to store once this pass has committed. `None` if the pass's time is before the last pass's or ahead
    /// of the clock. The stored cursor then stays, and the next pass judges the same runs again.
    pub(crate) fn next_cursor(&self) -> Option<Cursor> {
        let time = self.time;
        let is_behind = self.cursor.as_ref().is_some_and(|last| time.now < last.now && time.has_come(last.now));
        (!is_behind && time.has_come(time.now)).then(|| Cursor::new(&self.view.events, time.now))
    }

    pub(crate) fn zombies(&self) -> PendingEvents {
        let mut found = PendingEvents::default();
        for run in &self.open {
            let summary = self.summaries.get(&run.resource).filter(|summary| !summary.is_retired());
            let (Some(resource), Some(summary)) = (run.resource.resource(), summary) else { continue };
            let declared = self.runs.declarations().of(&resource);
            let baseline = self.baselines.of(&run.resource, &declared);
            if let Some(signal) = late::zombie(run, summary, &declared, baseline, self.time.now) {
                found.add(&run.resource, summary, &signal, None);
            }
        }
        found
    }

    /// Finds every signal except zombies and alert rules, then revises the incidents with those signals applied.
    pub(crate) async fn signals_and_incidents(mut self, alerts: &[Alert]) -> Result<PendingEvents> {
        let mut found = PendingEvents::default();
        self.find_streaks(&mut found).await?;
        self.find_late(&mut found);
        self.find_stuck(&mut found);
        self.find_anomalies(&mut found).await?;
        if !found.events.is_empty() {
            let batches = own_batches(found.events.clone()).await?;
            add_notices(&mut self.summaries, &Vec::from_iter(batches.into_iter().map(|batch| batch.events)));
        }
        self.revise_incidents(alerts, &mut found).await?;
        Ok(found)
    }

    fn watched(&self) -> impl Iterator<Item = (&ResourceKey, Resource, &Summary)> {
        let active = self.summaries.iter().filter(|(_, summary)| !summary.is_retired());
        active.filter_map(|(key, summary)| Some((key, key.resource()?, summary)))
    }

    /// The time from which the resource's runs still have to be judged. `None` if all have been.
    fn unjudged_from(&self, summary: &Summary) -> Option<Timestamp> {
        self.cursor.as_ref().map_or(Some(Timestamp::MIN), |cursor| cursor.unjudged_from(summary))
    }

    async fn find_streaks(&self, found: &mut PendingEvents) -> Result<()> {
        // A summary holds only the latest outcomes. Older ones are read only if they may have changed.
        let mut further_back = BTreeMap::new();
        for (key, summary) in &self.summaries {
            let since = self.unjudged_from(summary).unwrap_or(self.time.now).min(self.time.now);
            if !summary.recent_results().reach_back_to(since) {
                further_back.insert(key.clone(), since);
            }
        }
        let mut older = self.view.results_since(further_back).await?;
        let mut signals = Vec::new();
        for (key, resource, summary) in self.watched() {
            let results = older.remove(key).map_or_else(|| summary.recent_results(), |older| summary.corrected(older));
            let derived = streaks::derive(summary, &results, &self.runs.declarations().of(&resource), self.time);
            signals.extend(derived.into_iter().map(|signal| (key, summary, signal)));
        }
        // One shard's success is no recovery while others may still fail.
        let is_latest_recovery = |summary: &Summary, signal: &Signal| {
            signal.kind == SignalKind::Recovered && Some(signal.at) == summary.last_success_at()
        };
        let recoveries = signals.iter().filter(|(_, summary, signal)| is_latest_recovery(summary, signal));
        let recoveries = recoveries.map(|(key, _, signal)| ((*key).clone(), signal.at)).collect();
        let unsettled = self.view.unsettled(&recoveries, &self.open).await?;
        for (key, summary, signal) in signals {
            if is_latest_recovery(summary, &signal) && unsettled.contains(key) {
                continue;
            }
            if matches!(signal.kind, SignalKind::AutoPaused { .. }) {
                found.paused.insert(key.clone());
            }
            found.add(key, summary, &signal, None);
        }
        Ok(())
    }

    fn find_late(&self, found: &mut PendingEvents) {
        let started = self.open.iter().filter(|run| run.started_at.is_some());
        let running: HashSet<&ResourceKey> = started.map(|run| &run.resource).collect();
        let spans = self.view.events.files().filter_map(|file| file.span("occurred_at"));
        let first_event_at = spans.map(|span| span.first).min().unwrap_or(self.time.now);
        let (removed, named) = (lineage::removed_nodes(&self.summaries), self.named_in_settings());
        for (key, resource, summary) in self.watched() {
            let last_began_at = summary.last_began_at();
            if let Some(&at) = removed.get(key).filter(|at| last_began_at.is_some_and(|began| began < **at)) {
                found.add(
                    key,
                    summary,
                    &Signal { kind: SignalKind::Retired { reason: "no longer in its project's manifest" }, at },
                    None,
                );
                continue;
            }
            let has_run_elsewhere =
                last_began_at.is_none() && summary.is_stale() && named.get(&resource) == Some(&true);
            if has_run_elsewhere {
                let kind = SignalKind::Retired { reason: "it runs in another destination" };
                found.add(key, summary, &Signal { kind, at: self.time.date() }, None);
                continue;
            }
            // A resource that has never run is due only if the settings name it. A section for its type is not enough.
            let is_expected = last_began_at.is_some() || named.get(&resource) == Some(&false);
            if is_expected && !summary.is_paused() && !found.paused.contains(key) && !running.contains(key) {
                let declared = self.runs.declarations().of(&resource);
                let baseline = self.baselines.of(key, &declared);
                if let Some(signal) = late::stale(summary, &declared, baseline, first_event_at, self.time.now) {
                    found.add(key, summary, &signal, None);
                }
            }
        }
    }

    /// A resource has one stuck run at a time: of those past their limit, the one that started first.
    fn find_stuck(&self, found: &mut PendingEvents) {
        let mut earliest: BTreeMap<&ResourceKey, &Run> = BTreeMap::new();
        for run in self.open.iter().filter(|run| run.started_at.is_some()) {
            let first = earliest.entry(&run.resource).or_insert(run);
            if (run.started_at, &run.run_id) < (first.started_at, &first.run_id) {
                *first = run;
            }
        }
        for (key, run) in earliest {
            let summary = self.summaries.get(key).filter(|summary| !summary.is_retired() && summary.stuck().is_none());
            let (Some(resource), Some(summary)) = (key.resource(), summary) else { continue };
            let declared = self.runs.declarations().of(&resource);
            let baseline = self.baselines.of(key, &declared);
            if let Some(signal) = stuck::signal(run, summary, &declared, baseline, self.time.now) {
                found.add(key, summary, &signal, run.run_id.as_deref());
            }
        }
    }

    /// The resources that have a section of their own, and whether each has run in any destination.
    fn named_in_settings(&self) -> BTreeMap<Resource, bool> {
        let mut named: BTreeMap<Resource, bool> = self.runs.declarations().resources().map(|it| (it, false)).collect();
        for (_, resource, summary) in self.watched() {
            named.entry(resource).and_modify(|has_run| *has_run |= summary.last_run_at().is_some());
        }
        named
    }

    async fn find_anomalies(&self, found: &mut PendingEvents) -> Result<()> {
        let unjudged = |(key, _, summary)| Some((key, self.unjudged_from(summary)?.max(self.time.now - WEEK)));
        let wanted: Vec<(&ResourceKey, Timestamp)> = self.watched().filter_map(unjudged).collect();
        let mut signals = Vec::new();
        for some in wanted.chunks(RESOURCES_AT_ONCE) {
            for ((key, _), mut runs) in some.iter().zip(self.view.samples(some, false).await?) {
                let Some(resource) = key.resource() else { continue };
                let (summary, declared) = (&self.summaries[*key], self.runs.declarations().of(&resource));
                runs.retain(|run| run.ended_at <= self.time.now);
                for measure in [Measure::Rows, Measure::Seconds] {
                    let of_measure =
                        anomalies::find(measure, &runs, summary, &declared, self.baselines.of(key, &declared));
                    signals.extend(of_measure.into_iter().map(|signal| (*key, signal)));
                }
            }
        }
        let runs = self.view.runs_ending_at(&signals.iter().map(|(key, it)| ((*key).clone(), it.at)).collect()).await?;
        for (key, signal) in signals {
            let run_id = runs.get(&(key.clone(), signal.at)).and_then(|run| run.run_id.as_deref());
            found.add(key, &self.summaries[key], &signal, run_id);
        }
        Ok(())
    }

    async fn revise_incidents(&self, alerts: &[Alert], found: &mut PendingEvents) -> Result<()> {
        let (summaries, declarations, time) = (&self.summaries, self.runs.declarations(), self.time);
        let (mut troubles, now) = (trouble::all(summaries, alerts, declarations), time.now);
        // Trouble that began after this pass's time is left to a later pass, unless an earlier one has found it.
        let in_incidents = grouping::in_open_incidents(summaries);
        troubles.retain(|key, trouble| !time.precedes(trouble.began) || in_incidents.contains(*key));
        // Trouble that happened while no monitor was running is still announced.
        let news_from = self.cursor.as_ref().map_or(now, |cursor| cursor.now.min(now)) - DAY;
        let revisions = Reviser { summaries, troubles: &troubles, declarations, time, news_from }.revise();

        let last_failure = |root: &ResourceKey| {
            troubles.get(root).filter(|it| it.kind == TroubleKind::Failing).map(|it| (root.clone(), it.latest))
        };
        let announced = revisions.iter().filter(|revision| revision.incident.announce);
        let runs = self.view.runs_ending_at(&announced.filter_map(|it| last_failure(&it.root)).collect()).await?;
        for mut revision in revisions {
            if let Some(run) = last_failure(&revision.root).and_then(|ending| runs.get(&ending)) {
                revision.incident.url = run.url.clone();
            }
            let event = revision.incident.describe(Event::at(revision.at, revision.event_type)).triggered_by("system");
            found.events.push(event.maybe(Event::destination_id, revision.root.destination));
            found.report.incidents.push((revision.event_type.to_owned(), revision.incident.root().resource()));
        }
        Ok(())
    }
}

impl PendingEvents {
    fn add(&mut self, key: &ResourceKey, summary: &Summary, signal: &Signal, run_id: Option<&str>) {
        let Some(resource) = key.resource() else { return };
        let event = signal.event(&resource).maybe(Event::run_id, run_id).maybe(Event::resource_name, summary.name());
        self.events.push(event.maybe(Event::destination_id, key.destination.as_deref()));
        self.report.signals.push((signal.event_type().to_owned(), resource));
    }
}
