//! Dagster's GraphQL API. A run's event log gives every try of its ops, assets and asset checks.

use std::collections::{BTreeMap, HashMap, HashSet};

use chrono::{DateTime, NaiveDate, NaiveDateTime, Utc};
use itertools::Itertools;
use runlog_core::error::{Error, Result};
use runlog_core::event::PERIOD_START;
use runlog_runs::{ResourceKey, Timetable};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::api::{Api, each};
use super::cursor::Sweep;
use super::description::{Description, timetable};
use super::recorder::Recorder;
use super::run::{Ending, ToolRun, traceback};
use super::section::Pull;

const PAGE: usize = 100;
const EVENTS_PAGE: usize = 1000;
/// How many runs have their steps in memory at once.
const RUNS_AT_ONCE: usize = 12;

/// The job that materializes assets which have none. Its runs share no periods, so each asset names its own.
const ANY_ASSET_JOB: &str = "__ASSET_JOB";

const WORKSPACE: &str = "{ answer: workspaceOrError { ... on PythonError { message } ... on Workspace {
  locationEntries { name versionKey location: locationOrLoadError { ... on RepositoryLocation { repositories {
    jobs { name owners { ... on UserDefinitionOwner { name: email } ... on TeamDefinitionOwner { name: team } } }
    schedules { pipelineName cronSchedule executionTimezone scheduleState { status } } } } } } } } }";

const ASSETS: &str = "{ answer: assetNodes { assetKey { path } dependencyKeys { path } isMaterializable
  owners { ... on UserAssetOwner { name: email } ... on TeamAssetOwner { name: team } }
  metadataEntries { label ... on TextMetadataEntry { text } }
  checks: assetChecksOrError { ... on AssetChecks { checks { name } } } } }";

const RUNS: &str = "query($filter: RunsFilter, $cursor: String, $limit: Int) {
  answer: runsOrError(filter: $filter, cursor: $cursor, limit: $limit) { ... on Error { message } ... on Runs {
    results { runId jobName status creationTime startTime endTime updateTime tags { key value }
      repositoryOrigin { repositoryLocationName } } } } }";

const EVENTS: &str = "query($run: ID!, $cursor: String, $limit: Int) {
  answer: logsForRun(runId: $run, afterCursor: $cursor, limit: $limit) {
    ... on PythonError { message } ... on EventConnection { cursor hasMore events { __typename
      ... on MessageEvent { timestamp stepKey }
      ... on ErrorEvent { error { message stack cause { message stack } } }
      ... on RunFailureEvent { message }
      ... on AssetMaterializationPlannedEvent { assetKey { path } }
      ... on AssetCheckEvaluationPlannedEvent { checked: assetKey { path } checkName }
      ... on MaterializationEvent { assetKey { path } metadataEntries { label ... on IntMetadataEntry { intRepr } } }
      ... on AssetCheckEvaluationEvent { evaluation { assetKey { path } checkName success severity description } }
    } } } }";

