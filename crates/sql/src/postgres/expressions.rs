//! Rewrites PostgreSQL's operators and functions in terms of those that the session has.

use datafusion::sql::sqlparser::ast::{
    Array, BinaryOperator, CastKind, DataType, DateTimeField, DuplicateTreatment, Expr, Function, FunctionArg,
    FunctionArgExpr, FunctionArgumentClause, FunctionArguments, Ident, OrderByExpr, UnaryOperator, Value,
};

use super::arrays::correct_positions;
use super::literal::items_of;
use super::sets::has_interval_step;
use super::types::{exact_constant, of_cast};
use crate::ast::{arguments, call, cast, filled, function_name, is_copyable, plain_argument, string, take, text};
use crate::dialect::parse_expression;
use crate::error::{Result, SqlError};

/// Each entry is a function's name, its argument count and its expansion. No expansion uses an argument twice, or
/// nested calls would double in size.
const CALLS: &[(&str, usize, &str)] = &[
    (
        "make_timestamp",
        6,
        "CAST(make_date($1, $2, $3) AS TIMESTAMP(6)) + $4 * INTERVAL '1 hour' + $5 * INTERVAL '1 minute' + $6 * INTERVAL '1 second'",
    ),
    ("make_timestamptz", 6, "CAST(make_timestamp($1, $2, $3, $4, $5, $6) AS TIMESTAMPTZ(6))"),
    ("make_timestamptz", 7, "timezone($7, make_timestamp($1, $2, $3, $4, $5, $6))"),
    ("current_date", 0, "CAST(now() AS DATE)"),
    ("current_time", 0, "CAST(now() AS TIME)"),
    ("localtime", 0, "CAST(now() AS TIME)"),
    ("localtimestamp", 0, "CAST(now() AS TIMESTAMP(6))"),
    ("current_timestamp", 0, "now()"),
    ("current_timestamp", 1, "now()"),
    // `age` counts on the calendar of the session's time zone.
    ("age", 1, "age(CAST(CAST(now() AS DATE) AS TIMESTAMP(6)), CAST($1 AS TIMESTAMP(6)))"),
    ("age", 2, "age(CAST($1 AS TIMESTAMP(6)), CAST($2 AS TIMESTAMP(6)))"),
    ("clock_timestamp", 0, "now()"),
    ("statement_timestamp", 0, "now()"),
    ("transaction_timestamp", 0, "now()"),
    ("to_json", 1, "json_of($1, 'UTC')"),
    ("to_jsonb", 1, "as_jsonb(json_of($1, 'UTC'))"),
    ("jsonb_typeof", 1, "json_typeof($1)"),
    ("jsonb_array_length", 1, "json_array_length($1)"),
    ("jsonb_exists", 2, "json_has_key($1, $2)"),
    ("jsonb_object_keys", 1, "unnest(json_object_keys($1))"),
    ("json_array_elements", 1, "unnest(json_items($1))"),
    ("jsonb_array_elements", 1, "unnest(json_items($1))"),
    ("json_array_elements_text", 1, "unnest(json_item_texts($1))"),
    ("jsonb_array_elements_text", 1, "unnest(json_item_texts($1))"),
    ("array_length", 2, "nullif(CAST(list_length($1, $2) AS INT), 0)"),
    ("array_upper", 2, "nullif(CAST(list_length($1, $2) AS INT), 0)"),
    ("array_lower", 2, "CASE WHEN list_length($1, $2) > 0 THEN 1 END"),
    ("array_replace", 3, "array_replace_all($1, $2, $3)"),
    ("ceiling", 1, "ceil($1)"),
    ("mod", 2, "(($1) % ($2))"),
    ("from_unixtime", 1, "to_timestamp($1)"),
    ("log", 1, "log10($1)"),
];

/// Takes the schema off a function or an operator, as in `pg_catalog.lower` and `OPERATOR(pg_catalog.~)`.
pub(crate) fn unqualify(expr: &mut Expr) -> Result<()> {
    match expr {
        Expr::Function(function) if function.name.0.len() > 1 => {
            function.name = vec![Ident::new(function_name(function))].into();
        }
        Expr::BinaryOp { op, .. } if let BinaryOperator::PGCustomBinaryOperator(parts) = &*op => {
            let symbol = parts.last().map_or("", String::as_str);
            let Ok(Expr::BinaryOp { op: plain, .. }) = parse_expression(&format!("a {symbol} b")) else {
                return Err(SqlError::query(format!("the operator {symbol} is not supported")).with_state("0A000"));
            };
            *op = plain;
        }
        _ => {}
    }
    Ok(())
}

