//! One pass of the monitor: finding the signal and incident events that are due and not yet stored.

use std::collections::BTreeMap;
use std::time::Duration;

use hashbrown::{HashMap, HashSet};
use itertools::Itertools;
use runlog_core::append::own_batches;
use runlog_core::error::{Error, Result};
use runlog_core::event::{Event, Resource};
use runlog_core::time::{DAY, Timestamp, WEEK};

use crate::alert::Alert;
use crate::declared::{Declared, Due};
use crate::facts::key::ResourceKey;
use crate::health::incident::TroubleKind;
use crate::health::summary::Summary;
use crate::health::{lineage, relations};
use crate::incidents::graph::Graph;
use crate::incidents::situation::Situation;
use crate::incidents::{grouping, nesting, trouble};
use crate::model::run::Run;
use crate::model::ties::Tie;
use crate::pulls::{self, PULL};
use crate::signals::baselines::{Baseline, Baselines};
use crate::signals::cursor::Cursor;
use crate::signals::pass_time::PassTime;
use crate::signals::signal::{Measure, Signal, SignalKind};
use crate::signals::stale::Staleness;
use crate::signals::{anomalies, deadline, monthly, retirement, streaks, stuck, zombie};
use crate::storage::Runs;
use crate::storage::history::add_notices;
use crate::storage::samples::Sample;
use crate::storage::view::View;
use crate::{self_watch, tools};

/// How many resources' new runs are in memory at once.
const RESOURCES_AT_ONCE: usize = 2000;

/// A resource is not called stale while a run that it waits on is going, for up to this long. That run may yet turn out
/// to be stuck, and is then the cause.
const LONGEST_WAIT: Duration = Duration::from_hours(6);

/// What one pass of `Log::monitor` did.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
#[warn(missing_docs)]
pub struct Monitored {
    /// The type of each signal that it appended, and the resource.
    pub signals: Vec<(String, Resource)>,
    /// Alert rules that could not be run, or a `ping_url` that was not called. The rest of the pass went ahead.
    pub failures: Vec<Error>,
    /// The type of each event that it appended about an incident, and the incident's root.
    pub incidents: Vec<(String, Resource)>,
}

/// The events that one commit is to append.
#[derive(Default)]
pub(crate) struct PendingEvents {
    pub events: Vec<Event>,
    pub report: Monitored,
    /// The resources that these events pause or retire.
    stopped: HashSet<ResourceKey>,
}

pub(crate) struct Pass<'a> {
    runs: &'a Runs,
    view: &'a View,
    time: PassTime,
    summaries: BTreeMap<ResourceKey, Summary>,
    open: Vec<Run>,
    cursor: Option<Cursor>,
    baselines: Baselines,
    /// The pulls that are failing or still fetching history, each with whether it is the latter.
    lagging_pulls: HashMap<String, bool>,
}

impl<'a> Pass<'a> {
    pub(crate) async fn begin(runs: &'a Runs, view: &'a View, time: PassTime) -> Result<Self> {
        let (store, declarations) = (runs.events().store(), runs.declarations());
        let (cursor, open) = tokio::try_join!(Cursor::load(store, &view.events), view.open_runs())?;
        let mut summaries = view.active_summaries(declarations).await?;
        let baselines = Baselines::current(store, view, &summaries, declarations, cursor.as_ref(), time.now).await?;
        for key in lineage::never_seen(&summaries, declarations) {
            summaries.entry(key).or_default();
        }
        let mut lagging_pulls = HashMap::new();
        for pull in summaries.values().filter_map(|it| it.links.pulled_by.as_ref()).map(|it| &it.value).unique() {
            let is_failing =
                declarations.has_part(PULL, pull) && self_watch::is_failing(&view.events, &Resource::new(PULL, pull))?;
            let is_catching_up = pulls::is_catching_up(&view.events, pull, is_failing, time.clock)?;
            if is_catching_up || is_failing {
                lagging_pulls.insert(pull.clone(), is_catching_up);
            }
        }
        Ok(Self { runs, view, time, summaries, open, cursor, baselines, lagging_pulls })
    }

    /// `Some` if the resource's latest runs may not have been fetched, so that its silence shows nothing. It holds whether
    /// earlier ones may be missing too.
    fn lag_of(&self, summary: &Summary) -> Option<bool> {
        self.lagging_pulls.get(&summary.links.pulled_by.as_ref()?.value).copied()
    }

