//! The names of output columns: PostgreSQL's names within a query, and the text as typed in the result's header.

use std::collections::HashSet;
use std::ops::ControlFlow;

use datafusion::error::Result;
use datafusion::logical_expr::{Expr as Planned, LogicalPlan, Projection};
use datafusion::sql::sqlparser::ast::{
    AccessExpr, ArrayElemTypeDef, DataType, Distinct, Expr, Ident, OrderByKind, Query, Select, SelectItem, SetExpr,
    Statement, TableAlias, TableAliasColumnDef, TableFactor, TimezoneInfo, TrimWhereField, Value, Visit, VisitMut,
    VisitorMut,
};

use crate::ast::{filled, folded, function_name, take};
use crate::walk;

fn is_column(expr: &Expr) -> bool {
    matches!(expr, Expr::Identifier(_) | Expr::CompoundIdentifier(_))
}

fn give_name(item: &mut SelectItem, name: String) {
    if let SelectItem::UnnamedExpr(expr) | SelectItem::ExprWithAlias { expr, .. } = item {
        *item = SelectItem::ExprWithAlias { expr: take(expr), alias: Ident::with_quote('"', name) };
    }
}

/// Gives PostgreSQL's names to unnamed columns. A name that is already taken gets the column's position as a suffix.
pub fn name_columns(select: &mut Select) {
    let mut taken = HashSet::new();
    for (item, position) in select.projection.iter_mut().zip(1..) {
        let Some(name) = name_of_item(item) else { continue };
        let is_free = taken.insert(name.clone());
        if matches!(item, SelectItem::UnnamedExpr(expr) if !is_column(expr)) {
            give_name(item, if is_free { name } else { format!("{name}:{position}") });
        }
    }
}

/// The `SELECT` whose columns name those of the whole.
fn first_select(body: &mut SetExpr) -> Option<&mut Select> {
    match body {
        SetExpr::Select(select) => Some(select),
        SetExpr::Query(query) => first_select(&mut query.body),
        SetExpr::SetOperation { left, .. } => first_select(left),
        _ => None,
    }
}

fn query_in(statement: &mut Statement) -> Option<&mut Query> {
    match statement {
        Statement::Query(query) => Some(query),
        Statement::Explain { statement, .. } => query_in(statement),
        _ => None,
    }
}

/// Names the columns of every query that another query reads.
pub(crate) fn name_inner_columns(node: &mut impl VisitMut) {
    let _ = walk::visit_mut(node, &mut InnerNames);
}

struct InnerNames;

impl InnerNames {
    /// Returns the names that the query's alias must give back to its columns, if any.
    fn name(query: &mut Query) -> Option<Vec<TableAliasColumnDef>> {
        name_columns(first_select(&mut query.body)?);
        let column = |name| TableAliasColumnDef { name: Ident::with_quote('"', name), data_type: None };
        Some(unshadow(query)?.into_iter().map(column).collect())
    }

    fn give_back(alias: &mut TableAlias, columns: Vec<TableAliasColumnDef>) {
        if alias.columns.is_empty() {
            alias.columns = columns;
        }
    }
}

impl VisitorMut for InnerNames {
    type Break = ();

    fn pre_visit_query(&mut self, query: &mut Query) -> ControlFlow<()> {
        for named in query.with.iter_mut().flat_map(|with| &mut with.cte_tables) {
            if let Some(columns) = Self::name(&mut named.query) {
                Self::give_back(&mut named.alias, columns);
            }
        }
        ControlFlow::Continue(())
    }

    fn pre_visit_table_factor(&mut self, table: &mut TableFactor) -> ControlFlow<()> {
        if let TableFactor::Derived { subquery, alias, .. } = table
            && let Some(columns) = Self::name(subquery)
        {
            Self::give_back(alias.get_or_insert_with(|| alias_of("subquery")), columns);
        }
        ControlFlow::Continue(())
    }

    fn pre_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<()> {
        if let Expr::Subquery(subquery) | Expr::InSubquery { subquery, .. } | Expr::Exists { subquery, .. } = expr {
            Self::name(subquery);
        }
        ControlFlow::Continue(())
    }
}

pub(super) fn alias_of(name: &str) -> TableAlias {
    TableAlias { explicit: true, name: Ident::new(name), columns: Vec::new(), at: None }
}

/// What a statement's columns are called before it is rewritten.
#[derive(Default)]
pub(crate) struct Headings {
    /// The text of each unnamed expression, as it was typed.
    typed: Vec<String>,
    /// The name of every column, if [`unshadow`] has renamed any.
    shadowing: Option<Vec<String>>,
}

