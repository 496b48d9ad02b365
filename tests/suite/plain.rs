//! What `runs` and `resource_health` should hold, worked out from all events in the plainest way.
//! It follows `docs/sql.md`, and shares no code with runlog.

use std::collections::BTreeMap;

use runlog::Log;
use runlog::chrono::{DateTime, Utc};
use serde::Deserialize;
use serde_json::Value;

/// In milliseconds, as all times here are.
const WEEK: i64 = 7 * 24 * 3_600_000;

#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
pub struct Run {
    destination_id: Option<String>,
    resource_id: String,
    run_id: Option<String>,
    started_at: Option<i64>,
    ended_at: Option<i64>,
    last_seen_at: i64,
    status: Option<String>,
    duration_ms: Option<i64>,
    row_count: Option<i64>,
    error_message: Option<String>,
    severity: Option<String>,
    attempt: i64,
    retried: bool,
    blocked: bool,
    parent_run_id: Option<String>,
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
pub struct Health {
    destination_id: Option<String>,
    resource_id: String,
    health: String,
    last_status: Option<String>,
    last_outcome_at: Option<i64>,
    last_success_at: Option<i64>,
    failure_streak: usize,
    running: bool,
    pub paused: bool,
    stale: bool,
    last_run_at: Option<i64>,
    last_error: Option<String>,
}

/// Both tables, in order.
#[derive(Debug, PartialEq)]
pub struct Answers {
    pub runs: Vec<Run>,
    pub health: Vec<Health>,
}

#[derive(Debug, Deserialize)]
struct Event {
    at: i64,
    event_type: String,
    destination_id: Option<String>,
    resource_id: String,
    run_id: Option<String>,
    status: Option<String>,
    severity: String,
    row_count: Option<i64>,
    error_message: Option<String>,
    attributes: Option<String>,
}

fn millis(column: &str) -> String {
    format!("arrow_cast({column}, 'Int64') / 1000")
}

impl Answers {
    /// What runlog says, to the store's owner or to one tenant.
    pub async fn of_runlog(log: &Log, tenant: Option<&str>) -> Self {
        let query = async |table: &str, times: [&str; 3]| {
            let times = times.map(|column| format!("{} AS {column}", millis(column))).join(", ");
            let sql = format!("SELECT * REPLACE ({times}) FROM {table}");
            match tenant {
                Some(tenant) => log.scope([tenant]).query(&sql).await.unwrap(),
                None => log.query(&sql).await.unwrap(),
            }
        };
        let runs = query("runs", ["started_at", "ended_at", "last_seen_at"]).await;
        let health = query("resource_health", ["last_outcome_at", "last_success_at", "last_run_at"]).await;
        Self::sorted(runs.deserialize().await.unwrap(), health.deserialize().await.unwrap())
    }

    /// For resources of the type `sync`. No two of their events may share a time, and ids that begin `ol` are OpenLineage's.
    pub async fn of_events(log: &Log) -> Self {
        let sql = format!(
            "SELECT {} AS at, * FROM observability_events WHERE resource_type = 'sync' ORDER BY occurred_at",
            millis("occurred_at")
        );
        let events: Vec<Event> = log.query(&sql).await.unwrap().deserialize().await.unwrap();
        let mut by_id: BTreeMap<_, Vec<&Event>> = BTreeMap::new();
        for event in events.iter().filter(|event| event.is_step() || event.event_type.starts_with("run.")) {
            let resource = (!event.is_lineage()).then_some(&event.resource_id);
            by_id.entry((&event.destination_id, resource, &event.run_id)).or_default().push(event);
        }
        let runs: Vec<Run> = by_id.values().flat_map(|events| split(events)).map(|events| run(&events)).collect();

        let mut resources: Vec<_> = events.iter().map(|event| (&event.destination_id, &event.resource_id)).collect();
        resources.sort();
        resources.dedup();
        let health = resources.into_iter().filter_map(|resource| {
            let runs: Vec<&Run> =
                runs.iter().filter(|run| (&run.destination_id, &run.resource_id) == resource).collect();
            let events = events.iter().filter(|event| (&event.destination_id, &event.resource_id) == resource);
            health(&runs, &events.collect::<Vec<_>>())
        });
        let health = health.collect();
        Self::sorted(runs, health)
    }

    fn sorted(mut runs: Vec<Run>, mut health: Vec<Health>) -> Self {
        runs.sort();
        health.sort();
        Self { runs, health }
    }

    pub fn of_tenant(mut self, tenant: &str) -> Self {
        self.runs.retain(|run| run.destination_id.as_deref() == Some(tenant));
        self.health.retain(|health| health.destination_id.as_deref() == Some(tenant));
        self
    }

