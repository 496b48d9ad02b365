//! dbt Cloud's API, version 2. A job is the resource that its webhooks name, and a step's artifacts are read as
//! `append` reads them.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use chrono::{DateTime, Utc};
use itertools::Itertools;
use runlog_core::append::as_own_lines;
use runlog_core::error::{Error, ErrorKind, Result};
use runlog_core::event::PARENT_RUN_ID;
use runlog_core::ingest::{Rules, Source, with_defaults};
use runlog_core::task::blocking;
use runlog_runs::pulls::{AS_HISTORY, PULLED_BY};
use runlog_runs::{ResourceKey, Timetable};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::json;

use super::api::{Api, Position, Request, all_pages, each};
use super::cursor::Sweep;
use super::description::{Description, timetable};
use super::recorder::Recorder;
use super::run::{Ending, ToolRun};
use super::section::Pull;

const PAGE: usize = 100;
/// How many runs have their steps asked for together.
const RUNS_AT_ONCE: usize = 12;
/// A run that has just finished is left to the next pull, since its artifacts are read only once.
const SAVING_ARTIFACTS: Duration = Duration::from_secs(20);
const RUNNING: u8 = 3;
const SUCCESS: u8 = 10;
const ERROR: u8 = 20;
const CANCELLED: u8 = 30;
const LOG_LINES: usize = 30;

#[derive(Deserialize)]
struct Reply<T> {
    data: T,
}

#[derive(Deserialize)]
struct Account {
    id: u64,
}

#[derive(Deserialize)]
struct Environment {
    id: u64,
    name: String,
    deployment_type: Option<String>,
}

#[derive(Deserialize)]
struct Job {
    id: u64,
    name: String,
    environment_id: u64,
    job_type: Option<String>,
    triggers: Option<Triggers>,
    schedule: Option<JobSchedule>,
}

#[derive(Deserialize)]
struct Triggers {
    schedule: Option<bool>,
}

#[derive(Deserialize)]
struct JobSchedule {
    cron: Option<String>,
}

#[derive(Deserialize)]
struct JobRun {
    id: u64,
    job_definition_id: u64,
    environment_id: u64,
    project_id: u64,
    status: u8,
    status_message: Option<String>,
    git_sha: Option<String>,
    artifacts_saved: Option<bool>,
    started_at: Option<DateTime<Utc>>,
    finished_at: Option<DateTime<Utc>>,
    href: Option<String>,
    trigger: Option<Trigger>,
}

#[derive(Deserialize)]
struct Trigger {
    cause_category: Option<String>,
}

#[derive(Deserialize)]
struct Steps {
    run_steps: Option<Vec<Step>>,
}

#[derive(Deserialize)]
struct Step {
    index: u32,
    name: String,
    status: u8,
    logs: Option<String>,
}

struct DbtCloud<'a> {
    api: &'a Api,
    pull: &'a Pull,
    account: String,
    environments: HashMap<u64, Environment>,
    jobs: HashMap<u64, Job>,
}

pub(super) async fn reach(api: &Api, pull: &Pull) -> Result<()> {
    let account = account(api, pull).await?.to_string();
    let cloud = DbtCloud { api, pull, account, environments: HashMap::new(), jobs: HashMap::new() };
    cloud.page::<Environment>(cloud.request(&["environments", ""]), 0).await.map(drop)
}

pub(super) async fn sweep(recorder: &mut Recorder<'_>, sweep: Sweep) -> Result<()> {
    let (api, pull) = (recorder.api, recorder.pull);
    let account = account(api, pull).await?.to_string();
    let mut cloud = DbtCloud { api, pull, account, environments: HashMap::new(), jobs: HashMap::new() };
    let environments: Vec<Environment> = cloud.all(|| cloud.request(&["environments", ""])).await?;
    cloud.environments = environments.into_iter().map(|environment| (environment.id, environment)).collect();
    cloud.jobs =
        cloud.all::<Job>(|| cloud.request(&["jobs", ""])).await?.into_iter().map(|job| (job.id, job)).collect();
    let described = cloud.jobs.values().map(|job| cloud.description(job)).collect_vec();
    recorder.describe("jobs", &described);
    recorder.list(&described.into_iter().map(|description| description.resource).collect_vec());

    let runs = || cloud.request(&["runs", ""]).with("include_related", "trigger");
    let running: Vec<JobRun> = cloud.all(|| runs().with("status", RUNNING)).await?;
    cloud.record(recorder, &running).await?;
    let until = recorder.now() - SAVING_ARTIFACTS;
    let mut position = Position::at(sweep.reached.unwrap_or(sweep.since));
    loop {
        let range = json!([position.time, until.max(position.time)]);
        let request = runs().with("finished_at__range", range).with("order_by", "finished_at");
        let (finished, has_more): (Vec<JobRun>, _) = cloud.page(request, position.offset).await?;
        cloud.record(recorder, &finished).await?;
        finished.iter().for_each(|run| position.pass(run.finished_at.unwrap_or(position.time)));
        recorder.cursor.reach(position.time);
        if !has_more {
            return Ok(());
        }
    }
}

