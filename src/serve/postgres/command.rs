//! What a client's statement asks for. Those about the session are told by their words, and the rest are parsed.

use datafusion::sql::sqlparser::ast::{CopySource, CopyTarget, Statement};
use runlog_core::error::{Error, Result};
use runlog_sql::ast::folded;
use runlog_sql::postgres::TimeZone;
use runlog_sql::{Unparsed, literal, parse_one};

use super::copy::CopyFormat;
use super::refusal::unsupported;

/// What a query's rows are for.
#[derive(Debug, serde::Serialize, serde::Deserialize)]
pub(super) enum Purpose {
    Rows,
    Copy(CopyFormat),
    Declare(Declared),
}

#[derive(Debug, serde::Serialize, serde::Deserialize)]
pub(super) struct Declared {
    pub name: String,
    pub is_binary: bool,
    /// It outlives its transaction.
    pub is_held: bool,
}

#[derive(Debug)]
pub(super) enum SessionCommand {
    Empty,
    /// Nothing can be written, so a transaction only bounds cursors and settings.
    Begin,
    End {
        is_commit: bool,
    },
    Savepoint(String),
    Release(String),
    RollbackToSavepoint(String),
    Set {
        name: String,
        value: Option<String>,
        is_local: bool,
    },
    ResetAll,
    DiscardAll,
    Fetch {
        cursor: String,
        rows: usize,
        is_move: bool,
    },
    /// Without a name, these two are for all.
    Close(Option<String>),
    Deallocate(Option<String>),
    /// It changes nothing here. This is its tag.
    Ignored(&'static str),
}

const WRITES: [&str; 15] = [
    "insert", "update", "delete", "merge", "truncate", "create", "alter", "drop", "grant", "revoke", "comment",
    "vacuum", "analyze", "refresh", "reindex",
];
const NOT_SUPPORTED: [&str; 8] = ["prepare", "execute", "listen", "notify", "lock", "do", "call", "load"];

/// `None` for a statement that has a query.
pub(super) fn of_session(statement: &Unparsed) -> Result<Option<SessionCommand>> {
    use SessionCommand::*;
    let words: Vec<String> = statement.words().collect();
    let words: Vec<&str> = words.iter().map(String::as_str).collect();
    let named = |name: &str| (name != "all").then(|| name.to_owned());
    Ok(Some(match words[..] {
        ["begin", ..] | ["start", "transaction", ..] => Begin,
        ["commit" | "end"] | ["commit" | "end", "work" | "transaction"] => End { is_commit: true },
        ["rollback" | "abort"] | ["rollback" | "abort", "work" | "transaction"] => End { is_commit: false },
        ["commit" | "rollback", .., "and", "chain"] => return Err(unsupported("AND CHAIN")),
        ["rollback", .., name] if words.contains(&"to") => RollbackToSavepoint(name.to_owned()),
        ["savepoint", name] => Savepoint(name.to_owned()),
        ["release", .., name] => Release(name.to_owned()),
        ["unlisten", _] => Ignored("UNLISTEN"),
        ["discard", "all"] => DiscardAll,
        ["discard", _] => Ignored("DISCARD"),
        ["close", name] => Close(named(name)),
        ["deallocate", name] | ["deallocate", "prepare", name] => Deallocate(named(name)),
        ["reset", "all"] => ResetAll,
        ["reset", ref name @ ..] => Set { name: setting_name(name), value: None, is_local: false },
        ["set", "local", ref rest @ ..] => set(rest, true)?,
        ["set", "session", ref rest @ ..] | ["set", ref rest @ ..] => set(rest, false)?,
        [verb @ ("fetch" | "move"), ref direction @ .., cursor] => {
            Fetch { cursor: cursor.to_owned(), rows: rows_forward(direction)?, is_move: verb == "move" }
        }
        [verb, ..] if WRITES.contains(&verb) => return Err(read_only(verb)),
        ["copy", ..] if !words.contains(&"to") => return Err(read_only("COPY FROM")),
        [verb, ..] if NOT_SUPPORTED.contains(&verb) => return Err(unsupported(verb.to_uppercase())),
        _ => return Ok(None),
    }))
}

fn read_only(what: &str) -> Error {
    Error::query(format!("{} is refused: SQL here is read-only", what.to_uppercase())).with_state("25006")
}

fn setting_name(words: &[&str]) -> String {
    match words {
        ["time", "zone"] => "timezone".to_owned(),
        ["transaction", "isolation", "level"] => "transaction_isolation".to_owned(),
        _ => words.concat(),
    }
}

fn set(words: &[&str], is_local: bool) -> Result<SessionCommand> {
    let (name, value) = match (words, words.iter().position(|word| matches!(*word, "=" | "to"))) {
        (["time", "zone", "interval", offset, ..], _) => {
            // As an interval, an offset is east of Greenwich, and as a name it is west.
            let TimeZone::MinutesEast(west) = TimeZone::parse(offset)? else {
                return Err(unsupported("this time zone"));
            };
            let value = Some(TimeZone::MinutesEast(-west).name());
            return Ok(SessionCommand::Set { name: "timezone".to_owned(), value, is_local });
        }
        (["time", "zone", "local"], _) => ("timezone".to_owned(), &["default"][..]),
        (["time", "zone", value @ ..], _) => ("timezone".to_owned(), value),
        (["names", value @ ..], _) => ("client_encoding".to_owned(), value),
        (["schema", value @ ..], _) => ("search_path".to_owned(), value),
        (_, Some(at)) => (setting_name(&words[..at]), &words[at + 1..]),
        // A role, or the characteristics of a transaction.
        _ => return Ok(SessionCommand::Ignored("SET")),
    };
    let spaced = value.iter().map(|word| if *word == "," { ", " } else { word });
    Ok(SessionCommand::Set { name, value: (value != ["default"]).then(|| spaced.collect()), is_local })
}

fn rows_forward(direction: &[&str]) -> Result<usize> {
    let direction = direction.strip_suffix(&["from"]).or(direction.strip_suffix(&["in"])).unwrap_or(direction);
    let rows = match direction.strip_prefix(&["forward"]).unwrap_or(direction) {
        [] | ["next"] => Some(1),
        ["all"] => Some(usize::MAX),
        [count] => count.parse().ok().filter(|count| *count > 0),
        _ => None,
    };
    rows.ok_or_else(|| unsupported("moving a cursor other than forward"))
}

pub(super) fn with_query(statement: Unparsed) -> Result<(Statement, Purpose)> {
    let words: Vec<String> = statement.words().take(5).collect();
    let statement = match words.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["show", "tables" | "columns" | "functions", ..] => statement.parse()?,
        ["show", "all"] => parse_one("SELECT name, setting, short_desc AS description FROM pg_settings")?,
        ["show", ref name @ ..] => {
            let name = setting_name(name);
            let heading = if name == "timezone" { "TimeZone".to_owned() } else { name.replace('"', "") };
            parse_one(&format!("SELECT current_setting({}) AS \"{heading}\"", literal(&name)))?
        }
        _ => statement.parse()?,
    };
    Ok(match statement {
        Statement::Declare { mut stmts } => {
            let declare = stmts.pop().filter(|_| stmts.is_empty());
            let Some((declare, query)) =
                declare.and_then(|mut declare| declare.for_query.take().map(|query| (declare, query)))
            else {
                return Err(unsupported("DECLARE of anything but a cursor"));
            };
            let name = folded(&declare.names[0]);
            let declared =
                Declared { name, is_binary: declare.binary == Some(true), is_held: declare.hold == Some(true) };
            (Statement::Query(query), Purpose::Declare(declared))
        }
        Statement::Copy { source, to: true, target: CopyTarget::Stdout, options, legacy_options, .. } => {
            let query = match source {
                CopySource::Query(query) => Statement::Query(query),
                CopySource::Table { table_name, columns } if columns.is_empty() => {
                    parse_one(&format!("SELECT * FROM {table_name}"))?
                }
                CopySource::Table { table_name, columns } => {
                    parse_one(&format!("SELECT {} FROM {table_name}", itertools::join(columns, ", ")))?
                }
            };
            (query, Purpose::Copy(CopyFormat::of(options, legacy_options)?))
        }
        Statement::Copy { .. } => return Err(unsupported("COPY other than TO STDOUT").with_hint("in psql, use \\copy")),
        other => (other, Purpose::Rows),
    })
}
