//! Finds the line of an error message that states the cause, and a signature that groups errors by cause.

use crate::text::{digest, shortened};

const MAX_CHARACTERS: usize = 300;
const WORDS_OF_ERRORS: [&str; 9] =
    ["error", "exception", "fatal", "panic", "fail", "could not", "cannot", "denied", "refused"];
/// How the lines begin that PostgreSQL, Oracle and make add after an error's message.
const DETAILS: [&str; 8] = ["LINE ", "CONTEXT:", "DETAIL:", "HINT:", "QUERY:", "Help: http", "make: ***", "make["];
/// Parts of lines that only lead up to the reason, which is on the next line.
const INTRODUCTIONS: [&str; 2] =
    ["SQL compilation error: error line", "Py4JJavaError: An error occurred while calling"];
const DBT_HEADINGS: [&str; 5] =
    ["Compilation Error", "Database Error", "Runtime Error", "Parsing Error", "Dependency Error"];
/// Parts of lines whose numbers are exit codes or lengths of silence.
const WITHOUT_TELLING_NUMBERS: [&str; 3] = ["exit", "no sign of life", "'statuscode'"];
/// The words of messages that say only that something failed, such as "exited with code 1" and "task_failure".
const WORDS_WITHOUT_REASON: &str = "a airflow airflowexception an assertionerror bash by code command container dbt \
    docker error exception exceptions exit exited failed failure finished fivetran for job killed life no non of \
    operator process reported returned runtimeerror sigkill sign sigterm ssh status statuscode task the with zero";

/// The line of `error` that states the cause, or `None` if `error` is blank.
pub fn line_of(error: &str) -> Option<String> {
    let plain = anstream::adapter::strip_str(error).to_string();
    let plain = without_statement(&plain);
    let in_json_body = error_in_json_body(plain);
    let mut lines: Vec<&str> = plain.split(['\n', '\r']).filter(|line| !line.trim().is_empty()).collect();
    if !lines.iter().all(|line| is_detail(line)) {
        lines.retain(|line| !is_detail(line));
    }
    let caused_by = || lines.iter().copied().rfind(|line| line.trim_start().starts_with("Caused by: "));
    let line = end_of_traceback(&lines)
        .map(|line| caused_by().filter(|_| is_introduction(line)).unwrap_or(line))
        .or_else(caused_by)
        .or_else(|| under_dbt_heading(&lines))
        .or(in_json_body.as_deref())
        .or_else(|| lines.iter().copied().rfind(|line| names_an_error(line)))
        .or(lines.last().copied())?;
    let mut cause = line.trim().to_owned();
    if (cause.ends_with(':') || is_introduction(line))
        && let Some(next) = lines.iter().rposition(|other| *other == line).and_then(|at| lines.get(at + 1))
    {
        cause = format!("{cause} {}", next.trim());
    }
    Some(shortened(&cause, MAX_CHARACTERS).into_owned())
}

fn is_introduction(line: &str) -> bool {
    INTRODUCTIONS.iter().any(|part| line.contains(part))
}

/// Whether the line says more than that something failed. If not, two errors with that line may have different causes.
pub fn gives_a_reason(line: &str) -> bool {
    // A tally, such as dbt's "Done. PASS=23 ERROR=1", counts failures and explains none.
    // Kubernetes and make name only what failed.
    let names_only = line.contains(" returned a failure") || line.starts_with("make: ***");
    if names_only || (line.contains("PASS=") && line.contains("ERROR=")) {
        return false;
    }
    let mut words = line.split(|c: char| !c.is_alphanumeric()).filter(|word| !word.is_empty());
    let is_common = |word: &str| WORDS_WITHOUT_REASON.split(' ').any(|common| common.eq_ignore_ascii_case(word));
    // "Error 503" gives a reason. An exit code and a length of silence do not.
    let ignores_numbers = WITHOUT_TELLING_NUMBERS.iter().any(|phrase| line.to_lowercase().contains(phrase));
    words.any(|word| if word.contains(|c: char| c.is_ascii_digit()) { !ignores_numbers } else { !is_common(word) })
}

