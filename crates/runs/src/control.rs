//! Pausing, muting and retiring resources, and letting trial runs out of an automatic pause.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use chrono::{DateTime, Utc};
use itertools::Itertools;
use runlog_core::append::Appender;
use runlog_core::error::{Error, ErrorKind, Result};
use runlog_core::event::{Event, Resource};
use runlog_core::table::{Change, TransactionId, retry_on_conflict};
use runlog_core::text::digest;
use runlog_core::time::{HOUR, Timestamp};

use crate::declared::has_wildcards;
use crate::facts::key::ResourceKey;
use crate::facts::notice::NoticeKind;
use crate::health::summary::Summary;
use crate::pattern;
use crate::schedule::Zone;
use crate::storage::Runs;

/// An hourly job's start wanders by seconds, and must not miss every other trial for it.
const TRIAL_EVERY: Duration = Duration::from_mins(59);
const LONGEST_MUTE: Duration = Duration::from_hours(100 * 366 * 24);

/// What `Log::control` does to resources.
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

impl Control {
    #[doc(hidden)]
    pub fn verb_and_past_tense(self) -> (&'static str, &'static str) {
        match self {
            Self::Pause => ("pause", "paused"),
            Self::Resume => ("resume", "resumed"),
            Self::Mute(Duration::ZERO) => ("unmute", "unmuted"),
            Self::Mute(_) => ("mute", "muted"),
            Self::Retire => ("retire", "retired"),
        }
    }
}

/// Whether a job may start.
#[derive(Debug, Clone, Copy, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "snake_case", tag = "admission")]
pub enum Admission {
    Free,
    /// It is paused automatically, and this run may show that it works again.
    Trial,
    PausedByHand,
    AwaitingTrial {
        from: DateTime<Utc>,
    },
}

impl Admission {
    pub fn lets_run(self) -> bool {
        matches!(self, Self::Free | Self::Trial)
    }

