//! Rewrites the syntax that means something else, or nothing, to anyone but a PostgreSQL client.

use std::ops::ControlFlow;

use datafusion::sql::sqlparser::ast::{
    ArrayElemTypeDef, BinaryOperator, CastKind, CharacterLength, DataType, DuplicateTreatment, Expr, Function,
    FunctionArgumentClause, FunctionArguments, Ident, OrderByExpr, Query, Select, SelectItem, Statement, TableAlias,
    TableAliasColumnDef, TableFactor, TimezoneInfo, VisitorMut,
};

use super::names::{name_columns, unshadow};
use super::refusal::unsupported;
use crate::error::{Error, Result};
use crate::query::ast::{arguments, call, cast, fill, filled, folded, is_copyable, plain_argument, string, take, text};
use crate::query::walk;
use crate::query::{parse_expression, parse_one};

/// What `oid` is planned as. Nobody writes it so, which lets a parameter of that type be told from a `bigint`.
pub(super) const OID: DataType = DataType::Int8(Some(26));
/// The functions that give a row for each item of the list that DataFusion makes.
const SETS: [&str; 3] = ["generate_series", "time_series", "json_object_keys"];

/// With `keeps_series`, a series of numbers stays DataFusion's table, whose column is `value` and which has no limit.
pub(super) fn apply(statement: &mut Statement, keeps_series: bool) -> Result<()> {
    walk::visit_mut(statement, &mut Forms { keeps_series }).break_value().map_or(Ok(()), Err)
}

struct Forms {
    keeps_series: bool,
}

impl VisitorMut for Forms {
    type Break = Error;

    fn post_visit_query(&mut self, query: &mut Query) -> ControlFlow<Error> {
        for named in query.with.iter_mut().flat_map(|with| &mut with.cte_tables) {
            unshadow(&mut named.query, Some(&mut named.alias));
        }
        ControlFlow::Continue(())
    }

    fn post_visit_statement(&mut self, statement: &mut Statement) -> ControlFlow<Error> {
        if let Statement::Query(query) = statement {
            unshadow(query, None);
        }
        ControlFlow::Continue(())
    }

    fn pre_visit_select(&mut self, select: &mut Select) -> ControlFlow<Error> {
        name_columns(select);
        ControlFlow::Continue(())
    }

    fn post_visit_select(&mut self, select: &mut Select) -> ControlFlow<Error> {
        for item in &mut select.projection {
            if let SelectItem::ExprWithAlias { expr, .. } = item {
                unnest_set(expr);
            }
        }
        ControlFlow::Continue(())
    }

    fn post_visit_table_factor(&mut self, table: &mut TableFactor) -> ControlFlow<Error> {
        match table {
            TableFactor::Function { lateral: true, .. } => return ControlFlow::Break(unsupported("LATERAL")),
            TableFactor::Derived { subquery, alias: Some(alias), .. } => unshadow(subquery, Some(alias)),
            _ => {}
        }
        if let Some(rows) = self.rows_of_function(table) {
            *table = rows;
        }
        ControlFlow::Continue(())
    }

    fn post_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<Error> {
        match rewrite(expr) {
            Ok(Some(replacement)) => *expr = replacement,
            Ok(None) => {}
            Err(error) => return ControlFlow::Break(error),
        }
        ControlFlow::Continue(())
    }
}

fn unnest_set(expr: &mut Expr) {
    match expr {
        Expr::Function(function) if SETS.contains(&name_of(function).as_str()) => *expr = call("unnest", [take(expr)]),
        Expr::Cast { expr: inner, .. } | Expr::Nested(inner) => unnest_set(inner),
        _ => {}
    }
}

pub(super) fn name_of(function: &Function) -> String {
    function.name.0.last().and_then(|part| part.as_ident()).map(folded).unwrap_or_default()
}

pub(super) fn query_of(sql: &str) -> Query {
    match parse_one(sql) {
        Ok(Statement::Query(query)) => *query,
        _ => unreachable!("our own SQL is a valid query"),
    }
}

