//! Cron schedules, and the local clocks that jobs follow.

use std::num::NonZeroUsize;
use std::time::Duration;

use chrono::{NaiveDate, Offset, TimeZone};
use chrono_tz::Tz;
use croner::Cron;
use croner::parser::{CronParser, FixedTimeRule, Seconds, Year};
use itertools::Itertools;
use runlog_core::time::{DAY, MICROS_PER_SECOND, Timestamp};

use crate::facts::details::Timetable;

/// The lowest and highest minute, hour, day, month and weekday.
const FIELD_BOUNDS: [(u8, u8); 5] = [(0, 59), (0, 23), (1, 31), (1, 12), (0, 6)];

const WEEKDAYS: [&str; 7] = ["sun", "mon", "tue", "wed", "thu", "fri", "sat"];

/// A cron schedule of five fields, as in a crontab.
#[derive(Debug, Clone)]
pub struct Schedule {
    text: String,
    cron: Cron,
}

impl Schedule {
    pub fn parse(text: &str) -> Result<Self, String> {
        let spelled_out = if text.trim().eq_ignore_ascii_case("@quarterly") { "0 0 1 */3 *" } else { text };
        let mut fields: Vec<String> = spelled_out.split_whitespace().map(str::to_owned).collect();
        for (field, bounds) in fields.iter_mut().zip(FIELD_BOUNDS) {
            *field = field.split(',').map(|item| unwrapped(item, bounds).unwrap_or(item.to_owned())).join(",");
        }
        // In cron a day must match both day fields if either begins with `*`, as `*/2` does, and otherwise only one.
        let needs_both_days = [2, 4].iter().any(|at| fields.get(*at).is_some_and(|field| field.starts_with('*')));
        let parser = CronParser::builder().seconds(Seconds::Disallowed).year(Year::Disallowed);
        let parser = parser.sloppy_ranges(true).dom_and_dow(needs_both_days);
        // As cron does, this runs a job of fixed hours once when the clocks repeat or skip its hour.
        let cron = parser.fixed_time_rule(FixedTimeRule::NoWildcard).build().parse(&fields.join(" "));
        let schedule = Self {
            text: text.to_owned(),
            cron: cron.map_err(|cause| format!("schedule {text:?} is not cron: {cause}"))?,
        };
        match schedule.next_after(Timestamp::default(), Zone::UTC) {
            Some(_) => Ok(schedule),
            None => Err(format!("schedule {text:?} never comes due")),
        }
    }

    pub(crate) fn text(&self) -> &str {
        &self.text
    }

    pub(crate) fn next_after(&self, time: Timestamp, zone: Zone) -> Option<Timestamp> {
        let local = time.to_datetime().with_timezone(&zone.rules);
        Some(self.cron.find_next_occurrence(&local, false).ok()?.to_utc().into())
    }

    pub fn last_by(&self, time: Timestamp, zone: Zone) -> Option<Timestamp> {
        let local = time.to_datetime().with_timezone(&zone.rules);
        Some(self.cron.find_previous_occurrence(&local, true).ok()?.to_utc().into())
    }
}

/// Lists the values of a range that wraps around, such as the hours `22-2` or `22-4/2`. `None` for any other item.
fn unwrapped(item: &str, (lowest, highest): (u8, u8)) -> Option<String> {
    let (range, step) = item.split_once('/').unwrap_or((item, "1"));
    let (first, last) = range.split_once('-')?;
    let number = |text: &str| {
        let is_named = |name: &&str| lowest == 0 && highest == 6 && text.eq_ignore_ascii_case(name);
        text.parse().ok().or_else(|| Some(WEEKDAYS.iter().position(is_named)? as u8))
    };
    let (first, last, step): (u8, u8, NonZeroUsize) = (number(first)?, number(last)?, step.parse().ok()?);
    let wraps = lowest <= last && last < first && first <= highest;
    wraps.then(|| (first..=highest).chain(lowest..=last).step_by(step.get()).join(","))
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Zone {
    rules: Tz,
}

impl Zone {
    pub const UTC: Self = Self { rules: Tz::UTC };

    pub(crate) fn parse(name: &str) -> Result<Self, String> {
        let unknown = |_| format!("time_zone {name:?} is not a name such as Europe/Berlin");
        Ok(Self { rules: name.trim().parse().map_err(unknown)? })
    }

    pub(crate) fn name(self) -> &'static str {
        self.rules.name()
    }

    fn offset_micros(self, time: Timestamp) -> i64 {
        let offset = self.rules.offset_from_utc_datetime(&time.to_datetime().naive_utc());
        i64::from(offset.fix().local_minus_utc()) * MICROS_PER_SECOND
    }

    /// The instant at which a clock in UTC shows what this zone's clocks show at `time`.
    pub(crate) fn wall_time(self, time: Timestamp) -> Timestamp {
        Timestamp::from_micros(time.micros().saturating_add(self.offset_micros(time)))
    }

    /// The inverse of [`Self::wall_time`]. In an hour that is repeated or skipped, it gives the later of the two
    /// instants.
    pub(crate) fn instant_of(self, wall: Timestamp) -> Timestamp {
        let by_offset_at = |time| Timestamp::from_micros(wall.micros().saturating_sub(self.offset_micros(time)));
        let readings = [by_offset_at(wall - DAY), by_offset_at(wall + DAY)];
        let exact = readings.into_iter().filter(|time| self.wall_time(*time) == wall).max();
        exact.unwrap_or(readings[0].max(readings[1]))
    }

    pub fn date(self, time: Timestamp) -> NaiveDate {
        self.wall_time(time).day().date()
    }

    /// Formats a time in this zone, such as "Tue 3 Mar 06:00 CET".
    pub fn spell(self, time: Timestamp) -> String {
        time.to_datetime().with_timezone(&self.rules).format("%a %-d %b %H:%M %Z").to_string()
    }
}

