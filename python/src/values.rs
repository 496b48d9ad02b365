//! Python's values as SQL's, and SQL's as Python's.

use pyo3::IntoPyObjectExt;
use pyo3::exceptions::{PyTypeError, PyValueError};
use pyo3::prelude::*;
use pyo3::types::{PyBool, PyDate, PyDateTime, PyDelta, PyDict, PyFloat, PyInt, PyList, PyString};
use runlog::Parameter;
use runlog::arrow::array::{Array, ArrayRef, AsArray};
use runlog::arrow::compute::cast;
use runlog::arrow::datatypes::{
    DataType, Date32Type, DurationMicrosecondType, Float64Type, Int64Type, IntervalMonthDayNanoType, IntervalUnit,
    Time64MicrosecondType, TimeUnit, TimestampMicrosecondType, UInt64Type,
};
use runlog::chrono::{DateTime, NaiveDate, TimeDelta, Utc};
use runlog::settings::Decimal;

use crate::raised;

type Object<'py> = Bound<'py, PyAny>;

/// `value` has been through `runlog._values.parameter`, so it is of a plain type, and a time is in UTC.
pub(crate) fn parameter(value: &Object<'_>) -> PyResult<Parameter> {
    Ok(if value.is_none() {
        Parameter::Null
    } else if value.is_instance_of::<PyBool>() {
        value.extract::<bool>()?.into()
    } else if value.is_instance_of::<PyInt>() {
        value.extract::<i64>()?.into()
    } else if value.is_instance_of::<PyFloat>() {
        value.extract::<f64>()?.into()
    } else if value.is_instance_of::<PyString>() {
        value.extract::<String>()?.into()
    } else if value.is_instance_of::<PyDateTime>() {
        value.extract::<DateTime<Utc>>()?.into()
    } else if value.is_instance_of::<PyDate>() {
        value.extract::<NaiveDate>()?.into()
    } else if value.is_instance_of::<PyDelta>() {
        value.extract::<TimeDelta>()?.into()
    } else if let Ok(items) = value.cast::<PyList>() {
        Parameter::List(items.iter().map(|item| parameter(&item)).collect::<PyResult<_>>()?)
    } else if value.is_instance(&decimal_class(value.py())?)? {
        let digits = value.call_method1("__format__", ("f",))?.to_string();
        let number = Decimal::from_str_exact(&digits);
        number.map_err(|_| PyValueError::new_err("a Decimal parameter must be finite, with at most 28 digits"))?.into()
    } else {
        return Err(PyTypeError::new_err(format!("a parameter cannot be of type {}", value.get_type().name()?)));
    })
}

fn decimal_class(py: Python<'_>) -> PyResult<Object<'_>> {
    py.import("decimal")?.getattr("Decimal")
}

/// A value for each row, with `None` for NULL.
pub(crate) fn objects<'py>(py: Python<'py>, array: &ArrayRef) -> PyResult<Vec<Object<'py>>> {
    let to = |kind: DataType| cast(array, &kind).map_err(|error| raised(error.into()));
    let nulls = array.logical_nulls();
    let each = |value: &dyn Fn(usize) -> PyResult<Object<'py>>| -> PyResult<Vec<Object<'py>>> {
        let is_null = |row| nulls.as_ref().is_some_and(|nulls| nulls.is_null(row));
        (0..array.len()).map(|row| if is_null(row) { Ok(py.None().into_bound(py)) } else { value(row) }).collect()
    };
    macro_rules! primitive {
        ($kind:ty, $data_type:expr, $read:expr) => {{
            let array = to($data_type)?;
            each(&|row| $read(array.as_primitive::<$kind>(), row).into_bound_py_any(py))
        }};
    }
    use runlog::arrow::array::PrimitiveArray as Values;
    match array.data_type() {
        DataType::Null => each(&|_| Ok(py.None().into_bound(py))),
        DataType::Boolean => each(&|row| array.as_boolean().value(row).into_bound_py_any(py)),
        DataType::UInt64 => primitive!(UInt64Type, DataType::UInt64, Values::value),
        kind if kind.is_integer() => primitive!(Int64Type, DataType::Int64, Values::value),
        kind if kind.is_floating() => primitive!(Float64Type, DataType::Float64, Values::value),
        DataType::Date32 | DataType::Date64 => primitive!(Date32Type, DataType::Date32, Values::value_as_date),
        DataType::Time32(_) | DataType::Time64(_) => {
            primitive!(Time64MicrosecondType, DataType::Time64(TimeUnit::Microsecond), Values::value_as_time)
        }
        DataType::Duration(_) => {
            primitive!(DurationMicrosecondType, DataType::Duration(TimeUnit::Microsecond), Values::value_as_duration)
        }
        DataType::Timestamp(_, zone) => {
            let times = to(DataType::Timestamp(TimeUnit::Microsecond, zone.clone()))?;
            each(&|row| match (times.as_primitive::<TimestampMicrosecondType>().value_as_datetime(row), zone) {
                (time, None) => time.into_bound_py_any(py),
                (time, Some(_)) => time.map(|time| time.and_utc()).into_bound_py_any(py),
            })
        }
        DataType::Interval(_) => {
            let intervals = to(DataType::Interval(IntervalUnit::MonthDayNano))?;
            each(&|row| {
                // A timedelta has no months. PostgreSQL's drivers also count thirty days for one.
                let interval = intervals.as_primitive::<IntervalMonthDayNanoType>().value(row);
                let days = TimeDelta::days(30 * i64::from(interval.months) + i64::from(interval.days));
                (days + TimeDelta::nanoseconds(interval.nanoseconds)).into_bound_py_any(py)
            })
        }
        DataType::Binary | DataType::LargeBinary | DataType::BinaryView | DataType::FixedSizeBinary(_) => {
            let bytes = to(DataType::LargeBinary)?;
            each(&|row| bytes.as_binary::<i64>().value(row).into_bound_py_any(py))
        }
        DataType::Dictionary(_, values) => objects(py, &to(DataType::clone(values))?),
        DataType::List(item) | DataType::LargeList(item) | DataType::FixedSizeList(item, _) => {
            let lists = to(DataType::LargeList(item.clone()))?;
            each(&|row| objects(py, &lists.as_list::<i64>().value(row))?.into_bound_py_any(py))
        }
        DataType::Struct(fields) => {
            let columns = array.as_struct().columns().iter().map(|column| objects(py, column));
            let columns = columns.collect::<PyResult<Vec<_>>>()?;
            each(&|row| dict(py, fields.iter().zip(&columns).map(|(field, column)| (field.name(), &column[row]))))
        }
        DataType::Map(..) => each(&|row| {
            let entries = array.as_map().value(row);
            dict(py, objects(py, entries.column(0))?.into_iter().zip(objects(py, entries.column(1))?))
        }),
        kind => {
            let (texts, decimal) = (to(DataType::Utf8View)?, kind.is_decimal().then(|| decimal_class(py)).transpose()?);
            each(&|row| match (texts.as_string_view().value(row), &decimal) {
                (digits, Some(decimal)) => decimal.call1((digits,)),
                (text, None) => text.into_bound_py_any(py),
            })
        }
    }
}

fn dict<'py>(
    py: Python<'py>,
    members: impl Iterator<Item = (impl IntoPyObject<'py>, impl IntoPyObject<'py>)>,
) -> PyResult<Object<'py>> {
    let dict = PyDict::new(py);
    for (key, value) in members {
        dict.set_item(key, value)?;
    }
    Ok(dict.into_any())
}
