//! What the monitor has learned from each resource's recent runs. Baselines are learned again once a day, and cached in
//! `state/`, with numbers only and no resource names. Losing the cache costs one read of those runs.

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use runlog_core::error::Result;
use runlog_core::store::Store;
use runlog_core::table::layout;
use runlog_core::time::{DAY, Timestamp};
use serde::{Deserialize, Serialize};
use twox_hash::XxHash64;

use super::cursor::Cursor;
use super::lengths::Lengths;
use super::rhythm::Rhythm;
use super::usual::Usual;
use crate::declared::{Declarations, Declared};
use crate::facts::key::ResourceKey;
use crate::health::idle::MAX_RUN_AGE;
use crate::health::summary::Summary;
use crate::storage::samples::Sample;
use crate::storage::view::View;

/// Raise it whenever the stored form or its meaning changes.
const FORMAT: u32 = 4;
/// The length of history that is learned from, ending at a resource's last run.
pub(super) const LEARNING_WINDOW: Duration = Duration::from_hours(6 * 7 * 24);

/// About how many runs are in memory at once.
const RUNS_AT_ONCE: u64 = 2_000_000;
const LONGEST_LAG: Duration = Duration::from_hours(26);

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(crate) struct Baseline {
    pub rhythm: Option<Rhythm>,
    pub rows: Option<Usual>,
    pub seconds: Option<Usual>,
    pub lengths: Option<Lengths>,
    /// How late a run was reported after it had wrongly been declared missing. Cleared once a run is reported promptly.
    pub lag: Option<Duration>,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub(crate) struct Baselines {
    format: u32,
    table: String,
    learned_at: Timestamp,
    /// By a hash of the resource and its time zone.
    by_resource: HashMap<u64, Baseline>,
}

fn hash(key: &ResourceKey, declared: &Declared<'_>) -> u64 {
    let parts = (&key.destination, &key.kind, &key.id, &key.environment, declared.zone().name());
    XxHash64::oneshot(0, &postcard::to_allocvec(&parts).expect("text can be encoded"))
}

impl Baselines {
    /// The baselines that the last monitor stored. Empty if they are missing or cannot be used.
    pub(crate) async fn stored(store: &Store, view: &View) -> Result<Self> {
        let bytes = store.get_if_present(&layout::monitor_baselines()).await?;
        let stored = bytes.and_then(|bytes| postcard::from_bytes::<Self>(&zstd::decode_all(&bytes[..]).ok()?).ok());
        let stored = stored.filter(|stored| stored.format == FORMAT && stored.table == view.events.table_id());
        Ok(stored.unwrap_or_default())
    }

    /// The stored baselines, after relearning and storing any that are out of date.
    pub(crate) async fn current(
        store: &Store,
        view: &View,
        summaries: &BTreeMap<ResourceKey, Summary>,
        declarations: &Declarations,
        cursor: Option<&Cursor>,
        now: Timestamp,
    ) -> Result<Self> {
        let mut old = Self::stored(store, view).await?;
        let is_old = !(old.learned_at..old.learned_at + DAY).contains(&now);
        let learned_at = if is_old { now } else { old.learned_at };
        let table = view.events.table_id().to_owned();
        let mut current = Self { format: FORMAT, table, learned_at, by_resource: HashMap::new() };

        let (mut to_learn, mut has_changed) = (Vec::new(), is_old);
        for (key, summary) in summaries.iter().filter(|(_, summary)| summary.last_run_at() > Some(now - MAX_RUN_AGE)) {
            let Some(resource) = key.resource() else { continue };
            let (declared, changed_from) = (declarations.of(&resource), Cursor::changed_from(cursor, summary));
            let id = hash(key, &declared);
            let mut baseline = old.by_resource.remove(&id).unwrap_or_default();
            if let Some(from) = changed_from {
                let still_lags = baseline.lag.filter(|lag| 2 * now.since(from) >= *lag);
                let lag = still_lags.max(reporting_lag(summary, from, now));
                has_changed |= lag != baseline.lag;
                baseline.lag = lag;
            }
            current.by_resource.insert(id, baseline);
            // History that is loaded late is learned from at once.
            if is_old || changed_from.is_some_and(|from| from < learned_at - DAY) {
                to_learn.push(ResourceToLearn { key, declared, most_runs: most_runs(summary) });
            }
        }
        current.learn(view, &to_learn, now).await?;
        if has_changed || !to_learn.is_empty() {
            let bytes = postcard::to_allocvec(&current).expect("numbers can be encoded");
            let packed = zstd::encode_all(&bytes[..], 0).expect("memory can be written to");
            store.put(&layout::monitor_baselines(), packed.into()).await?;
        }
        Ok(current)
    }

    pub(crate) fn of(&self, key: &ResourceKey, declared: &Declared<'_>) -> Option<&Baseline> {
        self.by_resource.get(&hash(key, declared))
    }

    async fn learn(&mut self, view: &View, mut targets: &[ResourceToLearn<'_>], now: Timestamp) -> Result<()> {
        while !targets.is_empty() {
            let mut runs = 0;
            let fits = |target: &&ResourceToLearn<'_>| {
                runs += target.most_runs;
                runs <= RUNS_AT_ONCE
            };
            let (some, rest) = targets.split_at(targets.iter().take_while(fits).count().max(1));
            let wanted: Vec<_> = some.iter().map(|target| (target.key, now - MAX_RUN_AGE)).collect();
            for (target, mut samples) in some.iter().zip(view.samples(&wanted, true).await?) {
                samples.retain(|sample| sample.ended_at <= now);
                self.by_resource
                    .entry(hash(target.key, &target.declared))
                    .or_default()
                    .learn(samples, &target.declared);
            }
            targets = rest;
        }
        Ok(())
    }
}

/// A resource whose baseline has to be learned.
struct ResourceToLearn<'a> {
    key: &'a ResourceKey,
    declared: Declared<'a>,
    most_runs: u64,
}

