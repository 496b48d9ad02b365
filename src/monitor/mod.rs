//! Deriving signals from history: stalled runs, failure streaks, pauses, stale resources and alerts.

mod cache;
mod history;
mod pause;
mod settings;
mod signals;

use std::collections::BTreeMap;

use chrono::{DateTime, Utc};
use futures::TryStreamExt;
pub(crate) use pause::Pauses;
pub use settings::{Alert, Thresholds};

use self::cache::Cache;
use self::history::{History, Key, Kind};
use self::signals::{Limits, Signal};
use crate::append::Appender;
use crate::catalog::Catalog;
use crate::error::{Error, ErrorKind, Result};
use crate::event::{Event, Resource};
use crate::query::Session;
use crate::table::{Change, TransactionId, retry_on_conflict};
use crate::text::{counted, digest};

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

impl Monitor<'_> {
    pub(crate) async fn run(&self, now: DateTime<Utc>) -> Result<Monitored> {
        let monitored = retry_on_conflict("the monitor", || self.try_run(now)).await?;
        tracing::info!(signals = monitored.signals.len(), failed_rules = monitored.failures.len(), "monitor pass");
        Ok(monitored)
    }

    async fn try_run(&self, now: DateTime<Utc>) -> Result<Option<Monitored>> {
        let (table, session) = (self.catalog.events(), self.catalog.session(None)?.at(now.into()));
        let snapshot = session.snapshot(table).await?;
        if snapshot.version.is_none() {
            return Err(table.missing());
        }
        let mut cache = Cache::load(table, &session).await?;
        let (mut monitored, mut events) = (Monitored::default(), Vec::new());
        for (key, history) in &cache.resources {
            for signal in signals::derive(&history.facts, self.limits(&key.resource), now.timestamp_micros()) {
                monitored.signals.push((signal.event_type().to_owned(), key.resource.clone()));
                events.push(event(key, history, &signal));
            }
        }
        for alert in self.alerts {
            let key = Key { destination: None, resource: Resource::new("alert", &alert.name) };
            match check(alert, &session, cache.resources.get(&key), now).await {
                Ok(None) => {}
                Ok(Some((event_type, event))) => {
                    events.push(event.resource(&key.resource).triggered_by("system"));
                    monitored.signals.push((event_type.to_owned(), key.resource));
                }
                Err(error) if matches!(error.kind(), ErrorKind::BadQuery | ErrorKind::TooLarge) => {
                    monitored.failures.push(error.at(format!("alert {}", alert.name)));
                }
                Err(error) => return Err(error),
            }
        }
        let change = Change::write([TransactionId::increment(PASSES, snapshot.transaction_value(PASSES)?)]);
        if !events.is_empty() && self.appender.record(events, change).await?.is_none() {
            return Ok(None);
        }
        cache.save(table, now.timestamp_micros()).await?;
        Ok(Some(monitored))
    }

    fn limits(&self, resource: &Resource) -> Limits {
        let own = [resource.to_string(), resource.kind.clone()].map(|name| self.resources.get(&name));
        let layers: Vec<&Thresholds> = own.into_iter().flatten().chain([self.thresholds]).collect();
        let micros = |duration: std::time::Duration| duration.as_micros().min(1 << 60) as i64;
        let defaults = Limits::default();
        Limits {
            zombie_after: layers.iter().find_map(|layer| layer.zombie_after).map_or(defaults.zombie_after, micros),
            alert_after: layers.iter().find_map(|layer| layer.alert_after).unwrap_or(defaults.alert_after),
            pause_after: layers.iter().find_map(|layer| layer.pause_after).unwrap_or(defaults.pause_after),
            every: layers.iter().find_map(|layer| layer.every).map(micros),
        }
    }
}

fn event(key: &Key, history: &History, signal: &Signal) -> Event {
    let (at, run) = (signal.at.to_string(), signal.run.as_deref().unwrap_or(""));
    let event = Event::new(signal.event_type())
        .occurred_at(DateTime::from_timestamp_micros(signal.at).unwrap_or_default())
        .resource(&key.resource)
        .maybe(Event::resource_name, history.name.clone())
        .maybe(Event::destination_id, key.destination.clone())
        .maybe(Event::run_id, signal.run.clone())
        .event_id(digest([signal.event_type(), &key.resource.kind, &key.resource.id, run, &at]))
        .triggered_by("system");
    let lasted = humantime::format_duration(std::time::Duration::from_secs(signal.measure as u64 / 1_000_000));
    match signal.kind {
        Kind::Zombie => event.error_message(format!("no sign of life for {lasted}")),
        Kind::Streak => {
            event.metric("failures", signal.measure).message(format!("failed {} times in a row", signal.measure))
        }
        Kind::AutoPaused => event
            .metric("failures", signal.measure)
            .message(format!("paused after {} failures in a row", signal.measure)),
        Kind::Stale => event.message(format!("no run for {lasted}")),
        _ => event.message("succeeded again"),
    }
}

/// The event for a rule that has started or stopped returning rows.
async fn check(
    alert: &Alert,
    session: &Session,
    history: Option<&History>,
    now: DateTime<Utc>,
) -> Result<Option<(&'static str, Event)>> {
    let mut rows = session.query(&alert.sql).await?;
    let mut count = 0;
    while let Some(batch) = rows.try_next().await? {
        count += batch.num_rows();
    }
    let changes = history
        .into_iter()
        .flat_map(|history| &history.facts)
        .filter(|fact| matches!(fact.kind, Kind::Firing | Kind::Resolved));
    let last = changes.max_by_key(|fact| fact.at);
    // A change must sort after the last one, even if this machine's clock is behind.
    let at = last.and_then(|last| DateTime::from_timestamp_micros(last.at + 1)).map_or(now, |after| after.max(now));
    Ok(match (count > 0, last.is_some_and(|fact| fact.kind == Kind::Firing)) {
        (true, false) => {
            let event = Event::new("alert.firing")
                .occurred_at(at)
                .maybe(Event::severity, alert.severity)
                .metric("matches", count);
            Some(("alert.firing", event.message(format!("{} returns {}", alert.name, counted(count as u64, "row")))))
        }
        (false, true) => Some((
            "alert.resolved",
            Event::new("alert.resolved").occurred_at(at).message(format!("{} returns no rows", alert.name)),
        )),
        _ => None,
    })
}
