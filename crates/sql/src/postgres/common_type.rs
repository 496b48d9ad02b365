//! Coerces values that must share a type: the sides of a comparison, the results of a `CASE`, a column of a `UNION`.
//! DataFusion 55 would compare some times as text or without their zone, and truncate a float to fit a decimal.

use std::sync::Arc;

use arrow::datatypes::{DataType, TimeUnit};
use datafusion::common::ScalarValue;
use datafusion::error::Result;
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder, Projection, Union, cast};

use super::arithmetic::approximate;
use super::function::{is_instant, is_interval, is_local};
use super::json::as_jsonb;
use super::kinds::{ColumnScope, PgType};

/// The common type of `types`, in the cases where DataFusion would choose wrongly.
fn common(types: &[DataType]) -> Option<DataType> {
    let times = types.iter().filter(|kind| kind.is_temporal() && !is_interval(kind));
    let fullest = times.max_by_key(|kind| (is_instant(kind), matches!(kind, DataType::Timestamp(..))));
    let is_inexact = |kind: &DataType| kind.is_floating() || kind.is_string();
    let is_mixed = types.iter().any(DataType::is_decimal) && types.iter().any(is_inexact);
    fullest.cloned().or(is_mixed.then_some(DataType::Float64))
}

fn conform(value: &mut Expr, from: &DataType, to: &DataType) {
    if to.is_floating() && (from.is_decimal() || from.is_string()) {
        *value = approximate().call(vec![std::mem::take(value)]);
    } else if !to.is_floating() && from != to && (from.is_string() || is_local(from)) {
        *value = cast(std::mem::take(value), to.clone());
    }
}

pub(super) fn as_one_type<'a>(peers: impl IntoIterator<Item = &'a mut Expr>, scope: &ColumnScope) {
    let mut peers: Vec<&mut Expr> = peers.into_iter().collect();
    read_quoted(&mut peers, scope);
    let types: Vec<DataType> = peers.iter().map(|peer| scope.data_type(peer)).collect();
    let Some(to) = common(&types) else { return };
    for (peer, from) in peers.into_iter().zip(&types) {
        conform(peer, from, &to);
    }
}

fn is_quoted(value: &Expr) -> bool {
    match value {
        Expr::Alias(named) => is_quoted(&named.expr),
        other => matches!(other, Expr::Literal(ScalarValue::Utf8(_), _)),
    }
}

/// Gives string constants the type of the other values. DataFusion would turn those values into text instead.
fn read_quoted(peers: &mut [&mut Expr], scope: &ColumnScope) {
    if !peers.iter().any(|peer| is_quoted(peer)) {
        return;
    }
    let is_jsonb = peers.iter().any(|peer| scope.is_jsonb(peer));
    let types = peers.iter().map(|peer| scope.data_type(peer)).filter(DataType::is_numeric);
    let number = types.max_by_key(PgType::of).filter(|number| !number.is_decimal());
    for peer in peers.iter_mut().filter(|peer| is_quoted(peer)) {
        match &number {
            Some(number) => **peer = cast(std::mem::take(*peer), number.clone()),
            None if is_jsonb => **peer = as_jsonb().call(vec![std::mem::take(*peer)]),
            None => {}
        }
    }
}

/// The planner has cast each column of `VALUES` already, and a mix of dates and instants to a time with no zone.
pub(super) fn values_of_one_type(mut rows: Vec<Vec<Expr>>, scope: &ColumnScope) -> Result<LogicalPlan> {
    for value in rows.iter_mut().flatten() {
        *value = match std::mem::take(value).unalias() {
            Expr::Cast(cast)
                if *cast.field.data_type() == DataType::Timestamp(TimeUnit::Nanosecond, None)
                    && scope.data_type(&cast.expr).is_temporal() =>
            {
                *cast.expr
            }
            other => other,
        };
    }
    for column in 0..rows.first().map_or(0, Vec::len) {
        as_one_type(rows.iter_mut().map(|row| &mut row[column]), scope);
    }
    LogicalPlanBuilder::values(rows)?.build()
}

pub(super) fn union_of_one_type(union: Union) -> Result<LogicalPlan> {
    let types_of =
        |column| Vec::from_iter(union.inputs.iter().map(|input| input.schema().field(column).data_type().clone()));
    let types: Vec<Vec<DataType>> = (0..union.schema.fields().len()).map(types_of).collect();
    let conformed = |input: Arc<LogicalPlan>| {
        let mut columns = Vec::new();
        for ((position, (table, field)), types) in input.schema().iter().enumerate().zip(&types) {
            let mut column = Expr::from((table, field));
            let is_constant = matches!(&*input, LogicalPlan::Projection(step) if is_quoted(&step.expr[position]));
            match (common(types), types.iter().find(|kind| kind.is_numeric())) {
                (Some(to), _) => conform(&mut column, field.data_type(), &to),
                (None, Some(number)) if is_constant => column = cast(column, number.clone()),
                _ => {}
            }
            let is_unchanged = matches!(column, Expr::Column(_));
            columns.push(if is_unchanged { column } else { column.alias_qualified(table.cloned(), field.name()) });
        }
        if columns.iter().all(|column| matches!(column, Expr::Column(_))) {
            return Ok(input);
        }
        Ok(Arc::new(LogicalPlan::Projection(Projection::try_new(columns, input)?)))
    };
    let inputs = union.inputs.into_iter().map(conformed).collect::<Result<_>>()?;
    Union::try_new_with_loose_types(inputs).map(LogicalPlan::Union)
}
