//! Array operations in which DataFusion treats a NULL or a negative position differently from PostgreSQL.

use std::sync::Arc;

use arrow::array::{AsArray, Int64Array, ListArray, UInt32Array};
use arrow::buffer::OffsetBuffer;
use arrow::compute::kernels::cmp::distinct;
use arrow::compute::{filter, take};
use arrow::datatypes::DataType;
use datafusion::logical_expr::ScalarUDF;
use datafusion::logical_expr::type_coercion::binary::comparison_coercion;
use datafusion::sql::sqlparser::ast::{AccessExpr, Expr, Subscript, UnaryOperator};

use super::function::{function, integers, strictly};
use crate::ast::{self, filled};
use crate::error::{Result, SqlError};

/// `array_remove(list, value)` takes out every item that is not distinct from the value, which may be NULL.
pub(super) fn remove() -> ScalarUDF {
    let returns = |types: &[DataType]| match types {
        [list @ DataType::List(item), value] => comparison_coercion(item.data_type(), value).map(|_| list.clone()),
        _ => None,
    };
    function("array_remove", returns, |arguments| {
        let (field, offsets, items, nulls) = arguments[0].as_list::<i32>().clone().into_parts();
        let first = offsets[0] as usize;
        let items = items.slice(first, offsets[offsets.len() - 1] as usize - first);
        let rows = offsets.lengths().zip(0..).flat_map(|(length, row)| std::iter::repeat_n(row, length));
        let values = take(&arguments[1], &UInt32Array::from_iter_values(rows), None)?;
        let kind = comparison_coercion(items.data_type(), values.data_type()).unwrap_or(DataType::Null);
        let kept = distinct(&strictly(&items, &kind)?, &strictly(&values, &kind)?)?;
        let length = |ends: &[i32]| kept.slice(ends[0] as usize - first, (ends[1] - ends[0]) as usize).true_count();
        let offsets = OffsetBuffer::from_lengths(offsets.windows(2).map(length));
        Ok(Arc::new(ListArray::try_new(field, offsets, filter(&items, &kept)?, nulls)?))
    })
}

/// A negative position is out of range in PostgreSQL, but counts from the array's end in DataFusion.
pub(super) fn correct_positions(access: &mut AccessExpr) -> Result<()> {
    let positions: Vec<&mut Expr> = match access {
        AccessExpr::Subscript(Subscript::Index { index }) => vec![index],
        AccessExpr::Subscript(Subscript::Slice { lower_bound, upper_bound, .. }) => {
            lower_bound.iter_mut().chain(upper_bound).collect()
        }
        AccessExpr::Dot(_) => Vec::new(),
    };
    for position in positions {
        match position {
            Expr::Value(_) if ast::parameter(position).is_none() => {}
            Expr::UnaryOp { op: UnaryOperator::Minus, expr } if matches!(**expr, Expr::Value(_)) => {
                let error =
                    SqlError::query("a negative position is NULL to PostgreSQL, and counts from the end to others");
                return Err(error.with_hint("write a[cardinality(a)] for the last item").with_state("0A000"));
            }
            _ => *position = filled("not_negative($1)", [ast::take(position)]),
        }
    }
    Ok(())
}

/// `not_negative(position)`. The key of a map is left as it is.
pub(super) fn not_negative() -> ScalarUDF {
    function(
        "not_negative",
        |types| types.first().cloned(),
        |arguments| {
            if !arguments[0].data_type().is_integer() {
                return Ok(arguments[0].clone());
            }
            let positions = integers(&arguments[0])?;
            Ok(Arc::<Int64Array>::new(positions.unary(|position| position.max(0))))
        },
    )
}
