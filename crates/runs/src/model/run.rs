//! A row of `runs`. Its columns are part of the storage format.

use arrow::array::RecordBatch;
use runlog_core::time::{Day, Span, Timestamp};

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
    pub(super) retried: bool,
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
}

impl Run {
    pub(crate) fn group(&self) -> EventGroup<'_> {
        EventGroup::of(self.resource.borrowed(), self.run_id.as_deref())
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
    let (resource, retried, blocked) = (resources(batch), flags(batch, "retried"), flags(batch, "blocked"));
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
    })
}
