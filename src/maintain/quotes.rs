//! Erasing what the monitor copied from other events: an incident's cause and resources, and a rule's rows and messages.

use std::collections::HashSet;
use std::sync::Arc;

use arrow::array::{AsArray, RecordBatch, StringArray};
use itertools::multizip;
use runlog_core::error::Result;
use runlog_core::event::catalogue::INCIDENT_EVENTS;
use runlog_runs::ALERT;
use runlog_runs::incident::{Incident, IncidentMember};
use serde_json::{Map, Value};

/// The resources of the erased events, by type and id.
#[derive(Debug, Clone, Default)]
pub(super) struct Subjects {
    resources: HashSet<(String, String)>,
}

fn texts<'a>(events: &'a RecordBatch, column: &str) -> impl Iterator<Item = Option<&'a str>> {
    events[column].as_string::<i32>().iter()
}

fn may_quote(event_type: Option<&str>) -> bool {
    event_type.is_some_and(|name| matches!(name, "alert.firing" | "alert.failed") || INCIDENT_EVENTS.contains(&name))
}

/// Whether any of these events is of a type that quotes others.
pub(super) fn has_quotes(events: &RecordBatch) -> bool {
    texts(events, "event_type").any(may_quote)
}

impl Subjects {
    pub(super) fn add(&mut self, erased: &RecordBatch) {
        for (kind, id) in texts(erased, "resource_type").zip(texts(erased, "resource_id")) {
            self.resources.extend(kind.zip(id).map(|(kind, id)| (kind.to_owned(), id.to_owned())));
        }
    }

    fn has(&self, member: &IncidentMember) -> bool {
        self.resources.contains(&(member.resource_type.clone(), member.resource_id.clone()))
    }

    /// The events without their quotes of these resources, and without any rule's rows or message, which could be anyone's.
    /// `None` if that changes nothing.
    pub(super) fn unquote(&self, events: &RecordBatch) -> Result<Option<RecordBatch>> {
        if !has_quotes(events) {
            return Ok(None);
        }
        let names = ["attributes", "message", "resource_name"];
        let [attributes, messages, resource_names] = names.map(|column| texts(events, column));
        let (mut columns, mut has_changed) = ([Vec::new(), Vec::new(), Vec::new()], false);
        for (event_type, attributes, message, name) in
            multizip((texts(events, "event_type"), attributes, messages, resource_names))
        {
            let mut cells = [attributes, message, name].map(|cell| cell.map(str::to_owned));
            has_changed |= may_quote(event_type) && self.unquote_cells(&mut cells);
            for (column, cell) in columns.iter_mut().zip(cells) {
                column.push(cell);
            }
        }
        let (schema, mut all) = (events.schema(), events.columns().to_vec());
        for (name, cells) in names.into_iter().zip(columns) {
            all[schema.index_of(name)?] = Arc::new(StringArray::from(cells));
        }
        Ok(Some(RecordBatch::try_new(schema, all)?).filter(|_| has_changed))
    }

    /// Removes the quotes from one event's cells. Returns whether any cell changed.
    fn unquote_cells(&self, [attributes, message, name]: &mut [Option<String>; 3]) -> bool {
        let Some(json) = attributes else { return message.take().is_some() };
        let Some(before) = Incident::from_event(json, message.clone()) else {
            let mut members: Map<String, Value> = serde_json::from_str(json).unwrap_or_default();
            let had_rows = members.shift_remove("rows").is_some();
            if had_rows {
                *json = Value::Object(members).to_string();
            }
            return message.take().is_some() || had_rows;
        };
        let mut incident = Incident { rows: None, ..before.clone() };
        if incident.resources.iter().any(|member| self.has(member)) {
            let root = incident.resources.remove(0);
            incident.resources.retain(|member| !self.has(member));
            incident.owners.clear();
            incident.announced_owners.clear();
            incident.resources.insert(0, root);
        }
        let lists = incident.teams.iter_mut().map(|team| &mut team.resources);
        for list in lists.chain([&mut incident.tables, &mut incident.dashboards]) {
            list.first.retain(|named| !self.resources.contains(&(named.of.kind.clone(), named.of.id.clone())));
        }
        if incident.root().resource_type == ALERT {
            incident.cause = None;
        }
        if incident.cause_from.take_if(|it| self.resources.contains(&(it.kind.clone(), it.id.clone()))).is_some() {
            incident.cause = None;
        }
        if self.has(incident.root()) {
            (incident.cause, incident.url, incident.resources[0].resource_name) = (None, None, None);
            (incident.acknowledged_by, incident.project) = (None, None);
        }
        if incident == before {
            return false;
        }
        *json = incident.attributes().to_string();
        (*message, *name) = (incident.cause.clone(), incident.root().resource_name.clone());
        true
    }
}
