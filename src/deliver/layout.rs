//! What the messages say, for every kind of sink. They are written for someone who has just been woken. No I/O.

use std::cmp::Reverse;
use std::time::Duration;

use itertools::Itertools;
use reqwest::Url;
use runlog_core::cause;
use runlog_core::event::Severity;
use runlog_core::text::{counted, lasting, shortened};
use runlog_core::time::Timestamp;
use runlog_runs::incident::{ClosedBy, Incident, IncidentMember, Listed, News};
use runlog_runs::{ResourceKey, Zone};
use serde_json::{Map, Value};

use super::audience::{Audience, Notification, Turn};
use super::feed::Outgoing;
use super::message::{Bundle, Link, Message, Tone};
use crate::report::Report;

const AFFECTED_SHOWN: usize = 10;
const MAX_LINK_BYTES: usize = 1000;

pub(super) struct Layout {
    pub audience: Audience,
    pub dashboard_url: Option<String>,
    pub zone: Zone,
}

impl Layout {
    pub(super) fn message(&self, event: &Outgoing) -> Message {
        match &event.notification {
            Some(notification) => self.of_incident(event, notification),
            None => of_event(event),
        }
    }

    /// The messages for events that go in one request. Of an incident's news, only the latest is kept.
    pub(super) fn bundle(&self, events: &[Outgoing]) -> Bundle {
        let told = events.iter().filter_map(|event| Some((event, event.notification.as_ref()?)));
        let mut stories = told.into_grouping_map_by(|(_, it)| &it.incident.incident_id).collect::<Vec<_>>();
        if stories.is_empty() {
            return Bundle { messages: events.iter().map(of_event).collect(), is_of_events: true };
        }
        let in_order =
            events.iter().filter_map(|event| stories.remove(&event.notification.as_ref()?.incident.incident_id));
        let messages =
            in_order.map(|story| (self.of_story(&story), Reverse(story[story.len() - 1].1.incident.affected_count())));
        let messages = messages.sorted_by_key(|(message, size)| (message.tone, *size));
        Bundle { messages: messages.map(|(message, _)| message).collect(), is_of_events: false }
    }

    /// One message for several events of an incident.
    fn of_story(&self, story: &[(&Outgoing, &Notification)]) -> Message {
        let (last_event, last) = story[story.len() - 1];
        let news = story.iter().rfind(|(_, it)| matches!(it.turn, Turn::Opens | Turn::Continues));
        match (last.turn, news) {
            (Turn::Ends, Some((event, news))) if story[0].1.turn == Turn::Opens => {
                let (incident, details) = (&last.incident, self.of_incident(event, news));
                let (root, trouble) = (root(incident, event), news.incident.trouble.in_words());
                let headline = format!("{root} was {trouble} for {}, and that is over", length(incident));
                let footer = Some(incident.incident_id.clone());
                Message { tone: Tone::Good, label: None, headline, footer, mentions: Vec::new(), ..details }
            }
            (Turn::Acknowledges, Some((event, news))) => {
                let (mut message, taken) = (self.of_incident(event, news), self.of_incident(last_event, last));
                message.paragraphs.push([Some(taken.headline), taken.cause].into_iter().flatten().join("\n"));
                Message { footer: taken.footer, ..message }
            }
            _ => self.of_incident(last_event, last),
        }
    }

    fn of_incident(&self, event: &Outgoing, notification: &Notification) -> Message {
        let Notification { incident, turn, .. } = notification;
        let (root, trouble) = (root(incident, event), incident.trouble.in_words());
        let affected = match notification.is_only_affected() {
            true => format!("Affects {}: ", notification.teams.iter().map(|team| &team.name).join(", ")),
            false => String::new(),
        };
        let plain = Message {
            topic: format!("{affected}{root} is {trouble}"),
            footer: Some(incident.incident_id.clone()),
            ..Message::default()
        };
        match turn {
            Turn::Opens | Turn::Continues => {
                let is_critical = incident.severity == Severity::Critical && affected.is_empty();
                let again = incident.news.filter(|_| *turn == Turn::Continues && affected.is_empty());
                let mentions = notification.teams.iter().filter(|team| team.responsible && !team.muted);
                let mentions = mentions.filter(|_| again != Some(News::NewOwner));
                let is_to_take = affected.is_empty() && incident.acknowledged_by.is_none();
                let recovered = incident.affected().iter().filter(|member| !member.in_trouble).count();
                let state = match incident.root().in_trouble {
                    true => format!("{}{}", plain.topic, others(incident.affected_count() - recovered)),
                    false => format!("{affected}{root} has recovered, and what failed with it has not"),
                };
                let id = &incident.incident_id;
                Message {
                    tone: if is_critical { Tone::Critical } else { Tone::Warning },
                    label: affected.is_empty().then(|| incident.severity.as_str()),
                    headline: format!("{}{state}{}", again.map_or("", lead), pauses(incident)),
                    cause: incident.cause.clone(),
                    paragraphs: Vec::from_iter(incident.rows.as_deref().map(row_lines)),
                    facts: self.facts(notification),
                    footer: Some(if is_to_take { format!("To take it: runlog ack {id}") } else { id.clone() }),
                    links: self.links(incident, event),
                    mentions: mentions.filter_map(|it| self.audience.teams.get(&it.name)?.mention.clone()).collect(),
                    ..plain
                }
            }
            Turn::Acknowledges => {
                let who = incident.acknowledged_by.as_deref().unwrap_or("someone");
                Message { headline: format!("Taken by {who}: {root}"), cause: incident.cause.clone(), ..plain }
            }
            Turn::Ends | Turn::EndsSilently => {
                let headline = format!(
                    "{} after {}: {root}{}",
                    ending(incident),
                    length(incident),
                    others(incident.affected_count())
                );
                Message { tone: Tone::Good, headline, ..plain }
            }
        }
    }

