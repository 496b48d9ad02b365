//! The names that PostgreSQL gives to output columns that have none.

use std::collections::HashSet;
use std::ops::ControlFlow;

use datafusion::sql::sqlparser::ast::{
    AccessExpr, ArrayElemTypeDef, DataType, Distinct, Expr, Ident, OrderByKind, Query, Select, SelectItem, SetExpr,
    TableAlias, TableAliasColumnDef, TimezoneInfo, TrimWhereField,
};
use itertools::Itertools;

use crate::query::ast::{filled, folded, take};
use crate::query::walk;

pub(super) fn name_columns(select: &mut Select) {
    for item in &mut select.projection {
        match item {
            SelectItem::UnnamedExpr(Expr::Identifier(name)) if name.value != "current_schema" => {}
            SelectItem::UnnamedExpr(Expr::CompoundIdentifier(_)) => {}
            SelectItem::UnnamedExpr(expr) => {
                let alias = Ident::with_quote('"', name_of(expr));
                *item = SelectItem::ExprWithAlias { expr: take(expr), alias };
            }
            _ => {}
        }
    }
}

/// Numbers each output column that has the name of an input, as in `sum(n) AS n`. In `HAVING` and within an expression of
/// `ORDER BY`, PostgreSQL takes such a name for the input, and DataFusion for the output. `alias` is given the true names.
pub(super) fn unshadow(query: &mut Query, alias: Option<&mut TableAlias>) {
    let SetExpr::Select(select) = &mut *query.body else { return };
    let Some(names) = select.projection.iter().map(name_of_item).collect::<Option<Vec<_>>>() else { return };
    if (select.having.is_none() && query.order_by.is_none()) || matches!(select.distinct, Some(Distinct::On(_))) {
        return;
    }
    let mut inputs = HashSet::new();
    let _ = walk::expressions(&select.projection, |expr| {
        if matches!(expr, Expr::Identifier(_) | Expr::CompoundIdentifier(_)) {
            inputs.extend(own_name(expr));
        }
        ControlFlow::<()>::Continue(())
    });
    let mut keys = match query.order_by.as_mut().map(|order| &mut order.kind) {
        Some(OrderByKind::Expressions(keys)) => keys.iter_mut().map(|key| &mut key.expr).collect(),
        _ => Vec::new(),
    };
    for ((item, name), position) in select.projection.iter_mut().zip(&names).zip(1..) {
        if let (SelectItem::ExprWithAlias { alias, .. }, true) = (item, inputs.contains(name)) {
            *alias = Ident::with_quote('"', format!("{name}:{position}"));
            for key in keys.iter_mut().filter(|key| matches!(key, Expr::Identifier(bare) if folded(bare) == *name)) {
                **key = filled(&position.to_string(), []);
            }
        }
    }
    if let Some(alias) = alias.filter(|alias| alias.columns.is_empty() && names.iter().all_unique()) {
        let column = |name| TableAliasColumnDef { name: Ident::with_quote('"', name), data_type: None };
        alias.columns = names.into_iter().map(column).collect();
    }
}

/// `None` for a wildcard.
pub(super) fn name_of_item(item: &SelectItem) -> Option<String> {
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
