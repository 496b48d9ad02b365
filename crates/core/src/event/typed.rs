//! The event as a Rust value.

use std::borrow::Cow;
use std::fmt;

use chrono::{DateTime, SecondsFormat, Utc};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use serde_json::value::RawValue;

use super::{Severity, Status};
use crate::error::Error;
use crate::json::{self, Object};
use crate::time::Timestamp;

/// The attribute that names the run around an event's own.
pub const PARENT_RUN_ID: &str = "parent_run_id";
/// The attribute that names an event's environment. Without it, the event is of production.
pub const ENVIRONMENT: &str = "environment";
/// The attribute that gives the start of the period whose data a run is for.
pub const PERIOD_START: &str = "period_start";
/// The attribute that names the pull which fetched an event.
pub const PULLED_BY: &str = "pulled_by";
/// The attribute of a wrapped dbt command's outcome that holds a few of its manifest's relations, by node.
pub const DBT_BUILDS: &str = "dbt_builds";

/// What an event happened to, written `TYPE/ID`.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[non_exhaustive]
#[warn(missing_docs)]
pub struct Resource {
    /// The `resource_type` column, such as `sync`.
    pub kind: String,
    /// The `resource_id` column.
    pub id: String,
}

#[warn(missing_docs)]
impl Resource {
    /// The resource of this type and id.
    pub fn new(kind: impl Into<String>, id: impl Into<String>) -> Self {
        Self { kind: kind.into(), id: id.into() }
    }
}

impl std::str::FromStr for Resource {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        match text.split_once('/') {
            Some((kind, id)) if !kind.is_empty() && !id.is_empty() => Ok(Self::new(kind, id)),
            _ => Err(Error::input(format!("{text:?} is not TYPE/ID, such as sync/orders"))),
        }
    }
}

impl fmt::Display for Resource {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.kind, self.id)
    }
}

/// A JSON object whose values are kept as text, so that digits stay as they were typed.
#[derive(Debug, Clone, Default)]
struct RawObject {
    pairs: Vec<(String, Box<RawValue>)>,
}

impl RawObject {
    fn is_empty(&self) -> bool {
        self.pairs.is_empty()
    }

    fn to_json(&self) -> Option<String> {
        let mut object = Object::default();
        for (key, value) in &self.pairs {
            object.push(key, value.get());
        }
        object.finish().map(String::from)
    }

    /// Sets `key`, replacing any earlier value. Text that is not JSON is stored as a JSON string.
    fn set(&mut self, key: String, text: String) {
        let json = json::Value::parse(&text).map_or_else(|_| json::quote(&text), |value| value.json().into_owned());
        self.pairs.retain(|(other, _)| *other != key);
        self.pairs.push((key, RawValue::from_string(json).expect("the scanner accepts only JSON")));
    }
}

impl Serialize for RawObject {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.pairs.iter().map(|(key, value)| (key, value)))
    }
}

