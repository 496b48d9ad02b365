//! Running every rule, each within its time limit, and recording what has changed.

use std::collections::BTreeMap;
use std::time::Duration;

use runlog_core::append::Appender;
use runlog_core::clock::Clock;
use runlog_core::error::{Error, ErrorKind, Result};
use runlog_core::event::Resource;
use runlog_core::table::{Change, TransactionId, retry_on_conflict};
use runlog_core::text::lasting;
use runlog_core::time::Timestamp;
use runlog_runs::{ALERT, Alert, Monitored, PassTime, ResourceKey, Summary, self_watch};
use runlog_sql::Session;
use tokio_util::sync::CancellationToken;

use super::alerts;
use crate::catalog::Catalog;

/// Counts the commits of rules' events. It is separate from the count of passes, so that another monitor's pass does
/// not make a slow rule run again.
pub(super) const RULE_COMMITS: &str = "monitor.rules";
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(30);

pub(super) struct Rules<'a> {
    pub catalog: &'a Catalog,
    pub appender: &'a Appender,
    pub now: Timestamp,
}

/// A snapshot of the store, which rules share until one of them writes an event.
struct Reading {
    session: Session,
    summaries: BTreeMap<ResourceKey, Summary>,
    commits: Option<i64>,
    time: PassTime,
}

impl Rules<'_> {
    /// A rule's event is durable before the next rule runs. A rule that fails keeps its state, and its
    /// failure is recorded.
    pub(super) async fn check(&self, alerts: &[Alert], report: &mut Monitored) -> Result<()> {
        let mut shared = None;
        for alert in alerts {
            let (reading, outcome) =
                retry_on_conflict("a rule", || Box::pin(self.try_check(alert, shared.take()))).await?;
            shared = reading;
            // If the store has failed, the rule is not at fault.
            if !outcome
                .as_ref()
                .is_err_and(|error| matches!(error.kind(), ErrorKind::Unavailable | ErrorKind::OutcomeUnknown))
            {
                let events = match &shared {
                    Some(reading) => reading.session.snapshot(self.catalog.events()).await?,
                    None => self.catalog.events().latest().await?,
                };
                let at = self.now.min(self.catalog.events().now());
                let recorded =
                    self_watch::record(self.appender, &events, &resource(alert), outcome.as_ref().err(), at).await?;
                report.signals.extend(recorded.map(|event_type| (event_type, resource(alert))));
            }
            match outcome {
                Ok(written) => {
                    report.signals.extend(written.map(|event_type| (event_type.to_owned(), resource(alert))))
                }
                Err(error) => report.failures.push(error.at(format!("alert {}", alert.name))),
            }
        }
        Ok(())
    }

    /// Checks one rule. Returns the snapshot, if it is still current, and the rule's result. `None` after a conflict.
    async fn try_check(&self, alert: &Alert, shared: Option<Reading>) -> Result<Option<(Option<Reading>, Checked)>> {
        let reading = match shared {
            Some(reading) => reading,
            None => self.read().await?,
        };
        let summary = reading.summaries.get(&ResourceKey::new(&resource(alert), None)).cloned().unwrap_or_default();
        let (limit, stop) = (alert.timeout.unwrap_or(DEFAULT_TIMEOUT), CancellationToken::new());
        let _ends_timer = stop.clone().drop_guard();
        cancel_after(self.catalog.events().clock(), limit, stop.clone())?;
        let checked =
            stop.run_until_cancelled(alerts::check(alert, &reading.session, &summary, reading.time, &stop)).await;
        let (event_type, event) = match checked {
            Some(Ok(Some(change))) => change,
            Some(Ok(None)) => return Ok(Some((Some(reading), Ok(None)))),
            Some(Err(error)) if !stop.is_cancelled() => return Ok(Some((Some(reading), Err(error)))),
            Some(Err(_)) | None => {
                let error = Error::query(format!("it was stopped after {}", lasting(limit)));
                return Ok(Some((Some(reading), Err(error.with_hint("make it quicker, or raise its timeout")))));
            }
        };
        let event = event.resource(&resource(alert)).triggered_by("system");
        let counter = TransactionId::increment(RULE_COMMITS, reading.commits);
        Ok(self.appender.record(vec![event], Change::write([counter])).await?.map(|_| (None, Ok(Some(event_type)))))
    }

    async fn read(&self) -> Result<Reading> {
        let (events, session) = (self.catalog.events(), self.catalog.session(None)?);
        let snapshot = session.snapshot(events).await?;
        let commits = snapshot.transaction_value(RULE_COMMITS)?;
        let summaries = self.catalog.runs().view(snapshot).await?.alert_summaries()?;
        let mut time = PassTime { now: self.now, clock: events.now() };
        // Never evaluate at a time before a rule's last event, which could undo that event.
        let judged_at = summaries.values().filter_map(alerts::last_change).filter(|at| time.has_come(*at)).max();
        time.now = judged_at.map_or(time.now, |judged_at| judged_at.max(time.now));
        Ok(Reading { session: session.at(time.now), summaries, commits, time })
    }
}

/// The type of the event that a rule wrote, if any, or why the rule could not be run.
type Checked = Result<Option<&'static str>>;

fn resource(alert: &Alert) -> Resource {
    Resource::new(ALERT, &alert.name)
}

/// Cancels `stop` after `limit`. The timer has its own thread, since a query can keep all the runtime's threads busy.
/// The thread ends once `stop` is cancelled.
fn cancel_after(clock: &Clock, limit: Duration, stop: CancellationToken) -> Result<()> {
    let (clock, stopwatch) = (clock.clone(), clock.stopwatch());
    let wait = move || {
        let _cancels = stop.clone().drop_guard();
        if let Ok(runtime) = tokio::runtime::Builder::new_current_thread().enable_time().build() {
            runtime.block_on(clock.timeout(limit.saturating_sub(stopwatch.elapsed()), stop.cancelled()));
        }
    };
    let started = std::thread::Builder::new().spawn(wait);
    started.map(drop).map_err(|error| Error::unavailable(format!("no thread could be started to time a rule: {error}")))
}
