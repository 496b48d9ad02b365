//! What a commit of a derived table records besides its files. It is part of the storage format.
//!
//! One commit of `runs` updates all derived state atomically: it names the commit of the events that it covers, and the
//! files in `state/` that hold every resource's health and summary. What other engines read of those is written
//! afterwards.

use arrow::array::RecordBatch;
use bytes::Bytes;
use parquet::arrow::arrow_reader::ParquetRecordBatchReader;
use runlog_core::error::{Error, Result};
use runlog_core::store::Store;
use runlog_core::table::{Snapshot, TransactionId, layout};
use runlog_core::write::{Encoding, write_plain};
use twox_hash::XxHash64;

use super::cutoff::Cutoff;

use crate::tools::connections::ConnectionsFingerprint;

/// Raise it whenever the same events would give other rows or summaries. The tables are then built again.
const DEFINITION: i64 = 8;

/// The transaction ids, in the order of [`Provenance::values`].
const NAMES: [&str; 11] = [
    "definition",
    "events.table",
    "events.version",
    "resources.file",
    "resources.checksum",
    "resources.parts.file",
    "resources.parts.checksum",
    "events.last_day",
    "events.next_day",
    "connections.places",
    "connections.states",
];

/// What a version of a derived table was made from.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Provenance {
    /// A hash of the events table's id.
    events_table: i64,
    pub events_version: u64,
    pub resources: SummaryFiles,
    pub(crate) cutoff: Cutoff,
    pub connections: ConnectionsFingerprint,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct SummaryFiles {
    pub active: StateFile,
    /// The list of the files of idle resources, if there are any.
    pub parts: Option<StateFile>,
}

/// A Parquet file among the summaries. Its id is never zero.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct StateFile {
    pub id: i64,
    pub checksum: i64,
}

/// 63 bits, since a transaction id's value is signed.
fn hash(bytes: &[u8]) -> i64 {
    (XxHash64::oneshot(0, bytes) >> 1) as i64
}

impl Provenance {
    pub(crate) fn new(
        events: &Snapshot,
        cutoff: Cutoff,
        connections: ConnectionsFingerprint,
        resources: SummaryFiles,
    ) -> Self {
        Self {
            events_table: hash(events.table_id().as_bytes()),
            events_version: events.version.unwrap_or(0),
            resources,
            cutoff,
            connections,
        }
    }

    /// The provenance that a derived table records. `None` if the table has not been written, or has another
    /// [`DEFINITION`].
    pub(crate) fn of(derived: &Snapshot) -> Result<Option<Self>> {
        let values = NAMES.iter().map(|name| derived.transaction_value(name)).collect::<Result<Option<Vec<_>>>>()?;
        let Some(
            &[
                DEFINITION,
                events_table,
                version,
                id,
                checksum,
                parts_id,
                parts_checksum,
                last_included,
                first_left_out,
                places,
                states,
            ],
        ) = values.as_deref()
        else {
            return Ok(None);
        };
        Ok(Some(Self {
            events_table,
            events_version: version as u64,
            resources: SummaryFiles {
                active: StateFile { id, checksum },
                parts: (parts_id != 0).then_some(StateFile { id: parts_id, checksum: parts_checksum }),
            },
            cutoff: Cutoff { last_included, first_left_out },
            connections: ConnectionsFingerprint { places, states },
        }))
    }

    /// Whether this snapshot of the events is the one that was covered, or a later one of the same table.
    pub(super) fn leads_to(&self, events: &Snapshot) -> bool {
        self.events_table == hash(events.table_id().as_bytes()) && Some(self.events_version) <= events.version
    }

    fn values(&self) -> [i64; NAMES.len()] {
        [
            DEFINITION,
            self.events_table,
            self.events_version as i64,
            self.resources.active.id,
            self.resources.active.checksum,
            self.resources.parts.map_or(0, |file| file.id),
            self.resources.parts.map_or(0, |file| file.checksum),
            self.cutoff.last_included,
            self.cutoff.first_left_out,
            self.connections.places,
            self.connections.states,
        ]
    }

    /// The transaction ids that record this provenance in the commit after `derived`. Two such commits conflict.
    pub(super) fn transaction_ids(&self, derived: &Snapshot) -> Result<Vec<TransactionId>> {
        let set = |(name, value): (&str, i64)| Ok(TransactionId::set(name, derived.transaction_value(name)?, value));
        NAMES.into_iter().zip(self.values()).map(set).collect()
    }
}

impl StateFile {
    /// Writes a new file, which is durable when this returns.
    pub(crate) async fn write(store: &Store, rows: &RecordBatch, encoding: Encoding) -> Result<Self> {
        let bytes = write_plain(std::slice::from_ref(rows), encoding)?.bytes;
        let file = Self { id: rand::random_range(1..i64::MAX), checksum: hash(&bytes) };
        store.put(&layout::summaries(file.id), bytes).await?;
        Ok(file)
    }

    pub(super) async fn read(self, store: &Store) -> Result<Vec<RecordBatch>> {
        let path = layout::summaries(self.id);
        let bytes: Bytes = store.get(&path).await?;
        if hash(&bytes) != self.checksum {
            return Err(Error::corrupt(path, "its checksum does not match"));
        }
        Ok(ParquetRecordBatchReader::try_new(bytes, 1 << 16)?.collect::<Result<_, _>>()?)
    }

    /// Deletes the file. A failure is ignored, since `maintain` deletes unused files later.
    pub(super) async fn discard(self, store: &Store) {
        let _ = store.delete(&layout::summaries(self.id)).await;
    }
}
