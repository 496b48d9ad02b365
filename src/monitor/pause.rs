//! Pausing, muting and retiring resources, and letting trial runs out of an automatic pause.

use std::collections::BTreeMap;
use std::time::Duration;

use chrono::{DateTime, Utc};
use itertools::Itertools;

use super::pattern;
use crate::append::Appender;
use crate::catalog::Catalog;
use crate::declared::has_wildcards;
use crate::error::{Error, ErrorKind, Result};
use crate::event::{Event, Resource};
use crate::runs::{NoticeKind, ResourceKey, Summary};
use crate::schedule::Zone;
use crate::table::{Change, TransactionId, retry_on_conflict};
use crate::text::digest;
use crate::time::{HOUR, Timestamp};

/// An hourly job's start wanders by seconds, and must not miss every other trial for it.
const TRIAL_EVERY: Duration = Duration::from_mins(59);
const LONGEST_MUTE: Duration = Duration::from_hours(100 * 366 * 24);

/// What [`Log::control`](crate::Log::control) does to resources.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Control {
    /// Stops their runs, until they are resumed.
    Pause,
    /// Allows runs again, and starts their failure streaks afresh.
    Resume,
    /// Goes on recording, and tells nobody for this long. Zero ends a mute.
    Mute(Duration),
    /// Raises no signals until they run again.
    Retire,
}

/// Whether a job may start.
#[derive(Debug, Clone, Copy, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "snake_case", tag = "admission")]
pub(crate) enum Admission {
    Free,
    /// It is paused automatically, and this run may show that it works again.
    Trial,
    PausedByHand,
    AwaitingTrial {
        from: DateTime<Utc>,
    },
}

impl Admission {
    pub(crate) fn lets_run(self) -> bool {
        matches!(self, Self::Free | Self::Trial)
    }

    /// What to tell whoever started the job.
    pub(crate) fn notice(self, resource: &Resource) -> Option<String> {
        let refusal = format!("{resource} is paused, so the job was not run; `runlog resume {resource}` allows it");
        match self {
            Self::Free => None,
            Self::Trial => Some(format!("{resource} is paused after its failures; this trial run may lift that")),
            Self::PausedByHand => Some(refusal),
            Self::AwaitingTrial { from } => {
                Some(format!("{refusal}, and one run is let through from {}", Zone::UTC.spell(from.into())))
            }
        }
    }
}

#[derive(Debug, Clone)]
pub(crate) struct Pauses {
    pub catalog: Catalog,
    pub appender: Appender,
}

type Summaries = BTreeMap<ResourceKey, Summary>;

impl Pauses {
    /// For one resource, known or not. Without a destination, in each one that it has events in.
    pub(crate) async fn switch(
        &self,
        control: Control,
        resource: &Resource,
        destination: Option<&str>,
        author: &str,
    ) -> Result<()> {
        let summaries = self.summaries().await?;
        let is_it = |key: &&ResourceKey| destination.is_none() && key.resource().as_ref() == Some(resource);
        let mut keys: Vec<ResourceKey> = summaries.keys().filter(is_it).cloned().collect();
        if keys.is_empty() {
            keys.push(ResourceKey::new(resource, destination));
        }
        self.record(control, &keys, &summaries, author).await
    }

    /// For exactly this resource, which must be known.
    #[cfg(feature = "serve")]
    pub(crate) async fn control_one(&self, control: Control, key: ResourceKey, author: &str) -> Result<()> {
        let summaries = self.summaries().await?;
        if !summaries.contains_key(&key) {
            return Err(super::outlook::unknown_resource());
        }
        self.record(control, &[key], &summaries, author).await
    }

    /// For the resources that a pattern matches, which it returns.
    pub(crate) async fn control(
        &self,
        control: Control,
        pattern: &str,
        destination: Option<&str>,
        author: &str,
    ) -> Result<Vec<Resource>> {
        let summaries = self.summaries().await?;
        let keys = match (pattern::find(pattern, destination, &summaries, self.catalog.declarations()), pattern.parse())
        {
            // A job can be held back before its first run.
            (Err(error), Ok(resource))
                if control == Control::Pause && error.kind() == ErrorKind::NotFound && !has_wildcards(pattern) =>
            {
                vec![ResourceKey::new(&resource, destination)]
            }
            (found, _) => found?,
        };
        self.record(control, &keys, &summaries, author).await?;
        Ok(keys.iter().filter_map(ResourceKey::resource).unique().collect())
    }

