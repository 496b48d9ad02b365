//! Time zones, as PostgreSQL names them and as it reads a clock that skips or repeats an hour.

use chrono::{DateTime, Offset, TimeZone as _};
use chrono_tz::{TZ_VARIANTS, Tz};
use runlog_core::text::excerpt;
use runlog_core::time::{MICROS_PER_DAY, MICROS_PER_SECOND};

use crate::error::{Result, SqlError};

/// Zone abbreviations, each with its fixed offset in minutes east of UTC.
const ABBREVIATIONS: [(&str, i32); 18] = [
    ("PST", -480),
    ("PDT", -420),
    ("MST", -420),
    ("MDT", -360),
    ("CST", -360),
    ("CDT", -300),
    ("EST", -300),
    ("EDT", -240),
    ("Z", 0),
    ("WET", 0),
    ("BST", 60),
    ("CET", 60),
    ("MET", 60),
    ("CEST", 120),
    ("EET", 120),
    ("EEST", 180),
    ("JST", 540),
    ("AEST", 600),
];

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum TimeZone {
    Named(Tz),
    MinutesEast(i32),
}

impl Default for TimeZone {
    fn default() -> Self {
        Self::UTC
    }
}

impl TimeZone {
    pub const UTC: Self = Self::Named(Tz::UTC);

    /// An IANA name in any case, or a POSIX offset such as `UTC+3` or `+03:00`, both of which are west of Greenwich.
    pub fn parse(name: &str) -> Result<Self> {
        let named =
            TZ_VARIANTS.iter().find(|zone| zone.name().eq_ignore_ascii_case(name)).map(|zone| Self::Named(*zone));
        named.or_else(|| Self::abbreviated(name)).or_else(|| Self::posix(name)).ok_or_else(|| {
            SqlError::query(format!("time zone {} is not recognised", excerpt(name)))
                .with_hint("use a name such as Europe/Paris")
                .with_state("22023")
        })
    }

    /// Like [`Self::parse`], for `AT TIME ZONE`: prefers the abbreviation `CET` to the name, and refuses a bare offset.
    pub(super) fn parse_in_query(name: &str) -> Result<Self> {
        if let Some(minutes) = minutes_in(name.trim()).filter(|minutes| *minutes != 0) {
            let message =
                format!("PostgreSQL and other warehouses put the zone '{name}' on opposite sides of Greenwich");
            let east = Self::MinutesEast(minutes).label();
            let hint = format!(
                "write AT TIME ZONE INTERVAL '{east}' for clocks that show UTC{east}, or a name such as 'Asia/Tokyo'"
            );
            return Err(SqlError::query(message).with_hint(hint).with_state("0A000"));
        }
        Self::abbreviated(name).map_or_else(|| Self::parse(name), Ok)
    }

    fn abbreviated(name: &str) -> Option<Self> {
        let (_, minutes) = ABBREVIATIONS.iter().find(|(known, _)| known.eq_ignore_ascii_case(name))?;
        Some(Self::MinutesEast(*minutes))
    }

    fn posix(name: &str) -> Option<Self> {
        let offset = match name.strip_prefix('<') {
            Some(quoted) => quoted.split_once('>')?.1,
            None => name.trim_start_matches(|letter: char| letter.is_ascii_alphabetic()),
        };
        minutes_in(offset).map(|west| Self::MinutesEast(-west))
    }

    /// A name that [`Self::parse`] and [`Self::parse_in_query`] both read as this zone.
    pub fn name(self) -> String {
        match self {
            Self::Named(Tz::CET | Tz::MET) => Tz::Europe__Brussels.name().to_owned(),
            Self::Named(Tz::EET) => Tz::Europe__Athens.name().to_owned(),
            Self::Named(Tz::WET) => Tz::Europe__Lisbon.name().to_owned(),
            Self::Named(zone) => zone.name().to_owned(),
            Self::MinutesEast(minutes) => format!("<{}>{}", offset_text(minutes * 60), offset_text(-minutes * 60)),
        }
    }

    /// The zone's name in an Arrow type.
    pub(super) fn label(self) -> String {
        match self {
            Self::Named(zone) => zone.name().to_owned(),
            Self::MinutesEast(minutes) => {
                format!("{}{:02}:{:02}", if minutes < 0 { '-' } else { '+' }, minutes.abs() / 60, minutes.abs() % 60)
            }
        }
    }

    pub(super) fn seconds_east_at(self, instant: i64) -> i32 {
        match (self, DateTime::from_timestamp_micros(instant)) {
            (Self::Named(zone), Some(time)) => zone.offset_from_utc_datetime(&time.naive_utc()).fix().local_minus_utc(),
            (Self::Named(_), None) => 0,
            (Self::MinutesEast(minutes), _) => minutes * 60,
        }
    }

    /// What the zone's clocks show at an instant. Both are microseconds since 1970.
    pub(super) fn local(self, instant: i64) -> i64 {
        instant.saturating_add(i64::from(self.seconds_east_at(instant)) * MICROS_PER_SECOND)
    }

    /// The instant at which the zone's clocks show `local`. A repeated time gives the later instant, and a skipped time
    /// uses the offset from before the change.
    pub(super) fn instant(self, local: i64) -> i64 {
        let by_offset_at = |time| local.saturating_sub(i64::from(self.seconds_east_at(time)) * MICROS_PER_SECOND);
        let by_new_clock = by_offset_at(local.saturating_add(MICROS_PER_DAY));
        if self.local(by_new_clock) == local {
            by_new_clock
        } else {
            by_offset_at(local.saturating_sub(MICROS_PER_DAY))
        }
    }
}

/// Parses an offset such as `+9`, `-03:30` or `5`, as minutes.
pub(super) fn minutes_in(offset: &str) -> Option<i32> {
    let digits = offset.strip_prefix(['+', '-']).unwrap_or(offset);
    let (hours, minutes) = digits.split_once(':').unwrap_or((digits, "0"));
    let (hours, minutes) = (hours.parse::<u8>().ok()?, minutes.parse::<u8>().ok()?);
    let total = i32::from(hours) * 60 + i32::from(minutes);
    (hours < 24 && minutes < 60).then_some(if offset.starts_with('-') { -total } else { total })
}

/// Formats an offset, as in `+09`, `+05:30` or `-04:56:02`.
pub(super) fn offset_text(seconds: i32) -> String {
    let (sign, seconds) = (if seconds < 0 { '-' } else { '+' }, seconds.abs());
    let text = format!("{sign}{:02}:{:02}:{:02}", seconds / 3600, seconds / 60 % 60, seconds % 60);
    text.trim_end_matches(":00").to_owned()
}
