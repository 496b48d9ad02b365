//! Which answers are stored for other engines, and what each is worked out from.

use std::sync::Arc;

use arrow::datatypes::{DataType, Field, Schema};
use runlog_core::account::TABLES;
use runlog_core::event::schema::timestamp;
use runlog_core::table::Table;
use runlog_runs::SummaryTable;

use crate::catalog::{AUDIT_LOGS, Catalog};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Inputs {
    Summaries(SummaryTable),
    /// The recorded keys, the imported usage and the rate card.
    Usage,
    Connections,
}

/// The stored copy of the table or view that has the same name in SQL.
pub(crate) struct Answer {
    pub schema: String,
    pub table: Table,
    pub(super) inputs: Inputs,
}

const TABLE_MONTH: [&str; 5] = ["measured_month", "destination_id", "connector_name", "schema_name", "table_name"];
const CONNECTION: [&str; 7] = [
    "destination_id",
    "connector_id",
    "connection_id",
    "connector_name",
    "connection_name",
    "schema_name",
    "table_name",
];

/// The columns are part of the storage format. Every answer has one type for each name.
fn column(name: &str) -> Field {
    let kind = match name {
        "paid_mar" | "free_mar" | "total_mar" | "incremental_rows" | "monthly_active_rows" => DataType::Int64,
        "amount" | "credits_consumed" => DataType::Decimal128(28, 6),
        "cost" => DataType::Decimal128(28, 2),
        "measured_date" => DataType::Date32,
        "measured_at" | "updated_at" | "_fivetran_synced" => timestamp(),
        _ => DataType::Utf8,
    };
    Field::new(name, kind, true)
}

pub(crate) fn all(catalog: &Catalog) -> Vec<Answer> {
    let fivetran = catalog.fivetran_schema();
    let of_summaries = |table: SummaryTable| Answer {
        schema: AUDIT_LOGS.to_owned(),
        table: table.table(catalog.runs()),
        inputs: Inputs::Summaries(table),
    };
    let of_usage = |schema: &str, name, columns: &[&[&str]]| {
        let columns = Schema::new(columns.concat().into_iter().map(column).collect::<Vec<_>>());
        Answer {
            schema: schema.to_owned(),
            table: catalog.events().derived(name, Arc::new(columns)),
            inputs: Inputs::Usage,
        }
    };
    let increments = ["measured_date", "free_type", "sync_type", "incremental_rows", "updated_at"];
    let (month, synced) = (&["destination_id", "measured_month"], &["_fivetran_synced"]);
    let mut answers = Vec::from(SummaryTable::STORED.map(of_summaries));
    answers.extend([
        of_usage(AUDIT_LOGS, "usage_monthly", &[&TABLE_MONTH, &["paid_mar", "free_mar", "total_mar"]]),
        of_usage(AUDIT_LOGS, "cost_by_table", &[&TABLE_MONTH, &["paid_mar", "free_mar", "cost"]]),
        of_usage(fivetran, "computed_incremental_mar", &[&CONNECTION, &increments, synced]),
        of_usage(
            fivetran,
            "computed_active_volume",
            &[&["id"], &CONNECTION, &["measured_at", "monthly_active_rows"], synced],
        ),
        of_usage(fivetran, "computed_usage_cost", &[month, &["amount"], synced]),
        of_usage(fivetran, "computed_credits_used", &[month, &["credits_consumed"], synced]),
        Answer {
            schema: fivetran.to_owned(),
            table: catalog.account().connection_places().table().clone(),
            inputs: Inputs::Connections,
        },
    ]);
    answers
}

/// The stored tables that usage is worked out from.
pub(super) fn usage_inputs(catalog: &Catalog) -> Vec<&Table> {
    let imported = TABLES.iter().filter(|spec| spec.also_computed).map(|spec| catalog.account().table(spec));
    imported.chain([catalog.account().active_keys()]).collect()
}
