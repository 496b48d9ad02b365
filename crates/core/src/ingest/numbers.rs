//! Numbers that arrive as text, as spreadsheets write them. Each is read, or refused: never guessed.

use crate::error::{Error, Result};
use crate::event::counts_in;
use crate::event::schema::COUNT_COLUMNS;
use crate::json::{JsonKind, Value};
use crate::text::excerpt;

/// The separators of digit groups. Swiss notation uses the apostrophes, and French the narrow spaces.
const SEPARATORS: [char; 9] = ['.', ',', '\'', '’', '_', ' ', '\u{a0}', '\u{2009}', '\u{202f}'];
/// The position of `duration_ms` in [`COUNT_COLUMNS`].
const DURATION: usize = 2;

/// The decimal mark that an input uses.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum DecimalMark {
    /// A point, as in JSON and in comma-separated tables.
    #[default]
    Point,
    /// A table with another separator may come from a country that writes `12.000,5`.
    Unknown,
}

/// The number as JSON would write it. `None` for text that is not made of digits and separators.
pub(crate) fn plain_number(name: &str, text: &str, mark: DecimalMark) -> Result<Option<String>> {
    let narrow: String = text.chars().map(from_full_width).collect();
    let given = narrow.trim();
    let unsigned = given.strip_prefix(['+', '-']).unwrap_or(given);
    if !unsigned.chars().all(|c| c.is_ascii_digit() || SEPARATORS.contains(&c)) {
        let has_exponent = Value::parse(given).is_ok_and(|value| value.kind() == JsonKind::Number);
        return Ok(has_exponent.then(|| given.to_owned()));
    }
    if !has_digit(unsigned) {
        return Ok(None);
    }
    let mut groups: Vec<&str> = unsigned.split(SEPARATORS).collect();
    let mut separators: Vec<&str> = unsigned.matches(SEPARATORS).collect();
    let has_fraction = match separators[..] {
        [only @ ("." | ",")] if are_thousands(&groups) => match mark {
            DecimalMark::Point => only == ".",
            DecimalMark::Unknown => return Err(ambiguous(name, given)),
        },
        [ref others @ .., last @ ("." | ",")] => !others.contains(&last),
        _ => false,
    };
    let fraction = if has_fraction { separators.pop().and(groups.pop()).unwrap_or("") } else { "" };
    if groups.len() > 1 && !(are_thousands(&groups) && separators.iter().all(|other| *other == separators[0])) {
        return Err(refused(name, text, "a number"));
    }
    let (sign, digits) = (if given.starts_with('-') { "-" } else { "" }, groups.concat());
    let whole = Some(digits.trim_start_matches('0')).filter(|whole| !whole.is_empty()).unwrap_or("0");
    Ok(Some(if fraction.is_empty() { format!("{sign}{whole}") } else { format!("{sign}{whole}.{fraction}") }))
}

/// East Asian keyboards type `１２，０００`.
fn from_full_width(character: char) -> char {
    match character {
        '！'..='～' => char::from_u32(character as u32 - ('！' as u32 - '!' as u32)).unwrap_or(character),
        _ => character,
    }
}

/// Whether the digits are grouped as thousands: in threes, or in twos before the last group as in India.
fn are_thousands(groups: &[&str]) -> bool {
    let [first, middle @ .., last] = groups else { return false };
    (1..=3).contains(&first.len())
        && !first.starts_with('0')
        && middle.iter().all(|group| (2..=3).contains(&group.len()))
        && last.len() == 3
}

fn has_digit(text: &str) -> bool {
    text.chars().any(char::is_numeric)
}

fn ambiguous(name: &str, text: &str) -> Error {
    let (thousands, fraction) = (text.replace(['.', ','], ""), text.replace(',', "."));
    let fraction = fraction.trim_end_matches('0').trim_end_matches('.');
    Error::input(format!("{name} {} could be {thousands} or {fraction}", excerpt(text)))
        .with_hint("write thousands without a separator; if these are decimals, put commas between the cells")
}

