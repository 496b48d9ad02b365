//! Resources whose trouble can no longer be put right, or that will not run again. No I/O.

use std::collections::HashMap;

use runlog_core::time::{Timestamp, WEEK};

use super::signal::{Signal, SignalKind};
use crate::declared::Declared;
use crate::facts::key::ResourceKey;
use crate::health::relations;
use crate::health::summary::SortedSummaries;

/// The signal that retires a resource, if it is due. `removed` has the nodes that their projects no longer have.
pub(crate) fn signal(
    key: &ResourceKey,
    summaries: &SortedSummaries,
    declared: &Declared<'_>,
    removed: &HashMap<ResourceKey, Timestamp>,
    now: Timestamp,
) -> Option<Signal> {
    let summary = &summaries[key];
    let began = summary.last_began_at()?;
    let retired = |reason, at| (began < at).then_some(Signal { kind: SignalKind::Retired { reason }, at });
    let follows_production = key.environment.is_some() && summary.latest.description.is_none();
    if let Some(&at) = if follows_production { removed.get(&key.in_production()) } else { removed.get(key) } {
        return retired("no longer in its project's manifest", at);
    }
    if let Some(description) = relations::description(key, summaries) {
        return retired("its project's manifest no longer runs it", description.at)
            .filter(|_| description.value.never_runs);
    }

    let is_expected = declared.due.is_some() || declared.ready_by.is_some() || summary.stale().is_some();
    let is_in_trouble = summary.is_failing() || summary.blocked().is_some() || summary.stuck().is_some();
    let at = summary.last_run_at()? + WEEK;
    let is_abandoned =
        at <= now && is_in_trouble && !is_expected && summary.runs.has_run_once() && !summary.is_running();
    retired("it ran only once, a week ago", at).filter(|_| is_abandoned)
}
