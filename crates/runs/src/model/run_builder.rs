//! Builds one run from its events, in time order. No I/O.

use std::time::Duration;

use runlog_core::event::Severity;
use runlog_core::time::{Timestamp, WEEK};

use super::run::Run;
use crate::facts::details::Details;
use crate::facts::fact::{Fact, Role, RunEnding, truncated};
use crate::facts::key::ResourceRef;
use crate::tools;

/// How long after a run has ended an event with its id still belongs to it.
pub(crate) const LOOK_BACK: Duration = WEEK;

#[derive(Debug)]
pub(super) struct RunBuilder {
    pub run: Run,
    /// The sums of the steps' counts. They are wider than the columns, so that they cannot overflow.
    row_count: Option<i128>,
    rejected_rows: Option<i128>,
    /// The totals of the last outcome that the run itself reported.
    reported: Option<Totals>,
    /// Whether the run has had any event other than `run.zombie`.
    is_seen: bool,
    /// Whether the run has started again since its last outcome.
    has_restarted: bool,
    /// When its outcome was fetched, if that was pulled.
    pulled_at: Option<Timestamp>,
}

#[derive(Debug, Clone, Copy)]
struct Totals {
    duration_ms: Option<i64>,
    row_count: Option<i64>,
    rejected_rows: Option<i64>,
}

/// The fields of a step that affect its run.
#[derive(Debug)]
pub(crate) struct Step<Name> {
    pub at: Timestamp,
    pub name: Option<Name>,
    pub row_count: Option<i64>,
    pub rejected_rows: Option<i64>,
}

impl<'a, Name: From<&'a str>> From<&Fact<'a>> for Step<Name> {
    fn from(fact: &Fact<'a>) -> Self {
        Self {
            at: fact.at,
            name: fact.name.map(Name::from),
            row_count: fact.row_count,
            rejected_rows: fact.rejected_rows,
        }
    }
}

impl RunBuilder {
    pub(crate) fn begin(resource: ResourceRef<'_>, run_id: Option<&str>, at: Timestamp) -> Self {
        let run_id = run_id.map(str::to_owned);
        let run = Run { resource: resource.into(), run_id, attempt: 1, first_event_at: at, ..Run::default() };
        Self {
            run,
            row_count: None,
            rejected_rows: None,
            reported: None,
            is_seen: false,
            has_restarted: false,
            pulled_at: None,
        }
    }

    /// Continues a stored open run. Its row holds all the state that is needed.
    pub(crate) fn resume(run: Run) -> Self {
        let (row_count, rejected_rows) = (run.row_count.map(i128::from), run.rejected_rows.map(i128::from));
        Self { run, row_count, rejected_rows, reported: None, is_seen: true, has_restarted: false, pulled_at: None }
    }

    /// Whether the run's id is unique in its destination, and not just within its resource.
    pub(super) fn has_unique_id(&self) -> bool {
        self.run.run_id.is_some() && tools::of(self.run.source.as_deref()).has_unique_run_ids()
    }

    pub(super) fn has_closed_by(&self, at: Timestamp) -> bool {
        self.run.closes_at.is_some_and(|closes_at| closes_at < at)
    }

    pub(crate) fn take(&mut self, fact: &Fact<'_>) {
        let tool = tools::of(fact.source);
        if matches!(fact.role, Role::Step | Role::Heartbeat) && self.run.ending.is_none() {
            replace(&mut self.run.error_message, tool.failure_in_step(fact).as_deref());
        }
        match fact.role {
            Role::Step => {
                if tool.has_details_in_steps() {
                    self.describe(fact, &tool.details(fact));
                }
                return self.step(&Step::<&str>::from(fact));
            }
            Role::Zombie => return self.zombie(fact),
            Role::Start | Role::Heartbeat => self.revive(),
            Role::End(_) => {}
        }
        // With a unique run id, a job that changes its name is still the same run.
        let environment = fact.resource.environment.or(self.run.resource.environment.as_deref());
        let resource = ResourceRef { environment, ..fact.resource };
        if resource != self.run.resource.borrowed() {
            self.run.resource = resource.into();
            self.run.name = None;
        }
        self.see(fact.at, fact.name);
        if self.run.source.is_none() || is_state_of_unique_run(fact) {
            replace(&mut self.run.source, fact.source);
        }
        if tool.is_streaming(fact) {
            self.run.context_mut().is_stream = true;
        }
        let details = tool.details(fact);
        self.describe(fact, &details);
        match fact.role {
            Role::Start => {
                self.run.started_at = self.run.started_at.or(Some(fact.at));
                self.has_restarted = true;
            }
            Role::End(ending) => self.reconcile(fact, ending, details),
            _ => {}
        }
    }

