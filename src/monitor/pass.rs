//! One look at the store: the events that it calls for and does not have.

use std::collections::BTreeMap;

use hashbrown::HashSet;

use super::alerts::{self, Alert};
use super::baselines::Baselines;
use super::cursor::Cursor;
use super::incidents::Reviser;
use super::signal::{Kind, Measure, Signal};
use super::{anomalies, late, streaks, trouble};
use crate::append::{Input, read_whole};
use crate::catalog::Catalog;
use crate::error::{Error, ErrorKind, Result};
use crate::event::{Event, Resource};
use crate::runs::incident::TroubleKind;
use crate::runs::{self, ResourceKey, Run, Summary, View, lineage};
use crate::time::{DAY, Timestamp, WEEK};

/// How many resources' new runs are in memory at once.
const RESOURCES_AT_ONCE: usize = 2000;

/// What one pass of [`Log::monitor`](crate::Log::monitor) did.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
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
pub(super) struct Found {
    pub events: Vec<Event>,
    pub report: Monitored,
    /// Those that these events pause.
    paused: HashSet<ResourceKey>,
}

pub(super) struct Pass<'a> {
    catalog: &'a Catalog,
    view: &'a View,
    now: Timestamp,
    summaries: BTreeMap<ResourceKey, Summary>,
    open: Vec<Run>,
    cursor: Option<Cursor>,
    baselines: Baselines,
}

impl<'a> Pass<'a> {
    pub(super) async fn begin(catalog: &'a Catalog, view: &'a View, now: Timestamp) -> Result<Self> {
        let (store, declarations) = (catalog.events().store(), catalog.declarations());
        let (cursor, open) = tokio::try_join!(Cursor::load(store, &view.events), view.open_runs())?;
        let mut summaries = view.summaries()?;
        let baselines = Baselines::current(store, view, &summaries, declarations, cursor.as_ref(), now).await?;
        for key in lineage::never_seen(&summaries, declarations) {
            summaries.insert(key, Summary::default());
        }
        Ok(Self { catalog, view, now, summaries, open, cursor, baselines })
    }

    pub(super) fn zombies(&self) -> Found {
        let mut found = Found::default();
        for run in &self.open {
            let summary = self.summaries.get(&run.resource).filter(|summary| !summary.is_retired());
            let (Some(resource), Some(summary)) = (run.resource.resource(), summary) else { continue };
            let declared = self.catalog.declarations().of(&resource);
            let baseline = self.baselines.of(&run.resource, &declared);
            if let Some(signal) = late::zombie(run, summary, &declared, baseline, self.now) {
                found.add(&run.resource, summary, &signal, None);
            }
        }
        found
    }

    /// Every other signal, and then the incidents as they are after them.
    pub(super) async fn the_rest(mut self, alerts: &[Alert]) -> Result<Found> {
        let mut found = Found::default();
        self.find_streaks(&mut found).await?;
        self.find_late(&mut found);
        self.find_anomalies(&mut found).await?;
        self.check_alerts(alerts, &mut found).await?;
        if !found.events.is_empty() {
            let batches = read_whole(Input::events(found.events.clone()), Default::default()).await?;
            runs::add_notices(&mut self.summaries, &Vec::from_iter(batches.into_iter().map(|batch| batch.events)));
        }
        self.revise_incidents(alerts, &mut found).await?;
        Ok(found)
    }

    fn watched(&self) -> impl Iterator<Item = (&ResourceKey, Resource, &Summary)> {
        let active = self.summaries.iter().filter(|(_, summary)| !summary.is_retired());
        active.filter_map(|(key, summary)| Some((key, key.resource()?, summary)))
    }

    /// The time from which its runs have not been judged, if there is one.
    fn unjudged_from(&self, summary: &Summary) -> Option<Timestamp> {
        self.cursor.as_ref().map_or(Some(Timestamp::MIN), |cursor| cursor.unjudged_from(summary))
    }

    async fn find_streaks(&self, found: &mut Found) -> Result<()> {
        // A summary has the latest results. Older ones are read only if they may have changed.
        let mut further_back = BTreeMap::new();
        for (key, summary) in &self.summaries {
            let since = self.unjudged_from(summary).unwrap_or(self.now).min(self.now);
            if !summary.recent_results().reach_back_to(since) {
                further_back.insert(key.clone(), since);
            }
        }
        let mut older = self.view.results_since(further_back).await?;
        for (key, resource, summary) in self.watched() {
            let results = older.remove(key).unwrap_or_else(|| summary.recent_results());
            for signal in streaks::derive(summary, &results, &self.catalog.declarations().of(&resource), self.now) {
                // One shard's success is no recovery while others may still fail.
                let is_latest_recovery = signal.kind == Kind::Recovered && Some(signal.at) == summary.last_success_at();
                if is_latest_recovery && self.view.is_unsettled(key, signal.at, &self.open).await? {
                    continue;
                }
                if matches!(signal.kind, Kind::AutoPaused { .. }) {
                    found.paused.insert(key.clone());
                }
                found.add(key, summary, &signal, None);
            }
        }
        Ok(())
    }

