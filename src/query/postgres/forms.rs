//! PostgreSQL's operators and functions, written with those that the session has.

use datafusion::sql::sqlparser::ast::{
    Array, BinaryOperator, DataType, Expr, Function, FunctionArg, FunctionArgExpr, FunctionArguments, Ident, SetExpr,
    TableFactor, UnaryOperator, Value,
};

use super::literal::items_of;
use crate::error::{Error, Result};
use crate::query::ast::{arguments, call, cast, filled, string, take, text};

/// A name, a count of arguments, and what the call means. No argument is used twice, or nested calls would double.
const CALLS: &[(&str, usize, &str)] = &[
    (
        "make_timestamp",
        6,
        "CAST(make_date($1, $2, $3) AS TIMESTAMP(6)) + $4 * INTERVAL '1 hour' + $5 * INTERVAL '1 minute' + $6 * INTERVAL '1 second'",
    ),
    ("make_timestamptz", 6, "CAST(make_timestamp($1, $2, $3, $4, $5, $6) AS TIMESTAMPTZ(6))"),
    ("make_timestamptz", 7, "timezone($7, make_timestamp($1, $2, $3, $4, $5, $6))"),
    ("clock_timestamp", 0, "now()"),
    ("statement_timestamp", 0, "now()"),
    ("transaction_timestamp", 0, "now()"),
    ("to_json", 1, "json_of($1, 'UTC')"),
    ("to_jsonb", 1, "parse_jsonb(json_of($1, 'UTC'))"),
    ("jsonb_typeof", 1, "json_typeof($1)"),
    ("jsonb_array_length", 1, "json_array_length($1)"),
    ("jsonb_exists", 2, "json_has_key($1, $2)"),
    ("jsonb_object_keys", 1, "unnest(json_object_keys($1))"),
    ("json_array_elements", 1, "unnest(json_items($1))"),
    ("jsonb_array_elements", 1, "unnest(json_items($1))"),
    ("json_array_elements_text", 1, "unnest(json_item_texts($1))"),
    ("jsonb_array_elements_text", 1, "unnest(json_item_texts($1))"),
    ("array_upper", 2, "nullif(CAST(array_length($1, $2) AS INT), 0)"),
    ("array_lower", 2, "CASE WHEN array_length($1, $2) > 0 THEN 1 END"),
];