    /// The cursor to store once this pass has committed. `None` if the pass's time is before the last pass's or ahead
    /// of the clock. The stored cursor then stays, and the next pass judges the same runs again.
    pub(crate) fn next_cursor(&self) -> Option<Cursor> {
        let time = self.time;
        let is_behind = self.cursor.as_ref().is_some_and(|last| time.now < last.now && time.has_come(last.now));
        (!is_behind && time.has_come(time.now)).then(|| Cursor::new(&self.view.events, time.now))
    }

    /// What is known and expected of an open run's resource. `None` if it gets no signals.
    fn watching(&self, run: &Run) -> Option<(&Summary, Declared<'a>, Option<&Baseline>)> {
        let summary = self.summaries.get(&run.resource).filter(|it| !it.is_retired() && self.lag_of(it).is_none())?;
        let declared = self.runs.declarations().of(&run.resource.resource()?);
        let baseline = self.baselines.of(&run.resource, &declared);
        Some((summary, declared, baseline))
    }

    /// A run is not a zombie while one inside it is alive.
    pub(crate) fn zombies(&self) -> PendingEvents {
        let (mut silent, mut alive) = (Vec::new(), Vec::new());
        for run in self.open.iter().filter(|run| run.started_at.is_some()) {
            let Some((summary, declared, baseline)) = self.watching(run) else { continue };
            let will_be_told = summary.links.pulled_by.is_some()
                && declared.zombie_after.is_none()
                && tools::of(run.source.as_deref()).ends_every_run();
            match zombie::signal(run, summary, &declared, baseline, self.time.now).filter(|_| !will_be_told) {
                Some(signal) => silent.push((run, summary, signal)),
                None => alive.push(run),
            }
        }
        while !alive.is_empty() {
            let parents: HashSet<Tie<'_>> = alive.drain(..).filter_map(Tie::as_child).collect();
            let holders =
                silent.extract_if(.., |(run, ..)| Tie::as_parent(run).is_some_and(|tie| parents.contains(&tie)));
            alive.extend(holders.map(|(run, ..)| run));
        }
        let mut found = PendingEvents::default();
        for (run, summary, signal) in silent {
            found.add(&run.resource, summary, &signal, None);
        }
        found
    }

