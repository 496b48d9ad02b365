//! Account metadata and usage: Fivetran's tables, imported or computed.

mod cell;
mod connections;
mod counts;
mod import;
mod repeats;
mod tables;
mod tier;
mod usage;

use std::collections::HashMap;
use std::sync::Arc;

pub use connections::{Connection, Connections, PLACED_COLUMNS, PLACING_COLUMNS};
pub use import::{Imported, Replacing};
pub use repeats::redundant_rows_filter;
pub(crate) use tables::Spec;
pub use tables::{AccountTable, TABLES};
pub use tier::Tier;
pub use usage::Usage;

use crate::clock::Clock;
use crate::store::Store;
use crate::table::Table;
use crate::write::Encoding;

/// A store's account tables, and how they are written.
#[derive(Debug, Clone)]
pub struct Account {
    tables: Arc<HashMap<&'static str, Table>>,
    encoding: Encoding,
    last_counts: Arc<tokio::sync::Mutex<counts::Counts>>,
}

impl Account {
    pub fn new(store: &Store, clock: &Clock, encoding: Encoding, publish: Option<bool>) -> Self {
        let open = |spec: &Spec| (spec.name, Table::new(store.clone(), clock.clone(), spec.definition(publish)));
        Self { tables: Arc::new(TABLES.iter().map(open).collect()), encoding, last_counts: Arc::default() }
    }

    pub fn connectors(&self) -> &Table {
        &self.tables["connector"]
    }

    pub fn table(&self, spec: &Spec) -> &Table {
        &self.tables[spec.name]
    }
}
