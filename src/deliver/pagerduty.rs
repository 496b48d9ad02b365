//! PagerDuty's Events API v2. An incident's id is the key that triggers and resolves its alert.

use reqwest::header::CONTENT_TYPE;
use runlog_core::error::Result;
use runlog_core::text::shortened;
use serde_json::{Value, json};

use super::feed::Outgoing;
use super::http::{Endpoint, Reply};
use super::notice::{Notice, row_lines};

pub(super) const URL: &str = "https://events.pagerduty.com/v2/enqueue";
const MAX_SUMMARY_BYTES: usize = 1024;

pub(super) async fn send(endpoint: &Endpoint, key: &str, dashboard: Option<&str>, event: &Outgoing) -> Result<Reply> {
    let Some(notice) = Notice::of(event) else { return Ok(Reply::Refused("it is not an incident".to_owned())) };
    let mut body = json!({"routing_key": key.trim(), "dedup_key": shortened(&notice.incident.incident_id, 200)});
    if notice.incident.resolved_at.is_some() {
        body["event_action"] = "resolve".into();
    } else {
        let links = notice.links(dashboard).into_iter();
        body["event_action"] = "trigger".into();
        body["client"] = "runlog".into();
        body["payload"] = payload(&notice);
        body["links"] = links.map(|link| json!({"href": link.url.as_str(), "text": link.text})).collect();
    }
    let body = body.to_string();
    endpoint.post(|request| request.header(CONTENT_TYPE, "application/json").body(body.clone())).await
}

/// Every part is cut short, which keeps a request far below the limit of 512 KB.
fn payload(notice: &Notice) -> Value {
    let incident = &notice.incident;
    let summary = format!("{}: {}", notice.headline(), incident.cause.as_deref().unwrap_or("see runlog"));
    json!({
        "summary": summary[..summary.floor_char_boundary(MAX_SUMMARY_BYTES)],
        "source": shortened(&incident.root().resource().to_string(), 200),
        "severity": incident.severity.as_str(),
        "timestamp": incident.opened_at,
        "group": notice.destination.as_deref().map_or("runlog".into(), |id| shortened(id, 200)),
        "class": incident.trouble,
        "custom_details": {
            "affected": notice.affected(),
            "owners": shortened(&incident.owners.join(", "), 1000),
            "rows": incident.rows.as_deref().map(row_lines),
        },
    })
}
