//! Deriving signals from runs, and incidents from both.
//!
//! | Files | Job |
//! |---|---|
//! | `pass`, `cursor`, `signal` | One look at the store, and its events |
//! | `baselines`, `rhythm`, `usual`, `week` | What is learned from recent runs |
//! | `streaks`, `late`, `anomalies`, `alerts` | Each kind of signal |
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
mod pattern;
mod pause;
mod rhythm;
mod signal;
mod streaks;
mod trouble;
mod usual;
mod week;
mod why;

use chrono::{DateTime, Utc};

use self::cursor::Cursor;
use self::pass::{Found, Pass};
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
pub(crate) const PASSES: &str = "monitor";

pub(crate) struct Monitor<'a> {
    pub catalog: &'a Catalog,
    pub appender: &'a Appender,
    pub alerts: &'a [Alert],
}

enum Wrote {
    /// A zombie ends its run, so everything else is worked out from the runs as they are after it.
    Zombies(Monitored),
    TheRest(Monitored),
}

impl Monitor<'_> {
    pub(crate) async fn run(&self, now: DateTime<Utc>) -> Result<Monitored> {
        self.catalog.events().finish_publishing().await?;
        let mut zombies = Vec::new();
        let mut monitored = loop {
            match retry_on_conflict("the monitor", || self.look(now.into(), zombies.is_empty())).await? {
                Wrote::Zombies(report) => zombies = report.signals,
                Wrote::TheRest(report) => break report,
            }
        };
        if !monitored.signals.is_empty() {
            self.catalog.runs().refresh().await?;
        }
        monitored.signals.splice(..0, zombies);
        let (signals, incidents) = (monitored.signals.len(), monitored.incidents.len());
        tracing::info!(signals, incidents, failed_rules = monitored.failures.len(), "monitor pass");
        Ok(monitored)
    }

    /// `None` if another monitor wrote something first.
    async fn look(&self, now: Timestamp, for_zombies: bool) -> Result<Option<Wrote>> {
        let view = self.catalog.runs().refresh().await?;
        let pass = Pass::begin(self.catalog, &view, now).await?;
        let zombies = if for_zombies { pass.zombies() } else { Found::default() };
        if !zombies.events.is_empty() {
            return Ok(self.commit(&view, zombies).await?.map(Wrote::Zombies));
        }
        let report = self.commit(&view, pass.the_rest(self.alerts).await?).await?;
        if report.is_some() {
            Cursor::new(&view.events, now).save(self.catalog.events().store()).await?;
        }
        Ok(report.map(Wrote::TheRest))
    }

    async fn commit(&self, view: &View, found: Found) -> Result<Option<Monitored>> {
        if found.events.is_empty() {
            return Ok(Some(found.report));
        }
        let turn = TransactionId::increment(PASSES, view.events.transaction_value(PASSES)?);
        Ok(self.appender.record(found.events, Change::write([turn])).await?.map(|_| found.report))
    }
}