macro_rules! event {
    ($($(#[$doc:meta])* $column:ident),* $(,)?) => {
        /// One thing that happened. Each method sets the column of its name.
        ///
        /// ```
        /// # use runlog_core::event::{Event, Resource};
        /// let event = Event::new("run.completed").resource(&Resource::new("sync", "orders")).metric("rows", 1200);
        /// ```
        #[derive(Debug, Clone, Serialize)]
        #[must_use]
        #[warn(missing_docs)]
        pub struct Event {
            occurred_at: DateTime<Utc>,
            event_type: String,
            #[serde(skip_serializing_if = "Option::is_none")]
            severity: Option<Severity>,
            #[serde(skip_serializing_if = "Option::is_none")]
            status: Option<Status>,
            #[serde(skip_serializing_if = "RawObject::is_empty")]
            metrics: RawObject,
            #[serde(skip_serializing_if = "RawObject::is_empty")]
            attributes: RawObject,
            $(#[serde(skip_serializing_if = "Option::is_none")] $column: Option<String>,)*
        }

        #[warn(missing_docs)]
        impl Event {
            /// An event of this type that happens now.
            pub fn new(event_type: impl Into<String>) -> Self {
                Self {
                    occurred_at: Utc::now(),
                    event_type: event_type.into(),
                    severity: None,
                    status: None,
                    metrics: RawObject::default(),
                    attributes: RawObject::default(),
                    $($column: None,)*
                }
            }

            /// The name and value of each text column that is set.
            pub(crate) fn texts(&self) -> impl Iterator<Item = (&'static str, &str)> {
                let columns = [
                    ("event_type", Some(self.event_type.as_str())),
                    ("severity", self.severity.map(Severity::as_str)),
                    ("status", self.status.map(Status::as_str)),
                    $((stringify!($column), self.$column.as_deref()),)*
                ];
                columns.into_iter().filter_map(|(name, value)| Some((name, value?)))
            }

            $($(#[$doc])*
            pub fn $column(mut self, value: impl Into<String>) -> Self {
                self.$column = Some(value.into());
                self
            })*
        }
    };
}

event! {
    /// The type of the resource that the event is about.
    resource_type,
    /// The id of the resource.
    resource_id,
    /// The display name of the resource.
    resource_name,
    /// The run that the event belongs to.
    run_id,
    /// What went wrong.
    error_message,
    /// The event's identity. Events with the same id, time and destination are stored once.
    event_id,
    /// The tenant.
    destination_id,
    /// `system`, `manual` or `api`.
    triggered_by,
    /// Who caused the event.
    author,
    /// A human-readable description.
    message,
}

#[warn(missing_docs)]
impl Event {
    /// Sets the time of the event.
    pub fn occurred_at(mut self, time: DateTime<Utc>) -> Self {
        self.occurred_at = time;
        self
    }

    /// Sets `resource_type` and `resource_id`.
    pub fn resource(self, resource: &Resource) -> Self {
        self.resource_type(&resource.kind).resource_id(&resource.id)
    }

    /// Overrides the catalogue's severity for this event type.
    pub fn severity(mut self, severity: Severity) -> Self {
        self.severity = Some(severity);
        self
    }

    /// Overrides the catalogue's status for this event type.
    pub fn status(mut self, status: Status) -> Self {
        self.status = Some(status);
        self
    }

    /// Adds a key to `metrics`. `rows`, `rows_rejected` and `duration_ms` also fill typed columns.
    pub fn metric(mut self, key: impl Into<String>, value: impl Into<Value>) -> Self {
        self.metrics.set(key.into(), value.into().to_string());
        self
    }

    /// Adds a key to `attributes`.
    pub fn attribute(mut self, key: impl Into<String>, value: impl Into<Value>) -> Self {
        self.attributes.set(key.into(), value.into().to_string());
        self
    }

    #[doc(hidden)]
    pub fn run(&self) -> Option<&str> {
        self.run_id.as_deref()
    }

    /// The event's resource, or `None` unless both its type and its id are set.
    #[doc(hidden)]
    pub fn subject(&self) -> Option<Resource> {
        Some(Resource::new(self.resource_type.as_ref()?, self.resource_id.as_ref()?))
    }

    #[doc(hidden)]
    pub fn destination(&self) -> Option<&str> {
        self.destination_id.as_deref()
    }

    /// Sets the parent run, unless the event already has one or the parent is the event's own run.
    #[doc(hidden)]
    pub fn within(self, parent_run_id: Option<String>) -> Self {
        let parent = parent_run_id.filter(|parent| Some(parent.as_str()) != self.run());
        self.or_attribute(PARENT_RUN_ID, parent)
    }

    /// An attribute as text: a string's content, or else its JSON. `None` if it is absent or null.
    #[doc(hidden)]
    pub fn attribute_text(&self, key: &str) -> Option<String> {
        let (_, value) = self.attributes.pairs.iter().find(|(other, _)| other == key)?;
        Some(json::Value::parse(value.get()).ok()?.non_null()?.text().into_owned())
    }

    /// Sets an attribute if there is a value for it, and the event has none of its own.
    #[doc(hidden)]
    pub fn or_attribute(self, key: &str, value: Option<impl Into<Value>>) -> Self {
        match value {
            Some(value) if self.attribute_text(key).is_none() => self.attribute(key, value),
            _ => self,
        }
    }

    /// Applies `text` to the free-text columns and to the keys of `metrics` and `attributes`, and `json` to each key's
    /// value. Ids are left unchanged, and so is a key for which `json` returns `None`.
    #[doc(hidden)]
    pub fn map(
        mut self,
        text: impl Fn(&str) -> Cow<'_, str>,
        json: impl for<'a> Fn(&str, &'a str) -> Option<Cow<'a, str>>,
    ) -> Self {
        for column in [&mut self.resource_name, &mut self.error_message, &mut self.message, &mut self.author] {
            *column = column.as_deref().map(|value| text(value).into_owned());
        }
        for members in [&mut self.metrics, &mut self.attributes] {
            for (key, value) in std::mem::take(&mut members.pairs) {
                match json(&key, value.get()) {
                    Some(mapped) => members.set(text(&key).into_owned(), mapped.into_owned()),
                    None => members.pairs.push((key, value)),
                }
            }
        }
        self
    }

    /// An event that runlog itself reports, at a time from its own clock.
    #[doc(hidden)]
    pub fn at(time: Timestamp, event_type: &str) -> Self {
        Self::new(event_type).occurred_at(time.to_datetime())
    }

    /// The same columns, as an event of another type and time.
    #[doc(hidden)]
    pub fn retyped(self, event_type: &str, time: Timestamp) -> Self {
        Self { event_type: event_type.to_owned(), occurred_at: time.to_datetime(), ..self }
    }

    /// Adds a metric from user-typed text, which is stored as JSON if it parses and as a string otherwise.
    #[doc(hidden)]
    pub fn typed_metric(mut self, key: &str, text: &str) -> Self {
        self.metrics.set(key.to_owned(), text.to_owned());
        self
    }

    /// Like [`Self::typed_metric`], for `attributes`.
    #[doc(hidden)]
    pub fn typed_attribute(mut self, key: &str, text: &str) -> Self {
        self.attributes.set(key.to_owned(), text.to_owned());
        self
    }

    /// Applies a setter if there is a value for it.
    #[doc(hidden)]
    pub fn maybe<T>(self, set: impl FnOnce(Self, T) -> Self, value: Option<T>) -> Self {
        match value {
            Some(value) => set(self, value),
            None => self,
        }
    }

    pub(crate) fn time_text(&self) -> String {
        self.occurred_at.to_rfc3339_opts(SecondsFormat::AutoSi, true)
    }

    /// The name and JSON of each JSON column that is set.
    pub(crate) fn payloads(&self) -> Vec<(&'static str, String)> {
        let columns = [("metrics", self.metrics.to_json()), ("attributes", self.attributes.to_json())];
        columns.into_iter().filter_map(|(name, json)| Some((name, json?))).collect()
    }

    /// The approximate length of the event as a JSON line. A writer's buffer is measured in this unit.
    pub(crate) fn size(&self) -> usize {
        const TIME: usize = r#"{"occurred_at":"2026-03-01T00:00:00Z"}"#.len();
        const PUNCTUATION: usize = r#""":"","#.len();
        let members = self.metrics.pairs.iter().chain(&self.attributes.pairs);
        let members = members.map(|(key, value)| key.len() + value.get().len());
        let texts = self.texts().map(|(name, value)| name.len() + value.len());
        TIME + texts.chain(members).map(|length| length + PUNCTUATION).sum::<usize>()
    }

    /// Writes the event as one JSON line, for a file that is appended later.
    #[doc(hidden)]
    pub fn write_line(&self, out: &mut Vec<u8>) {
        serde_json::to_writer(&mut *out, self).expect("an event has a JSON form");
        out.push(b'\n');
    }
}