    /// Finds every signal except zombies and alert rules, then revises the incidents with those signals applied.
    pub(crate) async fn signals_and_incidents(mut self, alerts: &[Alert]) -> Result<PendingEvents> {
        let mut found = PendingEvents::default();
        self.find_streaks(&mut found).await?;
        self.find_retirements(&mut found);
        self.find_stale(&self.find_stuck(&mut found), &mut found);
        self.find_late(&mut found);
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
                found.stopped.insert(key.clone());
            }
            found.add(key, summary, &signal, None);
        }
        Ok(())
    }

    fn find_retirements(&self, found: &mut PendingEvents) {
        let (mut removed, named) = (lineage::removed_nodes(&self.summaries), self.named_in_settings());
        removed.extend(retirement::dropped_tasks(&self.summaries));
        for (key, resource, summary) in self.watched() {
            let declared = self.runs.declarations().of(&resource);
            let is_missed = summary.stale().is_some() || summary.late().is_some();
            let signal = if summary.last_run_at().is_none() && is_missed && named.get(&resource) == Some(&true) {
                let reason = "it runs in another destination or environment";
                Some(Signal { kind: SignalKind::Retired { reason }, at: self.time.date() })
            } else {
                retirement::signal(key, &self.summaries, &declared, &removed, self.time.date())
            };
            if let Some(signal) = signal {
                found.add(key, summary, &signal, None);
                found.stopped.insert(key.clone());
            }
        }
    }

    /// The resources of which runs are expected. One that has never run is among them only if the settings name it, and
    /// it has run nowhere else. A section for its type is not enough.
    fn expected<'s>(&'s self, found: &PendingEvents) -> Vec<(&'s ResourceKey, Declared<'a>, &'s Summary)> {
        let named = self.named_in_settings();
        let is_expected = |(key, resource, summary): &(&ResourceKey, Resource, &Summary)| {
            (summary.last_run_at().is_some() || named.get(resource) == Some(&false))
                && !summary.is_paused()
                && self.lag_of(summary).is_none()
                && !found.stopped.contains(*key)
        };
        let expected = self.watched().filter(is_expected);
        let with_settings = |(key, resource, summary): (_, Resource, &'s Summary)| {
            let declared = self.runs.declarations().of(&resource);
            // The settings' times are not for a schema that someone has built into.
            let is_meant = !summary.has_inferred_environment;
            (
                key,
                Declared {
                    due: declared.due.filter(|due| is_meant || matches!(due, Due::Never)),
                    ready_by: declared.ready_by.filter(|_| is_meant),
                    ..declared
                },
                summary,
            )
        };
        expected.map(with_settings).collect()
    }

    fn first_event_at(&self) -> Timestamp {
        let spans = self.view.events.files().filter_map(|file| file.span("occurred_at"));
        spans.map(|span| span.first).min().unwrap_or(self.time.now)
    }

    /// The open runs that count, with their starts, earliest first. A start that is dated ahead has not happened.
    fn running(&self) -> Vec<(&Run, Timestamp)> {
        let started = self.open.iter().filter(|run| run.counts()).filter_map(|run| Some((run, run.started_at?)));
        let started = started.filter(|(_, at)| *at <= self.time.now || self.time.has_come(*at));
        started.sorted_by_key(|(run, at)| (*at, &run.run_id)).collect()
    }

    fn find_stale(&self, stuck: &HashSet<&ResourceKey>, found: &mut PendingEvents) {
        let (running, first_event_at, time) = (self.running(), self.first_event_at(), self.time);
        let is_running: HashSet<&ResourceKey> = running.iter().map(|(run, _)| &run.resource).collect();
        let mut stale = Vec::new();
        for (key, declared, summary) in self.expected(found).into_iter().filter(|(key, ..)| !stuck.contains(key)) {
            let (baseline, is_running) = (self.baselines.of(key, &declared), is_running.contains(key));
            let staleness = Staleness { summary, declared: &declared, baseline, is_running, first_event_at, time };
            stale.extend(staleness.signal().map(|signal| (key, summary, signal)));
        }
        stale.retain(|(key, ..)| !relations::is_inside_skipped(key, &self.summaries));
        if !stale.is_empty() && !running.is_empty() {
            let graph = Graph::new(&self.summaries, self.runs.declarations());
            let will_end = running.iter().filter(|(run, _)| !run.context().is_stream);
            let started = graph.first_above(will_end.map(|(run, at)| (&run.resource, *at)));
            let behind_stuck = graph.first_above(stuck.iter().map(|key| (*key, ())));
            stale.retain(|(key, _, Signal { at, .. })| {
                started.get(key).is_none_or(|started_at| started_at > at)
                    || behind_stuck.contains_key(key)
                    || *at + LONGEST_WAIT < time.now
            });
        }
        for (key, summary, signal) in stale {
            found.add(key, summary, &signal, None);
        }
    }

    fn find_late(&self, found: &mut PendingEvents) {
        let (first_event_at, mut graph) = (self.first_event_at(), None);
        for (key, declared, summary) in self.expected(found) {
            let Some(missed) = deadline::missed(summary, &declared, first_event_at, self.time.now) else { continue };
            // What ran for the last deadline and has not for this one is waited on. What runs more seldom is not.
            let is_awaited = |other: &ResourceKey| {
                let other = self.summaries.get(other).filter(|it| it.last_run_at().is_some() && !it.is_retired())?;
                let well_at = other.last_well_at();
                let is_due = well_at > Some(missed.before_previous) || other.is_running();
                Some(is_due && well_at <= Some(missed.previous))
            };
            let graph = graph.get_or_insert_with(|| Graph::new(&self.summaries, self.runs.declarations()));
            let is_running = |other: &ResourceKey| self.summaries.get(other).is_some_and(Summary::is_running);
            let waits_on = graph.furthest_awaited(key, is_awaited, is_running).filter(|_| !summary.is_running());
            found.add(key, summary, &missed.signal(summary, &declared, waits_on.and_then(ResourceKey::resource)), None);
        }
    }

    /// A resource has one stuck run at a time: the one that started first. Returns the resources whose open runs are stuck.
    fn find_stuck(&self, found: &mut PendingEvents) -> HashSet<&ResourceKey> {
        let mut stuck = HashSet::new();
        for (run, _) in self.running().into_iter().unique_by(|(run, _)| &run.resource) {
            let Some((summary, declared, baseline)) = self.watching(run) else { continue };
            if summary.stuck().is_none() {
                let Some(signal) = stuck::signal(run, summary, &declared, baseline, self.time.now) else { continue };
                found.add(&run.resource, summary, &signal, run.run_id.as_deref());
            }
            stuck.insert(&run.resource);
        }
        stuck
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
            let judge = |key: &ResourceKey, runs: &[Sample], earlier: &[Sample]| {
                let Some(resource) = key.resource() else { return Vec::new() };
                let (summary, declared) = (&self.summaries[key], self.runs.declarations().of(&resource));
                let runs = &runs[..runs.partition_point(|run| run.ended_at <= self.time.now)];
                let baseline = self.baselines.of(key, &declared);
                let of_measure = |measure| anomalies::find(measure, runs, earlier, summary, &declared, baseline);
                [Measure::Rows, Measure::Seconds].map(of_measure).concat()
            };
            // Earlier months are read only for the few resources that look odd.
            let mut odd = Vec::new();
            for (&(key, _), runs) in some.iter().zip(self.view.samples(some, false).await?) {
                match judge(key, &runs, &[]) {
                    found if found.iter().any(|signal| matches!(signal.kind, SignalKind::Odd { .. })) => {
                        odd.push((key, runs))
                    }
                    found => signals.extend(found.into_iter().map(|signal| (key, signal))),
                }
            }
            let months: Vec<_> = odd.iter().map(|(key, _)| (*key, self.time.now - monthly::LOOKS_BACK)).collect();
            for ((key, runs), earlier) in odd.into_iter().zip(self.view.samples(&months, true).await?) {
                signals.extend(judge(key, &runs, &earlier).into_iter().map(|signal| (key, signal)));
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
        let (mut troubles, now) = (trouble::all(summaries, alerts, declarations, time.now), time.now);
        // Trouble that began after this pass's time is left to a later pass, unless an earlier one has found it.
        let current = grouping::current(summaries, &troubles, now);
        let in_incidents: HashSet<ResourceKey> = current.iter().flat_map(|group| group.stored_in_trouble()).collect();
        // So is trouble that the rest of a backfill may show to be over.
        let is_premature = |key, began| time.precedes(began) || self.lag_of(&summaries[key]) == Some(true);
        troubles.retain(|key, trouble| !is_premature(*key, trouble.began) || in_incidents.contains(*key));
        nesting::link(&mut troubles, summaries);
        // Trouble that happened while no monitor was running is still announced.
        let news_from = self.cursor.as_ref().map_or(now, |cursor| cursor.now.min(now)) - DAY;
        let models = summaries.keys().filter(|key| key.kind.as_deref() == Some("model"));
        let has_several_projects = !models.filter_map(tools::project_of).all_equal();
        let revisions =
            Situation { summaries, troubles: &troubles, declarations, alerts, time, news_from, has_several_projects }
                .revise(current);

        let last_failure = |root: &ResourceKey| {
            troubles
                .get(root)
                .filter(|it| matches!(it.kind, TroubleKind::Failing | TroubleKind::Backfill))
                .map(|it| (root.clone(), it.latest))
        };
        let announced = revisions.iter().filter(|revision| revision.incident.announce);
        let runs = self.view.runs_ending_at(&announced.filter_map(|it| last_failure(&it.root)).collect()).await?;
        for mut revision in revisions {
            if let Some(run) = last_failure(&revision.root).and_then(|ending| runs.get(&ending)) {
                revision.incident.url = run.url.clone();
            }
            let event = revision.incident.describe(Event::at(revision.at, revision.event_type)).triggered_by("system");
            found.events.push(revision.root.place(event.or_attribute("changes", revision.changes)));
            found.report.incidents.push((revision.event_type.to_owned(), revision.incident.root().resource()));
        }
        Ok(())
    }
}

impl PendingEvents {
    fn add(&mut self, key: &ResourceKey, summary: &Summary, signal: &Signal, run_id: Option<&str>) {
        let Some(resource) = key.resource() else { return };
        let event = signal.event(key, &resource).maybe(Event::run_id, run_id);
        self.events.push(event.maybe(Event::resource_name, summary.name()));
        self.report.signals.push((signal.event_type().to_owned(), resource));
    }
}
