//! Helpers that read and build parts of a syntax tree.

use std::ops::ControlFlow;

use datafusion::sql::sqlparser::ast::{
    BinaryOperator, CastKind, DataType, Expr, Function, FunctionArg, FunctionArgExpr, FunctionArgumentList,
    FunctionArguments, Ident, Query, Statement, Value, VisitMut,
};

use crate::dialect::{parse_expression, parse_one};
use crate::parameter::position;
use crate::walk;

/// The content of a string constant.
pub fn string(expr: &Expr) -> Option<&str> {
    let Expr::Value(value) = expr else { return None };
    match &value.value {
        Value::SingleQuotedString(text) | Value::EscapedStringLiteral(text) => Some(text),
        _ => None,
    }
}

/// The zero-based position of a parameter: 0 for `$1`.
pub fn parameter(expr: &Expr) -> Option<usize> {
    let Expr::Value(value) = expr else { return None };
    if let Value::Placeholder(name) = &value.value { position(name) } else { None }
}

pub fn text(text: &str) -> Expr {
    Expr::value(Value::SingleQuotedString(text.to_owned()))
}

pub fn take(expr: &mut Expr) -> Expr {
    std::mem::replace(expr, Expr::value(Value::Null))
}

/// A name as SQL means it: in lower case, unless it was quoted.
pub fn folded(name: &Ident) -> String {
    if name.quote_style.is_some() { name.value.clone() } else { name.value.to_lowercase() }
}

/// The function's name without its schema.
pub fn function_name(function: &Function) -> String {
    function.name.0.last().and_then(|part| part.as_ident()).map(folded).unwrap_or_default()
}

pub fn binary(left: Expr, op: BinaryOperator, right: Expr) -> Expr {
    Expr::BinaryOp { left: Box::new(left), op, right: Box::new(right) }
}

/// Whether `part` is short enough to be copied to each place that refers to it.
pub(crate) fn is_copyable(part: &impl std::fmt::Display) -> bool {
    part.to_string().len() <= 500
}

pub(crate) fn cast(expr: Expr, data_type: DataType) -> Expr {
    Expr::Cast { kind: CastKind::Cast, expr: Box::new(expr), data_type, array: false, format: None }
}

pub fn call(name: &str, arguments: impl IntoIterator<Item = Expr>) -> Expr {
    let args = arguments.into_iter().map(|argument| FunctionArg::Unnamed(FunctionArgExpr::Expr(argument))).collect();
    Expr::Function(Function {
        name: vec![Ident::new(name)].into(),
        uses_odbc_syntax: false,
        parameters: FunctionArguments::None,
        args: FunctionArguments::List(FunctionArgumentList { duplicate_treatment: None, args, clauses: Vec::new() }),
        filter: None,
        null_treatment: None,
        over: None,
        within_group: Vec::new(),
    })
}

/// A call's arguments, unless one has a name or is `*`.
pub fn arguments(function: &mut Function) -> Option<Vec<&mut Expr>> {
    let FunctionArguments::List(list) = &mut function.args else { return None };
    list.args.iter_mut().map(plain_argument).collect()
}

pub(crate) fn plain_argument(argument: &mut FunctionArg) -> Option<&mut Expr> {
    match argument {
        FunctionArg::Unnamed(FunctionArgExpr::Expr(expr)) => Some(expr),
        _ => None,
    }
}

/// Parses one of our own expressions, and puts `parts` in place of its `$1`, `$2` and so on.
pub fn filled(template: &str, parts: impl IntoIterator<Item = Expr>) -> Expr {
    fill(parse_expression(template).expect("our own SQL is valid"), parts)
}

/// Parses one of our own queries. Panics if it is not valid.
pub fn query_of(sql: &str) -> Query {
    match parse_one(sql) {
        Ok(Statement::Query(query)) => *query,
        _ => unreachable!("our own SQL is a valid query"),
    }
}

/// Puts `parts` in place of the template's parameters, as trees and never as text. Parameters within the parts are left
/// alone.
pub(crate) fn fill<T: VisitMut>(mut template: T, parts: impl IntoIterator<Item = Expr>) -> T {
    let (mut parts, mut uses) = (Vec::from_iter(parts), Vec::new());
    let _ = walk::expressions_mut(&mut template, |expr| {
        uses.extend(parameter(expr));
        ControlFlow::<()>::Continue(())
    });
    uses.reverse();
    let _ = walk::expressions_mut(&mut template, |expr| {
        if let Some(position) = parameter(expr) {
            uses.pop();
            *expr = if uses.contains(&position) { parts[position].clone() } else { take(&mut parts[position]) };
        }
        ControlFlow::<()>::Continue(())
    });
    template
}
