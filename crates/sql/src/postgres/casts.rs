//! The corrections to a plan in which every cast is explicit. They keep each expression's type.
//!
//! DataFusion works in UTC throughout. Whatever depends on the session's time zone is given that zone here.

use std::sync::Arc;

use arrow::datatypes::DataType;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{DFSchema, ScalarValue};
use datafusion::error::Result;
use datafusion::functions::datetime::date_part;
use datafusion::logical_expr::expr::{InSubquery, ScalarFunction, SetComparison, WindowFunctionParams};
use datafusion::logical_expr::{
    BinaryExpr, Expr, ExprSchemable, LogicalPlan, Operator, Projection, WindowFrameBound, cast, lit,
};
use runlog_core::event::schema::timestamp;

use super::arithmetic::{checked, finite};
use super::function::{LOCAL_TIME, is_instant, is_interval, is_local};
use super::literal::{has_own_reading, read_as};
use super::text::as_text;
use super::zone::TimeZone;
use super::{intervals, times};
use crate::error::SqlError;

const FIELD_FUNCTIONS: [&str; 4] = ["extract_field", "extract_whole", "date_part_field", "date_part_whole"];
/// The fields of a time that DataFusion extracts as PostgreSQL does. Its function is faster, and can skip files by
/// year.
const BUILTIN_FIELDS: [&str; 10] = ["epoch", "year", "quarter", "month", "week", "day", "doy", "dow", "hour", "minute"];
/// The functions that give infinity or NaN in DataFusion where PostgreSQL fails.
const PARTIAL_FUNCTIONS: [&str; 10] = ["sqrt", "ln", "log", "log2", "log10", "exp", "power", "asin", "acos", "acosh"];

pub(super) struct Casts<'a> {
    pub schema: &'a DFSchema,
    pub zone: TimeZone,
}

fn take(expr: &mut Expr) -> Expr {
    std::mem::take(expr)
}

