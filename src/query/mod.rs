//! SQL over the store, through embedded DataFusion.

mod catalog;
mod condition;
mod dialect;
mod functions;
mod logs;
mod optimizer;
mod output;
mod pool;
mod provider;
mod rewrite;
mod rows;
mod scope;
mod session;
pub(crate) mod views;

use std::sync::Arc;

use datafusion::catalog::TableProvider;

pub(crate) use condition::Condition;
pub(crate) use dialect::{is_terminated, literal, parse};
#[cfg(feature = "serve")]
pub(crate) use dialect::{names_in, parse_expression};
pub(crate) use logs::LogFilter;
pub use output::Format;
pub(crate) use output::{Encoder, printable};
pub use rows::Rows;
pub(crate) use session::{Session, arrived_in};

use crate::error::Result;
use crate::log::Log;

/// The stack that a thread needs to plan the longest SQL that we accept.
pub(crate) const STACK_BYTES: usize = 64 << 20;

/// A view of the log in which every table and view holds only some destinations' rows.
/// Rows that belong to no destination, such as the account's users, are not in it.
#[derive(Debug, Clone)]
pub struct Scope {
    log: Log,
    destinations: Vec<String>,
}

impl Log {
    /// Runs one read-only SQL statement on the latest commit, and streams its result.
    pub async fn query(&self, sql: &str) -> Result<Rows> {
        Session::new(self, None)?.query(sql).await
    }

    /// Limits queries to these destinations.
    pub fn scope(&self, destinations: impl IntoIterator<Item = impl Into<String>>) -> Scope {
        Scope { log: self.clone(), destinations: destinations.into_iter().map(Into::into).collect() }
    }

    /// The events table, for your own DataFusion session. Each scan reads the latest commit.
    ///
    /// ```
    /// # async fn example(log: runlog::Log) -> Result<(), Box<dyn std::error::Error>> {
    /// let context = runlog::datafusion::prelude::SessionContext::new();
    /// context.register_table("events", log.table_provider())?;
    /// context.sql("SELECT count(*) FROM events").await?.show().await?;
    /// # Ok(()) }
    /// ```
    pub fn table_provider(&self) -> Arc<dyn TableProvider> {
        Arc::new(provider::Provider::new(self.events().clone(), None))
    }
}

impl Scope {
    /// Like [`Log::query`]. `EXPLAIN` is refused, because plans name and count everyone's files.
    pub async fn query(&self, sql: &str) -> Result<Rows> {
        Session::new(&self.log, Some(self.destinations.clone()))?.query(sql).await
    }
}
