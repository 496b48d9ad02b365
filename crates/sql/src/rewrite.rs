//! Rewrites the SQL of other warehouses into DataFusion's, or refuses it where they disagree.

use std::ops::ControlFlow;

use arrow::datatypes::DataType as ArrowType;
use datafusion::execution::SessionState;
use datafusion::logical_expr::LogicalPlan;
use datafusion::sql::parser::Statement as DataFusionStatement;
use datafusion::sql::sqlparser::ast::{
    BinaryOperator, CastKind, DataType, ExactNumberInfo, Expr, Function, FunctionArgumentClause, FunctionArguments,
    Ident, JsonPathElem, LimitClause, ObjectName, OrderByExpr, Query, Statement, TimezoneInfo, UnaryOperator, Visit,
    VisitMut, VisitorMut,
};
use runlog_core::error::ErrorKind;

use crate::ast::{self, call, string, take, text};
use crate::dialect::parse_expression;
use crate::error::{Result, SqlError};
use crate::functions::{Unit, strftime_pattern, with_missing_parts};
use crate::postgres::Headings;
use crate::walk;
use crate::{duplicate_columns, postgres, weight};

/// The deepest expression allowed. Planning time is quadratic in depth, and planning cannot be interrupted.
const MAX_DEPTH: usize = 1000;

/// Rewrites a statement and plans it.
pub(crate) async fn plan(state: &SessionState, statement: Statement, types: &[ArrowType]) -> Result<LogicalPlan> {
    let mut again = crate::with_large_stack(|| statement.clone());
    // Which names repeat depends on the tables' columns, and a query that works must keep its names.
    match plan_as_named(state, statement, types).await {
        Err(error) if error.kind() == ErrorKind::BadQuery && duplicate_columns::rename(&mut again) => {
            plan_as_named(state, again, types)
                .await
                .map_err(|second| if error.state() == Some("42000") { second } else { error })
        }
        planned => planned,
    }
}

async fn plan_as_named(state: &SessionState, mut statement: Statement, types: &[ArrowType]) -> Result<LogicalPlan> {
    let headings = crate::with_large_stack(|| -> Result<Headings> {
        let headings = Headings::of(&mut statement);
        apply(&mut statement, types)?;
        headings.put_typed(&mut statement);
        Ok(headings)
    })?;
    weight::check_statement(&statement)?;
    let plan = state.statement_to_plan(DataFusionStatement::Statement(Box::new(statement))).await?;
    weight::check_plan(&plan)?;
    Ok(headings.restore_shadowing(plan)?)
}

/// `types` are those of the parameters, with `Null` for one whose type is not known.
pub(crate) fn apply(node: &mut (impl Visit + VisitMut), types: &[ArrowType]) -> Result<()> {
    postgres::name_inner_columns(node);
    postgres::expand_sets(node)?;
    postgres::correct_clauses(node)?;
    walk::visit_mut(node, &mut Rewriter { types, depth: 0 }).break_value().map_or(Ok(()), Err)
}

struct Rewriter<'a> {
    types: &'a [ArrowType],
    depth: usize,
}

