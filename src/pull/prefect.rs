//! Prefect 3's REST API. It keeps one record for all the tries of a run, so the run's states tell them apart.

use std::collections::{BTreeSet, HashMap};

use chrono::{DateTime, Utc};
use itertools::Itertools;
use runlog_core::error::Result;
use runlog_core::event::PARENT_RUN_ID;
use runlog_runs::{ResourceKey, Timetable};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use url::Url;

use super::api::{Api, Position, Request, all_pages, each};
use super::cursor::Sweep;
use super::description::{Description, timetable};
use super::recorder::Recorder;
use super::run::{Ending, ToolRun};
use super::section::Pull;

const PAGE: usize = 200;
const EVENTS_PAGE: usize = 50;
const FINAL_STATES: [&str; 4] = ["Completed", "Failed", "Crashed", "Cancelled"];

#[derive(Deserialize)]
struct Flow {
    id: String,
    name: String,
}

#[derive(Deserialize)]
struct Deployment {
    id: String,
    name: String,
    flow_id: String,
    paused: bool,
    schedules: Vec<DeploymentSchedule>,
}

#[derive(Deserialize)]
struct DeploymentSchedule {
    active: bool,
    schedule: Times,
}

#[derive(Deserialize)]
struct Times {
    cron: Option<String>,
    interval: Option<f64>,
    timezone: Option<String>,
}

#[derive(Deserialize)]
struct FlowRun {
    flow_id: String,
    deployment_id: Option<String>,
    parent_task_run_id: Option<String>,
    #[serde(flatten)]
    progress: Progress,
}

#[derive(Deserialize)]
struct TaskRun {
    flow_run_id: String,
    task_key: String,
    flow_run_run_count: i64,
    #[serde(flatten)]
    progress: Progress,
}

#[derive(Deserialize)]
struct Progress {
    id: String,
    run_count: i64,
    expected_start_time: Option<DateTime<Utc>>,
    start_time: Option<DateTime<Utc>>,
    end_time: Option<DateTime<Utc>>,
    state: Option<State>,
    empirical_policy: Option<Policy>,
}

#[derive(Deserialize)]
struct Policy {
    retry_type: Option<String>,
}

#[derive(Deserialize)]
struct State {
    #[serde(rename = "type")]
    kind: String,
    name: Option<String>,
    timestamp: DateTime<Utc>,
    message: Option<String>,
}

#[derive(Deserialize)]
struct Events {
    events: Vec<StateChange>,
}

#[derive(Deserialize)]
struct StateChange {
    occurred: DateTime<Utc>,
    resource: HashMap<String, String>,
}

struct Prefect<'a> {
    api: &'a Api,
    pull: &'a Pull,
    /// The name of each flow and of each deployment, by its id.
    names: HashMap<String, String>,
}

pub(super) async fn reach(api: &Api, pull: &Pull) -> Result<()> {
    Prefect { api, pull, names: HashMap::new() }.page::<serde::de::IgnoredAny>("flows", json!({}), 0).await.map(drop)
}

pub(super) async fn sweep(recorder: &mut Recorder<'_>, sweep: Sweep) -> Result<()> {
    let mut prefect = Prefect { api: recorder.api, pull: recorder.pull, names: HashMap::new() };
    prefect.describe(recorder).await?;
    if sweep.is_backfill {
        let filter = json!({"end_time": {"after_": sweep.since}});
        return prefect.record_all(recorder, filter, sweep.reached).await;
    }
    // No filter gives what has changed. The open runs go first, so that one that ends meanwhile is not missed.
    let open = json!({"end_time": {"is_null_": true}, "state": {"name": {"not_any_": ["Scheduled", "Late"]}}});
    prefect.record_all(recorder, open, Some(sweep.from)).await?;
    prefect.record_all(recorder, json!({"end_time": {"after_": sweep.since}}), None).await?;
    for ids in prefect.ended_again(sweep).await?.into_iter().collect_vec().chunks(PAGE) {
        prefect.record_all(recorder, json!({"id": {"any_": ids}, "end_time": {"before_": sweep.since}}), None).await?;
    }
    Ok(())
}

