//! The schemas, tables and views that SQL sees. Nothing is read or planned until a query names it.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use async_trait::async_trait;
use datafusion::catalog::{CatalogProvider, MemoryCatalogProvider, SchemaProvider, TableProvider};
use datafusion::datasource::{TableType, ViewTable};
use datafusion::error::DataFusionError;
use datafusion::execution::SessionState;
use datafusion::prelude::SessionContext;

use super::provider::Provider;
use super::scope::Scoped;
use super::{dialect, session, views};
use crate::account;
use crate::error::{Error, Result};
use crate::event::schema;
use crate::log::Log;
use crate::table::{Snapshot, Table};

pub(super) const CATALOG: &str = "runlog";
pub(super) const EVENTS_SCHEMA: &str = "audit_logs";

/// One snapshot of each table, so that a query that scans a table twice sees the same rows twice.
#[derive(Debug, Default)]
pub(super) struct Snapshots(Mutex<HashMap<&'static str, Arc<Snapshot>>>);

impl Snapshots {
    pub(super) async fn get(&self, table: &Table) -> Result<Arc<Snapshot>> {
        let name = table.definition().name;
        if let Some(pinned) = self.lock().get(name) {
            return Ok(pinned.clone());
        }
        let latest = table.latest().await?;
        Ok(self.lock().entry(name).or_insert(latest).clone())
    }

    #[cfg(feature = "serve")]
    pub(super) fn clear(&self) {
        self.lock().clear();
    }

    fn lock(&self) -> std::sync::MutexGuard<'_, HashMap<&'static str, Arc<Snapshot>>> {
        self.0.lock().expect("no panic happens under this lock")
    }
}

pub(super) struct Catalog {
    pub log: Log,
    pub destinations: Option<Vec<String>>,
    pub snapshots: Arc<Snapshots>,
    /// The session's state, which owns this catalog and so is held weakly.
    state: Box<dyn Fn() -> Option<SessionState> + Send + Sync>,
    chosen: Mutex<Option<Arc<dyn TableProvider>>>,
}

impl Catalog {
    pub(super) fn new(log: Log, destinations: Option<Vec<String>>, context: &SessionContext) -> Self {
        let state = context.state_weak_ref();
        let state = Box::new(move || Some(state.upgrade()?.read().clone()));
        Self { log, destinations, snapshots: Arc::default(), state, chosen: Mutex::default() }
    }

    pub(super) fn events(&self) -> Arc<dyn TableProvider> {
        self.stored(self.log.events().clone(), Some("destination_id"))
    }

    pub(super) fn choose(&self, events: Arc<dyn TableProvider>) {
        *self.chosen.lock().expect("no panic happens under this lock") = Some(events);
    }

    /// Every stored table is reached through here, which puts the scope beneath all views.
    fn stored(&self, table: Table, destination_column: Option<&'static str>) -> Arc<dyn TableProvider> {
        let provider = Provider::new(table, Some(self.snapshots.clone()));
        match &self.destinations {
            Some(destinations) => Arc::new(Scoped::new(provider, destination_column, destinations)),
            None => Arc::new(provider),
        }
    }

    async fn view(&self, sql: &str) -> Result<Arc<dyn TableProvider>> {
        let sql = views::configured(sql, self.log.settings());
        let state = (self.state)().ok_or_else(|| Error::query("the session has ended"))?;
        let plan = session::plan(&state, dialect::parse_one(&sql)?).await?;
        Ok(Arc::new(ViewTable::new(plan, Some(sql))))
    }
}

pub(super) fn provider(catalog: &Arc<Catalog>) -> Result<Arc<dyn CatalogProvider>> {
    let provider = MemoryCatalogProvider::new();
    let fivetran = catalog.log.settings().fivetran_schema.as_str();
    for (name, standard_name) in [(EVENTS_SCHEMA, EVENTS_SCHEMA), (fivetran, views::FIVETRAN), ("bobsled", "bobsled")] {
        provider.register_schema(name, Arc::new(Schema { catalog: catalog.clone(), name: standard_name }))?;
    }
    Ok(Arc::new(provider))
}

struct Schema {
    catalog: Arc<Catalog>,
    name: &'static str,
}

impl Schema {
    fn stored_names(&self) -> Vec<String> {
        match self.name {
            EVENTS_SCHEMA => vec![schema::TABLE.to_owned()],
            views::FIVETRAN => account::TABLES.iter().map(|spec| spec.sql_name()).collect(),
            _ => Vec::new(),
        }
    }
}

impl std::fmt::Debug for Schema {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(self.name)
    }
}

#[async_trait]
impl SchemaProvider for Schema {
    fn table_names(&self) -> Vec<String> {
        let mut names = self.stored_names();
        names.extend(views::names(self.name).map(str::to_owned));
        names
    }

    async fn table(&self, name: &str) -> Result<Option<Arc<dyn TableProvider>>, DataFusionError> {
        let (catalog, name) = (&self.catalog, name.to_ascii_lowercase());
        if let Some(sql) = views::find(self.name, &name) {
            return Ok(Some(Box::pin(catalog.view(sql)).await?));
        }
        Ok(match (self.name, &*name) {
            (EVENTS_SCHEMA, schema::TABLE) => Some(catalog.events()),
            (EVENTS_SCHEMA, "chosen") => catalog.chosen.lock().expect("no panic happens under this lock").clone(),
            (views::FIVETRAN, _) => {
                let spec = account::TABLES.iter().find(|spec| spec.sql_name() == name);
                spec.map(|spec| catalog.stored(spec.table(&catalog.log), spec.destination))
            }
            _ => None,
        })
    }

    async fn table_type(&self, name: &str) -> Result<Option<TableType>, DataFusionError> {
        let is_stored = self.stored_names().iter().any(|stored| stored == name);
        Ok(is_stored.then_some(TableType::Base).or(views::find(self.name, name).map(|_| TableType::View)))
    }

    fn table_exist(&self, name: &str) -> bool {
        self.table_names().iter().any(|known| known.eq_ignore_ascii_case(name))
    }
}
