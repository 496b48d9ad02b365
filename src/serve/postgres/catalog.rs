//! PostgreSQL's system catalog, as far as clients need it to list tables and columns.

use std::ops::ControlFlow;
use std::sync::Arc;

use arrow::datatypes::DataType;
use datafusion::common::ScalarValue;
use datafusion::logical_expr::{ColumnarValue, Volatility, create_udf};
use datafusion::sql::sqlparser::ast::{Expr, Ident, SelectItem, Statement, visit_expressions_mut};
use datafusion_postgres::datafusion_pg_catalog::pg_catalog::context::EmptyContextProvider;
use datafusion_postgres::datafusion_pg_catalog::setup_pg_catalog;
use datafusion_postgres::datafusion_pg_catalog::sql::PostgresCompatibilityParser;

use crate::error::{Error, Result};
use crate::query::{Session, names_in, parse_expression};

const VERSION: &str = "16.6";

/// What `SHOW` and `current_setting` say.
pub(super) const SETTINGS: &[(&str, &str)] = &[
    ("client_encoding", "UTF8"),
    ("datestyle", "ISO, YMD"),
    ("default_table_access_method", "heap"),
    ("max_identifier_length", "63"),
    ("search_path", "audit_logs"),
    ("server_encoding", "UTF8"),
    ("server_version", VERSION),
    ("standard_conforming_strings", "on"),
    ("timezone", "UTC"),
    ("transaction_isolation", "read committed"),
    ("transaction_isolation_level", "read committed"),
    ("transaction_read_only", "on"),
];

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

/// Parses a query on the catalog; `None` for any other. What DataFusion cannot run is dropped from it,
/// such as subqueries among the columns, which must never happen to a query on the data.
pub(super) fn parse(sql: &str) -> Option<Result<Vec<Statement>>> {
    names_in(sql)
        .ok()?
        .iter()
        .find(|name| name.starts_with("pg_") || ["current_user", "current_setting"].contains(&name.as_str()))?;
    let parsed = PostgresCompatibilityParser::new().parse(sql).map_err(|error| Error::query(error.to_string()));
    Some(parsed.map(|mut statements| {
        let _ = visit_expressions_mut(&mut statements, |expr| {
            if let Some(simpler) = simplified(expr).and_then(|sql| parse_expression(&sql).ok()) {
                *expr = simpler;
            }
            ControlFlow::<()>::Continue(())
        });
        statements
    }))
}

/// The same value in simpler SQL, given that no table here has options, and no column a default, identity or collation.
fn simplified(expr: &Expr) -> Option<String> {
    let nothing = || Some("CAST(NULL AS TEXT)".to_owned());
    match expr {
        Expr::Case { conditions, .. } if conditions.iter().any(|when| matches!(when.result, Expr::Subquery(_))) => {
            nothing()
        }
        Expr::CompoundIdentifier(names) if names.last()?.value == "reloptions" => nothing(),
        Expr::Like { negated, expr, pattern, escape_char: Some(escape), .. } => {
            Some(format!(r"{expr} {} LIKE replace({pattern}, {escape}, '\')", if *negated { "NOT" } else { "" }))
        }
        Expr::Function(call) => {
            let argument = call.args.to_string();
            match &*call.name.0.last()?.to_string() {
                "current_setting" => {
                    let cases: String =
                        SETTINGS.iter().map(|(name, value)| format!(" WHEN '{name}' THEN '{value}'")).collect();
                    Some(format!("CASE lower{argument}{cases} END"))
                }
                "to_regtype" => Some(format!("(SELECT max(oid) FROM pg_catalog.pg_type WHERE typname = {argument})")),
                // Only the default schema's tables can be named without their schema.
                "pg_table_is_visible" => Some(format!(
                    "{}relnamespace) IN (SELECT oid FROM pg_catalog.pg_namespace AS visible WHERE visible.nspname IN ('audit_logs', 'pg_catalog'))",
                    argument.strip_suffix("oid)")?
                )),
                _ => None,
            }
        }
        _ => None,
    }
}

/// For a query about indexes, constraints, domains or enums, of which there are none: its columns with no rows.
pub(super) fn without_rows(statement: &Statement) -> Option<String> {
    let Statement::Query(query) = statement else { return None };
    names_in(&query.to_string())
        .ok()?
        .iter()
        .find(|name| ["pg_index", "pg_constraint", "pg_enum"].contains(&name.as_str()))?;
    let columns = query.body.as_select()?.projection.iter().enumerate().map(|(position, item)| {
        let name = match item {
            SelectItem::ExprWithAlias { alias, .. } => alias.value.clone(),
            SelectItem::UnnamedExpr(Expr::CompoundIdentifier(names)) => names[names.len() - 1].value.clone(),
            _ => format!("column{position}"),
        };
        format!("CAST(NULL AS TEXT) AS {}", Ident::with_quote('"', name))
    });
    Some(format!("SELECT {} LIMIT 0", columns.collect::<Vec<_>>().join(", ")))
}
