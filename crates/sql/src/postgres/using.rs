//! Resolves the key of a `JOIN ... USING`. DataFusion takes it from one side, even in rows that only the other side has
//! (apache/datafusion#22881), and its `*` leaves the key at that side's position.

use std::ops::ControlFlow;

use datafusion::sql::sqlparser::ast::{
    BinaryOperator, ExcludeSelectItem, Expr, Ident, JoinConstraint, JoinOperator, ObjectName, OrderBy, Query, Select,
    SelectItem, SelectItemQualifiedWildcardKind, TableFactor, TableWithJoins, VisitorMut, WildcardAdditionalOptions,
};

use super::names::alias_of;
use crate::ast::{binary, call, folded, is_copyable, take};
use crate::error::{Result, SqlError};
use crate::walk;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum KeptRows {
    Matching,
    Left,
    Right,
    Both,
}

/// Which rows a join keeps, and its constraint.
pub(super) fn parts(join: &mut JoinOperator) -> Option<(KeptRows, &mut JoinConstraint)> {
    Some(match join {
        JoinOperator::Join(on) | JoinOperator::Inner(on) | JoinOperator::CrossJoin(on) => (KeptRows::Matching, on),
        JoinOperator::Left(on) | JoinOperator::LeftOuter(on) => (KeptRows::Left, on),
        JoinOperator::Right(on) | JoinOperator::RightOuter(on) => (KeptRows::Right, on),
        JoinOperator::FullOuter(on) => (KeptRows::Both, on),
        _ => return None,
    })
}

