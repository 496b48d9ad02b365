//! Reading times as people and programs write them. The helpers count in microseconds since 1970.

use chrono::{Month, NaiveDate, NaiveTime, Weekday};

use super::{MICROS_PER_DAY, MICROS_PER_SECOND, Timestamp};

/// The supported times, from 1900 to 2261. Engines that count in nanoseconds can represent all of them.
pub(crate) const RANGE: std::ops::Range<i64> = -25_567 * MICROS_PER_DAY..106_651 * MICROS_PER_DAY;

/// Which number comes first in a date such as `03/04/2026`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
#[warn(missing_docs)]
pub enum DateOrder {
    /// Day, month, year.
    Dmy,
    /// Month, day, year.
    Mdy,
}

/// Why text is not a time.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum BadTime {
    Unreadable,
    OutOfRange,
    NotAnEpoch,
    Ambiguous { day_first: NaiveDate, month_first: NaiveDate },
}

impl std::fmt::Display for BadTime {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Unreadable => f.write_str("is not a time such as 2026-03-01T09:30:00Z"),
            Self::OutOfRange => f.write_str("is outside the years 1900 to 2261"),
            Self::NotAnEpoch => {
                f.write_str("is not epoch seconds, milliseconds, microseconds or nanoseconds after 1990")
            }
            Self::Ambiguous { day_first, month_first } => {
                write!(f, "could be {} or {}", day_first.format("%-d %B"), month_first.format("%-d %B"))
            }
        }
    }
}

/// Reads a time. No zone means UTC, and digits below a microsecond are dropped.
#[inline]
pub fn parse(text: &str, order: Option<DateOrder>) -> Result<Timestamp, BadTime> {
    let micros = match iso_utc(text.as_bytes()) {
        Some(micros) => micros,
        None => epoch(text.trim()).unwrap_or_else(|| date_and_time(text, order))?,
    };
    if RANGE.contains(&micros) { Ok(Timestamp::from_micros(micros)) } else { Err(BadTime::OutOfRange) }
}

/// The common case, `2026-03-01T09:30:00.123456Z`, without allocating.
#[inline]
fn iso_utc(bytes: &[u8]) -> Option<i64> {
    let (head, tail) = bytes.split_first_chunk::<19>()?;
    if [head[4], head[7], head[13], head[16]] != *b"--::" || !matches!(head[10], b'T' | b' ') {
        return None;
    }
    let field = |from: usize, to: usize| number(&head[from..to]);
    let date = NaiveDate::from_ymd_opt(field(0, 4)? as i32, field(5, 7)?, field(8, 10)?)?;
    let time = NaiveTime::from_hms_opt(field(11, 13)?, field(14, 16)?, field(17, 19)?)?;
    let micros = match tail.strip_suffix(b"Z").or_else(|| tail.strip_suffix(b"+00:00")).unwrap_or(tail) {
        [] => 0,
        [b'.', digits @ ..] => fraction(digits)?,
        _ => return None,
    };
    Some(date.and_time(time).and_utc().timestamp() * MICROS_PER_SECOND + micros)
}

#[inline(always)]
fn number(digits: &[u8]) -> Option<u32> {
    if digits.is_empty() || digits.len() > 9 {
        return None;
    }
    digits.iter().try_fold(0, |sum, digit| digit.is_ascii_digit().then(|| sum * 10 + u32::from(digit - b'0')))
}

/// Microseconds in the digits after a decimal point.
#[inline(always)]
fn fraction(digits: &[u8]) -> Option<i64> {
    let (kept, dropped) = digits.split_at(digits.len().min(6));
    let micros = number(kept)? * [1, 100_000, 10_000, 1_000, 100, 10, 1][kept.len()];
    dropped.iter().all(u8::is_ascii_digit).then_some(i64::from(micros))
}

/// Parses an epoch time, or returns `None` if the text is not a number. The unit is inferred from the magnitude.
/// Magnitudes between units are refused, so that a year, a spreadsheet's day number or `202603011200` does not become a
/// time in the 1970s.
fn epoch(text: &str) -> Option<Result<i64, BadTime>> {
    let (whole, decimals) = text.split_once('.').unwrap_or((text, "0"));
    let millionths = i128::from(fraction(decimals.as_bytes())?);
    let value = i128::from(whole.parse::<u64>().ok()?) * 1_000_000 + millionths;
    let since_1990 = i128::from(7_305 * MICROS_PER_DAY)..i128::from(RANGE.end);
    let micros =
        [1, 1_000, 1_000_000, 1_000_000_000].map(|unit| value / unit).into_iter().find(|t| since_1990.contains(t));
    match micros {
        None if text.len() == 8 => None,
        micros => Some(micros.map(|micros| micros as i64).ok_or(BadTime::NotAnEpoch)),
    }
}

