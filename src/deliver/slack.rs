//! A readable message for a Slack incoming webhook.

use reqwest::header::CONTENT_TYPE;
use serde_json::json;

use super::feed::Outgoing;
use super::http::{Endpoint, Reply};
use crate::error::Result;

/// Slack refuses a section of more than 3,000 characters, and escaping can make five of one.
const MAX_CHARACTERS: usize = 550;

pub(super) async fn send(endpoint: &Endpoint, event: &Outgoing) -> Result<Reply> {
    let joined = |columns: &[&str], separator| {
        let parts: Vec<_> = columns.iter().filter_map(|column| event.text(column)).collect();
        parts.join(separator)
    };
    let resource =
        event.text("resource_name").map_or_else(|| joined(&["resource_type", "resource_id"], "/"), Into::into);
    let headline = format!("[{}] {} {resource}", joined(&["severity"], ""), joined(&["event_type"], ""));
    let detail = event.text("error_message").or_else(|| event.text("message")).unwrap_or_default();
    let context = joined(&["occurred_at", "destination_id", "run_id", "author"], " · ");

    // Plain-text blocks have no markup, so a user's text can neither format, link nor mention.
    let lines = [headline.trim(), &detail, &context].map(escaped);
    let blocks = lines.iter().filter(|line| !line.trim().is_empty());
    let blocks: Vec<_> = blocks
        .map(|line| json!({"type": "section", "text": {"type": "plain_text", "text": line, "emoji": false}}))
        .collect();
    let body = json!({"text": lines[..2].join("\n").trim(), "mrkdwn": false, "blocks": blocks}).to_string();
    endpoint.post(|request| request.header(CONTENT_TYPE, "application/json").body(body.clone())).await
}

fn escaped(text: &str) -> String {
    let mut short: String = text.chars().take(MAX_CHARACTERS).collect();
    if short.len() < text.len() {
        short.push('…');
    }
    short.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;")
}
