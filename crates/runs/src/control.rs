//! Pausing, muting and retiring resources, and admitting trial runs during an automatic pause.

use std::collections::BTreeSet;
use std::time::Duration;

use chrono::{DateTime, Utc};
use itertools::Itertools;
use runlog_core::append::Appender;
use runlog_core::error::{Error, ErrorKind, Result};
use runlog_core::event::{Event, Resource};
use runlog_core::table::{Change, TransactionId, retry_on_conflict};
use runlog_core::text::{digest, excerpt};
use runlog_core::time::{HOUR, Timestamp};

use crate::acknowledge::{find_open, is_incident};
use crate::declared::has_wildcards;
use crate::facts::key::{ResourceKey, ResourceRef};
use crate::facts::notice::NoticeKind;
use crate::health::mutes::{MAX_PERIODS, Mutes};
use crate::health::summary::{SortedSummaries, Summary};
use crate::pattern;
use crate::schedule::Zone;
use crate::storage::Runs;
use crate::storage::history::watched;
use crate::tools::Runner;

/// Just under an hour, so that an hourly job whose start varies by seconds gets a trial every time.
const TRIAL_EVERY: Duration = Duration::from_mins(59);
const LONGEST_MUTE: Duration = Duration::from_hours(100 * 366 * 24);

/// What `Log::control` does to resources.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
#[warn(missing_docs)]
pub enum Control {
    /// Stops their runs, until they are resumed.
    Pause,
    /// Allows runs again. They stay in any trouble until they succeed, but the count towards a pause starts afresh.
    Resume,
    /// Keeps recording events, but sends no notifications for this long. Zero ends every mute, planned ones too.
    Mute(Duration),
    /// Plans a mute from this time, for this long, beside any others.
    MuteFrom(DateTime<Utc>, Duration),
    /// Raises no signals until they run again.
    Retire,
}

#[warn(missing_docs)]
impl Control {
    fn mute_length(self) -> Option<Duration> {
        if let Self::Mute(length) | Self::MuteFrom(_, length) = self { Some(length) } else { None }
    }

    #[doc(hidden)]
    pub fn verb_and_past_tense(self) -> (&'static str, &'static str) {
        match self {
            Self::Pause => ("pause", "paused"),
            Self::Resume => ("resume", "resumed"),
            Self::Mute(Duration::ZERO) => ("unmute", "unmuted"),
            Self::Mute(_) | Self::MuteFrom(..) => ("mute", "muted"),
            Self::Retire => ("retire", "retired"),
        }
    }
}

/// Whether a job may start.
#[derive(Debug, Clone, Copy, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "snake_case", tag = "admission")]
pub enum Admission {
    Free,
    /// The job is paused automatically, but may run once to show that it works again.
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

