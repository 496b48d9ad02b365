//! Readable messages for a Slack incoming webhook.
//!
//! Users' text goes only into plain-text blocks. Those have no markup, so it can neither format, link nor mention.

use std::time::Duration;

use itertools::Itertools;
use reqwest::header::CONTENT_TYPE;
use runlog_core::cause;
use runlog_core::error::Result;
use runlog_core::text::{counted, shortened};
use runlog_runs::Zone;
use serde_json::{Value, json};

use super::feed::Outgoing;
use super::http::{Endpoint, Reply};
use super::notice::{Link, Notice, row_lines};

/// Slack refuses a section of more than 3,000 characters.
const MAX_BYTES: usize = 2000;
/// Slack refuses a message with more blocks than this.
const MAX_BLOCKS: usize = 50;
/// How many incidents a message shows in full. Each takes up to six blocks.
const INCIDENTS_IN_FULL: usize = 6;
/// The minimum time between messages. Slack may drop messages that come faster.
pub(super) const PACE: Duration = Duration::from_secs(1);
/// When at least this many events are waiting, they share one message, with a block for each.
pub(super) const FEWEST_FOLDED: usize = 4;
pub(super) const MOST_FOLDED: usize = 30;
const FOLDED_LINE_CHARACTERS: usize = 300;

/// An event's headline, cause, rows and context. Any may be empty.
fn lines_of(event: &Outgoing) -> [String; 4] {
    let joined = |columns: &[&str], separator| columns.iter().filter_map(|column| event.text(column)).join(separator);
    let resource =
        event.text("resource_name").map_or_else(|| joined(&["resource_type", "resource_id"], "/"), Into::into);
    let headline = format!("[{}] {} {resource}", joined(&["severity"], ""), joined(&["event_type"], ""));
    let error = event.text("error_message").and_then(|error| cause::line_of(&error));
    let detail = error.unwrap_or_else(|| joined(&["message"], ""));
    let rows = event.attribute("rows").filter(|_| event.text("event_type").as_deref() == Some("alert.firing"));
    let rows = rows.map(|rows| row_lines(&rows)).unwrap_or_default();
    let context = joined(&["occurred_at", "destination_id", "run_id", "author"], " · ");
    [headline.trim().to_owned(), detail, rows, context]
}

/// Sends one message for one or more events.
pub(super) async fn send_events(endpoint: &Endpoint, events: &[Outgoing]) -> Result<Reply> {
    let all: Vec<[String; 4]> = events.iter().map(lines_of).collect();
    let [headline, detail, ..] = &all[0];
    if let [lines] = &all[..] {
        let blocks = lines.iter().filter_map(|line| section(line)).collect();
        return post(endpoint, &format!("{headline}\n{detail}"), blocks).await;
    }
    let folded = |lines: &[String; 4]| {
        let lines = lines.iter().filter(|line| !line.is_empty());
        section(&lines.map(|line| shortened(line, FOLDED_LINE_CHARACTERS)).join("\n"))
    };
    let summary = format!("{}: {headline}\n{detail}", counted(all.len() as u64, "event"));
    let blocks = all.iter().filter_map(folded).collect();
    post(endpoint, &summary, blocks).await
}

/// Sends one message with the latest event of each incident.
pub(super) async fn send_incidents(endpoint: &Endpoint, dashboard: Option<&str>, events: &[Outgoing]) -> Result<Reply> {
    let latest_first = events.iter().rev().filter_map(Notice::of);
    let mut notices: Vec<Notice> = latest_first.unique_by(|notice| notice.incident.incident_id.clone()).collect();
    notices.sort_by_key(|Notice { incident, .. }| {
        (incident.resolved_at.is_some(), std::cmp::Reverse((incident.severity, incident.affected_count())))
    });
    let Some(first) = notices.first() else { return Ok(Reply::Refused("it is not an incident".to_owned())) };
    let (in_full, others) = notices.split_at(notices.len().min(INCIDENTS_IN_FULL));
    let mut blocks =
        in_full.iter().map(|notice| blocks_of(notice, dashboard)).collect_vec().join(&json!({"type": "divider"}));
    if !others.is_empty() {
        let lines = [format!("And {} more:", others.len())].into_iter().chain(others.iter().map(Notice::headline));
        let fills = |text: String, line: String| match text.len() + line.len() < MAX_BYTES {
            true => Ok(format!("{text}\n{line}")),
            false => Err((text, line)),
        };
        let room = MAX_BLOCKS - blocks.len();
        blocks.extend(lines.coalesce(fills).take(room).filter_map(|text| section(&text)));
    }
    let mut summary = first.headline();
    if notices.len() > 1 {
        summary = format!("{}: {summary}", counted(notices.len() as u64, "incident"));
    }
    if let Some(cause) = first.incident.cause.as_ref().filter(|_| first.incident.resolved_at.is_none()) {
        summary = format!("{summary}\n{cause}");
    }
    post(endpoint, &summary, blocks).await
}

fn blocks_of(notice: &Notice, dashboard: Option<&str>) -> Vec<Value> {
    let incident = &notice.incident;
    if incident.resolved_at.is_some() {
        return Vec::from_iter(section(&format!("{} ({})", notice.headline(), incident.incident_id)));
    }
    let owners = Some(incident.owners.join(", ")).filter(|owners| !owners.is_empty());
    let people = [("Affected", notice.affected()), ("Owners", owners)];
    let people = people.into_iter().filter_map(|(title, text)| Some(format!("{title}: {}", text?))).join("\n");
    let lines = [
        format!("[{}] {}", incident.severity.as_str(), notice.headline()),
        incident.cause.clone().unwrap_or_default(),
        incident.rows.as_deref().map(row_lines).unwrap_or_default(),
        people,
    ];
    let since = format!("Since {} · {}", Zone::UTC.spell(incident.opened_at.into()), incident.incident_id);
    let mut context = vec![plain(&since)];
    context.extend(notice.links(dashboard).iter().map(link));
    let sections = lines.iter().filter_map(|line| section(line));
    sections.chain([json!({"type": "context", "elements": context})]).collect()
}

fn link(Link { text, url }: &Link) -> Value {
    let url = url.as_str().replace('&', "&amp;").replace('<', "%3C").replace('>', "%3E").replace('|', "%7C");
    json!({"type": "mrkdwn", "text": format!("<{url}|{text}>"), "verbatim": true})
}

fn plain(text: &str) -> Value {
    json!({"type": "plain_text", "text": escaped(text), "emoji": false})
}

/// A section block. `None` for empty text, which Slack refuses.
fn section(text: &str) -> Option<Value> {
    (!text.trim().is_empty()).then(|| json!({"type": "section", "text": plain(text)}))
}

async fn post(endpoint: &Endpoint, summary: &str, blocks: Vec<Value>) -> Result<Reply> {
    let body = json!({"text": escaped(summary.trim()), "mrkdwn": false, "blocks": blocks}).to_string();
    endpoint.post(|request| request.header(CONTENT_TYPE, "application/json").body(body.clone())).await
}

fn escaped(text: &str) -> String {
    let mut safe = String::new();
    for character in text.chars() {
        if safe.len() >= MAX_BYTES {
            return safe + "…";
        }
        match character {
            '&' => safe.push_str("&amp;"),
            '<' => safe.push_str("&lt;"),
            '>' => safe.push_str("&gt;"),
            other => safe.push(other),
        }
    }
    safe
}
