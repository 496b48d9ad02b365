//! What the monitor has learned from each resource's recent runs. It is learned again once a day, and kept in
//! `state/` meanwhile, as numbers alone. Losing it costs one read of those runs.

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use runlog_core::error::Result;
use runlog_core::store::Store;
use runlog_core::table::layout;
use runlog_core::time::{DAY, Timestamp};
use serde::{Deserialize, Serialize};
use twox_hash::XxHash64;

use super::cursor::Cursor;
use super::rhythm::Rhythm;
use super::usual::Usual;
use crate::declared::{Declarations, Declared};
use crate::facts::key::ResourceKey;
use crate::health::summary::Summary;
use crate::storage::samples::Sample;
use crate::storage::view::View;

/// Raise it whenever the stored form or its meaning changes.
const FORMAT: u32 = 1;
/// How much is learned from, up to a resource's last run.
pub(super) const HISTORY: Duration = Duration::from_hours(6 * 7 * 24);
/// No older run is read.
pub(super) const REACH: Duration = Duration::from_hours(8 * 7 * 24);
/// About how many runs are in memory at once.
const RUNS_AT_ONCE: u64 = 2_000_000;
const LONGEST_LAG: Duration = Duration::from_hours(26);

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(crate) struct Baseline {
    pub rhythm: Option<Rhythm>,
    pub rows: Option<Usual>,
    pub seconds: Option<Usual>,
    pub longest_run: Option<Duration>,
    /// A run that was called missing had only been reported this late, and none has come promptly since.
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
    let parts = (&key.destination, &key.kind, &key.id, declared.zone().name());
    XxHash64::oneshot(0, &postcard::to_allocvec(&parts).expect("text can be encoded"))
}

impl Baselines {
    /// As the last monitor left them. There are none if they cannot be used.
    pub(crate) async fn stored(store: &Store, view: &View) -> Result<Self> {
        let bytes = store.get_if_present(&layout::monitor_baselines()).await?;
        let stored = bytes.and_then(|bytes| postcard::from_bytes::<Self>(&zstd::decode_all(&bytes[..]).ok()?).ok());
        let stored = stored.filter(|stored| stored.format == FORMAT && stored.table == view.events.table_id());
        Ok(stored.unwrap_or_default())
    }

    /// The stored ones, with whatever is out of date learned again and stored.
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
        for (key, summary) in summaries.iter().filter(|(_, summary)| summary.last_run_at() > Some(now - REACH)) {
            let Some(resource) = key.resource() else { continue };
            let (declared, changed_from) = (declarations.of(&resource), Cursor::changed_from(cursor, summary));
            let id = hash(key, &declared);
            let mut baseline = old.by_resource.remove(&id).unwrap_or_default();
            if let Some(from) = changed_from {
                let still_lags = baseline.lag.filter(|lag| 2 * now.since(from) >= *lag);
                let lag = still_lags.max(refuted_by(summary, from, now));
                has_changed |= lag != baseline.lag;
                baseline.lag = lag;
            }
            current.by_resource.insert(id, baseline);
            // History that is loaded late is learned from at once.
            if is_old || changed_from.is_some_and(|from| from < learned_at - DAY) {
                to_learn.push(Pupil { key, declared, most_runs: most_runs(summary) });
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

    async fn learn(&mut self, view: &View, mut pupils: &[Pupil<'_>], now: Timestamp) -> Result<()> {
        while !pupils.is_empty() {
            let mut runs = 0;
            let fits = |pupil: &&Pupil<'_>| {
                runs += pupil.most_runs;
                runs <= RUNS_AT_ONCE
            };
            let (some, rest) = pupils.split_at(pupils.iter().take_while(fits).count().max(1));
            let wanted: Vec<_> = some.iter().map(|pupil| (pupil.key, now - REACH)).collect();
            for (pupil, mut samples) in some.iter().zip(view.samples(&wanted, true).await?) {
                samples.retain(|sample| sample.ended_at <= now);
                self.by_resource.entry(hash(pupil.key, &pupil.declared)).or_default().learn(samples, &pupil.declared);
            }
            pupils = rest;
        }
        Ok(())
    }
}

/// A resource that is to be learned.
struct Pupil<'a> {
    key: &'a ResourceKey,
    declared: Declared<'a>,
    most_runs: u64,
}

/// About how many of its runs will be read.
fn most_runs(summary: &Summary) -> u64 {
    REACH.as_secs() / summary.median_gap().unwrap_or(REACH).as_secs().max(15 * 60) + 1
}

/// How late a new run was reported, if it had happened by the time that the resource was called stale.
fn refuted_by(summary: &Summary, run_at: Timestamp, now: Timestamp) -> Option<Duration> {
    let stale = summary.latest.stale.as_ref()?;
    (stale.value.last_run_at? < run_at && run_at < stale.at).then(|| now.since(run_at).min(LONGEST_LAG))
}

impl Baseline {
    fn learn(&mut self, mut samples: Vec<Sample>, declared: &Declared<'_>) {
        samples.sort_by_key(|sample| sample.started_at);
        let from = samples.last().map(|last| last.started_at - HISTORY);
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
        self.longest_run = completed.map(|sample| sample.ended_at.since(sample.started_at)).max();
    }
}
