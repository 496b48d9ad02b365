//! Where the resources' summaries are kept.
//!
//! Those that a pass needs are the *active* ones, in one file that every commit rewrites. Once many of them are
//! [idle](crate::health::idle), those move to parts by a hash of their keys. A part is read only for a resource that has
//! new events, which makes that resource active again. So a pass costs the same however many resources are idle.

use std::collections::BTreeSet;

use arrow::array::RecordBatch;
use futures::{StreamExt, TryStreamExt, stream};
use hashbrown::HashSet;
use itertools::Itertools;
use runlog_core::error::{Error, Result};
use runlog_core::store::{CONCURRENCY, Store};
use runlog_core::time::Timestamp;
use runlog_core::write::Encoding;
use twox_hash::XxHash64;

use super::provenance::{StateFile, SummaryFiles};
use crate::declared::Declarations;
use crate::facts::columns::{BatchBuilder, numbers};
use crate::facts::key::{ResourceKey, ResourceRef};
use crate::health::table::{SummaryMap, SummaryRows};
use crate::tools::connections::{may_be_connection, states};
use runlog_core::account::Connections;

/// When the parts have more rows than this on average, their number is doubled.
const PART_ROWS: usize = 4096;

/// Idle resources are moved once there are this many, and [`MOVED_PER_PART`] for each part that the move rewrites.
const FEWEST_MOVED: usize = 1024;
const MOVED_PER_PART: usize = 8;

/// Every resource's health and summary.
#[derive(Debug, Clone)]
pub(crate) struct ResourceSummaries {
    pub(crate) active: SummaryRows,
    /// Where the parts are.
    store: Store,
    /// Their number is zero or a power of two. A part with no rows has no file.
    parts: Vec<Part>,
    /// The file that lists the parts, unless they have changed since it was written.
    list: Option<StateFile>,
    /// The fingerprint of the settings by which the resources in the parts are idle.
    sifted_by: i64,
    /// The parts that may still hold a resource that has become active.
    outdated: BTreeSet<usize>,
}

#[derive(Debug, Clone, Copy, Default)]
struct Part {
    file: Option<StateFile>,
    rows: usize,
}

/// The hash that decides a resource's part. It is part of the storage format.
pub(super) fn hash(id: Option<&str>) -> u64 {
    XxHash64::oneshot(0, id.unwrap_or_default().as_bytes())
}

/// Which of `count` equal ranges the hash is in.
pub(super) fn range_of(hash: u64, count: usize) -> usize {
    ((u128::from(hash) * count as u128) >> 64) as usize
}

/// How many parts this many resources need.
pub(super) fn parts_for(resources: usize) -> usize {
    resources.div_ceil(PART_ROWS).next_power_of_two()
}

impl ResourceSummaries {
    /// No summaries yet, with room for the idle ones in this many parts.
    pub(super) fn new(store: &Store, parts: usize, declarations: &Declarations) -> Self {
        let (parts, sifted_by) = (vec![Part::default(); parts], declarations.fingerprint());
        Self {
            active: SummaryRows::empty(),
            store: store.clone(),
            parts,
            list: None,
            sifted_by,
            outdated: BTreeSet::new(),
        }
    }

    pub(super) async fn read(store: &Store, files: SummaryFiles) -> Result<Self> {
        let (active, (parts, sifted_by)) = tokio::try_join!(files.active.read(store), read_list(store, files))?;
        let (active, store) = (SummaryRows::concat(&active)?, store.clone());
        Ok(Self { active, store, parts, list: files.parts, sifted_by, outdated: BTreeSet::new() })
    }

    /// The [`Self::part_files`] of stored summaries.
    pub(super) async fn list_parts(store: &Store, files: SummaryFiles) -> Result<Vec<StateFile>> {
        Ok(read_list(store, files).await?.0.iter().filter_map(|part| part.file).collect())
    }

    /// Writes what is not stored yet, after [`Self::tidy`]. It is durable when this returns.
    pub(super) async fn write(&mut self, encoding: Encoding) -> Result<SummaryFiles> {
        if self.list.is_none() && !self.parts.is_empty() {
            let list = BatchBuilder::new(&self.parts)
                .number("id", |part| Some(part.file?.id))
                .number("checksum", |part| Some(part.file?.checksum))
                .number("rows", |part| Some(part.rows as i64))
                .number("settings", |_| Some(self.sifted_by));
            self.list = Some(StateFile::write(&self.store, &list.finish(), encoding).await?);
        }
        Ok(SummaryFiles {
            active: StateFile::write(&self.store, self.active.batch(), encoding).await?,
            parts: self.list,
        })
    }

