//! A DataFusion session that can only read this store.

use std::sync::Arc;

use arrow::datatypes::DataType;
use datafusion::catalog::{CatalogProviderList, MemoryCatalogProviderList};
use datafusion::common::ScalarValue;
use datafusion::execution::context::SQLOptions;
use datafusion::execution::{SessionState, SessionStateDefaults};
use datafusion::logical_expr::{Expr, LogicalPlan};
use datafusion::prelude::SessionContext;
use datafusion::sql::sqlparser::ast::Statement;
use runlog_core::error::Error;
use runlog_core::table::{Snapshot, Table};
use runlog_core::time::Timestamp;
use tokio_util::sync::CancellationToken;

use crate::distant::ReadManyFiles;
use crate::engine::{Engine, MemoryShare};
use crate::error::{Result, SqlError};
use crate::own_table::OwnTable;
use crate::parameter::{self, Parameter};
use crate::rows::Rows;
use crate::schemas::{self, Resolver};
use crate::{dialect, execution, functions, optimizer, postgres, rewrite};

const CATALOG: &str = "runlog";

pub struct Session {
    context: SessionContext,
    resolver: Arc<Resolver>,
    /// The value of `now()`, if it is not the current time.
    now: Option<Timestamp>,
    is_for_server: bool,
    zone: postgres::SessionZone,
}

impl Session {
    /// With `destinations`, every table shows only the rows of those destinations.
    pub fn new(engine: &Arc<Engine>, destinations: Option<Vec<String>>, share: Option<&MemoryShare>) -> Result<Self> {
        let mut config = execution::config(engine)
            .with_create_default_catalog_and_schema(false)
            .with_default_catalog_and_schema(CATALOG, engine.default_schema)
            .with_information_schema(true);
        config.options_mut().execution.time_zone = Some("UTC".to_owned());
        config.options_mut().sql_parser.parse_float_as_decimal = true;
        optimizer::configure(config.options_mut());

        // No file formats and no table factories: no statement can name a file.
        let catalogs = Arc::new(MemoryCatalogProviderList::new());
        let zone = postgres::SessionZone::default();
        let mut planners = SessionStateDefaults::default_expr_planners();
        planners.insert(0, Arc::new(postgres::Operators));
        let state = optimizer::builder()
            .with_analyzer_rules(postgres::rules(&zone))
            .with_config(config)
            .with_physical_optimizer_rule(Arc::new(ReadManyFiles { memory: engine.memory / 4 }))
            .with_runtime_env(engine.runtime(share)?)
            .with_catalog_list(catalogs.clone())
            .with_expr_planners(planners)
            .with_scalar_functions([functions::all(), engine.functions.clone()].concat())
            .with_higher_order_functions(SessionStateDefaults::default_higher_order_functions())
            .with_aggregate_functions(postgres::aggregates())
            .with_window_functions(SessionStateDefaults::default_window_functions())
            .with_table_function_list(SessionStateDefaults::default_table_functions())
            .build();
        let context = SessionContext::new_with_state(state);
        let resolver = Arc::new(Resolver::new(engine.clone(), destinations, &context));
        catalogs.register_catalog(CATALOG.to_owned(), schemas::catalog(&resolver)?);
        Ok(Self { context, resolver, now: None, is_for_server: false, zone })
    }

    pub fn at(self, now: Timestamp) -> Self {
        Self { now: Some(now), ..self }
    }

    /// Treats a store with no commits as empty, not as a mistyped path: a server may be waiting for its first event.
    pub fn for_server(self) -> Self {
        Self { is_for_server: true, ..self }
    }

    /// Gives events only the destinations of their connections. A name can change, and a sink's events must not.
    pub fn with_stored_names(self) -> Self {
        *runlog_core::task::lock(&self.resolver.placed_columns) = &["destination_id"];
        self
    }

    /// Adds the user's own tables. No scope limits them.
    pub fn with_tables(self, tables: &[OwnTable]) -> Result<Self> {
        for (position, table) in tables.iter().enumerate() {
            let is_given_twice = tables[..position].iter().any(|earlier| earlier.name == table.name);
            if is_given_twice || self.resolver.engine.find(self.resolver.engine.default_schema, &table.name).is_some() {
                let message = format!("there is already a table named {}", table.name);
                return Err(SqlError::query(message).with_hint("give yours another name"));
            }
            self.resolver.add(&table.name, table.rows.clone());
        }
        Ok(self)
    }

    pub fn context(&self) -> &SessionContext {
        &self.context
    }

