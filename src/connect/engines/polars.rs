//! Polars: Python that makes a lazy frame for each table.

use runlog_core::event::schema;
use runlog_core::json::quote;

use crate::connect::location::Location;
use crate::connect::tables::{Stored, find, unions};

/// What `catalog/views/log.sql` gives.
const LOG: &str = r#"

def _extra(key):
    return pl.col("extra").str.json_path_match(f"$.{key}")


_sync = pl.when(pl.col("resource_type") == "sync").then(pl.col("resource_id"))
_synced = _extra("_fivetran_synced").str.replace("T(\\d)", " $1").str.replace(" ?(Z|UTC)$", "")
_places = connection_places.select("connection_id", place="destination_id")
log = events.filter(pl.col("source") == "fivetran").with_columns(sync=_sync)
log = log.join(_places, left_on="sync", right_on="connection_id", how="left").select(
    id=_extra("id"),
    time_stamp="occurred_at",
    _fivetran_synced=pl.coalesce(
        _synced.str.to_datetime(f"%F %T%.f{zone}", time_unit="us", time_zone="UTC", strict=False) for zone in ("", "%#z")
    ),
    connection_id=pl.coalesce("sync", _extra("connection_id")),
    connector_id=pl.coalesce(_extra("connector_id"), _extra("connection_id"), "sync"),
    event=pl.when(_extra("event").is_not_null() | pl.col("extra").str.contains('"event":null'))
    .then(_extra("event"))
    .otherwise(pl.col("severity").replace("critical", "severe").str.to_uppercase()),
    message_data=pl.when(pl.col("attributes").str.starts_with('"'))
    .then(pl.col("attributes").str.json_path_match("$"))
    .otherwise("attributes"),
    message_event="source_event",
    transformation_id=_extra("transformation_id"),
    sync_id="run_id",
    destination_id=pl.coalesce("destination_id", _extra("destination_group_id"), _extra("group_id"), "place"),
)"#;

pub(in crate::connect) fn script(location: &Location, tables: &[Stored], reads_files: bool) -> Vec<String> {
    let at = |path: String| quote(&format!("{}/{path}", location.path_or_url()));
    let mut lines = vec!["import polars as pl\n".to_owned()];
    for table in tables {
        let frame = match table.partition() {
            _ if !reads_files => format!("pl.scan_delta({})", at(table.delta())),
            Some(date) => {
                format!(
                    "pl.scan_parquet({}, hive_partitioning=True, hive_schema={{\"{date}\": pl.Date}})",
                    at(table.glob())
                )
            }
            None => format!("pl.scan_parquet({})", at(table.glob())),
        };
        lines.push(format!("{} = {frame}", if table.name == schema::TABLE { "events" } else { &table.name }));
    }
    for (name, imported, computed) in unions(tables) {
        lines.push(format!("{name} = pl.concat([{}.drop(\"extra\"), {}])", imported.name, computed.name));
    }
    lines.extend(find(tables, "connector").map(|_| "connection = connector".to_owned()));
    lines.extend(find(tables, "connection_places").map(|_| LOG.to_owned()));
    lines
}
