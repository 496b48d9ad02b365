//! The corrections that depend on the types that PostgreSQL would see, and so come before DataFusion coerces any.

use arrow::datatypes::DataType;
use datafusion::common::ScalarValue;
use datafusion::error::Result;
use datafusion::functions_nested::expr_fn::array_compact;
use datafusion::logical_expr::expr::ScalarFunction;
use datafusion::logical_expr::{BinaryExpr, Expr, Operator, cast, lit};
use datafusion_pg_functions::datetime::justify_interval::create_justify_interval_udf;
use runlog_core::event::schema::timestamp;

use super::arithmetic::{NUMERIC_DIGITS, approximate, as_numeric, quotient, rounding};
use super::common_type::as_one_type;
use super::function::{LOCAL_TIME, is_instant, is_interval};
use super::kinds::{ColumnScope, PgType};
use super::text::as_text;
use super::{intervals, json};
use crate::error::SqlError;

/// The most decimal places that a float has enough precision to be rounded to.
const MAX_FLOAT_PLACES: i8 = 9;

pub(super) fn correct(expr: &mut Expr, scope: &ColumnScope) -> Result<()> {
    let mut replacement = None;
    match expr {
        Expr::Cast(cast) => round_first(&mut cast.expr, cast.field.data_type(), scope),
        Expr::TryCast(cast) => round_first(&mut cast.expr, cast.field.data_type(), scope),
        Expr::Between(between) => {
            as_one_type([&mut between.expr, &mut between.low, &mut between.high].map(AsMut::as_mut), scope);
        }
        Expr::InList(list) => {
            list.list.iter_mut().chain([&mut *list.expr]).for_each(|peer| justify(peer, scope));
            as_one_type(list.list.iter_mut().chain([&mut *list.expr]), scope);
        }
        Expr::Case(case) => {
            let (tests, results): (Vec<_>, Vec<_>) =
                case.when_then_expr.iter_mut().map(|(when, then)| (when.as_mut(), then.as_mut())).unzip();
            as_one_type(tests.into_iter().chain(case.expr.as_deref_mut()), scope);
            as_one_type(results.into_iter().chain(case.else_expr.as_deref_mut()), scope);
        }
        Expr::AggregateFunction(call) => of_aggregate(call.func.name(), &mut call.params.args, scope),
        Expr::WindowFunction(call) => {
            for key in call.params.order_by.iter_mut().filter(|key| is_interval(&scope.data_type(&key.expr))) {
                key.expr = intervals::length().call(vec![std::mem::take(&mut key.expr)]);
            }
            of_aggregate(call.fun.name(), &mut call.params.args, scope);
        }
        Expr::ScalarFunction(call) => replacement = of_call(call, scope),
        Expr::BinaryExpr(both) => replacement = of_operator(both, scope)?,
        _ => {}
    }
    if let Some(replacement) = replacement {
        *expr = replacement;
    }
    Ok(())
}

fn cast_in_place(expr: &mut Expr, to: DataType) {
    *expr = cast(std::mem::take(expr), to);
}

/// Turns a decimal into a float, for functions that DataFusion would compute to little more than the decimal's scale.
fn as_float(number: &mut Expr, scope: &ColumnScope) {
    if scope.data_type(number).is_decimal() {
        *number = approximate().call(vec![std::mem::take(number)]);
    }
}

fn of_aggregate(name: &str, arguments: &mut [Expr], scope: &ColumnScope) {
    match (name, arguments) {
        ("avg" | "median", [value]) => as_float(value, scope),
        ("min" | "max", [value]) => justify(value, scope),
        ("lag" | "lead", [value, _, default]) => {
            // DataFusion 55 would truncate the default to the type of the value.
            if scope.data_type(value).is_integer() && scope.kind(default) >= PgType::Numeric {
                *value = approximate().call(vec![std::mem::take(value)]);
            }
            as_one_type([value, default], scope);
        }
        _ => {}
    }
}

