//! One pass of the monitor: signals and incidents, then the rules in SQL, and then the dead man's switch.

mod alerts;
mod rules;
mod switch;
mod template;

use chrono::{DateTime, Utc};
use runlog_core::append::Appender;
use runlog_core::error::Result;
use runlog_runs::{Alert, Monitor, Monitored, PASSES};

use self::rules::{RULE_COMMITS, Rules};
pub(crate) use self::switch::DeadMansSwitch;
use crate::catalog::Catalog;

/// A commit that increments these transaction ids makes any running monitor read the store again before it writes.
pub(crate) const MONITOR_COUNTERS: [&str; 2] = [PASSES, RULE_COMMITS];

pub(crate) async fn run(
    catalog: &Catalog,
    appender: &Appender,
    alerts: &[Alert],
    switch: DeadMansSwitch<'_>,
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
    if monitored.failures.is_empty() {
        monitored.failures.extend(switch.call(catalog.events()).await.err().map(|error| error.at("ping_url")));
    }
    let (signals, incidents) = (monitored.signals.len(), monitored.incidents.len());
    tracing::info!(signals, incidents, failures = monitored.failures.len(), "monitor pass");
    Ok(monitored)
}

/// Fails if the rule's SQL or its message is wrong. It does not run the rule.
pub(crate) async fn plan_rule(catalog: &Catalog, alert: &Alert) -> Result<()> {
    alerts::plan(alert, &catalog.session(None)?, &Default::default()).await.map(drop)
}