/// Declares structs whose fields GraphQL spells in camel case, and leaves out for other members of a union.
macro_rules! answers {
    ($(struct $name:ident { $($(#[$meta:meta])* $field:ident: $kind:ty,)* })*) => {$(
        #[derive(Default, Deserialize)]
        #[serde(default, rename_all = "camelCase")]
        struct $name { $($(#[$meta])* $field: $kind,)* }
    )*};
}

answers! {
    struct Workspace { message: Option<String>, location_entries: Vec<LocationEntry>, }
    struct LocationEntry { name: String, version_key: String, location: Option<Location>, }
    struct Location { repositories: Option<Vec<Repository>>, }
    struct Repository { jobs: Vec<Job>, schedules: Vec<JobSchedule>, }
    struct Job { name: String, owners: Vec<Named>, }
    struct Named { name: String, }
    struct JobSchedule {
        pipeline_name: String,
        cron_schedule: String,
        execution_timezone: Option<String>,
        schedule_state: ScheduleState,
    }
    struct ScheduleState { status: String, }
    struct AssetKey { path: Vec<String>, }
    struct Asset {
        asset_key: AssetKey,
        dependency_keys: Vec<AssetKey>,
        is_materializable: bool,
        owners: Vec<Named>,
        metadata_entries: Vec<Metadata>,
        checks: Checks,
    }
    struct Checks { checks: Vec<Named>, }
    struct Metadata { label: String, text: Option<String>, int_repr: Option<String>, }
    struct Runs { message: Option<String>, results: Vec<JobRun>, }
    struct JobRun {
        run_id: String,
        job_name: String,
        status: String,
        creation_time: f64,
        start_time: Option<f64>,
        end_time: Option<f64>,
        update_time: Option<f64>,
        tags: Vec<Tag>,
        repository_origin: Option<Origin>,
    }
    struct Tag { key: String, value: String, }
    struct Origin { repository_location_name: String, }
    struct Events { message: Option<String>, cursor: Option<String>, has_more: bool, events: Vec<LogEvent>, }
    struct LogEvent {
        #[serde(rename = "__typename")]
        kind: String,
        timestamp: String,
        step_key: Option<String>,
        message: Option<String>,
        error: Option<PythonError>,
        asset_key: Option<AssetKey>,
        checked: Option<AssetKey>,
        check_name: String,
        metadata_entries: Vec<Metadata>,
        evaluation: Option<Evaluation>,
    }
    struct PythonError { message: String, stack: Vec<String>, cause: Option<Box<PythonError>>, }
    struct Evaluation {
        asset_key: AssetKey,
        check_name: String,
        success: bool,
        severity: String,
        description: Option<String>,
    }
}

/// What a step makes or checks.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
struct Target {
    asset: String,
    check: Option<String>,
}

#[derive(Default)]
struct Step {
    targets: Vec<Target>,
    tries: Vec<StepTry>,
}

#[derive(Default)]
struct StepTry {
    started_at: Option<DateTime<Utc>>,
    outcome: Option<Outcome>,
    /// The targets that have an outcome of their own, whatever becomes of the step.
    done: BTreeMap<Target, Outcome>,
}

#[derive(Clone)]
struct Outcome {
    end: (Ending, DateTime<Utc>),
    error: Option<String>,
    rows: Option<i64>,
}

struct Dagster<'a> {
    api: &'a Api,
    pull: &'a Pull,
    /// The code locations that have a job of each name.
    locations: HashMap<String, Vec<String>>,
    /// All its resources, if they have just been read.
    listed: Option<HashSet<ResourceKey>>,
    /// The code locations that have failed to load. What they hold is missing, and has not been removed.
    broken: Vec<String>,
}

pub(super) async fn reach(api: &Api, pull: &Pull) -> Result<()> {
    let dagster = Dagster { api, pull, locations: HashMap::new(), listed: None, broken: Vec::new() };
    dagster.require_no(dagster.ask::<Workspace>(WORKSPACE, json!({})).await?.message)
}

pub(super) async fn sweep(recorder: &mut Recorder<'_>, sweep: Sweep) -> Result<()> {
    let mut dagster =
        Dagster { api: recorder.api, pull: recorder.pull, locations: HashMap::new(), listed: None, broken: Vec::new() };
    dagster.describe(recorder, sweep).await?;
    // Runs come newest first. Some databases keep only the second in which one was created.
    let created_before = sweep.reached.map(|reached| seconds(reached) + 1.0);
    let updated = json!({"updatedAfter": seconds(sweep.since), "createdBefore": created_before});
    if !sweep.is_backfill {
        // What its steps do is no update of a run.
        let going = json!({"statuses": ["STARTED", "CANCELING"], "createdAfter": seconds(sweep.from)});
        dagster.record_all(recorder, going, |_| true).await?;
    }
    dagster.record_all(recorder, updated, ToolRun::is_news).await
}

impl Dagster<'_> {
    async fn ask<T: DeserializeOwned + Send + 'static>(&self, query: &str, variables: Value) -> Result<T> {
        #[derive(Deserialize)]
        struct Reply<T> {
            data: Option<Data<T>>,
            errors: Option<Vec<PythonError>>,
        }
        #[derive(Deserialize)]
        struct Data<T> {
            answer: T,
        }
        let request = self.api.request(&["graphql"]).body(json!({"query": query, "variables": variables}));
        let reply: Reply<T> = self.api.json(request).await?;
        self.require_no(reply.errors.into_iter().flatten().next().map(|error| error.message))?;
        reply.data.map(|data| data.answer).ok_or_else(|| Error::settings("it did not answer as Dagster does"))
    }

    async fn record_all(
        &self,
        recorder: &mut Recorder<'_>,
        filter: Value,
        is_read: fn(&ToolRun) -> bool,
    ) -> Result<()> {
        let mut cursor = None;
        loop {
            let page: Runs = self.ask(RUNS, json!({"filter": filter, "cursor": cursor, "limit": PAGE})).await?;
            self.require_no(page.message)?;
            let mut runs = page.results.iter().map(|run| self.job_run(run)).collect_vec();
            recorder.compare(&mut runs).await?;
            runs.retain(is_read);
            for some in runs.chunks_mut(RUNS_AT_ONCE) {
                let mut parts = each(some.iter_mut().map(|run| self.parts_of(run)).collect()).await?.concat();
                recorder.compare(&mut parts).await?;
                parts.iter().chain(&*some).for_each(|run| recorder.record(run));
                recorder.commit_if_due().await?;
            }
            let Some(last) = page.results.last().filter(|_| page.results.len() >= PAGE) else { return Ok(()) };
            recorder.cursor.reach(time(last.creation_time));
            cursor = Some(last.run_id.clone());
        }
    }

    fn require_no(&self, error: Option<String>) -> Result<()> {
        error.map_or(Ok(()), |error| Err(Error::unavailable(format!("it answered: {}", self.api.quote(&error)))))
    }

    fn job(&self, location: Option<&str>, name: &str) -> ResourceKey {
        self.pull.key("job", &location.into_iter().chain([name]).join("/"))
    }

    fn resource(&self, target: &Target) -> (ResourceKey, String) {
        let name = [&target.asset].into_iter().chain(&target.check).join(".");
        (self.pull.key(if target.check.is_some() { "test" } else { "asset" }, &name), name)
    }

    async fn describe(&mut self, recorder: &mut Recorder<'_>, sweep: Sweep) -> Result<()> {
        let workspace: Workspace = self.ask(WORKSPACE, json!({})).await?;
        self.require_no(workspace.message)?;
        let mut described = Vec::new();
        for entry in &workspace.location_entries {
            let repositories = entry.location.as_ref().and_then(|location| location.repositories.as_ref());
            self.broken.extend(repositories.is_none().then(|| entry.name.clone()));
            for Repository { jobs, schedules } in repositories.into_iter().flatten() {
                for job in jobs {
                    self.locations.entry(job.name.clone()).or_default().push(entry.name.clone());
                    let schedules = schedules.iter().filter(|schedule| schedule.pipeline_name == job.name);
                    described.push(Description {
                        owners: job.owners.iter().map(Named::owner).collect(),
                        schedule: Some(timetable(schedules.map(JobSchedule::timetable))),
                        ..Description::new(self.job(Some(&entry.name), &job.name), &job.name)
                    });
                }
            }
        }
        recorder.describe("jobs", &described);

        let versions = workspace.location_entries.iter().map(|entry| &entry.version_key).sorted().collect_vec();
        if !sweep.is_backfill && !recorder.has_changed(&["workspace"], &versions) {
            return Ok(());
        }
        let assets: Vec<Asset> = self.ask(ASSETS, json!({})).await?;
        let assets = assets.iter().flat_map(|asset| self.descriptions(asset)).collect_vec();
        recorder.describe("assets", &assets);
        let listed = described.into_iter().chain(assets).map(|description| description.resource).collect_vec();
        if self.broken.is_empty() {
            recorder.list(&listed);
        }
        self.listed = Some(HashSet::from_iter(listed)).filter(|listed| !listed.is_empty());
        recorder.remember(&["workspace"], &versions);
        Ok(())
    }

    /// The descriptions of an asset and of its checks.
    fn descriptions(&self, asset: &Asset) -> Vec<Description> {
        let describe = |target: Target, depends_on| {
            let (resource, name) = self.resource(&target);
            Description { depends_on, ..Description::new(resource, &name) }
        };
        let upstream = asset.dependency_keys.iter().map(|key| self.resource(&key.target(None)).0).collect();
        let table = asset.metadata_entries.iter().filter(|entry| entry.label == "dagster/table_name");
        let table = table.filter_map(|entry| entry.text.clone()).collect();
        let mut own = describe(asset.asset_key.target(None), upstream);
        own.owners = asset.owners.iter().map(Named::owner).collect();
        // An external asset stands for a table that another tool writes.
        *(if asset.is_materializable { &mut own.writes } else { &mut own.reads }) = table;
        let checks = asset.checks.checks.iter();
        let checks =
            checks.map(|check| describe(asset.asset_key.target(Some(&check.name)), vec![own.resource.clone()]));
        [checks.collect(), vec![own]].concat()
    }

    fn is_gone(&self, resource: &ResourceKey, location: Option<&str>) -> bool {
        let may_be_broken = self.broken.iter().any(|broken| location.is_none_or(|location| location == broken));
        !may_be_broken && self.listed.as_ref().is_some_and(|listed| !listed.contains(resource))
    }

    fn job_run(&self, run: &JobRun) -> ToolRun {
        let tag = |key: &str| run.tags.iter().find(|tag| tag.key == key).map(|tag| &*tag.value);
        let ending = match &*run.status {
            "SUCCESS" => Some(Ending::Succeeded),
            "FAILURE" if tag("dagster/will_retry") == Some("true") => Some(Ending::Retried),
            "FAILURE" => Some(Ending::Failed),
            "CANCELED" => Some(Ending::Cancelled),
            _ => None,
        };
        // A run that was started from a script names no code location.
        let origin = run.repository_origin.as_ref().map(|origin| &origin.repository_location_name);
        let location = origin.or_else(|| self.locations.get(&run.job_name)?.iter().exactly_one().ok());
        let resource = self.job(location.map(String::as_str), &run.job_name);
        let is_gone = origin.is_some_and(|origin| self.is_gone(&resource, Some(origin)));
        let is_for_any_asset = run.job_name.starts_with(ANY_ASSET_JOB);
        let retries = tag("dagster/retry_number").and_then(|number| number.parse::<u32>().ok());
        let job_run = ToolRun::new(resource, &run.job_name, &run.run_id, self.api.url(&["runs", &run.run_id]))
            .with("attempt", retries.map(|retries| u64::from(retries) + 1))
            .with("partition", tag("dagster/partition"))
            .with("location", origin)
            .with(PERIOD_START, tag("dagster/partition").and_then(period_start).filter(|_| !is_for_any_asset))
            .with("scheduled", tag("dagster/schedule_name").is_some());
        let ended_at = time(run.end_time.or(run.update_time).unwrap_or(run.creation_time));
        ToolRun { started_at: run.start_time.map(time), end: ending.map(|it| (it, ended_at)), is_gone, ..job_run }
    }

    /// The runs of the ops, assets and checks in a run. It also gives the run its error.
    async fn parts_of(&self, run: &mut ToolRun) -> Result<Vec<ToolRun>> {
        let (mut steps, mut cursor) = (BTreeMap::<String, Step>::new(), None);
        loop {
            let page: Events = self.ask(EVENTS, json!({"run": run.id, "cursor": cursor, "limit": EVENTS_PAGE})).await?;
            self.require_no(page.message)?;
            let has_more = page.has_more && !page.events.is_empty();
            for event in page.events {
                match event.step_key.clone() {
                    Some(key) => steps.entry(key).or_default().add(event),
                    None if event.kind == "RunFailureEvent" => run.error = event.error_text().or(event.message),
                    None => {}
                }
            }
            if !has_more {
                return Ok(steps.iter().flat_map(|(key, step)| self.runs_of_step(run, key, step)).collect());
            }
            cursor = page.cursor;
        }
    }

    fn runs_of_step(&self, parent: &ToolRun, key: &str, step: &Step) -> Vec<ToolRun> {
        let made = step.tries.iter().flat_map(|attempt| attempt.done.keys());
        let targets = step.targets.iter().chain(made).sorted().dedup().collect_vec();
        let of_parent = |key| parent.attributes.get(key).and_then(Value::as_str);
        let new_run = |(resource, name): (ResourceKey, String), part: &str, number: usize| {
            let id = format!("{}:{part}:{number}", parent.id);
            let run = ToolRun::new(resource, &name, id, self.api.url(&["runs", &parent.id])).with("attempt", number);
            let own_period =
                of_parent("partition").and_then(period_start).filter(|_| of_parent(PERIOD_START).is_none());
            run.with("partition", of_parent("partition")).with(PERIOD_START, own_period)
        };
        let of_target = |target: &Target, number| {
            let (resource, name) = self.resource(target);
            // An op can report an asset that has no definition.
            let is_gone = self.is_gone(&resource, of_parent("location")) && step.targets.contains(target);
            ToolRun { is_gone, ..new_run((resource, name.clone()), &name, number).within(parent) }
        };
        if let ([], Some((Ending::Failed | Ending::Retried, at))) = (&step.tries[..], parent.end) {
            let blocked = |target| ToolRun { end: Some((Ending::Blocked, at)), ..of_target(target, 1) };
            return targets.into_iter().map(blocked).collect();
        }

        let (mut runs, makes_assets) = (Vec::new(), targets.iter().any(|target| target.check.is_none()));
        for (number, attempt) in (1..).zip(&step.tries) {
            // A step that is killed with its run reports no end.
            let with_run = parent.end.map(|end| Outcome { end, error: parent.error.clone(), rows: None });
            let mut of_step = attempt.outcome.clone().or(with_run);
            if let (Some(outcome), Some((Ending::Cancelled, _))) = (&mut of_step, parent.end)
                && outcome.end.0 == Ending::Failed
                && outcome.error.as_deref().is_some_and(|error| error.contains("DagsterExecutionInterruptedError"))
            {
                *outcome = Outcome { end: (Ending::Cancelled, outcome.end.1), error: None, rows: None };
            }
            let mut add = |run: ToolRun, outcome: Option<Outcome>| {
                let (end, error, rows) = outcome.map_or((None, None, None), |it| (Some(it.end), it.error, it.rows));
                runs.push(ToolRun { started_at: attempt.started_at, end, error, rows, ..run });
            };
            if step.targets.is_empty() {
                // Each step of a dynamic op has its own key, such as `load[eu]`.
                let op = key.split('[').next().unwrap_or(key);
                let id = parent.resource.id.as_ref().map(|job| format!("{job}.{op}"));
                let op = (ResourceKey { id, ..parent.resource.clone() }, format!("{}.{op}", parent.name));
                add(new_run(op, key, number).task_of(parent), of_step.clone());
            }
            for target in &targets {
                let unreported = of_step.clone().map(|Outcome { end: (ending, at), error, .. }| match ending {
                    Ending::Succeeded => Outcome { end: (Ending::Skipped, at), error: None, rows: None },
                    Ending::Failed if makes_assets && target.check.is_some() => {
                        Outcome { end: (Ending::Blocked, at), error: None, rows: None }
                    }
                    _ => Outcome { end: (ending, at), error, rows: None },
                });
                if attempt.done.contains_key(target) || step.targets.contains(target) {
                    add(of_target(target, number), attempt.done.get(target).cloned().or(unreported));
                }
            }
        }
        runs
    }
}

impl Step {
    fn add(&mut self, event: LogEvent) {
        let at = event.timestamp.parse().ok().and_then(DateTime::from_timestamp_millis).unwrap_or_default();
        let outcome = |ending| Outcome { end: (ending, at), error: event.error_text(), rows: None };
        match &*event.kind {
            "AssetMaterializationPlannedEvent" => self.targets.extend(event.asset_key.map(|key| key.target(None))),
            "AssetCheckEvaluationPlannedEvent" => {
                self.targets.extend(event.checked.map(|key| key.target(Some(&event.check_name))));
            }
            "ExecutionStepStartEvent" | "ExecutionStepRestartEvent" => {
                self.tries.push(StepTry { started_at: Some(at), ..StepTry::default() });
            }
            "ExecutionStepSuccessEvent" => self.last_try().outcome = Some(outcome(Ending::Succeeded)),
            "ExecutionStepFailureEvent" => self.last_try().outcome = Some(outcome(Ending::Failed)),
            "ExecutionStepUpForRetryEvent" => self.last_try().outcome = Some(outcome(Ending::Retried)),
            "ExecutionStepSkippedEvent" => self.last_try().outcome = Some(outcome(Ending::Skipped)),
            "MaterializationEvent" => {
                let count = event.metadata_entries.iter().find(|entry| entry.label == "dagster/row_count");
                let rows = count.and_then(|count| count.int_repr.as_ref()?.parse().ok());
                let made = Outcome { rows, ..outcome(Ending::Succeeded) };
                self.last_try().done.extend(event.asset_key.map(|key| (key.target(None), made)));
            }
            "AssetCheckEvaluationEvent" => {
                let Some(Evaluation { asset_key, check_name, success, severity, description }) = &event.evaluation
                else {
                    return;
                };
                let target = asset_key.target(Some(check_name));
                let problem = || description.clone().unwrap_or(format!("{} did not pass {check_name}", target.asset));
                let checked = match (success, &**severity) {
                    (true, _) => outcome(Ending::Succeeded),
                    (false, "WARN") => Outcome { error: Some(problem()), ..outcome(Ending::Warned) },
                    (false, _) => Outcome { error: Some(problem()), ..outcome(Ending::Failed) },
                };
                self.last_try().done.insert(target, checked);
            }
            _ => {}
        }
    }

    /// A step that is skipped, or whose process never comes up, ends without a start.
    fn last_try(&mut self) -> &mut StepTry {
        if self.tries.is_empty() {
            self.tries.push(StepTry::default());
        }
        self.tries.last_mut().expect("there is one")
    }
}

impl LogEvent {
    /// Dagster wraps the job's own exception in one of its own.
    fn error_text(&self) -> Option<String> {
        let error = self.error.as_ref()?;
        let error = error.cause.as_deref().unwrap_or(error);
        Some(traceback(&error.stack, &error.message))
    }
}

impl AssetKey {
    fn target(&self, check: Option<&str>) -> Target {
        Target { asset: self.path.join("/"), check: check.map(str::to_owned) }
    }
}

impl Named {
    fn owner(&self) -> String {
        self.name.trim_start_matches("team:").to_owned()
    }
}

impl JobSchedule {
    /// Several expressions come as a list, as Python prints it.
    fn timetable(&self) -> (Timetable, bool) {
        let expressions = self.cron_schedule.trim_matches(['[', ']', '\'']).split("', '").map(str::to_owned).collect();
        let timetable = Timetable::Cron { expressions, time_zone: self.execution_timezone.clone() };
        (timetable, self.schedule_state.status == "RUNNING")
    }
}

/// The time in a partition's key, which may have several dimensions.
fn period_start(partition: &str) -> Option<DateTime<Utc>> {
    let day = |key| NaiveDate::parse_from_str(key, "%Y-%m-%d").ok().map(NaiveDateTime::from);
    let start = |key| NaiveDateTime::parse_from_str(key, "%Y-%m-%d-%H:%M").ok().or_else(|| day(key));
    partition.split('|').find_map(start).map(|start| start.and_utc())
}

fn time(seconds: f64) -> DateTime<Utc> {
    DateTime::from_timestamp_micros((seconds * 1e6).round() as i64).unwrap_or_default()
}

fn seconds(time: DateTime<Utc>) -> f64 {
    time.timestamp_micros() as f64 / 1e6
}
