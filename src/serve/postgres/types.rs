//! PostgreSQL's types, and Arrow's for each.

use arrow::datatypes::{DataType, IntervalUnit, TimeUnit};
use pgwire::api::Type;
use runlog_core::event::schema::timestamp;
use runlog_sql::postgres::{NUMERIC, PgType};

/// Each type that has a counterpart, its array type, and its size or -1.
const TYPES: [(Type, Type, i16); 22] = [
    (Type::BOOL, Type::BOOL_ARRAY, 1),
    (Type::INT2, Type::INT2_ARRAY, 2),
    (Type::INT4, Type::INT4_ARRAY, 4),
    (Type::INT8, Type::INT8_ARRAY, 8),
    (Type::OID, Type::OID_ARRAY, 4),
    (Type::FLOAT4, Type::FLOAT4_ARRAY, 4),
    (Type::FLOAT8, Type::FLOAT8_ARRAY, 8),
    (Type::NUMERIC, Type::NUMERIC_ARRAY, -1),
    (Type::DATE, Type::DATE_ARRAY, 4),
    (Type::TIME, Type::TIME_ARRAY, 8),
    (Type::TIMESTAMP, Type::TIMESTAMP_ARRAY, 8),
    (Type::TIMESTAMPTZ, Type::TIMESTAMPTZ_ARRAY, 8),
    (Type::INTERVAL, Type::INTERVAL_ARRAY, 16),
    (Type::BYTEA, Type::BYTEA_ARRAY, -1),
    (Type::TEXT, Type::TEXT_ARRAY, -1),
    (Type::VARCHAR, Type::VARCHAR_ARRAY, -1),
    (Type::BPCHAR, Type::BPCHAR_ARRAY, -1),
    (Type::NAME, Type::NAME_ARRAY, 64),
    (Type::CHAR, Type::CHAR_ARRAY, 1),
    (Type::UUID, Type::UUID_ARRAY, 16),
    (Type::JSON, Type::JSON_ARRAY, -1),
    (Type::JSONB, Type::JSONB_ARRAY, -1),
];

pub(super) fn array_of(item: &Type) -> Type {
    TYPES.into_iter().find(|(known, ..)| known == item).map_or(Type::TEXT_ARRAY, |(_, array, _)| array)
}

/// `None` if it is not an array.
pub(super) fn item_of(array: &Type) -> Option<Type> {
    TYPES.into_iter().find(|(_, known, _)| known == array).map(|(item, ..)| item)
}

pub(super) fn size_of(wire: &Type) -> i16 {
    TYPES.into_iter().find(|(known, ..)| known == wire).map_or(-1, |(.., size)| size)
}

/// What has no counterpart, such as a struct, is sent as text.
pub(super) fn wire_type(arrow: &DataType, kind: PgType) -> Type {
    match (arrow, kind) {
        (DataType::Dictionary(_, values), _) => wire_type(values, kind),
        (DataType::List(item) | DataType::LargeList(item), _) if !item.data_type().is_list() => {
            array_of(&wire_type(item.data_type(), kind))
        }
        (_, PgType::Name) if arrow.is_string() => Type::NAME,
        (_, PgType::Varchar) if arrow.is_string() => Type::VARCHAR,
        (_, PgType::Json) if arrow.is_string() => Type::JSON,
        (_, PgType::Jsonb) if arrow.is_string() => Type::JSONB,
        (_, PgType::Int2) if arrow.is_integer() => Type::INT2,
        (_, PgType::Int4) if arrow.is_integer() => Type::INT4,
        (_, PgType::Numeric) if arrow.is_numeric() => Type::NUMERIC,
        (_, PgType::Real) if arrow.is_numeric() => Type::FLOAT4,
        (_, PgType::Double) if arrow.is_numeric() => Type::FLOAT8,
        _ if arrow.is_integer() => Type::INT8,
        _ if arrow.is_floating() => Type::FLOAT8,
        _ if arrow.is_decimal() => Type::NUMERIC,
        (DataType::Boolean, _) => Type::BOOL,
        (DataType::Date32 | DataType::Date64, _) => Type::DATE,
        (DataType::Time32(_) | DataType::Time64(_), _) => Type::TIME,
        (DataType::Timestamp(_, None), _) => Type::TIMESTAMP,
        (DataType::Timestamp(..), _) => Type::TIMESTAMPTZ,
        (DataType::Interval(_) | DataType::Duration(_), _) => Type::INTERVAL,
        (DataType::Binary | DataType::LargeBinary | DataType::BinaryView | DataType::FixedSizeBinary(_), _) => {
            Type::BYTEA
        }
        _ => Type::TEXT,
    }
}

/// `None` if it has no counterpart.
pub(super) fn arrow_type(wire: &Type) -> Option<DataType> {
    if let Some(item) = item_of(wire) {
        return Some(DataType::new_list(arrow_type(&item)?, true));
    }
    Some(match *wire {
        Type::BOOL => DataType::Boolean,
        Type::INT2 => DataType::Int16,
        Type::INT4 => DataType::Int32,
        Type::INT8 | Type::OID => DataType::Int64,
        Type::FLOAT4 => DataType::Float32,
        Type::FLOAT8 => DataType::Float64,
        Type::NUMERIC => NUMERIC,
        Type::DATE => DataType::Date32,
        Type::TIME => DataType::Time64(TimeUnit::Microsecond),
        Type::TIMESTAMP => DataType::Timestamp(TimeUnit::Microsecond, None),
        Type::TIMESTAMPTZ => timestamp(),
        Type::INTERVAL => DataType::Interval(IntervalUnit::MonthDayNano),
        Type::BYTEA => DataType::Binary,
        _ if TYPES.iter().any(|(known, ..)| known == wire) => DataType::Utf8,
        _ => return None,
    })
}