    fn find_late(&self, found: &mut Found) {
        let started = self.open.iter().filter(|run| run.started_at.is_some());
        let running: HashSet<&ResourceKey> = started.map(|run| &run.resource).collect();
        let spans = self.view.events.files().filter_map(|file| file.span("occurred_at"));
        let first_event_at = spans.map(|span| span.first).min().unwrap_or(self.now);
        let (removed, named) = (lineage::removed_nodes(&self.summaries), self.named_in_settings());
        for (key, resource, summary) in self.watched() {
            let last_began_at = summary.last_began_at();
            if let Some(&at) = removed.get(key).filter(|at| last_began_at.is_some_and(|began| began < **at)) {
                found.add(
                    key,
                    summary,
                    &Signal { kind: Kind::Retired { reason: "no longer in its project's manifest" }, at },
                    None,
                );
                continue;
            }
            let has_run_elsewhere =
                last_began_at.is_none() && summary.is_stale() && named.get(&resource) == Some(&true);
            if has_run_elsewhere {
                let kind = Kind::Retired { reason: "it runs in another destination" };
                found.add(key, summary, &Signal { kind, at: self.now }, None);
                continue;
            }
            // What has never run is due only if the settings name it, and not by its type.
            let is_expected = last_began_at.is_some() || named.get(&resource) == Some(&false);
            if is_expected && !summary.is_paused() && !found.paused.contains(key) && !running.contains(key) {
                let declared = self.catalog.declarations().of(&resource);
                let baseline = self.baselines.of(key, &declared);
                if let Some(signal) = late::stale(summary, &declared, baseline, first_event_at, self.now) {
                    found.add(key, summary, &signal, None);
                }
            }
        }
    }

    /// The resources that have a section of their own, and whether each has run in any destination.
    fn named_in_settings(&self) -> BTreeMap<Resource, bool> {
        let mut named: BTreeMap<Resource, bool> =
            self.catalog.declarations().resources().map(|it| (it, false)).collect();
        for (_, resource, summary) in self.watched() {
            named.entry(resource).and_modify(|has_run| *has_run |= summary.last_run_at().is_some());
        }
        named
    }

    async fn find_anomalies(&self, found: &mut Found) -> Result<()> {
        let unjudged = |(key, _, summary)| Some((key, self.unjudged_from(summary)?.max(self.now - WEEK)));
        let wanted: Vec<(&ResourceKey, Timestamp)> = self.watched().filter_map(unjudged).collect();
        let mut signals = Vec::new();
        for some in wanted.chunks(RESOURCES_AT_ONCE) {
            for ((key, _), mut runs) in some.iter().zip(self.view.samples(some, false).await?) {
                let Some(resource) = key.resource() else { continue };
                let (summary, declared) = (&self.summaries[*key], self.catalog.declarations().of(&resource));
                runs.retain(|run| run.ended_at <= self.now);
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

    async fn check_alerts(&self, alerts: &[Alert], found: &mut Found) -> Result<()> {
        let session = self.catalog.session(None)?.at(self.now);
        for alert in alerts {
            let resource = Resource::new(trouble::ALERT, &alert.name);
            let summary = self.summaries.get(&ResourceKey::new(&resource, None)).cloned().unwrap_or_default();
            match alerts::check(alert, &session, &summary, self.now).await {
                Ok(None) => {}
                Ok(Some((event_type, event))) => {
                    found.events.push(event.resource(&resource).triggered_by("system"));
                    found.report.signals.push((event_type.to_owned(), resource));
                }
                Err(error) if matches!(error.kind(), ErrorKind::BadQuery | ErrorKind::TooLarge) => {
                    found.report.failures.push(error.at(format!("alert {}", alert.name)));
                }
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }

    async fn revise_incidents(&self, alerts: &[Alert], found: &mut Found) -> Result<()> {
        let (summaries, declarations, now) = (&self.summaries, self.catalog.declarations(), self.now);
        let troubles = trouble::all(summaries, alerts, declarations, now);
        // What happened while no monitor ran is news all the same.
        let news_from = self.cursor.as_ref().map_or(now, |cursor| cursor.now.min(now)) - DAY;
        let revisions = Reviser { summaries, troubles: &troubles, declarations, now, news_from }.revise();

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

impl Found {
    fn add(&mut self, key: &ResourceKey, summary: &Summary, signal: &Signal, run_id: Option<&str>) {
        let Some(resource) = key.resource() else { return };
        let event = signal.event(&resource).maybe(Event::run_id, run_id).maybe(Event::resource_name, summary.name());
        self.events.push(event.maybe(Event::destination_id, key.destination.as_deref()));
        self.report.signals.push((signal.event_type().to_owned(), resource));
    }
}
