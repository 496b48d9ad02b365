//! Finds what the store already has of some runs.

use std::collections::HashMap;
use std::time::Duration;

use chrono::{DateTime, Utc};
use datafusion::common::ScalarValue;
use datafusion::prelude::{col, lit};
use itertools::Itertools;
use runlog_core::error::Result;
use runlog_core::event::schema;
use runlog_core::time::{Span, Timestamp};
use runlog_runs::ResourceKey;
use runlog_runs::pulls::{CONFIRMED, CONFIRMS, PULLED_BY};
use serde::Deserialize;

use super::run::{OUTCOME_ID, StoredRun, ToolRun};
use crate::catalog::Catalog;

const RUNS_AT_ONCE: usize = 1000;
/// How far a pushed event's time may be from the one that its tool reports.
const MARGIN: Duration = Duration::from_mins(5);

#[derive(Deserialize)]
struct StoredEvent {
    run_id: String,
    destination_id: Option<String>,
    resource_type: Option<String>,
    resource_id: Option<String>,
    resource_name: Option<String>,
    environment: Option<String>,
    is_pulled: bool,
    micros: i64,
    event_type: String,
    event_id: Option<String>,
}

/// Sets `stored` of each run, from the latest commit. A run that has been pulled keeps the resource that it had then,
/// even if its job has been renamed.
pub(super) async fn compare(catalog: &Catalog, runs: &mut [ToolRun]) -> Result<()> {
    for runs in runs.chunks_mut(RUNS_AT_ONCE) {
        let mut stored: HashMap<(ResourceKey, String), StoredRun> = HashMap::new();
        let mut pulled_as = HashMap::new();
        for event in events_of(catalog, runs).await? {
            let (destination, kind, id) = (event.destination_id, event.resource_type, event.resource_id);
            let key = ResourceKey { destination, kind, id, environment: None };
            let key = key.in_environment(event.environment.as_deref());
            if event.is_pulled {
                pulled_as.insert(identity(&key, &event.run_id), (key.id.clone(), event.resource_name));
            }
            let run = stored.entry((key, event.run_id)).or_default();
            let at = DateTime::<Utc>::from_timestamp_micros(event.micros);
            if event.event_type == "run.started" {
                run.started_at = run.started_at.max(at);
                continue;
            }
            run.ended_at = run.ended_at.max(at);
            run.outcome_types.push(event.event_type);
            let version = event.event_id.as_deref().and_then(|id| id.strip_prefix(OUTCOME_ID)?.split(':').next());
            run.versions.extend(version.map(str::to_owned));
        }
        for run in runs {
            let earlier = pulled_as.get(&identity(&run.resource, &run.id)).filter(|(id, _)| *id != run.resource.id);
            if let Some((id, Some(name))) = earlier.cloned() {
                (run.resource.id, run.name) = (id, name);
            }
            run.stored = stored.get(&(run.resource.clone(), run.id.clone())).cloned().unwrap_or_default();
        }
    }
    Ok(())
}

fn identity(resource: &ResourceKey, run_id: &str) -> (ResourceKey, String) {
    (ResourceKey { id: None, ..resource.clone() }, run_id.to_owned())
}

/// The starts and outcomes of the runs, in the order that they were stored.
async fn events_of(catalog: &Catalog, runs: &[ToolRun]) -> Result<Vec<StoredEvent>> {
    let now = catalog.events().clock().now();
    let times = runs
        .iter()
        .flat_map(|run| [run.earliest, run.started_at, run.not_before, Some(run.end.map_or(now, |end| end.1))]);
    let Some(span) = Span::around(times.flatten().map(Timestamp::from)) else { return Ok(Vec::new()) };
    let span = Span { first: span.first - MARGIN, last: span.last + MARGIN };
    let snapshot = catalog.events().latest().await?;
    if !snapshot.files().any(|file| file.span("occurred_at").is_none_or(|stored| stored.overlaps(span))) {
        return Ok(Vec::new());
    }
    let time = |time: Timestamp| lit(ScalarValue::TimestampMicrosecond(Some(time.micros()), Some("UTC".into())));
    let filter = col("occurred_at")
        .between(time(span.first), time(span.last))
        .and(col("run_id").in_list(runs.iter().map(|run| &run.id).unique().map(lit).collect(), false));
    let sql = format!(
        "SELECT run_id, destination_id, resource_type, resource_id, resource_name, event_id,
             (attributes ->> '{PULLED_BY}') IS NOT NULL AS is_pulled,
             attributes ->> 'environment' AS environment, CAST(occurred_at AS BIGINT) AS micros,
             coalesce(attributes -> '{CONFIRMS}' ->> 'event_type', 'run.' || status, event_type) AS event_type
         FROM filtered
         WHERE event_type IN ('run.started', 'run.deferred', '{CONFIRMED}')
             OR (status IS NOT NULL AND event_type <> 'run.zombie')
         ORDER BY ingested_at"
    );
    catalog.session(None)?.query_filtered(schema::TABLE, filter, &sql).await?.deserialize().await
}
