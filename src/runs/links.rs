//! What a resource's runs say that it reads, writes and follows, in each source's own words. No I/O.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::fact::{Fact, OPENLINEAGE, Role};
use super::latest::{Dated, keep_latest};
use crate::json::{Kind, Value};
use crate::time::Timestamp;

/// Of each kind, the latest are kept. A job that writes a dated path has a new one on every run.
const MAX_NAMES: usize = 2000;
/// Fivetran's events that name a table which the sync writes.
const TABLE_EVENTS: [&str; 4] = ["records_modified", "write_to_table_start", "write_to_table_end", "create_table"];

/// Names, and when each was last seen.
pub(super) type Seen = BTreeMap<String, Timestamp>;

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Links {
    #[serde(skip_serializing_if = "Seen::is_empty")]
    pub reads: Seen,
    #[serde(skip_serializing_if = "Seen::is_empty")]
    pub writes: Seen,
    /// The ids of the tasks before it, as of its latest run.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub after: Option<Dated<Vec<String>>>,
    /// The id of the job that it is part of.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub parent: Option<Dated<String>>,
}

impl Links {
    pub(super) fn add(&mut self, fact: &Fact<'_>) {
        let Some(attributes) = fact.attributes else { return };
        match fact.source {
            Some(OPENLINEAGE) => self.add_openlineage(fact),
            Some("fivetran") if fact.source_event.is_some_and(|event| TABLE_EVENTS.contains(&event)) => {
                self.add_fivetran(fact);
            }
            _ if attributes.contains("\"reads\"") || attributes.contains("\"writes\"") => {
                let Some(payload) = fact.payload() else { return };
                for (key, seen) in [("reads", &mut self.reads), ("writes", &mut self.writes)] {
                    for name in payload.get(key).map(names).unwrap_or_default() {
                        see(seen, dataset(&name), fact.at);
                    }
                }
            }
            _ => {}
        }
    }

    fn add_fivetran(&mut self, fact: &Fact<'_>) {
        let Some(payload) = fact.payload() else { return };
        let Some(table) = payload.get("table").or_else(|| payload.get("name")).map(Value::text) else { return };
        match payload.get("schema") {
            _ if table.contains('.') => see(&mut self.writes, dataset(&table), fact.at),
            Some(schema) => see(&mut self.writes, dataset(&format!("{}.{table}", schema.text())), fact.at),
            None => {}
        }
    }

    fn add_openlineage(&mut self, fact: &Fact<'_>) {
        let Some(payload) = fact.payload() else { return };
        for (key, value) in payload.members() {
            match &*key {
                "inputs" | "outputs" => {
                    let seen = if key == "inputs" { &mut self.reads } else { &mut self.writes };
                    for name in value.items().into_iter().filter_map(openlineage_dataset) {
                        see(seen, name, fact.at);
                    }
                }
                "run" if fact.role != Role::Step => self.add_run_facets(value, fact),
                _ => {}
            }
        }
    }

    fn add_run_facets(&mut self, run: Value<'_>, fact: &Fact<'_>) {
        let Some(facets) = run.get("facets") else { return };
        let parent = facets.get("parent").or_else(|| facets.get("parentRun"));
        if let Some(parent) = parent.and_then(|parent| job_id(parent.get("job")?)) {
            keep_latest(&mut self.parent, fact.at, parent);
        }
        let other_jobs = facets.at(&["jobDependencies", "upstream"]).map(Value::items).unwrap_or_default();
        let mut after: Vec<String> = other_jobs.into_iter().filter_map(|other| job_id(other.get("job")?)).collect();
        // A task's job is named DAG.TASK, and Airflow names the tasks before it without their DAG.
        let task = facets.at(&["airflow", "task"]);
        let dag = task.and_then(|task| fact.resource.id?.strip_suffix(&*task.get("task_id")?.text()));
        if let (Some(dag), Some(tasks)) = (dag, task.and_then(|task| task.get("upstream_task_ids"))) {
            after.extend(names(tasks).iter().map(|task| format!("{dag}{task}")));
        }
        if dag.is_some() || !after.is_empty() {
            keep_latest(&mut self.after, fact.at, after);
        }
    }
}

fn see(seen: &mut Seen, name: String, at: Timestamp) {
    if name.is_empty() {
        return;
    }
    let last = seen.entry(name).or_insert(at);
    *last = at.max(*last);
    if seen.len() > MAX_NAMES
        && let Some(oldest) = seen.iter().min_by_key(|(_, at)| **at).map(|(name, _)| name.clone())
    {
        seen.remove(&oldest);
    }
}

/// An array, or text: names between commas, or a list as Python prints it.
fn names(list: Value<'_>) -> Vec<String> {
    if list.kind() == Kind::Array {
        return list.items().into_iter().filter_map(Value::non_null).map(|name| name.text().into_owned()).collect();
    }
    let text = list.text();
    let names = text.split(',').map(|name| name.trim_matches([' ', '[', ']', '\'']));
    names.filter(|name| !name.is_empty()).map(str::to_owned).collect()
}

fn job_id(job: Value<'_>) -> Option<String> {
    Some(format!("{}/{}", job.get("namespace")?.text(), job.get("name")?.text()))
}

/// A table goes by its name, since other tools do not know its server. A file needs its bucket too.
fn openlineage_dataset(given: Value<'_>) -> Option<String> {
    let (namespace, name) = (given.get("namespace")?.text(), given.get("name")?.text());
    let scheme = namespace.split("://").next().unwrap_or_default();
    let is_bucket = ["s3", "s3a", "gs", "abfss", "wasbs", "hdfs"].contains(&scheme);
    let is_remote_file = is_bucket || (name.contains('/') && namespace.contains("://") && scheme != "file");
    if is_remote_file {
        return Some(dataset(&format!("{}/{}", namespace.trim_end_matches('/'), name.trim_start_matches('/'))));
    }
    Some(dataset(&name))
}

/// The one spelling of a dataset. A path stays as it is, and a table loses its quotes and capitals.
pub(super) fn dataset(name: &str) -> String {
    if name.contains('/') {
        return name.trim().trim_end_matches('/').to_owned();
    }
    name.trim().replace(['"', '`', '[', ']'], "").to_lowercase()
}