/// Whether summer time began or ended in North America, Europe or Australia within this long before `time`.
pub(crate) fn clocks_changed(time: Timestamp, within: Duration) -> bool {
    [Tz::America__New_York, Tz::Europe__London, Tz::Australia__Sydney]
        .map(|rules| Zone { rules })
        .iter()
        .any(|zone| zone.offset_micros(time - within) != zone.offset_micros(time))
}

impl Timetable {
    /// `None` if the timetable has no set times, or any part of it cannot be read.
    pub fn next_after(&self, after: Timestamp) -> Option<Timestamp> {
        match self {
            Self::Cron { expressions, time_zone } => {
                let zone = time_zone.as_deref().map_or(Ok(Zone::UTC), Zone::parse).ok()?;
                let next = |text: &String| Schedule::parse(text).ok()?.next_after(after, zone);
                expressions.iter().map(next).min()?
            }
            Self::Every { seconds } => Some(after + Duration::from_secs(*seconds)),
            Self::Other | Self::Off => None,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(text: &str) -> Timestamp {
        runlog_core::time::parse(text, None).unwrap()
    }

    #[test]
    fn a_schedule_follows_its_zone_across_both_clock_changes() {
        let berlin = Zone::parse("Europe/Berlin").unwrap();
        for (cron, after, expected) in [
            ("0 6 * * *", "2026-03-28T05:00:00Z", "2026-03-29T04:00:00Z"),
            ("0 6 * * *", "2026-10-24T04:00:00Z", "2026-10-25T05:00:00Z"),
            // Half past two is skipped in March, and comes twice in October.
            ("30 2 * * *", "2026-03-28T01:30:00Z", "2026-03-29T01:00:00Z"),
            ("30 2 * * *", "2026-10-25T00:30:00Z", "2026-10-26T01:30:00Z"),
            ("30 * * * *", "2026-10-25T00:30:00Z", "2026-10-25T01:30:00Z"),
            ("0 6 * * 1-5", "2026-03-06T05:00:00.5Z", "2026-03-09T05:00:00Z"),
            ("@daily", "2026-03-06T05:00:00Z", "2026-03-06T23:00:00Z"),
        ] {
            assert_eq!(Schedule::parse(cron).unwrap().next_after(at(after), berlin), Some(at(expected)), "{cron}");
        }
    }

    #[test]
    fn a_schedule_takes_the_forms_of_cron_airflow_and_kubernetes() {
        // 2 March 2026 is a Monday.
        for (cron, after, expected) in [
            ("5/15 * * * *", "2026-03-02T00:06:00Z", "2026-03-02T00:20:00Z"),
            ("0 0/2 * * *", "2026-03-02T00:06:00Z", "2026-03-02T02:00:00Z"),
            ("0 22-2 * * *", "2026-03-02T00:06:00Z", "2026-03-02T01:00:00Z"),
            ("0 22-2 * * *", "2026-03-02T02:06:00Z", "2026-03-02T22:00:00Z"),
            ("0 22-4/2 * * *", "2026-03-02T00:06:00Z", "2026-03-02T02:00:00Z"),
            ("0 0 * * 6-0", "2026-03-02T00:06:00Z", "2026-03-07T00:00:00Z"),
            ("0 0 * * 6-0", "2026-03-07T00:06:00Z", "2026-03-08T00:00:00Z"),
            ("0 0 * * FRI-MON", "2026-03-02T00:06:00Z", "2026-03-06T00:00:00Z"),
            ("@quarterly", "2026-01-01T00:06:00Z", "2026-04-01T00:00:00Z"),
            ("0 0 */2 * 1", "2026-03-02T00:06:00Z", "2026-03-09T00:00:00Z"),
            ("0 0 */2 * 1", "2026-03-09T00:06:00Z", "2026-03-23T00:00:00Z"),
            ("0 0 5 * 1", "2026-03-02T00:06:00Z", "2026-03-05T00:00:00Z"),
        ] {
            assert_eq!(Schedule::parse(cron).unwrap().next_after(at(after), Zone::UTC), Some(at(expected)), "{cron}");
        }
        assert!(Schedule::parse("0 25-2 * * *").is_err());
    }

    #[test]
    fn the_wall_clock_leads_back_to_the_instant() {
        let berlin = Zone::parse("Europe/Berlin").unwrap();
        for (wall, expected) in [
            ("2026-03-29T01:30:00Z", "2026-03-29T00:30:00Z"),
            ("2026-03-29T02:30:00Z", "2026-03-29T01:30:00Z"),
            ("2026-03-29T06:00:00Z", "2026-03-29T04:00:00Z"),
            ("2026-10-25T02:30:00Z", "2026-10-25T01:30:00Z"),
        ] {
            assert_eq!(berlin.instant_of(at(wall)), at(expected), "{wall}");
        }
    }
}
