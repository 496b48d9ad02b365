//! A client's session: who it is, its settings, and the planning and running of its queries within the server's limits.

use std::collections::HashSet;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock};

use datafusion::common::ScalarValue;
use datafusion_postgres::pgwire::api::Type;
use tokio::sync::OnceCell;

use super::catalog::Catalog;
use super::command::{self, Declared, Purpose, SessionCommand};
use super::copy::CopyFormat;
use super::cursor::Cursor;
use super::query::{self, Query};
use super::settings::Settings;
use crate::error::{Error, Result};
use crate::query::postgres::TimeZone;
use crate::query::{Session, Unparsed};
use crate::serve::Shared;
use crate::serve::access::Caller;
use crate::settings::Permission;
use crate::task::lock;

#[derive(Debug)]
pub(super) enum Prepared {
    Query(Arc<Query>),
    Copy(Arc<Query>, CopyFormat),
    Declare(Arc<Query>, Declared),
    Session(SessionCommand),
}

impl Prepared {
    pub(super) fn parameters(&self) -> &[Type] {
        match self {
            Self::Query(query) | Self::Copy(query, _) | Self::Declare(query, _) => &query.parameters,
            Self::Session(_) => &[],
        }
    }
}

#[derive(Clone)]
pub(super) struct Reader {
    shared: Arc<Shared>,
    caller: Arc<Caller>,
    /// The port's, made for its first query.
    catalog: Arc<OnceCell<Arc<Catalog>>>,
    settings: Arc<Mutex<Settings>>,
    /// Made for the client's first query.
    session: Arc<OnceLock<Arc<Session>>>,
}

impl Reader {
    pub(super) fn new(
        shared: Arc<Shared>,
        caller: Arc<Caller>,
        catalog: Arc<OnceCell<Arc<Catalog>>>,
        settings: Settings,
    ) -> Self {
        Self { shared, caller, catalog, settings: Arc::new(Mutex::new(settings)), session: Arc::default() }
    }

    pub(super) fn settings(&self) -> MutexGuard<'_, Settings> {
        lock(&self.settings)
    }

    pub(super) fn zone(&self) -> TimeZone {
        self.settings().zone()
    }

    pub(super) fn reported(&self) -> Vec<(&'static str, String)> {
        self.settings().reported().map(|(name, value)| (name, value.to_owned())).collect()
    }

    /// Completes when the client's own time limit has passed, if it has set one.
    pub(super) fn statement_timer(&self) -> impl Future<Output = ()> + use<> {
        let mut timer = self.settings().timeout().map(|limit| self.shared.log.clock().timer(limit));
        async move { crate::clock::expiry(&mut timer).await }
    }

    pub(super) async fn prepare(&self, statement: Unparsed, declared: Vec<u32>) -> Result<Prepared> {
        if !self.caller.may(Permission::Read) {
            return Err(Error::query("this needs a token that can read").with_state("42501"));
        }
        if let Some(command) = command::of_session(&statement)? {
            return Ok(Prepared::Session(command));
        }
        // Even parsing needs the stack of the threads for queries.
        let reader = self.clone();
        self.shared.queries.run(&self.caller, async move { reader.plan(statement, &declared).await }).await
    }

    async fn plan(&self, statement: Unparsed, declared: &[u32]) -> Result<Prepared> {
        let catalog = self.catalog.get_or_try_init(|| Catalog::of(&self.shared.log)).await?;
        if self.session.get().is_none() {
            let session = self.caller.session(&self.shared.log, None)?;
            catalog.install(&session, self.caller.name.as_deref(), &self.settings)?;
            self.session.get_or_init(|| Arc::new(session));
        }
        let session = self.session.get().expect("it has just been set");
        session.set_zone(self.zone());
        let words: HashSet<String> = statement.words().collect();
        let (mut statement, purpose) = command::with_query(statement)?;
        let search_path = self.settings().search_path();
        catalog.resolve(&mut statement, &search_path);
        let query = Arc::new(query::plan(session, statement, declared, &words).await?);
        Ok(match purpose {
            Purpose::Rows => Prepared::Query(query),
            Purpose::Copy(format) => Prepared::Copy(query, format),
            Purpose::Declare(declared) => Prepared::Declare(query, declared),
        })
    }

    /// It holds one of the caller's turns until all but its last rows have been read.
    pub(super) fn start(&self, query: &Arc<Query>, values: Vec<ScalarValue>) -> Cursor {
        tracing::info!(protocol = "postgresql", "request");
        let (session, planned) = (self.session.get().expect("the query was planned in it").clone(), query.clone());
        session.set_zone(self.zone());
        let batches = self.shared.queries.stream(&self.caller, |stop| async move {
            let plan = planned.plan.clone();
            session.refresh();
            session.execute(if values.is_empty() { plan } else { plan.with_param_values(values)? }, Some(stop)).await
        });
        Cursor::new(query.clone(), batches)
    }
}
