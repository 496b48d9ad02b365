//! Calling a dead man's switch, which notices elsewhere when the monitor has stopped.

use runlog_core::error::{Error, Result};
use runlog_core::secret;
use runlog_core::table::Table;
use runlog_runs::{Thresholds, self_watch};

use crate::deliver::{self, Sends, Sink};

pub(crate) struct DeadMansSwitch<'a> {
    /// The `[monitor]` section, which has its URL.
    pub settings: &'a Thresholds,
    pub sinks: &'a [Sink],
}

impl DeadMansSwitch<'_> {
    /// While every sink for alerts is failing, only the switch can tell anyone, so it is not called.
    pub(super) async fn call(&self, events: &Table) -> Result<()> {
        let from_variable = self.settings.ping_url_env.as_deref().map(secret::from_env).transpose()?;
        let Some(url) = from_variable.or(self.settings.ping_url.clone()) else { return Ok(()) };
        let snapshot = events.latest().await?;
        let for_alerts = self.sinks.iter().filter(|sink| sink.tells_people() && sink.send != Some(Sends::Digest));
        let failing = for_alerts
            .map(|sink| self_watch::is_failing(&snapshot, &sink.resource()))
            .collect::<Result<Vec<bool>>>()?;
        if !failing.is_empty() && !failing.contains(&false) {
            return Err(Error::unavailable("it was not called, because every sink for alerts is failing"));
        }
        deliver::ping(&url, events.clock()).await
    }
}