    /// Takes the details that hold for the whole run.
    fn describe(&mut self, fact: &Fact<'_>, details: &Details<'_>) {
        let run = &mut self.run;
        run.attempt = details.attempt.unwrap_or(run.attempt);
        run.started_at = run.started_at.or(details.started_at.filter(|at| *at <= fact.at));
        replace(&mut run.parent_run_id, details.parent_run_id.as_deref());
        replace(&mut run.url, details.url.as_deref());
        replace(&mut run.owner, details.owner.as_deref());
        if run.period_start.is_none() && details.period_start.is_some() {
            run.period_start = details.period_start;
            let context = run.context_mut();
            (context.period_named_at, context.is_scheduled) = (Some(fact.at), details.is_scheduled);
        }
        let Details { link, retries, is_rerun, is_dry_run, ref rows_by_dataset, .. } = *details;
        if link.is_some() || retries.is_some() || is_rerun || is_dry_run || !rows_by_dataset.is_empty() {
            let context = run.context_mut();
            (context.link, context.retries) = (link.or(context.link), retries.or(context.retries));
            context.is_rerun |= is_rerun;
            context.is_dry_run |= is_dry_run;
            context.rows_by_dataset.extend(rows_by_dataset.iter().copied());
        }
    }

    /// A run that is heard from again was no zombie. A stream that is has got over its failure.
    fn revive(&mut self) {
        let context = self.run.context();
        if context.is_zombie || (context.is_stream && self.run.ending == Some(RunEnding::Failed)) {
            let run = &mut self.run;
            (run.ended_at, run.ending, run.severity, run.error_message, run.closes_at) = (None, None, None, None, None);
            (run.retried, run.context_mut().is_zombie, self.reported) = (false, false, None);
        }
    }

    pub(super) fn step(&mut self, step: &Step<impl AsRef<str>>) {
        self.see(step.at, step.name.as_ref().map(AsRef::as_ref));
        add(&mut self.row_count, step.row_count);
        add(&mut self.rejected_rows, step.rejected_rows);
    }

    fn see(&mut self, at: Timestamp, name: Option<&str>) {
        self.is_seen = true;
        self.run.last_seen_at = at;
        self.note(at, name);
    }

    fn note(&mut self, at: Timestamp, name: Option<&str>) {
        self.run.last_event_at = at;
        replace(&mut self.run.name, name);
        // A zombie that still logs may yet report an outcome.
        if self.reported.is_none() && self.run.ended_at.is_some() {
            self.run.closes_at = Some(at + LOOK_BACK);
        }
    }

    /// A zombie counts as a failure only if the run reports no outcome of its own.
    fn zombie(&mut self, fact: &Fact<'_>) {
        if self.reported.is_none() {
            self.set_ending(fact, RunEnding::Failed);
            self.run.context_mut().is_zombie = true;
        }
        if !self.is_seen {
            self.run.last_seen_at = fact.at;
        }
        // A zombie event may carry an outdated name, so its name is used only if the run has had no other event.
        self.note(fact.at, fact.name.filter(|_| !self.is_seen));
    }

    /// A pulled outcome is what the tool said when it was fetched, so it replaces all that was known before then. It keeps
    /// the error, the rows and the task states of a pushed outcome that agrees with it.
    fn reconcile(&mut self, fact: &Fact<'_>, ending: RunEnding, mut details: Details<'_>) {
        let agrees = self.reported.is_some() && self.run.ending == Some(ending);
        let is_pulled = details.pulled_at.is_some();
        if details.pulled_at.or(Some(fact.at)) < self.pulled_at {
            if agrees && !is_pulled {
                replace(&mut self.run.error_message, fact.error_message.as_deref());
                self.reported = self.reported.map(|it| Totals { row_count: fact.row_count.or(it.row_count), ..it });
                if !details.task_states.is_empty() {
                    self.run.context_mut().task_states = details.task_states;
                }
            }
            return;
        }
        self.pulled_at = details.pulled_at;
        if self.run.context.is_some() || (is_pulled && self.run.parent_run_id.is_some()) {
            self.run.context_mut().is_pulled = is_pulled;
        }
        if !(agrees && is_pulled) {
            return self.end(fact, ending, details);
        }
        details.task_states = self.run.context().task_states.clone();
        let error_message = self.run.error_message.clone().map(Into::into).or(fact.error_message.clone());
        let row_count = self.reported.and_then(|totals| totals.row_count).or(fact.row_count);
        self.end(&Fact { error_message, row_count, ..fact.clone() }, ending, details);
    }

