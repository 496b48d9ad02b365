//! The key of an outer `JOIN ... USING`. DataFusion takes it from one side, even in rows that only the other has.

use std::ops::ControlFlow;

use datafusion::sql::sqlparser::ast::{
    BinaryOperator, ExcludeSelectItem, Expr, Ident, JoinConstraint, JoinOperator, OrderBy, Query, ReplaceSelectElement,
    ReplaceSelectItem, Select, SelectItem, SelectItemQualifiedWildcardKind, TableFactor, TableWithJoins, VisitorMut,
    WildcardAdditionalOptions,
};

use crate::error::{Error, Result};
use crate::query::ast::{binary, call, folded, is_copyable, take};
use crate::query::walk;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Kept {
    Matching,
    Left,
    Right,
    Both,
}

/// Which rows a join keeps, and on what.
pub(super) fn parts(join: &mut JoinOperator) -> Option<(Kept, &mut JoinConstraint)> {
    Some(match join {
        JoinOperator::Join(on) | JoinOperator::Inner(on) | JoinOperator::CrossJoin(on) => (Kept::Matching, on),
        JoinOperator::Left(on) | JoinOperator::LeftOuter(on) => (Kept::Left, on),
        JoinOperator::Right(on) | JoinOperator::RightOuter(on) => (Kept::Right, on),
        JoinOperator::FullOuter(on) => (Kept::Both, on),
        _ => return None,
    })
}

/// Writes out what each key stands for, and what `*` does.
pub(super) fn resolve(select: &mut Select, order: Option<&mut OrderBy>) -> Result<()> {
    let has_wildcard = select.projection.iter().any(|item| matches!(item, SelectItem::Wildcard(_)));
    let is_wrong = |(kept, on): (Kept, &mut JoinConstraint)| {
        matches!(on, JoinConstraint::Using(_) | JoinConstraint::Natural)
            && (matches!(kept, Kept::Right | Kept::Both) || (kept == Kept::Left && has_wildcard))
    };
    let mut joins = select.from.iter_mut().flat_map(|from| &mut from.joins);
    if !joins.any(|join| parts(&mut join.join_operator).is_some_and(is_wrong)) {
        return Ok(());
    }
    let (mut keys, mut every_column) = (Keys::default(), Vec::new());
    for from in &mut select.from {
        every_column.extend(keys.join(from)?);
    }
    let mut columns = Vec::new();
    for item in std::mem::take(&mut select.projection) {
        match item {
            SelectItem::Wildcard(options) if options.to_string().is_empty() => columns.append(&mut every_column),
            SelectItem::Wildcard(_) => return Err(unsupported()),
            SelectItem::UnnamedExpr(Expr::Identifier(alias)) => {
                columns.push(SelectItem::ExprWithAlias { expr: Expr::Identifier(alias.clone()), alias });
            }
            other => columns.push(other),
        }
    }
    select.projection = columns;
    let _ = walk::visit_mut(select, &mut keys);
    // `ORDER BY` looks among the output's columns first.
    let is_shown = |key: &Ident| {
        let has_name =
            |item: &SelectItem| matches!(item, SelectItem::ExprWithAlias { alias, .. } if folded(alias) == folded(key));
        has_wildcard || select.projection.iter().any(has_name)
    };
    keys.values.retain(|(key, _)| !is_shown(key));
    let _ = order.map(|order| walk::visit_mut(order, &mut keys));
    Ok(())
}

fn unsupported() -> Error {
    Error::query("this outer join is not supported with NATURAL or USING").with_hint("use ON").with_state("0A000")
}

#[derive(Default)]
struct Keys {
    /// Those that are not simply the left side's column.
    values: Vec<(Ident, Expr)>,
    /// How far into subqueries, whose names are their own.
    depth: usize,
}

impl Keys {
    fn value(&self, name: &Ident) -> Option<&Expr> {
        self.values.iter().find(|(key, _)| folded(key) == folded(name)).map(|(_, value)| value)
    }

