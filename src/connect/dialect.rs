//! What differs between the SQL engines, and the statements that are made from that.

use arrow::datatypes::DataType;
use itertools::Itertools;
use runlog_core::event::schema;
use runlog_sql::literal;

use super::tables::{Stored, find, unions};

pub(super) trait Dialect {
    /// Comments and statements that give the engine access to the store.
    fn access(&self) -> String;

    /// The statements that declare a stored table under this name.
    fn table(&self, name: &str, stored: &Stored) -> String;

    /// The text of a member of a JSON object. NULL if it is missing or null.
    fn json_text(&self, json: &str, key: &str) -> String;

    /// The instant in a text that has a zone. NULL if it is no time.
    fn instant(&self, text: &str) -> String;

    fn quoted(&self, name: &str) -> String {
        format!("\"{name}\"")
    }

    fn schema(&self, name: &str) -> String {
        format!("CREATE SCHEMA IF NOT EXISTS {name};")
    }

    fn view(&self, name: &str, query: &str) -> String {
        format!("CREATE OR REPLACE VIEW {name} AS {query};")
    }

    /// An instant, as a view can hold it.
    fn in_view(&self, instant: &str) -> String {
        instant.to_owned()
    }
}

/// A string, for an engine in which a backslash escapes.
pub(super) fn escaped(text: &str) -> String {
    format!("'{}'", text.replace('\\', "\\\\").replace('\'', "\\'"))
}

pub(super) fn backquoted(name: &str) -> String {
    format!("`{}`", name.replace('`', "``"))
}

/// The path of a member, as a string.
pub(super) fn json_path(key: &str) -> String {
    literal(&format!("$.{key}"))
}

pub(super) fn statements(dialect: &dyn Dialect, tables: &[Stored], fivetran: &str) -> Vec<String> {
    let named = |schema: &str, name: &str| format!("{}.{}", dialect.quoted(schema), dialect.quoted(name));
    let name_of = |table: &Stored| named(&table.schema, &table.name);
    // The columns of `shape`, from `table`.
    let select = |shape: &Stored, table: &Stored| {
        let columns = shape.table.definition().schema.fields().iter().map(|field| match field.data_type() {
            DataType::Timestamp(..) if dialect.in_view(field.name()) != *field.name() => {
                format!("{} AS {}", dialect.in_view(field.name()), field.name())
            }
            _ => field.name().clone(),
        });
        format!("SELECT {} FROM {}", columns.format(", "), name_of(table))
    };

    let mut lines = vec![dialect.access()];
    let schemas = tables.iter().map(|table| table.schema.as_str()).chain([fivetran]).unique();
    lines.extend(schemas.map(|schema| dialect.schema(&dialect.quoted(schema))));
    lines.extend(tables.iter().map(|table| dialect.table(&name_of(table), table)));
    for (name, imported, computed) in unions(tables) {
        let query = format!("\n{}\nUNION ALL\n{}", select(computed, imported), select(computed, computed));
        lines.push(dialect.view(&named(fivetran, name), &query));
    }
    lines.extend(find(tables, "connector").map(|it| dialect.view(&named(fivetran, "connection"), &select(it, it))));
    if let (Some(events), Some(places)) = (find(tables, schema::TABLE), find(tables, "connection_places")) {
        lines.push(dialect.view(&named(fivetran, "log"), &log(dialect, &name_of(events), &name_of(places))));
    }
    lines
}

/// What `catalog/views/log.sql` gives, in the functions that every engine has.
fn log(dialect: &dyn Dialect, events: &str, places: &str) -> String {
    let extra = |key| dialect.json_text("e.extra", key);
    let keys = ["id", "_fivetran_synced", "connection_id", "connector_id", "event", "transformation_id"];
    let [id, synced, connection, connector, event, transformation] = keys.map(extra);
    let [destination_group, group] = ["destination_group_id", "group_id"].map(extra);
    let unquoted = dialect.json_text(r#"'{"text":' || e.attributes || '}'"#, "text");
    let has_zone = "synced LIKE '%Z' OR synced LIKE '%UTC' OR synced LIKE '%+%' OR synced LIKE '%:%-%'";
    let synced_at =
        dialect.in_view(&dialect.instant(&format!("CASE WHEN {has_zone} THEN synced ELSE synced || 'Z' END")));
    let occurred_at = dialect.in_view("e.occurred_at");
    format!(
        r#"
SELECT id, time_stamp, {synced_at} AS _fivetran_synced,
  connection_id, connector_id, event, message_data, message_event, transformation_id, sync_id, destination_id
FROM (
  SELECT {id} AS id, {occurred_at} AS time_stamp, {synced} AS synced,
    CASE WHEN e.resource_type = 'sync' THEN e.resource_id ELSE {connection} END AS connection_id,
    coalesce({connector}, {connection}, CASE WHEN e.resource_type = 'sync' THEN e.resource_id END) AS connector_id,
    CASE WHEN {event} IS NOT NULL OR e.extra LIKE '%"event":null%' THEN {event}
      WHEN e.severity = 'critical' THEN 'SEVERE' ELSE upper(e.severity) END AS event,
    CASE WHEN e.attributes LIKE '"%' THEN {unquoted} ELSE e.attributes END AS message_data,
    e.source_event AS message_event, {transformation} AS transformation_id, e.run_id AS sync_id,
    coalesce(e.destination_id, {destination_group}, {group},
      CASE WHEN e.resource_type = 'sync' THEN p.destination_id END) AS destination_id
  FROM {events} AS e LEFT JOIN {places} AS p ON e.resource_id = p.connection_id
  WHERE e.source = 'fivetran'
) AS log_rows"#
    )
}
