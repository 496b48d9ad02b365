//! Runs that are still going long after they should have ended, whatever signs of life they give. No I/O.

use std::time::Duration;

use runlog_core::text::lasting;
use runlog_core::time::Timestamp;

use super::baselines::Baseline;
use super::lengths::{Lengths, limit_after};
use super::signal::{Signal, SignalKind};
use crate::declared::Declared;
use crate::facts::notice::NoticeKind;
use crate::health::summary::Summary;
use crate::model::run::Run;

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
            let longest =
                Duration::from_secs(lengths(summary, baseline?)?.longest_like(started_at, declared.zone()).as_secs());
            (limit_after(longest), Some(longest))
        }
    };
    let passed_at = Some(started_at + limit).filter(|at| *at <= now)?;
    let reason = longest.map_or("that is its max_runtime".to_owned(), |longest| {
        let has_longer = baseline.and_then(Baseline::longest_run) >= Some(limit);
        format!("its longest {} success took {}", if has_longer { "usual" } else { "recent" }, lasting(longest))
    });
    let message = format!("still running after {}; {reason}", lasting(limit));
    // The signal must sort after the one for an earlier run.
    let at = summary.last(NoticeKind::Stuck).map_or(passed_at, |last| passed_at.max(last.next()));
    Some(Signal { kind: SignalKind::Stuck { started_at, message }, at })
}

/// `None` until the resource has run often enough for its history to mean something.
fn lengths<'a>(summary: &Summary, baseline: &'a Baseline) -> Option<&'a Lengths> {
    let is_regular = baseline.seconds.is_some() || baseline.rhythm.is_some() || !summary.runs.steady_gaps().is_empty();
    baseline.lengths.as_ref().filter(|_| is_regular)
}
