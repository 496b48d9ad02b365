//! One pass of the monitor: signals and incidents, then the rules in SQL, and then the dead man's switch.

mod alerts;
mod rules;
mod template;

use chrono::{DateTime, Utc};
use runlog_core::append::Appender;
use runlog_core::error::{Error, Result};
use runlog_core::secret;
use runlog_runs::{Monitor, Monitored, PASSES, self_watch};

use self::rules::{RULE_COMMITS, Rules};
use crate::catalog::Catalog;
use crate::deliver;
use crate::settings::{Sends, SettingsBuilder};

/// A commit that increments these transaction ids makes any running monitor read the store again before it writes.
pub(crate) const MONITOR_COUNTERS: [&str; 2] = [PASSES, RULE_COMMITS];

pub(crate) async fn run(
    catalog: &Catalog,
    appender: &Appender,
    settings: &SettingsBuilder,
    now: DateTime<Utc>,
) -> Result<Monitored> {
    catalog.events().finish_publishing().await?;
    let alerts = &settings.alert;
    let monitor = Monitor { runs: catalog.runs(), appender, alerts };
    let (now, mut monitored) = (now.into(), Monitored::default());
    monitor.signals_and_incidents(now, &mut monitored).await?;
    let before_rules = monitored.signals.len();
    Rules { catalog, appender, now }.check(alerts, &mut monitored).await?;
    if monitored.signals.len() > before_rules {
        monitor.signals_and_incidents(now, &mut monitored).await?;
    }
    if monitored.failures.is_empty() {
        monitored.failures.extend(ping(catalog, settings).await.err().map(|error| error.at("ping_url")));
    }
    let (signals, incidents) = (monitored.signals.len(), monitored.incidents.len());
    tracing::info!(signals, incidents, failures = monitored.failures.len(), "monitor pass");
    Ok(monitored)
}

/// While every sink for alerts is failing, only the dead man's switch can tell anyone, so it is not called.
async fn ping(catalog: &Catalog, settings: &SettingsBuilder) -> Result<()> {
    let from_variable = settings.monitor.ping_url_env.as_deref().map(secret::from_env).transpose()?;
    let Some(url) = from_variable.or(settings.monitor.ping_url.clone()) else { return Ok(()) };
    let events = catalog.events().latest().await?;
    let for_alerts = settings.sink.iter().filter(|sink| sink.tells_people() && sink.send != Some(Sends::Digest));
    let failing: Vec<bool> =
        for_alerts.map(|sink| self_watch::is_failing(&events, &sink.resource())).collect::<Result<_>>()?;
    if !failing.is_empty() && !failing.contains(&false) {
        return Err(Error::unavailable("it was not called, because every sink for alerts is failing"));
    }
    deliver::ping(&url, catalog.events().clock()).await
}