/// Parses a date, optionally followed by a clock time and a zone.
fn date_and_time(text: &str, order: Option<DateOrder>) -> Result<i64, BadTime> {
    if text.len() > 80 {
        return Err(BadTime::Unreadable);
    }
    let text = without_zone_name(text.trim()).to_ascii_lowercase();
    let clock_start = text.find(':').map(|colon| text[..colon].trim_end_matches(|c: char| c.is_ascii_digit()).len());
    let (day, clock) = text.split_at(clock_start.unwrap_or(text.len()));
    let day = day.trim_end().trim_end_matches(" utc").trim_end_matches(" at");
    let day = day.strip_suffix('t').filter(|rest| rest.ends_with(|c: char| c.is_ascii_digit())).unwrap_or(day);
    let since_midnight = if clock.is_empty() { 0 } else { clock_and_zone(clock.trim()).ok_or(BadTime::Unreadable)? };
    Ok(calendar_date(day, order)?.and_time(NaiveTime::MIN).and_utc().timestamp_micros() + since_midnight)
}

/// Strips the zone name that Java puts after the offset, as in `10:00+02:00[Europe/Paris]`. Without an offset the name
/// stays, so that the time is refused rather than read as UTC.
fn without_zone_name(text: &str) -> &str {
    let has_offset = |time: &str| time.split_once(':').is_some_and(|(_, clock)| clock.contains(['+', '-', 'Z']));
    match text.split_once('[') {
        Some((time, name)) if name.ends_with(']') && has_offset(time) => time,
        _ => text,
    }
}

fn calendar_date(text: &str, order: Option<DateOrder>) -> Result<NaiveDate, BadTime> {
    let is_separator = |c: char| c.is_whitespace() || "-/.,".contains(c);
    let mut parts: Vec<&str> = text.split(is_separator).filter(|part| !part.is_empty()).collect();
    parts.retain(|part| part.parse::<Weekday>().is_err());
    if let [compact] = parts[..]
        && compact.len() == 8
        && compact.is_ascii()
    {
        parts = vec![&compact[..4], &compact[4..6], &compact[6..]];
    }
    let named =
        |part: &str| if part == "sept" { Some(9) } else { part.parse::<Month>().ok().map(|m| m.number_from_month()) };
    let build = |year: &str, month: &str, day: &str| {
        let day = ["st", "nd", "rd", "th"].iter().find_map(|ending| day.strip_suffix(ending)).unwrap_or(day);
        // A two-digit year is a guess unless the order was stated.
        let century = match year.len() {
            4 => 0,
            2 if order.is_some() => 2000,
            _ => return None,
        };
        let month = named(month).or_else(|| number(month.as_bytes()))?;
        NaiveDate::from_ymd_opt((century + number(year.as_bytes())?) as i32, month, number(day.as_bytes())?)
    };
    let [first, second, third] = parts[..] else { return Err(BadTime::Unreadable) };
    let date = if first.len() == 4 && first.bytes().all(|byte| byte.is_ascii_digit()) {
        build(first, second, third)
    } else if named(first).is_some() {
        build(third, first, second)
    } else if named(second).is_some() {
        build(third, second, first)
    } else {
        match (order, build(third, second, first), build(third, first, second)) {
            (Some(DateOrder::Dmy), date, _) | (Some(DateOrder::Mdy), _, date) => date,
            (None, Some(day_first), Some(month_first)) if day_first != month_first => {
                return Err(BadTime::Ambiguous { day_first, month_first });
            }
            (None, day_first, month_first) => day_first.or(month_first),
        }
    };
    date.ok_or(BadTime::Unreadable)
}

/// Microseconds from the date's UTC midnight, for text such as `6:12:13.5 pm +02`.
fn clock_and_zone(text: &str) -> Option<i64> {
    let (clock, rest) =
        text.split_at(text.find(|c: char| !c.is_ascii_digit() && !":.,".contains(c)).unwrap_or(text.len()));
    let (clock, decimals) = clock.split_once(['.', ',']).map_or((clock, None), |(clock, digits)| (clock, Some(digits)));
    let fields: Vec<u32> = clock.split(':').map(|field| number(field.as_bytes())).collect::<Option<_>>()?;
    let (mut hour, minute, second) = match (&fields[..], decimals) {
        (&[hour, minute], None) => (hour, minute, 0),
        (&[hour, minute, second], _) => (hour, minute, second),
        _ => return None,
    };
    let mut zone = rest.trim_start();
    for (half, offset) in [("am", 0), ("pm", 12)] {
        if let Some(after) = zone.strip_prefix(half) {
            hour = (1..=12).contains(&hour).then_some(hour % 12 + offset)?;
            zone = after.trim_start();
            break;
        }
    }
    if hour > 23 || minute > 59 || second > 60 {
        return None;
    }
    let seconds = i64::from(hour * 3600 + minute * 60 + second) - zone_offset(zone)?;
    Some(seconds * MICROS_PER_SECOND + decimals.map_or(Some(0), |digits| fraction(digits.as_bytes()))?)
}

