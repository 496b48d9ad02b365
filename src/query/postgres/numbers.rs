//! The corrections that depend on the types that PostgreSQL would see, and so come before DataFusion coerces any.

use arrow::datatypes::DataType;
use datafusion::common::ScalarValue;
use datafusion::error::Result;
use datafusion::logical_expr::expr::ScalarFunction;
use datafusion::logical_expr::{BinaryExpr, Expr, Operator, cast, lit};
use datafusion_pg_functions::datetime::justify_interval::create_justify_interval_udf;

use super::arithmetic::{divide, rounding};
use super::function::{LOCAL_TIME, is_instant, is_interval, is_local};
use super::kinds::{Kind, Scope};
use super::{intervals, json};
use crate::error::Error;
use crate::event::schema::timestamp;

/// A float has too few digits to be rounded to more.
const MOST_PLACES: i8 = 9;

/// Whether [`correct`] could change it. Working out a [`Scope`] takes time that most steps can be spared.
pub(super) fn may_change(expr: &Expr, is_client: bool) -> bool {
    match expr {
        Expr::Cast(cast) => is_client || cast.field.data_type().is_integer(),
        Expr::TryCast(cast) => cast.field.data_type().is_integer(),
        Expr::ScalarFunction(call) => is_client || call.name() == "json_of",
        Expr::BinaryExpr(_) | Expr::Between(_) | Expr::InList(_) | Expr::Case(_) => is_client,
        Expr::AggregateFunction(_) | Expr::WindowFunction(_) => is_client,
        _ => false,
    }
}

/// `is_client` is true for a PostgreSQL client. What changes a type is only for those.
pub(super) fn correct(expr: &mut Expr, scope: &Scope, is_client: bool) -> Result<()> {
    let replacement = match expr {
        Expr::Cast(cast) if cast.field.data_type().is_integer() => round_first(&mut cast.expr, scope),
        Expr::TryCast(cast) if cast.field.data_type().is_integer() => round_first(&mut cast.expr, scope),
        Expr::ScalarFunction(call) if call.name() == "json_of" && scope.kind(&call.args[0]).is_json() => {
            Some(std::mem::take(&mut call.args[0]))
        }
        _ if !is_client => None,
        Expr::Cast(cast) if let DataType::Decimal128(_, places) = *cast.field.data_type() => {
            if scope.data_type(&cast.expr).is_floating() && places <= MOST_PLACES {
                let number = std::mem::take(&mut *cast.expr);
                *cast.expr = rounding("round").map_or(number.clone(), |round| round.call(vec![number, lit(places)]));
            }
            None
        }
        Expr::Between(between) => {
            as_one_kind_of_time([&mut between.expr, &mut between.low, &mut between.high].map(AsMut::as_mut), scope)
        }
        Expr::InList(list) => {
            list.list.iter_mut().chain([&mut *list.expr]).for_each(|peer| justify(peer, scope));
            as_one_kind_of_time(list.list.iter_mut().chain([&mut *list.expr]), scope)
        }
        Expr::Case(case) => {
            let results = case.when_then_expr.iter_mut().map(|(_, then)| then).chain(&mut case.else_expr);
            let mut results: Vec<&mut Expr> = results.map(AsMut::as_mut).collect();
            read_quoted_numbers(&mut results, scope);
            as_one_kind_of_time(results, scope)
        }
        Expr::AggregateFunction(call) => of_aggregate(call.func.name(), &mut call.params.args, scope),
        Expr::WindowFunction(call) => {
            for key in call.params.order_by.iter_mut().filter(|key| is_interval(&scope.data_type(&key.expr))) {
                key.expr = intervals::length().call(vec![std::mem::take(&mut key.expr)]);
            }
            of_aggregate(call.fun.name(), &mut call.params.args, scope)
        }
        Expr::ScalarFunction(call) => of_call(call, scope),
        Expr::BinaryExpr(both) => of_operator(both, scope)?,
        _ => None,
    };
    if let Some(replacement) = replacement {
        *expr = replacement;
    }
    Ok(())
}

