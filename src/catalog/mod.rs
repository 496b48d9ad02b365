//! Every table and view of a store, by name.

mod functions;
mod logs;
mod views;

use std::sync::Arc;

pub(crate) use logs::LogFilter;

use runlog_core::account::{Account, TABLES, Tier};
use runlog_core::error::Result;
use runlog_core::table::Table;
use runlog_runs::Runs;
use runlog_sql::{Engine, MemoryShare, Query, Relation, Session, Source};

/// The default schema.
pub(crate) const AUDIT_LOGS: &str = "audit_logs";

/// The events, with the destinations and names of their Fivetran connections.
pub(crate) const PLACED_EVENTS: &str = "placed_events";

/// What the settings say of SQL.
pub(crate) struct Options<'a> {
    pub fivetran_schema: &'a str,
    pub tiers: &'a [Tier],
    pub query: &'a Query,
}

#[derive(Debug, Clone)]
pub(crate) struct Catalog {
    events: Table,
    account: Account,
    runs: Runs,
    fivetran_schema: String,
    query: Query,
    engine: Arc<Engine>,
}

impl Catalog {
    pub(crate) fn new(events: Table, account: Account, runs: Runs, options: &Options<'_>) -> Self {
        let relation =
            |schema: &str, name: &str, source| Relation { schema: schema.to_owned(), name: name.to_owned(), source };
        let mut relations = Vec::new();
        for (name, is_placed) in [(events.name(), false), (PLACED_EVENTS, true)] {
            let source = Source::Events { table: events.clone(), connectors: account.connectors().clone(), is_placed };
            relations.push(relation(AUDIT_LOGS, name, source));
        }
        for derived in runs.in_sql() {
            relations.push(relation(AUDIT_LOGS, derived.table().name(), Source::Derived(derived)));
        }
        for spec in TABLES {
            let source = Source::Table { table: account.table(spec).clone(), destination_column: spec.destination };
            relations.push(relation(options.fivetran_schema, &spec.sql_name(), source));
        }
        for derived in [account.computed_mar(), account.connection_places()] {
            relations.push(relation(options.fivetran_schema, derived.table().name(), Source::Derived(derived)));
        }
        relations.extend(views::all(options.fivetran_schema, options.tiers));
        let engine = Engine::new(relations, functions::all(), AUDIT_LOGS, options.query, events.clock().clone());
        Self {
            events,
            account,
            runs,
            fivetran_schema: options.fivetran_schema.to_owned(),
            query: options.query.clone(),
            engine: Arc::new(engine),
        }
    }

    /// The same tables, with another rate card.
    pub(crate) fn with_tiers(&self, tiers: &[Tier]) -> Self {
        let options = Options { fivetran_schema: &self.fivetran_schema, tiers, query: &self.query };
        Self::new(self.events.clone(), self.account.clone(), self.runs.clone(), &options)
    }

    pub(crate) fn events(&self) -> &Table {
        &self.events
    }

    pub(crate) fn account(&self) -> &Account {
        &self.account
    }

    pub(crate) fn runs(&self) -> &Runs {
        &self.runs
    }

    pub(crate) fn fivetran_schema(&self) -> &str {
        &self.fivetran_schema
    }

    /// With `destinations`, every table and view of the session holds only their rows.
    pub(crate) fn session(&self, destinations: Option<Vec<String>>) -> Result<Session> {
        self.session_within(destinations, None)
    }

    pub(crate) fn session_within(
        &self,
        destinations: Option<Vec<String>>,
        share: Option<&MemoryShare>,
    ) -> Result<Session> {
        Ok(Session::new(&self.engine, destinations, share)?)
    }

    /// The tables that have been written, other than the derived ones.
    pub(crate) async fn tables_in_use(&self) -> Result<Vec<Table>> {
        let mut all = vec![self.events.clone()];
        all.extend(TABLES.iter().map(|spec| self.account.table(spec).clone()));
        let snapshots = futures::future::try_join_all(all.iter().map(Table::latest)).await?;
        let written = all.into_iter().zip(snapshots).filter(|(_, snapshot)| snapshot.version.is_some());
        Ok(written.map(|(table, _)| table).collect())
    }

    /// Like [`Self::tables_in_use`], for a store that must exist.
    pub(crate) async fn existing_tables(&self) -> Result<Vec<Table>> {
        let tables = self.tables_in_use().await?;
        if tables.is_empty() { Err(self.events.missing()) } else { Ok(tables) }
    }
}
