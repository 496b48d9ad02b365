//! Makes the catalogue's tables: those of `tables.sql`, and PostgreSQL's others with no rows.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::compute::concat_batches;
use arrow::datatypes::{DataType, Field, Schema};
use arrow::json::ReaderBuilder;
use arrow::json::reader::infer_json_schema_from_iterator;
use datafusion::catalog::{CatalogProviderList, MemoryCatalogProviderList, SchemaProvider};
use datafusion::datasource::TableType;
use datafusion::prelude::{SessionConfig, SessionContext};
use datafusion_pg_catalog::pg_catalog::context::EmptyContextProvider;
use datafusion_pg_catalog::pg_catalog::format_type::create_format_type_udf;
use datafusion_pg_catalog::pg_catalog::{PgCatalogSchemaProvider, PgCatalogStaticTables};
use runlog_core::error::Result;
use runlog_sql::postgres::PgType;
use runlog_sql::{Session, SqlError};
use serde_json::{Value, json};

use super::super::types::wire_type;

/// PostgreSQL keeps the ids below this for its own objects.
const FIRST_OID: i64 = 16_384;

#[derive(Debug)]
pub(super) struct Relation {
    pub oid: i64,
    pub schema: String,
    pub name: String,
    /// Of the relation, and then of each column.
    pub descriptions: Vec<Option<String>>,
}

pub(super) struct Tables {
    pub relations: Vec<Relation>,
    pub tables: BTreeMap<String, RecordBatch>,
}

#[derive(serde::Deserialize)]
struct Descriptions {
    tables: BTreeMap<String, String>,
    /// By `TABLE.COLUMN`, or else by the column's name alone.
    columns: BTreeMap<String, String>,
}

pub(super) async fn make(session: &Session) -> Result<Tables, SqlError> {
    let context = SessionContext::new_with_config(SessionConfig::new().with_target_partitions(1));
    context.register_udf(create_format_type_udf());
    let relations = register_ours(session, &context).await?;

    let statics = Arc::new(PgCatalogStaticTables::try_new()?);
    context.register_table("keywords", statics.pg_get_keywords.try_into_memtable()?)?;
    let no_tables: Arc<dyn CatalogProviderList> = Arc::new(MemoryCatalogProviderList::new());
    let stock = Arc::new(PgCatalogSchemaProvider::try_new(no_tables, statics, EmptyContextProvider)?);
    let mut tables = BTreeMap::new();
    for name in stock.table_names().into_iter().filter(|name| name != super::SETTINGS) {
        if let Some(table) = stock.table(&name).await? {
            tables.insert(name, RecordBatch::new_empty(plain(&table.schema())));
        }
    }
    if let Some(catalog) = context.catalog("datafusion") {
        catalog.register_schema("stock", stock)?;
    }
    for definition in include_str!("tables.sql").split("\n-- table ").skip(1) {
        let (name, sql) = definition.split_once('\n').expect("each has a name and a query");
        let rows = context.sql(sql).await?;
        let schema = plain(rows.schema().as_arrow());
        let rows = concat_batches(&schema, &rows.collect().await?)?;
        tables.insert(name.to_owned(), rows);
    }
    Ok(Tables { relations, tables })
}

fn plain(schema: &Schema) -> Arc<Schema> {
    let fields = schema.fields().iter().map(|field| Field::new(field.name(), field.data_type().clone(), true));
    Arc::new(Schema::new(fields.collect::<Vec<_>>()))
}

/// Registers `schemas`, `relations` and `columns`, which `tables.sql` reads.
async fn register_ours(session: &Session, context: &SessionContext) -> Result<Vec<Relation>, SqlError> {
    let described: Descriptions =
        toml::from_str(include_str!("descriptions.toml")).expect("the descriptions are valid");
    let database =
        session.context().catalog(super::DATABASE).ok_or_else(|| SqlError::query("the session has no catalogue"))?;
    let (mut schema_rows, mut relation_rows, mut column_rows, mut relations) =
        (Vec::new(), Vec::new(), Vec::new(), Vec::new());
    let mut oids = FIRST_OID..;
    for schema in itertools::sorted(database.schema_names()) {
        let (Some(provider), Some(schema_oid)) = (database.schema(&schema), oids.next()) else { continue };
        schema_rows.push(json!({"oid": schema_oid, "name": schema}));
        for (name, oid) in itertools::sorted(provider.table_names()).zip(&mut oids) {
            let Some(table) = provider.table(&name).await? else { continue };
            let mut descriptions = vec![described.tables.get(&name).cloned()];
            for (field, position) in table.schema().fields().iter().zip(1..) {
                let description =
                    described.columns.get(&format!("{name}.{}", field.name())).or(described.columns.get(field.name()));
                descriptions.push(description.cloned());
                let (digits, decimals) = if let DataType::Decimal128(digits, decimals) = field.data_type() {
                    (i32::from(*digits), i32::from(*decimals))
                } else {
                    (0, 0)
                };
                column_rows.push(json!({
                    "relation": oid, "position": position, "name": field.name(), "required": !field.is_nullable(),
                    "type": wire_type(field.data_type(), PgType::of(field.data_type())).oid(), "description": description,
                    "digits": digits, "decimals": decimals, "modifier": if digits == 0 { -1 } else { (digits << 16) + decimals + 4 },
                }));
            }
            let is_view = provider.table_type(&name).await? == Some(TableType::View);
            relation_rows.push(json!({
                "oid": oid, "schema_oid": schema_oid, "schema": schema, "name": name, "is_view": is_view,
                "columns": descriptions.len() - 1, "description": descriptions[0],
            }));
            relations.push(Relation { oid, schema: schema.clone(), name, descriptions });
        }
    }
    for (name, rows) in [("schemas", schema_rows), ("relations", relation_rows), ("columns", column_rows)] {
        context.register_batch(name, batch_of(&rows)?)?;
    }
    Ok(relations)
}

fn batch_of(rows: &[Value]) -> Result<RecordBatch> {
    let schema = Arc::new(infer_json_schema_from_iterator(rows.iter().map(Ok))?);
    let mut decoder = ReaderBuilder::new(schema.clone()).with_batch_size(rows.len()).build_decoder()?;
    decoder.serialize(rows)?;
    Ok(decoder.flush()?.unwrap_or_else(|| RecordBatch::new_empty(schema)))
}