impl Prefect<'_> {
    /// The address of a workspace of Prefect Cloud is already below `/api`.
    fn request(&self, path: &[&str]) -> Request {
        let api: &[&str] = if self.api.url(&[]).path().contains("/api/") { &[] } else { &["api"] };
        self.api.request(&[api, path].concat())
    }

    fn page_of(&self, kind: &str, id: &str) -> Url {
        let url = self.api.url(&["runs", kind, id]);
        let in_cloud = url.as_str().strip_prefix("https://api.prefect.cloud/api/accounts/");
        let in_cloud = in_cloud.map(|rest| format!("https://app.prefect.cloud/account/{rest}"));
        in_cloud.and_then(|page| page.replace("/workspaces/", "/workspace/").parse().ok()).unwrap_or(url)
    }

    async fn page<T>(&self, list: &str, mut filter: Value, offset: usize) -> Result<(Vec<T>, bool)>
    where
        T: DeserializeOwned + Send + 'static,
    {
        (filter["limit"], filter["offset"]) = (PAGE.into(), offset.into());
        let items: Vec<T> = self.api.json(self.request(&[list, "filter"]).body(filter)).await?;
        let has_more = items.len() >= PAGE;
        Ok((items, has_more))
    }

    /// Flows that are new since they were listed are added.
    async fn learn_names(&mut self, filter: Value) -> Result<Vec<Flow>> {
        let filter = json!({"flows": filter, "sort": "NAME_ASC"});
        let flows: Vec<Flow> = all_pages(|offset| self.page("flows", filter.clone(), offset)).await?;
        self.names.extend(flows.iter().map(|flow| (flow.id.clone(), flow.name.clone())));
        Ok(flows)
    }

    async fn deployments(&mut self, filter: Value) -> Result<Vec<Deployment>> {
        let filter = json!({"deployments": filter, "sort": "CREATED_DESC"});
        let mut all: Vec<Deployment> = all_pages(|offset| self.page("deployments", filter.clone(), offset)).await?;
        all.retain(|deployment| self.names.contains_key(&deployment.flow_id));
        for Deployment { id, name, flow_id, .. } in &all {
            self.names.insert(id.clone(), format!("{}/{name}", self.names[flow_id]));
        }
        Ok(all)
    }

    async fn describe(&mut self, recorder: &mut Recorder<'_>) -> Result<()> {
        let (flows, deployments) = (self.learn_names(Value::Null).await?, self.deployments(Value::Null).await?);
        let describe = |id: &str| Description::new(self.pull.key("job", &self.names[id]), &self.names[id]);
        let mut all = flows.iter().map(|flow| describe(&flow.id)).collect_vec();
        for deployment in &deployments {
            let schedules =
                deployment.schedules.iter().map(|it| (it.schedule.timetable(), it.active && !deployment.paused));
            all.push(Description { schedule: Some(timetable(schedules)), ..describe(&deployment.id) });
        }
        recorder.describe("flows", &all);
        recorder.list(&all.into_iter().map(|description| description.resource).collect_vec());
        Ok(())
    }

    /// The flow runs that have been given a final state. One that is marked by hand keeps its `end_time`, so only an
    /// event shows it.
    async fn ended_again(&self, sweep: Sweep) -> Result<BTreeSet<String>> {
        let (mut ids, mut since) = (BTreeSet::new(), sweep.since);
        let names = FINAL_STATES.map(|state| format!("prefect.flow-run.{state}"));
        loop {
            let filter = json!({"occurred": {"since": since}, "event": {"name": names}, "order": "ASC"});
            let request = self.request(&["events", "filter"]).body(json!({"filter": filter, "limit": EVENTS_PAGE}));
            let events = self.api.json_if_found::<Events>(request).await?.map(|page| page.events).unwrap_or_default();
            let id = |it: &StateChange| Some(it.resource.get("prefect.resource.id")?.rsplit('.').next()?.to_owned());
            ids.extend(events.iter().filter_map(id));
            match events.last().filter(|last| events.len() >= EVENTS_PAGE && last.occurred > since) {
                Some(last) => since = last.occurred,
                None => return Ok(ids),
            }
        }
    }

    /// Records the flow runs that match, in the order of their starts.
    async fn record_all(
        &mut self,
        recorder: &mut Recorder<'_>,
        mut filter: Value,
        from: Option<DateTime<Utc>>,
    ) -> Result<()> {
        let mut position = Position::at(from.unwrap_or(DateTime::UNIX_EPOCH));
        loop {
            filter["start_time"] = json!({"after_": position.time});
            let page = self.page("flow_runs", json!({"flow_runs": filter, "sort": "START_TIME_ASC"}), position.offset);
            let (flow_runs, has_more): (Vec<FlowRun>, _) = page.await?;
            self.record(recorder, &flow_runs).await?;
            for FlowRun { progress, .. } in &flow_runs {
                position.pass(progress.start_time.or(progress.expected_start_time).unwrap_or(position.time));
            }
            recorder.cursor.reach(position.time);
            recorder.commit_if_due().await?;
            if !has_more {
                return Ok(());
            }
        }
    }

    /// Prefect records task runs a little after their flow run, so they are read even if that is no news.
    async fn record(&mut self, recorder: &mut Recorder<'_>, flow_runs: &[FlowRun]) -> Result<()> {
        if flow_runs.is_empty() {
            return Ok(());
        }
        let unnamed = |ids: Vec<&String>, names: &HashMap<String, String>| {
            let ids = ids.into_iter().filter(|id| !names.contains_key(*id)).unique().collect_vec();
            (!ids.is_empty()).then(|| json!({"id": {"any_": ids}}))
        };
        if let Some(filter) = unnamed(flow_runs.iter().map(|run| &run.flow_id).collect(), &self.names) {
            self.learn_names(filter).await?;
        }
        if let Some(filter) = unnamed(flow_runs.iter().flat_map(|run| &run.deployment_id).collect(), &self.names) {
            self.deployments(filter).await?;
        }
        let flows: Vec<_> = flow_runs.iter().map(|run| (&run.progress, self.flow_run(run))).collect();
        let by_id: HashMap<&str, &(&Progress, ToolRun)> = flows.iter().map(|flow| (&*flow.0.id, flow)).collect();

        let filter = json!({"task_runs": {"flow_run_id": {"any_": by_id.keys().collect_vec()}}, "sort": "ID_DESC"});
        for offset in (0..).step_by(PAGE) {
            let (task_runs, has_more): (Vec<TaskRun>, _) = self.page("task_runs", filter.clone(), offset).await?;
            let mut tasks = Vec::new();
            for task in &task_runs {
                tasks.extend(by_id.get(&*task.flow_run_id).map(|flow| (&task.progress, self.task_run(task, flow))));
            }
            self.record_tries(recorder, "task_run", &tasks).await?;
            recorder.commit_if_due().await?;
            if !has_more {
                break;
            }
        }
        self.record_tries(recorder, "flow_run", &flows).await
    }

    /// Records each try of the runs whose last try is news.
    async fn record_tries(&self, recorder: &mut Recorder<'_>, kind: &str, runs: &[(&Progress, ToolRun)]) -> Result<()> {
        let mut last_tries = runs.iter().map(|(_, last)| last.clone()).collect_vec();
        recorder.compare(&mut last_tries).await?;
        let mut retried = Vec::new();
        for ((progress, _), last) in runs.iter().zip(last_tries).filter(|(_, last)| last.is_news()) {
            if progress.run_count > 1 { retried.push(self.tries(kind, progress, last)) } else { recorder.record(&last) }
        }
        let mut tries = each(retried).await?.concat();
        recorder.compare(&mut tries).await?;
        tries.iter().for_each(|run| recorder.record(run));
        Ok(())
    }

    async fn tries(&self, kind: &str, progress: &Progress, last: ToolRun) -> Result<Vec<ToolRun>> {
        let request = self.request(&[&format!("{kind}_states"), ""]).with(&format!("{kind}_id"), &progress.id);
        let mut states: Vec<State> = self.api.json_if_found(request).await?.unwrap_or_default();
        states.sort_by_key(|state| state.timestamp);
        let is_running = |at: &usize| states[*at].kind == "RUNNING";
        let resumes = |at: &usize| {
            let since_last_run = (0..*at).rev().take_while(|at| !is_running(at));
            since_last_run.map(|at| &*states[at].kind).any(|kind| kind == "PAUSED")
        };
        let starts = (0..states.len()).filter(|at| is_running(at) && !resumes(at)).collect_vec();
        let mut tries = Vec::new();
        for (number, (&start, &next)) in (1..progress.run_count).zip(starts.iter().tuple_windows()) {
            // The next try's own state says why this one ended, if it began at once.
            let after = (start..next).rfind(is_running).unwrap_or(start) + 1;
            let end = states[after..next].iter().find(|state| state.kind != "CANCELLING").unwrap_or(&states[next]);
            let run = ToolRun { id: try_id(&progress.id, number), ..last.clone() }.with("attempt", number);
            tries.push(ToolRun { started_at: Some(states[start].timestamp), ..end.ending(run, Some(Ending::Retried)) });
        }
        let started_at = starts.get(progress.run_count as usize - 1).map(|at| states[*at].timestamp);
        tries.push(ToolRun { started_at: started_at.or(last.started_at), ..last });
        Ok(tries)
    }

    /// The last try of a flow run.
    fn flow_run(&self, run: &FlowRun) -> ToolRun {
        let flow = self.names.get(&run.flow_id).unwrap_or(&run.flow_id);
        let (name, is_gone) = match run.deployment_id.as_ref().map(|id| (id, self.names.get(id))) {
            None => (flow.clone(), false),
            Some((_, Some(deployment))) => (deployment.clone(), false),
            Some((id, None)) => (format!("{flow}/{id}"), true),
        };
        let last = self.last_try("flow-run", self.pull.key("job", &name), &name, &run.progress);
        ToolRun { is_gone, ..last.with(PARENT_RUN_ID, &run.parent_task_run_id) }
    }

    /// The last try of a task run.
    fn task_run(&self, task: &TaskRun, (flow_progress, flow): &(&Progress, ToolRun)) -> ToolRun {
        // A task's key ends in a hash of its code.
        let is_hash = |text: &str| text.len() == 8 && text.bytes().all(|byte| byte.is_ascii_hexdigit());
        let key = task.task_key.rsplit_once('-').filter(|(_, end)| is_hash(end)).map_or(&*task.task_key, |it| it.0);
        let name = format!("{}.{}", flow.name, key.rsplit('.').next().unwrap_or(key));
        let flow_try = if task.flow_run_run_count > 0 { task.flow_run_run_count } else { flow_progress.run_count };
        let mut run = self.last_try("task-run", self.pull.key("job", &name), &name, &task.progress).task_of(flow);
        run = run.with(PARENT_RUN_ID, try_id(&flow_progress.id, flow_try));
        // A task whose process died with its flow's is left running for ever.
        if run.end.is_none() && run.started_at.is_some() && flow_progress.end_time.is_some() {
            let state = flow_progress.state.as_ref().filter(|state| matches!(&*state.kind, "CRASHED" | "CANCELLED"));
            run.end = state.and(flow.end);
            run.error = state.and(flow.error.clone());
        }
        run
    }

    fn last_try(&self, kind: &str, resource: ResourceKey, name: &str, progress: &Progress) -> ToolRun {
        let Progress { id, run_count, start_time, end_time, state, empirical_policy, .. } = progress;
        let run = ToolRun::new(resource, name, try_id(id, *run_count), self.page_of(kind, id));
        let mut run = ToolRun { started_at: start_time.filter(|_| *run_count > 0), ..run };
        if let Some(state) = state {
            // A run that someone retries by hand has failed for good, and its next try is a new chance.
            let is_by_hand = empirical_policy.as_ref().is_some_and(|it| it.retry_type.as_deref() == Some("reschedule"));
            let will_retry = state.name.as_deref() == Some("AwaitingRetry") && !is_by_hand;
            run = state.ending(run, will_retry.then_some(Ending::Retried));
        }
        run.end = run.end.map(|(ending, at)| (ending, end_time.unwrap_or(at)));
        run.with("attempt", run_count.max(&1))
    }
}