/// What an expression stands for, if it is one of PostgreSQL's forms. The result has yet to be rewritten itself.
pub(in crate::query) fn rewrite(expr: &mut Expr) -> Result<Option<Expr>> {
    Ok(match expr {
        Expr::AtTimeZone { timestamp, time_zone } => {
            // Outside PostgreSQL, +09:00 is east of Greenwich. Its clients' queries come here as calls already.
            match string(time_zone).and_then(|zone| zone.split_at_checked(1)) {
                Some(("+", offset)) => **time_zone = text(&format!("UTC-{offset}")),
                Some(("-", offset)) => **time_zone = text(&format!("UTC+{offset}")),
                _ => {}
            }
            Some(call("timezone", [take(time_zone), take(timestamp)]))
        }
        Expr::BinaryOp { left, op, right } => of_operator(left, op, right)?,
        Expr::AnyOp { right, .. } | Expr::AllOp { right, .. } if string(right).is_some() => {
            **right = Expr::Array(Array { elem: items(right)?, named: true });
            None
        }
        Expr::Interval(interval)
            if interval.leading_field.is_none()
                && string(&interval.value).is_some_and(|text| text.contains(':') || text.ends_with("ago")) =>
        {
            Some(cast(take(&mut interval.value), DataType::Interval { fields: None, precision: None }))
        }
        // DataFusion mixes up the two sides if they have columns of one name.
        Expr::AnyOp { right, .. } | Expr::AllOp { right, .. } if matches!(**right, Expr::Subquery(_)) => {
            let mut renamed = filled("(SELECT compared FROM (SELECT 1) AS each_compared(compared))", []);
            if let (Expr::Subquery(outer), Expr::Subquery(query)) = (&mut renamed, &mut **right)
                && let SetExpr::Select(select) = &mut *outer.body
                && let TableFactor::Derived { subquery, .. } = &mut select.from[0].relation
            {
                std::mem::swap(subquery, query);
            }
            **right = renamed;
            None
        }
        // DataFusion would negate only the first of its parts.
        Expr::UnaryOp { op: UnaryOperator::Minus, expr: interval } if matches!(**interval, Expr::Interval(_)) => {
            **interval = Expr::Nested(Box::new(take(interval)));
            None
        }
        // The sign binds more tightly than the power.
        Expr::UnaryOp { op: UnaryOperator::Minus, expr: inner } => match &mut **inner {
            Expr::BinaryOp { left, op: BinaryOperator::BitwiseXor, right } => {
                Some(filled("power(-($1), $2)", [take(left), take(right)]))
            }
            _ => None,
        },
        Expr::SimilarTo { negated, expr, pattern, escape_char } => {
            let Some(pattern) = string(pattern).filter(|_| escape_char.is_none()) else {
                return Err(Error::query("SIMILAR TO takes a constant pattern, without ESCAPE").with_state("0A000"));
            };
            Some(filled(if *negated { "$1 !~ $2" } else { "$1 ~ $2" }, [take(expr), text(&as_regex(pattern))]))
        }
        Expr::Collate { expr, collation } => {
            let name = collation.0.last().and_then(|part| part.as_ident()).map(|name| name.value.as_str());
            if !matches!(name, Some("C" | "POSIX" | "default" | "ucs_basic")) {
                return Err(Error::query("collations are not supported: text sorts by its bytes").with_state("0A000"));
            }
            Some(Expr::Nested(Box::new(take(expr))))
        }
        Expr::Function(function) => of_call(function)?,
        _ => None,
    })
}

/// A pattern of `SIMILAR TO`, which DataFusion would take for a regular expression as it stands.
fn as_regex(pattern: &str) -> String {
    let (mut regex, mut characters, mut is_in_class) = (String::from("(?s)^(?:"), pattern.chars(), false);
    while let Some(character) = characters.next() {
        match character {
            '\\' => regex.extend(std::iter::once(character).chain(characters.next())),
            '%' if !is_in_class => regex.push_str(".*"),
            '_' if !is_in_class => regex.push('.'),
            '.' | '^' | '$' if !is_in_class => regex.extend(['\\', character]),
            _ => regex.push(character),
        }
        is_in_class = (is_in_class || character == '[') && character != ']';
    }
    regex + ")$"
}

/// The items of an array that is written out, as `'{a,b}'` or `ARRAY['a', 'b']`.
fn items(array: &mut Expr) -> Result<Vec<Expr>> {
    let unreadable = || Error::query("expected an array that is written out, such as '{a,b}'").with_state("22P02");
    match array {
        Expr::Array(array) => Ok(std::mem::take(&mut array.elem)),
        Expr::Nested(inner) | Expr::Cast { expr: inner, .. } => items(inner),
        other => {
            let items = string(other).and_then(items_of).ok_or_else(unreadable)?;
            Ok(items.iter().map(|item| item.as_deref().map_or(Expr::value(Value::Null), text)).collect())
        }
    }
}

fn of_operator(left: &mut Expr, operator: &BinaryOperator, right: &mut Expr) -> Result<Option<Expr>> {
    let name = match operator {
        BinaryOperator::HashArrow => "json_extract_path",
        BinaryOperator::HashLongArrow => "json_path_text",
        BinaryOperator::Question => return Ok(Some(call("json_has_key", [take(left), take(right)]))),
        BinaryOperator::PGOverlap => return Ok(Some(call("array_has_any", [take(left), take(right)]))),
        BinaryOperator::BitwiseXor => return Ok(Some(call("power", [take(left), take(right)]))),
        _ => return Ok(None),
    };
    Ok(Some(call(name, std::iter::once(take(left)).chain(items(right)?))))
}

