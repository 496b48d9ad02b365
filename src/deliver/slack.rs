//! Messages for a Slack incoming webhook.
//!
//! Users' text goes only into plain-text blocks. Those have no markup, so it can neither format, link nor mention.

use itertools::Itertools;
use runlog_core::text::shortened;
use serde_json::{Value, json};

use super::message::{Bundle, Link, Message};

/// Slack refuses a section of more than 3,000 characters.
const MAX_BYTES: usize = 2000;
/// Slack refuses a message with more blocks than this.
const MAX_BLOCKS: usize = 50;
/// How many of a bundle's messages are shown in full. Each of several takes up to six blocks.
const SHOWN_IN_FULL: usize = 6;
const FOLDED_LINE_CHARACTERS: usize = 300;

pub(super) fn body(bundle: &Bundle) -> Value {
    let blocks = match bundle.is_of_events && bundle.messages.len() > 1 {
        true => bundle.messages.iter().filter_map(folded).collect(),
        false => in_full_and_in_brief(bundle),
    };
    json!({"text": escaped(&bundle.summary()), "mrkdwn": false, "blocks": blocks})
}

/// The message as one block.
fn folded(message: &Message) -> Option<Value> {
    let texts = [&message.headline].into_iter().chain(&message.cause).chain(&message.paragraphs).chain(&message.footer);
    section(&texts.map(|text| shortened(text, FOLDED_LINE_CHARACTERS)).join("\n"))
}

fn in_full_and_in_brief(bundle: &Bundle) -> Vec<Value> {
    let mentions = bundle.messages.iter().flat_map(|message| &message.mentions).unique();
    let mentions = Some(mentions.filter_map(|id| mention(id)).join(" ")).filter(|text| !text.is_empty());
    let mut blocks = Vec::from_iter(mentions.map(|text| json!({"type": "section", "text": markup(text)})));
    blocks.extend(
        bundle.messages.iter().take(SHOWN_IN_FULL).map(blocks_of).collect_vec().join(&json!({"type": "divider"})),
    );
    if bundle.messages.len() > SHOWN_IN_FULL {
        let heading = format!("And {} more:", bundle.messages.len() - SHOWN_IN_FULL);
        let fills = |text: String, line: String| match text.len() + line.len() < MAX_BYTES {
            true => Ok(format!("{text}\n{line}")),
            false => Err((text, line)),
        };
        let lines = [heading].into_iter().chain(bundle.briefs(SHOWN_IN_FULL));
        blocks.extend(lines.coalesce(fills).take(MAX_BLOCKS - blocks.len()).filter_map(|text| section(&text)));
    }
    blocks
}

/// Slack's markup for a mention. `None` if `id` is not of a user or a group, nor `here` or `channel`.
pub(crate) fn mention(id: &str) -> Option<String> {
    let is_id = id.len() > 1 && id.bytes().all(|byte| byte.is_ascii_uppercase() || byte.is_ascii_digit());
    match id.trim_start_matches('@') {
        all @ ("here" | "channel") => Some(format!("<!{all}>")),
        _ if is_id && id.starts_with(['U', 'W']) => Some(format!("<@{id}>")),
        _ if is_id && id.starts_with('S') => Some(format!("<!subteam^{id}>")),
        _ => None,
    }
}

fn blocks_of(message: &Message) -> Vec<Value> {
    let texts = [message.title()].into_iter().chain(message.cause.clone()).chain(message.paragraphs.clone());
    let mut blocks: Vec<Value> = texts.chain([message.fact_lines()]).filter_map(|text| section(&text)).collect();
    let context = message.footer.as_deref().map(plain).into_iter().chain(message.links.iter().map(link)).collect_vec();
    blocks.extend((!context.is_empty()).then(|| json!({"type": "context", "elements": context})));
    blocks
}

fn link(Link { text, url }: &Link) -> Value {
    let url = url.as_str().replace('&', "&amp;").replace('<', "%3C").replace('>', "%3E").replace('|', "%7C");
    markup(format!("<{url}|{text}>"))
}

fn markup(text: String) -> Value {
    json!({"type": "mrkdwn", "text": text, "verbatim": true})
}

fn plain(text: &str) -> Value {
    json!({"type": "plain_text", "text": escaped(text), "emoji": false})
}

/// A section block. `None` for empty text, which Slack refuses.
fn section(text: &str) -> Option<Value> {
    (!text.trim().is_empty()).then(|| json!({"type": "section", "text": plain(text)}))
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
