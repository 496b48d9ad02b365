//! A DataFusion session that can only read this store.

use std::sync::Arc;

use chrono::{DateTime, Utc};
use datafusion::catalog::{CatalogProviderList, MemoryCatalogProviderList};
use datafusion::common::ScalarValue;
use datafusion::execution::context::SQLOptions;

use datafusion::execution::runtime_env::RuntimeEnvBuilder;
use datafusion::execution::{SessionState, SessionStateBuilder, SessionStateDefaults};
use datafusion::logical_expr::{Expr, LogicalPlan, col, lit};
use datafusion::physical_plan::execute_stream;
use datafusion::prelude::{SessionConfig, SessionContext};
use datafusion::sql::parser::Statement as DataFusionStatement;
use datafusion::sql::sqlparser::ast::Statement;

use super::catalog::{self, CATALOG, Catalog, EVENTS_SCHEMA};
use super::{Rows, dialect, functions, rewrite};
use crate::error::{Error, Result};
use crate::log::Log;
use crate::table::{Arrival, Snapshot};

/// Unbounded, one sort's merge takes all the memory that there is, and the next step fails.
const SPILLS_MERGED_AT_ONCE: usize = 8;

pub(crate) struct Session {
    context: SessionContext,
    catalog: Arc<Catalog>,
    /// What `now()` is, if not the present.
    now: Option<DateTime<Utc>>,
    must_exist: bool,
}

impl Session {
    /// With `destinations`, every table holds only their rows.
    pub(crate) fn new(log: &Log, destinations: Option<Vec<String>>) -> Result<Self> {
        let runtime = log.runtime(|| {
            let pool = super::pool::SplitPool::new(log.settings().query.memory.as_u64() as usize);
            Ok(RuntimeEnvBuilder::new()
                .with_memory_pool(Arc::new(pool))
                .with_max_spill_merge_fan_in(SPILLS_MERGED_AT_ONCE)
                .build_arc()?)
        })?;
        let budget = log.settings().query.memory.as_u64() as usize / crate::write::threads();
        let mut config = SessionConfig::new()
            .with_batch_size((budget >> 15).clamp(64, 8192))
            .with_create_default_catalog_and_schema(false)
            .with_default_catalog_and_schema(CATALOG, EVENTS_SCHEMA)
            .with_target_partitions(crate::write::threads())
            .with_information_schema(true);
        let options = config.options_mut();
        options.execution.time_zone = Some("UTC".to_owned());

        options.execution.sort_spill_reservation_bytes =
            options.execution.sort_spill_reservation_bytes.min(budget / 16);

        // No file formats and no table factories: no statement can name a file.
        let catalogs = Arc::new(MemoryCatalogProviderList::new());
        let mut scalars = SessionStateDefaults::default_scalar_functions();
        scalars.extend(functions::all());
        let state = SessionStateBuilder::new()
            .with_config(config)
            .with_optimizer_rules(super::optimizer::rules())
            .with_runtime_env(runtime)
            .with_catalog_list(catalogs.clone())
            .with_expr_planners(SessionStateDefaults::default_expr_planners())
            .with_scalar_functions(scalars)
            .with_higher_order_functions(SessionStateDefaults::default_higher_order_functions())
            .with_aggregate_functions(SessionStateDefaults::default_aggregate_functions())
            .with_window_functions(SessionStateDefaults::default_window_functions())
            .with_table_function_list(SessionStateDefaults::default_table_functions())
            .build();
        let context = SessionContext::new_with_state(state);
        let catalog = Arc::new(Catalog::new(log.clone(), destinations, &context));
        catalogs.register_catalog(CATALOG.to_owned(), catalog::provider(&catalog)?);
        Ok(Self { context, catalog, now: None, must_exist: true })
    }

    pub(crate) fn at(self, now: DateTime<Utc>) -> Self {
        Self { now: Some(now), ..self }
    }

    /// A server's store is not mistyped but waiting for its first event, so its tables are empty.
    #[cfg(feature = "serve")]
    pub(crate) fn even_if_missing(self) -> Self {
        Self { must_exist: false, ..self }
    }

    #[cfg(feature = "serve")]
    pub(crate) fn context(&self) -> &SessionContext {
        &self.context
    }

    pub(super) fn state(&self) -> SessionState {
        let mut state = self.context.state();
        if let Some(now) = self.now {
            state.execution_props_mut().query_execution_start_time = Some(now);
        }
        state
    }

    /// The commit that queries see, from the first of them until [`Self::refresh`].
    pub(crate) async fn snapshot(&self) -> Result<Arc<Snapshot>> {
        self.catalog.snapshots.get(self.catalog.log.events()).await
    }

    /// Lets later queries, and plans made earlier, see later commits.
    #[cfg(feature = "serve")]
    pub(crate) fn refresh(&self) {
        self.catalog.snapshots.clear();
    }

    /// Like [`Self::query`], on the events that match `filter`, which it knows as `chosen`.
    pub(crate) async fn query_events(&self, filter: Expr, sql: &str) -> Result<Rows> {
        let events = self.context.read_table(self.catalog.events())?;
        self.catalog.choose(events.filter(filter)?.into_view());
        self.query(sql).await
    }

    pub(crate) async fn query(&self, sql: &str) -> Result<Rows> {
        let plan = self.plan(dialect::parse_one(sql)?).await?;
        if self.must_exist
            && self.snapshot().await?.version.is_none()
            && self.catalog.log.tables_in_use().await?.is_empty()
        {
            return Err(self.catalog.log.events().missing());
        }
        self.execute(plan).await
    }

    pub(crate) async fn plan(&self, statement: Statement) -> Result<LogicalPlan> {
        self.require_reading(&statement)?;
        let plan = plan(&self.state(), statement).await?;
        let read_only = SQLOptions::new().with_allow_ddl(false).with_allow_dml(false).with_allow_statements(false);
        read_only.verify_plan(&plan).map_err(|_| not_a_query())?;
        Ok(plan)
    }

    fn require_reading(&self, statement: &Statement) -> Result<()> {
        match statement {
            Statement::Explain { .. } if self.catalog.destinations.is_some() => {
                Err(Error::query("EXPLAIN is not available within a destination's scope"))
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

    pub(crate) async fn execute(&self, plan: LogicalPlan) -> Result<Rows> {
        let state = self.state();
        let plan = state.create_physical_plan(&plan).await?;
        Ok(Rows::new(execute_stream(plan, state.task_ctx())?, self.context.clone()))
    }
}

pub(super) async fn plan(state: &SessionState, mut statement: Statement) -> Result<LogicalPlan> {
    rewrite::apply(&mut statement)?;
    Ok(state.statement_to_plan(DataFusionStatement::Statement(Box::new(statement))).await?)
}

fn not_a_query() -> Error {
    Error::query("SQL here is read-only").with_hint("use SELECT, WITH, VALUES, EXPLAIN, DESCRIBE or SHOW TABLES")
}

/// The events that these commits brought, wherever compaction has moved them.
pub(crate) fn arrived_in(arrivals: &[Arrival]) -> Expr {
    let times = || arrivals.iter().map(|arrival| arrival.ingested_at);
    let time = |micros| lit(ScalarValue::TimestampMicrosecond(Some(micros), Some("UTC".into())));
    let (Some(first), Some(last)) = (times().min(), times().max()) else { return lit(false) };
    // The range lets files be skipped even when the list is long.
    col("ingested_at")
        .between(time(first), time(last))
        .and(col("ingested_at").in_list(times().map(time).collect(), false))
}
