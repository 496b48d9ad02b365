//! The base of the Python package: one set of calls for a store and for a server. Not part of the library's API.

mod connection;
mod remote;
mod run;

use std::io::Cursor;
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use tokio::runtime::Builder;

pub(crate) use self::connection::ClientConnection;
pub use self::connection::Options;
pub use self::run::{ClientRun, LogRecord, RunOptions};
use self::run::{Origin, Recording};
pub use crate::job::{Admitted, period_start};
use crate::job::{enclosing_run, non_blank};
pub use crate::own_tables::TableSource;
use runlog_core::append::{AppendOptions, Appended, Input, as_own_lines};
use runlog_core::error::Result;
use runlog_core::event::{Resource, Status};
use runlog_core::ingest::Rules;
use runlog_core::task::lock;
use runlog_runs::ResourceKey;
use runlog_sql::{Parameter, STACK_BYTES};

/// A builder for a runtime whose threads have enough stack to plan any query that we accept.
pub fn runtime() -> Builder {
    let mut builder = Builder::new_multi_thread();
    builder.thread_name("runlog").thread_stack_size(STACK_BYTES).enable_all();
    builder
}

/// A query's whole result.
#[derive(Debug, Clone)]
pub struct Table {
    /// The result's columns.
    pub schema: SchemaRef,
    /// The result's rows.
    pub batches: Vec<RecordBatch>,
}

/// A store or a server, and the recording of this process's jobs in it.
pub struct Client {
    connection: Arc<ClientConnection>,
    recording: Recording,
    /// The origin given to log records that belong to none of this client's runs.
    origin: Origin,
    runs: Mutex<Vec<Weak<ClientRun>>>,
}

impl Client {
    /// Starts on the current Tokio runtime. Invalid options are reported when they are first used.
    pub fn start(options: Options) -> Self {
        let (destination, environment) = (options.destination.clone(), non_blank(options.environment.clone()));
        let connection = Arc::new(ClientConnection::new(options));
        let recording = Recording::new(connection.start_recorder(), destination, environment.clone());
        let origin = Origin { resource: None, run_id: enclosing_run(), environment };
        Self { connection, recording, origin, runs: Mutex::default() }
    }

    /// A warning if the settings could not be read, so that events are recorded with the defaults.
    pub fn warning(&self) -> Option<String> {
        self.connection.warning()
    }

    /// Asks whether a job may start. The wait for the store is bounded.
    pub async fn admit(&self, resource: &Resource, environment: Option<&str>) -> Admitted {
        let Recording { recorder, destination, environment: usual, .. } = &self.recording;
        recorder
            .admit(&ResourceKey::new(resource, destination.as_deref()).in_environment(environment.or(usual.as_deref())))
            .await
    }

    /// Records a run's start, and its heartbeats on the current Tokio runtime until it is finished.
    pub fn start_run(&self, options: RunOptions, admitted: &Admitted) -> Arc<ClientRun> {
        let run = Arc::new(ClientRun::start(&self.recording, options, admitted));
        let mut runs = lock(&self.runs);
        runs.retain(|run| run.upgrade().is_some_and(|run| run.is_open()));
        runs.push(Arc::downgrade(&run));
        run
    }

    /// Records every unfinished run as cancelled. For a process that is ending.
    pub fn cancel_runs(&self, reason: &str) {
        let runs = std::mem::take(&mut *lock(&self.runs));
        for run in runs.iter().rev().filter_map(Weak::upgrade) {
            run.finish(Status::Cancelled, Some(reason), None);
        }
    }

    /// Records a line of the job's log, without waiting.
    pub fn log(&self, record: LogRecord<'_>, run: Option<&ClientRun>) {
        self.recording.log(record, run.map_or(&self.origin, ClientRun::origin));
    }

    /// Records an OpenLineage event, given as one line of JSON, without waiting.
    pub fn lineage(&self, json: &str) {
        let given = [json.as_bytes(), b"\n"].concat();
        // Any job may send what is spooled, so the line itself must hold its environment. A bad one stays as it is,
        // to be quarantined.
        let labelled = self.recording.environment.clone().and_then(|environment| {
            let rules = Rules { environment: Some(environment), ..Rules::default() };
            as_own_lines("event", Box::new(Cursor::new(given.clone())), Arc::new(rules)).ok()
        });
        self.recording.recorder.record_with(|lines| lines.extend(labelled.unwrap_or(given)));
    }

    /// Every recorded event is in the store when this returns `Ok`. The wait for the store is bounded.
    pub async fn flush(&self) -> Result<()> {
        self.recording.recorder.flush().await
    }

    /// Whether the client can be dropped without losing events.
    pub fn is_idle(&self) -> bool {
        Arc::strong_count(&self.recording.recorder) == 1 && self.recording.recorder.is_idle()
    }

    /// Like [`Log::append_from`](crate::Log::append_from).
    pub async fn append(&self, input: Input, options: AppendOptions) -> Result<Appended> {
        self.connection.append(input, options).await
    }

    /// Like [`Log::check`](crate::Log::check), in this client's destination and environment. The answer is JSON.
    pub async fn check(&self, names: &[&str], max_age: Option<Duration>) -> Result<String> {
        Ok(serde_json::to_string(&self.connection.check(names, max_age).await?).expect("it has a JSON form"))
    }

    /// Like [`Log::query_with`](crate::Log::query_with), with tables of the caller's own. Dropping the future stops the query.
    pub async fn query(
        &self,
        sql: &str,
        parameters: &[Parameter],
        tables: Vec<(String, TableSource)>,
    ) -> Result<Table> {
        let (schema, batches) = self.connection.query(sql, parameters, tables).await?;
        Ok(Table { schema, batches })
    }
}
