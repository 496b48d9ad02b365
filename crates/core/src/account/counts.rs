//! Counting active rows: how many keys of each table were first seen on each day of a month.
//!
//! The counts are kept with the names of the files that they cover. Only the keys of other files are counted, by
//! looking them up in the covered files of their own tables and months. Counts are right for the files that they name,
//! so it is harmless if the stored ones are old, lost or overwritten.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Date32Array, Int64Array, RecordBatch, StringArray};
use arrow::datatypes::{Date32Type, Int64Type};
use async_trait::async_trait;
use itertools::{Itertools, izip};
use serde::{Deserialize, Serialize};
use twox_hash::XxHash64;

use super::Account;
use super::tables::ACTIVE_KEYS;
use crate::error::Result;
use crate::table::{DataFile, Derived, Fetched, FileSet, Snapshot, Table, layout, retry_on_conflict};
use crate::task::blocking;
use crate::write::write_plain;

/// Files of new keys are held in memory together until they have this many.
const KEYS_AT_ONCE: u64 = 2 << 20;
const NAMES: [&str; 5] = ["destination_id", "connector_name", "schema_name", "table_name", "measured_month"];
const KEY_COLUMNS: [&str; 4] = ["key_high", "key_low", "measured_date", "free"];

/// The values of [`NAMES`].
type TableMonth = [String; 5];

/// The recording of a key that counts: the least. So a key that was ever paid for counts on its first paid day.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
struct Recording {
    is_free: bool,
    day: i32,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Counts {
    files: BTreeSet<String>,
    keys: BTreeMap<TableMonth, BTreeMap<Recording, i64>>,
}

#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
struct NewKey {
    hash: (i64, i64),
    recording: Recording,
    /// Its position in [`NewKeys::tables`].
    table: u32,
    counted_as: Option<Recording>,
}

/// The distinct keys of some files, sorted by hash.
#[derive(Default)]
struct NewKeys {
    tables: Vec<TableMonth>,
    keys: Vec<NewKey>,
}

fn recordings(batch: &RecordBatch) -> impl Iterator<Item = ((i64, i64), Recording)> {
    let [high, low] = ["key_high", "key_low"].map(|name| batch[name].as_primitive::<Int64Type>().values());
    let (days, free) = (batch["measured_date"].as_primitive::<Date32Type>(), batch["free"].as_boolean());
    izip!(high, low, days.values(), free.values())
        .map(|(high, low, &day, is_free)| ((*high, *low), Recording { is_free, day }))
}

impl NewKeys {
    /// A file with an origin holds one table and month, so its names need reading only once.
    fn add(&mut self, file: &Fetched, has_origin: bool) -> Result<()> {
        if has_origin {
            file.take(Some(&NAMES), &[0])?.iter().for_each(|first| self.note_table(first, 0));
        }
        for batch in file.batches(has_origin.then_some(&KEY_COLUMNS))? {
            let batch = batch?;
            for (row, (hash, recording)) in recordings(&batch).enumerate() {
                if !has_origin {
                    self.note_table(&batch, row);
                }
                self.keys.push(NewKey { hash, recording, table: self.tables.len() as u32 - 1, counted_as: None });
            }
        }
        Ok(())
    }

    /// Makes this row's table the last of `tables`.
    fn note_table(&mut self, batch: &RecordBatch, row: usize) {
        let names = NAMES.map(|name| batch[name].as_string::<i32>().value(row));
        if self.tables.last().is_none_or(|last| *last != names) {
            self.tables.push(names.map(str::to_owned));
        }
    }

    fn sort(&mut self) {
        // Each file is a few sorted runs, which the stable sort only merges.
        self.keys.sort();
        self.keys.dedup_by_key(|key| key.hash);
    }

    fn look_up_in(&mut self, counted: &Fetched) -> Result<()> {
        for batch in counted.batches(Some(&KEY_COLUMNS))? {
            for (hash, recording) in recordings(&batch?) {
                if let Ok(position) = self.keys.binary_search_by_key(&hash, |key| key.hash) {
                    let known = &mut self.keys[position].counted_as;
                    *known = Some(known.map_or(recording, |known| known.min(recording)));
                }
            }
        }
        Ok(())
    }

