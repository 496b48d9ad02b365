//! `to_char` patterns. DataFusion knows only strftime's, and would print `YYYY-MM` as it stands.

use crate::error::{Result, SqlError};

/// Longest first. `HH`, `MON`, `Month` and `Day` are missing because warehouses print them differently.
const ELEMENTS: [(&str, &str); 26] = [
    ("FMMonth", "%B"),
    ("FMHH24", "%-H"),
    ("FMHH12", "%-I"),
    ("FMDay", "%A"),
    ("FMMM", "%-m"),
    ("FMDD", "%-d"),
    ("YYYY", "%Y"),
    ("IYYY", "%G"),
    ("HH24", "%H"),
    ("HH12", "%I"),
    ("MMMM", "%B"),
    ("DDD", "%j"),
    ("FF3", "%3f"),
    ("FF6", "%6f"),
    ("Mon", "%b"),
    ("Dy", "%a"),
    ("YY", "%y"),
    ("MM", "%m"),
    ("DD", "%d"),
    ("IW", "%V"),
    ("MI", "%M"),
    ("SS", "%S"),
    ("MS", "%3f"),
    ("US", "%6f"),
    ("AM", "%p"),
    ("Q", "%q"),
];

/// Translates a `to_char` pattern to strftime's syntax. A pattern that contains `%` is returned unchanged.
pub(crate) fn strftime_pattern(pattern: &str) -> Result<String> {
    if pattern.contains('%') {
        return Ok(pattern.to_owned());
    }
    let (mut rest, mut translated) = (pattern, String::new());
    while let Some(first) = rest.chars().next() {
        let starts = |name: &str| match name {
            "AM" => rest.starts_with("AM") || rest.starts_with("PM"),
            // The case of a name decides the case of its output; numbers have none.
            "FMMonth" | "FMDay" | "Dy" => rest.starts_with(name),
            "Mon" => rest.starts_with(name) && !rest.starts_with("Month"),
            "FMMM" if rest.starts_with("FMMMM") => false,
            "FMDD" if rest.starts_with("FMDDD") => false,
            "SS" if rest.get(..4).is_some_and(|start| start.eq_ignore_ascii_case("SSSS")) => false,
            _ => rest.get(..name.len()).is_some_and(|start| start.eq_ignore_ascii_case(name)),
        };
        let (output, length) = match (
            ELEMENTS.iter().find(|(name, _)| starts(name)),
            rest.strip_prefix('"').and_then(|text| text.split_once('"')),
        ) {
            (Some((name, output)), _) => (*output, name.len()),
            (_, Some((quoted, _))) => (quoted, quoted.len() + 2),
            _ if " -/:.,_".contains(first) || rest.starts_with("THH") => (&rest[..1], 1),
            _ => {
                let known = ELEMENTS.map(|(name, _)| name).join(", ");
                return Err(SqlError::query(format!("to_char cannot read its pattern from {rest:?} on"))
                    .with_hint(format!("use {known}, or \"quoted text\""))
                    .with_state("0A000"));
            }
        };
        translated.push_str(output);
        rest = &rest[length..];
    }
    Ok(translated)
}

/// DataFusion 55 cannot parse a month without its day, and drops an hour that has no minutes. Returns the pattern with
/// the missing fields added, and the suffix to append to the text.
pub(crate) fn with_missing_parts(mut pattern: String) -> (String, String) {
    let has = |letters: &str| {
        pattern.split('%').skip(1).any(|part| part.trim_start_matches('-').starts_with(|first| letters.contains(first)))
    };
    let lacks_day = has("Yy") && !has("dejUWV");
    let missing = [(lacks_day && !has("mbBh"), "m", 1), (lacks_day, "d", 1), (has("HI") && !has("M"), "M", 0)];
    let mut padding = String::new();
    for (_, letter, value) in missing.into_iter().filter(|(is_missing, ..)| *is_missing) {
        pattern.push_str(&format!("|%{letter}"));
        padding.push_str(&format!("|{value}"));
    }
    (pattern, padding)
}
