//! Airflow 3's REST API. Runs get the ids that its OpenLineage provider gives them, so that one that is also pushed is
//! one run.

mod describe;
mod task_log;

use std::collections::{BTreeSet, HashSet};

use chrono::{DateTime, SecondsFormat, TimeDelta, Utc};
use itertools::Itertools;
use runlog_core::error::Result;
use runlog_core::event::PERIOD_START;
use runlog_core::task::blocking;
use runlog_core::time::WEEK;
use runlog_runs::ResourceKey;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::json;
use sha1::{Digest, Sha1};

use super::api::{Api, Position, Request, all_pages, each};
use super::cursor::Sweep;
use super::recorder::Recorder;
use super::run::{Ending, ToolRun};
use super::section::Pull;

const PAGE: usize = 100;
/// How many DAG runs have their tasks in memory at once.
const DAG_RUNS_AT_ONCE: usize = 12;
/// How many of a DAG run's ids are looked for at once.
const IDS_AT_ONCE: usize = 4;

#[derive(Deserialize)]
struct Page<T> {
    #[serde(alias = "dags", alias = "dag_runs", alias = "task_instances", alias = "tasks")]
    #[serde(alias = "assets", alias = "dag_versions")]
    items: Vec<T>,
    total_entries: usize,
}

impl<T> Page<T> {
    /// The items of the page that starts at `offset`, and whether more follow.
    fn into_items(self, offset: usize) -> (Vec<T>, bool) {
        let has_more = offset + self.items.len() < self.total_entries;
        (self.items, has_more)
    }
}

#[derive(Deserialize)]
struct Dag {
    dag_id: String,
    is_paused: bool,
    is_stale: bool,
    has_import_errors: bool,
    timetable_summary: Option<String>,
    next_dagrun_run_after: Option<DateTime<Utc>>,
    owners: Vec<String>,
}

#[derive(Deserialize)]
struct DagRun {
    dag_id: String,
    dag_run_id: String,
    state: String,
    run_type: String,
    logical_date: Option<DateTime<Utc>>,
    run_after: DateTime<Utc>,
    data_interval_start: Option<DateTime<Utc>>,
    queued_at: Option<DateTime<Utc>>,
    start_date: Option<DateTime<Utc>>,
    end_date: Option<DateTime<Utc>>,
}

#[derive(Deserialize)]
struct TaskInstance {
    /// It changes whenever the task is cleared.
    id: String,
    dag_id: String,
    dag_run_id: String,
    task_id: String,
    map_index: i64,
    logical_date: Option<DateTime<Utc>>,
    run_after: DateTime<Utc>,
    #[serde(flatten)]
    latest: Try,
}

#[derive(Clone, PartialEq, Deserialize)]
struct Try {
    try_number: i64,
    max_tries: i64,
    state: Option<String>,
    start_date: Option<DateTime<Utc>>,
    end_date: Option<DateTime<Utc>>,
}

/// A run of a DAG, which Airflow starts again under a new id each time that it is cleared.
struct Clearings<'a> {
    dag_run: &'a DagRun,
    /// Those before the current one that the store has, each with when it was last heard of.
    earlier: Vec<(DateTime<Utc>, ToolRun)>,
    current: ToolRun,
}

struct Airflow<'a> {
    api: &'a Api,
    pull: &'a Pull,
    dag_ids: HashSet<String>,
}

pub(super) async fn reach(api: &Api, pull: &Pull) -> Result<()> {
    let airflow = Airflow { api, pull, dag_ids: HashSet::new() };
    airflow.page::<Dag>(airflow.request(&["dags"]), 0).await.map(drop)
}