fn cast_in_place(expr: &mut Expr, to: DataType) {
    *expr = cast(std::mem::take(expr), to);
}

/// Beside a time, a text or a date is read as such a time. DataFusion would compare some of them as text.
fn as_one_kind_of_time<'a>(peers: impl IntoIterator<Item = &'a mut Expr>, scope: &Scope) -> Option<Expr> {
    let peers: Vec<(DataType, &mut Expr)> = peers.into_iter().map(|peer| (scope.data_type(peer), peer)).collect();
    let times = peers.iter().map(|(kind, _)| kind).filter(|kind| kind.is_temporal() && !is_interval(kind));
    let fullest = times.max_by_key(|kind| (is_instant(kind), matches!(kind, DataType::Timestamp(..))))?.clone();
    for (_, peer) in peers.into_iter().filter(|(kind, _)| *kind != fullest && (kind.is_string() || is_local(kind))) {
        cast_in_place(peer, fullest.clone());
    }
    None
}

/// DataFusion would make text of the numbers instead.
fn read_quoted_numbers(peers: &mut [&mut Expr], scope: &Scope) {
    let types = peers.iter().map(|peer| scope.data_type(peer)).filter(DataType::is_numeric);
    let Some(number) = types.max_by_key(Kind::of) else { return };
    for peer in peers.iter_mut().filter(|peer| matches!(peer, Expr::Literal(ScalarValue::Utf8(_), _))) {
        cast_in_place(peer, number.clone());
    }
}

fn of_aggregate(name: &str, arguments: &mut [Expr], scope: &Scope) -> Option<Expr> {
    match (name, arguments) {
        // Arrow's average has only four more places than the values.
        ("avg", [value]) if scope.data_type(value).is_decimal() => {
            *value = divide("numeric_divide").call(vec![std::mem::take(value), lit(1)]);
        }
        ("min" | "max", [value]) => justify(value, scope),
        _ => {}
    }
    None
}

/// Arrow compares intervals part by part, which is right once no part holds a whole one of the next.
fn justify(value: &mut Expr, scope: &Scope) {
    if let DataType::Interval(_) = scope.data_type(value) {
        *value = create_justify_interval_udf().call(vec![std::mem::take(value)]);
    }
}

/// A cast to an integer rounds, where Arrow's cuts.
fn round_first(number: &mut Expr, scope: &Scope) -> Option<Expr> {
    let kind = scope.data_type(number);
    if kind.is_decimal() {
        *number = datafusion::functions::math::round().call(vec![std::mem::take(number)]);
    } else if kind.is_floating() {
        let round = rounding(if scope.kind(number).is_float() { "round_even" } else { "round" })?;
        *number = round.call(vec![std::mem::take(number), lit(0)]);
    }
    None
}

fn of_operator(BinaryExpr { left, op, right }: &mut BinaryExpr, scope: &Scope) -> Result<Option<Expr>> {
    match op {
        Operator::Divide => {
            let name = match scope.operand_kind(left).max(scope.operand_kind(right)) {
                Kind::Numeric => "numeric_divide",
                kind if kind.is_float() => "float_divide",
                _ => return Ok(None),
            };
            return Ok(Some(divide(name).call(vec![std::mem::take(&mut **left), std::mem::take(&mut **right)])));
        }
        Operator::Plus | Operator::Minus
            if is_interval(&scope.data_type(right)) && scope.data_type(left) == DataType::Date32 =>
        {
            cast_in_place(left, LOCAL_TIME);
        }
        Operator::Lt | Operator::LtEq | Operator::Gt | Operator::GtEq => {
            refuse_json(left, scope)?;
            as_one_kind_of_time([&mut **left, right], scope);
        }
        Operator::Eq | Operator::NotEq if are_jsonb(left, right, scope) => {
            let is_equal = json::equals().call(vec![std::mem::take(&mut **left), std::mem::take(&mut **right)]);
            return Ok(Some(if *op == Operator::Eq { is_equal } else { !is_equal }));
        }
        Operator::StringConcat if are_jsonb(left, right, scope) => {
            let error = Error::query("|| on JSON values is not supported").with_hint("use json_build_object");
            return Err(error.with_state("0A000").into());
        }
        Operator::Eq | Operator::NotEq | Operator::IsDistinctFrom | Operator::IsNotDistinctFrom => {
            as_one_kind_of_time([&mut **left, right], scope);
        }
        _ => {}
    }
    Ok(None)
}

