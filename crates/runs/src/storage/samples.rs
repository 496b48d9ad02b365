//! The few numbers of each recent run that the monitor learns from.

use std::sync::Arc;

use hashbrown::{HashMap, HashSet};
use runlog_core::error::Result;
use runlog_core::table::{DataFile, FileSet};
use runlog_core::time::{MICROS_PER_SECOND, Span, Timestamp};

use super::files::runs_of;
use super::view::View;
use crate::facts::columns::{flags, numbers, resources, texts, times};
use crate::facts::key::ResourceKey;
use crate::model::context::RunContext;
use crate::model::run::Run;

const COLUMNS: [&str; 12] = [
    "destination_id",
    "resource_type",
    "resource_id",
    "environment",
    "started_at",
    "ended_at",
    "status",
    "duration_ms",
    "row_count",
    "backfill",
    "skipped",
    "context",
];

type ResourceAndEnd = (ResourceKey, Timestamp);

/// A run that has ended. Only a completed run has `rows` and `seconds`.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Sample {
    pub started_at: Timestamp,
    pub ended_at: Timestamp,
    pub is_completed: bool,
    pub rows: Option<f64>,
    pub seconds: Option<f64>,
}

impl View {
    /// Each resource's runs that count and ended at or after its given time, sorted by end time. With `thinned`, only about one
    /// run is kept for each quarter of an hour.
    pub(crate) async fn samples(
        &self,
        wanted: &[(&ResourceKey, Timestamp)],
        thinned: bool,
    ) -> Result<Vec<Vec<Sample>>> {
        let mut samples: Vec<Vec<Sample>> = vec![Vec::new(); wanted.len()];
        let Some(earliest) = wanted.iter().map(|(_, from)| *from).min() else { return Ok(samples) };
        let positions: HashMap<_, usize> = wanted.iter().map(|(key, _)| key.borrowed()).zip(0..).collect();
        let quarter = |sample: &Sample| sample.started_at.micros() / (900 * MICROS_PER_SECOND);
        for FileSet { table, files } in &self.runs {
            for file in files.iter().filter(|file| file.span("ended_at").is_some_and(|span| span.last >= earliest)) {
                for batch in table.fetch(file).await?.batches(Some(&COLUMNS))? {
                    let batch = batch?;
                    let (resource, status) = (resources(&batch), texts(&batch, "status"));
                    let [started_at, ended_at] = ["started_at", "ended_at"].map(|name| times(&batch, name));
                    let [rows, duration_ms] = ["row_count", "duration_ms"].map(|name| numbers(&batch, name));
                    let [backfill, skipped] = ["backfill", "skipped"].map(|name| flags(&batch, name));
                    let context = texts(&batch, "context");
                    for row in (0..batch.num_rows())
                        .filter(|row| !backfill(*row) && !context(*row).is_some_and(RunContext::is_dry_run_in))
                    {
                        let (Some(&position), Some(ended_at)) = (positions.get(&resource(row)), ended_at(row)) else {
                            continue;
                        };
                        let is_completed = status(row) == Some("completed") && !skipped(row);
                        let measure = |value: Option<i64>| value.filter(|value| is_completed && *value >= 0);
                        let sample = Sample {
                            started_at: started_at(row).unwrap_or(ended_at),
                            ended_at,
                            is_completed,
                            rows: measure(rows(row)).map(|rows| rows as f64),
                            seconds: measure(duration_ms(row)).map(|ms| ms as f64 / 1000.0),
                        };
                        let is_repeat = thinned && samples[position].last().map(quarter) == Some(quarter(&sample));
                        if ended_at >= wanted[position].1 && !is_repeat {
                            samples[position].push(sample);
                        }
                    }
                }
            }
        }
        for runs in &mut samples {
            runs.sort_by_key(|sample| sample.ended_at);
        }
        Ok(samples)
    }

    /// For each resource and time, a run that ended then.
    pub(crate) async fn runs_ending_at(
        &self,
        wanted: &HashSet<ResourceAndEnd>,
    ) -> Result<HashMap<ResourceAndEnd, Run>> {
        let resources: HashSet<ResourceKey> = wanted.iter().map(|(resource, _)| resource.clone()).collect();
        let may_hold = |file: &&Arc<DataFile>| {
            file.span("ended_at").is_some_and(|span| wanted.iter().any(|(_, at)| span.overlaps(Span::instant(*at))))
        };
        let mut found = HashMap::new();
        for FileSet { table, files } in &self.runs {
            for file in files.iter().filter(may_hold) {
                for run in runs_of(table, vec![file.clone()], &resources).await? {
                    let ending = (run.resource.clone(), run.ended_at.unwrap_or(Timestamp::MAX));
                    if wanted.contains(&ending) {
                        found.insert(ending, run);
                    }
                }
            }
        }
        Ok(found)
    }
}
