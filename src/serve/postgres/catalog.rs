//! PostgreSQL's system catalog, as far as clients need it to list tables and columns.

use std::sync::Arc;

use arrow::datatypes::DataType;
use datafusion::common::ScalarValue;
use datafusion::logical_expr::{ColumnarValue, Volatility, create_udf};
use datafusion::sql::sqlparser::ast::Statement;
use datafusion_postgres::datafusion_pg_catalog::pg_catalog::context::EmptyContextProvider;
use datafusion_postgres::datafusion_pg_catalog::setup_pg_catalog;
use datafusion_postgres::datafusion_pg_catalog::sql::PostgresCompatibilityParser;

use crate::error::{Error, Result};
use crate::query::Session;

pub(super) const VERSION: &str = "16.6";

pub(super) fn installed(session: Session) -> Result<Session> {
    let context = session.context();
    setup_pg_catalog(context, "runlog", EmptyContextProvider).map_err(|error| Error::from(*error))?;
    let version = format!("PostgreSQL {VERSION} (runlog {})", env!("CARGO_PKG_VERSION"));
    for (name, value) in [("version", version), ("current_schema", "audit_logs".to_owned())] {
        let constant = move |_: &[ColumnarValue]| Ok(ColumnarValue::Scalar(ScalarValue::from(value.as_str())));
        context.register_udf(create_udf(name, Vec::new(), DataType::Utf8, Volatility::Stable, Arc::new(constant)));
    }
    Ok(session)
}

/// Parses a query on the catalog; `None` for any other. The compatibility parser drops what DataFusion
/// cannot run, such as subqueries among the columns, which must never happen to a query on the data.
pub(super) fn parse(sql: &str) -> Option<Result<Vec<Statement>>> {
    match crate::query::names_in(sql) {
        Ok(names) if names.iter().any(|name| name.starts_with("pg_") || name == "current_user") => {
            Some(PostgresCompatibilityParser::new().parse(sql).map_err(|error| Error::query(error.to_string())))
        }
        _ => None,
    }
}
