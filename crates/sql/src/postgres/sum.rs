//! `sum`, failing where DataFusion's would wrap round.

use std::collections::HashMap;
use std::hash::Hash;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, ArrowNativeTypeOp, ArrowPrimitiveType, AsArray, BooleanArray, PrimitiveArray};
use arrow::buffer::NullBuffer;
use arrow::compute::sum_checked;
use arrow::datatypes::{
    DataType, Decimal128Type, DurationMicrosecondType, DurationNanosecondType, FieldRef, Int64Type,
    IntervalMonthDayNanoType, IntervalUnit, TimeUnit, UInt64Type,
};
use datafusion::common::ScalarValue;
use datafusion::common::utils::SingleRowListArrayBuilder;
use datafusion::error::{DataFusionError, Result};
use datafusion::functions_aggregate::sum::Sum;
use datafusion::logical_expr::function::{AccumulatorArgs, StateFieldsArgs};
use datafusion::logical_expr::utils::AggregateOrderSensitivity;
use datafusion::logical_expr::{
    Accumulator, AggregateUDF, AggregateUDFImpl, Documentation, EmitTo, GroupsAccumulator, ReversedUDAF, Signature,
};
use datafusion::physical_expr::NullState;

use crate::error::SqlError;

pub(super) fn sum() -> AggregateUDF {
    CheckedSum { builtin: Sum::new() }.into()
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct CheckedSum {
    /// DataFusion's `sum`, which supplies the types and sums floats.
    builtin: Sum,
}

/// `$checked::new` for a type that can wrap round, or else the `$builtin` accumulator.
macro_rules! by_type {
    ($arguments:ident, $checked:ident, $builtin:expr) => {
        match $arguments.return_type() {
            DataType::Int64 => Ok(Box::new($checked::<Int64Type>::new(&$arguments))),
            DataType::UInt64 => Ok(Box::new($checked::<UInt64Type>::new(&$arguments))),
            DataType::Decimal128(..) => Ok(Box::new($checked::<Decimal128Type>::new(&$arguments))),
            DataType::Duration(TimeUnit::Microsecond) => {
                Ok(Box::new($checked::<DurationMicrosecondType>::new(&$arguments)))
            }
            DataType::Duration(TimeUnit::Nanosecond) => {
                Ok(Box::new($checked::<DurationNanosecondType>::new(&$arguments)))
            }
            DataType::Interval(IntervalUnit::MonthDayNano) => {
                Ok(Box::new($checked::<IntervalMonthDayNanoType>::new(&$arguments)))
            }
            _ => $builtin,
        }
    };
}

impl AggregateUDFImpl for CheckedSum {
    fn name(&self) -> &str {
        self.builtin.name()
    }

    fn signature(&self) -> &Signature {
        self.builtin.signature()
    }

    fn documentation(&self) -> Option<&Documentation> {
        self.builtin.documentation()
    }

    fn return_type(&self, types: &[DataType]) -> Result<DataType> {
        self.builtin.return_type(types)
    }

    fn state_fields(&self, arguments: StateFieldsArgs) -> Result<Vec<FieldRef>> {
        self.builtin.state_fields(arguments)
    }

    fn accumulator(&self, arguments: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        by_type!(arguments, Total, self.builtin.accumulator(arguments))
    }

    fn create_sliding_accumulator(&self, arguments: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        by_type!(arguments, Total, self.builtin.create_sliding_accumulator(arguments))
    }

    fn groups_accumulator_supported(&self, arguments: AccumulatorArgs) -> bool {
        !arguments.is_distinct
    }

    fn create_groups_accumulator(&self, arguments: AccumulatorArgs) -> Result<Box<dyn GroupsAccumulator>> {
        by_type!(arguments, Totals, self.builtin.create_groups_accumulator(arguments))
    }

    fn reverse_expr(&self) -> ReversedUDAF {
        ReversedUDAF::Identical
    }

    fn order_sensitivity(&self) -> AggregateOrderSensitivity {
        AggregateOrderSensitivity::Insensitive
    }
}

fn out_of_range() -> DataFusionError {
    let error = SqlError::query("a sum is out of its type's range");
    error.with_hint("cast what is summed to numeric, or to float8").with_state("22003").into()
}

/// The sum of one group, or of a window's frame.
#[derive(Debug)]
struct Total<T: ArrowPrimitiveType> {
    kind: DataType,
    sum: T::Native,
    /// The number of values in the sum.
    count: usize,
    /// With `DISTINCT`, how many times each value has occurred.
    copies: Option<HashMap<T::Native, usize>>,
}

impl<T: ArrowPrimitiveType> Total<T> {
    fn new(arguments: &AccumulatorArgs) -> Self {
        let copies = arguments.is_distinct.then(HashMap::new);
        Self { kind: arguments.return_type().clone(), sum: T::Native::ZERO, count: 0, copies }
    }
}

impl<T: ArrowPrimitiveType<Native: Hash + Eq> + std::fmt::Debug + Send + Sync> Total<T> {
    /// Adds values, or takes out those that leave a frame.
    fn change(&mut self, values: &ArrayRef, is_adding: bool) -> Result<()> {
        let mut values = values.as_primitive::<T>().clone();
        if let Some(copies) = &mut self.copies {
            let is_first_or_last = |value: &T::Native| {
                let count = copies.entry(*value).or_default();
                *count = if is_adding { *count + 1 } else { *count - 1 };
                *count == usize::from(is_adding)
            };
            values = PrimitiveArray::from_iter_values(values.iter().flatten().filter(is_first_or_last));
        }
        let (part, count) = (sum_checked(&values).map_err(|_| out_of_range())?, values.len() - values.null_count());
        let part = part.unwrap_or(T::Native::ZERO);
        let sum = if is_adding { self.sum.add_checked(part) } else { self.sum.sub_checked(part) };
        self.sum = sum.map_err(|_| out_of_range())?;
        self.count = if is_adding { self.count + count } else { self.count - count };
        Ok(())
    }
}

impl<T: ArrowPrimitiveType<Native: Hash + Eq> + std::fmt::Debug + Send + Sync> Accumulator for Total<T> {
    fn update_batch(&mut self, arguments: &[ArrayRef]) -> Result<()> {
        self.change(&arguments[0], true)
    }

    fn retract_batch(&mut self, arguments: &[ArrayRef]) -> Result<()> {
        self.change(&arguments[0], false)
    }

    fn supports_retract_batch(&self) -> bool {
        true
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        let Some(copies) = &self.copies else { return Ok(vec![self.evaluate()?]) };
        let values = PrimitiveArray::<T>::from_iter_values(copies.keys().copied()).with_data_type(self.kind.clone());
        Ok(vec![SingleRowListArrayBuilder::new(Arc::new(values)).build_list_scalar()])
    }

    fn merge_batch(&mut self, states: &[ArrayRef]) -> Result<()> {
        match states[0].as_list_opt::<i32>() {
            Some(lists) => lists.iter().flatten().try_for_each(|values| self.change(&values, true)),
            None => self.update_batch(states),
        }
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        ScalarValue::new_primitive::<T>((self.count > 0).then_some(self.sum), &self.kind)
    }

    fn size(&self) -> usize {
        size_of::<Self>() + self.copies.as_ref().map_or(0, HashMap::capacity) * size_of::<(T::Native, usize)>()
    }
}

/// The sums of many groups.
struct Totals<T: ArrowPrimitiveType> {
    kind: DataType,
    sums: Vec<T::Native>,
    nulls: NullState,
}

impl<T: ArrowPrimitiveType> Totals<T> {
    fn new(arguments: &AccumulatorArgs) -> Self {
        Self { kind: arguments.return_type().clone(), sums: Vec::new(), nulls: NullState::new() }
    }

    fn array(&self, sums: arrow::buffer::ScalarBuffer<T::Native>, nulls: Option<NullBuffer>) -> ArrayRef {
        Arc::new(PrimitiveArray::<T>::new(sums, nulls).with_data_type(self.kind.clone()))
    }
}

impl<T: ArrowPrimitiveType + Send> GroupsAccumulator for Totals<T> {
    fn update_batch(
        &mut self,
        arguments: &[ArrayRef],
        groups: &[usize],
        filter: Option<&BooleanArray>,
        group_count: usize,
    ) -> Result<()> {
        self.sums.resize(group_count, T::Native::ZERO);
        let (sums, mut fits) = (&mut self.sums[..], true);
        self.nulls.accumulate(groups, arguments[0].as_primitive::<T>(), filter, group_count, |group, value| match sums
            [group]
            .add_checked(value)
        {
            Ok(sum) => sums[group] = sum,
            Err(_) => fits = false,
        });
        if fits { Ok(()) } else { Err(out_of_range()) }
    }

    fn merge_batch(&mut self, states: &[ArrayRef], groups: &[usize], group_count: usize) -> Result<()> {
        self.update_batch(states, groups, None, group_count)
    }

    fn evaluate(&mut self, emit: EmitTo) -> Result<ArrayRef> {
        let (sums, nulls) = (emit.take_needed(&mut self.sums), self.nulls.build(emit));
        Ok(self.array(sums.into(), nulls))
    }

    fn state(&mut self, emit: EmitTo) -> Result<Vec<ArrayRef>> {
        Ok(vec![self.evaluate(emit)?])
    }

    fn convert_to_state(&self, arguments: &[ArrayRef], filter: Option<&BooleanArray>) -> Result<Vec<ArrayRef>> {
        let values = arguments[0].as_primitive::<T>();
        let kept = filter.and_then(|filter| NullBuffer::union(Some(&filter.values().clone().into()), filter.nulls()));
        Ok(vec![self.array(values.values().clone(), NullBuffer::union(values.nulls(), kept.as_ref()))])
    }

    fn size(&self) -> usize {
        self.sums.capacity() * size_of::<T::Native>() + self.nulls.size()
    }
}