    async fn summaries(&self) -> Result<Summaries> {
        let events = self.catalog.events().latest().await?;
        if events.version.is_none() {
            return Ok(Summaries::new());
        }
        self.catalog.runs().view(events).await?.summaries()
    }

    /// One durable commit.
    async fn record(&self, control: Control, keys: &[ResourceKey], summaries: &Summaries, author: &str) -> Result<()> {
        if matches!(control, Control::Mute(length) if length > LONGEST_MUTE) {
            return Err(Error::input("a mute can last a hundred years at most").with_hint("retire it instead"));
        }
        let now = self.catalog.events().now();
        let mut events = Vec::new();
        for key in keys {
            let Some(resource) = key.resource() else { continue };
            let event = event(control, summaries.get(key), now).resource(&resource).author(author);
            events.push(event.triggered_by("manual").maybe(Event::destination_id, key.destination.as_ref()));
        }
        let commit = || async {
            let mut ids = Vec::new();
            if let Control::Mute(length) = control {
                ids.push(crate::deliver::mute_until(&*self.catalog.events().latest().await?, now + length)?);
            }
            self.appender.record(events.clone(), Change::write(ids)).await
        };
        retry_on_conflict("recording the change", commit).await.map(drop)
    }

    /// Whether the resource has been paused, by someone or by the monitor, and not resumed since.
    pub(crate) async fn is_paused(&self, resource: &Resource, destination: Option<&str>) -> Result<bool> {
        Ok(self.catalog.runs().pauses_of(&ResourceKey::new(resource, destination)).await?.is_paused())
    }

    /// A trial is durably taken when this returns, and of jobs that race for it one gets it.
    pub(crate) async fn admit(&self, resource: &Resource, destination: Option<&str>) -> Result<Admission> {
        let summary = self.catalog.runs().pauses_of(&ResourceKey::new(resource, destination)).await?;
        if summary.is_paused_by_hand() {
            return Ok(Admission::PausedByHand);
        }
        let Some(pause) = summary.said.auto_pause.as_ref().filter(|_| summary.is_auto_paused()) else {
            return Ok(Admission::Free);
        };
        let (events, now) = (self.catalog.events(), self.catalog.events().now());
        let name = format!("trial:{}", digest([destination.unwrap_or(""), &resource.kind, &resource.id]));
        let last = events.latest().await?.transaction_value(&name)?;
        let next = (pause.value + HOUR).max(last.map_or(Timestamp::MIN, Timestamp::from_micros) + TRIAL_EVERY);
        if now < next {
            return Ok(Admission::AwaitingTrial { from: next.to_datetime() });
        }
        let event = Event::at(now, "sync.trial_started").resource(resource).maybe(Event::destination_id, destination);
        let event = event.message("let through to see if it works again").triggered_by("system");
        let taken = self.appender.record(vec![event], Change::write([TransactionId::set(name, last, now.micros())]));
        let from = (now + TRIAL_EVERY).to_datetime();
        Ok(if taken.await?.is_some() { Admission::Trial } else { Admission::AwaitingTrial { from } })
    }
}

/// It sorts after whatever it overrides, even if that was dated by a clock that is ahead.
fn event(control: Control, summary: Option<&Summary>, now: Timestamp) -> Event {
    let last = |kind| summary?.last(kind);
    let after = |last: Option<Timestamp>| last.map_or(now, |last| now.max(last.next()));
    let switched = after(summary.and_then(Summary::last_pause).max(last(NoticeKind::Resumed)));
    match control {
        Control::Pause => Event::at(switched, "resource.paused"),
        Control::Resume => Event::at(switched, "resource.resumed"),
        Control::Retire => Event::at(after(summary.and_then(Summary::last_began_at)), "resource.retired"),
        Control::Mute(length) => {
            let at = after(last(NoticeKind::Muted));
            // What a mute has held back stays so when it is extended or ended.
            let holding = summary.and_then(Summary::mute).filter(|mute| mute.end > now);
            Event::at(at, "resource.muted")
                .attribute("since", holding.map_or(at, |mute| mute.start).rfc3339())
                .attribute("until", (now + length).rfc3339())
        }
    }
}
