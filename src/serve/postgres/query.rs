//! Plans a client's query, and works out the types of its parameters and columns. Both are announced before it runs.

use std::collections::{HashMap, HashSet};
use std::ops::ControlFlow;

use arrow::datatypes::DataType;
use datafusion::common::ScalarValue;
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::logical_expr::utils::merge_schema;
use datafusion::logical_expr::{Expr as Planned, ExprSchemable, LogicalPlan};
use datafusion::sql::sqlparser::ast::{self, Expr, Statement};
use pgwire::api::Type;
use runlog_core::error::Result;
use runlog_sql::ast::{parameter, take};
use runlog_sql::postgres::{PgType, kinds};
use runlog_sql::{Session, SqlError, parameter_count, walk};

use super::refusal::unsupported;
use super::types::{array_of, arrow_type, wire_type};

#[derive(Debug)]
pub(super) struct Query {
    /// It names tables and not their versions, so even one prepared long ago reads the latest commit.
    pub plan: LogicalPlan,
    pub parameters: Vec<Type>,
    pub columns: Vec<Column>,
}

#[derive(Debug)]
pub(super) struct Column {
    pub name: String,
    pub wire: Type,
}

/// A parameter has the type that the client `declared`, or else the one that its place calls for, or else is text.
pub(super) async fn plan(
    session: &Session,
    statement: Statement,
    declared: &[u32],
    quoted: &HashSet<String>,
) -> Result<Query, SqlError> {
    let count = parameter_count(&statement)?.max(declared.len());
    let mut types: Vec<Option<Type>> = vec![None; count];
    for (wire, oid) in types.iter_mut().zip(declared).filter(|(_, oid)| ![0, Type::UNKNOWN.oid()].contains(oid)) {
        let known = Type::from_oid(*oid).filter(|known| arrow_type(known).is_some());
        *wire = Some(known.ok_or_else(|| unsupported(format_args!("a parameter of the type {oid}")))?);
    }
    let arrow_types = |types: &[Option<Type>]| -> Vec<DataType> {
        types.iter().map(|wire| wire.as_ref().and_then(arrow_type).unwrap_or(DataType::Null)).collect()
    };
    if types.contains(&None) {
        let mut guessed = guess(session, statement.clone(), &arrow_types(&types)).await;
        for (position, wire) in types.iter_mut().enumerate() {
            wire.get_or_insert_with(|| guessed.remove(&position).unwrap_or(Type::TEXT));
        }
    }
    let plan = session.plan(statement, &arrow_types(&types)).await?;
    let nulls = arrow_types(&types).iter().map(ScalarValue::try_from).collect::<Result<Vec<_>, _>>()?;
    let schema = session.columns(if count == 0 { plan.clone() } else { plan.clone().with_param_values(nulls)? })?;
    let column = |(field, kind): (&arrow::datatypes::FieldRef, PgType)| Column {
        name: heading(field.name(), quoted).to_owned(),
        wire: wire_type(field.data_type(), kind),
    };
    let columns = schema.fields().iter().zip(kinds(&plan)).map(column).collect();
    Ok(Query { plan, parameters: types.into_iter().flatten().collect(), columns })
}

/// Without the number that keeps a repeated name apart, which PostgreSQL has no need of.
fn heading<'a>(name: &'a str, quoted: &HashSet<String>) -> &'a str {
    match name.rsplit_once(':') {
        Some((bare, number)) if number.parse::<u16>().is_ok() && !quoted.contains(name) => bare,
        _ => name,
    }
}

/// The types that the planner can tell, by position.
async fn guess(session: &Session, mut statement: Statement, known: &[DataType]) -> HashMap<usize, Type> {
    // The planner can tell what `x = $1` compares with, and not `x = ANY($1)`.
    let (mut arrays, mut stated) = (HashSet::new(), HashMap::new());
    let _ = walk::expressions_mut(&mut statement, |expr| {
        match expr {
            Expr::AnyOp { left, compare_op, right, .. } | Expr::AllOp { left, compare_op, right } => {
                if let Some(position) = parameter(right) {
                    arrays.insert(position);
                    *expr =
                        Expr::BinaryOp { left: take(left).into(), op: compare_op.clone(), right: take(right).into() };
                }
            }
            // The plan does not show these as casts to the type that a client sends.
            Expr::Cast { expr: inner, data_type, .. } => {
                let wire = match data_type {
                    ast::DataType::JSON => Type::JSON,
                    ast::DataType::JSONB => Type::JSONB,
                    ast::DataType::Numeric(_) | ast::DataType::Decimal(_) => Type::NUMERIC,
                    ast::DataType::Array(ast::ArrayElemTypeDef::SquareBracket(item, _))
                        if item.to_string().to_lowercase().ends_with("oid") =>
                    {
                        Type::OID_ARRAY
                    }
                    _ => return ControlFlow::Continue(()),
                };
                stated.extend(parameter(inner).map(|position| (position, wire)));
            }
            _ => {}
        }
        ControlFlow::<()>::Continue(())
    });
    let Ok(plan) = session.plan(statement, known).await else { return stated };
    let mut found = plan.get_parameter_types().unwrap_or_default();
    let _ = plan.apply_with_subqueries(|step| {
        step.apply_expressions(|expr| {
            expr.apply(|node| {
                match (node, step) {
                    (Planned::Cast(cast), _) if let Planned::Placeholder(inner) = &*cast.expr => {
                        found.insert(inner.id.clone(), Some(cast.field.data_type().clone()));
                    }
                    (Planned::Placeholder(count), LogicalPlan::Limit(_)) => {
                        drop(found.insert(count.id.clone(), Some(DataType::Int64)))
                    }
                    (Planned::ScalarFunction(call), _)
                        if let ("interval_multiply" | "interval_divide", [_, Planned::Placeholder(factor)]) =
                            (call.name(), &call.args[..]) =>
                    {
                        found.insert(factor.id.clone(), Some(DataType::Float64));
                    }
                    _ => {}
                }
                for (id, kind) in by_neighbours(node, step) {
                    found.entry(id).or_default().get_or_insert(kind);
                }
                Ok(TreeNodeRecursion::Continue)
            })
        })
    });
    let typed = |position: usize| {
        let kind = found.get(&format!("${}", position + 1))?.as_ref()?;
        let wire = wire_type(kind, PgType::of(kind));
        Some((position, if arrays.contains(&position) { array_of(&wire) } else { wire }))
    };
    (0..known.len()).filter_map(typed).chain(stated).collect()
}

/// The types of parameters that stand beside other values, or where a count belongs.
fn by_neighbours(expr: &Planned, step: &LogicalPlan) -> Vec<(String, DataType)> {
    let (places, stated): (Vec<&Planned>, _) = match expr {
        Planned::Case(case) => {
            (case.when_then_expr.iter().map(|(_, then)| then).chain(&case.else_expr).map(AsRef::as_ref).collect(), None)
        }
        Planned::ScalarFunction(call) => match call.name() {
            "coalesce" | "nullif" | "greatest" | "least" => (call.args.iter().collect(), None),
            "round" | "trunc" | "left" | "right" => (call.args.iter().skip(1).collect(), Some(DataType::Int32)),
            _ => return Vec::new(),
        },
        _ => return Vec::new(),
    };
    let schema = merge_schema(&step.inputs());
    let kind = stated.or_else(|| places.iter().flat_map(|place| place.get_type(&schema)).find(|kind| !kind.is_null()));
    let typed = |place: &&Planned| {
        if let Planned::Placeholder(given) = place { Some((given.id.clone(), kind.clone()?)) } else { None }
    };
    places.iter().filter_map(typed).collect()
}
