//! Deriving signals from runs: stalled runs, failure streaks, pauses, stale resources and alerts.

mod alerts;
mod cursor;
mod pause;
mod settings;
mod signals;

use std::collections::{BTreeMap, HashSet};

use chrono::{DateTime, Utc};

use self::cursor::Cursor;
use self::signals::{Kind, Limits, Signal};
use crate::append::Appender;
use crate::catalog::Catalog;
use crate::error::{Error, ErrorKind, Result};
use crate::event::{Event, Resource};
use crate::runs::{ResourceKey, Run, Summary, View};
use crate::table::{Change, TransactionId, retry_on_conflict};
use crate::text::digest;
use crate::time::Timestamp;

pub(crate) use pause::Pauses;
pub use settings::{Alert, Thresholds};

/// Counts the passes that wrote something. Of monitors that race, one commits and the others look again.
const PASSES: &str = "monitor";

/// What one pass of [`Log::monitor`](crate::Log::monitor) did.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct Monitored {
    /// The type of each event that it appended, and the resource.
    pub signals: Vec<(String, Resource)>,
    /// Alert rules that could not be run. The rest of the pass went ahead.
    pub failures: Vec<Error>,
}

/// One pass of the monitor.
pub(crate) struct Monitor<'a> {
    pub catalog: &'a Catalog,
    pub appender: &'a Appender,
    pub thresholds: &'a Thresholds,
    /// By `TYPE/ID` or `TYPE`.
    pub resources: &'a BTreeMap<String, Thresholds>,
    pub alerts: &'a [Alert],
}

/// The events that one commit is to append.
#[derive(Default)]
struct Found {
    events: Vec<Event>,
    report: Monitored,
}

type Summaries = BTreeMap<ResourceKey, Summary>;