impl Casts<'_> {
    pub(super) fn corrected(&self, expr: Expr) -> Result<Expr> {
        let expr = expr.transform_up(|mut node| self.correct(&mut node).map(|()| Transformed::yes(node)))?.data;
        // Overflow checks are added last, and top-down: finding the type of nested calls is quadratic in their depth.
        Ok(expr.transform_down(|node| self.check_overflow(node))?.data)
    }

    fn check_overflow(&self, mut expr: Expr) -> Result<Transformed<Expr>> {
        if let Expr::BinaryExpr(BinaryExpr { left, op, right }) = &mut expr
            && let Some(function) = checked(*op)
            && let kind = right.get_type(self.schema)?
            && (kind.is_integer() || kind.is_floating())
            && kind == left.get_type(self.schema)?
        {
            return Ok(Transformed::yes(function.call(vec![take(left), take(right)])));
        }
        Ok(Transformed::no(expr))
    }

    fn correct(&self, expr: &mut Expr) -> Result<()> {
        let replacement = match expr {
            Expr::Cast(cast) => {
                self.prepare_cast(&mut cast.expr, cast.field.data_type())?;
                None
            }
            Expr::BinaryExpr(both) => self.of_operator(both)?,
            Expr::Between(between) => {
                for part in [&mut between.expr, &mut between.low, &mut between.high] {
                    self.by_length(part)?;
                }
                None
            }
            Expr::InSubquery(InSubquery { expr, subquery, .. })
            | Expr::SetComparison(SetComparison { expr, subquery, .. }) => {
                self.by_length(expr)?;
                self.rows_by_length(&mut subquery.subquery).map(|()| None)?
            }
            Expr::ScalarFunction(call) => self.of_call(call)?,
            Expr::WindowFunction(call) => self.refuse_days_in_frame(&call.params).map(|()| None)?,
            _ => None,
        };
        if let Some(replacement) = replacement {
            *expr = replacement;
        }
        Ok(())
    }

    /// Refuses a window frame of days or months outside UTC, because DataFusion would count them on UTC's calendar.
    fn refuse_days_in_frame(&self, window: &WindowFunctionParams) -> Result<()> {
        use WindowFrameBound::{Following, Preceding};
        let has_days = |bound: &WindowFrameBound| {
            matches!(bound, Preceding(ScalarValue::IntervalMonthDayNano(Some(length)))
                | Following(ScalarValue::IntervalMonthDayNano(Some(length))) if (length.months, length.days) != (0, 0))
        };
        if self.other_zone().is_some()
            && (has_days(&window.window_frame.start_bound) || has_days(&window.window_frame.end_bound))
            && let [key] = &window.order_by[..]
            && is_instant(&key.expr.get_type(self.schema)?)
        {
            let error = SqlError::query("a RANGE of days or months over instants is supported only in UTC");
            return Err(error
                .with_hint("give it in hours, or order by the time cast to timestamp")
                .with_state("0A000")
                .into());
        }
        Ok(())
    }

    /// Arrow compares months, then days, then time, so 25 hours would be less than a day.
    pub(super) fn by_length(&self, compared: &mut Expr) -> Result<()> {
        if let DataType::Interval(_) = compared.get_type(self.schema)? {
            *compared = intervals::length().call(vec![take(compared)]);
        }
        Ok(())
    }

    /// Applies [`Self::by_length`] to a subquery's only column.
    fn rows_by_length(&self, rows: &mut Arc<LogicalPlan>) -> Result<()> {
        let mut column = Expr::from(rows.schema().qualified_field(0));
        Casts { schema: rows.schema(), zone: self.zone }.by_length(&mut column)?;
        if !matches!(column, Expr::Column(_)) {
            *rows = Arc::new(LogicalPlan::Projection(Projection::try_new(vec![column], rows.clone())?));
        }
        Ok(())
    }

    fn zone_name(&self) -> Expr {
        lit(self.zone.name())
    }

    /// The session's time zone, or `None` if it is UTC, which DataFusion already uses.
    fn other_zone(&self) -> Option<TimeZone> {
        Some(self.zone).filter(|zone| *zone != TimeZone::UTC)
    }

    /// An instant as a local time, or a local time as an instant.
    fn converted(&self, time: Expr) -> Expr {
        times::timezone().call(vec![self.zone_name(), time])
    }

    fn prepare_cast(&self, value: &mut Expr, to: &DataType) -> Result<()> {
        let from = value.get_type(self.schema)?;
        let is_clock = matches!(to, DataType::Time32(_) | DataType::Time64(_));
        let is_printed_otherwise = (from.is_temporal() && from != DataType::Date32)
            || from.is_list()
            || from.is_floating()
            || from.is_decimal();
        if from.is_string() && has_own_reading(to) {
            *value = read_as().call(vec![take(value), lit(ScalarValue::try_from(to)?), self.zone_name()]);
        } else if to.is_string() && is_printed_otherwise {
            *value = as_text().call(vec![take(value), self.zone_name()]);
        } else if is_instant(&from) && (is_clock || (is_local(to) && self.other_zone().is_some())) {
            // A time of day is converted even in UTC, or files would be skipped as if it increased with the instant.
            *value = self.converted(take(value));
        } else if self.other_zone().is_some() && is_local(&from) && is_instant(to) {
            *value = self.converted(cast(take(value), LOCAL_TIME));
        }
        Ok(())
    }

    fn of_operator(&self, BinaryExpr { left, op, right }: &mut BinaryExpr) -> Result<Option<Expr>> {
        if matches!(op, Operator::And | Operator::Or) {
            return Ok(None);
        }
        if !op.is_numerical_operators() {
            self.by_length(left)?;
            return self.by_length(right).map(|()| None);
        }
        if self.other_zone().is_none() {
            return Ok(None);
        }
        let types = (left.get_type(self.schema)?, right.get_type(self.schema)?);
        let shift = |time: &mut Expr, step: Expr, kind| {
            cast(times::shift().call(vec![take(time), step, self.zone_name()]), kind)
        };
        Ok(match (*op, types) {
            (Operator::Plus, (time, DataType::Interval(_))) if is_instant(&time) => {
                Some(shift(left, take(right), time))
            }
            (Operator::Plus, (DataType::Interval(_), time)) if is_instant(&time) => {
                Some(shift(right, take(left), time))
            }
            (Operator::Minus, (time, DataType::Interval(_))) if is_instant(&time) => {
                Some(shift(left, Expr::Negative(Box::new(take(right))), time))
            }
            // DataFusion would take the local time to be in UTC.
            (Operator::Minus, (a @ DataType::Timestamp(..), b @ DataType::Timestamp(..)))
                if is_instant(&a) != is_instant(&b) =>
            {
                let (local, kind) = if is_instant(&a) { (right, a) } else { (left, b) };
                **local = cast(self.converted(take(local)), kind);
                None
            }
            _ => None,
        })
    }

    fn of_call(&self, call: &mut ScalarFunction) -> Result<Option<Expr>> {
        if matches!(call.name(), "as_is" | "as_varchar") {
            return Ok(call.args.first_mut().map(take));
        }
        if PARTIAL_FUNCTIONS.contains(&call.name()) {
            return Ok(Some(finite().call(vec![call.func.call(std::mem::take(&mut call.args)), lit(call.name())])));
        }
        let types = call.args.iter().map(|argument| argument.get_type(self.schema)).collect::<Result<Vec<_>>>()?;
        if call.name() == "to_char" && is_interval(&types[0]) {
            return Err(SqlError::query("to_char of an interval is not supported").with_state("0A000").into());
        }
        // DataFusion's own functions follow the zone that a value's type names.
        let label = |time: &mut Expr, kind: &DataType| {
            if let (DataType::Timestamp(unit, Some(_)), Some(zone)) = (kind, self.other_zone()) {
                *time = cast(take(time), DataType::Timestamp(*unit, Some(zone.label().into())));
            }
        };
        if let (name, [Expr::Literal(field, _), time, _]) = (call.func.name(), &mut call.args[..])
            && FIELD_FUNCTIONS.contains(&name)
            && let Some(field) = field.try_as_str().flatten().map(str::to_lowercase)
            && BUILTIN_FIELDS.contains(&field.as_str())
            && (is_instant(&types[1]) || is_local(&types[1]))
        {
            label(time, &types[1]);
            let value = date_part().call(vec![lit(field), take(time)]);
            return Ok(Some(cast(value, call.func.return_type(&types)?)));
        }
        if self.other_zone().is_none() {
            return Ok(None);
        }
        match (call.func.name(), &mut call.args[..]) {
            ("time_series", [.., named]) if is_instant(&types[0]) => *named = self.zone_name(),
            (name, [.., named]) if FIELD_FUNCTIONS.contains(&name) => *named = self.zone_name(),
            ("json_of" | "read_as", [.., named]) => *named = self.zone_name(),
            ("format" | "quote_literal", values) => {
                for (value, _) in values.iter_mut().zip(&types).filter(|(_, kind)| is_instant(kind)) {
                    *value = as_text().call(vec![take(value), self.zone_name()]);
                }
            }
            ("to_char", [time, _]) => label(time, &types[0]),
            ("date_part", [_, time]) => label(time, &types[1]),
            ("date_trunc", [_, time]) if is_instant(&types[1]) => {
                label(time, &types[1]);
                return Ok(Some(cast(call.func.call(std::mem::take(&mut call.args)), types[1].clone())));
            }
            ("to_timestamp", [_, _]) => {
                let as_if_in_utc = call.func.call(std::mem::take(&mut call.args));
                let kind = as_if_in_utc.get_type(self.schema).unwrap_or(timestamp());
                return Ok(Some(cast(self.converted(cast(as_if_in_utc, LOCAL_TIME)), kind)));
            }
            _ => {}
        }
        Ok(None)
    }
}
