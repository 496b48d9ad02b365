//! One client's statements and portals, in the simple and the extended protocol.

use std::collections::HashMap;
use std::sync::Arc;

use pgwire::api::ConnectionHandle;
use pgwire::messages::data::{NoData, ParameterDescription};
use pgwire::messages::extendedquery::{
    Bind, BindComplete, CloseComplete, Describe, Parse, ParseComplete, PortalSuspended, TARGET_TYPE_BYTE_STATEMENT,
};
use pgwire::messages::response::{EmptyQueryResponse, TransactionStatus};
use pgwire::messages::{PgWireBackendMessage as Reply, PgWireFrontendMessage as Request};
use runlog_core::error::{Error, ErrorKind, Result};
use runlog_core::text::excerpt;

use super::command::{Declared, SessionCommand};
use super::cursor::{Cursor, PreparedQuery};
use super::reader::{BoundValues, Prepared, Reader};
use super::replies::Client;
use super::request::Formats;
use super::values;

/// What one connection may keep.
const MOST_STATEMENTS: usize = 1000;
const MOST_STATEMENT_BYTES: usize = 4 << 20;
const MOST_PORTALS: usize = 64;

pub(super) struct PostgresConnection {
    reader: Reader,
    /// Each with the length of its SQL.
    statements: HashMap<String, (Arc<Prepared>, usize)>,
    /// A declared cursor is a portal too.
    portals: HashMap<String, Portal>,
    /// The settings as the client was last told them.
    reported: Vec<(&'static str, String)>,
}

struct Portal {
    prepared: Arc<Prepared>,
    values: BoundValues,
    formats: Formats,
    /// Each `FETCH` from a declared cursor has formats of its own.
    is_declared: bool,
    /// Of a query that has been started.
    cursor: Option<Cursor>,
    /// It outlives its transaction.
    is_held: bool,
}

impl Portal {
    fn new(prepared: Arc<Prepared>, values: BoundValues, formats: Formats) -> Self {
        Self { prepared, values, formats, is_declared: false, cursor: None, is_held: false }
    }
}

fn missing(what: &str, name: &str, state: &'static str) -> Error {
    Error::query(format!("{what} {} does not exist", excerpt(name))).with_state(state)
}

fn too_many(what: &str) -> Error {
    Error::new(ErrorKind::TooLarge, format!("this connection has too many {what}")).with_hint("close some")
}

impl PostgresConnection {
    pub(super) fn new(reader: Reader) -> Self {
        Self { reported: reader.reported(), reader, statements: HashMap::new(), portals: HashMap::new() }
    }

    /// Answers a message, until the client cancels it or its time is up.
    pub(super) async fn answer(&mut self, request: Request, client: &mut impl Client) -> Result<()> {
        let handle = client.session_extensions().get::<Arc<ConnectionHandle>>();
        let cancelled = async {
            match handle {
                Some(handle) => drop(handle.start_query().await.await),
                None => std::future::pending().await,
            }
        };
        let (overdue, stopped) = (self.reader.statement_timer(), |why| Error::query(why).with_state("57014"));
        tokio::select! {
            biased;
            () = cancelled => Err(stopped("the query was cancelled")),
            () = overdue => Err(stopped("the query ran past its statement_timeout")),
            answered = self.dispatch(request, client) => answered,
        }
    }

    /// Ends an exchange. Outside a transaction, its portals end with it.
    pub(super) async fn ready(&mut self, client: &mut impl Client) -> Result<()> {
        if client.transaction_status() == TransactionStatus::Idle {
            self.portals.retain(|_, portal| portal.is_held);
        }
        let current = self.reader.reported();
        for (name, value) in current.iter().filter(|setting| !self.reported.contains(setting)) {
            client.report(name, value).await?;
        }
        self.reported = current;
        client.ready().await
    }

    async fn dispatch(&mut self, request: Request, client: &mut impl Client) -> Result<()> {
        match request {
            Request::Query(query) => self.simple(&query.query, client).await,
            Request::Parse(parse) => {
                self.parse(parse).await?;
                client.reply(Reply::ParseComplete(ParseComplete::new())).await
            }
            Request::Bind(bind) => {
                self.bind(bind)?;
                client.reply(Reply::BindComplete(BindComplete::new())).await
            }
            Request::Describe(describe) => self.describe(describe, client).await,
            Request::Execute(execute) => {
                let rows = usize::try_from(execute.max_rows).ok().filter(|rows| *rows > 0).unwrap_or(usize::MAX);
                self.execute(&execute.name.unwrap_or_default(), rows, client).await
            }
            Request::Close(close) => {
                let name = close.name.unwrap_or_default();
                if close.target_type == TARGET_TYPE_BYTE_STATEMENT {
                    self.statements.remove(&name);
                } else {
                    self.portals.remove(&name);
                }
                client.reply(Reply::CloseComplete(CloseComplete::new())).await
            }
            Request::Flush(_) => client.send_buffered().await,
            _ => Ok(()),
        }
    }