    /// Names only the rows that differ.
    pub fn assert_is(&self, expected: &Self, context: &str) {
        fn only<'a, T: PartialEq>(these: &'a [T], others: &[T]) -> Vec<&'a T> {
            these.iter().filter(|row| !others.contains(row)).collect()
        }
        assert!(
            self == expected,
            "{context}\nwrong: {:?} {:?}\nright: {:?} {:?}",
            only(&self.runs, &expected.runs),
            only(&self.health, &expected.health),
            only(&expected.runs, &self.runs),
            only(&expected.health, &self.health),
        );
    }
}

impl Event {
    fn is(&self, event_type: &str) -> bool {
        self.event_type == event_type
    }

    fn is_step(&self) -> bool {
        self.is("event.volume") || self.is("log")
    }

    fn is_outcome(&self) -> bool {
        self.is("run.deferred") || (self.status.is_some() && !self.is("run.zombie"))
    }

    fn is_lineage(&self) -> bool {
        self.run_id.as_ref().is_some_and(|id| id.starts_with("ol"))
    }

    fn attribute(&self, key: &str) -> Option<Value> {
        serde_json::from_str::<Value>(self.attributes.as_ref()?).unwrap().get(key).cloned()
    }
}

fn last_outcome<'a>(events: &[&'a Event]) -> Option<&'a Event> {
    events.iter().copied().filter(|event| event.is_outcome()).reduce(|earlier, later| {
        let has_restarted =
            events.iter().any(|event| event.is("run.started") && (earlier.at..later.at).contains(&event.at));
        let is_echo = later.is_lineage() && later.at <= earlier.at + 60_000 && !has_restarted;
        let stays_failed = is_echo && earlier.is("run.failed") && later.is("run.completed");
        if stays_failed { earlier } else { later }
    })
}

/// The last zombie, unless the run has been heard from since.
fn last_zombie<'a>(events: &[&'a Event]) -> Option<&'a Event> {
    events.iter().copied().rfind(|event| !event.is_step()).filter(|event| event.is("run.zombie"))
}

/// Cuts the events of one id into runs.
fn split<'a>(events: &[&'a Event]) -> Vec<Vec<&'a Event>> {
    let is_run = |events: &[&Event]| events.iter().any(|event| !event.is_step());
    let (mut runs, mut current) = (Vec::new(), Vec::new());
    for &next in events {
        let has_id = next.run_id.is_some();
        let is_long_dead = last_zombie(&current).is_some() && next.at > current[current.len() - 1].at + WEEK;
        let is_over = match last_outcome(&current) {
            Some(outcome) => !has_id || next.at > outcome.at + WEEK,
            None => is_long_dead,
        };
        if is_over || (!has_id && next.is("run.started")) {
            runs.push(std::mem::take(&mut current));
        }
        if !is_run(&current) {
            current.retain(|step| step.at >= next.at - WEEK);
        }
        if is_run(&current) || has_id || !next.is("log") {
            current.push(next);
        }
    }
    runs.push(current);
    runs.retain(|events| is_run(events));
    runs
}

fn run(events: &[&Event]) -> Run {
    let outcome = last_outcome(events);
    let zombie = last_zombie(events);
    let (end, seen) = (outcome.or(zombie), events.iter().copied().rfind(|event| !event.is("run.zombie")));
    let status = outcome.map_or(zombie.map(|_| "failed".to_owned()), |outcome| outcome.status.clone());
    let started_at = events.iter().find(|event| event.is("run.started")).map(|event| event.at);
    let steps = events.iter().filter(|event| event.is_step()).filter_map(|event| event.row_count);
    let latest = |key| events.iter().rev().find_map(|event| event.attribute(key));
    let says =
        |event_type, key| outcome.is_some_and(|outcome| outcome.is(event_type) && outcome.attribute(key).is_some());
    Run {
        destination_id: events[0].destination_id.clone(),
        resource_id: seen.unwrap_or(events[0]).resource_id.clone(),
        run_id: events[0].run_id.clone(),
        started_at,
        ended_at: end.map(|event| event.at),
        last_seen_at: seen.or(zombie).unwrap().at,
        status,
        duration_ms: outcome.zip(started_at).map(|(end, start)| end.at - start).filter(|duration| *duration >= 0),
        row_count: outcome.and_then(|outcome| outcome.row_count).or(steps.reduce(|sum, rows| sum + rows)),
        error_message: end.and_then(|event| event.error_message.clone()),
        severity: end.map(|event| event.severity.clone()),
        attempt: latest("attempt").map_or(1, |attempt| attempt.as_i64().unwrap()),
        retried: says("run.failed", "will_retry"),
        blocked: says("run.cancelled", "blocked"),
        parent_run_id: latest("parent_run_id").map(|id| id.as_str().unwrap().to_owned()),
    }
}

/// From worst to best.
const VERDICTS: [&str; 5] = ["failed", "blocked", "cancelled", "warning", "completed"];

impl Run {
    fn verdict(&self) -> Option<&str> {
        Some(match self.status.as_deref()? {
            "cancelled" if self.blocked => "blocked",
            "completed" if self.severity.as_deref() != Some("info") => "warning",
            status => status,
        })
    }