    /// What to tell whoever started the job.
    pub fn notice(self, resource: &Resource) -> Option<String> {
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
pub struct Pauses {
    pub runs: Runs,
    pub appender: Appender,
}

type Summaries = BTreeMap<ResourceKey, Summary>;

/// What a control would do. Nothing is written until it is [recorded](Pauses::record).
pub struct Order {
    control: Control,
    keys: BTreeSet<ResourceKey>,
    summaries: Summaries,
}

impl Order {
    /// Without a destination, a pause or its end is also written with none, so that it holds where a resource has yet to run.
    fn new(control: Control, keys: Vec<ResourceKey>, destination: Option<&str>, summaries: Summaries) -> Self {
        let mut keys = BTreeSet::from_iter(keys);
        if destination.is_none() {
            keys.extend(
                keys.iter()
                    .map(ResourceKey::everywhere)
                    .filter(|key| applies_everywhere(control, key, &summaries))
                    .collect_vec(),
            );
        }
        Self { control, keys, summaries }
    }

    pub fn resources(&self) -> Vec<Resource> {
        self.keys.iter().filter_map(ResourceKey::resource).unique().collect()
    }

    /// What to warn of if it is for one resource that has never run, whose name may be mistyped.
    pub fn doubt(&self) -> Option<String> {
        let resource = self.resources().into_iter().exactly_one().ok()?;
        if self.keys.iter().any(|key| self.summaries.get(key).and_then(Summary::last_run_at).is_some()) {
            return None;
        }
        let place = self.keys.first()?.destination.as_ref().map_or(String::new(), |name| format!(" in {name}"));
        let near = pattern::nearest(&resource.to_string(), &self.summaries);
        Some(format!(
            "{resource} has never run{place}{}",
            near.map_or(String::new(), |near| format!("; did you mean {near}?"))
        ))
    }
}

impl Pauses {
    /// For this resource, which must be known.
    pub async fn control_one(&self, control: Control, key: ResourceKey, author: &str) -> Result<()> {
        let summaries = self.summaries().await?;
        if !summaries.contains_key(&key) {
            return Err(crate::signals::outlook::unknown_resource());
        }
        let is_switch = matches!(control, Control::Pause | Control::Resume) && key.destination.is_none();
        let keys = summaries.keys().filter(|other| **other == key || (is_switch && other.everywhere() == key));
        let keys = keys.cloned().collect();
        self.record(&Order::new(control, keys, key.destination.as_deref(), summaries), author).await
    }

    /// For the resources that a pattern matches.
    pub async fn order(&self, control: Control, pattern: &str, destination: Option<&str>) -> Result<Order> {
        let summaries = self.summaries().await?;
        let found = pattern::find(pattern, destination, &summaries, self.runs.declarations());
        let named = pattern.parse().ok().filter(|_| !has_wildcards(pattern));
        let keys = match (found, named.map(|resource| ResourceKey::new(&resource, destination))) {
            (Err(error), Some(key))
                if error.kind() == ErrorKind::NotFound && applies_everywhere(control, &key, &summaries) =>
            {
                vec![key]
            }
            (found, _) => found?,
        };
        Ok(Order::new(control, keys, destination, summaries))
    }

    async fn summaries(&self) -> Result<Summaries> {
        let events = self.runs.events().latest().await?;
        if events.version.is_none() {
            return Ok(Summaries::new());
        }
        self.runs.view(events).await?.summaries()
    }

    /// One durable commit.
    pub async fn record(&self, order: &Order, author: &str) -> Result<()> {
        if matches!(order.control, Control::Mute(length) if length > LONGEST_MUTE) {
            return Err(Error::input("a mute can last a hundred years at most").with_hint("retire it instead"));
        }
        let now = self.runs.events().now();
        let mut events = Vec::new();
        for key in &order.keys {
            let Some(resource) = key.resource() else { continue };
            let event = event(order, key, now).resource(&resource).author(author);
            events.push(event.triggered_by("manual").maybe(Event::destination_id, key.destination.as_ref()));
        }
        let commit = || self.appender.record(events.clone(), Change::write([]));
        retry_on_conflict("recording the change", commit).await.map(drop)
    }

    /// Whether the resource has been paused, by someone or by the monitor, and not resumed since.
    pub async fn is_paused(&self, resource: &Resource, destination: Option<&str>) -> Result<bool> {
        let pauses = self.runs.pauses_of(&ResourceKey::new(resource, destination)).await?;
        Ok(pauses.is_paused_by_hand() || self.is_held_automatically(resource, &pauses.own))
    }

    fn is_held_automatically(&self, resource: &Resource, summary: &Summary) -> bool {
        summary.is_held_automatically(self.runs.declarations().of(resource).pause_after)
    }

    /// A trial is durably taken when this returns, and of jobs that race for it one gets it.
    pub async fn admit(&self, resource: &Resource, destination: Option<&str>) -> Result<Admission> {
        let pauses = self.runs.pauses_of(&ResourceKey::new(resource, destination)).await?;
        if pauses.is_paused_by_hand() {
            return Ok(Admission::PausedByHand);
        }
        let Some(pause) =
            pauses.own.latest.auto_pause.as_ref().filter(|_| self.is_held_automatically(resource, &pauses.own))
        else {
            return Ok(Admission::Free);
        };
        let (events, now) = (self.runs.events(), self.runs.events().now());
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

/// Whether the control means something where the resource has never run: a pause does, and the end of one.
fn applies_everywhere(control: Control, key: &ResourceKey, summaries: &Summaries) -> bool {
    match control {
        Control::Pause => true,
        Control::Resume => summaries.get(&key.everywhere()).is_some_and(Summary::is_paused_by_hand),
        Control::Mute(_) | Control::Retire => false,
    }
}

/// It sorts after whatever it overrides, even if that was dated by a clock that is ahead.
fn event(order: &Order, key: &ResourceKey, now: Timestamp) -> Event {
    let summary = order.summaries.get(key);
    let last = |kind| summary?.last(kind);
    let after = |last: Option<Timestamp>| last.map_or(now, |last| now.max(last.next()));
    let last_switch = |key| order.summaries.get(key).and_then(|of| of.last_pause().max(of.last(NoticeKind::Resumed)));
    let everywhere = key.everywhere();
    let switched = after(last_switch(key).max(last_switch(&everywhere)));
    match order.control {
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
