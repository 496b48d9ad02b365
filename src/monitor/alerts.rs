//! Runs one SQL rule, and decides whether its rows need an event.

use std::collections::{BTreeSet, HashMap};

use futures::TryStreamExt;
use itertools::Itertools;
use runlog_core::error::Result;
use runlog_core::event::Event;
use runlog_core::secret::without_passwords;
use runlog_core::text::{counted, shortened};
use runlog_core::time::{HOUR, Timestamp};
use runlog_runs::{Alert, Firing, NoticeKind, PassTime, Summary, apart};
use runlog_sql::{Encoder, Format, Rows, Session, parse_one};
use serde_json::{Map, Value};
use tokio_util::sync::CancellationToken;
use twox_hash::XxHash64;

use super::template;

const ROWS_SHOWN: usize = 5;
const COLUMNS_SHOWN: usize = 12;
const CHARACTERS_SHOWN: usize = 200;
const MESSAGE_CHARACTERS: usize = 1000;
/// How many rows are compared with those of the last pass. Beyond this, only the row count is compared.
const ROWS_COMPARED: usize = 1000;
/// After this many events, a firing rule is limited to one an hour: a row that holds a count is new on every pass.
const PROMPT_NOTIFICATIONS: u32 = 4;

/// What a rule returned.
#[derive(Default)]
struct Matches {
    count: u64,
    hashes: BTreeSet<u32>,
    /// The first few rows that the rule's last event did not have.
    new_rows: Vec<Value>,
    /// The rule's message for each of those.
    messages: Vec<String>,
}

/// The time of a rule's latest event.
pub(super) fn last_change(summary: &Summary) -> Option<Timestamp> {
    summary.last(NoticeKind::Firing).max(summary.last(NoticeKind::Resolved))
}

/// The event type and event to write if the rule has started or stopped returning rows, or returns new ones.
pub(super) async fn check(
    alert: &Alert,
    session: &Session,
    summary: &Summary,
    time: PassTime,
    stop: &CancellationToken,
) -> Result<Option<(&'static str, Event)>> {
    let firing = summary.latest.firing.as_ref().filter(|_| summary.is_firing());
    let known = firing.and_then(|firing| firing.value.row_hashes.as_deref()).unwrap_or_default();
    let matches = run(alert, session, known, stop).await?;
    // A change must sort after the last one, even if this machine's clock is behind.
    let at = last_change(summary).map_or(time.date(), |last| time.date().max(last.next()));
    if matches.count == 0 {
        let event = Event::at(at, "alert.resolved").message(format!("{} returns no rows", alert.name));
        return Ok(firing.map(|_| ("alert.resolved", event)));
    }
    let has_rested = firing.is_some_and(|firing| apart(time.now, firing.at.min(firing.value.written_at)) >= HOUR);
    if firing.is_some_and(|firing| !has_news(&firing.value, &matches, has_rested)) {
        return Ok(None);
    }
    let some_new = if firing.is_some() { ", some of them new" } else { "" };
    let rows = counted(matches.count, "row");
    let message = match matches.messages.iter().unique().join("; ") {
        text if text.is_empty() => format!("{} returns {rows}{some_new}", alert.name),
        text if matches.count == matches.messages.len() as u64 => text,
        text => format!("{text} ({rows} in all)"),
    };
    let event = Event::at(at, "alert.firing")
        .maybe(Event::severity, alert.severity)
        .metric("matches", matches.count)
        .attribute("rows", matches.new_rows)
        .attribute("row_hashes", Vec::from_iter(matches.hashes))
        .attribute("matches", matches.count)
        .attribute("tellings", firing.map_or(1, |firing| firing.value.notifications.saturating_add(1)))
        .message(shortened(&without_passwords(&message), MESSAGE_CHARACTERS));
    Ok(Some(("alert.firing", event)))
}

fn has_news(firing: &Firing, matches: &Matches, has_rested: bool) -> bool {
    let has_new_rows = match &firing.row_hashes {
        Some(known) if known.len() < ROWS_COMPARED => !matches.new_rows.is_empty(),
        Some(_) => matches.count > firing.matches,
        None => false,
    };
    has_new_rows && (has_rested || firing.notifications < PROMPT_NOTIFICATIONS)
}

/// Runs the rule's SQL. `known` holds the sorted row hashes from the rule's last event.
/// The rule's rows, of which none has been worked out yet.
pub(super) async fn plan(alert: &Alert, session: &Session, stop: &CancellationToken) -> Result<Rows> {
    let rows = session.run(parse_one(&alert.sql)?, &[], Some(stop.clone())).await?;
    // A wrong message fails now, and not only once the rule fires.
    let (columns, message) = (rows.labelled_schema(), alert.message.as_deref());
    template::fill(message.unwrap_or_default(), |name| columns.column_with_name(name).map(|_| String::new()))?;
    Ok(rows)
}

async fn run(alert: &Alert, session: &Session, known: &[u32], stop: &CancellationToken) -> Result<Matches> {
    let (mut rows, message) = (plan(alert, session, stop).await?, alert.message.as_deref());
    let (mut matches, mut copies) = (Matches::default(), HashMap::<u64, u64>::new());
    while let Some(batch) = rows.try_next().await? {
        let compared = batch.slice(0, batch.num_rows().min(ROWS_COMPARED.saturating_sub(matches.count as usize)));
        matches.count += batch.num_rows() as u64;
        let lines = Encoder::new(Format::JsonLines, &rows.labelled_schema())?.push(&compared)?;
        for line in String::from_utf8_lossy(&lines).lines() {
            // Another copy of an identical row counts as a new row.
            let copy = copies.entry(XxHash64::oneshot(0, line.as_bytes())).or_default();
            *copy += 1;
            let hash = XxHash64::oneshot(*copy, line.as_bytes()) as u32;
            matches.hashes.insert(hash);
            if matches.new_rows.len() < ROWS_SHOWN && known.binary_search(&hash).is_err() {
                let cells: Map<String, Value> = serde_json::from_str(line).unwrap_or_default();
                let value = |name: &str| Some(cells.get(name).map_or(String::new(), in_message));
                matches.messages.extend(message.map(|message| template::fill(message, value)).transpose()?);
                matches.new_rows.push(shown(cells));
            }
        }
    }
    Ok(matches)
}

/// Shortens a text. Passwords are masked first, since a sink could not recognise one in a truncated URL.
fn cut(text: &str) -> String {
    if text.chars().nth(CHARACTERS_SHOWN).is_none() {
        return text.into();
    }
    shortened(&without_passwords(text), CHARACTERS_SHOWN).into()
}

fn in_message(cell: &Value) -> String {
    cell.as_str().map_or_else(|| cut(&cell.to_string()), cut)
}

fn shown(cells: Map<String, Value>) -> Value {
    let short = |cell: Value| match cell {
        Value::String(_) | Value::Array(_) | Value::Object(_) => in_message(&cell).into(),
        other => other,
    };
    Value::Object(cells.into_iter().take(COLUMNS_SHOWN).map(|(column, cell)| (column, short(cell))).collect())
}
