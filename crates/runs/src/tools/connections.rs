//! What Fivetran's imported `connector` table says of resources: where they are, and whether they are paused or deleted.

use runlog_core::account::{Connection, Connections};
use runlog_core::ingest::fivetran::SYNC;
use runlog_core::time::Timestamp;
use serde::{Deserialize, Serialize};
use twox_hash::XxHash64;

use crate::facts::key::{ResourceKey, ResourceRef};

/// A connection's state when it was last synced.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct ConnectionState {
    pub at: Timestamp,
    pub is_paused: bool,
    pub is_deleted: bool,
}

impl ConnectionState {
    fn of(connection: &Connection) -> Self {
        Self { at: connection.synced_at, is_paused: connection.is_paused, is_deleted: connection.is_deleted }
    }
}

/// Hashes of what the derived tables depend on.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct ConnectionsFingerprint {
    /// A change in a name or a destination changes runs.
    pub places: i64,
    /// A change in a state changes only health.
    pub states: i64,
}

impl ConnectionsFingerprint {
    pub(crate) fn of(connections: &Connections) -> Self {
        let (mut places, mut states) = (Vec::new(), Vec::new());
        for (id, row) in connections.rows() {
            places.push((id, &row.destination, &row.name, connections.find(id, None).map(|home| &home.destination)));
            states.push(ConnectionState::of(row));
        }
        Self { places: hash(&places), states: hash(&states) }
    }
}

/// The resource in the destination where its events are placed, and its state if it is a connection.
pub(crate) fn locate(connections: &Connections, resource: &ResourceKey) -> (ResourceKey, Option<ConnectionState>) {
    let id = resource.id.as_deref().filter(|_| may_be_connection(resource.borrowed()));
    match id.and_then(|id| connections.find(id, resource.destination.as_deref())) {
        Some(found) => (
            ResourceKey { destination: found.destination.clone(), ..resource.clone() },
            Some(ConnectionState::of(found)),
        ),
        None => (resource.clone(), None),
    }
}

pub(crate) fn states(connections: &Connections) -> impl Iterator<Item = (ResourceKey, ConnectionState)> {
    connections.rows().map(|(id, row)| {
        let (kind, id) = (Some(SYNC.to_owned()), Some(id.to_owned()));
        (ResourceKey { destination: row.destination.clone(), kind, id, environment: None }, ConnectionState::of(row))
    })
}

/// Whether the imported table can say anything of this resource.
pub(crate) fn may_be_connection(resource: ResourceRef<'_>) -> bool {
    resource.kind == Some(SYNC)
}

fn hash(value: &impl Serialize) -> i64 {
    (XxHash64::oneshot(0, &serde_json::to_vec(value).expect("it has a JSON form")) >> 1) as i64
}
