//! The one rule by which an event gets the destination and the name of its Fivetran connection, which Fivetran's log
//! lacks. Runs, SQL, scopes, `erase` and other engines all go by it. Stored events never change.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch, StringArray};
use arrow::datatypes::TimestampMicrosecondType;
use async_trait::async_trait;

use super::Account;
use crate::error::Result;
use crate::ingest::fivetran::{SYNC, destination_in_extra};
use crate::table::{Derived, FileSet, Snapshot, Table};
use crate::time::Timestamp;
use crate::write::{Encoding, write_plain};

/// The columns of the events that [`Connections::place`] fills in.
pub const PLACED_COLUMNS: [&str; 2] = ["destination_id", "resource_name"];
/// The columns that it reads.
pub const PLACING_COLUMNS: [&str; 6] =
    ["destination_id", "resource_name", "resource_type", "resource_id", "source", "extra"];

/// A row of the `connector` table.
#[derive(Debug)]
pub struct Connection {
    pub destination: Option<String>,
    pub name: Option<String>,
    pub synced_at: Timestamp,
    pub is_paused: bool,
    pub is_deleted: bool,
}

/// The `connector` table, by connection id. A connection that was moved has a row for each destination.
#[derive(Debug, Default)]
pub struct Connections {
    by_id: BTreeMap<String, Vec<Connection>>,
}

fn text(column: &ArrayRef, row: usize) -> Option<&str> {
    column.is_valid(row).then(|| column.as_string::<i32>().value(row))
}

impl Connections {
    pub async fn latest(table: &Table) -> Result<Self> {
        Self::load(table, &*table.latest_of_short_log().await?).await
    }

    pub async fn load(table: &Table, snapshot: &Snapshot) -> Result<Self> {
        let mut connections = Self::default();
        for file in snapshot.files() {
            for batch in table.fetch(file).await?.batches(None)? {
                connections.add(&batch?, file.written_at());
            }
        }
        Ok(connections)
    }

    fn add(&mut self, batch: &RecordBatch, imported_at: Timestamp) {
        let synced = batch["_fivetran_synced"].as_primitive::<TimestampMicrosecondType>();
        for (row, synced) in synced.iter().enumerate() {
            let owned = |column| text(&batch[column], row).map(str::to_owned);
            let is = |column| batch[column].is_valid(row) && batch[column].as_boolean().value(row);
            let Some(id) = owned("connector_id") else { continue };
            self.by_id.entry(id).or_default().push(Connection {
                destination: owned("destination_id"),
                name: owned("connector_name"),
                synced_at: synced.map_or(imported_at, Timestamp::from_micros),
                is_paused: is("paused"),
                is_deleted: is("_fivetran_deleted"),
            });
        }
    }

    pub fn is_empty(&self) -> bool {
        self.by_id.is_empty()
    }

    /// Every row with its connection's id, in the order of the ids.
    pub fn rows(&self) -> impl Iterator<Item = (&str, &Connection)> {
        self.by_id.iter().flat_map(|(id, rows)| rows.iter().map(move |row| (id.as_str(), row)))
    }

    /// A connection's row in a destination. Without a destination, this is its only row, or else the only one that is
    /// not deleted.
    pub fn find(&self, id: &str, destination: Option<&str>) -> Option<&Connection> {
        let rows = self.by_id.get(id)?;
        if destination.is_some() {
            return rows.iter().find(|row| row.destination.as_deref() == destination);
        }
        let mut candidates = rows.iter().filter(|row| rows.len() == 1 || !row.is_deleted);
        candidates.next().filter(|_| candidates.next().is_none())
    }

    /// An event's [`PLACED_COLUMNS`], given its [`PLACING_COLUMNS`]. What the event says itself always stands.
    pub fn place_event<'a>(&'a self, cells: [Option<&'a str>; 6]) -> [Option<&'a str>; 2] {
        let [destination, name, kind, id, source, extra] = cells;
        let destination = destination.or_else(|| destination_in_extra(source, extra));
        let connection = id.filter(|_| kind == Some(SYNC)).and_then(|id| self.find(id, destination));
        [destination.or_else(|| connection?.destination.as_deref()), name.or_else(|| connection?.name.as_deref())]
    }

    /// Fills in the destination and the name of the events that lack them.
    pub fn place(&self, events: &RecordBatch) -> RecordBatch {
        let columns = PLACING_COLUMNS.map(|name| &events[name]);
        let [destination, .., source, extra] = columns;
        let has_destination_in_extra =
            |row| destination.is_null(row) && destination_in_extra(text(source, row), text(extra, row)).is_some();
        if self.is_empty() && (extra.null_count() == extra.len() || !(0..extra.len()).any(has_destination_in_extra)) {
            return events.clone();
        }
        let placed: Vec<_> =
            (0..events.num_rows()).map(|row| self.place_event(columns.map(|column| text(column, row)))).collect();
        let (schema, mut columns) = (events.schema(), events.columns().to_vec());
        for (position, name) in PLACED_COLUMNS.into_iter().enumerate() {
            let cells: StringArray = placed.iter().map(|cells| cells[position]).collect();
            columns[schema.index_of(name).expect("it was read above")] = Arc::new(cells);
        }
        RecordBatch::try_new(schema, columns).expect("the columns keep their types and lengths")
    }

    /// For each connection, the destination and the name that its events get if they have neither.
    fn places(&self) -> RecordBatch {
        let places = || self.by_id.keys().filter_map(|id| Some((id, self.find(id, None)?)));
        let columns: [(&str, StringArray); 3] = [
            ("connection_id", places().map(|(id, _)| Some(id)).collect()),
            ("destination_id", places().map(|(_, row)| row.destination.as_ref()).collect()),
            ("connection_name", places().map(|(_, row)| row.name.as_ref()).collect()),
        ];
        RecordBatch::try_from_iter_with_nullable(columns.map(|(name, cells)| (name, Arc::new(cells) as _, true)))
            .expect("the columns have one length")
    }
}

#[derive(Debug)]
struct ConnectionPlaces {
    table: Table,
    connectors: Table,
    encoding: Encoding,
}

impl Account {
    /// The rule's outcome as a table, with which another engine can place events.
    pub fn connection_places(&self) -> Arc<dyn Derived> {
        let connectors = self.connectors().clone();
        let table = connectors.derived("connection_places", Connections::default().places().schema());
        Arc::new(ConnectionPlaces { table, connectors, encoding: self.encoding })
    }
}

#[async_trait]
impl Derived for ConnectionPlaces {
    fn table(&self) -> &Table {
        &self.table
    }

    fn derived_from(&self) -> &Table {
        &self.connectors
    }

    async fn files(&self, connectors: Arc<Snapshot>) -> Result<Vec<FileSet>> {
        let places = Connections::load(&self.connectors, &connectors).await?.places();
        Ok(vec![FileSet::in_memory(&self.table, vec![write_plain(&[places], self.encoding)?]).await?])
    }
}