/// Normalises an interval so that no part holds a whole unit of the next. Only then is Arrow's comparison right.
fn justify(value: &mut Expr, scope: &ColumnScope) {
    if let DataType::Interval(_) = scope.data_type(value) {
        *value = create_justify_interval_udf().call(vec![std::mem::take(value)]);
    }
}

/// Rounds a number before a cast, as PostgreSQL does. Arrow's cast truncates, or depends on a float's last bits.
fn round_first(number: &mut Expr, to: &DataType, scope: &ColumnScope) {
    let places = match *to {
        DataType::Decimal128(_, places) if places <= MAX_FLOAT_PLACES => places,
        _ if to.is_integer() => 0,
        _ => return,
    };
    let from = scope.data_type(number);
    if from.is_decimal() && to.is_integer() {
        *number = datafusion::functions::math::round().call(vec![std::mem::take(number)]);
    } else if from.is_floating()
        && let Some(round) =
            rounding(if to.is_integer() && scope.kind(number).is_float() { "round_even" } else { "round" })
    {
        *number = round.call(vec![std::mem::take(number), lit(places)]);
    }
}

fn of_operator(BinaryExpr { left, op, right }: &mut BinaryExpr, scope: &ColumnScope) -> Result<Option<Expr>> {
    if matches!(op, Operator::And | Operator::Or) {
        return Ok(None);
    }
    widen_real(left, right, scope);
    if matches!(op, Operator::Eq | Operator::NotEq | Operator::Lt | Operator::LtEq | Operator::Gt | Operator::GtEq) {
        without_noise(left, scope);
        without_noise(right, scope);
    }
    match op {
        Operator::Divide if scope.kind(left).max(scope.kind(right)) >= PgType::Numeric => {
            return Ok(Some(quotient().call(vec![std::mem::take(&mut **left), std::mem::take(&mut **right)])));
        }
        Operator::Lt | Operator::LtEq | Operator::Gt | Operator::GtEq => {
            refuse_json(left, scope)?;
            as_one_type([&mut **left, right], scope);
        }
        Operator::Eq | Operator::NotEq if are_jsonb(left, right, scope) => {
            let is_equal = json::equals().call(vec![std::mem::take(&mut **left), std::mem::take(&mut **right)]);
            return Ok(Some(if *op == Operator::Eq { is_equal } else { !is_equal }));
        }
        Operator::StringConcat if are_jsonb(left, right, scope) => {
            let error = SqlError::query("|| on JSON values is not supported").with_hint("use json_build_object");
            return Err(error.with_state("0A000").into());
        }
        Operator::Eq | Operator::NotEq | Operator::IsDistinctFrom | Operator::IsNotDistinctFrom => {
            as_one_type([&mut **left, right], scope);
        }
        _ => {}
    }
    Ok(None)
}

/// A quotient or an average is worked out as a float, whose last bits must not decide whether `0.3 / 0.1` is 3.
fn without_noise(compared: &mut Expr, scope: &ColumnScope) {
    if scope.data_type(compared).is_floating() && scope.kind(compared) == PgType::Numeric {
        *compared = as_numeric().call(vec![std::mem::take(compared)]);
    }
}

/// Widens a `real` to a double next to a number of another type. DataFusion would narrow the other to `real`.
fn widen_real(left: &mut Expr, right: &mut Expr, scope: &ColumnScope) {
    match (scope.data_type(left), scope.data_type(right)) {
        (DataType::Float32, DataType::Float32) => {}
        (DataType::Float32, other) if other.is_numeric() => cast_in_place(left, DataType::Float64),
        (other, DataType::Float32) if other.is_numeric() => cast_in_place(right, DataType::Float64),
        _ => {}
    }
}

/// Whether both sides are `jsonb`. A string constant next to `jsonb` counts as `jsonb`.
fn are_jsonb(left: &Expr, right: &Expr, scope: &ColumnScope) -> bool {
    let could_be = |side: &Expr| matches!(side, Expr::Literal(ScalarValue::Utf8(_), _)) || scope.is_jsonb(side);
    could_be(right) && could_be(left) && (scope.is_jsonb(left) || scope.is_jsonb(right))
}

