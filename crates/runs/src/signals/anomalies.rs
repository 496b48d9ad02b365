//! Anomalies: completed runs whose row count or duration is far from usual. One signal is raised when a series of them
//! begins, and one when it ends. No I/O.

use super::baselines::Baseline;
use super::monthly;
use super::signal::{Measure, Signal, SignalKind};
use super::stale::may_shift;
use super::usual::Judgement;
use crate::declared::Declared;
use crate::facts::notice::NoticeKind;
use crate::health::summary::Summary;
use crate::storage::samples::Sample;

/// The anomaly signals that `runs` call for in one measure. `runs` must be sorted by end time.
/// `earlier` are the runs of the last months, as far as they have been read.
pub(crate) fn find(
    measure: Measure,
    runs: &[Sample],
    earlier: &[Sample],
    summary: &Summary,
    declared: &Declared<'_>,
    baseline: Option<&Baseline>,
) -> Vec<Signal> {
    let (usual, notices) = match measure {
        Measure::Rows => (baseline.and_then(|it| it.rows.as_ref()), [NoticeKind::OddVolume, NoticeKind::UsualVolume]),
        Measure::Seconds => {
            (baseline.and_then(|it| it.seconds.as_ref()), [NoticeKind::OddDuration, NoticeKind::UsualDuration])
        }
    };
    let [odd_at, usual_at] = notices.map(|kind| summary.last(kind));
    let (mut is_odd, mut judged_until, mut signals) = (odd_at > usual_at, odd_at.max(usual_at), Vec::new());
    for run in runs.iter().filter(|run| run.is_completed && !declared.is_holiday(run.started_at)) {
        if Some(run.ended_at) <= judged_until {
            continue;
        }
        let (value, began) = (measure.of(run), declared.zone().wall_time(run.started_at));
        let judgement = match (usual, value) {
            (Some(usual), Some(value)) if declared.anomalies => {
                usual.judge(began, value, may_shift(declared, run.started_at))
            }
            (Some(_), None) if declared.anomalies => Judgement::Unsure,
            _ => Judgement::Usual,
        };
        let recurs =
            |value| monthly::recurs(measure, value, declared.zone().date(run.started_at), earlier, declared.zone());
        let kind = match (judgement, value) {
            (Judgement::Odd { .. }, Some(value)) if recurs(value) => continue,
            (Judgement::Odd { low, high, is_of_hour }, Some(value))
                if !is_odd && matters(measure, value, low, high) =>
            {
                let when = match is_of_hour {
                    true => format!("{} {}", began.to_datetime().format("%As at %H:00"), declared.zone().name()),
                    false => "its runs".to_owned(),
                };
                SignalKind::Odd { measure, value, low, high, when }
            }
            (Judgement::Usual, _) if is_odd => SignalKind::UsualAgain { measure },
            _ => continue,
        };
        (is_odd, judged_until) = (!is_odd, Some(run.ended_at));
        signals.push(Signal { kind, at: run.ended_at });
    }
    signals
}

/// Whether the absolute difference is large enough to report, since small numbers double by chance.
fn matters(measure: Measure, value: f64, low: f64, high: f64) -> bool {
    let middle = low.midpoint(high);
    match measure {
        Measure::Rows if value < middle => middle - value >= 20.0,
        Measure::Rows => value - middle >= 100.0,
        Measure::Seconds => (value - middle).abs() >= 60.0,
    }
}
