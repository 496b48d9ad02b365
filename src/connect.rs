//! What other engines need to read a store. No statement holds a credential.

use runlog_core::account::TABLES;
use runlog_core::error::{Error, Result};
use runlog_core::event::schema;
use runlog_core::json::quote;
use runlog_core::table::Table;
use runlog_sql::literal;

use crate::catalog::{AUDIT_LOGS, Catalog};

#[derive(Debug, Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub(crate) enum Engine {
    Trino,
    Spark,
    Duckdb,
    Athena,
    Polars,
}

/// A table's SQL names and its two locations.
struct Located {
    schema: String,
    name: String,
    partition: Option<&'static str>,
    delta: String,
    /// `None` if the store does not publish.
    published: Option<String>,
}

pub(crate) async fn statements(catalog: &Catalog, engine: Engine) -> Result<String> {
    catalog.events().existing().await?;
    let mut tables = Vec::new();
    let mut in_use = catalog.tables_in_use().await?;
    let has_runs = catalog.runs().refresh_if_possible().await?;
    if has_runs {
        in_use.splice(1..1, catalog.runs().tables());
    }
    for table in in_use {
        tables.extend(locate(catalog, &table).await?);
    }
    let mut schemas: Vec<&str> = tables.iter().map(|table| table.schema.as_str()).collect();
    schemas.dedup();
    let mut lines = vec![preamble(engine, catalog.events().store().location())?];
    if engine != Engine::Polars {
        lines.extend(schemas.iter().map(|schema| format!("CREATE SCHEMA IF NOT EXISTS {schema};")));
    }
    lines.extend(tables.iter().map(|table| declaration(engine, table)));
    if !has_runs {
        let comment = if engine == Engine::Polars { "#" } else { "--" };
        lines.push(format!(
            "{comment} To get runs and resource_health, run `runlog maintain` with write access, and then this again."
        ));
    }
    Ok(lines.join("\n"))
}

async fn locate(catalog: &Catalog, table: &Table) -> Result<Option<Located>> {
    let (definition, layout) = (table.definition(), table.layout());
    let schema = match TABLES.iter().find(|spec| spec.name == definition.name) {
        Some(spec) if !spec.is_importable() => return Ok(None),
        Some(_) => catalog.fivetran_schema().to_owned(),
        None => AUDIT_LOGS.to_owned(),
    };
    Ok(Some(Located {
        schema,
        name: definition.name.to_owned(),
        partition: definition.partition,
        delta: format!("{}/{}", catalog.events().store().location(), layout.delta_root()),
        published: table
            .latest()
            .await?
            .publishes()
            .then(|| format!("{}/{}", catalog.events().store().location(), layout.published_root())),
    }))
}

fn preamble(engine: Engine, location: &str) -> Result<String> {
    let is_s3 = location.starts_with("s3");
    Ok(match engine {
        Engine::Trino => {
            "-- Run these in a delta_lake catalog that has delta.register-table-procedure.enabled=true.".to_owned()
        }
        Engine::Spark => "-- Spark SQL.\nSET TIME ZONE 'UTC';".to_owned(),
        Engine::Duckdb if is_s3 => {
            "CREATE SECRET IF NOT EXISTS runlog (TYPE s3, PROVIDER credential_chain);\nSET TimeZone = 'UTC';".to_owned()
        }
        Engine::Duckdb => "SET TimeZone = 'UTC';".to_owned(),
        Engine::Athena if is_s3 => "-- Athena engine version 3. Run the statements one at a time.".to_owned(),
        Engine::Athena => return Err(Error::settings("Athena reads only from S3, and this store is not there")),
        Engine::Polars => "import polars as pl\n".to_owned(),
    })
}

fn declaration(engine: Engine, table: &Located) -> String {
    let Located { schema, name, delta, .. } = table;
    let glob = table
        .published
        .as_ref()
        .map(|root| format!("{root}/{}*.parquet", if table.partition.is_some() { "*/" } else { "" }));
    let url =
        |location: &str| if location.contains("://") { location.to_owned() } else { format!("file://{location}") };
    // Spark escapes with backslashes, and reaches S3 through Hadoop.
    let hadoop = |location: &str| url(location).replacen("s3://", "s3a://", 1);
    let spark = |location: &str| format!("'{}'", hadoop(location).replace('\\', "\\\\").replace('\'', "\\'"));
    match (engine, &table.published, glob) {
        (Engine::Trino, ..) => format!("CALL system.register_table('{schema}', '{name}', {});", literal(&url(delta))),
        (Engine::Athena, ..) => format!(
            "CREATE EXTERNAL TABLE {schema}.`{name}` LOCATION {} TBLPROPERTIES ('table_type' = 'DELTA');",
            literal(delta)
        ),
        // A view over the path finds new days by itself, where a partitioned table would need repairing.
        (Engine::Spark, Some(root), _) => {
            format!(
                "CREATE OR REPLACE VIEW {schema}.`{name}` AS SELECT * FROM parquet.`{}`;",
                hadoop(root).replace('`', "``")
            )
        }
        (Engine::Spark, None, _) => {
            format!("CREATE TABLE IF NOT EXISTS {schema}.`{name}` USING delta LOCATION {};", spark(delta))
        }
        (Engine::Duckdb, _, Some(glob)) => {
            let partitions = if let Some(partition) = table.partition {
                format!(", hive_partitioning = true, hive_types = {{'{partition}': DATE}}")
            } else {
                String::new()
            };
            format!(
                "CREATE OR REPLACE VIEW {schema}.\"{name}\" AS SELECT * FROM read_parquet({}{partitions});",
                literal(&glob)
            )
        }
        (Engine::Duckdb, _, None) => {
            format!("CREATE OR REPLACE VIEW {schema}.\"{name}\" AS SELECT * FROM delta_scan({});", literal(delta))
        }
        (Engine::Polars, _, glob) => {
            let variable = if name == schema::TABLE { "events" } else { name };
            let hive = table
                .partition
                .map(|column| format!(", hive_partitioning=True, hive_schema={{{}: pl.Date}}", quote(column)))
                .unwrap_or_default();
            glob.map_or_else(
                || format!("{variable} = pl.scan_delta({})", quote(delta)),
                |glob| format!("{variable} = pl.scan_parquet({}{hive})", quote(&glob)),
            )
        }
    }
}