pub(super) async fn sweep(recorder: &mut Recorder<'_>, sweep: Sweep) -> Result<()> {
    let mut airflow = Airflow { api: recorder.api, pull: recorder.pull, dag_ids: HashSet::new() };
    let mut dags: Vec<Dag> = airflow.all(|| airflow.request(&["dags"]).with("exclude_stale", false)).await?;
    // A DAG whose file no longer imports is stale too, but it is broken and not removed.
    dags.retain(|dag| !dag.is_stale || dag.has_import_errors);
    airflow.dag_ids.extend(dags.iter().map(|dag| dag.dag_id.clone()));
    airflow.describe(recorder, &dags, sweep).await?;

    let mut changed = if sweep.is_backfill { BTreeSet::new() } else { airflow.with_new_tasks(recorder, sweep).await? };
    let mut position = Position::at(sweep.reached.unwrap_or(DateTime::UNIX_EPOCH));
    loop {
        let request = airflow.request(&["dags", "~", "dagRuns"]).with("updated_at_gte", in_query(sweep.since));
        let request = request.with("order_by", "run_after").with("run_after_gte", in_query(position.time));
        let (dag_runs, has_more): (Vec<DagRun>, _) = airflow.page(request, position.offset).await?;
        airflow.record(recorder, &dag_runs, &mut changed).await?;
        dag_runs.iter().for_each(|dag_run| position.pass(dag_run.run_after));
        recorder.cursor.reach(position.time);
        if !has_more || dag_runs.is_empty() {
            break;
        }
    }
    // Marking a task changes it, and not its DAG run.
    while let Some((dag_id, dag_run_id)) = changed.first().cloned() {
        let dag_run = airflow.api.json_if_found(airflow.request(&["dags", &dag_id, "dagRuns", &dag_run_id])).await?;
        airflow.record(recorder, dag_run.as_slice(), &mut changed).await?;
        changed.remove(&(dag_id, dag_run_id));
    }
    Ok(())
}