impl Headings {
    pub(crate) fn of(statement: &mut Statement) -> Self {
        let is_query = matches!(statement, Statement::Query(_));
        let Some(query) = query_in(statement) else { return Self::default() };
        // `ORDER BY count` means `count(*)`, which must then have that name.
        let mut used = names_in(&query.order_by);
        let Some(select) = first_select(&mut query.body) else { return Self::default() };
        used.extend(names_in(&select.group_by));
        let is_unnamed = |item: &SelectItem| matches!(item, SelectItem::UnnamedExpr(expr) if !is_column(expr));
        let mut typed = Vec::new();
        for item in select.projection.iter_mut().filter(|item| is_unnamed(item)) {
            match name_of_item(item).and_then(|name| used.take(&name)) {
                Some(name) => give_name(item, name),
                None => typed.push(item.to_string()),
            }
        }
        Self { typed, shadowing: unshadow(query).filter(|_| is_query) }
    }

    /// Names each rewritten column after the text that was typed. That also separates two that rewrite to the same
    /// thing.
    pub(crate) fn put_typed(&self, statement: &mut Statement) {
        let Some(select) = query_in(statement).and_then(|query| first_select(&mut query.body)) else { return };
        // DataFusion's own names for subqueries and decimal constants are debug dumps.
        let stop_if_obscure = |expr: &Expr| match expr {
            Expr::Subquery(_) => ControlFlow::Break(()),
            Expr::Value(value) if matches!(&value.value, Value::Number(digits, _) if digits.contains('.')) => {
                ControlFlow::Break(())
            }
            _ => ControlFlow::Continue(()),
        };
        let is_unnamed = |item: &&mut SelectItem| matches!(item, SelectItem::UnnamedExpr(expr) if !is_column(expr));
        for (item, typed) in select.projection.iter_mut().filter(is_unnamed).zip(&self.typed) {
            if item.to_string() != *typed || walk::expressions(item, stop_if_obscure).is_break() {
                give_name(item, typed.clone());
            }
        }
    }

    /// Gives the plan's columns the names that [`unshadow`] took from them.
    pub(crate) fn restore_shadowing(self, plan: LogicalPlan) -> Result<LogicalPlan> {
        let Some(names) = self.shadowing else { return Ok(plan) };
        let restored = plan.schema().columns().into_iter().zip(names).zip(1..).map(|((column, name), position)| {
            let was_renamed = column.name == format!("{name}:{position}");
            if was_renamed { Planned::Column(column).alias(name) } else { Planned::Column(column) }
        });
        Projection::try_new(restored.collect(), plan.into()).map(LogicalPlan::Projection)
    }
}

/// The names of the columns that a part of a query uses.
pub(super) fn names_in(part: &impl Visit) -> HashSet<String> {
    let mut names = HashSet::new();
    let _ = walk::expressions(part, |expr| {
        names.extend(is_column(expr).then(|| name_of(expr)));
        ControlFlow::<()>::Continue(())
    });
    names
}

/// In `HAVING` and within an expression of `ORDER BY`, the `n` of `sum(n) AS n` means the input to PostgreSQL, and the
/// output to DataFusion 55. Next to an `unnest`, DataFusion cannot tell the two apart. This adds a number to each such
/// output's name, and returns the original names of all columns.
fn unshadow(query: &mut Query) -> Option<Vec<String>> {
    let keys: Vec<&mut Expr> = match query.order_by.as_mut().map(|order| &mut order.kind) {
        Some(OrderByKind::Expressions(keys)) => keys.iter_mut().map(|key| &mut key.expr).collect(),
        _ => Vec::new(),
    };
    let (bare, within): (Vec<_>, Vec<_>) = keys.into_iter().partition(|key| matches!(key, Expr::Identifier(_)));
    let names = unshadow_body(&mut query.body, within.iter().flat_map(|key| names_in(&**key)).collect())?;
    for key in bare {
        if let Some(index) = names.iter().position(|name| *name == name_of(key)) {
            *key = filled(&(index + 1).to_string(), []);
        }
    }
    Some(names)
}

