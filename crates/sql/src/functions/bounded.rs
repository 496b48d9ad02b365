//! DataFusion does not count a function's result against a query's memory. For the functions that can make a huge value
//! from a small one, we therefore estimate the result's size before the call.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::compute::cast;
use arrow::datatypes::{DataType, FieldRef, Int64Type, IntervalMonthDayNanoType, TimeUnit};
use bytesize::ByteSize;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::error::Result;
use datafusion::logical_expr::{
    ColumnarValue, Documentation, Expr, LogicalPlan, ReturnFieldArgs, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl,
    Signature,
};
use runlog_core::error::ErrorKind;

use crate::error::SqlError;

/// The limits for one batch of rows: on one function's result, and on all of a query's results together.
const MAX_BYTES: u64 = 64 << 20;
const MAX_TOTAL_BYTES: u64 = 128 << 20;

pub(crate) fn can_grow(function: &ScalarUDF) -> bool {
    Growth::of(function).is_some()
}

/// Wraps a function that can grow a value, so that it refuses too large a result. Other functions are unchanged.
pub(super) fn bounded(function: Arc<ScalarUDF>) -> Arc<ScalarUDF> {
    bounded_to(function, MAX_BYTES)
}

fn bounded_to(function: Arc<ScalarUDF>, max_bytes: u64) -> Arc<ScalarUDF> {
    match Growth::of(&function) {
        Some(growth) => Arc::new(ScalarUDF::new_from_impl(Bounded { function, growth, max_bytes })),
        None => function,
    }
}