/// Replaces each `USING` key, and `*`, with the columns that they stand for.
pub(super) fn resolve(select: &mut Select, order: Option<&mut OrderBy>) -> Result<()> {
    let has_wildcard = select.projection.iter().any(|item| matches!(item, SelectItem::Wildcard(_)));
    let is_plain = |item: &SelectItem| matches!(item, SelectItem::Wildcard(options) if options.to_string().is_empty());
    // `* EXCEPT` is not PostgreSQL's, and keeps DataFusion's order where it has the right key.
    let has_plain_wildcard = select.projection.iter().any(is_plain);
    let is_misread = |kept| match kept {
        KeptRows::Matching => has_plain_wildcard,
        KeptRows::Left => has_wildcard,
        KeptRows::Right | KeptRows::Both => true,
    };
    if !select.from.iter_mut().any(|from| has_key(from, &is_misread)) {
        qualify_in_filter(select);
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
    qualify_in_filter(select);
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

/// DataFusion finds a key ambiguous in `WHERE`. A key of the first join, if that is still a `USING`, is the first table's.
fn qualify_in_filter(select: &mut Select) {
    let mut keys = Keys::default();
    for TableWithJoins { relation, joins } in &mut select.from {
        let Some((_, JoinConstraint::Using(names))) = joins.first_mut().and_then(|join| parts(&mut join.join_operator))
        else {
            continue;
        };
        let Ok(first) = keys.name_of(relation) else { continue };
        for key in names.iter().filter_map(|name| name.0.last()?.as_ident()) {
            keys.values.push((key.clone(), Expr::CompoundIdentifier(vec![first.clone(), key.clone()])));
        }
    }
    let _ = select.selection.as_mut().map(|filter| walk::visit_mut(filter, &mut keys));
}

/// Whether a join of a kind that passes the test has `USING` or is `NATURAL`.
fn has_key(from: &mut TableWithJoins, test: &dyn Fn(KeptRows) -> bool) -> bool {
    let passes = |(kept, on): (KeptRows, &mut JoinConstraint)| {
        matches!(on, JoinConstraint::Using(_) | JoinConstraint::Natural) && test(kept)
    };
    let is_within = |table: &mut TableFactor| match table {
        TableFactor::NestedJoin { table_with_joins, .. } => has_key(table_with_joins, test),
        _ => false,
    };
    is_within(&mut from.relation)
        || from
            .joins
            .iter_mut()
            .any(|join| is_within(&mut join.relation) || parts(&mut join.join_operator).is_some_and(passes))
}

fn unsupported() -> SqlError {
    SqlError::query("this join is not supported with NATURAL or USING").with_hint("use ON").with_state("0A000")
}

#[derive(Default)]
struct Keys {
    /// The value of each key that is not simply the left side's column.
    values: Vec<(Ident, Expr)>,
    /// The current depth of subqueries. Names within a subquery are not replaced.
    depth: usize,
    /// How many subqueries have been given an alias.
    aliases: usize,
}

impl Keys {
    fn value(&self, name: &Ident) -> Option<&Expr> {
        self.values.iter().find(|(key, _)| folded(key) == folded(name)).map(|(_, value)| value)
    }

    /// Returns what `*` stands for in these tables.
    fn join(&mut self, from: &mut TableWithJoins) -> Result<Vec<SelectItem>> {
        let (first, mut all_keys, mut columns) = (self.name_of(&mut from.relation)?, Vec::<Ident>::new(), Vec::new());
        for join in &mut from.joins {
            let table = self.name_of(&mut join.relation)?;
            let (kept, on) = parts(&mut join.join_operator).ok_or_else(unsupported)?;
            let names = match on {
                JoinConstraint::Using(names) => names.clone(),
                JoinConstraint::Natural => return Err(unsupported()),
                _ => Vec::new(),
            };
            let keys: Vec<&Ident> = names.iter().filter_map(|name| name.0.last()?.as_ident()).collect();
            // Each join puts its keys before the columns of both sides.
            all_keys.retain(|earlier| keys.iter().all(|key| folded(key) != folded(earlier)));
            all_keys.splice(..0, keys.iter().map(|key| (*key).clone()));
            if matches!(kept, KeptRows::Right | KeptRows::Both) || keys.iter().any(|key| self.value(key).is_some()) {
                let equalities = keys.into_iter().map(|key| self.merge(key, [&first, &table], kept));
                if let Some(condition) = equalities.reduce(|a, b| binary(a, BinaryOperator::And, b)) {
                    *on = JoinConstraint::On(condition);
                }
            }
            if !self.values.iter().all(|(_, value)| is_copyable(value)) {
                return Err(unsupported());
            }
            columns.push(wildcard(table, names));
        }
        let shown = |key: &Ident| SelectItem::ExprWithAlias {
            expr: self
                .value(key)
                .cloned()
                .unwrap_or_else(|| Expr::CompoundIdentifier(vec![first.clone(), key.clone()])),
            alias: key.clone(),
        };
        let mut all: Vec<SelectItem> = all_keys.iter().map(shown).collect();
        all.push(wildcard(first, all_keys.into_iter().map(|key| vec![key].into()).collect()));
        all.extend(columns);
        Ok(all)
    }

    fn name_of(&mut self, table: &mut TableFactor) -> Result<Ident> {
        let name = match table {
            TableFactor::Derived { alias, .. } => {
                self.aliases += usize::from(alias.is_none());
                Some(&alias.get_or_insert_with(|| alias_of(&format!("subquery_{}", self.aliases))).name)
            }
            TableFactor::Table { alias: Some(alias), .. } | TableFactor::UNNEST { alias: Some(alias), .. } => {
                Some(&alias.name)
            }
            TableFactor::Table { name, .. } => name.0.last().and_then(|part| part.as_ident()),
            _ => None,
        };
        name.cloned().ok_or_else(unsupported)
    }

    /// Notes the key's value after this join, and returns its condition. A new key must be the first table's.
    fn merge(&mut self, key: &Ident, tables: [&Ident; 2], kept: KeptRows) -> Expr {
        let [first, right] = tables.map(|table| Expr::CompoundIdentifier(vec![table.clone(), key.clone()]));
        let left = self.value(key).cloned().unwrap_or(first);
        let value = match kept {
            KeptRows::Matching | KeptRows::Left => left.clone(),
            KeptRows::Right => right.clone(),
            KeptRows::Both => call("coalesce", [left.clone(), right.clone()]),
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

/// All of a table's columns but these keys.
fn wildcard(table: Ident, keys: Vec<ObjectName>) -> SelectItem {
    let opt_exclude = (!keys.is_empty()).then_some(ExcludeSelectItem::Multiple(keys));
    let options = WildcardAdditionalOptions { opt_exclude, ..Default::default() };
    SelectItem::QualifiedWildcard(SelectItemQualifiedWildcardKind::ObjectName(vec![table].into()), options)
}
