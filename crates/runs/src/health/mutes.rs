//! When a resource or an incident is muted. The latest `resource.muted` holds every period that had not ended by then.
//! No I/O.

use std::ops::Range;

use itertools::Itertools;
use runlog_core::event::Event;
use runlog_core::json::Value;
use runlog_core::time::{self, Timestamp};
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::latest::Dated;
use crate::facts::notice::Notice;

pub(crate) const MAX_PERIODS: usize = 100;

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct Mutes {
    /// The start and the end of each, in order.
    periods: Vec<(Timestamp, Timestamp)>,
}

impl Mutes {
    /// The first period is in the attributes `since` and `until`, and the others in `later`.
    pub(super) fn of(notice: &Notice<'_>) -> Self {
        let period = |object: Value<'_>| {
            let time = |key| time::parse(&object.get(key)?.text(), None).ok();
            Some((time("since").unwrap_or(notice.at), time("until")?))
        };
        let first = notice.attributes.and_then(|text| Value::parse(text).ok());
        let later = notice.attribute("later").map(Value::items).unwrap_or_default();
        Self { periods: first.into_iter().chain(later).take(MAX_PERIODS).filter_map(period).collect() }
    }

    /// Joins the periods that overlap.
    pub(crate) fn new(periods: impl IntoIterator<Item = Range<Timestamp>>) -> Self {
        let in_order = periods.into_iter().map(|period| (period.start, period.end)).sorted();
        let join = |a: (Timestamp, Timestamp), b: (Timestamp, Timestamp)| {
            if b.0 <= a.1 { Ok((a.0, a.1.max(b.1))) } else { Err((a, b)) }
        };
        Self { periods: in_order.coalesce(join).collect() }
    }

    pub(crate) fn periods(&self) -> impl DoubleEndedIterator<Item = Range<Timestamp>> {
        self.periods.iter().map(|(start, end)| *start..*end)
    }

    pub(crate) fn event(&self, at: Timestamp) -> Event {
        let (first, later) = self.periods.split_first().expect("a mute has a period");
        let as_json =
            |(since, until): &(Timestamp, Timestamp)| json!({"since": since.rfc3339(), "until": until.rfc3339()});
        Event::at(at, "resource.muted")
            .attribute("since", first.0.rfc3339())
            .attribute("until", first.1.rfc3339())
            .or_attribute("later", (!later.is_empty()).then(|| later.iter().map(as_json).collect_vec()))
    }
}

impl Dated<Mutes> {
    /// The period in force. One that was not planned ahead has begun, even by a clock that is behind.
    pub(crate) fn in_force(&self, now: Timestamp) -> Option<Range<Timestamp>> {
        self.value.periods().find(|period| period.start <= now.max(self.at) && now < period.end)
    }
}
