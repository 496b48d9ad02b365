//! Messages as an Adaptive Card, for a workflow in Microsoft Teams.
//!
//! Users' text goes only into text runs. Unlike text blocks and fact sets, those are not read as Markdown.

use itertools::Itertools;
use runlog_core::text::shortened;
use serde_json::{Value, json};

use super::message::{Bundle, Message, Tone};

/// Teams refuses a message of about 28 KB, and counts what it wraps the card in. This leaves room for that.
const MAX_BODY_BYTES: usize = 19_000;
/// Of that, the messages that are shown in full may take this much.
const MAX_BYTES_IN_FULL: usize = 14_000;
const SHOWN_IN_FULL: usize = 4;
const MAX_CHARACTERS: usize = 1000;

pub(super) fn body(bundle: &Bundle) -> Value {
    let (mut body, mut bytes, mut shown) = (Vec::new(), 0, 0);
    let size = |element: &Value| element.to_string().len() + 1;
    for message in bundle.messages.iter().take(SHOWN_IN_FULL) {
        let elements = elements_of(message);
        if shown > 0 && bytes + elements.iter().map(size).sum::<usize>() > MAX_BYTES_IN_FULL {
            break;
        }
        for element in elements {
            if bytes + size(&element) <= MAX_BYTES_IN_FULL {
                bytes += size(&element);
                body.push(element);
            }
        }
        shown += 1;
    }
    if shown < bundle.messages.len() {
        body.push(heading(&format!("And {} more:", bundle.messages.len() - shown), Tone::Plain));
        let has_room = |element: &Value| {
            bytes += size(element);
            bytes <= MAX_BODY_BYTES
        };
        body.extend(bundle.briefs(shown).map(|text| line([run(&text.replace('\n', ": "))])).take_while(has_room));
    }
    let card = json!({
        "$schema": "http://adaptivecards.io/schemas/adaptive-card.json",
        "type": "AdaptiveCard",
        "version": "1.4",
        "msteams": {"width": "Full"},
        "body": body,
    });
    let attachment =
        json!({"contentType": "application/vnd.microsoft.card.adaptive", "contentUrl": null, "content": card});
    json!({"type": "message", "attachments": [attachment]})
}

fn elements_of(message: &Message) -> Vec<Value> {
    let mut elements = vec![heading(&message.title(), message.tone)];
    // A text run shows no line breaks, so each line is an element.
    for text in message.cause.iter().chain(&message.paragraphs) {
        elements.extend(spaced(text.lines().filter(|text| !text.trim().is_empty()).map(|text| line([run(text)]))));
    }
    let fact = |(name, value): &(&str, String)| line([with(run(&format!("{name}: ")), "weight", "Bolder"), run(value)]);
    elements.extend(spaced(message.facts.iter().map(fact)));
    elements.extend(spaced(message.footer.iter().map(|text| line([with(run(text), "isSubtle", true)]))));
    let actions =
        message.links.iter().map(|it| json!({"type": "Action.OpenUrl", "title": it.text, "url": it.url.as_str()}));
    elements
        .extend((!message.links.is_empty()).then(|| json!({"type": "ActionSet", "actions": actions.collect_vec()})));
    elements
}

fn heading(text: &str, tone: Tone) -> Value {
    let color = match tone {
        Tone::Critical => "Attention",
        Tone::Warning => "Warning",
        Tone::Plain => "Default",
        Tone::Good => "Good",
    };
    let text = with(with(with(run(text), "weight", "Bolder"), "size", "Medium"), "color", color);
    with(with(line([text]), "spacing", "Large"), "separator", true)
}

/// Sets the lines apart from what is above them.
fn spaced(lines: impl Iterator<Item = Value>) -> impl Iterator<Item = Value> {
    lines.enumerate().map(|(number, line)| if number == 0 { with(line, "spacing", "Default") } else { line })
}

fn line(runs: impl IntoIterator<Item = Value>) -> Value {
    json!({"type": "RichTextBlock", "spacing": "None", "inlines": Vec::from_iter(runs)})
}

/// A text run does expand `{{DATE(...)}}` and `{{TIME(...)}}`. An invisible word joiner keeps those as they are.
fn run(text: &str) -> Value {
    let text = shortened(text, MAX_CHARACTERS).replace("{{DATE", "{{\u{2060}DATE").replace("{{TIME", "{{\u{2060}TIME");
    json!({"type": "TextRun", "text": text})
}

fn with(mut element: Value, key: &str, value: impl Into<Value>) -> Value {
    element[key] = value.into();
    element
}
