//! Fivetran's imported `connector` table. It supplies each connection's name and destination, which Fivetran's log
//! lacks.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::{RecordBatch, StringArray};
use runlog_core::error::Result;
use runlog_core::table::Table;
use runlog_core::time::Timestamp;
use serde::{Deserialize, Serialize};
use twox_hash::XxHash64;

use super::fivetran::{self, SYNC};
use crate::facts::columns::{flags, resources, texts, times};
use crate::facts::key::{ResourceKey, ResourceRef};

/// The columns of the events that [`Connections::place`] reads.
pub(crate) const COLUMNS: [&str; 6] =
    ["resource_type", "resource_id", "resource_name", "destination_id", "source", "extra"];

/// A connection's state when it was last synced.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct ConnectionState {
    pub at: Timestamp,
    pub is_paused: bool,
    pub is_deleted: bool,
}

#[derive(Debug)]
struct ConnectorRow {
    destination: Option<String>,
    name: Option<String>,
    state: ConnectionState,
}

/// Hashes of what the derived tables depend on.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct ConnectionsFingerprint {
    /// A change in a name or a destination changes runs.
    pub places: i64,
    /// A change in a state changes only health.
    pub states: i64,
}

/// The rows of the `connector` table, by connection id. A connection that was moved has a row for each destination.
#[derive(Debug, Default)]
pub struct Connections {
    by_id: BTreeMap<String, Vec<ConnectorRow>>,
}

impl Connections {
    pub(crate) async fn load(table: &Table) -> Result<Self> {
        let mut connections = Self::default();
        for file in table.latest_of_short_log().await?.files() {
            for batch in table.fetch(file).await?.batches(None)? {
                connections.add(&batch?, file.written_at());
            }
        }
        Ok(connections)
    }

    fn add(&mut self, batch: &RecordBatch, imported_at: Timestamp) {
        let [id, name, destination] =
            ["connector_id", "connector_name", "destination_id"].map(|name| texts(batch, name));
        let [is_paused, is_deleted] = ["paused", "_fivetran_deleted"].map(|name| flags(batch, name));
        let synced = times(batch, "_fivetran_synced");
        for row in 0..batch.num_rows() {
            let Some(id) = id(row) else { continue };
            let at = synced(row).unwrap_or(imported_at);
            self.by_id.entry(id.to_owned()).or_default().push(ConnectorRow {
                destination: destination(row).map(str::to_owned),
                name: name(row).map(str::to_owned),
                state: ConnectionState { at, is_paused: is_paused(row), is_deleted: is_deleted(row) },
            });
        }
    }

    /// The row for a resource. If the resource has no destination, this is the only row with its id, or else the only
    /// one that is not deleted.
    fn find(&self, resource: ResourceRef<'_>) -> Option<&ConnectorRow> {
        let rows = self.by_id.get(resource.id.filter(|_| resource.kind == Some(SYNC))?)?;
        if resource.destination.is_some() {
            return rows.iter().find(|row| row.destination.as_deref() == resource.destination);
        }
        let mut candidates = rows.iter().filter(|row| rows.len() == 1 || !row.state.is_deleted);
        candidates.next().filter(|_| candidates.next().is_none())
    }

    /// The resource in the destination where its events are placed, and its state if it is a connection.
    pub(crate) fn locate(&self, resource: &ResourceKey) -> (ResourceKey, Option<ConnectionState>) {
        match self.find(resource.borrowed()) {
            Some(found) => {
                (ResourceKey { destination: found.destination.clone(), ..resource.clone() }, Some(found.state))
            }
            None => (resource.clone(), None),
        }
    }

    pub(crate) fn states(&self) -> impl Iterator<Item = (ResourceKey, ConnectionState)> {
        self.by_id.iter().flat_map(|(id, rows)| {
            let key = |row: &ConnectorRow| ResourceKey {
                destination: row.destination.clone(),
                kind: Some(SYNC.to_owned()),
                id: Some(id.clone()),
                environment: None,
            };
            rows.iter().map(move |row| (key(row), row.state))
        })
    }

    pub(crate) fn fingerprint(&self) -> ConnectionsFingerprint {
        let (mut places, mut states) = (Vec::new(), Vec::new());
        for (id, rows) in &self.by_id {
            let home = self.find(ResourceRef { kind: Some(SYNC), id: Some(id), ..ResourceRef::default() });
            for row in rows {
                places.push((id, &row.destination, &row.name, home.map(|home| &home.destination)));
                states.push(row.state);
            }
        }
        ConnectionsFingerprint { places: hash(&places), states: hash(&states) }
    }

    /// Fills in the destination and the name of events that lack them.
    pub(crate) fn place(&self, events: &RecordBatch) -> RecordBatch {
        let resource = resources(events);
        let [name, source, extra] = ["resource_name", "source", "extra"].map(|column| texts(events, column));
        let from_extra = |row: usize| {
            let lacks_destination = source(row) == Some(fivetran::SOURCE) && resource(row).destination.is_none();
            extra(row).filter(|_| lacks_destination).and_then(fivetran::destination_in_extra)
        };
        if self.by_id.is_empty() && (0..events.num_rows()).all(|row| from_extra(row).is_none()) {
            return events.clone();
        }
        let (mut destinations, mut names) = (Vec::new(), Vec::new());
        for row in 0..events.num_rows() {
            let destination = resource(row).destination.or_else(|| from_extra(row));
            let connection = self.find(ResourceRef { destination, ..resource(row) });
            destinations.push(destination.or_else(|| connection?.destination.as_deref()));
            names.push(name(row).or_else(|| connection?.name.as_deref()));
        }
        let (schema, mut columns) = (events.schema(), events.columns().to_vec());
        for (name, cells) in [("destination_id", destinations), ("resource_name", names)] {
            columns[schema.index_of(name).expect("it was read above")] = Arc::new(StringArray::from(cells));
        }
        RecordBatch::try_new(schema, columns).expect("the columns keep their types and lengths")
    }
}

/// Whether the imported table can say anything of this resource.
pub(crate) fn may_be_connection(resource: ResourceRef<'_>) -> bool {
    resource.kind == Some(SYNC)
}

fn hash(value: &impl Serialize) -> i64 {
    (XxHash64::oneshot(0, &serde_json::to_vec(value).expect("it has a JSON form")) >> 1) as i64
}