    fn add_to(self, counts: &mut Counts) {
        let mut changes = vec![BTreeMap::<Recording, i64>::new(); self.tables.len()];
        for key in self.keys.iter().filter(|key| key.counted_as.is_none_or(|known| key.recording < known)) {
            let changes = &mut changes[key.table as usize];
            *changes.entry(key.recording).or_default() += 1;
            if let Some(known) = key.counted_as {
                *changes.entry(known).or_default() -= 1;
            }
        }
        for (table, changes) in self.tables.into_iter().zip(changes) {
            let keys = counts.keys.entry(table).or_default();
            for (recording, change) in changes {
                *keys.entry(recording).or_default() += change;
            }
            keys.retain(|_, count| *count != 0);
        }
    }
}

impl Counts {
    fn can_be_extended_to(&self, snapshot: &Snapshot) -> bool {
        self.files.iter().all(|name| snapshot.is_live(name))
    }

    /// Counts the live files that are not covered yet.
    async fn extend_to(&mut self, table: &Table, snapshot: &Snapshot) -> Result<()> {
        let new = snapshot.files().filter(|file| !self.files.contains(&file.name));
        let mut new = new.sorted_by_key(|file| file.origin()).collect_vec().into_iter().peekable();
        while new.peek().is_some() {
            let (mut some, mut rows) = (Vec::new(), 0);
            while let Some(file) = new.next_if(|_| rows < KEYS_AT_ONCE) {
                rows += file.stats.rows;
                some.push(file.clone());
            }
            self.add(table, snapshot, &some).await?;
        }
        Ok(())
    }

    async fn add(&mut self, table: &Table, snapshot: &Snapshot, files: &[Arc<DataFile>]) -> Result<()> {
        let mut keys = NewKeys::default();
        for file in files {
            let (fetched, has_origin) = (table.fetch(file).await?, file.origin().is_some());
            keys = blocking(move || keys.add(&fetched, has_origin).map(|()| keys)).await?;
        }
        keys = blocking(move || {
            keys.sort();
            keys
        })
        .await;
        // A file without an origin may hold any table's keys.
        let origins: HashSet<Option<i64>> = files.iter().map(|file| file.origin()).chain([None]).collect();
        let any_may_repeat = files.iter().any(|file| file.origin().is_none());
        for file in snapshot.files().filter(|file| self.files.contains(&file.name)) {
            if any_may_repeat || origins.contains(&file.origin()) {
                let fetched = table.fetch(file).await?;
                keys = blocking(move || keys.look_up_in(&fetched).map(|()| keys)).await?;
            }
        }
        keys.add_to(self);
        self.files.extend(files.iter().map(|file| file.name.clone()));
        Ok(())
    }

    fn to_batch(&self) -> RecordBatch {
        let rows = || self.keys.iter().flat_map(|(names, days)| days.iter().map(move |(it, keys)| (names, it, keys)));
        let text = |at: usize| Arc::new(StringArray::from_iter(rows().map(|(names, ..)| Some(&names[at])))) as ArrayRef;
        let free_types = rows().map(|(_, it, _)| Some(if it.is_free { "FREE" } else { "PAID" }));
        let others: [(&str, ArrayRef); 3] = [
            ("measured_date", Arc::new(Date32Array::from_iter_values(rows().map(|(_, it, _)| it.day)))),
            ("free_type", Arc::new(StringArray::from_iter(free_types))),
            ("incremental_rows", Arc::new(Int64Array::from_iter_values(rows().map(|(.., keys)| *keys)))),
        ];
        let columns = NAMES.into_iter().enumerate().map(|(at, name)| (name, text(at))).chain(others);
        RecordBatch::try_from_iter_with_nullable(columns.map(|(name, cells)| (name, cells, true)))
            .expect("the columns have one length")
    }

