//! A row of `runs`. Its columns are part of the storage format.

use std::borrow::Cow;
use std::sync::LazyLock;

use arrow::array::RecordBatch;
use runlog_core::time::{Day, Span, Timestamp};

use super::context::{Reported, RunContext};
use crate::facts::columns::{BatchBuilder, flags, numbers, resources, texts, times};
use crate::facts::fact::RunEnding;
use crate::facts::key::{EventGroup, ResourceKey};

pub(crate) const TABLE: &str = "runs";
pub(crate) const PARTITION: &str = "run_date";

#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Run {
    pub resource: ResourceKey,
    pub run_id: Option<String>,
    /// `None` if the resource has no name other than its id.
    pub name: Option<String>,
    pub source: Option<String>,
    pub started_at: Option<Timestamp>,
    pub ended_at: Option<Timestamp>,
    pub(crate) ending: Option<RunEnding>,
    pub duration_ms: Option<i64>,
    pub(crate) row_count: Option<i64>,
    pub(crate) rejected_rows: Option<i64>,
    pub error_message: Option<String>,
    pub last_seen_at: Timestamp,
    pub(crate) attempt: i64,
    pub(crate) retried: bool,
    pub parent_run_id: Option<String>,
    pub url: Option<String>,
    /// The severity of the event that ended the run.
    pub(crate) severity: Option<String>,
    pub blocked: bool,
    pub owner: Option<String>,
    pub(crate) first_event_at: Timestamp,
    pub(crate) last_event_at: Timestamp,
    /// The last instant at which an event would still join the run. `None` while the run is open.
    pub(crate) closes_at: Option<Timestamp>,
    pub period_start: Option<Timestamp>,
    /// Whether the run is for another period than its resource's newest.
    pub backfill: bool,
    pub skipped: bool,
    /// `None` stands for the default.
    pub(super) context: Option<Box<RunContext>>,
}

static NO_CONTEXT: LazyLock<RunContext> = LazyLock::new(RunContext::default);

impl Run {
    pub(crate) fn group(&self) -> EventGroup<'_> {
        EventGroup::of(self.resource.borrowed(), self.run_id.as_deref())
    }

    pub(crate) fn context(&self) -> &RunContext {
        self.context.as_deref().unwrap_or(&NO_CONTEXT)
    }

    /// Call [`Self::drop_empty_context`] when done, so that equal runs compare equal.
    pub(super) fn context_mut(&mut self) -> &mut RunContext {
        self.context.get_or_insert_default()
    }

    pub(super) fn drop_empty_context(&mut self) {
        self.context.take_if(|context| **context == *NO_CONTEXT);
    }

    /// Whether the run bears on its resource's health, rhythm and usual values.
    pub(crate) fn counts(&self) -> bool {
        !self.backfill && !self.context().is_dry_run
    }

    pub(super) fn reported(&self) -> Reported {
        Reported {
            ended_at: self.ended_at,
            ending: self.ending,
            severity: self.severity.clone(),
            error_message: self.error_message.clone(),
            retried: self.retried,
            blocked: self.blocked,
            skipped: self.skipped,
            parent_run_id: self.parent_run_id.clone(),
            period_start: self.period_start,
            closes_at: self.closes_at,
        }
    }

    /// The run as its own events gave it, before it was settled.
    pub(crate) fn unsettled(&self) -> Cow<'_, Self> {
        if !self.backfill && self.context().reported.is_none() && self.context().parent.is_none() {
            return Cow::Borrowed(self);
        }
        let mut run = Self { backfill: false, ..self.clone() };
        run.context_mut().parent = None;
        if let Some(reported) = run.context_mut().reported.take() {
            Reported {
                ended_at: run.ended_at,
                ending: run.ending,
                severity: run.severity,
                error_message: run.error_message,
                retried: run.retried,
                blocked: run.blocked,
                skipped: run.skipped,
                parent_run_id: run.parent_run_id,
                period_start: run.period_start,
                closes_at: run.closes_at,
            } = *reported;
        }
        run.drop_empty_context();
        Cow::Owned(run)
    }

    pub(crate) fn is_open(&self) -> bool {
        self.closes_at.is_none()
    }

    pub(crate) fn span(&self) -> Span {
        Span { first: self.first_event_at, last: self.last_event_at }
    }

    /// The time that the run is sorted and partitioned by: its end, else its start, else when it was last seen.
    pub(crate) fn happened_at(&self) -> Timestamp {
        self.ended_at.or(self.started_at).unwrap_or(self.last_seen_at)
    }

    pub(crate) fn began_at(&self) -> Timestamp {
        self.started_at.unwrap_or(self.happened_at())
    }

    /// The run's partition. `None` for an open run, so that open runs are stored in files of their own.
    pub(crate) fn day(&self) -> Option<Day> {
        (!self.is_open()).then(|| self.happened_at().day())
    }
}