impl Airflow<'_> {
    fn request(&self, path: &[&str]) -> Request {
        self.api.request(&[&["api", "v2"], path].concat())
    }

    async fn page<T: DeserializeOwned + Send + 'static>(&self, list: Request, offset: usize) -> Result<(Vec<T>, bool)> {
        let page: Page<T> = self.api.json(list.with("limit", PAGE).with("offset", offset)).await?;
        Ok(page.into_items(offset))
    }

    async fn all<T: DeserializeOwned + Send + 'static>(&self, list: impl Fn() -> Request) -> Result<Vec<T>> {
        all_pages(|offset| self.page(list(), offset)).await
    }

    fn job(&self, dag_id: &str, task_id: Option<&str>) -> (ResourceKey, String) {
        let name = [dag_id].into_iter().chain(task_id).join(".");
        (self.pull.key("job", &name), name)
    }

    /// The DAG runs with a task whose state the store lacks. If a task moves between pages and is missed, the end of its
    /// DAG run brings it.
    async fn with_new_tasks(&self, recorder: &Recorder<'_>, sweep: Sweep) -> Result<BTreeSet<(String, String)>> {
        let (mut changed, mut offset) = (BTreeSet::new(), 0);
        loop {
            let list = self.request(&["dags", "~", "dagRuns", "~", "taskInstances"]).with("order_by", "id");
            let list = list.with("updated_at_gte", in_query(sweep.since));
            let (tasks, has_more): (Vec<TaskInstance>, _) = self.page(list, offset).await?;
            // Only its earlier tries would show whether a task got its state by running, so both are looked for.
            let either = |task: &TaskInstance| [true, false].map(|has_run| self.task_run(task, &task.latest, has_run));
            let mut runs = tasks.iter().flat_map(either).collect_vec();
            runs.iter_mut().for_each(|run| run.not_before = Some(sweep.began));
            recorder.compare(&mut runs).await?;
            for (task, both) in tasks.iter().zip(runs.chunks(2)) {
                if both[0].is_news() && (both[1].is_news() || both[1].end.is_none()) {
                    changed.insert((task.dag_id.clone(), task.dag_run_id.clone()));
                }
            }
            offset += tasks.len();
            if !has_more || tasks.is_empty() {
                return Ok(changed);
            }
        }
    }

    /// Records the DAG runs that are news or are among `changed`, with their tasks, and takes them out of `changed`.
    async fn record(
        &self,
        recorder: &mut Recorder<'_>,
        dag_runs: &[DagRun],
        changed: &mut BTreeSet<(String, String)>,
    ) -> Result<()> {
        let mut news = self.clearings(recorder, dag_runs).await?;
        news.retain(|it| {
            changed.remove(&(it.dag_run.dag_id.clone(), it.dag_run.dag_run_id.clone())) || it.current.is_news()
        });
        for some in news.chunks_mut(DAG_RUNS_AT_ONCE) {
            let tries = each(some.iter().map(|clearings| self.tries(clearings)).collect()).await?;
            // The store may not have the run as it was before it was cleared, but the tries from then show it.
            for (Clearings { current, .. }, tries) in some.iter_mut().zip(&tries) {
                if tries.iter().any(|(run, _)| run.end.is_some_and(|(_, at)| Some(at) < current.started_at)) {
                    current.attributes.insert("rerun".to_owned(), true.into());
                }
            }
            let (mut runs, logs): (Vec<ToolRun>, Vec<Option<Request>>) = tries.into_iter().flatten().unzip();
            recorder.compare(&mut runs).await?;
            let failures = runs.iter_mut().zip(logs).filter(|(run, _)| run.has_failed() && run.is_news());
            let failures: Vec<_> = failures.filter_map(|(run, log)| Some(self.add_error(run, log?))).collect();
            each(failures).await?;
            runs.iter().chain(some.iter().map(|clearings| &clearings.current)).for_each(|run| recorder.record(run));
            recorder.commit_if_due().await?;
        }
        Ok(())
    }

    /// The API does not say how often a run has been cleared, which its id depends on. It is the last one that the store
    /// has, or the next if that one was over before this one began.
    async fn clearings<'d>(&self, recorder: &Recorder<'_>, dag_runs: &'d [DagRun]) -> Result<Vec<Clearings<'d>>> {
        let mut count = IDS_AT_ONCE;
        let candidates = loop {
            let mut runs = Vec::new();
            for (dag_run, clears) in dag_runs.iter().cartesian_product(0..count) {
                runs.push(ToolRun { earliest: Some(dag_run.run_after), ..self.dag_run(dag_run, clears) });
            }
            recorder.compare(&mut runs).await?;
            if runs.chunks(count).flat_map(|runs| &runs[count - 2..]).all(|run| last_heard(run).is_none()) {
                break runs;
            }
            count *= 2;
        };
        let of_one = |(dag_run, runs): (&'d DagRun, &[ToolRun])| {
            // Only clearing a run that is going queues it after its start.
            let least = usize::from(dag_run.start_date.is_some() && dag_run.queued_at > dag_run.start_date);
            let began = dag_run.start_date.max(dag_run.queued_at).map(|began| began - TimeDelta::milliseconds(1));
            let last = runs.iter().rposition(|run| last_heard(run).is_some());
            let clears = last.map_or(0, |last| last + usize::from(last_heard(&runs[last]) < began)).max(least);
            let earlier = runs[..clears].iter().filter_map(|run| Some((last_heard(run)?, run.clone()))).collect();
            Clearings { dag_run, earlier, current: runs[clears].clone() }
        };
        Ok(dag_runs.iter().zip(candidates.chunks(count)).map(of_one).collect())
    }

    fn dag_run(&self, dag_run: &DagRun, clears: usize) -> ToolRun {
        let DagRun { dag_id, dag_run_id, .. } = dag_run;
        let id = self.run_id(dag_run.logical_date.unwrap_or(dag_run.run_after), &format!("{dag_id}.{clears}"));
        let (resource, name) = self.job(dag_id, None);
        let run = ToolRun::new(resource, &name, id, self.api.url(&["dags", dag_id, "runs", dag_run_id]))
            .with("airflow", json!({"dag_id": dag_id, "run_id": dag_run_id}))
            .with(PERIOD_START, dag_run.data_interval_start)
            .with("scheduled", dag_run.run_type == "scheduled")
            .with("rerun", clears > 0);
        let ending = match &*dag_run.state {
            "success" => Some(Ending::Succeeded),
            "failed" => Some(Ending::Failed),
            _ => None,
        };
        let has_started = dag_run.state != "queued" && dag_run.start_date.is_some();
        ToolRun {
            started_at: dag_run.start_date.max(dag_run.queued_at).filter(|_| has_started),
            end: ending.map(|ending| (ending, dag_run.end_date.or(dag_run.start_date).unwrap_or(dag_run.run_after))),
            is_gone: !self.dag_ids.contains(dag_id),
            ..run
        }
    }

    /// Every try of each of the run's tasks, and the request for its log if it ran.
    async fn tries(&self, clearings: &Clearings<'_>) -> Result<Vec<(ToolRun, Option<Request>)>> {
        let DagRun { dag_id, dag_run_id, .. } = clearings.dag_run;
        let path = ["dags", dag_id, "dagRuns", dag_run_id, "taskInstances"];
        let page = |offset| async move {
            let list = self.request(&path).with("order_by", "id").with("limit", PAGE).with("offset", offset);
            let page: Option<Page<TaskInstance>> = self.api.json_if_found(list).await?;
            Ok(page.map(|page| page.into_items(offset)).unwrap_or_default())
        };
        let mut all = Vec::new();
        for task in all_pages(page).await? {
            let of_task = |end: &[&str]| {
                self.request(&[&path[..], &[&task.task_id], end].concat()).with("map_index", task.map_index)
            };
            let is_only_try = matches!(
                (task.latest.try_number, task.latest.state.as_deref()),
                (0, _) | (1, Some("scheduled" | "queued" | "running" | "success"))
            );
            let listed: Option<Page<Try>> =
                if is_only_try { None } else { self.api.json_if_found(of_task(&["tries"])).await? };
            for (attempt, has_run) in in_order(listed.map(|page| page.items).unwrap_or_default(), &task.latest) {
                let mut run = self.task_run(&task, &attempt, has_run);
                let began = run.started_at.filter(|_| has_run);
                let earlier = clearings.earlier.iter().find(|(over, _)| began.is_some_and(|began| began <= *over));
                run = run.task_of(earlier.map_or(&clearings.current, |(_, parent)| parent));
                run.not_before = clearings.current.started_at.filter(|_| !has_run);
                all.push((run, has_run.then(|| of_task(&["logs", &attempt.try_number.to_string()]))));
            }
        }
        Ok(all)
    }

    /// A task can get a state without running: it is skipped, held up by a failure, or marked by someone.
    fn task_run(&self, task: &TaskInstance, attempt: &Try, has_run: bool) -> ToolRun {
        let TaskInstance { dag_id, dag_run_id, task_id, map_index, .. } = task;
        let (number, state) = (attempt.try_number, attempt.state.as_deref().unwrap_or(""));
        let ending = match state {
            "success" => Some(Ending::Succeeded),
            "failed" => Some(Ending::Failed),
            "up_for_retry" => Some(Ending::Retried),
            "upstream_failed" => Some(Ending::Blocked),
            "skipped" | "removed" => Some(Ending::Skipped),
            _ => None,
        };
        let end = ending.map(|ending| (ending, attempt.end_date.or(attempt.start_date).unwrap_or(task.run_after)));
        let (resource, name) = self.job(dag_id, Some(task_id));
        let mut page = self.api.url(&["dags", dag_id, "runs", dag_run_id, "tasks", task_id]);
        if *map_index >= 0 {
            page.set_path(&format!("{}/mapped/{map_index}", page.path()));
        }
        if !has_run {
            return ToolRun { end, ..ToolRun::new(resource, &name, &task.id, page).with("attempt", number + 1) };
        }
        page.set_query(Some(&format!("try_number={number}")));
        let seed = format!("{dag_id}.{task_id}.{number}.{map_index}");
        let run = ToolRun::new(resource, &name, self.run_id(task.logical_date.unwrap_or(task.run_after), &seed), page)
            .with("attempt", number)
            .with("airflow", json!({"dag_id": dag_id, "run_id": dag_run_id, "task_id": task_id, "try_number": number}));
        // A try that is waiting to start still has the times of the one before it.
        let is_waiting = matches!(state, "" | "scheduled" | "queued");
        // A sensor that is rescheduled gets a new start each time.
        let earliest = attempt.start_date.map(|start| task.run_after.max(start - WEEK));
        ToolRun { earliest, started_at: attempt.start_date.filter(|_| !is_waiting), end, ..run }
    }

    /// Logs are often gone, or kept where the API cannot reach them. The run is then recorded without its error.
    async fn add_error(&self, run: &mut ToolRun, log: Request) -> Result<()> {
        match self.api.download(&log.with("full_content", true).accept("application/x-ndjson")).await {
            Ok(Some(log)) => run.error = blocking(move || task_log::error_in(log)).await,
            Ok(None) => {}
            Err(error) if self.api.not_before().is_some() => return Err(error),
            Err(error) => tracing::info!(task = run.name, error = error.message(), "a log could not be read"),
        }
        Ok(())
    }

    fn run_id(&self, instant: DateTime<Utc>, seed: &str) -> String {
        static_uuid(instant, &format!("{}.{seed}", self.pull.namespace.as_deref().unwrap_or("default")))
    }
}

