//! One client's queries, in the simple and the extended protocol.

use std::fmt::Debug;
use std::sync::{Arc, OnceLock};

use async_trait::async_trait;
use datafusion::common::ParamValues;
use datafusion_postgres::arrow_pg::datatypes::df::deserialize_parameters_with_server_types;
use datafusion_postgres::arrow_pg::datatypes::{arrow_schema_to_pg_fields, encode_recordbatch};
use datafusion_postgres::pgwire::api::portal::{Format, Portal};
use datafusion_postgres::pgwire::api::query::{ExtendedQueryHandler, SimpleQueryHandler};
use datafusion_postgres::pgwire::api::results::{FieldInfo, QueryResponse, Response, Tag};
use datafusion_postgres::pgwire::api::stmt::QueryParser;
use datafusion_postgres::pgwire::api::store::PortalStore;
use datafusion_postgres::pgwire::api::{ClientInfo, ClientPortalStore, METADATA_USER, Type};
use datafusion_postgres::pgwire::error::{PgWireError, PgWireResult};
use datafusion_postgres::pgwire::messages::PgWireBackendMessage;
use futures::{Sink, StreamExt, TryStreamExt, stream};

use super::catalog;
use super::refusal::{refusal, wire_error};
use super::statement::{self, Prepared};
use crate::query::Session;
use crate::serve::Shared;
use crate::serve::access::Caller;
use crate::settings::Permission;

#[derive(Clone)]
pub(super) struct Connection {
    shared: Arc<Shared>,
    /// Made at the first query, when the user is known.
    reader: Arc<OnceLock<Reader>>,
}

#[derive(Clone)]
struct Reader {
    caller: Arc<Caller>,
    session: Arc<Session>,
}

impl Connection {
    pub(super) fn new(shared: Arc<Shared>) -> Self {
        Self { shared, reader: Arc::default() }
    }

    pub(super) fn caller(&self, client: &impl ClientInfo) -> Option<Arc<Caller>> {
        let (access, user) = (&self.shared.access, client.metadata().get(METADATA_USER));
        access.anyone().or_else(|| Some(access.by_name(user?)?.caller.clone()))
    }

    fn reader(&self, client: &impl ClientInfo) -> PgWireResult<Reader> {
        if let Some(reader) = self.reader.get() {
            return Ok(reader.clone());
        }
        let caller = self.caller(client).filter(|caller| caller.may(Permission::Read));
        let caller = caller.ok_or_else(|| refusal("ERROR", "42501", "this needs a token that can read"))?;
        let session = caller.session(&self.shared.log, None).and_then(catalog::installed).map_err(wire_error)?;
        Ok(self.reader.get_or_init(|| Reader { caller, session: Arc::new(session) }).clone())
    }

    async fn prepare(&self, reader: &Reader, sql: &str, types: &[Option<Type>]) -> PgWireResult<Vec<Prepared>> {
        let (session, sql, types) = (reader.session.clone(), sql.to_owned(), types.to_vec());
        let planning = async move { statement::prepare(&session, &sql, &types).await };
        self.shared.queries.run(&reader.caller, planning).await.map_err(wire_error)
    }

