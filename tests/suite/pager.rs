//! A store whose clock a test moves, and the events of jobs and of Airflow to put in it. Times are in minutes.

use runlog::chrono::{DateTime, Duration, Utc};
use runlog::{Clock, Event, Log, Resource};
use serde_json::{Value, json};

use crate::support::*;

pub const DAY: i64 = 1440;
pub const NOTHING: [&str; 0] = [];

pub fn minute(minutes: i64) -> DateTime<Utc> {
    hour(0) + Duration::minutes(minutes)
}

/// An event of `job/ID`.
pub fn job(event_type: &str, id: &str, at: i64) -> Event {
    Event::new(event_type).occurred_at(minute(at)).resource(&Resource::new("job", id))
}

pub fn failed(id: &str, at: i64, error: &str) -> Event {
    job("run.failed", id, at).error_message(error)
}

pub fn completed(id: &str, at: i64) -> Event {
    job("run.completed", id, at)
}

pub fn for_day(event: Event, day: i64) -> Event {
    event.attribute("period_start", minute(day * DAY).to_rfc3339())
}

pub struct Pager {
    pub log: Log,
    clock: Clock,
    announced: Vec<String>,
}

impl Pager {
    pub fn new(settings: &str) -> Self {
        let clock = Clock::manual(minute(0));
        Self { log: memory(settings).with_clock(clock.clone()), clock, announced: Vec::new() }
    }

    pub fn move_to(&self, now: i64) {
        self.clock.advance((minute(now) - self.clock.now()).to_std().unwrap());
    }

    /// Appends the records at this time, and makes a pass. Returns what people are told, such as "opened a".
    pub async fn at(&mut self, now: i64, records: impl IntoIterator<Item = impl serde::Serialize>) -> Vec<String> {
        self.move_to(now);
        let lines: String = records.into_iter().map(|record| serde_json::to_string(&record).unwrap() + "\n").collect();
        append(&self.log, lines).await.unwrap();
        if self.log.monitor(minute(now)).await.unwrap().incidents.is_empty() {
            return Vec::new();
        }
        let sql = "SELECT substr(event_type, 10) || ' ' || resource_id FROM observability_events
                   WHERE attributes ->> 'announce' = 'true' ORDER BY ingested_at, occurred_at, 1";
        let before = std::mem::replace(&mut self.announced, rows(&self.log, sql).await).len();
        self.announced[before..].to_vec()
    }

    pub async fn wait_until(&mut self, now: i64) -> Vec<String> {
        self.at(now, None::<Value>).await
    }

    pub async fn rows(&self, sql: &str) -> Vec<String> {
        rows(&self.log, sql).await
    }

    /// The root and the trouble of each open incident.
    pub async fn open(&self) -> Vec<String> {
        self.rows("SELECT resource_id, trouble FROM incidents WHERE resolved_at IS NULL ORDER BY 1").await
    }

    pub async fn health(&self, id: &str) -> String {
        one(
            &self.log,
            &format!("SELECT health FROM resource_health WHERE resource_id = '{id}' AND environment IS NULL"),
        )
        .await
    }

    /// Checks that the stored tables are what all the events give.
    pub async fn verify(&self, context: impl std::fmt::Debug) {
        assert_eq!(self.log.verify().await.unwrap().problems, NOTHING, "{context:?}");
    }
}

/// A run of an Airflow DAG, whose job is `n/DAG`.
#[derive(Clone)]
pub struct DagRun {
    pub dag: &'static str,
    pub day: i64,
    pub run_type: &'static str,
    pub clears: u32,
    pub retries: u32,
    pub timetable: Value,
}

impl DagRun {
    pub fn new(dag: &'static str, day: i64) -> Self {
        Self { dag, day, run_type: "scheduled", clears: 0, retries: 0, timetable: json!({}) }
    }

    fn name(&self) -> String {
        format!("{}__{}", self.run_type, self.day)
    }

    fn id(&self) -> String {
        format!("{}-{}-{}", self.dag, self.name(), self.clears)
    }

    fn event(&self, state: &str, at: i64, job: &str, run_id: &str, facet: &str) -> Value {
        let producer = "https://github.com/apache/airflow/tree/providers-openlineage/2.20.3";
        let dag_run = json!({"run_id": self.name(), "run_type": self.run_type, "clear_number": self.clears});
        let facets = json!({"nominalTime": {"nominalStartTime": minute(self.day * DAY)},
            facet: {"dag": {"dag_id": self.dag, "timetable": self.timetable}, "dagRun": dag_run}});
        json!({"eventTime": minute(at), "eventType": state, "producer": producer,
            "job": {"namespace": "n", "name": job}, "run": {"runId": run_id, "facets": facets}})
    }