fn refused(name: &str, text: &str, wanted: &str) -> Error {
    Error::input(format!("{name} {} is not {wanted}", excerpt(text)))
}

/// Reads a row count. A number given as text must be whole.
#[inline]
pub fn count(name: &str, value: Value<'_>, mark: DecimalMark) -> Result<Option<i64>> {
    if value.kind() != JsonKind::String {
        return Ok(value.whole_number());
    }
    let text = value.text();
    let whole = |number: String| as_whole(&number).ok_or_else(|| refused(name, &text, "a whole number of 64 bits"));
    plain_number(name, &text, mark)?.map(whole).transpose()
}

/// Reads a duration. `None` if it has a fraction, which no column could hold without rounding.
#[inline]
pub(super) fn duration(name: &str, value: Value<'_>, mark: DecimalMark) -> Result<Option<i64>> {
    if value.kind() != JsonKind::String {
        return Ok(value.whole_number());
    }
    Ok(plain_number(name, &value.text(), mark)?.and_then(|number| as_whole(&number)))
}

fn as_whole(number: &str) -> Option<i64> {
    Value::parse(number).ok()?.whole_number()
}

/// The value of one of [`COUNT_COLUMNS`], from its member of `metrics`.
#[inline(always)]
pub(super) fn of_metric(position: usize, value: Value<'_>) -> Result<Option<i64>> {
    let name = ["metrics.rows", "metrics.rows_rejected", "metrics.duration_ms"][position];
    of_cell(position, name, value, DecimalMark::Point)
}

/// The values of [`COUNT_COLUMNS`] in an event's metrics.
#[inline]
pub(super) fn of_metrics(metrics: Option<&str>) -> Result<[Option<i64>; COUNT_COLUMNS.len()]> {
    let mut counts = [None; COUNT_COLUMNS.len()];
    for (position, value) in counts_in(metrics).into_iter().enumerate() {
        if let Some(value) = value {
            counts[position] = of_metric(position, value)?;
        }
    }
    Ok(counts)
}

/// The value of one of [`COUNT_COLUMNS`], from a cell that is meant for it. `12k` is refused, and `n/a` is no value.
pub(super) fn of_cell(position: usize, name: &str, value: Value<'_>, mark: DecimalMark) -> Result<Option<i64>> {
    let number = if position == DURATION { duration(name, value, mark)? } else { count(name, value, mark)? };
    if number.is_none() && value.kind() == JsonKind::String {
        let text = value.text();
        if has_digit(&text) && plain_number(name, &text, mark)?.is_none() {
            return Err(refused(name, &text, "a number"));
        }
    }
    Ok(number)
}

#[cfg(test)]
mod tests {
    use rand::prelude::*;

    use super::*;

    #[test]
    fn a_number_in_any_countrys_notation_is_read_exactly_or_refused() {
        let mut rng = StdRng::seed_from_u64(1);
        for _ in 0..5000 {
            let whole = (rng.random::<u64>() >> rng.random_range(10..64)).to_string();
            let fraction = *["", "5", "25", "125", "0625"].choose(&mut rng).unwrap();
            let notations = [(",", "."), ("", "."), ("'", "."), (".", ","), (" ", ","), ("\u{202f}", ","), ("", ",")];
            let (thousands, decimal) = *notations.choose(&mut rng).unwrap();
            let groups: Vec<&str> =
                whole.as_bytes().rchunks(3).rev().map(|group| str::from_utf8(group).unwrap()).collect();
            let join =
                |whole: &str, mark: &str| [whole, if fraction.is_empty() { "" } else { mark }, fraction].concat();
            let (text, expected) = (join(&groups.join(thousands), decimal), join(&whole, "."));
            match plain_number("n", &text, DecimalMark::Unknown) {
                Ok(read) => assert_eq!(read.as_ref(), Some(&expected), "{text}"),
                Err(error) => assert!(text.len() <= 7 && error.message().contains("could be"), "{text}: {error}"),
            }
            if decimal == "." {
                assert_eq!(plain_number("n", &text, DecimalMark::Point).unwrap(), Some(expected), "{text}");
            }
        }
    }
}