    /// The counts, and then their checksum.
    fn encode(&self) -> Vec<u8> {
        let mut bytes = postcard::to_allocvec(self).expect("counts can be encoded");
        bytes.extend(XxHash64::oneshot(0, &bytes).to_le_bytes());
        bytes
    }

    fn decode(bytes: &[u8]) -> Option<Self> {
        let (bytes, checksum) = bytes.split_last_chunk()?;
        postcard::from_bytes(bytes).ok().filter(|_| XxHash64::oneshot(0, bytes).to_le_bytes() == *checksum)
    }
}

impl Account {
    pub fn active_keys(&self) -> &Table {
        self.table(&ACTIVE_KEYS)
    }

    async fn stored_counts(&self) -> Result<Counts> {
        let bytes = self.active_keys().store().get_if_present(&layout::active_row_counts()).await?;
        Ok(bytes.and_then(|bytes| Counts::decode(&bytes)).unwrap_or_default())
    }

    async fn save(&self, counts: &Counts) -> Result<()> {
        self.active_keys().store().put(&layout::active_row_counts(), counts.encode().into()).await
    }

    /// The counts as of this snapshot of the keys, or a later one.
    async fn counts(&self, snapshot: Arc<Snapshot>) -> Result<Counts> {
        let mut pinned = Some(snapshot);
        retry_on_conflict("counting active rows", || self.try_count(pinned.take())).await
    }

    /// `None` if another process replaced a file meanwhile.
    async fn try_count(&self, pinned: Option<Arc<Snapshot>>) -> Result<Option<Counts>> {
        let table = self.active_keys();
        let mut snapshot = match pinned {
            Some(snapshot) => snapshot,
            None => table.latest().await?,
        };
        // A dashboard's queries come together, and all but the first then find the work done.
        let mut last = self.last_counts.lock().await;
        if last.files.len() != snapshot.files().count() || !last.can_be_extended_to(&snapshot) {
            let stored = self.stored_counts().await?;
            if !stored.can_be_extended_to(&snapshot) {
                snapshot = table.latest().await?;
            }
            let usable = [stored, last.clone()].into_iter().filter(|counts| counts.can_be_extended_to(&snapshot));
            let mut counts = usable.max_by_key(|counts| counts.files.len()).unwrap_or_default();
            if let Err(error) = counts.extend_to(table, &snapshot).await {
                let files = snapshot.files().cloned().collect_vec();
                return if table.was_replaced(&error, &files).await? { Ok(None) } else { Err(error) };
            }
            *last = counts;
        }
        Ok(Some(last.clone()))
    }

    /// Counts the keys that are new, and stores the counts for later queries.
    pub async fn store_counts(&self) -> Result<()> {
        let counts = self.counts(self.active_keys().latest().await?).await?;
        if counts != self.stored_counts().await? { self.save(&counts).await } else { Ok(()) }
    }

    /// Notes that compaction has moved the keys of the `old` files to the `new`, so that they are not counted again.
    pub async fn note_merged(&self, old: &[String], new: &[String]) -> Result<()> {
        let mut counts = self.stored_counts().await?;
        if old.iter().all(|name| counts.files.remove(name)) {
            counts.files.extend(new.iter().cloned());
            self.save(&counts).await?;
        }
        Ok(())
    }

    /// The counts as a table.
    pub fn computed_mar(&self) -> Arc<dyn Derived> {
        let table = self.active_keys().derived("computed_mar", Counts::default().to_batch().schema());
        Arc::new(ComputedMar { table, account: self.clone() })
    }
}

#[derive(Debug)]
struct ComputedMar {
    table: Table,
    account: Account,
}

#[async_trait]
impl Derived for ComputedMar {
    fn table(&self) -> &Table {
        &self.table
    }

    fn derived_from(&self) -> &Table {
        self.account.active_keys()
    }

    async fn files(&self, keys: Arc<Snapshot>) -> Result<Vec<FileSet>> {
        let rows = self.account.counts(keys).await?.to_batch();
        Ok(vec![FileSet::in_memory(&self.table, vec![write_plain(&[rows], self.account.encoding)?]).await?])
    }
}
