//! Finds the line of an error message that states the cause, and a signature that groups errors by cause.

use crate::text::{digest, shortened};

const MAX_CHARACTERS: usize = 300;
const WORDS_OF_ERRORS: [&str; 9] =
    ["error", "exception", "fatal", "panic", "fail", "could not", "cannot", "denied", "refused"];

/// The line of `error` that states the cause, or `None` if `error` is blank.
pub fn line_of(error: &str) -> Option<String> {
    let plain = anstream::adapter::strip_str(error).to_string();
    let lines: Vec<&str> = plain.split(['\n', '\r']).filter(|line| !line.trim().is_empty()).collect();
    let line = end_of_traceback(&lines)
        .or_else(|| lines.iter().copied().rfind(|line| line.trim_start().starts_with("Caused by: ")))
        .or_else(|| under_dbt_heading(&lines))
        .or_else(|| lines.iter().copied().rfind(|line| names_an_error(line)))
        .or(lines.last().copied())?;
    let mut cause = line.trim().to_owned();
    if cause.ends_with(':')
        && let Some(next) = lines.iter().rposition(|other| *other == line).and_then(|at| lines.get(at + 1))
    {
        cause = format!("{cause} {}", next.trim());
    }
    Some(shortened(&cause, MAX_CHARACTERS).into_owned())
}

/// The exception line of a Python traceback: the first unindented line after the last frame.
fn end_of_traceback<'a>(lines: &[&'a str]) -> Option<&'a str> {
    let frame = lines.iter().rposition(|line| line.starts_with("  File \"") && line.contains("\", line "))?;
    lines[frame..].iter().copied().find(|line| !line.starts_with(' '))
}

/// The line below a dbt heading such as "Database Error in model orders (models/orders.sql)", which holds the
/// database's own message.
fn under_dbt_heading<'a>(lines: &[&'a str]) -> Option<&'a str> {
    let is_heading = |line: &&str| line.contains(" Error in ") && line.trim_end().ends_with(')');
    lines.get(lines.iter().position(is_heading)? + 1).copied()
}

fn names_an_error(line: &str) -> bool {
    let line = line.trim_start().to_lowercase();
    let is_frame = line.starts_with("at ");
    let is_named = |word: &&str| line.contains(word) && !format!(" {line}").contains(&format!(" 0 {word}"));
    !is_frame && WORDS_OF_ERRORS.iter().any(is_named)
}

/// A digest of `line` that ignores numbers, ids and the `names` of what failed, so that errors with one cause match.
pub fn signature(line: &str, names: &[&str]) -> String {
    let is_word = |c: char| c.is_alphanumeric() || matches!(c, '-' | '_');
    let varies = |word: &str| word.contains(|c: char| c.is_ascii_digit()) || names.contains(&word);
    digest(line.split(|c| !is_word(c)).filter(|word| !word.is_empty() && !varies(word)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_line_that_says_why() {
        let python = "starting\nTraceback (most recent call last):\n  File \"a.py\", line 3, in <module>\n    \
                      raise Error(x)\nKeyError: 'id'\nshutting down after an error\n";
        let java = "java.lang.RuntimeException: job aborted\n\tat a.B.fail(B.java:1)\n\
                    Caused by: java.net.ConnectException: refused\n\tat a.C.error(C.java:2)\n\t... 4 more";
        let dbt =
            "Database Error in model orders (models/orders.sql)\n  relation \"raw.orders\" does not exist\n  LINE 1";
        for (error, expected) in [
            (python, Some("KeyError: 'id'")),
            (java, Some("Caused by: java.net.ConnectException: refused")),
            (dbt, Some("relation \"raw.orders\" does not exist")),
            ("10%\r20%\r\u{1b}[31mERROR\u{1b}[0m: disk full\ncleaning up", Some("ERROR: disk full")),
            ("psql: could not connect\nDone. 0 failed checks", Some("psql: could not connect")),
            ("RuntimeError: query failed:\n  no such table", Some("RuntimeError: query failed: no such table")),
            ("one\ntwo\n", Some("two")),
            (" \n", None),
        ] {
            assert_eq!(line_of(error).as_deref(), expected);
        }
    }

    #[test]
    fn numbers_ids_and_own_names_do_not_tell_errors_apart() {
        let first = signature("orders: db-1:5432 timed out after 30.2s (request 9f3a-77)", &["orders"]);
        assert_eq!(first, signature("refunds: db-2:5433 timed out after 4s (request ab-c1)", &["refunds"]));
        assert_ne!(first, signature("orders: db-1:5432 refused the connection", &["orders"]));
    }
}
