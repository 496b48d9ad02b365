//! What Airflow says of its DAGs and tasks: their owners, schedules and dependencies.

use std::collections::{BTreeMap, HashMap};

use chrono::{DateTime, TimeDelta, Utc};
use itertools::Itertools;
use runlog_core::error::Result;
use runlog_runs::{ResourceKey, Timetable};
use serde::Deserialize;
use serde_json::json;

use super::{Airflow, Dag, Page};
use crate::pull::api::all_pages;
use crate::pull::cursor::Sweep;
use crate::pull::description::{Description, names};
use crate::pull::recorder::Recorder;

#[derive(Deserialize)]
struct DagDetails {
    timezone: Option<String>,
}

#[derive(Deserialize)]
struct DagVersion {
    dag_id: String,
    version_number: i64,
    created_at: DateTime<Utc>,
}

#[derive(Deserialize)]
struct Task {
    task_id: String,
    owner: Option<String>,
    downstream_task_ids: Option<Vec<String>>,
}

#[derive(Deserialize)]
struct Asset {
    #[serde(default, alias = "consuming_dags")]
    scheduled_dags: Vec<AssetUser>,
    #[serde(default)]
    producing_tasks: Vec<AssetUser>,
    #[serde(default)]
    consuming_tasks: Vec<AssetUser>,
}

#[derive(Deserialize)]
struct AssetUser {
    dag_id: String,
    task_id: Option<String>,
}

impl Airflow<'_> {
    pub(super) async fn describe(&self, recorder: &mut Recorder<'_>, dags: &[Dag], sweep: Sweep) -> Result<()> {
        let versions = self.versions_since(if sweep.is_backfill { sweep.began } else { sweep.since }).await?;
        let producers = self.producers().await?;
        for dag in dags {
            let (id, producers) = (&*dag.dag_id, producers.get(&dag.dag_id).cloned().unwrap_or_default());
            // A zone that agrees with UTC in winter may not in summer.
            let in_utc = timetable(dag.timetable_summary.as_deref().unwrap_or(""), None, dag.next_dagrun_run_after);
            let listed = (&dag.timetable_summary, in_utc, &dag.owners, dag.is_stale);
            let listed = json!([listed, producers.iter().map(|(task, before)| (task, names(before))).collect_vec()]);
            let version = versions.get(id).filter(|version| recorder.has_changed(&["version", id], version));
            if !dag.is_stale && (version.is_some() || recorder.has_changed(&["dag", id], &listed)) {
                recorder.describe(id, &self.descriptions(dag, producers).await?);
                recorder.remember(&["dag", id], &listed);
                if let Some(version) = version {
                    recorder.remember(&["version", id], version);
                }
            }
            recorder.set_paused(&self.job(id, None).0, dag.is_paused);
            recorder.commit_if_due().await?;
        }
        recorder.list(&dags.iter().map(|dag| self.job(&dag.dag_id, None).0).collect_vec());
        Ok(())
    }

    /// The latest version of each DAG that has had a new one.
    async fn versions_since(&self, since: DateTime<Utc>) -> Result<HashMap<String, i64>> {
        let page = |offset| async move {
            let list = self.request(&["dags", "~", "dagVersions"]).with("order_by", "-id");
            let (mut versions, has_more): (Vec<DagVersion>, _) = self.page(list, offset).await?;
            let has_more = has_more && versions.iter().all(|version| version.created_at >= since);
            versions.retain(|version| version.created_at >= since);
            Ok((versions, has_more))
        };
        Ok(all_pages(page).await?.into_iter().map(|it| (it.dag_id, it.version_number)).into_grouping_map().max())
    }

    /// For each DAG, the tasks whose assets start it (`None`), and those whose assets each of its tasks reads.
    async fn producers(&self) -> Result<HashMap<String, BTreeMap<Option<String>, Vec<ResourceKey>>>> {
        let mut producers: HashMap<_, BTreeMap<_, Vec<_>>> = HashMap::new();
        for asset in self.all::<Asset>(|| self.request(&["assets"])).await? {
            for user in asset.scheduled_dags.into_iter().chain(asset.consuming_tasks) {
                let tasks = asset.producing_tasks.iter().map(|it| self.job(&it.dag_id, it.task_id.as_deref()).0);
                producers.entry(user.dag_id).or_default().entry(user.task_id).or_default().extend(tasks);
            }
        }
        Ok(producers)
    }

    async fn descriptions(
        &self,
        dag: &Dag,
        mut before: BTreeMap<Option<String>, Vec<ResourceKey>>,
    ) -> Result<Vec<Description>> {
        let id = &*dag.dag_id;
        let details: Option<DagDetails> = self.api.json_if_found(self.request(&["dags", id, "details"])).await?;
        let tasks: Option<Page<Task>> = self.api.json_if_found(self.request(&["dags", id, "tasks"])).await?;
        let tasks = tasks.map(|page| page.items).unwrap_or_default();
        for task in &tasks {
            for next in task.downstream_task_ids.iter().flatten() {
                before.entry(Some(next.clone())).or_default().push(self.job(id, Some(&task.task_id)).0);
            }
        }
        let mut describe = |task_id: Option<&str>, owners: Vec<String>| {
            let ((resource, name), depends_on) = (self.job(id, task_id), before.remove(&task_id.map(str::to_owned)));
            Description { owners, depends_on: depends_on.unwrap_or_default(), ..Description::new(resource, &name) }
        };
        let summary = dag.timetable_summary.as_deref().unwrap_or("");
        let schedule = timetable(summary, details.and_then(|details| details.timezone), dag.next_dagrun_run_after);
        let mut all = vec![Description { schedule: Some(schedule), ..describe(None, dag.owners.clone()) }];
        all.extend(tasks.into_iter().map(|task| describe(Some(&task.task_id), Vec::from_iter(task.owner))));
        Ok(all)
    }
}

