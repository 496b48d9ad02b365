//! A client's session: who it is, its settings, and having its queries planned and run within the server's limits.

use std::sync::{Arc, Mutex, MutexGuard};

use bytes::Bytes;
use datafusion::common::ScalarValue;
use futures::TryStreamExt;
use pgwire::api::Type;
use runlog_core::error::{Error, Result};
use runlog_core::task::{blocking, lock};
use runlog_sql::Unparsed;
use runlog_sql::postgres::TimeZone;
use tokio::sync::OwnedSemaphorePermit;
use uuid::Uuid;

use super::command::{self, Declared, Purpose, SessionCommand};
use super::copy::CopyFormat;
use super::cursor::{Cursor, PreparedQuery};
use super::query::Column;
use super::request::{Description, Execution, Formats, Request, Source, decode_assignments, encode_values};
use super::settings::{Assignment, Settings};
use crate::serve::Shared;
use crate::serve::access::Caller;
use crate::serve::queries::Task;
use crate::settings::Permission;

/// A longer message is split off the threads for ingest, and in turn.
const SHORT_MESSAGE_BYTES: usize = 16 << 10;

/// One statement of a message.
pub(super) enum Unprepared {
    /// An error is not reported until the statements before it have run.
    Session(Result<SessionCommand>),
    Query {
        sql: Arc<str>,
        position: usize,
    },
}

/// The values of a portal's parameters.
#[derive(Clone, Default)]
pub(super) struct BoundValues {
    encoded: Arc<[u8]>,
    _kept: Option<Arc<OwnedSemaphorePermit>>,
}

#[derive(Debug)]
pub(super) enum Prepared {
    Query(Arc<PreparedQuery>),
    Copy(Arc<PreparedQuery>, CopyFormat),
    Declare(Arc<PreparedQuery>, Declared),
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

pub(super) struct Reader {
    shared: Arc<Shared>,
    caller: Arc<Caller>,
    connection: u128,
    settings: Arc<Mutex<Settings>>,
}

impl Reader {
    pub(super) fn new(shared: Arc<Shared>, caller: Arc<Caller>, settings: Settings) -> Self {
        Self { shared, caller, connection: Uuid::new_v4().as_u128(), settings: Arc::new(Mutex::new(settings)) }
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
        async move { runlog_core::clock::expiry(&mut timer).await }
    }

    /// The statements of a message. Its tokens are not kept, since they are far larger than its text.
    pub(super) async fn split(&self, sql: &str) -> Result<Vec<Unprepared>> {
        let sql: Arc<str> = sql.into();
        if sql.len() <= SHORT_MESSAGE_BYTES {
            return split(&sql);
        }
        let turn = self.caller.share.long_statements.clone().take().await;
        blocking(move || {
            let _turn = turn;
            split(&sql)
        })
        .await
    }

    pub(super) async fn prepare(&self, statement: Unprepared, declared_types: Vec<u32>) -> Result<Prepared> {
        if !self.caller.may(Permission::Read) {
            return Err(Error::query("this needs a token that can read").with_state("42501"));
        }
        let (sql, position) = match statement {
            Unprepared::Session(command) => return command.map(Prepared::Session),
            Unprepared::Query { sql, position } => (sql, position),
        };
        let (statement, settings) = (Uuid::new_v4().as_u128(), self.settings().all().clone());
        let source =
            Arc::new(Source { connection: self.connection, statement, sql, position, declared_types, settings });
        let mut kept = self.caller.share.kept.try_reserve(source.bytes())?;
        let task = Task::Postgres(Box::new(Request { source: source.clone(), execution: None }));
        let answer = self.shared.queries.stream(&self.caller, None, task).map_ok(Vec::from).try_concat().await?;
        kept.merge(self.caller.share.kept.try_reserve(answer.len())?);

        let Description { purpose, parameters, columns } = Description::decode(&answer)?;
        let wire = |id| Type::from_oid(id).unwrap_or(Type::TEXT);
        let parameters = parameters.into_iter().map(wire).collect();
        let columns = columns.into_iter().map(|(name, id)| Column { name, wire: wire(id) }).collect();
        let query = Arc::new(PreparedQuery { source, parameters, columns, _kept: kept });
        Ok(match purpose {
            Purpose::Rows => Prepared::Query(query),
            Purpose::Copy(format) => Prepared::Copy(query, format),
            Purpose::Declare(declared) => Prepared::Declare(query, declared),
        })
    }

    pub(super) fn keep(&self, values: &[ScalarValue]) -> Result<BoundValues> {
        let encoded = encode_values(values)?;
        let kept = self.caller.share.kept.try_reserve(encoded.len())?;
        Ok(BoundValues { encoded: encoded.into(), _kept: Some(Arc::new(kept)) })
    }

    /// Starts a query whose rows will be asked for in any of these `formats`.
    /// It holds one of the caller's turns until all but its last rows have been read.
    pub(super) fn start(&self, query: &Arc<PreparedQuery>, values: &BoundValues, formats: Vec<Formats>) -> Cursor {
        tracing::info!(protocol = "postgresql", "request");
        let settings = self.settings().all().clone();
        let execution = Execution { values: values.encoded.clone(), formats: formats.clone(), settings };
        let task = Task::Postgres(Box::new(Request { source: query.source.clone(), execution: Some(execution) }));
        let settings = self.settings.clone();
        let parts = self.shared.queries.stream(&self.caller, None, task);
        let rows = parts.try_filter_map(move |part| std::future::ready(rows_or_assign(part, &settings)));
        Cursor::new(query.clone(), Box::pin(rows), formats)
    }
}

/// Returns a part that holds rows. One that holds what `set_config` did changes the settings instead.
fn rows_or_assign(part: Bytes, settings: &Mutex<Settings>) -> Result<Option<Bytes>> {
    let Some(assignments) = decode_assignments(&part) else { return Ok(Some(part)) };
    for Assignment { name, value, is_local } in assignments {
        lock(settings).set(&name, value.as_deref(), is_local)?;
    }
    Ok(None)
}

fn split(sql: &Arc<str>) -> Result<Vec<Unprepared>> {
    let unprepared = |(position, statement): (usize, &Unparsed)| match command::of_session(statement).transpose() {
        Some(command) => Unprepared::Session(command),
        None => Unprepared::Query { sql: sql.clone(), position },
    };
    Ok(Unparsed::split(sql)?.iter().enumerate().map(unprepared).collect())
}
