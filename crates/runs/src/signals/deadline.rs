//! Deadlines that have passed without a success of their own. No I/O.

use std::time::Duration;

use runlog_core::event::Resource;
use runlog_core::time::Timestamp;

use super::signal::{Signal, SignalKind};
use crate::declared::Declared;
use crate::facts::notice::NoticeKind;
use crate::health::summary::Summary;

/// The latest deadline, which has been missed, and the two before it.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Missed {
    pub deadline: Timestamp,
    pub previous: Timestamp,
    pub before_previous: Timestamp,
}

/// The latest deadline, if it was missed and has no signal yet. None counts that is before the store's first event.
pub(crate) fn missed(
    summary: &Summary,
    declared: &Declared<'_>,
    first_event_at: Timestamp,
    now: Timestamp,
) -> Option<Missed> {
    let (schedule, zone) = (declared.ready_by?, declared.zone());
    let earlier = |time: &Timestamp| schedule.last_by(*time - Duration::from_secs(1), zone);
    let mut deadlines =
        std::iter::successors(schedule.last_by(now, zone), earlier).filter(|time| !declared.is_holiday(*time));
    let deadline = deadlines.next()?;
    let reported = summary.latest.late.as_ref().map(|late| late.value.deadline);
    if deadline < first_event_at
        || reported >= Some(deadline)
        || summary.counts_from(NoticeKind::Resumed) > Some(deadline)
    {
        return None;
    }
    let (previous, before_previous) = (deadlines.next()?, deadlines.next()?);

    let mut successes = summary.recent_results().successes;
    successes.extend(summary.last_success_at());
    successes.dedup();
    let (before, since) = successes.split_at(successes.partition_point(|at| *at <= previous));
    let was_missed = reported == Some(previous) || before.last().is_some_and(|at| *at <= before_previous);
    // The first success after a missed deadline may make up for that one, or be the next run at its usual time.
    let is_late = |success: Timestamp| {
        let leads = before.iter().filter_map(|at| Some(schedule.next_after(*at, zone)?.since(*at)));
        let quarter = deadline.since(previous) / 4;
        deadline.since(success) > leads.min().unwrap_or(quarter) + quarter
    };
    // A success since the deadline leaves nothing to report.
    let is_met = match since {
        [] => false,
        [only] => !(was_missed && is_late(*only)),
        _ => true,
    };
    (!is_met).then_some(Missed { deadline, previous, before_previous })
}

impl Missed {
    pub(crate) fn signal(self, summary: &Summary, declared: &Declared<'_>, waits_on: Option<Resource>) -> Signal {
        let (zone, last_success_at) = (declared.zone(), summary.last_success_at());
        let seen = last_success_at
            .map_or("it has never succeeded".to_owned(), |at| format!("its last success was on {}", zone.spell(at)));
        let message = format!("was not ready by {}; {seen}", zone.spell(self.deadline));
        Signal { kind: SignalKind::Late { last_success_at, waits_on, message }, at: self.deadline }
    }
}