    /// The last outcome wins, unless it is a success that keeps an earlier failure.
    fn end(&mut self, fact: &Fact<'_>, ending: RunEnding, details: Details<'_>) {
        let has_failed = self.reported.is_some() && self.run.ending == Some(RunEnding::Failed);
        let follows_closely = self.run.ended_at.is_some_and(|at| Some(fact.at.since(at)) <= details.keeps_failure_for);
        if has_failed && ending == RunEnding::Completed && follows_closely && !self.has_restarted {
            return;
        }
        self.has_restarted = false;
        let earlier_error = self.run.error_message.take().filter(|_| self.run.ending.is_none());
        self.set_ending(fact, ending);
        if earlier_error.is_some() && details.is_bare_end {
            self.run.ending = Some(RunEnding::Failed);
            self.run.severity = Some(Severity::Critical.as_str().to_owned());
        }
        if self.run.ending == Some(RunEnding::Failed) && self.run.error_message.is_none() {
            self.run.error_message = earlier_error;
        }
        let will_retry =
            details.will_retry || (details.pulled_at.is_none() && Some(self.run.attempt) <= self.run.context().retries);
        self.run.retried = ending == RunEnding::Failed && will_retry;
        self.run.skipped = matches!(ending, RunEnding::Completed | RunEnding::Cancelled) && details.skipped;
        if self.run.context.is_some() || !details.task_states.is_empty() || fact.batch_ended_at.is_some() {
            let context = self.run.context_mut();
            (context.is_zombie, context.task_states, context.batch_ended_at) =
                (false, details.task_states, fact.batch_ended_at);
        }
        self.run.blocked = ending == RunEnding::Cancelled && details.blocked;
        // Without an id, the next event belongs to the next run.
        self.run.closes_at = Some(if self.run.run_id.is_some() { fact.at + LOOK_BACK } else { fact.at });
        let Fact { duration_ms, row_count, rejected_rows, .. } = *fact;
        self.reported = Some(Totals { duration_ms, row_count, rejected_rows });
    }

    fn set_ending(&mut self, fact: &Fact<'_>, ending: RunEnding) {
        self.run.ended_at = Some(fact.at);
        self.run.ending = Some(ending);
        self.run.severity = fact.severity.map(str::to_owned);
        self.run.error_message = fact.error_message.as_deref().map(truncated);
    }

    pub(crate) fn finish(self) -> Run {
        let mut run = self.run;
        // A sum that overflows BIGINT becomes NULL. An error here would let one run break every query.
        run.row_count = self.row_count.and_then(|sum| sum.try_into().ok());
        run.rejected_rows = self.rejected_rows.and_then(|sum| sum.try_into().ok());
        // An outcome's totals already include what its steps reported.
        if let Some(reported) = self.reported {
            let measured = match (run.started_at, run.ended_at) {
                (Some(start), Some(end)) if start <= end => Some(end.since(start).as_millis() as i64),
                _ => None,
            };
            run.duration_ms = reported.duration_ms.or(measured);
            run.row_count = reported.row_count.or(run.row_count);
            run.rejected_rows = reported.rejected_rows.or(run.rejected_rows);
        }
        // Each count of a dataset is its total so far.
        if let Some(context) = run.context.as_mut().filter(|context| !context.rows_by_dataset.is_empty()) {
            run.row_count =
                context.rows_by_dataset.values().map(|rows| i128::from(*rows)).sum::<i128>().try_into().ok();
            if run.closes_at.is_some() {
                context.rows_by_dataset.clear();
            }
        }
        run.drop_empty_context();
        run.name.take_if(|name| Some(&*name) == run.resource.id.as_ref());
        run
    }
}

/// Whether the fact is not a step, and has a run id that is unique in its destination.
pub(super) fn is_state_of_unique_run(fact: &Fact<'_>) -> bool {
    fact.role != Role::Step && fact.run_id.is_some() && tools::of(fact.source).has_unique_run_ids()
}

/// Overwrites `value` if a new one is given.
fn replace(value: &mut Option<String>, given: Option<&str>) {
    if given.is_some() && given != value.as_deref() {
        *value = given.map(truncated);
    }
}

fn add(total: &mut Option<i128>, count: Option<i64>) {
    if let Some(count) = count {
        *total = Some(total.unwrap_or(0) + i128::from(count));
    }
}