/// Reads the summary of a timetable: cron expressions, or a `timedelta` as Python prints it. The API gives only Airflow's
/// default time zone, and not the DAG's, so the expressions count only if they agree with the next run.
fn timetable(summary: &str, time_zone: Option<String>, next_run: Option<DateTime<Utc>>) -> Timetable {
    let summary = summary.trim_start_matches("Asset or ");
    let every = || {
        let (days, time) = summary.split_once(", ").unwrap_or(("0", summary));
        let parts: Vec<u64> = time.split(':').map(|part| part.parse().ok()).collect::<Option<_>>()?;
        let (days, [hours, minutes, seconds]) = (days.split(' ').next()?, <[u64; 3]>::try_from(parts).ok()?);
        Some(((u64::from(days.parse::<u32>().ok()?) * 24 + hours) * 60 + minutes) * 60 + seconds)
    };
    let cron = Timetable::Cron { expressions: summary.split(", ").map(str::to_owned).collect(), time_zone };
    let agrees = |next: DateTime<Utc>| cron.next_after((next - TimeDelta::seconds(1)).into()) == Some(next.into());
    match every() {
        Some(seconds) => Timetable::Every { seconds },
        None if next_run.is_some_and(agrees) => cron,
        None => Timetable::Other,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_timetable_counts_only_if_it_can_be_read_and_agrees_with_the_next_run() {
        let read = |summary| timetable(summary, Some("Europe/Berlin".into()), "2026-03-02T04:00:00Z".parse().ok());
        let cron = |expressions: &[&str]| Timetable::Cron {
            expressions: expressions.iter().map(|text| text.to_string()).collect(),
            time_zone: Some("Europe/Berlin".into()),
        };
        assert_eq!(read("Asset or 0 5 * * *"), cron(&["0 5 * * *"]));
        assert_eq!(read("0 5 * * 1,3, 0 9 * * *"), cron(&["0 5 * * 1,3", "0 9 * * *"]));
        assert_eq!(read("0:05:00"), Timetable::Every { seconds: 300 });
        assert_eq!(read("2 days, 1:00:00"), Timetable::Every { seconds: 49 * 3600 });
        for other in ["0 4 * * *", "@once", "None", "Asset", "relativedelta(months=+1)", ""] {
            assert_eq!(read(other), Timetable::Other, "{other}");
        }
    }
}
