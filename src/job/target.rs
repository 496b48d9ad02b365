//! Where a job's events go.

use std::collections::HashSet;
use std::sync::Mutex;

use bytes::Bytes;
use runlog_core::append::{AppendOptions, Appender, Input, read_whole};
use runlog_core::clock::Clock;
use runlog_core::error::{Error, Result};
use runlog_core::event::Resource;
use runlog_core::ingest::OnError;
use runlog_core::table::Change;
use runlog_core::task::lock;
use runlog_runs::{Admission, Pauses, ResourceKey};

use super::context::{ENVIRONMENT_VARIABLE, variable};

/// A store, or a server in front of one.
#[async_trait::async_trait]
pub(crate) trait Target: Send + Sync {
    /// The values that identify this target's spool folder on this machine. `None` if the target has no address.
    fn identity(&self) -> Option<Vec<&str>>;

    async fn admit(&self, key: &ResourceKey) -> Result<Admission>;

    /// Makes JSON Lines durable. Bad records are quarantined, or they would block the spool for good.
    async fn commit(&self, lines: Bytes) -> Result<()>;

    /// How many requests have been begun.
    fn requests(&self) -> u64;
}

/// Whether spooled lines hold a dbt manifest's descriptions, which are stored only if they have changed.
pub(crate) fn has_descriptions(lines: &[u8]) -> bool {
    memchr::memmem::find(lines, br#""source":"dbt","source_event":"manifest""#).is_some()
}

/// A store that this process has opened.
#[derive(Debug)]
pub(crate) struct StoreTarget {
    pauses: Pauses,
    /// The trials that [`Self::may_run`] has taken, for runs that have yet to start.
    trials: Mutex<HashSet<ResourceKey>>,
}

impl StoreTarget {
    pub(crate) fn new(pauses: Pauses) -> Self {
        Self { pauses, trials: Mutex::default() }
    }

    pub(crate) fn pauses(&self) -> &Pauses {
        &self.pauses
    }

    pub(super) fn appender(&self) -> &Appender {
        &self.pauses.appender
    }

    pub(super) fn clock(&self) -> &Clock {
        self.appender().table().clock()
    }

    /// Whether the job may start. A trial run taken here is reserved for this process's next run of the resource.
    pub(crate) async fn may_run(&self, resource: &Resource, destination: Option<&str>) -> Result<bool> {
        let key = ResourceKey::new(resource, destination).in_environment(variable(ENVIRONMENT_VARIABLE).as_deref());
        let admission = self.pauses.admit(&key).await?;
        if admission == Admission::Trial {
            lock(&self.trials).insert(key);
        }
        Ok(admission.lets_run())
    }

    /// Like [`Target::commit`], under these options.
    pub(crate) async fn commit_with(&self, lines: Bytes, options: AppendOptions) -> Result<()> {
        let rules = self.appender().rules(&options.on_error(OnError::Quarantine))?;
        let has_descriptions = has_descriptions(&lines);
        // Read on the runtime's own threads, which are the ones that Python holds still for a fork.
        let mut batches = read_whole(Input::bytes(lines).named("events"), rules).await?;
        for batch in &mut batches {
            batch.has_descriptions |= has_descriptions;
        }
        let committed = self.appender().commit(&batches, Change::write([])).await?;
        committed.map(drop).ok_or_else(|| Error::unavailable("the commit conflicted"))
    }
}

#[async_trait::async_trait]
impl Target for StoreTarget {
    fn identity(&self) -> Option<Vec<&str>> {
        self.appender().table().store().address().map(|address| vec![address])
    }

    async fn admit(&self, key: &ResourceKey) -> Result<Admission> {
        let admission = self.pauses.admit(key).await?;
        let has_trial = lock(&self.trials).remove(key);
        Ok(if has_trial && matches!(admission, Admission::AwaitingTrial { .. }) { Admission::Trial } else { admission })
    }

    async fn commit(&self, lines: Bytes) -> Result<()> {
        self.commit_with(lines, AppendOptions::default()).await
    }

    fn requests(&self) -> u64 {
        self.appender().table().store().requests()
    }
}
