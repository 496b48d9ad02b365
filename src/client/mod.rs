//! The base of the Python package: one set of calls for a store and for a server. Not part of the library's API.

mod connection;
mod remote;
mod run;

use std::sync::{Arc, Mutex, Weak};

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use tokio::runtime::Builder;

pub(crate) use self::connection::ClientConnection;
pub use self::connection::Options;
pub use self::run::{ClientRun, LogRecord, RunOptions};
use self::run::{Origin, Recording};
pub use crate::job::Admitted;
use runlog_core::append::{AppendOptions, Appended, Input};
use runlog_core::error::Result;
use runlog_core::event::{Resource, Status};
use runlog_core::task::lock;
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
        let destination = options.destination.clone();
        let connection = Arc::new(ClientConnection::new(options));
        let recording = Recording::new(connection.start_recorder(), destination);
        let origin = Origin { resource: None, run_id: crate::job::enclosing_run() };
        Self { connection, recording, origin, runs: Mutex::default() }
    }

    /// A warning if the settings could not be read, so that events are recorded with the defaults.
    pub fn warning(&self) -> Option<String> {
        self.connection.warning()
    }

    /// Asks whether a job may start. The wait for the store is bounded.
    pub async fn admit(&self, resource: &Resource) -> Admitted {
        self.recording.recorder.admit(resource, self.recording.destination.as_deref()).await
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
        self.recording.recorder.record_with(|lines| lines.extend(json.bytes().chain(*b"\n")));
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

    /// Like [`Log::query_with`](crate::Log::query_with). Dropping the future stops the query.
    pub async fn query(&self, sql: &str, parameters: &[Parameter]) -> Result<Table> {
        let (schema, batches) = self.connection.query(sql, parameters).await?;
        Ok(Table { schema, batches })
    }
}
