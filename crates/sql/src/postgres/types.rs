//! Casts and constants, with PostgreSQL's types in place of those that DataFusion gives the same names.

use datafusion::sql::sqlparser::ast::{
    ArrayElemTypeDef, CastKind, CharacterLength, DataType, ExactNumberInfo, Expr, TimezoneInfo,
};

use super::arithmetic::{NUMERIC_DIGITS, NUMERIC_PLACES, without_exponent};
use crate::ast::{call, cast, filled, folded, function_name, string, take, text};
use crate::dialect::parse_expression;
use crate::error::{Result, SqlError};

/// The replacement for a cast, if DataFusion needs more than a plain cast to give PostgreSQL's result.
pub(super) fn of_cast(value: &mut Expr, to: &mut DataType, how: &CastKind) -> Result<Option<Expr>> {
    let is_try = matches!(how, CastKind::TryCast);
    resolve_name(to);
    if is_bare_numeric(to) && !is_try {
        return Ok(Some(string(value).and_then(exact_constant).unwrap_or_else(|| call("numeric_of", [take(value)]))));
    }
    make_size_explicit(to);
    let unsupported = |what: &str, hint| SqlError::query(format!("{what} is not supported")).with_hint(hint);
    Ok(Some(match to {
        DataType::JSON if is_try => call("parse_json", [take(value)]),
        DataType::JSONB if is_try => filled("as_jsonb(parse_json($1))", [take(value)]),
        DataType::JSON => call("as_json", [take(value)]),
        DataType::JSONB => call("as_jsonb", [take(value)]),
        _ if is_try => return Ok(None),
        DataType::Varchar(Some(CharacterLength::IntegerLength { length, .. })) => {
            filled(&format!("as_varchar(left(CAST($1 AS TEXT), {length}))"), [take(value)])
        }
        DataType::Varchar(_) => call("as_varchar", [cast(take(value), DataType::Text)]),
        DataType::Char(None) | DataType::Character(None) => filled("left(CAST($1 AS TEXT), 1)", [take(value)]),
        DataType::Char(Some(_)) | DataType::Character(Some(_)) => {
            return Err(unsupported("char(n)", "use text").with_state("0A000"));
        }
        DataType::Time(_, TimezoneInfo::Tz | TimezoneInfo::WithTimeZone) => {
            return Err(unsupported("time with time zone", "use timestamptz").with_state("0A000"));
        }
        // PostgreSQL rounds to the lower precision, where Arrow truncates.
        DataType::Timestamp(Some(digits @ (0 | 3)), zone) => {
            let (unit, half) = if *digits == 0 { ("second", "milliseconds") } else { ("millisecond", "microseconds") };
            let exact = cast(take(value), DataType::Timestamp(Some(6), *zone));
            filled(&format!("date_trunc('{unit}', $1 + INTERVAL '500 {half}')"), [exact])
        }
        _ => return Ok(None),
    }))
}

/// DataFusion's counts and positions are unsigned: they cannot be negated, and become decimals beside other integers.
pub(crate) fn with_sign(expr: &mut Expr) {
    let Expr::Function(function) = expr else { return };
    let kind = match function_name(function).as_str() {
        "row_number" | "rank" | "dense_rank" | "approx_distinct" => DataType::BigInt(None),
        "ntile" | "cardinality" | "array_position" | "array_ndims" => DataType::Int(None),
        _ => return,
    };
    *expr = cast(take(expr), kind);
}

/// A number as a `numeric` with just the places that it is written with. `None` if it is no number, or too long.
pub(super) fn exact_constant(number: &str) -> Option<Expr> {
    let plain = without_exponent(number.trim())?;
    let digits = plain.bytes().filter(u8::is_ascii_digit).count() as u64;
    let places = plain.split_once('.').map_or(0, |(_, fraction)| fraction.len()) as i64;
    let kind = DataType::Decimal(ExactNumberInfo::PrecisionAndScale(digits, places));
    (digits <= NUMERIC_DIGITS.into()).then(|| cast(text(&plain), kind))
}

fn is_bare_numeric(kind: &DataType) -> bool {
    matches!(kind, DataType::Numeric(ExactNumberInfo::None) | DataType::Decimal(ExactNumberInfo::None))
}

/// Gives a type the name that DataFusion knows it by.
fn resolve_name(kind: &mut DataType) {
    match kind {
        DataType::Array(ArrayElemTypeDef::SquareBracket(item, _)) => resolve_name(item),
        DataType::Float4 => *kind = DataType::Real,
        DataType::Float8 => *kind = DataType::DoublePrecision,
        DataType::Uuid => *kind = DataType::Text,
        DataType::CharacterVarying(length) => *kind = DataType::Varchar(*length),
        DataType::Custom(name, sizes) => {
            let name = name.0.last().and_then(|part| part.as_ident()).map(folded).unwrap_or_default();
            let sizes = if sizes.is_empty() { String::new() } else { format!("({})", sizes.join(", ")) };
            *kind = match (name.as_str(), parse_expression(&format!("NULL::{name}{sizes}"))) {
                ("oid", _) => DataType::BigInt(None),
                ("char", _) => DataType::Char(None),
                ("name" | "bpchar" | "unknown" | "sql_identifier" | "character_data", _) => DataType::Text,
                (_, Ok(Expr::Cast { mut data_type, .. })) if !matches!(data_type, DataType::Custom(..)) => {
                    resolve_name(&mut data_type);
                    data_type
                }
                _ => return,
            };
        }
        _ => {}
    }
}

/// DataFusion would give a time nanoseconds, which end in the year 2262, and a `numeric` only ten places.
fn make_size_explicit(kind: &mut DataType) {
    match kind {
        DataType::Array(ArrayElemTypeDef::SquareBracket(item, _)) => make_size_explicit(item),
        DataType::Timestamp(digits @ None, _) => *digits = Some(6),
        _ if is_bare_numeric(kind) => {
            *kind = DataType::Decimal(ExactNumberInfo::PrecisionAndScale(NUMERIC_DIGITS.into(), NUMERIC_PLACES.into()));
        }
        _ => {}
    }
}
