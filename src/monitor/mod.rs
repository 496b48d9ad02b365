//! One pass of the monitor: signals and incidents, and then the rules in SQL.

mod alerts;
mod rules;

use chrono::{DateTime, Utc};
use runlog_core::append::Appender;
use runlog_core::error::Result;
use runlog_runs::{Alert, Monitor, Monitored, PASSES};

use self::rules::{RULE_COMMITS, Rules};
use crate::catalog::Catalog;

/// A commit that increments these transaction ids makes any running monitor read the store again before it writes.
pub(crate) const MONITOR_COUNTERS: [&str; 2] = [PASSES, RULE_COMMITS];

pub(crate) async fn run(
    catalog: &Catalog,
    appender: &Appender,
    alerts: &[Alert],
    now: DateTime<Utc>,
) -> Result<Monitored> {
    catalog.events().finish_publishing().await?;
    let monitor = Monitor { runs: catalog.runs(), appender, alerts };
    let (now, mut monitored) = (now.into(), Monitored::default());
    monitor.signals_and_incidents(now, &mut monitored).await?;
    let before_rules = monitored.signals.len();
    Rules { catalog, appender, now }.check(alerts, &mut monitored).await?;
    if monitored.signals.len() > before_rules {
        monitor.signals_and_incidents(now, &mut monitored).await?;
    }
    let (signals, incidents) = (monitored.signals.len(), monitored.incidents.len());
    tracing::info!(signals, incidents, failed_rules = monitored.failures.len(), "monitor pass");
    Ok(monitored)
}
