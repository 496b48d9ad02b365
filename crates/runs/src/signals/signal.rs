//! The signals that the monitor can raise, and the event that records each.

use std::time::Duration;

use indicatif::HumanCount;
use runlog_core::event::{Event, Resource};
use runlog_core::text::{counted, digest, lasting};
use runlog_core::time::Timestamp;

use crate::facts::key::ResourceKey;
use crate::storage::samples::Sample;

#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Signal {
    pub kind: SignalKind,
    /// When the condition became true. It does not depend on when a monitor ran.
    pub at: Timestamp,
}

#[derive(Debug, Clone, PartialEq)]
pub(crate) enum SignalKind {
    Zombie { run_id: Option<String>, silent_for: Duration },
    Stuck { started_at: Timestamp, message: String },
    Streak { failures: u32 },
    Cancellations { count: u32 },
    AutoPaused { failures: u32 },
    AutoResumed,
    PauseTurnedOff,
    Recovered,
    Stale { last_run_at: Option<Timestamp>, due_at: Timestamp, message: String },
    Late { last_success_at: Option<Timestamp>, waits_on: Option<Resource>, message: String },
    Odd { measure: Measure, value: f64, low: f64, high: f64, when: String },
    UsualAgain { measure: Measure },
    Retired { reason: &'static str },
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Measure {
    Rows,
    Seconds,
}

impl Measure {
    pub(crate) fn of(self, run: &Sample) -> Option<f64> {
        match self {
            Self::Rows => run.rows,
            Self::Seconds => run.seconds,
        }
    }
}

/// The event that lifts an automatic pause. A manual pause stays in force.
pub fn auto_resumed(at: Timestamp) -> Event {
    let event = Event::at(at, "resource.resumed").attribute("automatic", true);
    event.message("a run succeeded, so the automatic pause is lifted").triggered_by("system")
}

impl Signal {
    pub(crate) fn event_type(&self) -> &'static str {
        match self.kind {
            SignalKind::Zombie { .. } => "run.zombie",
            SignalKind::Stuck { .. } => "run.stuck",
            SignalKind::Streak { .. } | SignalKind::Cancellations { .. } => "sync.consecutive_failures",
            SignalKind::AutoPaused { .. } => "sync.auto_paused",
            SignalKind::AutoResumed | SignalKind::PauseTurnedOff => "resource.resumed",
            SignalKind::Recovered => "sync.recovered",
            SignalKind::Stale { .. } => "resource.stale",
            SignalKind::Late { .. } => "resource.late",
            SignalKind::Odd { measure: Measure::Rows, .. } => "run.volume_anomaly",
            SignalKind::Odd { measure: Measure::Seconds, .. } => "run.duration_anomaly",
            SignalKind::UsualAgain { measure: Measure::Rows } => "run.volume_normal",
            SignalKind::UsualAgain { measure: Measure::Seconds } => "run.duration_normal",
            SignalKind::Retired { .. } => "resource.retired",
        }
    }

    pub(crate) fn event(&self, key: &ResourceKey, resource: &Resource) -> Event {
        let event = Event::at(self.at, self.event_type());
        let event = match &self.kind {
            SignalKind::Zombie { run_id, silent_for } => event
                .maybe(Event::run_id, run_id.as_deref())
                .error_message(format!("no sign of life for {}", lasting(*silent_for))),
            SignalKind::Stuck { started_at, message } => {
                event.attribute("started_at", started_at.rfc3339()).message(message)
            }
            SignalKind::Streak { failures } => {
                event.metric("failures", *failures).message(format!("failed {failures} times in a row"))
            }
            SignalKind::Cancellations { count } => {
                event.metric("cancellations", *count).message(format!("was cancelled {count} times in a row"))
            }
            SignalKind::Late { last_success_at, waits_on, message } => event
                .attribute("deadline", self.at.rfc3339())
                .attribute("last_success_at", last_success_at.map(Timestamp::rfc3339))
                .attribute("waits_on", waits_on.as_ref().map(Resource::to_string))
                .message(message),
            SignalKind::AutoPaused { failures } => event
                .metric("failures", *failures)
                .attribute("pause_after", *failures)
                .message(format!("paused after {failures} failures in a row; one run an hour is let through")),
            SignalKind::AutoResumed => auto_resumed(self.at),
            SignalKind::PauseTurnedOff => {
                auto_resumed(self.at).message("pause_after is not set, so the automatic pause is lifted")
            }
            SignalKind::Recovered => event.message("succeeded again"),
            SignalKind::Stale { last_run_at, due_at, message } => event
                .attribute("last_run_at", last_run_at.map(Timestamp::rfc3339))
                .attribute("due_at", due_at.rfc3339())
                .message(message),
            SignalKind::Odd { measure, value, low, high, when } => {
                let [low, high] = rounded(*low, *high);
                event
                    .message(odd_message(*measure, *value, [low, high], when))
                    .metric("measured", value.round() as u64)
                    .metric("usual_low", low)
                    .metric("usual_high", high)
            }
            SignalKind::UsualAgain { .. } => event.message("back to what is usual"),
            SignalKind::Retired { reason } => event.message(*reason),
        };
        let (run, at) = (event.run().unwrap_or(""), self.at.micros().to_string());
        let id = digest(
            [self.event_type(), &resource.kind, &resource.id, run, &at].into_iter().chain(key.environment.as_deref()),
        );
        key.place(event).resource(resource).triggered_by("system").event_id(id)
    }
}

fn odd_message(measure: Measure, value: f64, [low, high]: [u64; 2], when: &str) -> String {
    let spell = |number| match measure {
        Measure::Rows => HumanCount(number).to_string(),
        Measure::Seconds => lasting(Duration::from_secs(number)),
    };
    let usual =
        if low == high { format!("about {}", spell(low)) } else { format!("{} to {}", spell(low), spell(high)) };
    match measure {
        Measure::Rows => format!("moved {}; {when} usually move {usual}", counted(value.round() as u64, "row")),
        Measure::Seconds => format!("took {}; {when} usually take {usual}", spell(value.round() as u64)),
    }
}

/// Rounds both ends to two significant digits, outwards if they differ.
fn rounded(low: f64, high: f64) -> [u64; 2] {
    let two_digits = |value: f64, round: fn(f64) -> f64| {
        let unit = 10f64.powf((value.max(10.0).log10() - 1.0).floor());
        (round(value / unit) * unit) as u64
    };
    if low < high {
        [two_digits(low, f64::floor), two_digits(high, f64::ceil)]
    } else {
        [two_digits(low, f64::round); 2]
    }
}