    /// Returns what `*` stands for in these tables.
    fn join(&mut self, from: &mut TableWithJoins) -> Result<Vec<SelectItem>> {
        let (first, earlier, mut columns) = (name_of(&from.relation)?, self.values.len(), Vec::new());
        for join in &mut from.joins {
            let table = name_of(&join.relation)?;
            let (kept, on) = parts(&mut join.join_operator).ok_or_else(unsupported)?;
            let names = match on {
                JoinConstraint::Using(names) => names.clone(),
                JoinConstraint::Natural => return Err(unsupported()),
                _ => Vec::new(),
            };
            let keys: Vec<&Ident> = names.iter().filter_map(|name| name.0.last()?.as_ident()).collect();
            if matches!(kept, Kept::Right | Kept::Both) || keys.iter().any(|key| self.value(key).is_some()) {
                let equalities = keys.into_iter().map(|key| self.merge(key, [&first, &table], kept));
                if let Some(condition) = equalities.reduce(|a, b| binary(a, BinaryOperator::And, b)) {
                    *on = JoinConstraint::On(condition);
                }
            }
            if !self.values.iter().all(|(_, value)| is_copyable(value)) {
                return Err(unsupported());
            }
            let opt_exclude = (!names.is_empty()).then_some(ExcludeSelectItem::Multiple(names));
            columns.push(wildcard(table, WildcardAdditionalOptions { opt_exclude, ..Default::default() }));
        }
        let replaced = |(key, value): &(Ident, Expr)| {
            Box::new(ReplaceSelectElement {
                expr: value.clone(),
                column_name: Ident::new(folded(key)),
                as_keyword: true,
            })
        };
        let items: Vec<_> = self.values.iter().skip(earlier).map(replaced).collect();
        let opt_replace = (!items.is_empty()).then_some(ReplaceSelectItem { items });
        columns.insert(0, wildcard(first, WildcardAdditionalOptions { opt_replace, ..Default::default() }));
        Ok(columns)
    }

    /// Notes the key's value after this join, and returns its condition. A new key must be the first table's.
    fn merge(&mut self, key: &Ident, tables: [&Ident; 2], kept: Kept) -> Expr {
        let [first, right] = tables.map(|table| Expr::CompoundIdentifier(vec![table.clone(), key.clone()]));
        let left = self.value(key).cloned().unwrap_or(first);
        let value = match kept {
            Kept::Matching | Kept::Left => left.clone(),
            Kept::Right => right.clone(),
            Kept::Both => call("coalesce", [left.clone(), right.clone()]),
        };
        self.values.retain(|(other, _)| folded(other) != folded(key));
        self.values.push((key.clone(), value));
        binary(left, BinaryOperator::Eq, right)
    }
}

impl VisitorMut for Keys {
    type Break = ();

    fn pre_visit_query(&mut self, _: &mut Query) -> ControlFlow<()> {
        self.depth += 1;
        ControlFlow::Continue(())
    }

    fn post_visit_query(&mut self, _: &mut Query) -> ControlFlow<()> {
        self.depth -= 1;
        ControlFlow::Continue(())
    }

    fn post_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<()> {
        if let (Expr::Identifier(name), 0) = (&*expr, self.depth) {
            *expr = self.value(name).cloned().unwrap_or_else(|| take(expr));
        }
        ControlFlow::Continue(())
    }
}

fn name_of(table: &TableFactor) -> Result<Ident> {
    let name = match table {
        TableFactor::Table { alias: Some(alias), .. }
        | TableFactor::Derived { alias: Some(alias), .. }
        | TableFactor::UNNEST { alias: Some(alias), .. } => Some(&alias.name),
        TableFactor::Table { name, .. } => name.0.last().and_then(|part| part.as_ident()),
        _ => None,
    };
    name.cloned().ok_or_else(unsupported)
}

fn wildcard(table: Ident, options: WildcardAdditionalOptions) -> SelectItem {
    SelectItem::QualifiedWildcard(SelectItemQualifiedWildcardKind::ObjectName(vec![table].into()), options)
}
