//! `array_agg` and `string_agg` make one value of many rows. A window or a join then copies it for each row, in memory
//! that DataFusion does not count, so a server checks the size first.

use std::hash::{Hash, Hasher};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::datatypes::{DataType, FieldRef};
use datafusion::common::ScalarValue;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::error::Result;
use datafusion::logical_expr::function::AccumulatorArgs;
use datafusion::logical_expr::{
    Accumulator, AggregateUDF, AggregateUDFImpl, ColumnarValue, Expr, Filter, LogicalPlan, Signature, Volatility,
    WindowFunctionDefinition, create_udf,
};

use crate::error::{Error, ErrorKind};

/// The largest list or collected text that a join takes, and the rows in a batch of a query that joins any.
const MAX_JOINED_BYTES: usize = 1 << 20;
const JOINED_ROWS: usize = 256;
/// For all the rows of all a query's windows.
const MAX_WINDOW_BYTES: usize = 256 << 20;

pub(super) struct Guarded {
    pub plan: LogicalPlan,
    /// The most rows that a batch should have.
    pub rows: usize,
}

/// Takes a plan that has been optimized.
pub(super) fn guard(plan: LogicalPlan) -> Result<Guarded> {
    let (made, mut rows) = (Arc::default(), usize::MAX);
    let plan = plan.transform_up_with_subqueries(|step| match step {
        LogicalPlan::Window(_) => step.map_expressions(|expr| expr.transform_up(|expr| Ok(metered(expr, &made)))),
        LogicalPlan::Join(_) | LogicalPlan::Subquery(_) => {
            let checked = step.map_children(with_size_checks)?;
            if checked.transformed {
                rows = JOINED_ROWS;
            }
            Ok(checked)
        }
        other => Ok(Transformed::no(other)),
    })?;
    Ok(Guarded { plan: plan.data, rows })
}

fn with_size_checks(input: LogicalPlan) -> Result<Transformed<LogicalPlan>> {
    let mut checks = Vec::new();
    for (table, field) in input.schema().iter() {
        // Stored text is in views, which a join does not copy.
        if let kind @ (DataType::List(_) | DataType::LargeUtf8) = field.data_type() {
            let check = Arc::new(require_small);
            let is_small = create_udf("is_small", vec![kind.clone()], DataType::Boolean, Volatility::Volatile, check);
            checks.push(is_small.call(vec![Expr::from((table, field))]));
        }
    }
    Ok(match checks.into_iter().reduce(Expr::and) {
        Some(checks) => Transformed::yes(LogicalPlan::Filter(Filter::try_new(checks, Arc::new(input))?)),
        None => Transformed::no(input),
    })
}

fn require_small(arguments: &[ColumnarValue]) -> Result<ColumnarValue> {
    let values = arguments[0].to_array(1)?;
    let largest = match values.as_list_opt::<i32>() {
        Some(lists) => {
            let item = lists.values().to_data().get_slice_memory_size()? / lists.values().len().max(1);
            lists.offsets().lengths().max().unwrap_or(0) * item
        }
        None => values.as_string::<i64>().offsets().lengths().max().unwrap_or(0),
    };
    if largest > MAX_JOINED_BYTES {
        let message = format!("a list or text of over {} MiB cannot be copied for each row", MAX_JOINED_BYTES >> 20);
        return Err(Error::new(ErrorKind::TooLarge, message).into());
    }
    Ok(ColumnarValue::Scalar(true.into()))
}

fn metered(expr: Expr, made: &Arc<AtomicUsize>) -> Transformed<Expr> {
    let Expr::WindowFunction(mut window) = expr else { return Transformed::no(expr) };
    if let WindowFunctionDefinition::AggregateUDF(function) = &mut window.fun
        && matches!(function.name(), "array_agg" | "string_agg")
    {
        *function = Arc::new(AggregateUDF::new_from_impl(Metered { function: function.clone(), made: made.clone() }));
        return Transformed::yes(Expr::WindowFunction(window));
    }
    Transformed::no(Expr::WindowFunction(window))
}

#[derive(Debug)]
struct Metered {
    function: Arc<AggregateUDF>,
    /// The bytes that the query's windows have made.
    made: Arc<AtomicUsize>,
}

impl Metered {
    fn meter(&self, inner: Box<dyn Accumulator>) -> Box<dyn Accumulator> {
        Box::new(Meter { inner, new_rows: 0, made: self.made.clone() })
    }
}

impl PartialEq for Metered {
    fn eq(&self, other: &Self) -> bool {
        self.function == other.function
    }
}

impl Eq for Metered {}

impl Hash for Metered {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.function.hash(state);
    }
}

impl AggregateUDFImpl for Metered {
    fn name(&self) -> &str {
        self.function.name()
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

    fn return_field(&self, fields: &[FieldRef]) -> Result<FieldRef> {
        self.function.return_field(fields)
    }

    fn accumulator(&self, arguments: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        Ok(self.meter(self.function.accumulator(arguments)?))
    }

    fn create_sliding_accumulator(&self, arguments: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        Ok(self.meter(self.function.create_sliding_accumulator(arguments)?))
    }
}

#[derive(Debug)]
struct Meter {
    inner: Box<dyn Accumulator>,
    /// Rows that come in together share one result, and each gets a copy.
    new_rows: usize,
    made: Arc<AtomicUsize>,
}

impl Accumulator for Meter {
    fn update_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        self.new_rows += values[0].len();
        self.inner.update_batch(values)
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        let value = self.inner.evaluate()?;
        let bytes = value.to_array()?.to_data().get_slice_memory_size()? * std::mem::take(&mut self.new_rows).max(1);
        if self.made.fetch_add(bytes, Relaxed) + bytes > MAX_WINDOW_BYTES {
            let message = format!("a window would make more than {} MiB of lists or text", MAX_WINDOW_BYTES >> 20);
            return Err(Error::new(ErrorKind::TooLarge, message).with_hint("use GROUP BY, or a narrower frame").into());
        }
        Ok(value)
    }

    fn size(&self) -> usize {
        self.inner.size()
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        self.inner.state()
    }

    fn merge_batch(&mut self, states: &[ArrayRef]) -> Result<()> {
        self.inner.merge_batch(states)
    }

    fn retract_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        self.inner.retract_batch(values)
    }

    fn supports_retract_batch(&self) -> bool {
        self.inner.supports_retract_batch()
    }
}