    /// Each statement is planned when its turn comes, since those before it may change the settings.
    async fn simple(&mut self, sql: &str, client: &mut impl Client) -> Result<()> {
        let statements = self.reader.split(sql).await?;
        if statements.is_empty() {
            return client.reply(Reply::EmptyQueryResponse(EmptyQueryResponse::new())).await;
        }
        for statement in statements {
            let prepared = Arc::new(self.reader.prepare(statement, Vec::new()).await?);
            let formats = match &*prepared {
                Prepared::Session(SessionCommand::Fetch { cursor, .. }) => self.portal(cursor)?.formats.clone(),
                _ => Formats::default(),
            };
            if !prepared.parameters().is_empty() {
                return Err(Error::query("there is no parameter $1").with_state("42P02"));
            }
            if let Some(query) = self.rows_of(&prepared)? {
                client.describe(&query.columns, &formats).await?;
            }
            self.open(String::new(), Portal::new(prepared, BoundValues::default(), formats))?;
            self.execute("", usize::MAX, client).await?;
        }
        Ok(())
    }

    async fn parse(&mut self, Parse { name, query: sql, type_oids, .. }: Parse) -> Result<()> {
        let (name, mut statements) = (name.unwrap_or_default(), self.reader.split(&sql).await?);
        self.statements.remove(&name);
        let bytes: usize = self.statements.values().map(|(_, bytes)| bytes).sum();
        if !name.is_empty() && (self.statements.len() >= MOST_STATEMENTS || bytes + sql.len() > MOST_STATEMENT_BYTES) {
            return Err(too_many("prepared statements"));
        }
        let prepared = match (statements.pop(), statements.is_empty()) {
            (Some(statement), true) => self.reader.prepare(statement, type_oids).await?,
            (Some(_), false) => {
                return Err(Error::query("a prepared statement must be one statement").with_state("42601"));
            }
            (None, _) => Prepared::Session(SessionCommand::Empty),
        };
        self.statements.insert(name, (Arc::new(prepared), sql.len()));
        Ok(())
    }

    fn statement(&self, name: &str) -> Result<Arc<Prepared>> {
        Ok(self.statements.get(name).ok_or_else(|| missing("prepared statement", name, "26000"))?.0.clone())
    }

    fn portal(&mut self, name: &str) -> Result<&mut Portal> {
        self.portals.get_mut(name).ok_or_else(|| missing("cursor", name, "34000"))
    }

    fn open(&mut self, name: String, portal: Portal) -> Result<()> {
        if !name.is_empty() && self.portals.contains_key(&name) {
            return Err(Error::query(format!("cursor {} already exists", excerpt(&name))).with_state("42P03"));
        }
        if !name.is_empty() && self.portals.len() >= MOST_PORTALS {
            return Err(too_many("cursors"));
        }
        self.portals.insert(name, portal);
        Ok(())
    }

    fn bind(&mut self, bind: Bind) -> Result<()> {
        let prepared = self.statement(&bind.statement_name.unwrap_or_default())?;
        let (types, given) = (prepared.parameters(), Formats { codes: bind.parameter_format_codes });
        if types.len() != bind.parameters.len() {
            let message =
                format!("the statement takes {} parameters, and was given {}", types.len(), bind.parameters.len());
            return Err(Error::query(message).with_state("08P01"));
        }
        let read = |(at, wire)| {
            values::read(
                bind.parameters.get(at).and_then(Option::as_deref),
                wire,
                given.is_binary(at),
                self.reader.zone(),
            )
        };
        let values = self.reader.keep(&types.iter().enumerate().map(read).collect::<Result<Vec<_>, _>>()?)?;
        let formats = Formats { codes: bind.result_column_format_codes };
        self.open(bind.portal_name.unwrap_or_default(), Portal::new(prepared, values, formats))
    }

    /// The query whose rows a statement sends, if it sends any.
    fn rows_of(&mut self, prepared: &Prepared) -> Result<Option<Arc<PreparedQuery>>> {
        Ok(match prepared {
            Prepared::Query(query) => Some(query.clone()),
            Prepared::Session(SessionCommand::Fetch { cursor, is_move: false, .. }) => {
                if let Prepared::Query(query) = &*self.portal(cursor)?.prepared { Some(query.clone()) } else { None }
            }
            _ => None,
        })
    }

    async fn describe(&mut self, Describe { target_type, name, .. }: Describe, client: &mut impl Client) -> Result<()> {
        let (prepared, formats) = if target_type == TARGET_TYPE_BYTE_STATEMENT {
            let prepared = self.statement(&name.unwrap_or_default())?;
            let types = prepared.parameters().iter().map(|wire| wire.oid()).collect();
            client.reply(Reply::ParameterDescription(ParameterDescription::new(types))).await?;
            (prepared, Formats::default())
        } else {
            let portal = self.portal(&name.unwrap_or_default())?;
            (portal.prepared.clone(), portal.formats.clone())
        };
        match self.rows_of(&prepared)? {
            Some(query) => client.describe(&query.columns, &formats).await,
            None => client.reply(Reply::NoData(NoData::new())).await,
        }
    }