    pub(super) fn part_files(&self) -> impl Iterator<Item = StateFile> {
        self.parts.iter().filter_map(|part| part.file)
    }

    fn part_of(&self, key: ResourceRef<'_>) -> usize {
        range_of(hash(key.id), self.parts.len())
    }

    /// The rows of one of the [`Self::part_files`].
    pub(super) async fn read_file(&self, file: StateFile) -> Result<SummaryRows> {
        SummaryRows::concat(&file.read(&self.store).await?)
    }

    /// The resources in a part, without those that have become active.
    async fn read_part(&self, number: usize) -> Result<SummaryRows> {
        let Some(file) = self.parts[number].file else { return Ok(SummaryRows::empty()) };
        let rows = self.read_file(file).await?;
        if !self.outdated.contains(&number) {
            return Ok(rows);
        }
        let active: HashSet<ResourceRef<'_>> = self.active.keys().filter(|key| self.part_of(*key) == number).collect();
        let keys = rows.keys().collect_vec();
        rows.filter(|row| !active.contains(&keys[row]))
    }

    /// Applies `map` to each of these parts. Only a few are in memory at once.
    async fn map_parts<T: Send>(
        &self,
        numbers: Vec<usize>,
        map: impl Fn(&SummaryRows) -> Result<T> + Send + Sync,
    ) -> Result<Vec<T>> {
        let map = &map;
        let mapped = stream::iter(numbers).map(|number| async move { map(&self.read_part(number).await?) });
        mapped.buffered(CONCURRENCY / 2).boxed().try_collect().await
    }

    /// Applies `map` to the idle resources, some at a time.
    pub(super) async fn map_idle<T: Send>(
        &self,
        map: impl Fn(&SummaryRows) -> Result<T> + Send + Sync,
    ) -> Result<Vec<T>> {
        self.map_parts((0..self.parts.len()).collect(), map).await
    }

    /// The summaries of those of the resources that have one.
    pub(crate) async fn load(&self, keys: &HashSet<ResourceKey>) -> Result<SummaryMap> {
        let wanted = |rows: &SummaryRows| rows.summaries(|key| keys.contains(&key));
        let mut found = wanted(&self.active)?;
        let missing = keys.iter().filter(|key| !self.parts.is_empty() && !found.contains_key(*key));
        let numbers = missing.map(|key| self.part_of(key.borrowed())).unique().collect();
        found.extend(self.map_parts(numbers, wanted).await?.into_iter().flatten());
        Ok(found)
    }

    /// Adds or replaces these summaries, which become active.
    pub(super) fn update(&mut self, changed: &SummaryMap) -> Result<()> {
        if !self.parts.is_empty() {
            let active: HashSet<ResourceRef<'_>> = self.active.keys().collect();
            let woken = changed.keys().map(ResourceKey::borrowed).filter(|key| !active.contains(key));
            let numbers =
                woken.map(|key| self.part_of(key)).filter(|number| self.parts[*number].rows > 0).collect_vec();
            self.outdated.extend(numbers);
        }
        self.active = self.active.with(changed)?;
        Ok(())
    }

    /// Makes the imported states exactly those of `connections`.
    pub(super) async fn update_states(&mut self, connections: &Connections) -> Result<()> {
        let mut syncs = self.load(&states(connections).map(|(key, _)| key).collect()).await?;
        let mut before = self.active.summaries(may_be_connection)?;
        before.retain(|_, summary| summary.imported.take().is_some());
        syncs.extend(before);
        for (key, state) in states(connections) {
            syncs.entry(key).or_default().imported = Some(state);
        }
        self.update(&syncs)
    }

