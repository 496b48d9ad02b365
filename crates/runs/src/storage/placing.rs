//! Placing events in their connections' destinations, as runs and incidents need them.

use std::sync::Arc;

use arrow::array::{RecordBatch, StringArray};
use runlog_core::account::Connections;
use runlog_core::event::catalogue::INCIDENT_EVENTS;

use crate::facts::columns::texts;
use crate::health::incident::{Incident, IncidentMember};

/// An incident from before its root was placed moves with that root, and leaves behind all that is not the tenant's.
pub(super) fn place(connections: &Connections, events: &RecordBatch) -> RecordBatch {
    let placed = connections.place(events);
    let Ok(position) = events.schema_ref().index_of("attributes") else { return placed };
    let [before, event_type, attributes] = ["destination_id", "event_type", "attributes"].map(|it| texts(events, it));
    let after = texts(&placed, "destination_id");
    let moved = |row| {
        let destination =
            after(row).filter(|_| before(row).is_none() && INCIDENT_EVENTS.contains(&event_type(row).unwrap_or("")))?;
        within(destination, Incident::from_event(attributes(row)?, None)?, connections)
    };
    if connections.is_empty() || (0..events.num_rows()).all(|row| moved(row).is_none()) {
        return placed.clone();
    }
    let cells: StringArray =
        (0..events.num_rows()).map(|row| moved(row).or(attributes(row).map(str::to_owned))).collect();
    let mut columns = placed.columns().to_vec();
    columns[position] = Arc::new(cells);
    RecordBatch::try_new(placed.schema(), columns).expect("the column keeps its type and length")
}

/// The incident's attributes without what is outside the destination. `None` if nothing is.
fn within(destination: &str, mut incident: Incident, connections: &Connections) -> Option<String> {
    let is_there = |member: &IncidentMember| {
        let (kind, id) = (Some(&*member.resource_type), Some(&*member.resource_id));
        connections.place_event([None, None, kind, id, None, None])[0] == Some(destination)
    };
    if incident.resources.iter().all(is_there) && incident.tables.is_empty() && incident.dashboards.is_empty() {
        return None;
    }
    (incident.tables, incident.dashboards) = Default::default();
    if !incident.resources.iter().all(is_there) {
        (incident.owners, incident.announced_owners, incident.teams, incident.cause_from) = Default::default();
        let root = incident.resources.remove(0);
        incident.resources.retain(is_there);
        incident.resources.insert(0, root);
    }
    Some(incident.attributes().to_string())
}
