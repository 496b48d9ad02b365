//! Rules in SQL.

use std::collections::{BTreeSet, HashMap};

use futures::TryStreamExt;
use serde::Deserialize;
use serde_json::{Map, Value};
use twox_hash::XxHash64;

use crate::error::Result;
use crate::event::{Event, Severity};
use crate::query::{Encoder, Format, Session};
use crate::runs::{Firing, NoticeKind, Summary};
use crate::text::{counted, shortened};
use crate::time::{HOUR, Timestamp};

const ROWS_SHOWN: usize = 5;
const COLUMNS_SHOWN: usize = 12;
const CHARACTERS_SHOWN: usize = 200;
/// So many rows are compared with those of the last pass. Past them, only the count is.
const ROWS_COMPARED: usize = 1000;
/// After so many tellings a rule tells at most once an hour, since a row that holds a count is new on every pass.
const PROMPT_TELLINGS: u32 = 4;

/// A rule in SQL.
#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Alert {
    /// The `resource_id` of its events.
    pub name: String,
    /// The alert fires while this returns rows.
    pub sql: String,
    /// Of `alert.firing`, which is otherwise a warning.
    pub severity: Option<Severity>,
}

impl Alert {
    /// A rule that fires while `sql` returns rows.
    pub fn new(name: impl Into<String>, sql: impl Into<String>) -> Self {
        Self { name: name.into(), sql: sql.into(), severity: None }
    }
}

/// What a rule returned.
#[derive(Default)]
struct Matches {
    count: u64,
    hashes: BTreeSet<u32>,
    /// The first of those that were not known.
    new_rows: Vec<Value>,
}

/// The event for a rule that has started or stopped returning rows, or returns new ones, and its type.
pub(super) async fn check(
    alert: &Alert,
    session: &Session,
    summary: &Summary,
    now: Timestamp,
) -> Result<Option<(&'static str, Event)>> {
    let firing = summary.said.firing.as_ref().filter(|_| summary.is_firing());
    let known = firing.and_then(|firing| firing.value.row_hashes.as_deref()).unwrap_or_default();
    let matches = run(alert, session, known).await?;
    // A change must sort after the last one, even if this machine's clock is behind.
    let last = summary.last(NoticeKind::Firing).max(summary.last(NoticeKind::Resolved));
    let at = last.map_or(now, |last| now.max(last.next()));
    if matches.count == 0 {
        let event = Event::at(at, "alert.resolved").message(format!("{} returns no rows", alert.name));
        return Ok(firing.map(|_| ("alert.resolved", event)));
    }
    if firing.is_some_and(|firing| !has_news(&firing.value, &matches, now >= firing.at + HOUR)) {
        return Ok(None);
    }
    let some_new = if firing.is_some() { ", some of them new" } else { "" };
    let event = Event::at(at, "alert.firing")
        .maybe(Event::severity, alert.severity)
        .metric("matches", matches.count)
        .attribute("rows", matches.new_rows)
        .attribute("row_hashes", Vec::from_iter(matches.hashes))
        .attribute("matches", matches.count)
        .attribute("tellings", firing.map_or(1, |firing| firing.value.tellings.saturating_add(1)))
        .message(format!("{} returns {}{some_new}", alert.name, counted(matches.count, "row")));
    Ok(Some(("alert.firing", event)))
}

fn has_news(firing: &Firing, matches: &Matches, has_rested: bool) -> bool {
    let has_new_rows = match &firing.row_hashes {
        Some(known) if known.len() < ROWS_COMPARED => !matches.new_rows.is_empty(),
        Some(_) => matches.count > firing.matches,
        None => false,
    };
    has_new_rows && (has_rested || firing.tellings < PROMPT_TELLINGS)
}

/// `known` is in order.
async fn run(alert: &Alert, session: &Session, known: &[u32]) -> Result<Matches> {
    let mut rows = session.query(&alert.sql).await?;
    let (mut matches, mut copies) = (Matches::default(), HashMap::<u64, u64>::new());
    while let Some(batch) = rows.try_next().await? {
        let compared = batch.slice(0, batch.num_rows().min(ROWS_COMPARED.saturating_sub(matches.count as usize)));
        matches.count += batch.num_rows() as u64;
        let lines = Encoder::new(Format::JsonLines, &rows.labelled_schema())?.push(&compared)?;
        for line in String::from_utf8_lossy(&lines).lines() {
            // One more of the same row is a new row.
            let copy = copies.entry(XxHash64::oneshot(0, line.as_bytes())).or_default();
            *copy += 1;
            let hash = XxHash64::oneshot(*copy, line.as_bytes()) as u32;
            matches.hashes.insert(hash);
            if matches.new_rows.len() < ROWS_SHOWN && known.binary_search(&hash).is_err() {
                matches.new_rows.push(shown(line));
            }
        }
    }
    Ok(matches)
}

fn shown(row: &str) -> Value {
    let short = |cell: Value| match cell {
        Value::String(text) => shortened(&text, CHARACTERS_SHOWN).into(),
        Value::Array(_) | Value::Object(_) => shortened(&cell.to_string(), CHARACTERS_SHOWN).into(),
        other => other,
    };
    let cells: Map<String, Value> = serde_json::from_str(row).unwrap_or_default();
    Value::Object(cells.into_iter().take(COLUMNS_SHOWN).map(|(column, cell)| (column, short(cell))).collect())
}