    /// Sets the session's time zone, from the next query on. The default is UTC.
    pub fn set_zone(&self, zone: postgres::TimeZone) {
        *runlog_core::task::lock(&self.zone) = zone;
    }

    /// The columns of a plan's result, once its types have been checked and coerced.
    pub fn columns(&self, plan: LogicalPlan) -> Result<arrow::datatypes::SchemaRef> {
        let state = self.state();
        Ok(state.analyzer().execute_and_check(plan, state.config_options(), |_, _| {})?.schema().inner().clone())
    }

    pub(crate) fn state(&self) -> SessionState {
        let mut state = self.context.state();
        let now = self.now.unwrap_or_else(|| self.resolver.engine.clock.timestamp());
        state.execution_props_mut().query_execution_start_time = Some(now.to_datetime());
        state
    }

    /// The snapshot of `table` that queries see. It is pinned from its first use until [`Self::refresh`].
    pub async fn snapshot(&self, table: &Table) -> Result<Arc<Snapshot>, Error> {
        self.resolver.snapshots.get(table).await
    }

    /// Lets later queries, and plans made earlier, see later commits.
    pub fn refresh(&self) {
        self.resolver.snapshots.clear();
    }

    /// Like [`Self::query`], for SQL that reads `filtered`: the rows of `table` that match `filter`.
    pub async fn query_filtered(&self, table: &str, filter: Expr, sql: &str) -> Result<Rows> {
        self.resolver.add("filtered", self.context.table(table).await?.filter(filter)?.into_view());
        self.query(sql).await
    }

    pub async fn query(&self, sql: &str) -> Result<Rows> {
        self.run(dialect::parse_one(sql)?, &[], None).await
    }

    /// Plans a statement, binds its parameters and starts it.
    pub async fn run(
        &self,
        statement: Statement,
        parameters: &[Parameter],
        stop: Option<CancellationToken>,
    ) -> Result<Rows> {
        let values = parameter::values(&statement, parameters)?;
        let types: Vec<DataType> = values.iter().map(ScalarValue::data_type).collect();
        // These futures are large, and every caller's stack frame would hold them.
        let mut plan = Box::pin(self.plan(statement, &types)).await?;
        if !values.is_empty() {
            plan = plan.with_param_values(values)?;
        }
        if !self.is_for_server {
            self.require_store().await?;
        }
        Box::pin(self.execute(plan, stop)).await
    }

    /// Fails unless the store exists, which it does once any of its tables has been written.
    async fn require_store(&self) -> Result<(), Error> {
        let mut missing = Ok(());
        for table in self.resolver.engine.tables() {
            if self.snapshot(table).await?.version.is_some() {
                return Ok(());
            }
            missing = Err(table.missing());
        }
        missing
    }

    /// Plans a read-only statement. `types` are those of its parameters, with `Null` for an unknown type.
    pub async fn plan(&self, statement: Statement, types: &[DataType]) -> Result<LogicalPlan> {
        self.require_reading(&statement)?;
        let plan = rewrite::plan(&self.state(), statement, types).await?;
        let read_only = SQLOptions::new().with_allow_ddl(false).with_allow_dml(false).with_allow_statements(false);
        read_only.verify_plan(&plan).map_err(|_| not_a_query())?;
        Ok(plan)
    }

    fn require_reading(&self, statement: &Statement) -> Result<()> {
        match statement {
            Statement::Explain { .. } if self.resolver.destinations.is_some() => {
                Err(SqlError::query("EXPLAIN is not available within a destination's scope").with_state("42501"))
            }
            Statement::Explain { statement, .. } => self.require_reading(statement),
            Statement::Query(_)
            | Statement::ExplainTable { .. }
            | Statement::ShowTables { .. }
            | Statement::ShowColumns { .. }
            | Statement::ShowFunctions { .. } => Ok(()),
            _ => Err(not_a_query()),
        }
    }

    /// Starts a plan. The work ends soon after `stop` is cancelled.
    pub async fn execute(&self, plan: LogicalPlan, stop: Option<CancellationToken>) -> Result<Rows> {
        let batches = execution::start(self.state(), plan, stop).await?;
        Ok(Rows::new(batches, self.context.clone()))
    }
}

fn not_a_query() -> SqlError {
    SqlError::query("SQL here is read-only")
        .with_hint("use SELECT, WITH, VALUES, EXPLAIN, DESCRIBE or SHOW TABLES")
        .with_state("25006")
}