impl VisitorMut for Rewriter<'_> {
    type Break = SqlError;

    /// BigQuery's `project.schema.TABLE`: one quoted name, in any project.
    fn pre_visit_relation(&mut self, relation: &mut ObjectName) -> ControlFlow<SqlError> {
        let parts: Vec<&Ident> = relation.0.iter().filter_map(|part| part.as_ident()).collect();
        if parts.iter().any(|part| part.quote_style == Some('`')) {
            let names: Vec<Ident> = parts.iter().flat_map(|part| part.value.split('.')).map(Ident::new).collect();
            *relation = names[names.len().saturating_sub(2)..].to_vec().into();
        }
        ControlFlow::Continue(())
    }

    fn post_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<SqlError> {
        self.depth -= 1;
        postgres::with_sign(expr);
        // The planner can guess a parameter's type in only a few places.
        if let Some(kind) = ast::parameter(expr).and_then(|position| self.types.get(position))
            && !kind.is_null()
        {
            *expr = call("arrow_cast", [take(expr), text(&kind.to_string())]);
        }
        ControlFlow::Continue(())
    }

    fn pre_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<SqlError> {
        self.depth += 1;
        if self.depth > MAX_DEPTH {
            let error =
                SqlError::new(ErrorKind::TooLarge, format!("an expression is more than {MAX_DEPTH} operators deep"));
            return ControlFlow::Break(error.with_hint("write a long chain of ORs as IN (...)"));
        }
        rewrite_in_place(expr).map_or_else(ControlFlow::Break, ControlFlow::Continue)
    }

    fn pre_visit_query(&mut self, query: &mut Query) -> ControlFlow<SqlError> {
        if let Some(fetch) = query.fetch.take_if(|fetch| !fetch.with_ties && !fetch.percent) {
            let offset = match query.limit_clause.take() {
                Some(LimitClause::LimitOffset { offset, .. }) => offset,
                _ => None,
            };
            let limit = fetch.quantity.or_else(|| Some(ast::filled("1", [])));
            query.limit_clause = Some(LimitClause::LimitOffset { limit, offset, limit_by: Vec::new() });
        }
        ControlFlow::Continue(())
    }
}

fn rewrite_in_place(expr: &mut Expr) -> Result<()> {
    postgres::unqualify(expr)?;
    if let Some(replacement) = rewrite(expr)? {
        *expr = replacement;
    } else if let Some(replacement) = postgres::rewrite(expr)? {
        *expr = replacement;
    }
    Ok(())
}

fn rewrite(expr: &mut Expr) -> Result<Option<Expr>> {
    Ok(match expr {
        Expr::BinaryOp { left, op: op @ (BinaryOperator::Arrow | BinaryOperator::LongArrow), right } => {
            let name = if *op == BinaryOperator::Arrow { "json_arrow" } else { "json_arrow_text" };
            // Only the extracted part needs to be normalised as `jsonb`.
            if !as_plain_json(left) {
                return Ok(Some(call(name, [take(left), take(right)])));
            }
            let part = call("as_jsonb", [call("json_arrow", [take(left), take(right)])]);
            Some(if *op == BinaryOperator::Arrow { part } else { call(name, [part]) })
        }
        Expr::BinaryOp { left, op: BinaryOperator::Eq | BinaryOperator::NotEq, right } if string(right).is_some() => {
            variant_as_text(left)?;
            None
        }
        Expr::IsNull(inner) | Expr::IsNotNull(inner) => {
            variant_as_text(inner)?;
            None
        }
        // Snowflake sorts and compares such a value by its JSON type, which text cannot stand in for.
        Expr::JsonAccess { .. } => {
            return Err(SqlError::query(format!("{expr} needs a type")).with_hint("add ::string, ::int or another"));
        }
        Expr::Cast { kind, expr: inner, data_type, .. } => {
            if *kind == CastKind::SafeCast {
                *kind = CastKind::TryCast;
            }
            let from_variant = variant_as_text(inner)?;
            warehouse_type(data_type, from_variant);
            None
        }
        Expr::Function(function) => rewrite_call(function)?,
        _ => None,
    })
}

/// Turns the `j::jsonb` that starts a chain of `->` into `j::json`. Returns whether there was such a cast.
fn as_plain_json(chain: &mut Expr) -> bool {
    match chain {
        Expr::Nested(inner) | Expr::BinaryOp { left: inner, op: BinaryOperator::Arrow, .. } => as_plain_json(inner),
        Expr::Cast { data_type: to @ DataType::JSONB, .. } => {
            *to = DataType::JSON;
            true
        }
        _ => false,
    }
}

