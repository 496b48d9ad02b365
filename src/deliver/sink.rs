//! A sink's settings.

use std::collections::BTreeMap;
use std::time::Duration;

use runlog_core::event::catalogue::{INCIDENT_EVENTS, INCIDENT_RESOLVED, MONITOR_SOURCE};
use serde::Deserialize;

/// The kind of service that a sink sends to.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum SinkKind {
    /// One event in each request, as JSON.
    Webhook,
    /// A Slack incoming webhook.
    Slack,
    /// OpenTelemetry logs over HTTP.
    Otlp,
    /// Another runlog store.
    Store,
    /// PagerDuty's Events API v2. It gets incidents.
    Pagerduty,
}

/// What a sink gets.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Sends {
    /// Each event. A webhook and Slack get none about incidents.
    Events,
    /// The opening and resolving of incidents.
    Incidents,
}

/// Somewhere that events are delivered to.
#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Sink {
    /// The sink's name, which also names its stored cursor.
    pub name: String,
    /// The kind of service.
    pub kind: SinkKind,
    /// What the sink gets. If unset, incidents for `pagerduty` and events for the other kinds.
    pub send: Option<Sends>,
    /// The sink's URL.
    pub url: Option<String>,
    /// The variable that holds the URL, where that is itself a secret, as Slack's is.
    pub url_env: Option<String>,
    /// Only events for which this SQL is true. In a file, the key is `where`.
    #[serde(rename = "where")]
    pub condition: Option<String>,
    /// The variable that holds a webhook's signing secret, an OTLP bearer token, a PagerDuty integration key, or the
    /// key that a store sink hashes with.
    pub secret_env: Option<String>,
    /// Only this destination's rows.
    pub destination: Option<String>,
    /// Older events are skipped. A day for `webhook`, `slack` and `pagerduty`; otherwise no limit.
    #[serde(default, with = "humantime_serde")]
    pub max_age: Option<Duration>,
    /// How long to wait for one reply. Ten seconds if unset.
    #[serde(default, with = "humantime_serde")]
    pub timeout: Option<Duration>,
    /// Columns that a store sink leaves NULL.
    #[serde(default)]
    pub block: Vec<String>,
    /// Columns that a store sink replaces with a keyed hash.
    #[serde(default)]
    pub hash: Vec<String>,
    /// Headers to send, each with the variable that holds its value.
    #[serde(default)]
    pub headers_env: BTreeMap<String, String>,
    /// Options for a store sink's bucket, such as `region`. They override the environment.
    #[serde(default)]
    pub store_options: BTreeMap<String, String>,
    /// More such options, each with the variable that holds its value, such as `secret_access_key`.
    #[serde(default)]
    pub store_options_env: BTreeMap<String, String>,
}

impl Sink {
    /// A sink that still needs one of `url` and `url_env`.
    pub fn new(name: impl Into<String>, kind: SinkKind) -> Self {
        Self {
            name: name.into(),
            kind,
            send: None,
            url: None,
            url_env: None,
            condition: None,
            secret_env: None,
            destination: None,
            max_age: None,
            timeout: None,
            block: Vec::new(),
            hash: Vec::new(),
            headers_env: BTreeMap::new(),
            store_options: BTreeMap::new(),
            store_options_env: BTreeMap::new(),
        }
    }

    pub(crate) fn check(&self) -> Result<(), String> {
        let name = &self.name;
        let is_pagerduty = self.kind == SinkKind::Pagerduty;
        if is_pagerduty && (self.secret_env.is_none() || self.send == Some(Sends::Events)) {
            return Err(format!("sink {name}: pagerduty sends incidents, and needs its integration key in secret_env"));
        }
        if self.url.is_some() == self.url_env.is_some() && (self.url.is_some() || !is_pagerduty) {
            return Err(format!("sink {name} needs one of url and url_env"));
        }
        if (!self.block.is_empty() || !self.hash.is_empty()) && self.kind != SinkKind::Store {
            return Err(format!("sink {name}: block and hash are for store sinks"));
        }
        if (!self.store_options.is_empty() || !self.store_options_env.is_empty()) && self.kind != SinkKind::Store {
            return Err(format!("sink {name}: store_options and store_options_env are for store sinks"));
        }
        if !self.headers_env.is_empty() && self.kind == SinkKind::Store {
            return Err(format!("sink {name}: headers_env is not for store sinks"));
        }
        Ok(())
    }

    pub(super) fn tells_people(&self) -> bool {
        matches!(self.kind, SinkKind::Webhook | SinkKind::Slack | SinkKind::Pagerduty)
    }

    /// Whether the sink gets messages written from events, and not the events themselves.
    pub(super) fn gets_messages(&self) -> bool {
        matches!(self.kind, SinkKind::Slack | SinkKind::Pagerduty)
    }

    pub(super) fn sends_incidents(&self) -> bool {
        self.send == Some(Sends::Incidents) || self.kind == SinkKind::Pagerduty
    }

    pub(super) fn age_limit(&self) -> Option<Duration> {
        self.max_age.or(self.tells_people().then_some(runlog_core::time::DAY))
    }

    /// A SQL condition for the event types that this sink gets.
    pub(super) fn kind_of_events(&self) -> String {
        let of_incident = format!("event_type IN ('{}')", INCIDENT_EVENTS.join("', '"));
        if !self.sends_incidents() {
            return if self.tells_people() { format!("NOT ({of_incident})") } else { "true".to_owned() };
        }
        let is = |flag: &str| format!("(attributes ->> '{flag}') = 'true'");
        let ends_announced =
            format!("(event_type = '{INCIDENT_RESOLVED}' AND (attributes ->> 'announced_at') IS NOT NULL)");
        let wanted = match self.kind {
            SinkKind::Slack => is("announce"),
            SinkKind::Pagerduty => format!("{} OR {ends_announced}", is("announce")),
            _ => format!("NOT ({} OR {}) OR {ends_announced}", is("muted"), is("historical")),
        };
        format!("{of_incident} AND source = '{MONITOR_SOURCE}' AND ({wanted})")
    }
}