pub(crate) fn to_batch(runs: &[Run]) -> RecordBatch {
    BatchBuilder::new(runs)
        .text("run_id", |run| run.run_id.as_ref())
        .text("destination_id", |run| run.resource.destination.as_ref())
        .text("resource_type", |run| run.resource.kind.as_ref())
        .text("resource_id", |run| run.resource.id.as_ref())
        .text("resource_name", |run| run.name.as_ref().or(run.resource.id.as_ref()))
        .text("source", |run| run.source.as_ref())
        .time("started_at", |run| run.started_at)
        .time("ended_at", |run| run.ended_at)
        .text("status", |run| run.ending?.status())
        .number("duration_ms", |run| run.duration_ms)
        .number("row_count", |run| run.row_count)
        .number("rejected_rows", |run| run.rejected_rows)
        .text("error_message", |run| run.error_message.as_ref())
        .time("last_seen_at", |run| Some(run.last_seen_at))
        .number("attempt", |run| Some(run.attempt))
        .flag("retried", |run| run.retried)
        .text("parent_run_id", |run| run.parent_run_id.as_ref())
        .text("url", |run| run.url.as_ref())
        .text("severity", |run| run.severity.as_ref())
        .flag("blocked", |run| run.blocked)
        .text("owner", |run| run.owner.as_ref())
        .time("first_event_at", |run| Some(run.first_event_at))
        .time("last_event_at", |run| Some(run.last_event_at))
        .time("closes_at", |run| run.closes_at)
        .text("environment", |run| run.resource.environment.as_ref())
        .time("period_start", |run| run.period_start)
        .flag("backfill", |run| run.backfill)
        .flag("skipped", |run| run.skipped)
        .text("context", |run| Some(serde_json::to_string(run.context.as_ref()?).expect("it has a JSON form")))
        .finish()
}

pub(crate) fn from_batch(batch: &RecordBatch) -> impl Iterator<Item = Run> {
    let [run_id, name, source, status, error_message, parent_run_id, url, severity, owner] =
        ["run_id", "resource_name", "source", "status", "error_message", "parent_run_id", "url", "severity", "owner"]
            .map(|column| texts(batch, column));
    let [started_at, ended_at, last_seen_at, first_event_at, last_event_at, closes_at] =
        ["started_at", "ended_at", "last_seen_at", "first_event_at", "last_event_at", "closes_at"]
            .map(|column| times(batch, column));
    let [duration_ms, row_count, rejected_rows, attempt] =
        ["duration_ms", "row_count", "rejected_rows", "attempt"].map(|column| numbers(batch, column));
    let [retried, blocked, backfill, skipped] =
        ["retried", "blocked", "backfill", "skipped"].map(|column| flags(batch, column));
    let (resource, period_start, context) = (resources(batch), times(batch, "period_start"), texts(batch, "context"));
    let owned = |text: Option<&str>| text.map(str::to_owned);
    (0..batch.num_rows()).map(move |row| Run {
        resource: resource(row).into(),
        run_id: owned(run_id(row)),
        name: owned(name(row).filter(|name| Some(*name) != resource(row).id)),
        source: owned(source(row)),
        started_at: started_at(row),
        ended_at: ended_at(row),
        ending: ended_at(row).map(|_| RunEnding::of_status(status(row))),
        duration_ms: duration_ms(row),
        row_count: row_count(row),
        rejected_rows: rejected_rows(row),
        error_message: owned(error_message(row)),
        last_seen_at: last_seen_at(row).unwrap_or_default(),
        attempt: attempt(row).unwrap_or(1),
        retried: retried(row),
        parent_run_id: owned(parent_run_id(row)),
        url: owned(url(row)),
        severity: owned(severity(row)),
        blocked: blocked(row),
        owner: owned(owner(row)),
        first_event_at: first_event_at(row).unwrap_or_default(),
        last_event_at: last_event_at(row).unwrap_or_default(),
        closes_at: closes_at(row),
        period_start: period_start(row),
        backfill: backfill(row),
        skipped: skipped(row),
        context: context(row).and_then(|json| serde_json::from_str(json).ok()),
    })
}