    fn has_succeeded(&self) -> bool {
        self.status.as_deref() == Some("completed")
    }
}

struct Outcome<'a> {
    at: i64,
    /// The run that decides it.
    worst: &'a Run,
}

fn outcomes<'a>(runs: &[&'a Run]) -> Vec<Outcome<'a>> {
    let mut ended: Vec<&Run> = runs.iter().copied().filter(|run| run.ended_at.is_some()).collect();
    ended.sort_by_key(|run| (&run.parent_run_id, run.ended_at));
    let are_together = |a: &&Run, b: &&Run| {
        a.parent_run_id.is_some() && a.parent_run_id == b.parent_run_id && b.ended_at <= a.ended_at.map(|at| at + WEEK)
    };
    let mut outcomes = Vec::new();
    for group in ended.chunk_by(are_together) {
        let is_tried_again = |run: &Run| {
            let unsuccessful = group.iter().filter(|other| other.attempt == run.attempt && !other.has_succeeded());
            !run.has_succeeded()
                && group.iter().filter(|other| other.attempt == run.attempt + 1).count() >= unsuccessful.count()
        };
        let standing: Vec<&Run> = group.iter().copied().filter(|run| !run.retried && !is_tried_again(run)).collect();
        let worst = VERDICTS.iter().find_map(|verdict| standing.iter().rfind(|run| run.verdict() == Some(verdict)));
        outcomes.extend(worst.map(|worst| Outcome { at: standing[standing.len() - 1].ended_at.unwrap(), worst }));
    }
    outcomes.sort_by_key(|outcome| outcome.at);
    outcomes
}

fn health(runs: &[&Run], events: &[&Event]) -> Option<Health> {
    let last = |event_type| events.iter().rfind(|event| event.is(event_type)).map(|event| event.at);
    let (paused_at, resumed_at) = (last("resource.paused").max(last("sync.auto_paused")), last("resource.resumed"));
    let time = |run: &Run| run.ended_at.or(run.started_at).or(Some(run.last_seen_at));
    let last_run_at = runs.iter().filter_map(|run| time(run)).max();
    last_run_at
        .or(paused_at.filter(|_| paused_at > resumed_at))
        .or(last("resource.stale"))
        .or(last("resource.retired"))?;

    let outcomes = outcomes(runs);
    let last_verdict = outcomes.last().and_then(|outcome| outcome.worst.verdict());
    let last_success_at = outcomes.iter().rfind(|outcome| outcome.worst.has_succeeded()).map(|outcome| outcome.at);
    let failures: Vec<&Outcome> = outcomes.iter().filter(|outcome| outcome.worst.verdict() == Some("failed")).collect();
    let failure_streak = failures.iter().filter(|failure| Some(failure.at) > last_success_at).count();
    let has_since_success =
        |verdict| outcomes.iter().any(|it| it.worst.verdict() == Some(verdict) && Some(it.at) > last_success_at);
    let is_cancelled_often = last("sync.consecutive_failures") > last_success_at && has_since_success("cancelled");
    // Without an id, a run is over once the next has begun.
    let later_start = |run: &Run| runs.iter().any(|other| other.run_id.is_none() && other.started_at > time(run));
    let is_latest = |run: &Run| time(run) == last_run_at && !later_start(run);
    let running = runs.iter().any(|run| run.ended_at.is_none() && (run.run_id.is_some() || is_latest(run)));
    let stale = events.iter().rfind(|event| event.is("resource.stale")).is_some_and(|stale| {
        let known = stale.attribute("last_run_at").unwrap().as_str().unwrap().parse::<DateTime<Utc>>().unwrap();
        (if outcomes.is_empty() { last_run_at } else { last_success_at }) <= Some(known.timestamp_millis())
    });
    let paused = paused_at > resumed_at;
    let health = match last_verdict {
        _ if last("resource.retired") > runs.iter().filter_map(|run| run.started_at.or(time(run))).max() => "retired",
        _ if paused => "paused",
        _ if failure_streak > 0 || is_cancelled_often => "failing",
        _ if has_since_success("blocked") => "blocked",
        _ if stale => "stale",
        Some("warning") => "warning",
        _ if running => "running",
        _ => "healthy",
    };
    Some(Health {
        destination_id: events[0].destination_id.clone(),
        resource_id: events[0].resource_id.clone(),
        health: health.to_owned(),
        last_status: outcomes.last().and_then(|outcome| outcome.worst.status.clone()),
        last_outcome_at: outcomes.last().map(|outcome| outcome.at),
        last_success_at,
        failure_streak,
        running,
        paused,
        stale,
        last_run_at,
        last_error: failures.last().and_then(|failure| failure.worst.error_message.clone()),
    })
}

impl Health {
    pub fn resource(&self) -> (runlog::Resource, Option<&str>) {
        (runlog::Resource::new("sync", &self.resource_id), self.destination_id.as_deref())
    }
}
