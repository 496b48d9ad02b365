//! The `Tool` trait: how to interpret one tool's events.

use std::borrow::Cow;

use runlog_core::event::schema::COUNT_COLUMNS;
use runlog_core::json::Value;
use serde::{Deserialize, Serialize};

use crate::facts::dependencies::Dependencies;
use crate::facts::details::{Details, is_pulled};
use crate::facts::fact::{Fact, Role, RunEnding};
use crate::facts::notice::NoticeKind;

/// What runs a job, which decides whether a pause can stop it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Runner {
    /// It never asks whether it is paused.
    OtherTool,
    Unknown,
    /// It asks before it starts.
    Runlog,
}

/// The default methods interpret events in runlog's own format.
pub(crate) trait Tool {
    /// Corrects a fact from what the event's `extra` and attributes hold. `None` if the event is part of no run.
    fn correct<'a>(&self, mut fact: Fact<'a>, extra: Option<&'a str>) -> Option<Fact<'a>> {
        if fact.role == Role::End(RunEnding::Failed) && fact.error_message.is_none() {
            fact.error_message = fact.message.map(Into::into);
        }
        Some(with_counts_from_extra(fact, extra))
    }

    /// What a start, a heartbeat or an outcome reports about its run.
    fn details<'a>(&self, fact: &Fact<'a>) -> Details<'a> {
        Details::default().with_attributes(fact, |_, _, _| {})
    }

    /// The error message, if this step shows that its run is failing.
    fn failure_in_step<'a>(&self, _step: &Fact<'a>) -> Option<Cow<'a, str>> {
        None
    }

    fn dependencies(&self, fact: &Fact<'_>) -> Dependencies {
        Dependencies::from_attributes(fact.attributes)
    }

    /// The kind of notice that one of the tool's own event types is, if any.
    fn notice_kind(&self, _event_type: &str) -> Option<NoticeKind> {
        None
    }

    /// Whether a run id is unique in its destination, and not just within one resource.
    fn has_unique_run_ids(&self) -> bool {
        false
    }

    /// Whether this heartbeat was sent on a timer, so that the run is dead if no more follow.
    fn is_on_a_timer(&self, _heartbeat: &Fact<'_>) -> bool {
        true
    }

    /// Whether the event says that its job is a stream, which is not expected to end.
    fn is_streaming(&self, _fact: &Fact<'_>) -> bool {
        false
    }

    /// Whether the tool notices a run that has died, so that a pull will bring its end.
    fn ends_every_run(&self) -> bool {
        false
    }

    /// Whether steps report details too.
    fn has_details_in_steps(&self) -> bool {
        false
    }

    /// What runs the job that sent this start or outcome.
    fn runner(&self, _fact: &Fact<'_>) -> Runner {
        Runner::OtherTool
    }
}

/// Any source that has no file here.
pub(super) struct Generic;

impl Tool for Generic {
    fn runner(&self, fact: &Fact<'_>) -> Runner {
        if fact.attributes.is_some_and(is_pulled) { Runner::OtherTool } else { Runner::Unknown }
    }
}

/// Stored events can have their counts in `extra`, and not in the columns of those names.
pub(super) fn with_counts_from_extra<'a>(mut fact: Fact<'a>, extra: Option<&str>) -> Fact<'a> {
    let extra = extra.filter(|extra| COUNT_COLUMNS.iter().any(|(column, _)| extra.contains(column)));
    let Some(extra) = extra.and_then(|extra| Value::parse(extra).ok()) else { return fact };
    let count = |column| Value::parse(&extra.get(column)?.text()).ok()?.whole_number();
    fact.row_count = fact.row_count.or_else(|| count("row_count"));
    fact.rejected_rows = fact.rejected_rows.or_else(|| count("rejected_rows"));
    fact.duration_ms = fact.duration_ms.or_else(|| count("duration_ms"));
    fact
}
