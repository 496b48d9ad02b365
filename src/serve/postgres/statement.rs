//! Turns a client's SQL into plans, and answers the session commands that drivers send.

use std::ops::ControlFlow;
use std::sync::Arc;

use arrow::datatypes::DataType;
use datafusion::logical_expr::LogicalPlan;
use datafusion::sql::sqlparser::ast::{
    self, CastKind, ExactNumberInfo, Expr, Set, Statement, TimezoneInfo, Value, visit_expressions_mut,
};
use datafusion_postgres::arrow_pg::datatypes::into_pg_type;
use datafusion_postgres::pgwire::api::Type;

use super::catalog;
use crate::error::{Error, Result};
use crate::query::{Session, literal, parse};

#[derive(Debug, Clone)]
pub(super) enum Prepared {
    Query {
        plan: Arc<LogicalPlan>,
        parameters: Vec<Parameter>,
    },
    /// Nothing can be written, so a transaction is only a state that the client keeps.
    Begin,
    End(&'static str),
    /// `SET` and its like change nothing here. No client can alter the session that enforces its scope.
    Ignored(&'static str),
}

#[derive(Debug, Clone)]
pub(super) struct Parameter {
    pub wire: Type,
    pub planned: Option<DataType>,
}

impl Prepared {
    pub(super) fn parameters(&self) -> &[Parameter] {
        if let Self::Query { parameters, .. } = self { parameters } else { &[] }
    }
}

pub(super) async fn prepare(session: &Session, sql: &str, types: &[Option<Type>]) -> Result<Vec<Prepared>> {
    let mut prepared = Vec::new();
    for statement in catalog::parse(sql).unwrap_or_else(|| parse(sql))? {
        prepared.push(match statement {
            Statement::StartTransaction { .. } => Prepared::Begin,
            Statement::Commit { .. } => Prepared::End("COMMIT"),
            Statement::Rollback { savepoint: None, .. } => Prepared::End("ROLLBACK"),
            Statement::Rollback { .. } => Prepared::Ignored("ROLLBACK"),
            Statement::Savepoint { .. } => Prepared::Ignored("SAVEPOINT"),
            Statement::ReleaseSavepoint { .. } => Prepared::Ignored("RELEASE"),
            Statement::Deallocate { .. } => Prepared::Ignored("DEALLOCATE"),
            Statement::Discard { .. } => Prepared::Ignored("DISCARD ALL"),
            Statement::Set(set) => require_utc(&set).map(|()| Prepared::Ignored("SET"))?,
            Statement::ShowVariable { variable } => query(session, show(&variable)?, &[]).await?,
            statement => match (query(session, statement.clone(), types).await, catalog::without_rows(&statement)) {
                (Err(_), Some(empty)) => query(session, parse(&empty)?.remove(0), types).await?,
                (planned, _) => planned?,
            },
        });
    }
    Ok(prepared)
}

/// Ignoring another zone would give quietly wrong days.
fn require_utc(set: &Set) -> Result<()> {
    let zone = match set {
        Set::SetTimeZone { value, .. } => value,
        Set::SingleAssignment { variable, values, .. }
            if variable.to_string().eq_ignore_ascii_case("timezone") && !values.is_empty() =>
        {
            &values[0]
        }
        _ => return Ok(()),
    };
    match zone.to_string().trim_matches(['\'', '"']).to_ascii_uppercase().as_str() {
        "UTC" | "ETC/UTC" | "GMT" | "DEFAULT" | "LOCAL" | "+00:00" | "0" => Ok(()),
        _ => Err(Error::query("sessions here are always in UTC").with_hint("use AT TIME ZONE in the query")),
    }
}

fn show(words: &[ast::Ident]) -> Result<Statement> {
    let name = words
        .iter()
        .map(|word| word.value.to_ascii_lowercase())
        .collect::<Vec<_>>()
        .join("_")
        .replace("time_zone", "timezone");
    let (_, value) = catalog::SETTINGS
        .iter()
        .find(|(setting, _)| *setting == name)
        .ok_or_else(|| Error::query(format!("there is no setting {name:?}")))?;
    Ok(parse(&format!("SELECT {} AS {name}", literal(value)))?.remove(0))
}

/// A result's types are announced before any value is bound, so every parameter needs a type: the
/// client's if it gave one, the planner's if it can tell, and otherwise text.
async fn query(session: &Session, mut statement: Statement, types: &[Option<Type>]) -> Result<Prepared> {
    let declared = |number: usize| types.get(number - 1).cloned().flatten().filter(|kind| *kind != Type::UNKNOWN);
    cast_parameters(&mut statement, |number| sql_type(&declared(number)?));
    let mut plan = session.plan(statement.clone(), &[]).await?;
    let planned = plan.get_parameter_types()?;
    let planned_type = |number: usize| planned.get(&format!("${number}")).cloned().flatten();
    let is_untyped = |number| declared(number).is_none() && planned_type(number).is_none();
    let count =
        planned.keys().filter_map(|name| name[1..].parse::<u16>().ok()).max().map_or(0, usize::from).max(types.len());
    if (1..=count).any(is_untyped) {
        cast_parameters(&mut statement, |number| is_untyped(number).then_some(ast::DataType::Text));
        plan = session.plan(statement, &[]).await?;
    }
    let parameter = |number| {
        let planned = planned_type(number);
        Parameter {
            wire: declared(number).or_else(|| into_pg_type(planned.as_ref()?).ok()).unwrap_or(Type::TEXT),
            planned,
        }
    };
    Ok(Prepared::Query { plan: Arc::new(plan), parameters: (1..=count).map(parameter).collect() })
}

fn cast_parameters(statement: &mut Statement, type_of: impl Fn(usize) -> Option<ast::DataType>) {
    let _ = visit_expressions_mut(statement, |expr| {
        if let Expr::Value(value) = expr
            && let Value::Placeholder(name) = &value.value
            && let Some(data_type) = name
                .strip_prefix('$')
                .and_then(|number| number.parse().ok())
                .filter(|number| *number > 0)
                .and_then(&type_of)
        {
            *expr = Expr::Cast {
                kind: CastKind::Cast,
                expr: Box::new(expr.clone()),
                data_type,
                array: false,
                format: None,
            };
        }
        ControlFlow::<()>::Continue(())
    });
}

fn sql_type(kind: &Type) -> Option<ast::DataType> {
    Some(match *kind {
        Type::BOOL => ast::DataType::Boolean,
        Type::INT2 | Type::INT4 | Type::INT8 | Type::OID => ast::DataType::BigInt(None),
        Type::FLOAT4 | Type::FLOAT8 => ast::DataType::Double(ExactNumberInfo::None),
        Type::NUMERIC => ast::DataType::Decimal(ExactNumberInfo::PrecisionAndScale(38, 12)),
        Type::TEXT | Type::VARCHAR | Type::NAME | Type::BPCHAR => ast::DataType::Text,
        Type::DATE => ast::DataType::Date,
        Type::TIMESTAMP | Type::TIMESTAMPTZ => ast::DataType::Timestamp(Some(6), TimezoneInfo::WithTimeZone),
        _ => return None,
    })
}
