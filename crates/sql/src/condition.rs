//! A SQL condition on the rows of one table, as `erase --where` and a sink's `where` give it.

use std::sync::Arc;

use arrow::array::{Array, AsArray, BooleanArray, Date32Array, RecordBatch};
use arrow::compute::prep_null_mask_filter;
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion::common::DFSchema;
use datafusion::execution::SessionState;
use datafusion::logical_expr::simplify::SimplifyContext;
use datafusion::logical_expr::{Expr, ExprSchemable};
use datafusion::optimizer::simplify_expressions::ExprSimplifier;
use datafusion::physical_plan::PhysicalExpr;
use datafusion::sql::sqlparser::ast::ExprWithAlias;
use runlog_core::account::Connections;
use runlog_core::table::{DataFile, Snapshot, Table};
use runlog_core::time::Day;

use crate::error::{Result, SqlError};
use crate::session::Session;
use crate::{dialect, postgres, provider, rewrite};

#[derive(Clone)]
pub struct Condition {
    pub expr: Expr,
    state: Arc<SessionState>,
    /// `expr` with `now()` fixed, so that every file is checked against the same time.
    fixed: Expr,
    physical: Arc<dyn PhysicalExpr>,
    schema: SchemaRef,
    connections: Option<Arc<Connections>>,
}

impl Condition {
    pub fn parse(session: &Session, table: &Table, sql: &str) -> Result<Self> {
        let mut fields = table.definition().schema.fields().to_vec();
        fields.extend(table.definition().partition.map(|name| Arc::new(Field::new(name, DataType::Date32, true))));
        let schema = Arc::new(Schema::new(fields));
        let columns = Arc::new(DFSchema::try_from(schema.clone())?);

        let mut parsed = dialect::parse_expression(sql)?;
        rewrite::apply(&mut parsed, &[])?;
        let state = session.state();
        let expr = state.create_logical_expr_from_sql_expr(ExprWithAlias { expr: parsed, alias: None }, &columns)?;
        if expr.get_type(&*columns)? != DataType::Boolean || expr.is_volatile() {
            return Err(SqlError::query("the condition must be true or false for each row, and the same each time"));
        }
        let context = SimplifyContext::builder()
            .with_schema(columns.clone())
            .with_config_options(state.config_options().clone())
            .with_query_execution_start_time(state.execution_props().query_execution_start_time)
            .build();
        let simplifier = ExprSimplifier::new(context);
        let corrected = postgres::corrected(expr.clone(), &columns, |expr| simplifier.coerce(expr, &columns))?;
        let fixed = simplifier.simplify(corrected)?;
        let physical = state.create_physical_expr(fixed.clone(), &columns)?;
        Ok(Self { expr, state: Arc::new(state), fixed, physical, schema, connections: None })
    }

    /// Makes [`Self::matches`] see each event with its connection's destination and name.
    pub fn on_events_placed_by(self, connections: Connections) -> Self {
        Self { connections: Some(Arc::new(connections)), ..self }
    }

    /// The live files whose times do not rule out a match.
    pub fn candidates(&self, snapshot: &Snapshot) -> Result<Vec<Arc<DataFile>>> {
        let files = provider::may_match(
            &*self.state,
            &self.schema,
            std::slice::from_ref(&self.fixed),
            snapshot.files().collect(),
        )?;
        Ok(files.into_iter().cloned().collect())
    }

    /// Which rows of a batch from this day's file match. As in `WHERE`, NULL is no match.
    pub fn matches(&self, batch: &RecordBatch, day: Option<Day>) -> Result<BooleanArray> {
        let placed = self.connections.as_ref().map(|connections| connections.place(batch));
        let mut columns = placed.as_ref().unwrap_or(batch).columns().to_vec();
        if columns.len() < self.schema.fields().len() {
            columns.push(Arc::new(Date32Array::from(vec![day.map(Day::number); batch.num_rows()])));
        }
        let result = self
            .physical
            .evaluate(&RecordBatch::try_new(self.schema.clone(), columns)?)?
            .into_array(batch.num_rows())?;
        Ok(if result.null_count() > 0 {
            prep_null_mask_filter(result.as_boolean())
        } else {
            result.as_boolean().clone()
        })
    }
}