/// The replacement for an expression in PostgreSQL's syntax, if it needs one. Its operands are not yet rewritten.
pub(crate) fn rewrite(expr: &mut Expr) -> Result<Option<Expr>> {
    Ok(match expr {
        Expr::Cast { expr: value, data_type, kind, .. } => of_cast(value, data_type, kind)?,
        Expr::TypedString(typed) => {
            let mut value = Expr::Value(typed.value.clone());
            let special = of_cast(&mut value, &mut typed.data_type, &CastKind::Cast)?;
            special.or_else(|| Some(cast(value, typed.data_type.clone())))
        }
        // DataFusion 55 would give `1e3` a negative scale.
        Expr::Value(value) if let Value::Number(number, _) = &value.value => {
            let as_float = || cast(text(number), DataType::DoublePrecision);
            number.contains(['e', 'E']).then(|| exact_constant(number).unwrap_or_else(as_float))
        }
        Expr::AtTimeZone { timestamp, time_zone } => Some(call("timezone", [take(time_zone), take(timestamp)])),
        Expr::Extract { field, expr, .. } => {
            Some(field_of("extract", text(field.to_string().trim_matches('\'')), take(expr)))
        }
        Expr::Substring { expr, substring_from: Some(pattern), substring_for: None, shorthand: false, .. }
            if string(pattern).is_some() =>
        {
            Some(filled("array_element(regexp_match($1, $2), 1)", [take(expr), take(pattern)]))
        }
        Expr::Like { pattern, escape_char, .. } | Expr::ILike { pattern, escape_char, .. } => {
            let escape = escape_char.take().map(Expr::Value);
            if let Some(escape) = escape.filter(|escape| string(escape) != Some("\\")) {
                **pattern = filled(r"replace(replace($1, '\', '\\'), $2, '\')", [take(pattern), escape]);
            }
            None
        }
        Expr::BinaryOp { left, op, right } => of_operator(left, op, right)?,
        Expr::InSubquery { expr: row, .. } if matches!(**row, Expr::Tuple(_)) => {
            let error = SqlError::query("IN with a subquery of several columns is not supported");
            return Err(error.with_hint("write EXISTS, with an = for each column").with_state("0A000"));
        }
        Expr::CompoundFieldAccess { access_chain, .. } => {
            access_chain.iter_mut().try_for_each(correct_positions)?;
            None
        }
        // The items of an `IN` list are coerced to the type of the left side. Those of an array are not.
        Expr::AnyOp { left, compare_op: op @ BinaryOperator::Eq, right, .. }
        | Expr::AllOp { left, compare_op: op @ BinaryOperator::NotEq, right }
            if matches!(&**right, Expr::Array(array) if !array.elem.is_empty()) =>
        {
            Some(Expr::InList { expr: take(left).into(), list: items(right)?, negated: *op != BinaryOperator::Eq })
        }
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
        // PostgreSQL drops the fraction, and others keep it.
        Expr::Interval(interval)
            if interval.leading_field.as_ref().is_some_and(|field| *field != DateTimeField::Second)
                && string(&interval.value).is_some_and(|text| text.contains('.')) =>
        {
            let error = SqlError::query("a fraction with its unit outside the quotes is not supported");
            return Err(error.with_hint("write INTERVAL '1.5 days'").with_state("0A000"));
        }
        // DataFusion 55 would negate only the interval's first part.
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
                return Err(SqlError::query("SIMILAR TO takes a constant pattern, without ESCAPE").with_state("0A000"));
            };
            Some(filled(if *negated { "$1 !~ $2" } else { "$1 ~ $2" }, [take(expr), text(&as_regex(pattern))]))
        }
        Expr::Collate { expr, collation } => {
            let name = collation.0.last().and_then(|part| part.as_ident()).map(|name| name.value.as_str());
            if !matches!(name, Some("C" | "POSIX" | "default" | "ucs_basic")) {
                return Err(
                    SqlError::query("collations are not supported: text sorts by its bytes").with_state("0A000")
                );
            }
            Some(Expr::Nested(Box::new(take(expr))))
        }
        Expr::Function(function) => of_call(function)?,
        _ => None,
    })
}

