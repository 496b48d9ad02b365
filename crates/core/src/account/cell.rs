//! One value of an account table, and its conversion to and from Arrow.

use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, BooleanArray, Date32Array, Decimal128Array, Int64Array, StringArray,
    TimestampMicrosecondArray,
};
use arrow::datatypes::{Date32Type, Decimal128Type, Int64Type, TimestampMicrosecondType};

use super::tables::ColumnType;

/// One value, whose meaning depends on its column's [`ColumnType`]. NULL sorts first.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) enum Cell {
    Null,
    Text(String),
    /// As Arrow stores it: microseconds for a time, days for a date, and millionths for money.
    Number(i128),
    Flag(bool),
}

impl Cell {
    pub(super) fn from_array(kind: ColumnType, array: &dyn Array, row: usize) -> Self {
        if array.is_null(row) {
            return Self::Null;
        }
        match kind {
            ColumnType::Text | ColumnType::Month => Self::Text(array.as_string::<i32>().value(row).to_owned()),
            ColumnType::Time => Self::Number(array.as_primitive::<TimestampMicrosecondType>().value(row).into()),
            ColumnType::Date => Self::Number(array.as_primitive::<Date32Type>().value(row).into()),
            ColumnType::Integer => Self::Number(array.as_primitive::<Int64Type>().value(row).into()),
            ColumnType::Money => Self::Number(array.as_primitive::<Decimal128Type>().value(row)),
            ColumnType::Flag => Self::Flag(array.as_boolean().value(row)),
        }
    }

    /// Builds an array from cells, which must all belong to a column of type `kind`.
    pub(super) fn to_array<'a>(kind: ColumnType, cells: impl Iterator<Item = &'a Self>) -> ArrayRef {
        match kind {
            ColumnType::Text | ColumnType::Month => Arc::new(StringArray::from_iter(cells.map(Self::text))),
            ColumnType::Time => Arc::new(
                TimestampMicrosecondArray::from_iter(cells.map(Self::number::<i64>)).with_data_type(kind.arrow()),
            ),
            ColumnType::Date => Arc::new(Date32Array::from_iter(cells.map(Self::number::<i32>))),
            ColumnType::Integer => Arc::new(Int64Array::from_iter(cells.map(Self::number::<i64>))),
            ColumnType::Money => {
                Arc::new(Decimal128Array::from_iter(cells.map(Self::number::<i128>)).with_data_type(kind.arrow()))
            }
            ColumnType::Flag => Arc::new(BooleanArray::from_iter(cells.map(Self::flag))),
        }
    }

    pub(super) fn text(&self) -> Option<&str> {
        if let Self::Text(text) = self { Some(text) } else { None }
    }

    fn number<T: TryFrom<i128>>(&self) -> Option<T> {
        if let Self::Number(number) = self { T::try_from(*number).ok() } else { None }
    }

    fn flag(&self) -> Option<bool> {
        if let Self::Flag(flag) = self { Some(*flag) } else { None }
    }
}
