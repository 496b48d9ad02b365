//! Runs that have gone silent. No I/O.

use std::time::Duration;

use runlog_core::time::{HOUR, Timestamp};

use super::baselines::Baseline;
use super::signal::{Signal, SignalKind};
use crate::declared::Declared;
use crate::health::summary::Summary;
use crate::model::run::Run;

/// The silence after which a run is a zombie, if it sends no heartbeats and its resource has no completed run.
const SILENT_WITHOUT_HISTORY: Duration = Duration::from_hours(12);

/// The zombie signal for an open run, if it has been silent for too long.
pub(crate) fn signal(
    run: &Run,
    summary: &Summary,
    declared: &Declared<'_>,
    baseline: Option<&Baseline>,
    now: Timestamp,
) -> Option<Signal> {
    let sends_heartbeats = summary.obeys_pauses() || summary.last_heartbeat_at >= Some(run.started_at?);
    let silent_for = match (declared.zombie_after, baseline.and_then(Baseline::longest_run)) {
        (Some(limit), _) => limit,
        _ if sends_heartbeats => HOUR,
        _ if run.context().is_stream => return None,
        // Without heartbeats silence proves nothing, so the run gets all the time that the settings allow it.
        (None, longest) => longest
            .map_or(SILENT_WITHOUT_HISTORY, |longest| (2 * longest).max(HOUR))
            .max(declared.max_runtime.unwrap_or_default()),
    };
    if silent_for.is_zero() {
        return None;
    }
    // Whatever the settings say, a run is not dead before it has missed a heartbeat of its own.
    let silent_for = silent_for.max(2 * summary.rare_heartbeats.interval_of(run).unwrap_or_default());
    let at = run.last_seen_at + silent_for;
    (run.started_at.is_some() && at <= now)
        .then(|| Signal { kind: SignalKind::Zombie { run_id: run.run_id.clone(), silent_for }, at })
}