/// Translates a `SIMILAR TO` pattern, which DataFusion 55 would use unchanged as a regular expression.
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
    let unreadable = || SqlError::query("expected an array that is written out, such as '{a,b}'").with_state("22P02");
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
    use BinaryOperator::{PGRegexIMatch, PGRegexMatch, PGRegexNotIMatch, PGRegexNotMatch};
    let name = match operator {
        PGRegexMatch | PGRegexIMatch | PGRegexNotMatch | PGRegexNotIMatch => {
            *right = call("rust_regex", [take(right)]);
            return Ok(None);
        }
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
    let name = function_name(function);
    if name == "make_interval" {
        return make_interval(function).map(Some);
    }
    if let Some((_, known)) = [("every", "bool_and"), ("variance", "var")].iter().find(|(other, _)| *other == name) {
        function.name = vec![Ident::new(*known)].into();
    }
    if matches!(name.as_str(), "array_agg" | "string_agg") {
        sort_if_distinct(function);
    }
    let is_bare = matches!(function.args, FunctionArguments::None);
    let Some(mut given) = arguments(function).or(is_bare.then(Vec::new)) else { return Ok(None) };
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
            return Err(SqlError::query("an array of fractions is not supported: ask for each").with_state("0A000"));
        }
        // DataFusion 55 would treat a NULL offset as 1.
        ("lag" | "lead", [_, Expr::Value(offset), ..]) if offset.value == Value::Null => {
            return Err(SqlError::query(format!("a NULL offset in {name} is not supported")).with_state("0A000"));
        }
        ("date_part", [field, value]) => return Ok(Some(field_of("date_part", take(field), take(value)))),
        ("generate_series", given) if has_interval_step(given) => {
            let given = given.iter_mut().map(|part| take(part));
            return Ok(Some(filled("time_series($1, $2, CAST($3 AS INTERVAL), 'UTC')", given)));
        }
        // DataFusion cannot infer that text next to a time is a time. A nested `coalesce` is not copied, because the
        // size would double with each level.
        ("coalesce", [sample, .., last])
            if string(last).is_some_and(is_date) && !sample.to_string().to_lowercase().contains("coalesce") =>
        {
            **last = call("read_as", [take(last), sample.clone(), text("UTC")]);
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
    Ok(Some(if name.starts_with("jsonb") { call("as_jsonb", [json]) } else { json }))
}

/// `extract` or `date_part`. A field that has no fraction is kept as an integer, and so is printed as one.
fn field_of(function: &str, field: Expr, value: Expr) -> Expr {
    let has_fraction =
        |name: &str| ["epoch", "second", "millisecond"].contains(&name.to_lowercase().trim_end_matches('s'));
    let kind = if string(&field).is_none_or(has_fraction) { "field" } else { "whole" };
    call(&format!("{function}_{kind}"), [field, value, text("UTC")])
}

fn is_date(text: &str) -> bool {
    chrono::NaiveDate::parse_and_remainder(text, "%Y-%m-%d").is_ok()
}

/// PostgreSQL finds the distinct values by sorting them, and queries rely on that.
fn sort_if_distinct(function: &mut Function) {
    if let FunctionArguments::List(list) = &mut function.args
        && list.duplicate_treatment == Some(DuplicateTreatment::Distinct)
        && list.clauses.is_empty()
        && let Some(value) = list.args.first_mut().and_then(plain_argument).filter(is_copyable)
    {
        let order = OrderByExpr { expr: value.clone(), options: Default::default(), with_fill: None };
        list.clauses.push(FunctionArgumentClause::OrderBy(vec![order]));
    }
}

fn make_interval(function: &mut Function) -> Result<Expr> {
    const UNITS: [&str; 7] = ["years", "months", "weeks", "days", "hours", "mins", "secs"];
    let wrong = || SqlError::query(format!("make_interval takes {}", UNITS.join(", "))).with_state("42883");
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
