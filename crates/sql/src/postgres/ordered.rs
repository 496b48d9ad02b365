//! `percentile_cont`, `percentile_disc` and `mode`. DataFusion has only the first, and rounds its fraction.

use std::cmp::Ordering;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch, UInt32Array, UInt64Array, new_empty_array};
use arrow::compute::{SortOptions, concat, partition, sort, take};
use arrow::datatypes::{DataType, Field, FieldRef, Schema};
use datafusion::common::utils::SingleRowListArrayBuilder;
use datafusion::common::{ScalarValue, plan_err};
use datafusion::error::Result;
use datafusion::logical_expr::function::{AccumulatorArgs, StateFieldsArgs};
use datafusion::logical_expr::utils::AggregateOrderSensitivity;
use datafusion::logical_expr::{Accumulator, AggregateUDF, AggregateUDFImpl, ColumnarValue, Signature, Volatility};

use super::function::{floats, strictly};
use super::intervals::DURATION;
use crate::error::SqlError;

pub(super) fn aggregates() -> [AggregateUDF; 3] {
    let of = |statistic| {
        AggregateUDF::from(OrderedSetAggregate { statistic, signature: Signature::user_defined(Volatility::Immutable) })
    };
    [of(Statistic::PercentileCont).with_aliases(["quantile_cont"]), of(Statistic::PercentileDisc), of(Statistic::Mode)]
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
enum Statistic {
    PercentileCont,
    PercentileDisc,
    Mode,
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct OrderedSetAggregate {
    statistic: Statistic,
    signature: Signature,
}

impl AggregateUDFImpl for OrderedSetAggregate {
    fn name(&self) -> &str {
        match self.statistic {
            Statistic::PercentileCont => "percentile_cont",
            Statistic::PercentileDisc => "percentile_disc",
            Statistic::Mode => "mode",
        }
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn supports_within_group_clause(&self) -> bool {
        true
    }

    fn coerce_types(&self, types: &[DataType]) -> Result<Vec<DataType>> {
        let value = match (self.statistic, types.first()) {
            (Statistic::PercentileCont, Some(DataType::Duration(_))) => Some(DURATION),
            (Statistic::PercentileCont, Some(kind)) => {
                (kind.is_numeric() || kind.is_null()).then_some(DataType::Float64)
            }
            // Views would keep the whole of each batch alive.
            (_, Some(DataType::Utf8View)) => Some(DataType::Utf8),
            (_, kind) => kind.cloned(),
        };
        match (value, self.statistic, types) {
            (Some(value), Statistic::Mode, [_]) => Ok(vec![value]),
            (Some(value), Statistic::PercentileCont | Statistic::PercentileDisc, [_, fraction])
                if fraction.is_numeric() =>
            {
                Ok(vec![value, DataType::Float64])
            }
            _ => plan_err!(
                "{} does not take these; a percentile takes one fraction, WITHIN GROUP (ORDER BY a value)",
                self.name()
            ),
        }
    }

    fn return_type(&self, types: &[DataType]) -> Result<DataType> {
        Ok(types[0].clone())
    }

    fn state_fields(&self, arguments: StateFieldsArgs) -> Result<Vec<FieldRef>> {
        let values = DataType::new_list(arguments.return_type().clone(), true);
        Ok(vec![Field::new(format!("{}[values]", arguments.name), values, true).into()])
    }

    fn accumulator(&self, arguments: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        let no_rows = RecordBatch::new_empty(Arc::new(Schema::empty()));
        let fraction = match arguments.exprs.get(1).map(|fraction| fraction.evaluate(&no_rows)) {
            None => 0.0,
            Some(Ok(ColumnarValue::Scalar(ScalarValue::Float64(Some(fraction @ 0.0..=1.0))))) => fraction,
            Some(_) => {
                return Err(SqlError::query("a percentile must be a constant from 0 to 1").with_state("22003").into());
            }
        };
        Ok(Box::new(OrderedSetAccumulator {
            statistic: self.statistic,
            fraction,
            descending: arguments.order_bys.first().is_some_and(|order| order.options.descending),
            is_distinct: arguments.is_distinct,
            parts: vec![new_empty_array(arguments.return_type())],
        }))
    }

    fn order_sensitivity(&self) -> AggregateOrderSensitivity {
        AggregateOrderSensitivity::Insensitive
    }
}

#[derive(Debug)]
struct OrderedSetAccumulator {
    statistic: Statistic,
    fraction: f64,
    descending: bool,
    is_distinct: bool,
    /// The values in arrival order. Each array is at least twice as long as the next, so there are few.
    parts: Vec<ArrayRef>,
}

impl OrderedSetAccumulator {
    fn all(&self) -> Result<ArrayRef> {
        Ok(concat(&self.parts.iter().map(AsRef::as_ref).collect::<Vec<_>>())?)
    }

    /// The values in sorted order, without NULLs.
    fn sorted(&self) -> Result<ArrayRef> {
        let all = self.all()?;
        let sorted = sort(&all, Some(SortOptions { descending: self.descending, nulls_first: false }))?;
        Ok(sorted.slice(0, all.len() - all.logical_null_count()))
    }
}

impl Accumulator for OrderedSetAccumulator {
    fn update_batch(&mut self, arguments: &[ArrayRef]) -> Result<()> {
        // A slice is copied, or it would keep all of its batch.
        let mut part = take(&arguments[0], &UInt32Array::from_iter_values(0..arguments[0].len() as u32), None)?;
        while let Some(last) = self.parts.pop_if(|last| last.len() < 2 * part.len()) {
            part = concat(&[&last, &part])?;
        }
        self.parts.extend(Some(part).filter(|part| !part.is_empty()));
        Ok(())
    }

    fn merge_batch(&mut self, states: &[ArrayRef]) -> Result<()> {
        states[0].as_list::<i32>().iter().flatten().try_for_each(|values| self.update_batch(&[values]))
    }

    /// The rows that leave a window are its oldest.
    fn retract_batch(&mut self, arguments: &[ArrayRef]) -> Result<()> {
        let (all, gone) = (self.all()?, arguments[0].len());
        self.parts = vec![all.slice(gone, all.len() - gone)];
        Ok(())
    }

    fn supports_retract_batch(&self) -> bool {
        true
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        Ok(vec![SingleRowListArrayBuilder::new(self.all()?).build_list_scalar()])
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        let mut values = self.sorted()?;
        if values.is_empty() {
            return ScalarValue::try_from(values.data_type());
        }
        let runs = || partition(std::slice::from_ref(&values)).map(|runs| runs.ranges());
        if self.statistic == Statistic::Mode {
            let longest = runs()?.into_iter().max_by(|a, b| a.len().cmp(&b.len()).then(Ordering::Greater));
            return ScalarValue::try_from_array(&values, longest.map_or(0, |run| run.start));
        }
        if self.is_distinct {
            let firsts = UInt64Array::from_iter_values(runs()?.iter().map(|run| run.start as u64));
            values = take(&values, &firsts, None)?;
        }
        if self.statistic == Statistic::PercentileDisc {
            let position = (self.fraction * values.len() as f64).ceil() as usize;
            return ScalarValue::try_from_array(&values, position.max(1) - 1);
        }
        let position = self.fraction * (values.len() - 1) as f64;
        let pair = values.slice(position as usize, (position.ceil() - position.floor()) as usize + 1);
        let is_duration = *pair.data_type() == DURATION;
        let numbers = floats(&if is_duration { strictly(&pair, &DataType::Int64)? } else { pair })?;
        let (low, high) = (numbers.value(0), numbers.value(numbers.len() - 1));
        let between = if numbers.len() == 1 { low } else { low + position.fract() * (high - low) };
        Ok(if is_duration {
            ScalarValue::DurationMicrosecond(Some(between.round_ties_even() as i64))
        } else {
            between.into()
        })
    }

    fn size(&self) -> usize {
        size_of::<Self>() + self.parts.iter().map(|part| part.get_array_memory_size()).sum::<usize>()
    }
}
