//! The engine's tables and views, as one session sees them. Nothing is read or planned until a query names it.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex};

use async_trait::async_trait;
use datafusion::catalog::{CatalogProvider, MemoryCatalogProvider, SchemaProvider, TableProvider};
use datafusion::common::TableReference;
use datafusion::datasource::{TableType, ViewTable};
use datafusion::error::DataFusionError;
use datafusion::execution::SessionState;
use datafusion::logical_expr::LogicalPlanBuilder;
use datafusion::prelude::SessionContext;
use runlog_core::task::lock;

use crate::engine::{Engine, Source};
use crate::error::{Result, SqlError};
use crate::provider::{Files, Provider};
use crate::scope::Scoped;
use crate::snapshots::Snapshots;
use crate::{dialect, postgres, rewrite};

/// The table name by which SQL reads the rows given to [`Resolver::set_filtered`].
const FILTERED: &str = "filtered";

/// Turns names into tables.
pub(crate) struct Resolver {
    pub engine: Arc<Engine>,
    pub destinations: Option<Vec<String>>,
    pub snapshots: Arc<Snapshots>,
    /// Gets the session's state. The state owns this resolver, so the reference is weak.
    state: Box<dyn Fn() -> Option<SessionState> + Send + Sync>,
    filtered: Mutex<Option<Arc<dyn TableProvider>>>,
}

impl Resolver {
    pub(crate) fn new(engine: Arc<Engine>, destinations: Option<Vec<String>>, context: &SessionContext) -> Self {
        let state = context.state_weak_ref();
        let state = Box::new(move || Some(state.upgrade()?.read().clone()));
        Self { engine, destinations, snapshots: Arc::default(), state, filtered: Mutex::default() }
    }

    pub(crate) fn set_filtered(&self, rows: Arc<dyn TableProvider>) {
        *lock(&self.filtered) = Some(rows);
    }

    /// Applies the session's scope. Every table passes through here, so no view can bypass the scope.
    fn scoped(&self, provider: Provider, destination_column: Option<&'static str>) -> Arc<dyn TableProvider> {
        match &self.destinations {
            Some(destinations) => Arc::new(Scoped::new(provider, destination_column, destinations)),
            None => Arc::new(provider),
        }
    }

    async fn provider(&self, source: &Source) -> Result<Arc<dyn TableProvider>> {
        match source {
            Source::Table { table, destination_column } => {
                Ok(self.scoped(Provider::new(table, Files::Pinned(self.snapshots.clone())), *destination_column))
            }
            Source::Derived(derived) => {
                let files = Files::Derived(derived.clone(), self.snapshots.clone());
                Ok(self.scoped(Provider::new(derived.table(), files), Some("destination_id")))
            }
            Source::View { sql } => {
                let state = (self.state)().ok_or_else(|| SqlError::query("the session has ended"))?;
                let plan = rewrite::plan(&state, dialect::parse_one(sql)?, &[]).await?;
                let plan = LogicalPlanBuilder::from(plan).alias(TableReference::bare(postgres::VIEW))?.build()?;
                Ok(Arc::new(ViewTable::new(plan, Some(sql.clone()))))
            }
        }
    }
}

pub(crate) fn catalog(resolver: &Arc<Resolver>) -> Result<Arc<dyn CatalogProvider>> {
    let catalog = MemoryCatalogProvider::new();
    let names: BTreeSet<&String> = resolver.engine.relations.iter().map(|relation| &relation.schema).collect();
    for name in names {
        catalog.register_schema(name, Arc::new(Schema { resolver: resolver.clone(), name: name.clone() }))?;
    }
    Ok(Arc::new(catalog))
}

struct Schema {
    resolver: Arc<Resolver>,
    name: String,
}

impl Schema {
    fn source(&self, name: &str) -> Option<&Source> {
        self.resolver.engine.find(&self.name, name).map(|relation| &relation.source)
    }
}

impl std::fmt::Debug for Schema {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.name)
    }
}

#[async_trait]
impl SchemaProvider for Schema {
    fn table_names(&self) -> Vec<String> {
        let relations = self.resolver.engine.relations.iter();
        relations.filter(|relation| relation.schema == self.name).map(|relation| relation.name.clone()).collect()
    }

    async fn table(&self, name: &str) -> Result<Option<Arc<dyn TableProvider>>, DataFusionError> {
        match self.source(name) {
            Some(source) => Ok(Some(Box::pin(self.resolver.provider(source)).await?)),
            None if name == FILTERED => Ok(lock(&self.resolver.filtered).clone()),
            None => Ok(None),
        }
    }

    async fn table_type(&self, name: &str) -> Result<Option<TableType>, DataFusionError> {
        Ok(self.source(name).map(|source| match source {
            Source::Table { .. } => TableType::Base,
            Source::Derived(_) | Source::View { .. } => TableType::View,
        }))
    }

    fn table_exist(&self, name: &str) -> bool {
        self.source(name).is_some()
    }
}
