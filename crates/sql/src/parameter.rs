//! Values for a query's `$1`, `$2` and so on. They are bound to the plan, and never become SQL text.

use std::ops::ControlFlow;

use arrow::datatypes::DataType;
use chrono::{DateTime, NaiveDate, TimeDelta, Utc};
use datafusion::common::ScalarValue;
use datafusion::logical_expr::type_coercion::binary::type_union_resolution;
use datafusion::sql::sqlparser::ast::{Expr, Statement, Value};
use runlog_core::text::counted;
use runlog_core::time::Timestamp;
use rust_decimal::Decimal;
use serde::{Deserialize, Serialize};

use crate::error::{Result, SqlError};
use crate::walk;

/// The content type of a [`BoundQuery`].
pub const BOUND_QUERY: &str = "application/vnd.runlog.query+json";

/// The value of one `$1`. Make it with `into()`.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
#[warn(missing_docs)]
pub enum Parameter {
    /// An instant, to the microsecond.
    Timestamp(DateTime<Utc>),
    /// A day.
    Date(NaiveDate),
    /// An interval of this many microseconds.
    Microseconds(i64),
    /// An exact number.
    Decimal(Decimal),
    /// NULL.
    #[serde(untagged)]
    Null,
    /// True or false.
    #[serde(untagged)]
    Boolean(bool),
    /// A whole number.
    #[serde(untagged)]
    Integer(i64),
    /// A floating-point number.
    #[serde(untagged)]
    Float(f64),
    /// Text.
    #[serde(untagged)]
    Text(String),
    /// An array, as in `status = ANY($1)`.
    #[serde(untagged)]
    List(Vec<Parameter>),
}

macro_rules! from {
    ($($kind:ty => $variant:ident),* $(,)?) => {
        $(impl From<$kind> for Parameter {
            fn from(value: $kind) -> Self {
                Self::$variant(value.into())
            }
        })*
    };
}

from! {
    bool => Boolean, i32 => Integer, u32 => Integer, i64 => Integer, f64 => Float, &str => Text, String => Text,
    DateTime<Utc> => Timestamp, NaiveDate => Date, Decimal => Decimal,
}

impl From<TimeDelta> for Parameter {
    fn from(length: TimeDelta) -> Self {
        Self::Microseconds(length.num_microseconds().unwrap_or(i64::MAX))
    }
}

impl<T: Into<Self>> From<Option<T>> for Parameter {
    fn from(value: Option<T>) -> Self {
        value.map_or(Self::Null, Into::into)
    }
}

impl<T: Into<Self>> From<Vec<T>> for Parameter {
    fn from(items: Vec<T>) -> Self {
        Self::List(items.into_iter().map(Into::into).collect())
    }
}

#[warn(missing_docs)]
impl Parameter {
    fn scalar(&self) -> Result<ScalarValue> {
        Ok(match self {
            Self::Null => ScalarValue::Null,
            Self::Boolean(value) => (*value).into(),
            Self::Integer(value) => (*value).into(),
            Self::Float(value) => (*value).into(),
            Self::Text(text) => text.as_str().into(),
            Self::Timestamp(time) => {
                ScalarValue::TimestampMicrosecond(Some(time.timestamp_micros()), Some("UTC".into()))
            }
            Self::Date(date) => {
                ScalarValue::Date32(Some(Timestamp::from(date.and_time(Default::default()).and_utc()).day().number()))
            }
            Self::Microseconds(micros) => {
                let nanos =
                    micros.checked_mul(1000).ok_or_else(|| SqlError::query("an interval is at most 292 years"))?;
                ScalarValue::new_interval_mdn(0, 0, nanos)
            }
            Self::Decimal(number) => ScalarValue::Decimal128(Some(number.mantissa()), 38, number.scale() as i8),
            Self::List(items) => list(items)?,
        })
    }

    fn is_finite(&self) -> bool {
        match self {
            Self::Float(value) => value.is_finite(),
            Self::List(items) => items.iter().all(Self::is_finite),
            _ => true,
        }
    }
}

fn list(items: &[Parameter]) -> Result<ScalarValue> {
    let items = items.iter().map(Parameter::scalar).collect::<Result<Vec<_>>>()?;
    let mut types: Vec<DataType> = items.iter().map(ScalarValue::data_type).filter(|kind| !kind.is_null()).collect();
    types.dedup();
    let common = match &types[..] {
        [] => Some(DataType::Null),
        [only] => Some(only.clone()),
        several if several.iter().all(DataType::is_numeric) => type_union_resolution(several),
        _ => None,
    };
    let common = common.ok_or_else(|| SqlError::query("the items of a list parameter must be of one type"))?;
    let items = items.iter().map(|item| item.cast_to(&common)).collect::<Result<Vec<_>, _>>()?;
    Ok(ScalarValue::List(ScalarValue::new_list_nullable(&items, &common)))
}

/// The highest `$n` in a statement.
pub fn parameter_count(statement: &Statement) -> Result<usize> {
    let mut count = 0;
    let visited = walk::expressions(statement, |expr| {
        if let Expr::Value(value) = expr
            && let Value::Placeholder(name) = &value.value
        {
            match position(name) {
                Some(position) => count = count.max(position + 1),
                None => return ControlFlow::Break(name.clone()),
            }
        }
        ControlFlow::Continue(())
    });
    match visited {
        ControlFlow::Continue(()) => Ok(count),
        ControlFlow::Break(name) => Err(SqlError::query(format!("{name} is not a parameter such as $1"))),
    }
}

/// The zero-based position of a parameter: 0 for `$1`.
pub(crate) fn position(name: &str) -> Option<usize> {
    usize::from(name.strip_prefix('$')?.parse::<u16>().ok()?).checked_sub(1)
}

/// The values to bind, if there are as many as the statement takes.
pub(crate) fn values(statement: &Statement, parameters: &[Parameter]) -> Result<Vec<ScalarValue>> {
    let wanted = parameter_count(statement)?;
    if wanted != parameters.len() {
        let wanted = counted(wanted as u64, "parameter");
        return Err(SqlError::query(format!("the query takes {wanted}, and was given {}", parameters.len())));
    }
    parameters.iter().map(Parameter::scalar).collect()
}

/// A query and its parameters, as they are sent to a server.
#[derive(Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct BoundQuery {
    pub sql: String,
    #[serde(default)]
    pub parameters: Vec<Parameter>,
}

impl BoundQuery {
    pub fn to_json(&self) -> Result<String> {
        // JSON would turn NaN and infinity into null.
        if !self.parameters.iter().all(Parameter::is_finite) {
            return Err(SqlError::query("NaN and infinity cannot be sent to a server as parameters"));
        }
        Ok(serde_json::to_string(self).expect("a query has a JSON form"))
    }
}