impl Monitor<'_> {
    pub(crate) async fn run(&self, now: DateTime<Utc>) -> Result<Monitored> {
        self.catalog.events().finish_publishing().await?;
        // A zombie ends its run, so the other signals are worked out from the runs as they are after it.
        let mut monitored = retry_on_conflict("the monitor", || self.report_zombies(now.into())).await?;
        let others = retry_on_conflict("the monitor", || self.report_others(now.into())).await?;
        if !others.signals.is_empty() {
            self.catalog.runs().refresh().await?;
        }
        monitored.signals.extend(others.signals);
        monitored.failures = others.failures;
        tracing::info!(signals = monitored.signals.len(), failed_rules = monitored.failures.len(), "monitor pass");
        Ok(monitored)
    }

    async fn report_zombies(&self, now: Timestamp) -> Result<Option<Monitored>> {
        let view = self.catalog.runs().refresh().await?;
        let mut dead = Vec::new();
        for run in view.open_runs().await? {
            let Some(resource) = run.resource.resource() else { continue };
            dead.extend(signals::zombie(&run, self.limits(&resource), now).map(|signal| (run.resource, signal)));
        }
        let mut found = Found::default();
        if !dead.is_empty() {
            let summaries = view.summaries()?;
            for (key, signal) in dead {
                if let Some(summary) = summaries.get(&key).filter(|summary| !summary.is_retired()) {
                    found.add(&key, summary, &signal);
                }
            }
        }
        self.commit(&view, found).await
    }

    async fn report_others(&self, now: Timestamp) -> Result<Option<Monitored>> {
        let view = self.catalog.runs().refresh().await?;
        let (summaries, mut found) = (view.summaries()?, Found::default());
        self.find_signals(&view, &summaries, now, &mut found).await?;
        self.check_alerts(&summaries, now, &mut found).await?;
        let report = self.commit(&view, found).await?;
        if report.is_some() {
            Cursor::new(&view.events, now).save(self.catalog.events().store()).await?;
        }
        Ok(report)
    }

    async fn find_signals(&self, view: &View, summaries: &Summaries, now: Timestamp, found: &mut Found) -> Result<()> {
        // A summary has the latest results. Older ones are read only if they may have changed.
        let cursor = Cursor::load(self.catalog.events().store(), &view.events).await?;
        let mut further_back = BTreeMap::new();
        for (key, summary) in summaries {
            let since =
                cursor.as_ref().map_or(Timestamp::MIN, |cursor| cursor.unjudged_from(summary).unwrap_or(now)).min(now);
            if !summary.recent_results().reach_back_to(since) {
                further_back.insert(key.clone(), since);
            }
        }
        let mut older = view.results_since(further_back).await?;
        let open: Vec<Run> = view.open_runs().await?;
        let running: HashSet<&ResourceKey> =
            open.iter().filter(|run| run.started_at.is_some()).map(|run| &run.resource).collect();

        for (key, summary) in summaries.iter().filter(|(_, summary)| !summary.is_retired()) {
            let Some(resource) = key.resource() else { continue };
            let results = older.remove(key).unwrap_or_else(|| summary.recent_results());
            for signal in signals::derive(summary, &results, running.contains(key), self.limits(&resource), now) {
                // One shard's success is no recovery while others may still fail.
                let is_latest_recovery = signal.kind == Kind::Recovered && Some(signal.at) == summary.last_success_at();
                if is_latest_recovery && view.is_unsettled(key, signal.at, &open).await? {
                    continue;
                }
                found.add(key, summary, &signal);
            }
        }
        Ok(())
    }

    async fn check_alerts(&self, summaries: &Summaries, now: Timestamp, found: &mut Found) -> Result<()> {
        let session = self.catalog.session(None)?.at(now);
        for alert in self.alerts {
            let resource = Resource::new("alert", &alert.name);
            let summary = summaries.get(&ResourceKey::new(&resource, None)).cloned().unwrap_or_default();
            match alerts::check(alert, &session, &summary, now).await {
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

    /// `None` if another monitor has written something since the view.
    async fn commit(&self, view: &View, found: Found) -> Result<Option<Monitored>> {
        if found.events.is_empty() {
            return Ok(Some(found.report));
        }
        let turn = TransactionId::increment(PASSES, view.events.transaction_value(PASSES)?);
        Ok(self.appender.record(found.events, Change::write([turn])).await?.map(|_| found.report))
    }

    fn limits(&self, resource: &Resource) -> Limits {
        let own = [resource.to_string(), resource.kind.clone()].map(|name| self.resources.get(&name));
        let layers: Vec<&Thresholds> = own.into_iter().flatten().chain([self.thresholds]).collect();
        let defaults = Limits::default();
        Limits {
            zombie_after: layers.iter().find_map(|layer| layer.zombie_after).unwrap_or(defaults.zombie_after),
            alert_after: layers.iter().find_map(|layer| layer.alert_after).unwrap_or(defaults.alert_after),
            pause_after: layers.iter().find_map(|layer| layer.pause_after).unwrap_or(defaults.pause_after),
            every: layers.iter().find_map(|layer| layer.every),
        }
    }
}

impl Found {
    fn add(&mut self, key: &ResourceKey, summary: &Summary, Signal { kind, at }: &Signal) {
        let Some(resource) = key.resource() else { return };
        let event = Event::at(*at, kind.event_type())
            .resource(&resource)
            .maybe(Event::resource_name, summary.name())
            .maybe(Event::destination_id, key.destination.as_deref())
            .triggered_by("system");
        let lasted =
            |time: &std::time::Duration| humantime::format_duration(std::time::Duration::from_secs(time.as_secs()));
        let event = match kind {
            Kind::Zombie { run_id, silent_for } => event
                .maybe(Event::run_id, run_id.as_deref())
                .error_message(format!("no sign of life for {}", lasted(silent_for))),
            Kind::Streak { failures } => {
                event.metric("failures", *failures).message(format!("failed {failures} times in a row"))
            }
            Kind::AutoPaused { failures } => {
                event.metric("failures", *failures).message(format!("paused after {failures} failures in a row"))
            }
            Kind::Recovered => event.message("succeeded again"),
            Kind::Stale { quiet_for } => event.message(format!("no run for {}", lasted(quiet_for))),
        };
        let id = digest([
            kind.event_type(),
            &resource.kind,
            &resource.id,
            event.run().unwrap_or(""),
            &at.micros().to_string(),
        ]);
        self.events.push(event.event_id(id));
        self.report.signals.push((kind.event_type().to_owned(), resource));
    }
}