    /// A portal's query starts when its first row is asked for.
    fn cursor(&mut self, name: &str) -> Result<&mut Cursor> {
        let portal = self.portals.get_mut(name).ok_or_else(|| missing("cursor", name, "34000"))?;
        let (Prepared::Query(query) | Prepared::Copy(query, _)) = &*portal.prepared else {
            return Err(missing("cursor", name, "34000"));
        };
        let formats = match &*portal.prepared {
            Prepared::Copy(_, format) => vec![Formats::all(format.is_binary())],
            _ if portal.is_declared => vec![Formats::all(false), Formats::all(true)],
            _ => vec![portal.formats.clone()],
        };
        Ok(portal.cursor.get_or_insert_with(|| self.reader.start(query, &portal.values, formats)))
    }

    async fn execute(&mut self, name: &str, most_rows: usize, client: &mut impl Client) -> Result<()> {
        let portal = self.portal(name)?;
        let (prepared, formats) = (portal.prepared.clone(), portal.formats.clone());
        let tag = match &*prepared {
            Prepared::Query(_) => match client.rows(self.cursor(name)?, &formats, most_rows).await? {
                sent if sent == most_rows => return client.reply(Reply::PortalSuspended(PortalSuspended::new())).await,
                sent => format!("SELECT {sent}"),
            },
            Prepared::Copy(_, format) => format!("COPY {}", client.copy(self.cursor(name)?, format).await?),
            Prepared::Declare(query, Declared { name, is_binary, is_held }) => {
                let (values, prepared) = (portal.values.clone(), Arc::new(Prepared::Query(query.clone())));
                let is_held = *is_held || client.transaction_status() == TransactionStatus::Idle;
                self.open(
                    name.clone(),
                    Portal { is_declared: true, is_held, ..Portal::new(prepared, values, Formats::all(*is_binary)) },
                )?;
                "DECLARE CURSOR".to_owned()
            }
            Prepared::Session(SessionCommand::Empty) => {
                return client.reply(Reply::EmptyQueryResponse(EmptyQueryResponse::new())).await;
            }
            Prepared::Session(SessionCommand::Fetch { cursor, rows, is_move: false }) => {
                format!("FETCH {}", client.rows(self.cursor(cursor)?, &formats, *rows).await?)
            }
            Prepared::Session(SessionCommand::Fetch { cursor, rows, is_move: true }) => {
                let (cursor, mut moved) = (self.cursor(cursor)?, 0);
                while moved < *rows && cursor.skip().await? {
                    moved += 1;
                }
                format!("MOVE {moved}")
            }
            Prepared::Session(command) => self.change_session(command, client)?.to_owned(),
        };
        client.complete(tag).await
    }

    /// Returns the command's tag.
    fn change_session(&mut self, command: &SessionCommand, client: &mut impl Client) -> Result<&'static str> {
        let status = client.transaction_status();
        Ok(match command {
            SessionCommand::Begin => {
                self.reader.settings().begin();
                client.set_transaction_status(status.to_in_transaction_state());
                "BEGIN"
            }
            SessionCommand::End { is_commit } => {
                let is_commit = *is_commit && status != TransactionStatus::Error;
                self.reader.settings().end(is_commit);
                self.portals.retain(|_, portal| portal.is_held);
                client.set_transaction_status(TransactionStatus::Idle);
                if is_commit { "COMMIT" } else { "ROLLBACK" }
            }
            SessionCommand::Savepoint(name) => {
                self.reader.settings().save(name)?;
                "SAVEPOINT"
            }
            SessionCommand::Release(name) => {
                self.reader.settings().release(name);
                "RELEASE"
            }
            SessionCommand::RollbackToSavepoint(name) => {
                self.reader.settings().go_back_to(name)?;
                if status == TransactionStatus::Error {
                    client.set_transaction_status(TransactionStatus::Transaction);
                }
                "ROLLBACK"
            }
            SessionCommand::Set { name, value, is_local } => {
                self.reader.settings().set(name, value.as_deref(), *is_local)?;
                if value.is_some() { "SET" } else { "RESET" }
            }
            SessionCommand::ResetAll => {
                self.reader.settings().reset();
                "RESET"
            }
            SessionCommand::DiscardAll => {
                self.reader.settings().reset();
                (self.statements, self.portals) = Default::default();
                "DISCARD ALL"
            }
            SessionCommand::Close(Some(name)) => {
                self.portals.remove(name).ok_or_else(|| missing("cursor", name, "34000"))?;
                "CLOSE CURSOR"
            }
            SessionCommand::Close(None) => {
                self.portals.clear();
                "CLOSE CURSOR ALL"
            }
            SessionCommand::Deallocate(name) => {
                self.statements.retain(|other, _| name.as_ref().is_some_and(|name| name != other));
                if name.is_some() { "DEALLOCATE" } else { "DEALLOCATE ALL" }
            }
            SessionCommand::Ignored(tag) => tag,
            SessionCommand::Empty | SessionCommand::Fetch { .. } => unreachable!("`execute` answers these"),
        })
    }
}
