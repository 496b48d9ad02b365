//! A sink's settings.

use std::collections::BTreeMap;
use std::time::Duration;

use runlog_core::event::Resource;
use runlog_core::event::catalogue::{INCIDENT_EVENTS, MONITOR_SOURCE};
use runlog_runs::{SINK, Schedule};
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
    /// Mail, through an SMTP server.
    Email,
    /// A workflow in Microsoft Teams.
    Teams,
}

/// What a sink gets.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Sends {
    /// Each event. Only a store and OTLP get those about incidents.
    Events,
    /// The opening and resolving of incidents.
    Incidents,
    /// Only the report, on the schedule in `digest`.
    Digest,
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
    /// What the sink gets. If unset, incidents for `pagerduty`, `email`, `teams` and any sink that a team names, and
    /// otherwise events.
    pub send: Option<Sends>,
    /// The sink's URL.
    pub url: Option<String>,
    /// The variable that holds the URL, where that is itself a secret, as Slack's is.
    pub url_env: Option<String>,
    /// Only events for which this SQL is true. In a file, the key is `where`.
    #[serde(rename = "where")]
    pub condition: Option<String>,
    /// The variable that holds a webhook's signing secret, an OTLP bearer token, a PagerDuty integration key, a
    /// mail server's password, or the key that a store sink hashes with.
    pub secret_env: Option<String>,
    /// Only this destination's rows.
    pub destination: Option<String>,
    /// Older events are skipped. No limit for `store` and `otlp`, and otherwise a day.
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
    /// When to send the report, in cron's five fields and the time zone of `[monitor]`.
    pub digest: Option<String>,
    /// The address that mail is sent from.
    pub from: Option<String>,
    /// The addresses that mail is sent to.
    #[serde(default, deserialize_with = "one_or_many")]
    pub to: Vec<String>,
    /// The name with which to log in to a mail server.
    pub user: Option<String>,
}

fn one_or_many<'de, D: serde::Deserializer<'de>>(source: D) -> Result<Vec<String>, D::Error> {
    #[derive(Deserialize)]
    #[serde(untagged, expecting = "an address, or a list of them")]
    enum Given {
        One(String),
        Many(Vec<String>),
    }
    Ok(match Given::deserialize(source)? {
        Given::One(one) => vec![one],
        Given::Many(many) => many,
    })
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
            digest: None,
            from: None,
            to: Vec::new(),
            user: None,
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
        let is_email = self.kind == SinkKind::Email;
        if !self.headers_env.is_empty() && (self.kind == SinkKind::Store || is_email) {
            return Err(format!("sink {name}: headers_env is not for store and email sinks"));
        }
        if (self.from.is_some() || !self.to.is_empty() || self.user.is_some()) && !is_email {
            return Err(format!("sink {name}: from, to and user are for email sinks"));
        }
        if is_email && self.user.is_some() != self.secret_env.is_some() {
            return Err(format!("sink {name}: user and secret_env go together"));
        }
        match &self.digest {
            Some(_) if is_pagerduty || !self.tells_people() => {
                Err(format!("sink {name}: a digest is for email, slack, teams and webhook sinks"))
            }
            Some(schedule) => {
                Schedule::parse(schedule).map(drop).map_err(|cause| format!("sink {name}: digest: {cause}"))
            }
            None if self.send == Some(Sends::Digest) => Err(format!("sink {name} needs a schedule in digest")),
            None => Ok(()),
        }
    }

    /// The resource of the events about the sink's own failures.
    pub(crate) fn resource(&self) -> Resource {
        Resource::new(SINK, &self.name)
    }

    pub(super) fn timeout(&self) -> Duration {
        self.timeout.unwrap_or(Duration::from_secs(10))
    }

    /// Whether the sink is one for alerts, and not one that keeps a copy of the log.
    pub(crate) fn tells_people(&self) -> bool {
        !matches!(self.kind, SinkKind::Otlp | SinkKind::Store)
    }

    /// Whether the sink gets messages written from events, and not the events themselves.
    pub(super) fn gets_messages(&self) -> bool {
        self.tells_people() && self.kind != SinkKind::Webhook
    }

    pub(crate) fn sends_incidents(&self) -> bool {
        let by_default = matches!(self.kind, SinkKind::Pagerduty | SinkKind::Email | SinkKind::Teams);
        self.send.map_or(by_default, |send| send == Sends::Incidents)
    }

    pub(super) fn age_limit(&self) -> Option<Duration> {
        self.max_age.or(self.tells_people().then_some(runlog_core::time::DAY))
    }

    /// A SQL condition for the kinds of events that this sink gets. One for alerts gets none about its own failures,
    /// since those could reach it only when they are over.
    pub(super) fn kind_of_events(&self) -> String {
        let of_incident = format!("event_type IN ('{}')", INCIDENT_EVENTS.join("', '"));
        let is_monitors = format!("source = '{MONITOR_SOURCE}'");
        let kind = match () {
            () if self.send == Some(Sends::Digest) => "false".to_owned(),
            () if self.sends_incidents() => format!("{of_incident} AND {is_monitors}"),
            () if self.tells_people() => format!("NOT ({of_incident})"),
            () => return "true".to_owned(),
        };
        format!("{kind} AND ({is_monitors} AND resource_type = '{SINK}' AND resource_id = '{}') IS NOT TRUE", self.name)
    }
}