impl Forms {
    /// A function in `FROM` gives one column, which is named after its alias.
    fn rows_of_function(&self, table: &mut TableFactor) -> Option<TableFactor> {
        let (name, mut values, alias) = match table {
            TableFactor::UNNEST { array_exprs, alias, with_ordinality: false, .. } if array_exprs.len() == 1 => {
                ("unnest".to_owned(), call("unnest", array_exprs.pop()), alias.take())
            }
            TableFactor::Table { name, args: Some(given), alias, with_ordinality: false, .. } => {
                let function = name.0.last()?.as_ident().map(folded)?;
                let given = given.args.iter_mut().map(plain_argument).collect::<Option<Vec<_>>>()?;
                let is_series = function == "generate_series";
                if is_series && self.keeps_series && !has_interval_step(&given) {
                    *name = vec![Ident::new(function)].into();
                    return None;
                }
                if !is_series && !function.starts_with("json") {
                    return None;
                }
                let mut values = call(&function, given.into_iter().map(take));
                values = rewrite(&mut values).ok()?.unwrap_or(values);
                (if function.contains("array_elements") { "value".to_owned() } else { function }, values, alias.take())
            }
            _ => return None,
        };
        unnest_set(&mut values);
        let mut alias =
            alias.unwrap_or(TableAlias { explicit: true, name: Ident::new(&name), columns: Vec::new(), at: None });
        if alias.columns.is_empty() {
            let column = if name == "value" { Ident::new(name) } else { alias.name.clone() };
            alias.columns.push(TableAliasColumnDef { name: column, data_type: None });
        }
        let subquery = Box::new(fill(query_of("SELECT $1 AS item"), [values]));
        Some(TableFactor::Derived { lateral: false, subquery, alias: Some(alias), sample: None })
    }
}

fn is_date(text: &str) -> bool {
    chrono::NaiveDate::parse_and_remainder(text, "%Y-%m-%d").is_ok()
}

fn has_interval_step(given: &[&mut Expr]) -> bool {
    let [_, _, step] = given else { return false };
    string(step).is_some() || step.to_string().to_lowercase().contains("interval")
}

/// In PostgreSQL's regular expressions, `.` also matches the end of a line.
fn across_lines(pattern: &mut Expr) {
    *pattern = match string(pattern) {
        Some(written) if !written.contains('.') => return,
        Some(written) => text(&format!("(?s){written}")),
        None => filled("('(?s)' || ($1))", [take(pattern)]),
    };
}

fn rewrite(expr: &mut Expr) -> Result<Option<Expr>> {
    use BinaryOperator::{PGRegexIMatch, PGRegexMatch, PGRegexNotIMatch, PGRegexNotMatch};
    Ok(match expr {
        Expr::Identifier(name) if name.quote_style.is_none() && folded(name) == "current_schema" => {
            Some(call("current_schema", []))
        }
        Expr::TypedString(typed) => of_cast(&mut Expr::Value(typed.value.clone()), &mut typed.data_type)?,
        Expr::Cast { expr: value, data_type, kind, .. } if !matches!(kind, CastKind::TryCast | CastKind::SafeCast) => {
            of_cast(value, data_type)?
        }
        Expr::Extract { field, expr, .. } => {
            Some(call("extract_field", [text(field.to_string().trim_matches('\'')), take(expr), text("UTC")]))
        }
        Expr::AtTimeZone { timestamp, time_zone } => Some(call("timezone", [take(time_zone), take(timestamp)])),
        Expr::Substring { expr, substring_from: Some(pattern), substring_for: None, shorthand: false, .. }
            if string(pattern).is_some() =>
        {
            across_lines(pattern);
            Some(filled("array_element(regexp_match($1, $2), 1)", [take(expr), take(pattern)]))
        }
        Expr::Like { pattern, escape_char, .. } | Expr::ILike { pattern, escape_char, .. } => {
            let escape = escape_char.take().map(Expr::Value);
            if let Some(escape) = escape.filter(|escape| string(escape) != Some("\\")) {
                **pattern = filled(r"replace(replace($1, '\', '\\'), $2, '\')", [take(pattern), escape]);
            }
            None
        }
        Expr::BinaryOp { op, .. } if let BinaryOperator::PGCustomBinaryOperator(parts) = &*op => {
            let symbol = parts.last().map_or("", String::as_str);
            let Ok(Expr::BinaryOp { op: plain, .. }) = parse_expression(&format!("a {symbol} b")) else {
                return Err(unsupported(format_args!("the operator {symbol}")));
            };
            *op = plain;
            rewrite(expr)?
        }
        Expr::BinaryOp { op: PGRegexMatch | PGRegexIMatch | PGRegexNotMatch | PGRegexNotIMatch, right, .. } => {
            across_lines(right);
            None
        }
        Expr::Function(function) => of_call(function),
        _ => None,
    })
}

