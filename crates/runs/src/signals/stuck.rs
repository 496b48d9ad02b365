//! Runs that are still going long after they should have ended, whatever signs of life they give. No I/O.

use std::time::Duration;

use runlog_core::text::lasting;
use runlog_core::time::{HOUR, Timestamp};

use super::baselines::Baseline;
use super::signal::{Signal, SignalKind};
use crate::declared::Declared;
use crate::facts::notice::NoticeKind;
use crate::health::summary::Summary;
use crate::model::run::Run;

/// Without `max_runtime`, a run is stuck after this many times the longest recent success, and at least
/// [`LEAST_MARGIN`] more than it.
const TIMES_LONGEST: u32 = 3;
const LEAST_MARGIN: Duration = HOUR;

/// The stuck signal for an open run, if it is past its limit. The caller checks that the resource is not stuck already.
pub(crate) fn signal(
    run: &Run,
    summary: &Summary,
    declared: &Declared<'_>,
    baseline: Option<&Baseline>,
    now: Timestamp,
) -> Option<Signal> {
    let started_at = run.started_at.filter(|_| !run.context().is_stream && run.counts())?;
    let (limit, longest) = match declared.max_runtime {
        Some(Duration::ZERO) => return None,
        Some(limit) => (limit, None),
        None => {
            let longest = longest_success(summary, baseline?)?;
            ((TIMES_LONGEST * longest).max(longest + LEAST_MARGIN), Some(longest))
        }
    };
    let passed_at = Some(started_at + limit).filter(|at| *at <= now)?;
    let reason = longest.map_or("that is its max_runtime".to_owned(), |longest| {
        format!("its longest recent success took {}", lasting(longest))
    });
    let message = format!("still running after {}; {reason}", lasting(limit));
    // The signal must sort after the one for an earlier run.
    let at = summary.last(NoticeKind::Stuck).map_or(passed_at, |last| passed_at.max(last.next()));
    Some(Signal { kind: SignalKind::Stuck { started_at, message }, at })
}

/// In whole seconds. `None` until the resource has run often enough for its history to mean something.
fn longest_success(summary: &Summary, baseline: &Baseline) -> Option<Duration> {
    let is_regular = baseline.seconds.is_some() || baseline.rhythm.is_some() || !summary.runs.steady_gaps().is_empty();
    baseline.longest_run.filter(|_| is_regular).map(|longest| Duration::from_secs(longest.as_secs()))
}