    /// The message for whoever started the job. `None` if the job is not paused.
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

/// A control and the resources that it applies to. Nothing is written until the plan is [recorded](Pauses::record).
pub struct ControlPlan {
    control: Control,
    keys: BTreeSet<ResourceKey>,
    summaries: SortedSummaries,
}

impl ControlPlan {
    /// If no destination is given, a pause or a resume is also recorded without one, so that it applies in destinations
    /// where the resource has not run yet.
    fn new(control: Control, keys: Vec<ResourceKey>, destination: Option<&str>, summaries: SortedSummaries) -> Self {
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

    /// Keeps only the resources in this environment. Fails if that leaves none.
    pub fn only_in(mut self, environment: &str) -> Result<Self> {
        let wanted = crate::facts::environment::named(environment);
        self.keys.retain(|key| key.environment == wanted);
        let none =
            || Error::new(ErrorKind::NotFound, format!("nothing that matches is watched in {}", excerpt(environment)));
        if self.keys.is_empty() { Err(none()) } else { Ok(self) }
    }

    pub fn resources(&self) -> Vec<Resource> {
        self.keys.iter().filter_map(ResourceKey::resource).unique().collect()
    }

    /// A warning if the plan is for a single resource that has never run, since its name may be mistyped.
    pub fn typo_warning(&self) -> Option<String> {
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
    /// Applies a control to one resource, which must be known. The change is durable when this returns.
    pub async fn control_one(&self, control: Control, key: ResourceKey, author: &str) -> Result<()> {
        let summaries = self.summaries(|other, _| other.id == key.id.as_deref()).await?;
        if !summaries.get(&key).is_some_and(|it| it.incident.is_empty() || control.mute_length().is_some()) {
            return Err(crate::signals::outlook::unknown_resource());
        }
        if control == Control::Pause && !can_pause(&key, &summaries) {
            return Err(cannot_pause(&key));
        }
        let is_switch = matches!(control, Control::Pause | Control::Resume) && key.destination.is_none();
        let keys = summaries.keys().filter(|other| **other == key || (is_switch && other.everywhere() == key));
        let keys = keys.cloned().collect();
        self.record(&ControlPlan::new(control, keys, key.destination.as_deref(), summaries), author).await
    }

    /// Plans a control for the resources that `pattern` matches. A mute also takes an open incident's id.
    pub async fn order(&self, control: Control, pattern: &str, destination: Option<&str>) -> Result<ControlPlan> {
        let summaries = self.summaries(pattern::may_match(pattern)).await?;
        if control.mute_length().is_some() && summaries.keys().any(|key| is_incident(key.borrowed(), pattern)) {
            let keys = vec![find_open(pattern, destination, &summaries)?.0.clone()];
            return Ok(ControlPlan::new(control, keys, destination, summaries));
        }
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
        let (keys, others): (Vec<_>, Vec<_>) =
            keys.into_iter().partition(|key| control != Control::Pause || can_pause(key, &summaries));
        if let Some(other) = others.first().filter(|_| keys.is_empty()) {
            return Err(cannot_pause(other));
        }
        Ok(ControlPlan::new(control, keys, destination, summaries))
    }

    async fn summaries(
        &self,
        is_named: impl Fn(ResourceRef<'_>, &str) -> bool + Send + Sync,
    ) -> Result<SortedSummaries> {
        let events = self.runs.events().latest().await?;
        if events.version.is_none() {
            return Ok(SortedSummaries::new());
        }
        Ok(watched(self.runs.summaries(events, is_named).await?, self.runs.declarations()))
    }

    /// Writes the plan's events in one commit, which is durable when this returns.
    pub async fn record(&self, plan: &ControlPlan, author: &str) -> Result<()> {
        if plan.control.mute_length() > Some(LONGEST_MUTE) {
            return Err(Error::input("a mute can last a hundred years at most").with_hint("retire it instead"));
        }
        let now = self.runs.events().now();
        let mut events = Vec::new();
        for key in &plan.keys {
            let Some(resource) = key.resource() else { continue };
            let event = event(plan, key, now)?.resource(&resource).author(author);
            events.push(key.place(event.triggered_by("manual")));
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

    /// Decides whether a job may start. A trial is durably recorded when this returns, and only one of several racing
    /// jobs gets it.
    pub async fn admit(&self, key: &ResourceKey) -> Result<Admission> {
        let (Some(resource), pauses) = (&key.resource(), self.runs.pauses_of(key).await?) else {
            return Ok(Admission::Free);
        };
        if pauses.is_paused_by_hand() {
            return Ok(Admission::PausedByHand);
        }
        let Some(pause) =
            pauses.own.latest.auto_pause.as_ref().filter(|_| self.is_held_automatically(resource, &pauses.own))
        else {
            return Ok(Admission::Free);
        };
        let (events, now) = (self.runs.events(), self.runs.events().now());
        let parts = [key.destination.as_deref().unwrap_or(""), &resource.kind, &resource.id];
        let name = format!("trial:{}", digest(parts.into_iter().chain(key.environment.as_deref())));
        let last = events.latest().await?.transaction_value(&name)?;
        let next = (pause.value + HOUR).max(last.map_or(Timestamp::MIN, Timestamp::from_micros) + TRIAL_EVERY);
        if now < next {
            return Ok(Admission::AwaitingTrial { from: next.to_datetime() });
        }
        let event = key.place(Event::at(now, "sync.trial_started").resource(resource));
        let event = event.message("let through to see if it works again").triggered_by("system");
        let taken = self.appender.record(vec![event], Change::write([TransactionId::set(name, last, now.micros())]));
        let from = (now + TRIAL_EVERY).to_datetime();
        Ok(if taken.await?.is_some() { Admission::Trial } else { Admission::AwaitingTrial { from } })
    }
}

fn can_pause(key: &ResourceKey, summaries: &SortedSummaries) -> bool {
    summaries.get(key).is_none_or(|summary| summary.runner() != Runner::OtherTool)
}

/// Such a job would go on running and failing, and nobody would be told.
fn cannot_pause(key: &ResourceKey) -> Error {
    let name = key.resource().map(|resource| resource.to_string()).unwrap_or_default();
    Error::input(format!("another tool runs {name}, so runlog cannot pause it"))
        .with_hint("pause it in that tool, or use `runlog mute` to hear nothing of it for a while")
}

/// Whether the control has an effect where the resource has never run. Only a pause, or the resume that ends one, does.
fn applies_everywhere(control: Control, key: &ResourceKey, summaries: &SortedSummaries) -> bool {
    match control {
        Control::Pause => true,
        Control::Resume => summaries.get(&key.everywhere()).is_some_and(Summary::is_paused_by_hand),
        Control::Mute(_) | Control::MuteFrom(..) | Control::Retire => false,
    }
}

/// The event that records the control for one resource. It is dated after the event that it overrides, even if that
/// came from a clock that runs ahead.
fn event(plan: &ControlPlan, key: &ResourceKey, now: Timestamp) -> Result<Event> {
    let summary = plan.summaries.get(key);
    let last = |kind| summary?.last(kind);
    let after = |last: Option<Timestamp>| last.map_or(now, |last| now.max(last.next()));
    let last_switch = |key| plan.summaries.get(key).and_then(|of| of.last_pause().max(of.last(NoticeKind::Resumed)));
    let everywhere = key.everywhere();
    let switched = after(last_switch(key).max(last_switch(&everywhere)));
    let muted = after(last(NoticeKind::Muted));
    let mutes = summary.into_iter().flat_map(Summary::mutes).filter(|mute| mute.end > now);
    Ok(match plan.control {
        Control::Pause => Event::at(switched, "resource.paused"),
        Control::Resume => Event::at(switched, "resource.resumed"),
        Control::Retire => Event::at(after(summary.and_then(Summary::last_began_at)), "resource.retired"),
        Control::Mute(length) => {
            // Extending or ending a mute keeps its start, so that notifications it has suppressed stay suppressed.
            let (begun, planned): (Vec<_>, Vec<_>) = mutes.partition(|mute| mute.start <= muted);
            let current = begun.first().map_or(muted, |mute| mute.start)..now + length;
            Mutes::new(planned.into_iter().filter(|_| !length.is_zero()).chain([current])).event(muted)
        }
        Control::MuteFrom(from, length) => {
            let planned = muted.max(from.into())..Timestamp::from(from) + length;
            if planned.is_empty() {
                return Err(Error::input("that mute would be over before it begins"));
            }
            let mutes = Mutes::new(mutes.chain([planned]));
            if mutes.periods().count() > MAX_PERIODS {
                return Err(Error::input(format!("at most {MAX_PERIODS} mutes can be planned for a resource")));
            }
            mutes.event(muted)
        }
    })
}
