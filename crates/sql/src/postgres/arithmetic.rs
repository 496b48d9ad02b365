//! Arithmetic that fails where DataFusion's would wrap round or give infinity, and rounds as PostgreSQL does.

use std::borrow::Cow;
use std::sync::Arc;

use arrow::array::{ArrayRef, Float64Array, StringViewArray};
use arrow::compute::kernels::numeric;
use arrow::compute::{binary, try_binary};
use arrow::datatypes::DataType;
use arrow::error::ArrowError;
use datafusion::logical_expr::{Operator, ScalarUDF};
use runlog_core::text::excerpt;

use super::function::{each, floats, function, strictly, texts};
use crate::error::SqlError;

/// The size of a `numeric` that states none, and whose places cannot be told before the query runs.
pub(super) const NUMERIC_DIGITS: u8 = 38;
pub(super) const NUMERIC_PLACES: i8 = 18;
pub const NUMERIC: DataType = DataType::Decimal128(NUMERIC_DIGITS, NUMERIC_PLACES);

/// A number in plain digits, as PostgreSQL prints a `numeric`. `None` if it is no number, or absurdly long.
pub(super) fn without_exponent(number: &str) -> Option<String> {
    let (mantissa, exponent) = number.split_once(['e', 'E']).unwrap_or((number, "0"));
    let exponent = exponent.parse::<isize>().ok().filter(|exponent| exponent.unsigned_abs() <= 1000)?;
    let unsigned = mantissa.strip_prefix(['+', '-']).unwrap_or(mantissa);
    let (whole, fraction) = unsigned.split_once('.').unwrap_or((unsigned, ""));
    let digits = format!("{whole}{fraction}");
    if digits.is_empty() || !digits.bytes().all(|digit| digit.is_ascii_digit()) {
        return None;
    }
    let zeros = "0".repeat(exponent.unsigned_abs());
    let (digits, point) = if exponent < 0 {
        (zeros + &digits, whole.len())
    } else {
        let point = whole.len() + zeros.len();
        (format!("{digits:0<point$}"), point)
    };
    let (whole, fraction) = (digits[..point].trim_start_matches('0'), &digits[point..]);
    let sign = if mantissa.starts_with('-') && digits.contains(|digit| digit != '0') { "-" } else { "" };
    Some(format!("{sign}{whole:0>1}{}{fraction}", if fraction.is_empty() { "" } else { "." }))
}

fn too_many_places(what: &str) -> SqlError {
    let error = SqlError::query(format!("{what} has more than the {NUMERIC_PLACES} places of a numeric"));
    error.with_hint("cast to float8, or to a numeric(p, s) that rounds it").with_state("22003")
}

/// The text of a number in a form that Arrow casts to [`NUMERIC`], unless that would round it.
pub(super) fn fitting_numeric(number: &str) -> Result<Cow<'_, str>, SqlError> {
    let number = number.trim();
    let plain =
        number.contains(['e', 'E']).then(|| without_exponent(number)).flatten().map_or(number.into(), Cow::Owned);
    let places = plain.split_once('.').map_or(0, |(_, fraction)| fraction.trim_end_matches('0').len());
    if places > NUMERIC_PLACES as usize { Err(too_many_places(&excerpt(number))) } else { Ok(plain) }
}

/// `numeric_of(value)`: a cast to a `numeric` that states no size. A float stays one, with fifteen digits.
pub(super) fn as_numeric() -> ScalarUDF {
    let returns = |types: &[DataType]| match types {
        [kind] if kind.is_decimal() => Some(kind.clone()),
        [kind] if kind.is_integer() => Some(DataType::Decimal128(NUMERIC_DIGITS, 0)),
        [kind] if kind.is_floating() => Some(DataType::Float64),
        [kind] => (kind.is_string() || kind.is_null()).then_some(NUMERIC),
        _ => None,
    };
    function("numeric_of", returns, |arguments| match arguments[0].data_type() {
        kind if kind.is_string() => {
            let numbers = texts(&arguments[0])?;
            let mut numbers = numbers.iter().map(|number| number.map(fitting_numeric).transpose());
            each::<_, StringViewArray>(arguments[0].len(), |_| Ok(numbers.next().transpose()?.flatten()))
        }
        kind if kind.is_floating() => {
            let digits = if *kind == DataType::Float32 { 5 } else { 14 };
            let shortened = |number: f64| format!("{number:.digits$e}").parse().unwrap_or(number);
            Ok(Arc::<Float64Array>::new(floats(&arguments[0])?.unary(shortened)))
        }
        _ => Ok(arguments[0].clone()),
    })
}