/// `used` has the names within the expressions of its `ORDER BY`.
fn unshadow_body(body: &mut SetExpr, mut used: HashSet<String>) -> Option<Vec<String>> {
    let select = match body {
        SetExpr::Select(select) => select,
        SetExpr::Query(query) => return unshadow(query),
        SetExpr::SetOperation { left, right, .. } => {
            unshadow_body(right, HashSet::new());
            return unshadow_body(left, HashSet::new());
        }
        _ => return None,
    };
    used.extend(names_in(&select.having));
    let stop_at_unnest = |expr: &Expr| match expr {
        Expr::Function(function) if function_name(function) == "unnest" => ControlFlow::Break(()),
        _ => ControlFlow::Continue(()),
    };
    if walk::expressions(&select.projection, stop_at_unnest).is_break() {
        used.extend(names_in(&select.projection));
    }
    if used.is_empty() || matches!(select.distinct, Some(Distinct::On(_))) {
        return None;
    }
    let names = select.projection.iter().map(name_of_item).collect::<Option<Vec<_>>>()?;
    let (inputs, mut has_renamed) = (names_in(&select.projection), false);
    for ((item, name), position) in select.projection.iter_mut().zip(&names).zip(1..) {
        if matches!(item, SelectItem::ExprWithAlias { .. }) && inputs.contains(name) && used.contains(name) {
            give_name(item, format!("{name}:{position}"));
            has_renamed = true;
        }
    }
    let mut taken = HashSet::new();
    let numbered = |(name, position): (String, usize)| {
        if taken.insert(name.clone()) { name } else { format!("{name}:{position}") }
    };
    has_renamed.then(|| names.into_iter().zip(1..).map(numbered).collect())
}

/// `None` for a wildcard.
pub fn name_of_item(item: &SelectItem) -> Option<String> {
    match item {
        SelectItem::UnnamedExpr(expr) => Some(name_of(expr)),
        SelectItem::ExprWithAlias { alias, .. } => Some(folded(alias)),
        _ => None,
    }
}

fn name_of(expr: &Expr) -> String {
    own_name(expr).unwrap_or_else(|| match expr {
        Expr::Nested(inner) => name_of(inner),
        Expr::Cast { data_type, .. } => type_name(data_type),
        Expr::TypedString(typed) => type_name(&typed.data_type),
        Expr::Interval(_) => "interval".to_owned(),
        Expr::Case { .. } => "case".to_owned(),
        _ => "?column?".to_owned(),
    })
}

/// The name of a column or a function, which a cast keeps.
fn own_name(expr: &Expr) -> Option<String> {
    let word = match expr {
        Expr::Identifier(name) => return Some(folded(name)),
        Expr::CompoundIdentifier(names) => return names.last().map(folded),
        Expr::Function(call) => return call.name.0.last()?.as_ident().map(folded),
        Expr::Nested(inner) | Expr::Cast { expr: inner, .. } | Expr::Collate { expr: inner, .. } => {
            return own_name(inner);
        }
        Expr::Case { else_result, .. } => return own_name(else_result.as_ref()?),
        Expr::CompoundFieldAccess { root, access_chain } => {
            let field = |access: &AccessExpr| if let AccessExpr::Dot(field) = access { own_name(field) } else { None };
            return access_chain.iter().rev().find_map(field).or_else(|| own_name(root));
        }
        Expr::Subquery(query) => return name_of_item(query.body.as_select()?.projection.first()?),
        Expr::Trim { trim_where: Some(TrimWhereField::Leading), .. } => "ltrim",
        Expr::Trim { trim_where: Some(TrimWhereField::Trailing), .. } => "rtrim",
        Expr::Trim { .. } => "btrim",
        Expr::Substring { shorthand: true, .. } => "substr",
        Expr::Substring { .. } => "substring",
        Expr::Extract { .. } => "extract",
        Expr::AtTimeZone { .. } => "timezone",
        Expr::Position { .. } => "position",
        Expr::Overlay { .. } => "overlay",
        Expr::Ceil { .. } => "ceil",
        Expr::Floor { .. } => "floor",
        Expr::Array(_) => "array",
        Expr::Exists { negated: false, .. } => "exists",
        _ => return None,
    };
    Some(word.to_owned())
}

fn type_name(kind: &DataType) -> String {
    let name = match kind {
        DataType::Array(ArrayElemTypeDef::SquareBracket(item, _)) => return type_name(item),
        DataType::SmallInt(_) => "int2",
        DataType::Int(_) | DataType::Integer(_) => "int4",
        DataType::BigInt(_) => "int8",
        DataType::Real => "float4",
        DataType::Float(_) | DataType::DoublePrecision => "float8",
        DataType::Decimal(_) => "numeric",
        DataType::Boolean => "bool",
        DataType::CharacterVarying(_) => "varchar",
        DataType::Timestamp(_, TimezoneInfo::WithTimeZone) => "timestamptz",
        other => {
            return other
                .to_string()
                .to_lowercase()
                .rsplit('.')
                .next()
                .and_then(|name| name.split(['(', ' ']).next())
                .unwrap_or("")
                .to_owned();
        }
    };
    name.to_owned()
}
