//! Arithmetic that fails where DataFusion's would wrap round or give infinity, and rounds as PostgreSQL does.

use std::sync::Arc;

use arrow::array::Float64Array;
use arrow::compute::kernels::numeric;
use arrow::compute::{binary, try_binary};
use arrow::datatypes::DataType;
use arrow::error::ArrowError;
use datafusion::logical_expr::{Operator, ScalarUDF};

use super::function::{floats, function};

/// For two integers of one type.
pub(super) fn checked(operator: Operator) -> Option<ScalarUDF> {
    let (name, kernel): (_, fn(&_, &_) -> _) = match operator {
        Operator::Plus => ("add", |a, b| numeric::add(a, b)),
        Operator::Minus => ("subtract", |a, b| numeric::sub(a, b)),
        Operator::Multiply => ("multiply", |a, b| numeric::mul(a, b)),
        _ => return None,
    };
    Some(function(name, |types| types.first().cloned(), move |arguments| Ok(kernel(&arguments[0], &arguments[1])?)))
}

/// The name says which type PostgreSQL would give the result.
pub(super) fn divide(name: &'static str) -> ScalarUDF {
    function(
        name,
        |_| Some(DataType::Float64),
        |arguments| {
            let divide = |a: f64, b: f64| if b == 0.0 { Err(ArrowError::DivideByZero) } else { Ok(a / b) };
            let quotients: Float64Array = try_binary(&floats(&arguments[0])?, &floats(&arguments[1])?, divide)?;
            Ok(Arc::new(quotients))
        },
    )
}

/// `(number, digits)`, for the function of this name on a floating-point number. `round_even` is `round` of a double.
pub(super) fn rounding(name: &str) -> Option<ScalarUDF> {
    let (name, round): (_, fn(f64) -> f64) = match name {
        "round_even" => ("float_round", f64::round_ties_even),
        "round" => ("numeric_round", |number| as_written(number).round()),
        "trunc" => ("numeric_trunc", |number| as_written(number).trunc()),
        "floor" => ("numeric_floor", |number| as_written(number).floor()),
        "ceil" | "ceiling" => ("numeric_ceil", |number| as_written(number).ceil()),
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
