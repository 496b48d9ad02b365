//! One value of an account table, and its conversion to and from Arrow.

use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, BooleanArray, Date32Array, Decimal128Array, Int64Array, StringArray,
    TimestampMicrosecondArray,
};
use arrow::datatypes::{Date32Type, Decimal128Type, Int64Type, TimestampMicrosecondType};

use super::tables::Type;

/// Its column's [`Type`] says what it means. NULL sorts first.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) enum Cell {
    Null,
    Text(String),
    /// As Arrow stores it: microseconds for a time, days for a date, and millionths for money.
    Number(i128),
    Flag(bool),
}

impl Cell {
    pub(super) fn from_array(kind: Type, array: &dyn Array, row: usize) -> Self {
        if array.is_null(row) {
            return Self::Null;
        }
        match kind {
            Type::Text | Type::Month => Self::Text(array.as_string::<i32>().value(row).to_owned()),
            Type::Time => Self::Number(array.as_primitive::<TimestampMicrosecondType>().value(row).into()),
            Type::Date => Self::Number(array.as_primitive::<Date32Type>().value(row).into()),
            Type::Integer => Self::Number(array.as_primitive::<Int64Type>().value(row).into()),
            Type::Money => Self::Number(array.as_primitive::<Decimal128Type>().value(row)),
            Type::Flag => Self::Flag(array.as_boolean().value(row)),
        }
    }

    /// All the cells must be of a column of this type.
    pub(super) fn to_array<'a>(kind: Type, cells: impl Iterator<Item = &'a Self>) -> ArrayRef {
        match kind {
            Type::Text | Type::Month => Arc::new(StringArray::from_iter(cells.map(Self::text))),
            Type::Time => Arc::new(
                TimestampMicrosecondArray::from_iter(cells.map(Self::number::<i64>)).with_data_type(kind.arrow()),
            ),
            Type::Date => Arc::new(Date32Array::from_iter(cells.map(Self::number::<i32>))),
            Type::Integer => Arc::new(Int64Array::from_iter(cells.map(Self::number::<i64>))),
            Type::Money => {
                Arc::new(Decimal128Array::from_iter(cells.map(Self::number::<i128>)).with_data_type(kind.arrow()))
            }
            Type::Flag => Arc::new(BooleanArray::from_iter(cells.map(Self::flag))),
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
