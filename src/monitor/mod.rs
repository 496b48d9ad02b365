//! Deriving signals from runs, and incidents from both.
//!
//! | Files | Job |
//! |---|---|
//! | `pass`, `pass_time`, `cursor`, `signal` | One look at the store, and its events |
//! | `baselines`, `rhythm`, `usual`, `week` | What is learned from recent runs |
//! | `streaks`, `late`, `anomalies` | Each kind of signal |
//! | `rules`, `alerts` | Rules in SQL, which run after the rest |
//! | `trouble`, `graph`, `grouping`, `incidents`, `why` | From trouble to its cause |
//! | `outlook` | What is expected of one resource, for the dashboard |
//! | `pause`, `pattern` | What people do to resources |

mod alerts;
mod anomalies;
mod baselines;
mod cursor;
mod graph;
mod grouping;
mod incidents;
mod late;
#[cfg(feature = "serve")]
mod outlook;
mod pass;
mod pass_time;
mod pattern;
mod pause;
mod rhythm;
mod rules;
mod signal;
mod streaks;
mod trouble;
mod usual;
mod week;
mod why;

use chrono::{DateTime, Utc};

use self::pass::{Found, Pass};
use self::pass_time::PassTime;
use self::rules::{RULE_COMMITS, Rules};
use crate::append::Appender;
use crate::catalog::Catalog;
use crate::error::Result;
use crate::runs::View;
use crate::table::{Change, TransactionId, retry_on_conflict};
use crate::time::Timestamp;

pub use alerts::Alert;
#[cfg(feature = "serve")]
pub(crate) use outlook::Outlook;
pub use pass::Monitored;
pub use pause::Control;
pub(crate) use pause::{Admission, Pauses};
pub(crate) use signal::auto_resumed;
pub use why::Explanation;
pub(crate) use why::why;

/// Counts the passes that wrote something. Of monitors that race, one commits and the others look again.
const PASSES: &str = "monitor";
/// A commit that moves these transaction ids makes any running monitor read the store again before it writes.
pub(crate) const TURNS: [&str; 2] = [PASSES, RULE_COMMITS];

pub(crate) struct Monitor<'a> {
    pub catalog: &'a Catalog,
    pub appender: &'a Appender,
    pub alerts: &'a [Alert],
}

enum Wrote {
    /// A zombie ends its run, so everything else is worked out from the runs as they are after it.
    Zombies(Monitored),
    SignalsAndIncidents(Monitored),
}

impl Monitor<'_> {
    pub(crate) async fn run(&self, now: DateTime<Utc>) -> Result<Monitored> {
        self.catalog.events().finish_publishing().await?;
        let (now, mut monitored) = (now.into(), Monitored::default());
        self.signals_and_incidents(now, &mut monitored).await?;
        let before_rules = monitored.signals.len();
        Rules { catalog: self.catalog, appender: self.appender, now }.check(self.alerts, &mut monitored).await?;
        if monitored.signals.len() > before_rules {
            self.signals_and_incidents(now, &mut monitored).await?;
        }
        let (signals, incidents) = (monitored.signals.len(), monitored.incidents.len());
        tracing::info!(signals, incidents, failed_rules = monitored.failures.len(), "monitor pass");
        Ok(monitored)
    }

    /// All that it adds to the report is durable, and in the stored tables, when this returns.
    async fn signals_and_incidents(&self, now: Timestamp, report: &mut Monitored) -> Result<()> {
        let mut for_zombies = true;
        let written = loop {
            match retry_on_conflict("the monitor", || Box::pin(self.look(now, for_zombies))).await? {
                Wrote::Zombies(written) => report.signals.extend(written.signals),
                Wrote::SignalsAndIncidents(written) => break written,
            }
            for_zombies = false;
        };
        if !written.signals.is_empty() || !written.incidents.is_empty() {
            self.catalog.runs().refresh().await?;
        }
        report.signals.extend(written.signals);
        report.incidents.extend(written.incidents);
        Ok(())
    }

    /// `None` if another monitor wrote something first.
    async fn look(&self, now: Timestamp, for_zombies: bool) -> Result<Option<Wrote>> {
        let view = self.catalog.runs().refresh().await?;
        let pass = Pass::begin(self.catalog, &view, PassTime { now, clock: self.catalog.events().now() }).await?;
        let zombies = if for_zombies { pass.zombies() } else { Found::default() };
        if !zombies.events.is_empty() {
            return Ok(self.commit(&view, zombies).await?.map(Wrote::Zombies));
        }
        let cursor = pass.next_cursor();
        let report = self.commit(&view, pass.signals_and_incidents(self.alerts).await?).await?;
        if let Some(cursor) = cursor.filter(|_| report.is_some()) {
            cursor.save(self.catalog.events().store()).await?;
        }
        Ok(report.map(Wrote::SignalsAndIncidents))
    }

    async fn commit(&self, view: &View, found: Found) -> Result<Option<Monitored>> {
        if found.events.is_empty() {
            return Ok(Some(found.report));
        }
        let turn = TransactionId::increment(PASSES, view.events.transaction_value(PASSES)?);
        Ok(self.appender.record(found.events, Change::write([turn])).await?.map(|_| found.report))
    }
}