    fn facts(&self, notification: &Notification) -> Vec<(&'static str, String)> {
        let incident = &notification.incident;
        let yours = notification
            .teams
            .iter()
            .filter(|team| notification.is_only_affected() || (team.due && !incident.root().in_trouble));
        let facts = [
            ("Yours", Some(yours.filter_map(|team| names(&team.resources)).join("; "))),
            ("Since", Some(self.zone.spell(incident.opened_at.into()))),
            ("Project", incident.project.as_deref().map(|name| shortened(name, 80).into_owned())),
            ("Environment", Some(shortened(incident.environment.as_deref().unwrap_or("production"), 80).into_owned())),
            ("Team", incident.team_names(true)),
            ("Owners", Some(shortened(&incident.owners.join(", "), 300).into_owned())),
            ("Taken by", incident.acknowledged_by.clone()),
            ("Tables waiting", names(&incident.tables)),
            ("Dashboards waiting", names(&incident.dashboards)),
            ("Affected", affected(incident)),
        ];
        facts.into_iter().filter_map(|(name, value)| Some((name, value.filter(|value| !value.is_empty())?))).collect()
    }

    fn links(&self, incident: &Incident, event: &Outgoing) -> Vec<Link> {
        let mut query = url::form_urlencoded::Serializer::new(String::new());
        query.append_pair("id", &incident.incident_id);
        query.extend_pairs(event.text("destination_id").map(|id| ("destination", id)));
        let run = incident.url.as_deref().and_then(web_url).map(|url| Link { text: "The failed run", url });
        let links = self.dashboard(&format!("/incident?{}", query.finish())).into_iter().chain(run);
        links.filter(|link| link.url.as_str().len() <= MAX_LINK_BYTES).collect()
    }

    fn dashboard(&self, page: &str) -> Option<Link> {
        let mut url = web_url(self.dashboard_url.as_deref()?)?;
        url.set_fragment(Some(page));
        Some(Link { text: "Dashboard", url })
    }

    pub(super) fn digest(&self, report: &Report) -> Message {
        Message {
            headline: report.title().to_owned(),
            topic: report.title().to_owned(),
            cause: Some(report.summary().to_owned()),
            paragraphs: report.outline(),
            links: Vec::from_iter(self.dashboard("/incidents")),
            ..Message::default()
        }
    }

    /// It has the links and mentions of a real message, so that those can be checked too.
    pub(super) fn sample(&self, sink: &str) -> Message {
        let teams = Some(self.audience.teams.keys().join(", ")).filter(|_| self.audience.is_named);
        let headline = format!("A test of the sink {sink}");
        Message {
            topic: headline.clone(),
            headline,
            cause: Some("Nothing is broken. Someone ran runlog deliver --test.".to_owned()),
            facts: vec![("Teams", teams.unwrap_or("all".to_owned()))],
            links: Vec::from_iter(self.dashboard("/incidents")),
            mentions: self.audience.teams.values().filter_map(|team| team.mention.clone()).collect(),
            ..Message::default()
        }
    }
}

