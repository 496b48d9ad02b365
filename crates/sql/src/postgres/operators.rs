//! The operators that DataFusion cannot plan, or plans wrongly, for the types of their operands.

use arrow::datatypes::DataType;
use datafusion::common::{DFSchema, ScalarValue};
use datafusion::error::Result;
use datafusion::logical_expr::planner::{ExprPlanner, PlannerResult, RawBinaryExpr};
use datafusion::logical_expr::{Expr, ExprSchemable, cast};
use datafusion::sql::sqlparser::ast::BinaryOperator::{
    ArrowAt, AtArrow, Divide, Eq, Gt, GtEq, Lt, LtEq, Minus, Multiply, NotEq, Plus,
};

use super::arithmetic::{NUMERIC_PLACES, quotient, wide_product};
use super::function::{LOCAL_TIME, is_interval};
use super::intervals::{self, INTERVAL};
use super::json;

#[derive(Debug)]
pub(crate) struct Operators;

impl ExprPlanner for Operators {
    fn plan_binary_op(&self, expr: RawBinaryExpr, schema: &DFSchema) -> Result<PlannerResult<RawBinaryExpr>> {
        let is_text = |side: &Expr| matches!(side, Expr::Literal(ScalarValue::Utf8(_), _));
        if !matches!(expr.op, Plus | Minus | Multiply | Divide | AtArrow | ArrowAt | Eq | NotEq | Lt | LtEq | Gt | GtEq)
        {
            return Ok(PlannerResult::Original(expr));
        }
        let (Ok(a), Ok(b)) = (expr.left.get_type(schema), expr.right.get_type(schema)) else {
            return Ok(PlannerResult::Original(expr));
        };
        let RawBinaryExpr { op, mut left, mut right } = expr;
        let is_number = |kind: &DataType| kind.is_numeric() || kind.is_null();
        let places = |kind: &DataType| if let DataType::Decimal128(_, places) = kind { *places } else { 0 };
        let planned = |expr| Ok(PlannerResult::Planned(expr));
        match op {
            Eq | NotEq if a == DataType::Boolean && is_text(&right) => right = cast(right, a),
            Multiply | Divide if is_interval(&a) && is_number(&b) => {
                return planned(intervals::scale(op == Divide).call(vec![left, right]));
            }
            Multiply if is_number(&a) && is_interval(&b) => {
                return planned(intervals::scale(false).call(vec![right, left]));
            }
            Plus if is_interval(&a) && is_interval(&b) && a != b => {
                return planned(intervals::sum().call(vec![left, right]));
            }
            Minus if is_interval(&a) && is_interval(&b) && a != b => {
                return planned(intervals::sum().call(vec![left, Expr::Negative(Box::new(right))]));
            }
            // Arrow's quotient has only four more decimal places than the dividend.
            Divide if is_number(&a) && is_number(&b) && (a.is_decimal() || b.is_decimal()) => {
                return planned(quotient().call(vec![left, right]));
            }
            Multiply if places(&a) >= NUMERIC_PLACES && places(&b) >= NUMERIC_PLACES => {
                return planned(wide_product().call(vec![left, right]));
            }
            // Arrow would keep it a date, and lose the hours.
            Plus | Minus if a == DataType::Date32 && is_interval(&b) => left = cast(left, LOCAL_TIME),
            Plus if b == DataType::Date32 && is_interval(&a) => right = cast(right, LOCAL_TIME),
            AtArrow if a.is_string() && b.is_string() => return planned(json::holds().call(vec![left, right])),
            ArrowAt if a.is_string() && b.is_string() => return planned(json::holds().call(vec![right, left])),
            Plus if matches!(a, DataType::Timestamp(..)) && is_text(&right) => right = cast(right, INTERVAL),
            // DataFusion would convert both to nanoseconds, whose range ends in the year 2262.
            _ if matches!(a, DataType::Timestamp(..)) && b == DataType::Date32 => right = cast(right, a),
            _ if a == DataType::Date32 && matches!(b, DataType::Timestamp(..)) => left = cast(left, b),
            _ if is_interval(&a) && is_text(&right) => right = cast(right, INTERVAL),
            _ => {}
        }
        Ok(PlannerResult::Original(RawBinaryExpr { op, left, right }))
    }
}
