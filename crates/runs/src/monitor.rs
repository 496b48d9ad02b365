//! Appending the signals and incidents that history calls for, once, however many monitors run.

use runlog_core::append::Appender;
use runlog_core::error::Result;
use runlog_core::table::{Change, TransactionId, retry_on_conflict};
use runlog_core::time::Timestamp;

use crate::alert::Alert;
use crate::pass::{Monitored, Pass, PendingEvents};
use crate::signals::pass_time::PassTime;
use crate::storage::Runs;
use crate::storage::view::{Purpose, View};

/// The transaction id that counts the passes that wrote events. If monitors race, one commits and the others retry.
pub const PASSES: &str = "monitor";

pub struct Monitor<'a> {
    pub runs: &'a Runs,
    pub appender: &'a Appender,
    /// The rules whose events count as trouble. They are not run here.
    pub alerts: &'a [Alert],
}

enum Committed {
    /// A zombie ends its run, so everything else is worked out from the runs as they are after it.
    Zombies(Monitored),
    SignalsAndIncidents(Monitored),
}

impl Monitor<'_> {
    /// Appends the signals and incident events that are due, and adds them to `report`. They are durable, and in the
    /// stored tables, when this returns.
    pub async fn signals_and_incidents(&self, now: Timestamp, report: &mut Monitored) -> Result<()> {
        let mut for_zombies = true;
        let written = loop {
            match retry_on_conflict("the monitor", || Box::pin(self.try_pass(now, for_zombies))).await? {
                Committed::Zombies(written) => report.signals.extend(written.signals),
                Committed::SignalsAndIncidents(written) => break written,
            }
            for_zombies = false;
        };
        if !written.signals.is_empty() || !written.incidents.is_empty() {
            self.runs.refresh().await?;
        }
        report.signals.extend(written.signals);
        report.incidents.extend(written.incidents);
        Ok(())
    }

    /// One attempt at a pass. `None` if another monitor committed first.
    async fn try_pass(&self, now: Timestamp, for_zombies: bool) -> Result<Option<Committed>> {
        let view = self.runs.refresh_for(Purpose::Monitoring).await?;
        let pass = Pass::begin(self.runs, &view, PassTime { now, clock: self.runs.events().now() }).await?;
        let zombies = if for_zombies { pass.zombies() } else { PendingEvents::default() };
        if !zombies.events.is_empty() {
            return Ok(self.commit(&view, zombies).await?.map(Committed::Zombies));
        }
        let cursor = pass.next_cursor();
        let report = self.commit(&view, pass.signals_and_incidents(self.alerts).await?).await?;
        if let Some(cursor) = cursor.filter(|_| report.is_some()) {
            cursor.save(self.runs.events().store()).await?;
        }
        Ok(report.map(Committed::SignalsAndIncidents))
    }

    async fn commit(&self, view: &View, found: PendingEvents) -> Result<Option<Monitored>> {
        if found.events.is_empty() {
            return Ok(Some(found.report));
        }
        let turn = TransactionId::increment(PASSES, view.events.transaction_value(PASSES)?);
        Ok(self.appender.record(found.events, Change::write([turn])).await?.map(|_| found.report))
    }
}