/// Divides [`MAX_TOTAL_BYTES`] equally among the plan's `results` calls that can grow a value.
pub(crate) fn share_growth(plan: LogicalPlan, results: u64) -> Result<LogicalPlan> {
    let part = MAX_TOTAL_BYTES / results.max(1);
    if part >= MAX_BYTES {
        return Ok(plan);
    }
    let limit = |expr| match expr {
        Expr::ScalarFunction(mut call) if can_grow(&call.func) => {
            call.func = bounded_to(call.func, part);
            Ok(Transformed::yes(Expr::ScalarFunction(call)))
        }
        other => Ok(Transformed::no(other)),
    };
    Ok(plan.transform_up_with_subqueries(|step| step.map_expressions(|expr| expr.transform_up(limit)))?.data)
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
enum Growth {
    RepeatText,
    Pad,
    Replace,
    ReplaceMatches,
    RepeatItem,
    Separate,
    Series,
    /// Edit distance, which costs time rather than memory and cannot be interrupted.
    Distance,
}

impl Growth {
    fn of(function: &ScalarUDF) -> Option<Self> {
        Some(match function.name() {
            "repeat" => Self::RepeatText,
            "lpad" | "rpad" => Self::Pad,
            "replace" => Self::Replace,
            "regexp_replace" => Self::ReplaceMatches,
            "array_repeat" | "array_resize" => Self::RepeatItem,
            "array_to_string" => Self::Separate,
            "range" | "generate_series" => Self::Series,
            "levenshtein" => Self::Distance,
            _ => return None,
        })
    }

    /// About how many bytes the result would have beyond the arguments'.
    fn bytes(self, arguments: &[ColumnarValue], rows: usize) -> Result<f64> {
        let numbers = |index: usize| numbers(&arguments[index].to_array(rows)?);
        let texts = |index: usize| match &arguments[index] {
            // Cast first, so that a long constant is not copied for each row.
            ColumnarValue::Scalar(value) => value.cast_to(&DataType::Utf8View)?.to_array_of_size(rows),
            ColumnarValue::Array(array) => Ok(cast(array, &DataType::Utf8View)?),
        };
        Ok(match self {
            Self::RepeatText => texts(0)?
                .as_string_view()
                .lengths()
                .zip(numbers(1)?)
                .map(|(length, count)| f64::from(length) * count.max(0.0))
                .sum(),
            Self::Pad => numbers(1)?.iter().map(|length| length.max(0.0)).sum(),
            Self::Replace => {
                let arrays = [texts(0)?, texts(1)?, texts(2)?];
                let added = |row| {
                    let [text, from, to] = arrays.each_ref().map(|array| array.as_string_view().value(row));
                    if to.len() > from.len() {
                        (text.matches(from).count() * (to.len() - from.len())) as f64
                    } else {
                        0.0
                    }
                };
                (0..rows).map(added).sum()
            }
            Self::ReplaceMatches => {
                let (text, to) = (texts(0)?, texts(2)?);
                // Without flags there is one match at most. With them, the guess is one in every eight bytes.
                let matches = |length: u32| if arguments.len() > 3 { 1.0 + f64::from(length) / 8.0 } else { 1.0 };
                let lengths = text.as_string_view().lengths().zip(to.as_string_view().lengths());
                lengths.map(|(text, to)| matches(text) * f64::from(to)).sum()
            }
            Self::Separate => {
                let (mut items, mut lists) = (0.0, vec![arguments[0].to_array(1)?.to_data()]);
                while let Some(list) = lists.pop() {
                    items = list.len() as f64;
                    lists.extend(list.child_data().first().cloned());
                }
                let copies = if matches!(arguments[0], ColumnarValue::Scalar(_)) { rows as f64 } else { 1.0 };
                let mut separator = 0;
                for index in 1..arguments.len() {
                    separator += texts(index)?.as_string_view().lengths().max().unwrap_or(0);
                }
                items * copies * f64::from(separator)
            }
            Self::RepeatItem => {
                let mut item = 8;
                for argument in arguments {
                    let some = argument.to_array(1)?;
                    item += some.to_data().get_slice_memory_size()? / some.len().max(1);
                }
                numbers(1)?.iter().map(|count| count.max(0.0) * item as f64).sum()
            }
            Self::Distance => {
                let (first, second) = (texts(0)?, texts(1)?);
                let lengths = first.as_string_view().lengths().zip(second.as_string_view().lengths());
                // Sixteen comparisons count as a byte, which limits a call to a few seconds.
                lengths.map(|(first, second)| f64::from(first) * f64::from(second) / 16.0).sum()
            }
            Self::Series => {
                let or = |index: usize, default| {
                    if index < arguments.len() { numbers(index) } else { Ok(vec![default; rows]) }
                };
                let (first, second, step) = (or(0, 0.0)?, or(1, 0.0)?, or(2, 1.0)?);
                (0..rows)
                    .filter(|row| step[*row] != 0.0)
                    .map(|row| 8.0 * ((second[row] - first[row]) / step[row]).abs())
                    .sum()
            }
        })
    }
}

/// The values as floats: times and intervals in microseconds, and NULL as zero.
fn numbers(array: &ArrayRef) -> Result<Vec<f64>> {
    const DAY: f64 = 86_400e6;
    if let Some(intervals) = array.as_primitive_opt::<IntervalMonthDayNanoType>() {
        let intervals = intervals.iter().map(Option::unwrap_or_default);
        return Ok(intervals
            .map(|step| (f64::from(step.months) * 30.0 + f64::from(step.days)) * DAY + step.nanoseconds as f64 / 1e3)
            .collect());
    }
    let mut array = array.clone();
    if array.data_type().is_temporal() {
        array = cast(&array, &DataType::Timestamp(TimeUnit::Microsecond, None))?;
    }
    Ok(cast(&array, &DataType::Int64)?
        .as_primitive::<Int64Type>()
        .iter()
        .map(|number| number.unwrap_or(0) as f64)
        .collect())
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct Bounded {
    function: Arc<ScalarUDF>,
    growth: Growth,
    max_bytes: u64,
}

impl ScalarUDFImpl for Bounded {
    fn name(&self) -> &str {
        self.function.name()
    }

    fn aliases(&self) -> &[String] {
        self.function.aliases()
    }

    fn signature(&self) -> &Signature {
        self.function.signature()
    }

    fn coerce_types(&self, types: &[DataType]) -> Result<Vec<DataType>> {
        self.function.coerce_types(types)
    }

    fn return_type(&self, types: &[DataType]) -> Result<DataType> {
        self.function.return_type(types)
    }

    fn return_field_from_args(&self, arguments: ReturnFieldArgs) -> Result<FieldRef> {
        self.function.return_field_from_args(arguments)
    }

    fn documentation(&self) -> Option<&Documentation> {
        self.function.documentation()
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        if self.growth.bytes(&call.args, call.number_rows)? > self.max_bytes as f64 {
            let message = match self.growth {
                Growth::Distance => format!("the texts are too large for {}", self.name()),
                _ => format!("{} would make more than {} at once", self.name(), ByteSize(self.max_bytes)),
            };
            return Err(SqlError::new(ErrorKind::TooLarge, message).into());
        }
        self.function.invoke_with_args(call)
    }
}