fn last_heard(run: &ToolRun) -> Option<DateTime<Utc>> {
    run.stored.started_at.max(run.stored.ended_at)
}

/// A task's tries, each with whether it ran. `listed` has the earlier ones, and the latest unless it is up for retry.
fn in_order(mut listed: Vec<Try>, latest: &Try) -> Vec<(Try, bool)> {
    // The task may have moved on since `latest` was read. The next pull then brings the rest.
    if let Some(position) = listed.iter().rposition(|attempt| attempt == latest) {
        listed.remove(position);
    }
    let is_up_for_retry = latest.state.as_deref() == Some("up_for_retry");
    listed.retain(|attempt| attempt.try_number > 0 && attempt.try_number <= latest.try_number);
    listed.retain(|attempt| attempt.try_number < latest.try_number || !is_up_for_retry);
    listed.sort_by_key(|attempt| attempt.try_number);
    listed.dedup_by_key(|attempt| attempt.try_number);
    let has_run = latest.try_number > listed.last().map_or(0, |attempt| attempt.try_number);
    listed.push(latest.clone());
    // Clearing a task raises its limit, and a retry does not.
    for at in 1..listed.len() {
        let (limit, attempt) = (listed[at].max_tries, &mut listed[at - 1]);
        if attempt.state.as_deref() == Some("failed") && attempt.try_number <= limit && attempt.max_tries == limit {
            attempt.state = Some("up_for_retry".to_owned());
        }
    }
    let last = listed.len() - 1;
    listed.into_iter().enumerate().map(|(at, attempt)| (attempt, at < last || has_run)).collect()
}

