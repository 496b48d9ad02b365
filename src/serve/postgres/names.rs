//! The names that PostgreSQL gives to output columns that have none.

use datafusion::sql::sqlparser::ast::{
    AccessExpr, ArrayElemTypeDef, DataType, Expr, Ident, Select, SelectItem, TimezoneInfo, TrimWhereField,
};

use crate::query::ast::take;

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

pub(super) fn folded(name: &Ident) -> String {
    if name.quote_style.is_some() { name.value.clone() } else { name.value.to_lowercase() }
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
