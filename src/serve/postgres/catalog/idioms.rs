//! The ways in which clients ask about the catalogue that DataFusion cannot plan, put in ways that it can.

use std::ops::ControlFlow;

use datafusion::sql::sqlparser::ast::{
    BinaryOperator, DataType, Expr, Query, Select, SelectItem, SetExpr, Statement, VisitorMut,
};
use runlog_sql::ast::{call, filled, folded, function_name, query_of, string, take, text};
use runlog_sql::postgres::name_columns;
use runlog_sql::walk;

use super::rowless::is_aggregate;

/// These hold the name of a function, and are compared with its id.
const FUNCTION_COLUMNS: [&str; 4] = ["typinput", "typoutput", "typreceive", "typsend"];

/// asyncpg follows domains and composite types by recursion. There are none, so an array and its item are all that it can find.
const TYPES_AND_THEIR_ITEMS: &str = "
    SELECT t.oid, 'pg_catalog' AS ns, t.typname AS name, CAST(t.typtype AS BYTEA) AS kind, CAST(NULL AS INT) AS basetype,
           t.typelem AS elemtype, CAST(t.typdelim AS BYTEA) AS elemdelim, CAST(NULL AS INT) AS range_subtype,
           NULL AS attrtypoids, NULL AS attrnames, CASE WHEN t.typelem = 0 THEN 1 ELSE 0 END AS depth
    FROM pg_catalog.pg_type AS t
    WHERE t.oid = ANY($1::oid[]) OR t.typarray = ANY($1::oid[])";

/// A cast to `regclass` or its like gives an object's id, which is shown, or cast to text, as its name. This also gives
/// the result PostgreSQL's headings, and finds the words that name the session's own objects.
pub(super) fn object_names(statement: &mut Statement) {
    let _ = walk::visit_mut(statement, &mut ObjectNames);
}

struct ObjectNames;

fn class_of(kind: &DataType) -> Option<String> {
    let name = kind.to_string().to_lowercase().replace('"', "");
    let name = name.strip_prefix("pg_catalog.").unwrap_or(&name);
    ["regclass", "regtype", "regproc", "regnamespace"].contains(&name).then(|| name.to_owned())
}

/// The parser takes it for a column if it has no brackets.
fn call_current_schema(expr: &mut Expr) {
    if matches!(expr, Expr::Identifier(name) if name.quote_style.is_none() && folded(name) == "current_schema") {
        *expr = call("current_schema", []);
    }
}

/// Turns a cast to a class of objects into the object's name.
fn show_name(expr: &mut Expr) {
    match expr {
        Expr::Nested(inner) => show_name(inner),
        Expr::Cast { data_type, .. } if let Some(class) = class_of(data_type) => {
            *expr = if class == "regtype" {
                filled("format_type($1, -1)", [take(expr)])
            } else {
                call("object_name", [take(expr), text(&class)])
            };
        }
        _ => {}
    }
}

impl VisitorMut for ObjectNames {
    type Break = ();

    fn pre_visit_select(&mut self, select: &mut Select) -> ControlFlow<()> {
        select.projection.iter_mut().for_each(|item| {
            if let SelectItem::UnnamedExpr(expr) = item {
                call_current_schema(expr);
            }
        });
        name_columns(select);
        for item in &mut select.projection {
            if let SelectItem::ExprWithAlias { expr, .. } = item {
                show_name(expr);
            }
        }
        ControlFlow::Continue(())
    }

    fn pre_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<()> {
        call_current_schema(expr);
        if let Expr::Function(function) = expr {
            match function_name(function).as_str() {
                "user" | "current_user" | "session_user" | "current_role" => *expr = call("session_user", []),
                "current_catalog" => *expr = call("current_database", []),
                _ => {}
            }
        }
        if let Expr::Cast { expr: value, data_type, .. } = expr {
            match class_of(data_type) {
                Some(class) => *expr = call("object_id", [take(value), text(&class)]),
                None if ["text", "varchar", "name"]
                    .iter()
                    .any(|name| data_type.to_string().to_lowercase().ends_with(name)) =>
                {
                    show_name(value)
                }
                None => {}
            }
        }
        ControlFlow::Continue(())
    }
}

/// Only for a query that reads nothing but the catalogue.
pub(super) fn apply(statement: &mut Statement, search_path: &[String]) {
    let _ = walk::visit_mut(statement, &mut Idioms { search_path });
}

struct Idioms<'a> {
    search_path: &'a [String],
}

fn is_function_column(expr: &Expr) -> bool {
    let name = match expr {
        Expr::Identifier(name) => Some(name),
        Expr::CompoundIdentifier(names) => names.last(),
        _ => None,
    };
    name.is_some_and(|name| FUNCTION_COLUMNS.contains(&folded(name).as_str()))
}

impl VisitorMut for Idioms<'_> {
    type Break = ();

    fn pre_visit_query(&mut self, query: &mut Query) -> ControlFlow<()> {
        if let Some(with) = &mut query.with
            && let [named] = &mut with.cte_tables[..]
            && named.alias.name.value == "typeinfo_tree"
        {
            (*named.query, with.recursive) = (query_of(TYPES_AND_THEIR_ITEMS), false);
        }
        ControlFlow::Continue(())
    }

    fn pre_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<()> {
        match expr {
            Expr::BinaryOp { left, op: BinaryOperator::Eq | BinaryOperator::NotEq, right } => {
                for (column, other) in [(0, 1), (1, 0)] {
                    let sides = [&mut **left, &mut **right];
                    if is_function_column(sides[column]) && string(sides[other]).is_none() {
                        *sides[column] = call("object_id", [take(sides[column]), text("regproc")]);
                    }
                }
            }
            // Grafana takes the search path apart.
            Expr::InSubquery { expr: schema, subquery, negated }
                if subquery.to_string().contains("string_to_array(current_setting('search_path')") =>
            {
                let list = self.search_path.iter().map(|name| text(name)).collect();
                *expr = Expr::InList { expr: Box::new(take(schema)), list, negated: *negated };
            }
            // One that refers to the outer query must be seen to have a single row, and by the catalogue's keys it has.
            Expr::Subquery(query) if query.order_by.is_none() => {
                if let SetExpr::Select(select) = &mut *query.body
                    && !select.from.is_empty()
                    && !is_aggregate(select)
                    && let [SelectItem::UnnamedExpr(value) | SelectItem::ExprWithAlias { expr: value, .. }] =
                        &mut select.projection[..]
                {
                    *value = call("max", [take(value)]);
                    query.limit_clause = None;
                }
            }
            _ => {}
        }
        ControlFlow::Continue(())
    }
}