/// SQLAlchemy ends its message with the statement, which can have many lines, and with a link.
fn without_statement(text: &str) -> &str {
    let ends_with_link =
        text.trim_end().lines().next_back().is_some_and(|line| line.starts_with("(Background on this error"));
    text.rsplit_once("\n[SQL: ").filter(|_| ends_with_link).map_or(text, |(message, _)| message)
}

/// Whether the line only adds to an earlier one, or is mere punctuation such as `^` or `}`.
fn is_detail(line: &str) -> bool {
    // Node prints an error's properties below it, as in `  code: 'ECONNREFUSED',`.
    let is_property = |(key, value): (&str, &str)| {
        key.starts_with("  ")
            && key.trim().chars().all(char::is_alphabetic)
            && value.starts_with(|c: char| c == '\'' || c == '-' || c.is_ascii_digit())
    };
    !line.contains(char::is_alphanumeric)
        || line.split_once(": ").is_some_and(is_property)
        || DETAILS.iter().any(|start| line.trim_start().starts_with(start))
}

/// The error that an indented JSON object at the end of the text reports, as the body of an HTTP reply does.
fn error_in_json_body(text: &str) -> Option<String> {
    let is_unindented = |at: &usize| !text[..*at].rsplit('\n').next().unwrap_or("").starts_with(char::is_whitespace);
    let start = text.rmatch_indices("{\n").map(|(at, _)| at).find(is_unindented)?;
    let body: serde_json::Value = serde_json::from_str(&text[start..]).ok()?;
    let message =
        ["/error/message", "/errors/0/message", "/error"].iter().find_map(|path| body.pointer(path)?.as_str())?;
    message.lines().find(|line| !line.trim().is_empty()).map(str::to_owned)
}

/// The exception line of a Python traceback: the first unindented line after the last frame.
fn end_of_traceback<'a>(lines: &[&'a str]) -> Option<&'a str> {
    let frame = lines.iter().rposition(|line| line.starts_with("  File \"") && line.contains("\", line "))?;
    lines[frame..].iter().copied().find(|line| !line.starts_with(' '))
}

/// The line below a dbt heading such as "Database Error in model orders (models/orders.sql)", or "Compilation Error"
/// alone. It holds the reason.
fn under_dbt_heading<'a>(lines: &[&'a str]) -> Option<&'a str> {
    let names_a_node = |line: &&str| line.contains(" Error in ") && line.trim_end().ends_with(')');
    let stands_alone = |line: &&str| DBT_HEADINGS.contains(&line.trim());
    let heading = lines.iter().position(names_a_node).or_else(|| lines.iter().rposition(stands_alone))?;
    lines[heading + 1..].iter().copied().find(|line| !stands_alone(line))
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
    let words: Vec<&str> = line.split(|c| !is_word(c)).filter(|word| !word.is_empty()).collect();
    // "Error 401" and "Error 503" differ, and so do Oracle's codes.
    let is_code = |at: usize| {
        let leads_a_status =
            |word: &&str| ["error", "http", "status", "code"].iter().any(|it| word.eq_ignore_ascii_case(it));
        let is_status = words[at].parse().is_ok_and(|code: u16| (400..600).contains(&code));
        words[at].starts_with("ORA-") || (is_status && words[..at].last().is_some_and(leads_a_status))
    };
    digest((0..words.len()).filter(|at| !varies(words[*at]) || is_code(*at)).map(|at| words[at]))
}

