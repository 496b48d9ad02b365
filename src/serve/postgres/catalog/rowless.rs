//! Takes out the parts of a query on the catalogue that can have no rows.
//!
//! There are no indexes, constraints or triggers here, and what clients write to describe them is the hardest to plan.

use std::collections::HashSet;
use std::ops::ControlFlow;

use datafusion::sql::sqlparser::ast::{
    Expr, FunctionArguments, GroupByExpr, Ident, JoinOperator, Query, Select, SelectItem, SetExpr, SetOperator,
    Statement, TableFactor, TableWithJoins, Visitor, VisitorMut,
};
use runlog_sql::ast::{filled, folded, function_name, query_of};
use runlog_sql::postgres::name_of_item;
use runlog_sql::walk;

const AGGREGATES: [&str; 10] =
    ["count", "max", "min", "sum", "avg", "array_agg", "string_agg", "bool_and", "bool_or", "json_agg"];

/// `is_empty` says whether the catalogue's table of a name has no rows.
pub(super) fn apply(statement: &mut Statement, is_empty: &dyn Fn(&str) -> bool) {
    let _ = walk::visit_mut(statement, &mut Rowless { is_empty, named: HashSet::new() });
}

struct Rowless<'a> {
    is_empty: &'a dyn Fn(&str) -> bool,
    /// The `WITH` queries that have no rows.
    named: HashSet<String>,
}

/// Whether it makes one row of all its rows, and so has one even if there are none.
pub(super) fn is_aggregate(select: &Select) -> bool {
    let has_aggregate = walk::visit(&select.projection, &mut Aggregates { depth: 0 }).is_break();
    has_aggregate && matches!(&select.group_by, GroupByExpr::Expressions(keys, _) if keys.is_empty())
}

/// Stops at an aggregate that is not within a subquery.
struct Aggregates {
    depth: usize,
}

impl Visitor for Aggregates {
    type Break = ();

    fn pre_visit_query(&mut self, _: &Query) -> ControlFlow<()> {
        self.depth += 1;
        ControlFlow::Continue(())
    }

    fn post_visit_query(&mut self, _: &Query) -> ControlFlow<()> {
        self.depth -= 1;
        ControlFlow::Continue(())
    }

    fn pre_visit_expr(&mut self, expr: &Expr) -> ControlFlow<()> {
        match expr {
            Expr::Function(call)
                if self.depth == 0 && call.over.is_none() && AGGREGATES.contains(&function_name(call).as_str()) =>
            {
                ControlFlow::Break(())
            }
            _ => ControlFlow::Continue(()),
        }
    }
}

impl Rowless<'_> {
    fn query(&self, body: &SetExpr) -> bool {
        match body {
            SetExpr::Select(select) => self.source(select) && !is_aggregate(select),
            SetExpr::Query(query) => self.query(&query.body),
            SetExpr::SetOperation { left, op: SetOperator::Union, right, .. } => self.query(left) && self.query(right),
            SetExpr::SetOperation { left, .. } => self.query(left),
            _ => false,
        }
    }

    fn source(&self, select: &Select) -> bool {
        select.from.iter().any(|joined| self.joined(joined))
            || select.selection.as_ref().is_some_and(|test| test.to_string() == "false")
    }

    fn joined(&self, joined: &TableWithJoins) -> bool {
        joined.joins.iter().fold(self.table(&joined.relation), |left, join| match join.join_operator {
            JoinOperator::Join(_) | JoinOperator::Inner(_) | JoinOperator::CrossJoin(_) => {
                left || self.table(&join.relation)
            }
            JoinOperator::Left(_) | JoinOperator::LeftOuter(_) => left,
            _ => false,
        })
    }

    fn table(&self, table: &TableFactor) -> bool {
        match table {
            TableFactor::Table { name, args: None, .. } => {
                let own = name.0.last().and_then(|part| part.as_ident()).map(folded).unwrap_or_default();
                if name.0.len() == 1 { self.named.contains(&own) } else { (self.is_empty)(&own) }
            }
            TableFactor::Derived { subquery, .. } => self.query(&subquery.body),
            TableFactor::NestedJoin { table_with_joins, .. } => self.joined(table_with_joins),
            // Nothing has options.
            TableFactor::UNNEST { .. } | TableFactor::Table { .. } => {
                let is_options = |expr: &Expr| {
                    matches!(expr, Expr::Identifier(_) | Expr::CompoundIdentifier(_))
                        && expr.to_string().ends_with("options")
                };
                walk::expressions(table, |expr| {
                    if is_options(expr) { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
                })
                .is_break()
            }
            _ => false,
        }
    }

    /// Leaves each select that has no rows with nothing but the names of its columns.
    fn hollow(&self, body: &mut SetExpr) {
        match body {
            SetExpr::SetOperation { left, right, .. } => [left, right].into_iter().for_each(|side| self.hollow(side)),
            SetExpr::Select(select) if self.source(select) && !is_aggregate(select) => {
                let Some(names) = select.projection.iter().map(name_of_item).collect::<Option<Vec<_>>>() else {
                    return;
                };
                let null =
                    |name| SelectItem::ExprWithAlias { expr: filled("NULL", []), alias: Ident::with_quote('"', name) };
                *body = *query_of("SELECT 1 WHERE false").body;
                if let SetExpr::Select(select) = body {
                    select.projection = names.into_iter().map(null).collect();
                }
            }
            _ => {}
        }
    }
}

impl VisitorMut for Rowless<'_> {
    type Break = ();

    fn pre_visit_query(&mut self, query: &mut Query) -> ControlFlow<()> {
        for named in query.with.iter().flat_map(|with| &with.cte_tables) {
            if self.query(&named.query.body) {
                self.named.insert(folded(&named.alias.name));
            }
        }
        if self.query(&query.body) {
            query.order_by = None;
        }
        self.hollow(&mut query.body);
        ControlFlow::Continue(())
    }

    fn pre_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<()> {
        let value = match &*expr {
            Expr::Exists { subquery, negated } | Expr::InSubquery { subquery, negated, .. }
                if self.query(&subquery.body) =>
            {
                if *negated {
                    "true"
                } else {
                    "false"
                }
            }
            Expr::Subquery(query) => match query.body.as_select() {
                Some(select) if !self.source(select) => return ControlFlow::Continue(()),
                Some(select)
                    if select.projection.iter().all(|item| item.to_string().to_lowercase().starts_with("count(")) =>
                {
                    "CAST(0 AS BIGINT)"
                }
                _ if query.body.as_select().is_some() || self.query(&query.body) => "NULL",
                _ => return ControlFlow::Continue(()),
            },
            Expr::Function(call) if matches!(&call.args, FunctionArguments::Subquery(query) if self.query(&query.body)) => {
                "CAST('{}' AS TEXT[])"
            }
            _ => return ControlFlow::Continue(()),
        };
        *expr = filled(value, []);
        ControlFlow::Continue(())
    }
}