fn of_event(event: &Outgoing) -> Message {
    let joined = |columns: &[&str], separator| columns.iter().filter_map(|column| event.text(column)).join(separator);
    let resource =
        event.text("resource_name").map_or_else(|| joined(&["resource_type", "resource_id"], "/"), Into::into);
    let severity = joined(&["severity"], "");
    let headline =
        shortened(format!("[{severity}] {} {resource}", joined(&["event_type"], "")).trim(), 300).into_owned();
    let error = event.text("error_message").and_then(|error| cause::line_of(&error));
    let rows = event.attribute("rows").filter(|_| event.text("event_type").as_deref() == Some("alert.firing"));
    Message {
        tone: match &*severity {
            "critical" => Tone::Critical,
            "warning" => Tone::Warning,
            _ => Tone::Plain,
        },
        topic: headline.clone(),
        headline,
        cause: error.or_else(|| Some(shortened(&event.text("message")?, 2000).into_owned())),
        paragraphs: Vec::from_iter(rows.map(|rows| row_lines(&rows))),
        footer: Some(joined(&["occurred_at", "destination_id", "run_id", "author"], " · ")),
        ..Message::default()
    }
}

/// The root and where it is, such as "sync/orders in acme (eu)".
fn root(incident: &Incident, event: &Outgoing) -> String {
    let destination = event.text("destination_id");
    let [destination, environment] =
        [destination.as_deref(), incident.environment.as_deref()].map(|name| Some(shortened(name?, 60).into_owned()));
    let place = ResourceKey { destination, environment, ..ResourceKey::default() }.whereabouts();
    format!("{}{place}", shortened(&incident.root().label(), 150))
}

/// How a headline begins when the sink has been told of the incident before.
fn lead(news: News) -> &'static str {
    match news {
        News::Opened | News::Paused | News::NewRows => "",
        News::NewCause => "New cause: ",
        News::Critical => "Now critical: ",
        News::NewError => "New error: ",
        News::Worse => "Much worse: ",
        News::Reminder => "Nobody has taken this: ",
        News::Spread | News::NewOwner => "Spreading: ",
    }
}

fn ending(incident: &Incident) -> &'static str {
    match incident.closed_by {
        None => "Resolved",
        Some(ClosedBy::Pause) => "Closed by a pause",
        Some(ClosedBy::Resume) => "Closed by a resume",
        Some(ClosedBy::Retire) => "Closed by retirement",
        Some(ClosedBy::Reassessment) if incident.merged_into.is_some() => "Closed as part of another incident",
        Some(ClosedBy::Reassessment) => "Closed as no trouble under the current rules",
    }
}

fn length(incident: &Incident) -> String {
    let lasted = Timestamp::from(incident.resolved_at.unwrap_or(incident.opened_at)).since(incident.opened_at.into());
    lasting(Duration::from_mins(lasted.as_secs().div_ceil(60)))
}

fn others(count: usize) -> String {
    match count {
        0 => String::new(),
        count => format!(", and {} with it", counted(count as u64, "other")),
    }
}

/// The end of a headline that says which jobs are no longer run. It is empty if none is paused.
fn pauses(incident: &Incident) -> String {
    let paused: Vec<&IncidentMember> = incident.resources.iter().filter(|member| member.paused).collect();
    let who = match paused[..] {
        [] => return String::new(),
        [only] if only == incident.root() && incident.affected().is_empty() => "it is".to_owned(),
        [only] => format!("{} is", shortened(&only.label(), 80)),
        _ => format!("{} are", counted(paused.len() as u64, "job")),
    };
    format!("; {who} paused until a trial run succeeds")
}

fn affected(incident: &Incident) -> Option<String> {
    let shown = incident.affected().iter().take(AFFECTED_SHOWN).map(|it| shortened(&it.label(), 80).into_owned());
    and_more(shown.collect(), incident.affected_count())
}

fn names(listed: &Listed) -> Option<String> {
    and_more(listed.first.iter().map(|named| named.name.clone()).collect(), listed.count)
}

/// `None` if none is shown.
fn and_more(shown: Vec<String>, count: usize) -> Option<String> {
    match count.saturating_sub(shown.len()) {
        _ if shown.is_empty() => None,
        0 => Some(shown.join(", ")),
        more => Some(format!("{} and {more} more", shown.join(", "))),
    }
}

fn web_url(text: &str) -> Option<Url> {
    Url::parse(text).ok().filter(|url| matches!(url.scheme(), "http" | "https"))
}

/// A rule's rows, from their JSON: a line of `column=value` for each.
fn row_lines(rows: &str) -> String {
    let cell = |(column, value): (&String, &Value)| match value {
        Value::String(text) => format!("{column}={text}"),
        other => format!("{column}={other}"),
    };
    let rows: Vec<Map<String, Value>> = serde_json::from_str(rows).unwrap_or_default();
    rows.iter().map(|row| shortened(&row.iter().map(cell).join(", "), 200).into_owned()).join("\n")
}