    pub fn start(&self, at: i64) -> Value {
        self.event("START", at, self.dag, &self.id(), "airflowDagRun")
    }

    /// The DAG fails if any of its `tasks` has.
    pub fn end(&self, at: i64, tasks: Value) -> Value {
        let has_failed = tasks.as_object().unwrap().values().any(|state| state == "failed");
        let mut event =
            self.event(if has_failed { "FAIL" } else { "COMPLETE" }, at, self.dag, &self.id(), "airflowDagRun");
        event["run"]["facets"]["airflowState"] = json!({"tasksState": tasks});
        if has_failed {
            event["run"]["facets"]["errorMessage"] = json!({"message": "task_failure"});
        }
        event
    }

    /// An event of a task, whose job is `n/DAG.TASK`. The task `b` follows `a`.
    pub fn task(&self, state: &str, at: i64, task: &str, attempt: u32) -> Value {
        let (job, id) = (format!("{}.{task}", self.dag), format!("{}-{}-{task}-{attempt}", self.dag, self.name()));
        let mut event = self.event(state, at, &job, &id, "airflow");
        let facets = &mut event["run"]["facets"];
        let upstream = if task == "b" { "['a']" } else { "[]" };
        facets["airflow"]["task"] = json!({"task_id": task, "retries": self.retries, "upstream_task_ids": upstream});
        facets["airflow"]["taskInstance"] = json!({"try_number": attempt});
        facets["parent"] = json!({"run": {"runId": self.id()}, "job": {"namespace": "n", "name": self.dag}});
        if state == "FAIL" {
            facets["errorMessage"] =
                json!({"message": "Bash command failed. The command returned a non-zero exit code 1."});
        }
        event
    }

    /// The event as runlog records it inside this try of a task.
    pub fn inside(&self, event: Event, task: &str, attempt: u32) -> Value {
        let context = json!({"dag_id": self.dag, "task_id": task, "run_id": self.name(), "try_number": attempt});
        json!(event.run_id(format!("in-{}-{task}-{attempt}", self.name())).attribute("airflow", context))
    }

    /// All the events of a run in which these tasks succeed, each taking a minute.
    pub fn succeeding(&self, at: i64, tasks: &[&str]) -> Vec<Value> {
        let mut events = vec![self.start(at)];
        for (task, at) in tasks.iter().zip(at..) {
            events.extend([self.task("START", at, task, 1), self.task("COMPLETE", at + 1, task, 1)]);
        }
        let states = tasks.iter().map(|task| ((*task).to_owned(), json!("success"))).collect();
        events.push(self.end(at + tasks.len() as i64, Value::Object(states)));
        events
    }
}

/// A dbt project `shop`. Each node is an id, the ids that it depends on, and more of its fields.
pub fn manifest(at: i64, schema: &str, nodes: &[(&str, &[&str], Value)]) -> Value {
    let node = |(id, after, more): &(&str, &[&str], Value)| {
        let mut node = more.clone();
        (node["depends_on"], node["relation_name"]) = (json!({"nodes": after}), relation(schema, id));
        ((*id).to_owned(), node)
    };
    let version = "https://schemas.getdbt.com/dbt/manifest/v12.json";
    json!({"metadata": {"dbt_schema_version": version, "generated_at": minute(at), "project_name": "shop"},
        "nodes": Value::Object(nodes.iter().map(node).collect())})
}

fn relation(schema: &str, id: &str) -> Value {
    json!(id.strip_prefix("model.").map(|_| format!("\"wh\".\"{schema}\".\"{}\"", id.rsplit('.').next().unwrap())))
}

/// The results of a `dbt build` that takes the minute before `at`. Each is a node, its status and its message.
pub fn build(at: i64, schema: &str, target: Option<&str>, results: &[(&str, &str, &str)]) -> Value {
    let timing = json!([{"name": "execute", "started_at": minute(at - 1), "completed_at": minute(at)}]);
    let result = |(id, status, message): &(&str, &str, &str)| json!({"unique_id": id, "status": status, "message": message, "timing": timing, "relation_name": relation(schema, id)});
    let version = "https://schemas.getdbt.com/dbt/run-results/v6.json";
    json!({"metadata": {"dbt_schema_version": version, "generated_at": minute(at), "invocation_id": format!("i{at}")},
        "args": {"which": "build", "target": target}, "results": Vec::from_iter(results.iter().map(result))})
}
