//! Values that must come to one type: the sides of a comparison, the results of a `CASE`, a column of a `UNION`.
//! DataFusion would compare some times as text or without their zone, and cut a float to fit a decimal.

use std::sync::Arc;

use arrow::datatypes::DataType;
use datafusion::common::ScalarValue;
use datafusion::error::Result;
use datafusion::logical_expr::{Expr, LogicalPlan, Projection, Union, cast};

use super::arithmetic::approximate;
use super::function::{is_instant, is_interval, is_local};
use super::json::as_jsonb;
use super::kinds::{Kind, Scope};

/// The type that these come to, where DataFusion cannot be left to choose.
fn common(types: &[DataType]) -> Option<DataType> {
    let times = types.iter().filter(|kind| kind.is_temporal() && !is_interval(kind));
    let fullest = times.max_by_key(|kind| (is_instant(kind), matches!(kind, DataType::Timestamp(..))));
    let is_inexact = |kind: &DataType| kind.is_floating() || kind.is_string();
    let is_mixed = types.iter().any(DataType::is_decimal) && types.iter().any(is_inexact);
    fullest.cloned().or(is_mixed.then_some(DataType::Float64))
}

/// Returns whether the value had to change.
fn conform(value: &mut Expr, from: &DataType, to: &DataType) -> bool {
    if to.is_floating() && (from.is_decimal() || from.is_string()) {
        *value = approximate().call(vec![std::mem::take(value)]);
    } else if !to.is_floating() && from != to && (from.is_string() || is_local(from)) {
        *value = cast(std::mem::take(value), to.clone());
    } else {
        return false;
    }
    true
}

pub(super) fn as_one_type<'a>(peers: impl IntoIterator<Item = &'a mut Expr>, scope: &Scope) {
    let mut peers: Vec<&mut Expr> = peers.into_iter().collect();
    read_quoted(&mut peers, scope);
    let types: Vec<DataType> = peers.iter().map(|peer| scope.data_type(peer)).collect();
    let Some(to) = common(&types) else { return };
    for (peer, from) in peers.into_iter().zip(&types) {
        conform(peer, from, &to);
    }
}

/// A quoted constant has the type of what is beside it. DataFusion would make text of that instead.
fn read_quoted(peers: &mut [&mut Expr], scope: &Scope) {
    let is_quoted = |peer: &Expr| matches!(peer, Expr::Literal(ScalarValue::Utf8(_), _));
    if !peers.iter().any(|peer| is_quoted(peer)) {
        return;
    }
    let is_jsonb = peers.iter().any(|peer| scope.is_jsonb(peer));
    let types = peers.iter().map(|peer| scope.data_type(peer)).filter(DataType::is_numeric);
    let number = types.max_by_key(Kind::of).filter(|number| !number.is_decimal());
    for peer in peers.iter_mut().filter(|peer| is_quoted(peer)) {
        match &number {
            Some(number) => **peer = cast(std::mem::take(*peer), number.clone()),
            None if is_jsonb => **peer = as_jsonb().call(vec![std::mem::take(*peer)]),
            None => {}
        }
    }
}

pub(super) fn with_columns_of_one_type(union: Union) -> Result<Union> {
    let types_of =
        |column: usize| union.inputs.iter().map(move |input| input.schema().field(column).data_type().clone());
    let wanted: Vec<Option<DataType>> =
        (0..union.schema.fields().len()).map(|column| common(&Vec::from_iter(types_of(column)))).collect();
    let conformed = |input: Arc<LogicalPlan>| {
        let (mut columns, mut has_changed) = (Vec::new(), false);
        for ((table, field), to) in input.schema().iter().zip(&wanted) {
            let mut column = Expr::from((table, field));
            if to.as_ref().is_some_and(|to| conform(&mut column, field.data_type(), to)) {
                (column, has_changed) = (column.alias_qualified(table.cloned(), field.name()), true);
            }
            columns.push(column);
        }
        Ok(if has_changed { Arc::new(LogicalPlan::Projection(Projection::try_new(columns, input)?)) } else { input })
    };
    Union::try_new_with_loose_types(union.inputs.into_iter().map(conformed).collect::<Result<_>>()?)
}
