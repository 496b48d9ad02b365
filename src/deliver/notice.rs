//! The text and links of an incident's event, for the sinks that notify people.

use itertools::Itertools;
use reqwest::Url;
use runlog_core::text::{counted, lasting, shortened};
use runlog_core::time::Timestamp;
use runlog_runs::ResourceKey;
use runlog_runs::incident::{ClosedBy, Incident, IncidentMember};
use serde_json::{Map, Value};

use super::feed::Outgoing;

const AFFECTED_SHOWN: usize = 10;

pub(super) struct Notice {
    pub incident: Incident,
    pub destination: Option<String>,
}

pub(super) struct Link {
    pub text: &'static str,
    pub url: Url,
}

impl Notice {
    /// `None` unless the event is an incident event in the form that the monitor writes.
    pub(super) fn of(event: &Outgoing) -> Option<Self> {
        let incident = Incident::from_event(&event.text("attributes")?, event.text("message").map(Into::into))?;
        Some(Self { incident, destination: event.text("destination_id").map(Into::into) })
    }

    /// The incident in one line, such as "sync/orders is failing, and 3 others with it".
    pub(super) fn headline(&self) -> String {
        let incident = &self.incident;
        let [destination, environment] =
            [&self.destination, &incident.environment].map(|name| Some(shortened(name.as_ref()?, 60).into_owned()));
        let place = ResourceKey { destination, environment, ..ResourceKey::default() }.whereabouts();
        let root = format!("{}{place}", shortened(&incident.root().label(), 150));
        let others = match incident.affected_count() {
            0 => String::new(),
            count => format!(", and {} with it", counted(count as u64, "other")),
        };
        match incident.resolved_at {
            Some(at) => {
                let minutes = Timestamp::from(at).since(incident.opened_at.into()).as_secs().div_ceil(60);
                let ended = match incident.closed_by {
                    None => "Resolved",
                    Some(ClosedBy::Pause) => "Closed by a pause",
                    Some(ClosedBy::Resume) => "Closed by a resume",
                    Some(ClosedBy::Retire) => "Closed by retirement",
                    Some(ClosedBy::Reassessment) if incident.merged_into.is_some() => {
                        "Closed as part of another incident"
                    }
                    Some(ClosedBy::Reassessment) => "Closed as no trouble under the current rules",
                };
                format!("{ended} after {}: {root}{others}", lasting(std::time::Duration::from_mins(minutes)))
            }
            None => format!("{root} is {}{others}{}", incident.trouble.in_words(), self.pauses()),
        }
    }

    /// The end of a headline that says which jobs are no longer run. It is empty if none is paused.
    fn pauses(&self) -> String {
        let paused: Vec<&IncidentMember> = self.incident.resources.iter().filter(|member| member.paused).collect();
        let who = match paused[..] {
            [] => return String::new(),
            [only] if only == self.incident.root() && self.incident.affected().is_empty() => "it is".to_owned(),
            [only] => format!("{} is", shortened(&only.label(), 80)),
            _ => format!("{} are", counted(paused.len() as u64, "job")),
        };
        format!("; {who} paused until a trial run succeeds")
    }

    /// Lists the affected resources. `None` if only the root cause is affected.
    pub(super) fn affected(&self) -> Option<String> {
        let affected = Some(self.incident.affected()).filter(|affected| !affected.is_empty())?;
        let label = |member: &IncidentMember| shortened(&member.label(), 80).into_owned();
        let shown = affected.iter().take(AFFECTED_SHOWN).map(label).join(", ");
        Some(match self.incident.affected_count().saturating_sub(AFFECTED_SHOWN) {
            0 => shown,
            more => format!("{shown} and {more} more"),
        })
    }

    pub(super) fn links(&self, dashboard: Option<&str>) -> Vec<Link> {
        let page = |mut url: Url| {
            let mut query = url::form_urlencoded::Serializer::new(String::new());
            query.append_pair("id", &self.incident.incident_id);
            query.extend_pairs(self.destination.iter().map(|id| ("destination", id)));
            url.set_fragment(Some(&format!("/incident?{}", query.finish())));
            url
        };
        let dashboard = dashboard.and_then(web_url).map(|url| Link { text: "Dashboard", url: page(url) });
        let run = self.incident.url.as_deref().and_then(web_url).map(|url| Link { text: "The failed run", url });
        dashboard.into_iter().chain(run).filter(|link| link.url.as_str().len() <= 1000).collect()
    }
}

fn web_url(text: &str) -> Option<Url> {
    Url::parse(text).ok().filter(|url| matches!(url.scheme(), "http" | "https"))
}

/// A rule's rows, from their JSON: a line of `column=value` for each.
pub(super) fn row_lines(rows: &str) -> String {
    let cell = |(column, value): (&String, &Value)| match value {
        Value::String(text) => format!("{column}={text}"),
        other => format!("{column}={other}"),
    };
    let rows: Vec<Map<String, Value>> = serde_json::from_str(rows).unwrap_or_default();
    rows.iter().map(|row| shortened(&row.iter().map(cell).join(", "), 200).into_owned()).join("\n")
}
