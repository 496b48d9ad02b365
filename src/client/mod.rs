//! What the Python package is built on: one set of calls for a store and for a server. It is not part of the library's API.

mod connection;
mod remote;
mod run;

use std::sync::{Arc, Mutex, Weak};

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use tokio::runtime::Builder;

pub(crate) use self::connection::Connection;
pub use self::connection::Options;
pub use self::run::{LogRecord, Run, RunOptions};
use self::run::{Origin, Recording};
pub use crate::job::Admitted;
use runlog_core::append::{AppendOptions, Appended, Input};
use runlog_core::error::Result;
use runlog_core::event::{Resource, Status};
use runlog_core::task::lock;
use runlog_sql::{Parameter, STACK_BYTES};

/// For a runtime whose threads can plan any query that we accept.
pub fn runtime() -> Builder {
    let mut builder = Builder::new_multi_thread();
    builder.thread_name("runlog").thread_stack_size(STACK_BYTES).enable_all();
    builder
}

/// A query's whole result.
#[derive(Debug, Clone)]
pub struct Table {
    /// Its columns.
    pub schema: SchemaRef,
    /// Its rows.
    pub batches: Vec<RecordBatch>,
}

/// A store or a server, and the recording of this process's jobs in it.
pub struct Client {
    connection: Arc<Connection>,
    recording: Recording,
    /// Of the log records that belong to none of our runs.
    origin: Origin,
    runs: Mutex<Vec<Weak<Run>>>,
}

impl Client {
    /// Starts on the current Tokio runtime. What is wrong with the options shows when they are first needed.
    pub fn start(options: Options) -> Self {
        let destination = options.destination.clone();
        let connection = Arc::new(Connection::new(options));
        let recording = Recording::new(connection.start_recorder(), destination);
        let origin = Origin { resource: None, run_id: crate::job::enclosing_run() };
        Self { connection, recording, origin, runs: Mutex::default() }
    }

    /// Why events are recorded with the default settings, if they are.
    pub fn warning(&self) -> Option<String> {
        self.connection.warning()
    }

    /// Asks whether a job may start, and waits no longer than a job should.
    pub async fn admit(&self, resource: &Resource) -> Admitted {
        self.recording.recorder.admit(resource, self.recording.destination.as_deref()).await
    }

    /// Records a run's start, and its heartbeats on the current Tokio runtime until it is finished.
    pub fn start_run(&self, options: RunOptions, admitted: &Admitted) -> Arc<Run> {
        let run = Arc::new(Run::start(&self.recording, options, admitted));
        let mut runs = lock(&self.runs);
        runs.retain(|run| run.upgrade().is_some_and(|run| run.is_open()));
        runs.push(Arc::downgrade(&run));
        run
    }

    /// For a process that is ending.
    pub fn cancel_runs(&self, reason: &str) {
        let runs = std::mem::take(&mut *lock(&self.runs));
        for run in runs.iter().rev().filter_map(Weak::upgrade) {
            run.finish(Status::Cancelled, Some(reason), None);
        }
    }

    /// Records a line of the job's log, without waiting.
    pub fn log(&self, record: LogRecord<'_>, run: Option<&Run>) {
        self.recording.log(record, run.map_or(&self.origin, Run::origin));
    }

    /// Records an OpenLineage event, given as one line of JSON, without waiting.
    pub fn lineage(&self, json: &str) {
        self.recording.recorder.record_with(|lines| lines.extend(json.bytes().chain(*b"\n")));
    }

    /// All that was recorded is in the store when this returns `Ok`. It waits no longer than a job should.
    pub async fn flush(&self) -> Result<()> {
        self.recording.recorder.flush().await
    }

    /// Whether nothing is lost by dropping it.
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