/// `numeric_as_float(number)`: the number as a float, which `kinds` still reports as `numeric`.
pub(super) fn approximate() -> ScalarUDF {
    function("numeric_as_float", |_| Some(DataType::Float64), |arguments| Ok(arguments[0].clone()))
}

/// Multiplies two decimals whose combined scale would leave Arrow's product no digits before the point.
pub(super) fn wide_product() -> ScalarUDF {
    function(
        "numeric_product",
        |_| Some(NUMERIC),
        |arguments| {
            let widened = |index: usize| match *arguments[index].data_type() {
                DataType::Decimal128(digits, places) => {
                    strictly(&arguments[index], &DataType::Decimal256(digits, places))
                }
                _ => Ok(arguments[index].clone()),
            };
            let exact = numeric::mul(&widened(0)?, &widened(1)?)?;
            let product = strictly(&exact, &NUMERIC)?;
            if strictly(&product, exact.data_type())? != exact {
                return Err(too_many_places("a product").into());
            }
            Ok(product)
        },
    )
}

/// `finite(result, function)`: the result, which is an error where it would be infinity or NaN.
pub(super) fn finite() -> ScalarUDF {
    function(
        "finite",
        |types| types.first().cloned(),
        |arguments| {
            if is_finite(&arguments[0])? {
                return Ok(arguments[0].clone());
            }
            let message = format!("{} has no finite result for this number", texts(&arguments[1])?.value(0));
            Err(SqlError::query(message).with_state("22003").into())
        },
    )
}

/// The overflow-checked function for `operator`, on two integers or two floats of the same type.
pub(super) fn checked(operator: Operator) -> Option<ScalarUDF> {
    let (name, kernel): (_, fn(&_, &_) -> _) = match operator {
        Operator::Plus => ("add", |a, b| numeric::add(a, b)),
        Operator::Minus => ("subtract", |a, b| numeric::sub(a, b)),
        Operator::Multiply => ("multiply", |a, b| numeric::mul(a, b)),
        _ => return None,
    };
    Some(function(
        name,
        |types| types.first().cloned(),
        move |arguments| {
            let result: ArrayRef = kernel(&arguments[0], &arguments[1])?;
            if result.data_type().is_floating()
                && !is_finite(&result)?
                && is_finite(&arguments[0])?
                && is_finite(&arguments[1])?
            {
                return Err(ArrowError::ArithmeticOverflow(format!("the result of {operator} is out of range")).into());
            }
            Ok(result)
        },
    ))
}

fn is_finite(numbers: &ArrayRef) -> datafusion::error::Result<bool> {
    Ok(floats(numbers)?.iter().flatten().all(f64::is_finite))
}

/// Division as floats, for any two numbers that are not both integers.
pub(super) fn quotient() -> ScalarUDF {
    function(
        "quotient",
        |_| Some(DataType::Float64),
        |arguments| {
            let divide = |a: f64, b: f64| if b == 0.0 { Err(ArrowError::DivideByZero) } else { Ok(a / b) };
            let quotients: Float64Array = try_binary(&floats(&arguments[0])?, &floats(&arguments[1])?, divide)?;
            Ok(Arc::new(quotients))
        },
    )
}

/// The float version of the rounding function `name`, taking `(number, digits)`. `round_even` is `round` of a double.
pub(super) fn rounding(name: &str) -> Option<ScalarUDF> {
    let (name, round): (_, fn(f64) -> f64) = match name {
        "round_even" => ("float_round", f64::round_ties_even),
        "round" => ("numeric_round", |number| as_written(number).round()),
        "trunc" => ("numeric_trunc", |number| as_written(number).trunc()),
        "floor" => ("numeric_floor", |number| as_written(number).floor()),
        "ceil" => ("numeric_ceil", |number| as_written(number).ceil()),
        _ => return None,
    };
    let to_digits = move |number: f64, digits: f64| {
        let scale = 10f64.powf(digits.abs());
        if digits < 0.0 { round(number / scale) * scale } else { round(number * scale) / scale }
    };
    Some(function(
        name,
        |_| Some(DataType::Float64),
        move |arguments| {
            let rounded: Float64Array = binary(&floats(&arguments[0])?, &floats(&arguments[1])?, to_digits)?;
            Ok(Arc::new(rounded))
        },
    ))
}

/// A float stands in for an exact number here, and 2.675 * 100 must count as 267.5 although it comes out a little less.
fn as_written(number: f64) -> f64 {
    let half = (number * 2.0).round() / 2.0;
    if (number - half).abs() <= number.abs() * f64::EPSILON * 1.5 { half } else { number }
}