fn warehouse_type(data_type: &mut DataType, from_variant: bool) {
    *data_type = match &*data_type {
        DataType::Int64 => DataType::BigInt(None),
        DataType::Int(_) | DataType::Integer(_) if from_variant => DataType::BigInt(None),
        // FLOAT has 64 bits in every warehouse, and 32 in DataFusion.
        DataType::Float64 | DataType::Float(ExactNumberInfo::None) => DataType::Double(ExactNumberInfo::None),
        DataType::Custom(name, sizes) => match (
            &*name.to_string().to_lowercase(),
            &sizes.iter().flat_map(|size| size.parse()).collect::<Vec<u64>>()[..],
        ) {
            ("number", []) => DataType::Decimal(ExactNumberInfo::PrecisionAndScale(38, 0)),
            ("number", &[precision]) => DataType::Decimal(ExactNumberInfo::PrecisionAndScale(precision, 0)),
            ("number", &[precision, scale]) => {
                DataType::Decimal(ExactNumberInfo::PrecisionAndScale(precision, scale as i64))
            }
            ("timestamp_tz" | "timestamp_ltz", []) => DataType::Timestamp(Some(6), TimezoneInfo::WithTimeZone),
            _ => return,
        },
        _ => return,
    };
}

/// Turns Snowflake's `x:a.b[0]` into the text at that path. Returns whether `expr` was such a path.
fn variant_as_text(expr: &mut Expr) -> Result<bool> {
    let (value, path) = match expr {
        Expr::Nested(inner) => return variant_as_text(inner),
        Expr::JsonAccess { value, path } => (value, path),
        _ => return Ok(false),
    };
    let mut arguments = vec![take(value)];
    variant_as_text(&mut arguments[0])?;
    arguments.extend(path.path.iter().map(|step| match step {
        JsonPathElem::Dot { key, .. } => text(key),
        JsonPathElem::Bracket { key } | JsonPathElem::ColonBracket { key } => key.clone(),
    }));
    *expr = call("json_arrow_text", arguments);
    Ok(true)
}