    /// Takes resources that have become active out of their parts, and moves idle ones there if there are enough.
    /// Returns whether anything has changed.
    ///
    /// Only the monitor's settings can be trusted to expect all that is expected, so only with `is_monitor` do settings
    /// that have changed take effect.
    pub(super) async fn tidy(
        &mut self,
        declarations: &Declarations,
        is_monitor: bool,
        now: Timestamp,
        encoding: Encoding,
    ) -> Result<bool> {
        let has_new_settings = self.sifted_by != declarations.fingerprint();
        let sifts = has_new_settings && is_monitor && !self.parts.is_empty();
        if sifts {
            let needed = |rows: &SummaryRows| {
                let is_idle = rows.idle_rows(declarations, now);
                rows.filter(|row| !is_idle[row])?.summaries(|_| true)
            };
            self.update(&self.map_idle(needed).await?.into_iter().flatten().collect())?;
            self.list = None;
        }
        if sifts || self.parts.is_empty() {
            self.sifted_by = declarations.fingerprint();
        }

        let enough = FEWEST_MOVED.max(MOVED_PER_PART * self.parts.len());
        let may_move = self.sifted_by == declarations.fingerprint() && self.active.len() >= enough;
        let mut is_moved = if may_move { self.active.idle_rows(declarations, now) } else { Vec::new() };
        let mut moved = is_moved.iter().filter(|is_idle| **is_idle).count();
        if moved < enough {
            (is_moved, moved) = (vec![false; self.active.len()], 0);
        }
        let has_changed = self.rewrite_parts(&is_moved, moved, encoding).await?;
        if moved > 0 {
            self.active = self.active.filter(|row| !is_moved[row])?;
        }
        Ok(sifts || has_changed)
    }

    /// Brings the parts up to date, and adds to them the `moved` active rows that `is_moved` picks.
    async fn rewrite_parts(&mut self, is_moved: &[bool], moved: usize, encoding: Encoding) -> Result<bool> {
        let rows = moved + self.parts.iter().map(|part| part.rows).sum::<usize>();
        let count = if moved > 0 { parts_for(rows).max(self.parts.len()) } else { self.parts.len() };
        let keys = self.active.keys().zip(0..).filter(|(_, row)| is_moved[*row]);
        let mut arrivals = keys.map(|(key, row)| (range_of(hash(key.id), count), row as u64)).into_group_map();
        // Each old part becomes this many new ones.
        let split = count / self.parts.len().max(1);

        let (mut parts, mut has_changed) = (Vec::with_capacity(count), false);
        for first in (0..count).step_by(split.max(1)) {
            let (old, before) = (first / split, self.parts.get(first / split).copied());
            let is_untouched = split == 1 && !arrivals.contains_key(&first) && before.is_some();
            let kept = match before {
                Some(part) if is_untouched && !self.outdated.contains(&old) => {
                    parts.push(part);
                    continue;
                }
                Some(_) => self.read_part(old).await?,
                None => SummaryRows::empty(),
            };
            if let Some(part) = before.filter(|part| is_untouched && part.rows == kept.len()) {
                parts.push(part);
                continue;
            }
            let numbers = kept.keys().map(|key| range_of(hash(key.id), count)).collect_vec();
            for number in first..first + split {
                let arriving = take(self.active.batch(), arrivals.remove(&number).unwrap_or_default())?;
                let rows =
                    SummaryRows::concat(&[kept.filter(|row| numbers[row] == number)?.batch().clone(), arriving])?;
                let file = if rows.len() > 0 {
                    Some(StateFile::write(&self.store, rows.batch(), encoding).await?)
                } else {
                    None
                };
                parts.push(Part { file, rows: rows.len() });
            }
            has_changed = true;
        }
        (self.parts, self.outdated, self.list) = (parts, BTreeSet::new(), self.list.filter(|_| !has_changed));
        Ok(has_changed)
    }
}

fn take(batch: &RecordBatch, rows: Vec<u64>) -> Result<RecordBatch> {
    arrow::compute::take_record_batch(batch, &arrow::array::UInt64Array::from(rows)).map_err(Error::from)
}

/// The parts, and the fingerprint of the settings that they were sifted by.
async fn read_list(store: &Store, files: SummaryFiles) -> Result<(Vec<Part>, i64)> {
    let (mut parts, mut sifted_by) = (Vec::new(), 0);
    let Some(list) = files.parts else { return Ok((parts, sifted_by)) };
    for batch in &list.read(store).await? {
        let [id, checksum, rows, settings] = ["id", "checksum", "rows", "settings"].map(|name| numbers(batch, name));
        parts.extend((0..batch.num_rows()).map(|row| Part {
            file: id(row).zip(checksum(row)).map(|(id, checksum)| StateFile { id, checksum }),
            rows: rows(row).unwrap_or(0) as usize,
        }));
        sifted_by = settings(0).unwrap_or(0);
    }
    Ok((parts, sifted_by))
}
