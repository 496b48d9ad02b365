//! The heartbeat intervals of a resource's runs that declare a longer one than the default. Facts can be added in any
//! order. No I/O.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use twox_hash::XxHash64;

use super::latest::Dated;
use crate::facts::fact::Fact;
use crate::model::run::Run;

/// The recorder's default. An interval up to this is not kept, so most summaries hold none.
const USUAL_SECONDS: u32 = 300;
const RUNS_KEPT: usize = 64;

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(transparent)]
pub struct RareHeartbeats {
    /// By a hash of the run's id: the run's interval in seconds, and when the run last declared it.
    by_run: BTreeMap<u64, Dated<u32>>,
}

fn hash(run_id: Option<&str>) -> u64 {
    XxHash64::oneshot(0, run_id.unwrap_or_default().as_bytes())
}

fn interval_in(fact: &Fact<'_>) -> Option<u32> {
    fact.attributes.filter(|attributes| attributes.contains("\"heartbeat_seconds\""))?;
    let seconds: f64 = fact.payload()?.get("heartbeat_seconds")?.text().parse().ok()?;
    Some(seconds.ceil() as u32)
}

impl RareHeartbeats {
    /// Records the interval that a start or a heartbeat declares.
    pub(crate) fn add(&mut self, fact: &Fact<'_>) {
        let Some(value) = interval_in(fact).filter(|seconds| *seconds > USUAL_SECONDS) else { return };
        let given = Dated { at: fact.at, value };
        let known = self.by_run.entry(hash(fact.run_id)).or_insert(given.clone());
        *known = given.max(known.clone());
        if self.by_run.len() > RUNS_KEPT
            && let Some((&oldest, _)) = self.oldest()
        {
            self.by_run.remove(&oldest);
        }
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.by_run.is_empty()
    }

    fn oldest(&self) -> Option<(&u64, &Dated<u32>)> {
        self.by_run.iter().min_by_key(|(_, given)| given.at)
    }

    /// The run's interval, if it is a long one. A run whose entry was evicted gets the interval of the oldest entry.
    pub(crate) fn interval_of(&self, run: &Run) -> Option<Duration> {
        let crowded_out = || {
            let (_, oldest) = self.oldest().filter(|_| self.by_run.len() == RUNS_KEPT)?;
            (run.last_seen_at <= oldest.at).then_some(oldest)
        };
        let given = self.by_run.get(&hash(run.run_id.as_deref())).or_else(crowded_out)?;
        (given.at >= run.first_event_at).then(|| Duration::from_secs(given.value.into()))
    }
}
