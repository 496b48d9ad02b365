//! Set-returning functions, in `FROM` or in the select list. DataFusion's versions return one list, which we unnest.

use std::collections::HashSet;
use std::ops::ControlFlow;

use datafusion::sql::sqlparser::ast::{
    Expr, Ident, Query, Select, SelectItem, TableAlias, TableAliasColumnDef, TableFactor, Visit, VisitMut, VisitorMut,
};

use super::names::{alias_of, names_in};
use crate::ast::{call, fill, folded, function_name, plain_argument, query_of, string, take};
use crate::error::{Result, SqlError};
use crate::walk;

const SETS: [&str; 2] = ["generate_series", "json_object_keys"];

pub(crate) fn expand_sets(node: &mut (impl Visit + VisitMut)) -> Result<()> {
    let mut sets = Sets { columns: names_in(node) };
    walk::visit_mut(node, &mut sets).break_value().map_or(Ok(()), Err)
}

struct Sets {
    /// The names of the columns that the query uses.
    columns: HashSet<String>,
}

impl VisitorMut for Sets {
    type Break = SqlError;

    fn post_visit_select(&mut self, select: &mut Select) -> ControlFlow<SqlError> {
        for item in &mut select.projection {
            if let SelectItem::ExprWithAlias { expr, .. } | SelectItem::UnnamedExpr(expr) = item {
                unnest_set(expr);
            }
        }
        ControlFlow::Continue(())
    }

    fn post_visit_table_factor(&mut self, table: &mut TableFactor) -> ControlFlow<SqlError> {
        if let TableFactor::Function { lateral: true, .. } = table {
            let error = SqlError::query("LATERAL is not supported").with_hint("put the function among the columns");
            return ControlFlow::Break(error.with_state("0A000"));
        }
        if let Some(rows) = self.rows_of_function(table) {
            *table = rows;
        }
        ControlFlow::Continue(())
    }
}

fn unnest_set(expr: &mut Expr) {
    match expr {
        Expr::Function(function) if SETS.contains(&function_name(function).as_str()) => {
            *expr = call("unnest", [take(expr)]);
        }
        Expr::Cast { expr: inner, .. } | Expr::Nested(inner) => unnest_set(inner),
        _ => {}
    }
}

impl Sets {
    /// A function in `FROM` gives one column, which is named after its alias.
    fn rows_of_function(&self, table: &mut TableFactor) -> Option<TableFactor> {
        let (function, rows, alias) = match table {
            TableFactor::UNNEST { array_exprs, alias, with_ordinality: false, .. } if array_exprs.len() == 1 => {
                ("unnest".to_owned(), selecting(call("unnest", array_exprs.pop())), alias.take())
            }
            TableFactor::Table { name, args: Some(given), alias, with_ordinality: false, .. } => {
                let function = name.0.last()?.as_ident().map(folded)?;
                let given = given.args.iter_mut().map(plain_argument).collect::<Option<Vec<_>>>()?;
                let is_series = function == "generate_series";
                // DataFusion calls the column of a series of numbers `value`, and a query may use either name.
                let is_unused =
                    |alias: &TableAlias| alias.columns.is_empty() && !self.columns.contains(&folded(&alias.name));
                let is_called_value = self.columns.contains("value") && alias.as_ref().is_none_or(is_unused);
                let rows = match is_series {
                    true if is_called_value && !has_interval_step(&given) => return None,
                    true if let Some(rows) = streamed_series(&given) => rows,
                    false if !function.starts_with("json") => return None,
                    _ => selecting(call(&function, given.into_iter().map(take))),
                };
                (function, rows, alias.take())
            }
            _ => return None,
        };
        let mut alias = alias.unwrap_or_else(|| alias_of(&function));
        if alias.columns.is_empty() {
            let name = if function.contains("array_elements") { Ident::new("value") } else { alias.name.clone() };
            alias.columns.push(TableAliasColumnDef { name, data_type: None });
        }
        Some(TableFactor::Derived { lateral: false, subquery: Box::new(rows), alias: Some(alias), sample: None })
    }
}

fn selecting(mut set: Expr) -> Query {
    unnest_set(&mut set);
    fill(query_of("SELECT $1 AS item"), [set])
}

/// A series between whole numbers that are written out needs no list, and so can be of any length.
fn streamed_series(given: &[&mut Expr]) -> Option<Query> {
    let numbers = given.iter().map(|number| number.to_string().parse().ok()).collect::<Option<Vec<i64>>>()?;
    let kind = if numbers.iter().all(|number| i32::try_from(*number).is_ok()) { "INT" } else { "BIGINT" };
    let numbers = itertools::join(numbers, ", ");
    Some(query_of(&format!("SELECT CAST(value AS {kind}) AS item FROM generate_series({numbers})")))
}

/// Whether these arguments of `generate_series` are those of a series of times.
pub(super) fn has_interval_step(given: &[&mut Expr]) -> bool {
    let [_, _, step] = given else { return false };
    string(step).is_some() || step.to_string().to_lowercase().contains("interval")
}
