//! PagerDuty's Events API v2. An incident's id is the key that triggers, acknowledges and resolves its alert.

use runlog_core::text::shortened;
use serde_json::{Map, Value, json};

use super::audience::{Notification, Turn};
use super::message::Message;

pub(super) const URL: &str = "https://events.pagerduty.com/v2/enqueue";
const MAX_SUMMARY_BYTES: usize = 1024;

pub(super) fn body(key: &str, notification: &Notification, message: &Message, destination: Option<&str>) -> Value {
    let incident = &notification.incident;
    match notification.turn {
        Turn::Acknowledges => action(key, &incident.incident_id, "acknowledge"),
        Turn::Ends | Turn::EndsSilently => resolve(key, &incident.incident_id),
        Turn::Opens | Turn::Continues => {
            let mut body = trigger(key, &incident.incident_id, message);
            let payload = &mut body["payload"];
            payload["source"] = shortened(&incident.root().resource().to_string(), 200).into();
            payload["severity"] = incident.severity.as_str().into();
            payload["timestamp"] = json!(incident.opened_at);
            payload["group"] = shortened(destination.unwrap_or("runlog"), 200).into();
            payload["class"] = json!(incident.trouble);
            body
        }
    }
}

/// The requests that open an alert and close it again.
pub(super) fn sample(key: &str, id: &str, message: &Message) -> [Value; 2] {
    [trigger(key, id, message), resolve(key, id)]
}

pub(super) fn resolve(key: &str, id: &str) -> Value {
    action(key, id, "resolve")
}

fn action(key: &str, id: &str, action: &str) -> Value {
    json!({"routing_key": key.trim(), "dedup_key": shortened(id, 200), "event_action": action})
}

/// Every part of a message is short, which keeps a request far below the limit of 512 KB.
fn trigger(key: &str, id: &str, message: &Message) -> Value {
    let summary = format!("{}: {}", message.headline, message.cause.as_deref().unwrap_or("see runlog"));
    let facts = message.facts.iter().map(|(name, value)| (name.to_lowercase(), value.as_str().into()));
    let rows = message.paragraphs.first().map(|rows| ("rows".to_owned(), rows.as_str().into()));
    let mut body = action(key, id, "trigger");
    body["client"] = "runlog".into();
    body["links"] = message.links.iter().map(|link| json!({"href": link.url.as_str(), "text": link.text})).collect();
    body["payload"] = json!({
        "summary": summary[..summary.floor_char_boundary(MAX_SUMMARY_BYTES)],
        "source": "runlog",
        "severity": "info",
        "custom_details": facts.chain(rows).collect::<Map<_, _>>(),
    });
    body
}