fn in_query(time: DateTime<Utc>) -> String {
    time.to_rfc3339_opts(SecondsFormat::Micros, true)
}

/// OpenLineage's id for a time and a seed: a version 7 UUID whose random part is the start of a SHA-1.
fn static_uuid(instant: DateTime<Utc>, seed: &str) -> String {
    // Python leaves out a fraction that is zero, and counts milliseconds in floating point.
    let precision = if instant.timestamp_subsec_micros() == 0 { SecondsFormat::Secs } else { SecondsFormat::Micros };
    let millis = (instant.timestamp_micros() as f64 / 1e6 * 1000.0) as u128;
    let hash = Sha1::digest(instant.to_rfc3339_opts(precision, false) + seed);
    let node = u128::from_be_bytes(hash[..16].try_into().expect("it has 20 bytes")) >> 52;
    let id = uuid::Builder::from_u128(millis << 80 | node).with_version(uuid::Version::SortRand);
    id.with_variant(uuid::Variant::RFC4122).into_uuid().to_string()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The ids are those of `generate_static_uuid` in openlineage-python.
    #[test]
    fn ids_are_those_of_openlineage() {
        for (instant, id) in [
            ("2026-03-01T00:00:00Z", "019ca6b1-dc00-779b-9611-7703bf33957e"),
            ("2026-03-01T10:20:30.120000Z", "019ca8e9-f228-7067-9769-622594a960eb"),
            ("2026-03-01T10:20:30.999999Z", "019ca8e9-f597-77e5-9b5c-eb551568ef02"),
        ] {
            assert_eq!(static_uuid(instant.parse().unwrap(), "etl.shop.load.1.-1"), id);
        }
    }

    #[test]
    fn tries_are_told_apart_from_retries_clearings_and_states_that_came_without_a_run() {
        let one = |try_number, max_tries, state: &str| Try {
            try_number,
            max_tries,
            state: Some(state.to_owned()),
            start_date: None,
            end_date: None,
        };
        let read = |listed: Vec<Try>, latest: Try| {
            let told = |(it, has_run): (Try, bool)| format!("{} {} {has_run}", it.try_number, it.state.unwrap());
            in_order(listed, &latest).into_iter().map(told).join(", ")
        };
        let (failed, retried) = (one(1, 1, "failed"), one(2, 1, "failed"));
        assert_eq!(read(vec![retried.clone(), failed.clone()], retried), "1 up_for_retry true, 2 failed true");
        assert_eq!(read(vec![failed.clone()], one(1, 1, "up_for_retry")), "1 up_for_retry true");
        assert_eq!(read(vec![failed.clone()], one(2, 2, "success")), "1 failed true, 2 success true");
        assert_eq!(read(vec![failed], one(1, 2, "upstream_failed")), "1 failed true, 1 upstream_failed false");
        assert_eq!(read(Vec::new(), one(0, 0, "skipped")), "0 skipped false");
    }
}