/// An estimate of how many of the resource's runs will be read.
fn most_runs(summary: &Summary) -> u64 {
    MAX_RUN_AGE.as_secs() / summary.runs.median_gap().unwrap_or(MAX_RUN_AGE).as_secs().max(15 * 60) + 1
}

/// How late a new run was reported, if it had already happened when the resource was declared stale.
fn reporting_lag(summary: &Summary, run_at: Timestamp, now: Timestamp) -> Option<Duration> {
    let stale = summary.latest.stale.as_ref()?;
    (stale.value.last_run_at? < run_at && run_at < stale.at).then(|| now.since(run_at).min(LONGEST_LAG))
}

impl Baseline {
    fn learn(&mut self, mut samples: Vec<Sample>, declared: &Declared<'_>) {
        samples.sort_by_key(|sample| sample.started_at);
        let from = samples.last().map(|last| last.started_at - LEARNING_WINDOW);
        samples.retain(|sample| Some(sample.started_at) >= from);
        let zone = declared.zone();
        let usual = |measure: fn(&Sample) -> Option<f64>| {
            let working = samples.iter().filter(|sample| !declared.is_holiday(sample.started_at));
            let values = working.filter_map(|sample| Some((zone.wall_time(sample.started_at), measure(sample)?)));
            Usual::learn(&Vec::from_iter(values))
        };
        (self.rows, self.seconds) = (usual(|sample| sample.rows), usual(|sample| sample.seconds));
        let mut starts: Vec<Timestamp> = samples.iter().map(|sample| zone.wall_time(sample.started_at)).collect();
        starts.sort_unstable();
        self.rhythm = Rhythm::learn(&starts);
        let completed = samples.iter().filter(|sample| sample.is_completed);
        let reported = |sample: &Sample| sample.seconds.and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
        let length = |sample: &Sample| {
            sample.ended_at.since(sample.started_at).max(reported(sample).unwrap_or_default().min(LEARNING_WINDOW))
        };
        self.lengths = Lengths::learn(completed.map(|sample| (sample.started_at, length(sample))).collect());
    }

    pub(super) fn longest_run(&self) -> Option<Duration> {
        self.lengths.as_ref().map(Lengths::longest)
    }
}