/// How many rows the line says are wrong, as in "7 failing rows" and dbt's "Got 7 results".
pub fn count_of_rows(line: &str) -> Option<u64> {
    let words: Vec<&str> = line.split_whitespace().collect();
    let is_noun = |word: &&str| {
        let word = word.trim_matches(|c: char| !c.is_alphabetic()).trim_end_matches('s');
        ["row", "result", "record"].iter().any(|noun| word.eq_ignore_ascii_case(noun))
    };
    let counts_rows = |at: &usize| words[at + 1..].iter().take(2).any(is_noun);
    (0..words.len()).filter(counts_rows).find_map(|at| words[at].replace(',', "").parse().ok())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_count_of_rows_says_how_bad_a_failure_is() {
        for (line, expected) in [
            ("7 failing rows in customers, column email", Some(7)),
            ("Got 1 result, configured to fail if != 0", Some(1)),
            ("batch 12 has 1,200 invalid records", Some(1200)),
            ("job 4567 timed out after 30 seconds", None),
            ("bad value in row 9000", None),
        ] {
            assert_eq!(count_of_rows(line), expected, "{line}");
        }
    }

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
            (
                "relation \"a\" does not exist\nLINE 1: SELECT error FROM a\n       ^",
                Some("relation \"a\" does not exist"),
            ),
            ("division by zero\nCONTEXT:  SQL function \"f\" statement 1", Some("division by zero")),
            (
                "403\n{\n  \"error\": {\n    \"message\": \"Quota exceeded\",\n    \"errors\": []\n  }\n}",
                Some("Quota exceeded"),
            ),
            ("WARN could not load a plugin\nERROR: exit code 137", Some("ERROR: exit code 137")),
            (
                "(psycopg.Error) timeout\n[SQL: SELECT\nerror_count\nFROM a]\n(Background on this error)",
                Some("(psycopg.Error) timeout"),
            ),
            (
                "400 {\n  \"sent\": {\n    \"message\": \"private\"\n  },\n  \"error\": \"bad address\"\n}",
                Some("bad address"),
            ),
            ("ERROR: disk full\n{\n  \"message\": \"cleaning up\"\n}", Some("ERROR: disk full")),
            ("{\n  \"message\": \"started\"\n}\nERROR: disk full", Some("ERROR: disk full")),
            ("Encountered an error:\nCompilation Error\n  Model 'a' depends on 'b'", Some("Model 'a' depends on 'b'")),
            ("Runtime Error\n  listing schemas\n  Database Error\n    bad password", Some("bad password")),
            (
                "SQL compilation error: error line 5 at position 4\ninvalid identifier 'FOO'",
                Some("SQL compilation error: error line 5 at position 4 invalid identifier 'FOO'"),
            ),
            (
                "  File \"a.py\", line 3\nPy4JJavaError: An error occurred while calling o4.save.\n: aborted\nCaused by: disk full",
                Some("Caused by: disk full"),
            ),
            ("ORA-00942: no such table\nHelp: https://example.com/error-help/", Some("ORA-00942: no such table")),
            ("cp: no space left\nmake: *** [Makefile:3: load] Error 2", Some("cp: no space left")),
            ("Error: connect refused\n    at f (a.js:1) {\n  code: 'ECONNREFUSED',\n}", Some("Error: connect refused")),
            ("^", Some("^")),
            ("one\ntwo\n", Some("two")),
            (" \n", None),
        ] {
            assert_eq!(line_of(error).as_deref(), expected);
        }
    }

    #[test]
    fn an_exit_code_or_a_stand_in_gives_no_reason() {
        let bash = "Bash command failed. The command returned a non-zero exit code 1.";
        for line in [
            bash,
            "04:29:41  Done. PASS=23 WARN=0 ERROR=1 SKIP=0",
            "exited with code 2",
            "task_failure",
            "dbt reported error",
            "no sign of life for 1h",
            "SSH operator error: exit status = 1",
            "Docker container failed: {'StatusCode': 1}",
            "Pod load-orders returned a failure.",
            "AssertionError",
        ] {
            assert!(!gives_a_reason(line), "{line}");
        }
        assert!(["command failed: disk full", "Error 503"].into_iter().all(gives_a_reason));
    }

    #[test]
    fn numbers_ids_and_own_names_do_not_tell_errors_apart() {
        let first = signature("orders: db-1:5432 timed out after 30.2s (request 9f3a-77)", &["orders"]);
        assert_eq!(first, signature("refunds: db-2:5433 timed out after 4s (request ab-c1)", &["refunds"]));
        assert_ne!(first, signature("orders: db-1:5432 refused the connection", &["orders"]));
        assert_ne!(signature("Error 401", &[]), signature("Error 503", &[]));
        assert_eq!(signature("job 401 failed", &[]), signature("job 503 failed", &[]));
    }
}