/// A quoted constant beside `jsonb` is that too.
fn are_jsonb(left: &Expr, right: &Expr, scope: &Scope) -> bool {
    let is_jsonb = |side: &Expr| scope.kind(side) == Kind::Jsonb && scope.data_type(side).is_string();
    let could_be = |side: &Expr| is_jsonb(side) || matches!(side, Expr::Literal(ScalarValue::Utf8(_), _));
    (is_jsonb(left) && could_be(right)) || (could_be(left) && is_jsonb(right))
}

/// JSON is text here, which has another order.
pub(super) fn refuse_json(ordered: &Expr, scope: &Scope) -> Result<()> {
    if scope.data_type(ordered).is_string() && scope.kind(ordered).is_json() {
        let error =
            Error::query("ordering JSON values is not supported").with_hint("take the value with ->> and cast it");
        return Err(error.with_state("0A000").into());
    }
    Ok(())
}

fn of_call(call: &mut ScalarFunction, scope: &Scope) -> Option<Expr> {
    let ScalarFunction { func, args } = call;
    match (func.name(), &mut args[..]) {
        ("round" | "trunc" | "floor" | "ceil" | "ceiling", [number, rest @ ..]) => {
            return rounded(func.name(), number, rest.first(), scope);
        }
        // Where either would do, PostgreSQL takes a date or a text for an instant.
        ("date_trunc" | "timezone", [_, time])
            if scope.data_type(time) == DataType::Date32 || scope.data_type(time).is_string() =>
        {
            cast_in_place(time, timestamp());
        }
        ("coalesce", peers) => return as_one_kind_of_time(peers, scope),
        ("greatest" | "least" | "nullif", peers) => {
            peers.iter_mut().for_each(|peer| justify(peer, scope));
            return as_one_kind_of_time(peers, scope);
        }
        ("time_series", [first, last, ..]) => {
            let types = [scope.data_type(first), scope.data_type(last)];
            let is_local = types.iter().any(|kind| matches!(kind, DataType::Timestamp(_, None)));
            let to = if is_local && !types.iter().any(is_instant) { LOCAL_TIME } else { timestamp() };
            cast_in_place(first, to.clone());
            cast_in_place(last, to);
        }
        _ => {}
    }
    None
}

fn rounded(name: &str, number: &mut Expr, digits: Option<&Expr>, scope: &Scope) -> Option<Expr> {
    let (kind, is_float) = (scope.kind(number), scope.data_type(number).is_floating());
    let result = match digits {
        None if kind.is_float() && name == "round" => {
            rounding("round_even")?.call(vec![std::mem::take(number), lit(0)])
        }
        // PostgreSQL makes a double of an integer here, which is then divided as one.
        None if matches!(kind, Kind::Int2 | Kind::Int4 | Kind::Int8) => cast(std::mem::take(number), DataType::Float64),
        None if kind == Kind::Numeric && is_float => rounding(name)?.call(vec![std::mem::take(number), lit(0)]),
        Some(digits) if is_float => rounding(name)?.call(vec![std::mem::take(number), digits.clone()]),
        Some(Expr::Literal(ScalarValue::Int64(Some(1..=9)), _)) if scope.data_type(number).is_integer() => {
            std::mem::take(number)
        }
        _ => return None,
    };
    // So that 12.5 to two places is shown as 12.50.
    Some(match digits {
        Some(Expr::Literal(ScalarValue::Int64(Some(places @ 1..=9)), _)) => {
            cast(result, DataType::Decimal128(38, *places as i8))
        }
        _ => result,
    })
}