impl State {
    /// The run as this state ends it. `otherwise` is the ending for a state that is not final.
    fn ending(&self, run: ToolRun, otherwise: Option<Ending>) -> ToolRun {
        let ending = match (&*self.kind, self.name.as_deref()) {
            ("COMPLETED", Some("Skipped")) => Some(Ending::Skipped),
            ("COMPLETED", _) => Some(Ending::Succeeded),
            ("FAILED" | "CRASHED", _) => Some(Ending::Failed),
            ("CANCELLED", _) => Some(Ending::Cancelled),
            ("PENDING", Some("NotReady")) => Some(Ending::Blocked),
            _ => otherwise,
        };
        // The words before an exception are the same for every run.
        let message = self.message.as_deref().filter(|_| ending.is_some_and(|ending| ending != Ending::Succeeded));
        let exception = |text: &str| {
            let after = ["encountered an exception", "failed with exception"].iter().find_map(|it| text.split_once(it));
            after.map_or(text, |(_, exception)| exception.trim_start_matches([':', ' '])).to_owned()
        };
        ToolRun { end: ending.map(|ending| (ending, self.timestamp)), error: message.map(exception), ..run }
    }
}

impl Times {
    fn timetable(&self) -> Timetable {
        match (&self.cron, self.interval) {
            (Some(cron), _) => Timetable::Cron { expressions: vec![cron.clone()], time_zone: self.timezone.clone() },
            (None, Some(seconds)) => Timetable::Every { seconds: seconds.ceil() as u64 },
            (None, None) => Timetable::Other,
        }
    }
}

fn try_id(id: &str, number: i64) -> String {
    if number > 1 { format!("{id}:{number}") } else { id.to_owned() }
}