/// Refuses to order JSON values: they are held as text, which sorts differently.
pub(super) fn refuse_json(ordered: &Expr, scope: &ColumnScope) -> Result<()> {
    if scope.data_type(ordered).is_string() && scope.kind(ordered).is_json() {
        let error =
            SqlError::query("ordering JSON values is not supported").with_hint("take the value with ->> and cast it");
        return Err(error.with_state("0A000").into());
    }
    Ok(())
}

fn of_call(call: &mut ScalarFunction, scope: &ColumnScope) -> Option<Expr> {
    match (call.func.name(), &mut call.args[..]) {
        ("round" | "trunc" | "floor" | "ceil", [_, ..]) => return rounded(call, scope),
        ("log", numbers) => numbers.iter_mut().for_each(|number| as_float(number, scope)),
        ("character_length", [bytes]) if scope.data_type(bytes).is_binary() => {
            return Some(
                datafusion::functions::string::octet_length().call(vec![cast(std::mem::take(bytes), DataType::Utf8)]),
            );
        }
        ("json_of", [value, _]) if scope.kind(value).is_json() => return Some(std::mem::take(value)),
        // Where either overload fits, PostgreSQL treats a date or text as an instant.
        ("date_trunc" | "timezone", [_, time])
            if scope.data_type(time) == DataType::Date32 || scope.data_type(time).is_string() =>
        {
            cast_in_place(time, timestamp());
        }
        // A NULL equals no item.
        ("array_has_all" | "array_has_any", [list, _]) if scope.data_type(list).is_list() => {
            *list = array_compact(std::mem::take(list));
        }
        ("concat" | "concat_ws", parts) => {
            for part in parts.iter_mut().filter(|part| scope.data_type(part) == DataType::Boolean) {
                *part = as_text().call(vec![std::mem::take(part), lit("UTC")]);
            }
        }
        ("coalesce" | "nvl" | "make_array", peers) => as_one_type(peers, scope),
        ("greatest" | "least" | "nullif", peers) => {
            peers.iter_mut().for_each(|peer| justify(peer, scope));
            as_one_type(peers, scope);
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

fn rounded(call: &mut ScalarFunction, scope: &ColumnScope) -> Option<Expr> {
    let (name, digits) = (call.func.name(), call.args.get(1).cloned());
    let (kind, stored) = (scope.kind(&call.args[0]), scope.data_type(&call.args[0]));
    // Rounding up can take a digit more.
    if let DataType::Decimal128(_, places) = stored {
        cast_in_place(&mut call.args[0], DataType::Decimal128(NUMERIC_DIGITS, places));
    }
    let mut number = || std::mem::take(&mut call.args[0]);
    let result = match &digits {
        None if kind.is_float() && name == "round" => rounding("round_even")?.call(vec![number(), lit(0)]),
        None if kind.is_float() => return None,
        // PostgreSQL makes a double of an integer here, which is then divided as one.
        None if matches!(kind, PgType::Int2 | PgType::Int4 | PgType::Int8) => cast(number(), DataType::Float64),
        _ if stored.is_floating() => rounding(name)?.call(vec![number(), digits.clone().unwrap_or(lit(0))]),
        _ => call.func.call(std::mem::take(&mut call.args)),
    };
    // So that 12.5 to two places is shown as 12.50, and its floor as 12.
    let places = match digits.unwrap_or(lit(0i64)) {
        Expr::Literal(ScalarValue::Int64(Some(places)), _) if places <= MAX_FLOAT_PLACES.into() => places.max(0) as i8,
        _ => return Some(result),
    };
    let has_places = !kind.is_float() && (places > 0 || stored.is_decimal());
    Some(if has_places { cast(result, DataType::Decimal128(NUMERIC_DIGITS, places)) } else { result })
}
