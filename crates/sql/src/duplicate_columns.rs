//! Renames output columns that share a name, which DataFusion 55 refuses.

use std::collections::HashSet;
use std::ops::ControlFlow;

use datafusion::sql::sqlparser::ast::{Expr, Ident, Select, SelectItem, Statement, VisitorMut};

use crate::ast::{call, take, text};
use crate::walk;

/// Adds its position to each repeated name, as in `count(*):2`. Returns whether the statement changed.
pub(crate) fn rename(statement: &mut Statement) -> bool {
    let mut renamer = Renamer { has_renamed: false };
    let _ = walk::visit_mut(statement, &mut renamer);
    renamer.has_renamed
}

struct Renamer {
    has_renamed: bool,
}

/// A cast does not change a column's name.
fn name_of(expr: &Expr) -> String {
    match expr {
        Expr::Cast { expr, .. } | Expr::Nested(expr) => name_of(expr),
        Expr::Identifier(name) => name.value.clone(),
        Expr::CompoundIdentifier(names) => names.last().map(|name| name.value.clone()).unwrap_or_default(),
        other => other.to_string(),
    }
}

impl VisitorMut for Renamer {
    type Break = ();

    /// DataFusion leaves casts out of names (apache/datafusion#4478), so `avg(x)` and `avg(x::float8)` also collide.
    fn post_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<()> {
        if let Expr::Cast { expr: value, data_type, .. } = expr
            && !matches!(**value, Expr::Value(_) | Expr::Array(_))
        {
            let label = text(&data_type.to_string());
            *expr = call("as_is", [take(expr), label]);
            self.has_renamed = true;
        }
        ControlFlow::Continue(())
    }

    fn pre_visit_select(&mut self, select: &mut Select) -> ControlFlow<()> {
        let is_wildcard =
            |item: &SelectItem| matches!(item, SelectItem::Wildcard(_) | SelectItem::QualifiedWildcard(..));
        let (has_wildcard, mut seen) = (select.projection.iter().any(is_wildcard), HashSet::new());
        for (item, number) in select.projection.iter_mut().zip(1..) {
            let (name, may_be_in_wildcard, expr) = match item {
                SelectItem::UnnamedExpr(expr) => (name_of(expr), has_wildcard, expr),
                SelectItem::ExprWithAlias { expr, alias } => {
                    (alias.value.clone(), has_wildcard && name_of(expr) == alias.value, expr)
                }
                _ => continue,
            };
            if !seen.insert(name.to_lowercase()) || may_be_in_wildcard {
                let alias = Ident::with_quote('"', format!("{name}:{number}"));
                *item = SelectItem::ExprWithAlias { expr: take(expr), alias };
                self.has_renamed = true;
            } else if let SelectItem::UnnamedExpr(expr @ Expr::Cast { .. }) = item {
                *item = SelectItem::ExprWithAlias { expr: take(expr), alias: Ident::with_quote('"', name) };
            }
        }
        ControlFlow::Continue(())
    }
}