fn rewrite_call(function: &mut Function) -> Result<Option<Expr>> {
    let name = function.name.to_string().to_lowercase();
    let FunctionArguments::List(list) = &mut function.args else { return Ok(None) };
    let arguments = list.args.iter_mut().map(ast::plain_argument);
    let Some(mut arguments) = arguments.collect::<Option<Vec<&mut Expr>>>() else { return Ok(None) };
    // These functions are BigQuery's, whose TIMESTAMP is an instant. PostgreSQL's TIMESTAMP would ignore an offset.
    if matches!(&*name, "timestamp_diff" | "timestamp_add" | "timestamp_sub") {
        for argument in &mut arguments {
            if let Expr::TypedString(typed) = argument
                && let DataType::Timestamp(_, zone) = &mut typed.data_type
            {
                *zone = TimezoneInfo::Tz;
            }
        }
    }
    let difference = |rule: &str, unit: Unit, from: &mut Expr, to: &mut Expr| {
        call("time_between", [text(rule), text(unit.name()), take(from), take(to)])
    };
    let shift = |unit: Unit, count: Expr, time: &mut Expr| call("time_plus", [text(unit.name()), count, take(time)]);

    Ok(Some(match (&*name, &mut arguments[..]) {
        ("datediff", [to, from]) => difference("boundaries", Unit::Day, from, to),
        ("datediff", [unit, from, to]) => match known_unit(unit)? {
            Unit::Week => {
                return Err(SqlError::query("warehouses disagree on the day that starts a week in DATEDIFF")
                    .with_hint("use DATE_DIFF(end, start, WEEK) for Sunday, or ISOWEEK for Monday"));
            }
            unit => difference("boundaries", unit, from, to),
        },
        ("date_diff", [unit, from, to]) if string(unit).is_some_and(|name| Unit::parse(name).is_some()) => {
            difference("agreed", known_unit(unit)?, from, to)
        }
        ("date_diff" | "timestamp_diff", [to, from, unit]) => difference("bigquery", known_unit(unit)?, from, to),
        ("dateadd" | "date_add" | "timestampadd", [unit, count, time]) => shift(known_unit(unit)?, take(count), time),
        ("timestamp_add" | "timestamp_sub" | "date_add" | "date_sub", [time, Expr::Interval(interval)]) => {
            let Some(unit) = interval.leading_field.as_ref().and_then(|field| Unit::parse(&field.to_string())) else {
                return Err(SqlError::query(format!("{name} takes an interval such as INTERVAL 7 DAY")));
            };
            let count = string(&interval.value)
                .and_then(|count| parse_expression(count).ok())
                .unwrap_or_else(|| take(&mut interval.value));
            let negated =
                |count| Expr::UnaryOp { op: UnaryOperator::Minus, expr: Box::new(Expr::Nested(Box::new(count))) };
            shift(unit, if name.ends_with("sub") { negated(count) } else { count }, time)
        }
        ("date_trunc" | "timestamp_trunc", [first, second]) => match (unit(first), unit(second)) {
            (Some(_), Some(_)) if string(first).is_none() => {
                return Err(SqlError::query(format!("in {name}({first}, {second}) either could be the unit"))
                    .with_hint("quote the unit and put it first"));
            }
            (Some(unit), _) => call("date_trunc", [text(unit.trunc_name()), take(second)]),
            // BigQuery's weeks start on Sunday.
            (None, Some(Unit::Week)) => {
                let mut monday = call("date_trunc", [text("week"), shift(Unit::Day, parse_expression("1")?, first)]);
                shift(Unit::Day, parse_expression("-1")?, &mut monday)
            }
            (None, Some(unit)) => call("date_trunc", [text(unit.trunc_name()), take(first)]),
            (None, None) => return Ok(None),
        },
        ("to_char", [_, pattern]) => {
            let Some(written) = string(pattern) else {
                return Err(SqlError::query("to_char's pattern must be a constant"));
            };
            **pattern = text(&strftime_pattern(written)?);
            return Ok(None);
        }
        ("to_date" | "to_timestamp", [time, pattern]) if let Some(written) = string(pattern) => {
            let (whole, padding) = with_missing_parts(strftime_pattern(written)?);
            if !padding.is_empty() {
                **time = ast::filled("($1) || $2", [Expr::Nested(Box::new(take(time))), text(&padding)]);
            }
            **pattern = text(&whole);
            return Ok(None);
        }
        ("date", [time]) => ast::cast(take(time), DataType::Date),
        ("json_extract_path_text", [_, key]) if string(key).is_some_and(|key| key.contains(['.', '['])) => {
            return Err(SqlError::query(format!(
                "{key} is one key to Redshift and PostgreSQL, and a path to Snowflake"
            ))
            .with_hint("use JSON_VALUE with a $. path, or ->> for one key"));
        }
        ("max_by", [_, order]) => {
            let order = OrderByExpr { expr: take(order), options: Default::default(), with_fill: None };
            // Rows with nothing to order by are ignored, as in Trino and Spark.
            let ordered = Expr::IsNotNull(Box::new(Expr::Nested(Box::new(order.expr.clone()))));
            function.filter = Some(Box::new(match function.filter.take() {
                Some(filter) => Expr::BinaryOp {
                    left: Box::new(Expr::Nested(filter)),
                    op: BinaryOperator::And,
                    right: Box::new(ordered),
                },
                None => ordered,
            }));
            list.args.pop();
            list.clauses.push(FunctionArgumentClause::OrderBy(vec![order]));
            function.name = vec![Ident::new("last_value")].into();
            return Ok(None);
        }
        _ => return Ok(None),
    }))
}

/// A unit of time, bare or in quotes.
fn unit(expr: &Expr) -> Option<Unit> {
    match expr {
        Expr::Identifier(name) if name.quote_style.is_none() => Unit::parse(&name.value),
        _ => Unit::parse(string(expr)?),
    }
}

fn known_unit(expr: &Expr) -> Result<Unit> {
    unit(expr).ok_or_else(|| SqlError::query(format!("{expr} is not a unit of time, such as DAY or HOUR")))
}