async fn account(api: &Api, pull: &Pull) -> Result<u64> {
    if let Some(account) = pull.account {
        return Ok(account);
    }
    let accounts: Reply<Vec<Account>> = api.json(api.request(&["api", "v2", "accounts", ""])).await?;
    accounts.data.iter().map(|account| account.id).exactly_one().map_err(|mut ids| {
        Error::settings(format!("its token reaches the accounts [{}]", ids.join(", "))).with_hint("set account")
    })
}

impl DbtCloud<'_> {
    fn request(&self, path: &[&str]) -> Request {
        self.api.request(&[&["api", "v2", "accounts", &self.account], path].concat())
    }

    async fn page<T: DeserializeOwned + Send + 'static>(&self, list: Request, offset: usize) -> Result<(Vec<T>, bool)> {
        let page: Reply<Vec<T>> = self.api.json(list.with("limit", PAGE).with("offset", offset)).await?;
        let has_more = page.data.len() >= PAGE;
        Ok((page.data, has_more))
    }

    async fn all<T: DeserializeOwned + Send + 'static>(&self, list: impl Fn() -> Request) -> Result<Vec<T>> {
        all_pages(|offset| self.page(list().with("order_by", "id"), offset)).await
    }

    /// A CI job builds into a schema of its own, whichever environment it is in.
    fn job(&self, id: u64, environment_id: u64, is_ci: bool) -> ResourceKey {
        let job = self.pull.key("dbt_job", &id.to_string());
        let environment = self.environments.get(&environment_id);
        let named = match environment.map(|it| (it.deployment_type.as_deref(), &it.name)) {
            _ if is_ci || self.jobs.get(&id).is_some_and(|job| job.job_type.as_deref() == Some("ci")) => "ci",
            None | Some((Some("production"), _)) => return job,
            Some((Some(kind), _)) => kind,
            Some((None, name)) => name,
        };
        job.in_environment(Some(named))
    }

    fn description(&self, job: &Job) -> Description {
        let is_on = job.triggers.as_ref().is_some_and(|triggers| triggers.schedule == Some(true));
        let cron = job.schedule.as_ref().and_then(|schedule| schedule.cron.clone());
        let schedule = cron.map(|cron| (Timetable::Cron { expressions: vec![cron], time_zone: None }, is_on));
        let resource = self.job(job.id, job.environment_id, false);
        Description { schedule: Some(timetable(schedule)), ..Description::new(resource, &job.name) }
    }

    fn job_run(&self, run: &JobRun) -> ToolRun {
        let ending = match run.status {
            SUCCESS => Some(Ending::Succeeded),
            ERROR => Some(Ending::Failed),
            CANCELLED => Some(Ending::Cancelled),
            _ => None,
        };
        let is_ci = run.trigger.as_ref().is_some_and(|trigger| trigger.cause_category.as_deref() == Some("ci"));
        let resource = self.job(run.job_definition_id, run.environment_id, is_ci);
        let (id, job) = (run.id.to_string(), self.jobs.get(&run.job_definition_id));
        let name = job.map_or_else(|| run.job_definition_id.to_string(), |job| job.name.clone());
        let page = self.api.url(&["deploy", &self.account, "projects", &run.project_id.to_string(), "runs", &id]);
        ToolRun {
            started_at: run.started_at,
            end: ending.zip(run.finished_at),
            error: run.status_message.clone().filter(|message| run.status != SUCCESS && message != "None"),
            is_gone: job.is_none(),
            ..ToolRun::new(resource, &name, id, run.href.clone().unwrap_or(page.into()))
        }
    }

    async fn record(&self, recorder: &mut Recorder<'_>, job_runs: &[JobRun]) -> Result<()> {
        let mut runs = job_runs.iter().map(|run| self.job_run(run)).collect_vec();
        recorder.compare(&mut runs).await?;
        let mut news = job_runs.iter().zip(runs).filter(|(_, run)| run.is_news()).collect_vec();
        for some in news.chunks_mut(RUNS_AT_ONCE) {
            let steps = each(some.iter().map(|(job_run, _)| self.steps(job_run)).collect()).await?;
            for ((job_run, run), steps) in some.iter_mut().zip(steps) {
                if job_run.artifacts_saved == Some(true) {
                    self.record_artifacts(recorder, job_run, run, &steps).await?;
                }
                if let Some(log) = steps.iter().find(|step| step.status == ERROR).and_then(|step| step.logs.as_ref()) {
                    let last_lines = log.lines().tail(LOG_LINES).map(str::to_owned);
                    run.error = Some(run.error.take().into_iter().chain(last_lines).join("\n"));
                }
                recorder.record(run);
                recorder.commit_if_due().await?;
            }
        }
        Ok(())
    }

    /// The steps that have been run, if they can have artifacts or an error.
    async fn steps(&self, run: &JobRun) -> Result<Vec<Step>> {
        if run.finished_at.is_none() || (run.artifacts_saved != Some(true) && run.status != ERROR) {
            return Ok(Vec::new());
        }
        let request = self.request(&["runs", &run.id.to_string(), ""]).with("include_related", "run_steps");
        let reply: Option<Reply<Steps>> = self.api.json_if_found(request).await?;
        let steps = reply.and_then(|reply| reply.data.run_steps).unwrap_or_default();
        Ok(steps.into_iter().filter(|step| matches!(step.status, SUCCESS | ERROR)).collect())
    }

    /// A manifest is large, so it is fetched only when its environment has new code.
    async fn record_artifacts(
        &self,
        recorder: &mut Recorder<'_>,
        job_run: &JobRun,
        run: &ToolRun,
        steps: &[Step],
    ) -> Result<()> {
        let rules = Arc::new(Rules {
            source: Some(Source::Dbt),
            destinations: Vec::from_iter(run.resource.destination.clone()),
            environment: Some(run.resource.environment.clone().unwrap_or("production".to_owned())),
            ..Rules::default()
        });
        let artifact =
            |name: &str, step: &Step| self.request(&["runs", &run.id, "artifacts", name]).with("step", step.index);
        let invocations =
            steps.iter().filter(|it| it.name.contains("`dbt ") && !it.name.contains("`dbt deps")).collect_vec();
        let (environment, is_ci) =
            (job_run.environment_id.to_string(), run.resource.environment.as_deref() == Some("ci"));
        let code = job_run.git_sha.as_ref().unwrap_or(&run.id);
        if let Some(last) = invocations.last().filter(|_| !is_ci && recorder.has_changed(&["code", &environment], code))
            && let Some(lines) = self.read(artifact("manifest.json", last), &rules, &[]).await?
        {
            recorder.add_lines(&lines, true);
            recorder.remember(&["code", &environment], code);
        }
        let mut attributes = vec![(PARENT_RUN_ID, &*run.id), (PULLED_BY, &*self.pull.name)];
        attributes.extend(run.attributes["url"].as_str().map(|url| ("url", url)));
        attributes.extend(recorder.is_backfill.then_some((AS_HISTORY, "true")));
        for step in invocations {
            let name = if step.name.contains("freshness") { "sources.json" } else { "run_results.json" };
            if let Some(lines) = self.read(artifact(name, step), &rules, &attributes).await? {
                recorder.add_lines(&lines, false);
            }
        }
        Ok(())
    }

    /// An artifact's events, with these attributes. One that cannot be read must not hold up all later runs.
    async fn read(&self, request: Request, rules: &Arc<Rules>, attributes: &[(&str, &str)]) -> Result<Option<String>> {
        let Some(file) = self.api.download(&request).await? else { return Ok(None) };
        let rules = rules.clone();
        let lines = match blocking(move || as_own_lines("an artifact", Box::new(file), rules)).await {
            Ok(lines) => lines,
            Err(error) if matches!(error.kind(), ErrorKind::BadInput | ErrorKind::TooLarge) => {
                tracing::warn!(pull = self.pull.name, "{} is left out", self.api.quote(error.message()));
                return Ok(None);
            }
            Err(error) => return Err(error),
        };
        let mut completed = String::new();
        for event in serde_json::Deserializer::from_slice(&lines).into_iter::<serde_json::Value>() {
            // Each JSON column is a string that holds JSON.
            let mut event = event.expect("we wrote the lines");
            event["attributes"] = json!(with_defaults(event["attributes"].as_str().map(Into::into), attributes));
            completed.extend([&event.to_string(), "\n"]);
        }
        Ok(Some(completed))
    }
}