/// Seconds east of UTC. Abbreviations such as CST or IST name several zones, so they are not read.
fn zone_offset(zone: &str) -> Option<i64> {
    let zone = zone.trim_end_matches("utc").trim_start_matches("utc").trim_start_matches("gmt").trim();
    if matches!(zone, "" | "z") {
        return Some(0);
    }
    let (sign, digits) =
        zone.strip_prefix('+').map(|rest| (1, rest)).or_else(|| Some((-1, zone.strip_prefix('-')?)))?;
    let (hours, minutes) = match digits.split_once(':') {
        Some(parts) => parts,
        None if digits.len() == 4 => digits.split_at_checked(2)?,
        None => (digits, "0"),
    };
    let (hours, minutes) = (number(hours.as_bytes())?, number(minutes.as_bytes())?);
    (hours < 24 && minutes < 60).then(|| sign * i64::from(hours * 3600 + minutes * 60))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn rfc3339(time: Timestamp) -> String {
        time.rfc3339()
    }

    #[test]
    fn times_are_read_as_people_write_them() {
        for (text, expected) in [
            ("2026-03-01T00:30:00.123456789+02:00", "2026-02-28T22:30:00.123456Z"),
            ("2022-09-01 6:12:13", "2022-09-01T06:12:13Z"),
            ("2022-09-01 06:12:13 UTC", "2022-09-01T06:12:13Z"),
            ("2022-09-01 06:12:13+0200", "2022-09-01T04:12:13Z"),
            ("2022-09-01 06:12:13,5 +02", "2022-09-01T04:12:13.500Z"),
            ("2022-09-01 06:12:13 +0000 UTC", "2022-09-01T06:12:13Z"),
            (" 2022-09-01 ", "2022-09-01T00:00:00Z"),
            ("20220901", "2022-09-01T00:00:00Z"),
            ("2022/9/1 23:59", "2022-09-01T23:59:00Z"),
            ("1 September 2022", "2022-09-01T00:00:00Z"),
            ("01-Sep-2022 12:05 AM", "2022-09-01T00:05:00Z"),
            ("August 3rd, 2022 at 1:05 pm", "2022-08-03T13:05:00Z"),
            ("Thu, 01 Sep 2022 06:12:13 GMT", "2022-09-01T06:12:13Z"),
            ("25/12/2026", "2026-12-25T00:00:00Z"),
            ("12/25/2026", "2026-12-25T00:00:00Z"),
            ("1772325000", "2026-03-01T00:30:00Z"),
            ("1772325000.1234569", "2026-03-01T00:30:00.123456Z"),
            ("1772325000123", "2026-03-01T00:30:00.123Z"),
            ("1772325000123456", "2026-03-01T00:30:00.123456Z"),
            ("1772325000123456789", "2026-03-01T00:30:00.123456Z"),
            ("1969-12-31T23:59:59.999999Z", "1969-12-31T23:59:59.999999Z"),
        ] {
            assert_eq!(parse(text, None).map(rfc3339).as_deref(), Ok(expected), "{text}");
        }
    }

    #[test]
    fn guesses_are_refused() {
        for text in [
            "",
            "0",
            "2026",
            "46082.5",
            "202603011200",
            "2026-02-30",
            "2026-03-01 25:00",
            "1/2/26",
            "2026-03-01 9:00 CST",
            "9999-01-01",
        ] {
            assert!(parse(text, None).is_err(), "{text}");
        }
        assert_eq!(parse("03/04/2026", None).unwrap_err().to_string(), "could be 3 April or 4 March");
        assert_eq!(parse("03/04/2026", Some(DateOrder::Dmy)).map(rfc3339).unwrap(), "2026-04-03T00:00:00Z");
        assert_eq!(parse("03/04/26", Some(DateOrder::Mdy)).map(rfc3339).unwrap(), "2026-03-04T00:00:00Z");
    }
}