/// The type as DataFusion knows it. Times have microseconds, since nanoseconds end in the year 2262.
fn plain_type(kind: &mut DataType) {
    match kind {
        DataType::Array(ArrayElemTypeDef::SquareBracket(item, _)) => plain_type(item),
        DataType::Timestamp(digits @ None, _) => *digits = Some(6),
        DataType::Float4 => *kind = DataType::Real,
        DataType::Float8 => *kind = DataType::DoublePrecision,
        DataType::Uuid => *kind = DataType::Text,
        DataType::CharacterVarying(length) => *kind = DataType::Varchar(*length),
        DataType::Custom(name, sizes) => {
            let name = name.0.last().and_then(|part| part.as_ident()).map(folded).unwrap_or_default();
            let sizes = if sizes.is_empty() { String::new() } else { format!("({})", sizes.join(", ")) };
            *kind = match (name.as_str(), parse_expression(&format!("NULL::{name}{sizes}"))) {
                ("oid", _) => OID,
                ("name" | "char" | "bpchar" | "unknown" | "sql_identifier" | "character_data", _) => DataType::Text,
                (_, Ok(Expr::Cast { mut data_type, .. })) if !matches!(data_type, DataType::Custom(..)) => {
                    plain_type(&mut data_type);
                    data_type
                }
                _ => return,
            };
        }
        _ => {}
    }
}

fn of_cast(value: &mut Expr, kind: &mut DataType) -> Result<Option<Expr>> {
    plain_type(kind);
    let value = take(value);
    Ok(Some(match kind {
        DataType::Varchar(Some(CharacterLength::IntegerLength { length, .. })) => {
            filled(&format!("as_varchar(left(CAST($1 AS TEXT), {length}))"), [value])
        }
        DataType::Varchar(_) => call("as_varchar", [cast(value, DataType::Text)]),
        DataType::Char(Some(_)) | DataType::Character(Some(_)) => {
            return Err(unsupported("char(n)").with_hint("use text"));
        }
        DataType::Time(_, TimezoneInfo::Tz | TimezoneInfo::WithTimeZone) => {
            return Err(unsupported("time with time zone"));
        }
        // Fewer digits are rounded to, where Arrow cuts.
        DataType::Timestamp(Some(digits @ (0 | 3)), _) => {
            let (half, cut) = (if *digits == 0 { "500 milliseconds" } else { "500 microseconds" }, kind.clone());
            let DataType::Timestamp(_, zone) = cut else { unreachable!("it has just matched") };
            let exact = DataType::Timestamp(Some(6), zone);
            cast(cast(filled(&format!("$1 + INTERVAL '{half}'"), [cast(value, exact.clone())]), cut), exact)
        }
        _ => cast(value, kind.clone()),
    }))
}

fn of_call(function: &mut Function) -> Option<Expr> {
    let name = name_of(function);
    function.name = vec![Ident::new(&name)].into();
    if matches!(name.as_str(), "array_agg" | "string_agg") {
        sort_if_distinct(function);
    }
    Some(match (name.as_str(), arguments(function).unwrap_or_default().as_mut_slice()) {
        ("current_date", []) => filled("CAST(now() AS DATE)", []),
        ("localtimestamp", []) => filled("CAST(now() AS TIMESTAMP(6))", []),
        ("localtime" | "current_time", []) => filled("CAST(now() AS TIME)", []),
        ("current_timestamp", _) => call("now", []),
        ("user" | "current_user" | "session_user" | "current_role", []) => call("session_user", []),
        ("current_catalog", []) => call("current_database", []),
        ("date_part", [field, value]) => call("date_part_field", [take(field), take(value), text("UTC")]),
        // DataFusion cannot tell that the text beside a time is one. Copying what was copied would double with each level.
        ("coalesce", [sample, .., last])
            if string(last).is_some_and(is_date) && !sample.to_string().contains("read_as") =>
        {
            **last = call("read_as", [take(last), sample.clone(), text("UTC")]);
            return None;
        }
        ("regexp_replace" | "regexp_match" | "regexp_like" | "regexp_count" | "regexp_instr", [_, pattern, ..]) => {
            across_lines(pattern);
            return None;
        }
        ("array_remove" | "array_replace", given) => {
            call(&format!("{name}_all"), given.iter_mut().map(|part| take(part)))
        }
        ("array_length", [array, dimension]) => call("array_upper", [take(array), take(dimension)]),
        ("log", [number]) => call("log10", [take(number)]),
        ("age", [time]) => filled("age(CAST(now() AS DATE), $1)", [take(time)]),
        ("generate_series", given) if has_interval_step(given) => {
            filled("time_series($1, $2, CAST($3 AS INTERVAL), 'UTC')", given.iter_mut().map(|part| take(part)))
        }
        _ => return None,
    })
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