    async fn execute(
        &self,
        Reader { caller, session }: Reader,
        prepared: &Prepared,
        values: ParamValues,
        format: &Format,
        is_first: bool,
    ) -> PgWireResult<Response> {
        let plan = match prepared {
            Prepared::Query { plan, .. } => plan.clone(),
            Prepared::Begin => return Ok(Response::TransactionStart(Tag::new("BEGIN"))),
            Prepared::End(tag) => return Ok(Response::TransactionEnd(Tag::new(tag))),
            Prepared::Ignored(tag) => return Ok(Response::Execution(Tag::new(tag))),
        };
        tracing::info!(protocol = "postgresql", "request");
        let fields = Arc::new(self.get_result_schema(prepared, Some(format))?);
        let shared = self.shared.clone();
        // A result that waits behind another would hold one of the caller's turns, so a query starts when it is read.
        let starting = async move {
            shared.queries.stream(&caller, |stop| async move {
                // A plan names tables, not versions, so even one prepared long ago reads the latest commit.
                session.refresh();
                session.execute(Arc::unwrap_or_clone(plan).replace_params_with_values(&values)?, Some(stop)).await
            })
        };
        let mut batches = stream::once(starting).flatten().fuse().boxed();
        // A cancel request interrupts only this call, so it waits here for the first rows.
        let first = if is_first { batches.try_next().await.map_err(wire_error)? } else { None };
        let columns = fields.clone();
        let batches = stream::iter(first.map(Ok)).chain(batches).map_err(wire_error);
        let rows = batches.map_ok(move |batch| stream::iter(encode_recordbatch(columns.clone(), batch))).try_flatten();
        Ok(Response::Query(QueryResponse::new(fields, rows)))
    }
}

#[async_trait]
impl SimpleQueryHandler for Connection {
    async fn do_query<C>(&self, client: &mut C, sql: &str) -> PgWireResult<Vec<Response>>
    where
        C: ClientInfo + ClientPortalStore + Sink<PgWireBackendMessage> + Unpin + Send + Sync,
        C::PortalStore: PortalStore,
        C::Error: Debug,
        PgWireError: From<C::Error>,
    {
        let reader = self.reader(client)?;
        let mut responses = Vec::new();
        for prepared in self.prepare(&reader, sql, &[]).await? {
            let is_first = !responses.iter().any(|response| matches!(response, Response::Query(_)));
            let values = ParamValues::List(Vec::new());
            responses.push(self.execute(reader.clone(), &prepared, values, &Format::UnifiedText, is_first).await?);
        }
        Ok(if responses.is_empty() { vec![Response::EmptyQuery] } else { responses })
    }
}

#[async_trait]
impl QueryParser for Connection {
    type Statement = Prepared;

    async fn parse_sql<C>(&self, client: &C, sql: &str, types: &[Option<Type>]) -> PgWireResult<Option<Prepared>>
    where
        C: ClientInfo + Unpin + Send + Sync,
    {
        let mut prepared = self.prepare(&self.reader(client)?, sql, types).await?;
        if prepared.len() > 1 {
            Err(refusal("ERROR", "42601", "a prepared statement must be one statement"))
        } else {
            Ok(prepared.pop())
        }
    }

    fn get_parameter_types(&self, prepared: &Prepared) -> PgWireResult<Vec<Type>> {
        Ok(prepared.parameters().iter().map(|parameter| parameter.wire.clone()).collect())
    }

    fn get_result_schema(&self, prepared: &Prepared, format: Option<&Format>) -> PgWireResult<Vec<FieldInfo>> {
        let Prepared::Query { plan, .. } = prepared else { return Ok(Vec::new()) };
        arrow_schema_to_pg_fields(plan.schema().as_arrow(), format.unwrap_or(&Format::UnifiedText), None)
    }
}

#[async_trait]
impl ExtendedQueryHandler for Connection {
    type Statement = Prepared;
    type QueryParser = Self;

    fn query_parser(&self) -> Arc<Self> {
        Arc::new(self.clone())
    }

    async fn do_query<C>(&self, client: &mut C, portal: &Portal<Prepared>, _: usize) -> PgWireResult<Response>
    where
        C: ClientInfo + ClientPortalStore + Sink<PgWireBackendMessage> + Unpin + Send + Sync,
        C::PortalStore: PortalStore<Statement = Prepared>,
        C::Error: Debug,
        PgWireError: From<C::Error>,
    {
        let prepared = &portal.statement.statement;
        let (planned, wire): (Vec<_>, Vec<_>) =
            prepared.parameters().iter().map(|parameter| (parameter.planned.as_ref(), Some(&parameter.wire))).unzip();
        let values = deserialize_parameters_with_server_types(portal, &planned, &wire)?;
        self.execute(self.reader(client)?, prepared, values, &portal.result_column_format, true).await
    }
}
