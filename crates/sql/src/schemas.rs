//! The engine's tables and views, as one session sees them. Nothing is read or planned until a query names it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex};

use async_trait::async_trait;
use datafusion::catalog::{CatalogProvider, MemoryCatalogProvider, SchemaProvider, TableProvider};
use datafusion::common::TableReference;
use datafusion::datasource::{TableType, ViewTable};
use datafusion::error::DataFusionError;
use datafusion::execution::SessionState;
use datafusion::logical_expr::LogicalPlanBuilder;
use datafusion::prelude::SessionContext;
use runlog_core::account::PLACED_COLUMNS;
use runlog_core::table::Table;
use runlog_core::task::lock;

use crate::engine::{Engine, Source};
use crate::error::{Result, SqlError};
use crate::placed::Placed;
use crate::provider::{Files, Provider, ScanFiles};
use crate::scope::Scoped;
use crate::snapshots::Snapshots;
use crate::{dialect, postgres, rewrite};

/// Turns names into tables.
pub(crate) struct Resolver {
    pub engine: Arc<Engine>,
    pub destinations: Option<Vec<String>>,
    pub snapshots: Arc<Snapshots>,
    /// Gets the session's state. The state owns this resolver, so the reference is weak.
    state: Box<dyn Fn() -> Option<SessionState> + Send + Sync>,
    /// The user's own tables, which are not in the store. They are in the default schema.
    own: Mutex<BTreeMap<String, Arc<dyn TableProvider>>>,
    /// The columns that placing fills in.
    pub placed_columns: Mutex<&'static [&'static str]>,
}

impl Resolver {
    pub(crate) fn new(engine: Arc<Engine>, destinations: Option<Vec<String>>, context: &SessionContext) -> Self {
        let state = context.state_weak_ref();
        let state = Box::new(move || Some(state.upgrade()?.read().clone()));
        let placed_columns = Mutex::new(&PLACED_COLUMNS[..]);
        Self { engine, destinations, snapshots: Arc::default(), state, own: Mutex::default(), placed_columns }
    }

    pub(crate) fn add(&self, name: &str, rows: Arc<dyn TableProvider>) {
        lock(&self.own).insert(name.to_owned(), rows);
    }

    fn files(&self, table: &Table, files: Files) -> Provider {
        let provider = Provider::new(table, files);
        if self.destinations.is_some() { provider.without_index() } else { provider }
    }

    /// Applies the session's scope. Every table of the store passes through here, so no view can bypass the scope.
    fn scoped(&self, table: impl ScanFiles, destination_column: Option<&'static str>) -> Arc<dyn TableProvider> {
        match &self.destinations {
            Some(destinations) => Arc::new(Scoped::new(Arc::new(table), destination_column, destinations)),
            None => Arc::new(table),
        }
    }

    async fn provider(&self, source: &Source) -> Result<Arc<dyn TableProvider>> {
        match source {
            Source::Table { table, destination_column } => {
                Ok(self.scoped(self.files(table, Files::Pinned(self.snapshots.clone())), *destination_column))
            }
            Source::Events { table, connectors, is_placed } => {
                let (events, snapshots) =
                    (self.files(table, Files::Pinned(self.snapshots.clone())), self.snapshots.clone());
                if !is_placed && self.destinations.is_none() {
                    return Ok(Arc::new(events));
                }
                let (connectors, columns) = (connectors.clone(), *lock(&self.placed_columns));
                Ok(self.scoped(
                    Placed { events, connectors, snapshots, columns, is_scoped: self.destinations.is_some() },
                    Some("destination_id"),
                ))
            }
            Source::Derived(derived) => {
                let files = Files::Derived(derived.clone(), self.snapshots.clone());
                Ok(self.scoped(self.files(derived.table(), files), Some("destination_id")))
            }
            Source::View { sql } => {
                let state = (self.state)().ok_or_else(|| SqlError::query("the session has ended"))?;
                let plan = Box::pin(rewrite::plan(&state, dialect::parse_one(sql)?, &[])).await?;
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

    fn own_tables(&self) -> BTreeMap<String, Arc<dyn TableProvider>> {
        if self.name == self.resolver.engine.default_schema {
            lock(&self.resolver.own).clone()
        } else {
            BTreeMap::new()
        }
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
        let relations = self.resolver.engine.relations.iter().filter(|relation| relation.schema == self.name);
        relations.map(|relation| relation.name.clone()).chain(self.own_tables().into_keys()).collect()
    }

    async fn table(&self, name: &str) -> Result<Option<Arc<dyn TableProvider>>, DataFusionError> {
        match self.source(name) {
            Some(source) => Ok(Some(Box::pin(self.resolver.provider(source)).await?)),
            None => Ok(self.own_tables().remove(name)),
        }
    }

    async fn table_type(&self, name: &str) -> Result<Option<TableType>, DataFusionError> {
        Ok(match self.source(name) {
            Some(Source::Table { .. } | Source::Events { is_placed: false, .. }) => Some(TableType::Base),
            Some(_) => Some(TableType::View),
            None => self.own_tables().contains_key(name).then_some(TableType::Temporary),
        })
    }

    fn table_exist(&self, name: &str) -> bool {
        self.source(name).is_some() || self.own_tables().contains_key(name)
    }
}