fn of_call(function: &mut Function) -> Result<Option<Expr>> {
    let name = function.name.to_string().to_lowercase();
    if name == "make_interval" {
        return make_interval(function).map(Some);
    }
    if let Some((_, known)) = [("every", "bool_and"), ("variance", "var")].iter().find(|(other, _)| *other == name) {
        function.name = vec![Ident::new(*known)].into();
    }
    let Some(mut given) = arguments(function) else { return Ok(None) };
    if let Some((_, _, meaning)) = CALLS.iter().find(|(known, count, _)| *known == name && *count == given.len()) {
        return Ok(Some(filled(meaning, given.into_iter().map(take))));
    }
    let as_json = |value: &mut Expr| call("to_json", [take(value)]);
    let json = match (name.as_str(), &mut given[..]) {
        ("date_trunc", [unit, time, zone]) if string(zone).is_some() => {
            let parts = [take(unit), take(time), take(zone)];
            return Ok(Some(filled("timezone($3, date_trunc($1, timezone($3, CAST($2 AS TIMESTAMPTZ(6)))))", parts)));
        }
        ("percentile_cont" | "percentile_disc", [Expr::Array(_)]) => {
            return Err(Error::query("an array of fractions is not supported: ask for each").with_state("0A000"));
        }
        // It counts on the session's calendar.
        ("age", times) => {
            for time in times {
                **time = filled("CAST($1 AS TIMESTAMP(6))", [take(time)]);
            }
            return Ok(None);
        }
        ("jsonb_extract_path", parts) => {
            return Ok(Some(call("json_extract_path", parts.iter_mut().map(|part| take(part)))));
        }
        ("jsonb_extract_path_text", parts) => {
            return Ok(Some(call("json_path_text", parts.iter_mut().map(|part| take(part)))));
        }
        ("json_build_object" | "jsonb_build_object", parts) => {
            let parts =
                parts.iter_mut().enumerate().map(|(at, part)| if at % 2 == 0 { take(part) } else { as_json(part) });
            call("json_object_of", parts)
        }
        ("json_build_array" | "jsonb_build_array", items) => {
            call("json_array_of", [call("make_array", items.iter_mut().map(|item| as_json(item)))])
        }
        ("json_agg" | "jsonb_agg", [value]) => {
            **value = as_json(value);
            function.name = vec![Ident::new("array_agg")].into();
            call("json_array_of", [Expr::Function(function.clone())])
        }
        _ => return Ok(None),
    };
    Ok(Some(if name.starts_with("jsonb") { call("parse_jsonb", [json]) } else { json }))
}

fn make_interval(function: &mut Function) -> Result<Expr> {
    const UNITS: [&str; 7] = ["years", "months", "weeks", "days", "hours", "mins", "secs"];
    let wrong = || Error::query(format!("make_interval takes {}", UNITS.join(", "))).with_state("42883");
    let FunctionArguments::List(list) = &mut function.args else { return Err(wrong()) };
    let mut sum = filled("INTERVAL '0 days'", []);
    for (position, argument) in list.args.iter_mut().enumerate() {
        let (unit, count) = match argument {
            FunctionArg::Named { name, arg, .. } => {
                (UNITS.iter().find(|unit| name.value.eq_ignore_ascii_case(unit)), arg)
            }
            FunctionArg::Unnamed(count) => (UNITS.get(position), count),
            FunctionArg::ExprNamed { .. } => return Err(wrong()),
        };
        let (Some(unit), FunctionArgExpr::Expr(count)) = (unit, count) else { return Err(wrong()) };
        sum = filled(&format!("$1 + $2 * INTERVAL '1 {unit}'"), [sum, take(count)]);
    }
    Ok(Expr::Nested(Box::new(sum)))
}
