//! `to_char` patterns. DataFusion knows only strftime's, and would print `YYYY-MM` as it stands.

use crate::error::{Error, Result};

/// Longest first. `HH`, `MON`, `Month` and `Day` are missing because warehouses print them differently.
const ELEMENTS: [(&str, &str); 21] = [
    ("FMMonth", "%B"),
    ("FMDay", "%A"),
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
];

/// A pattern with `%` in it is strftime's already.
pub(in crate::query) fn strftime_pattern(pattern: &str) -> Result<String> {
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
                return Err(Error::query(format!("to_char cannot read its pattern from {rest:?} on"))
                    .with_hint(format!("use {known}, or \"quoted text\""))
                    .with_state("0A000"));
            }
        };
        translated.push_str(output);
        rest = &rest[length..];
    }
    Ok(translated)
}
