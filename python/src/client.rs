//! A store or a server, and its runs.

use std::borrow::Cow;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyCapsule, PyString};
use runlog::chrono::DateTime;
use runlog::client::{self, LogRecord, Options, RunOptions, TableSource};
use runlog::{AppendOptions, Input, OnError, Outcome, Resource, Severity, Source};

use crate::process::{LONGEST_RECORDING, Owned, Process, lock};
use crate::table::Table;
use crate::{raised, stream, termination, values};

type Text<'py> = Bound<'py, PyString>;

/// A file's name may hold bytes that are not UTF-8, and a message that quotes it must still be recorded.
fn lossy<'a>(text: &'a Option<Text<'_>>) -> Option<Cow<'a, str>> {
    text.as_ref().map(|text| text.to_string_lossy())
}

#[pyclass(frozen, module = "runlog._native")]
pub(crate) struct Client {
    options: Options,
    /// Locked only under the GIL.
    started: Mutex<Option<Owned<Started>>>,
}

#[derive(Clone)]
struct Started {
    process: &'static Process,
    client: Arc<client::Client>,
    has_recorded: bool,
}

#[pyclass(frozen, module = "runlog._native")]
pub(crate) struct Admitted {
    answer: client::Admitted,
}

#[pyclass(frozen, name = "Run", module = "runlog._native")]
pub(crate) struct PyRun {
    run: Owned<Arc<client::ClientRun>>,
}

impl Client {
    fn if_started(&self) -> Option<Started> {
        lock(&self.started).as_ref()?.get().cloned()
    }

    fn started(&self) -> PyResult<Started> {
        if let Some(started) = self.if_started() {
            return Ok(started);
        }
        let process = Process::current()?;
        Ok(self.keep(Started { process, client: process.open(self.options.clone()), has_recorded: false }))
    }

    fn keep(&self, started: Started) -> Started {
        *lock(&self.started) = Some(Owned::new(started.process, started.clone()));
        started
    }

    /// Like [`Self::started`], for a call that leaves events to be stored later.
    fn recording(&self, py: Python<'_>) -> PyResult<Started> {
        let started = self.started()?;
        if started.has_recorded {
            return Ok(started);
        }
        let started = self.keep(Started { has_recorded: true, ..started });
        termination::watch(started.process);
        py.import("runlog._process")?.call_method1("on_first_event", (started.client.warning(),))?;
        Ok(started)
    }
}

#[pymethods]
impl Client {
    #[new]
    fn new(
        location: String,
        token: Option<String>,
        destination: Option<String>,
        config: Option<PathBuf>,
        storage: Vec<(String, String)>,
        environment: Option<String>,
    ) -> Self {
        Self {
            options: Options { location, token, destination, environment, config, storage },
            started: Mutex::default(),
        }
    }

    /// A date or a time, as it is stored.
    #[staticmethod]
    fn period_start(text: &str) -> PyResult<String> {
        client::period_start(text).map_err(|error| PyValueError::new_err(error.message().to_owned()))
    }

    fn admit(&self, py: Python<'_>, kind: String, id: String, environment: Option<String>) -> PyResult<Admitted> {
        let Started { process, client, .. } = self.started()?;
        process.wait(py, LONGEST_RECORDING, async move {
            Admitted { answer: client.admit(&Resource::new(kind, id), environment.as_deref()).await }
        })
    }

    #[allow(clippy::too_many_arguments, reason = "Python passes them by name")]
    fn start_run(
        &self,
        py: Python<'_>,
        admitted: &Admitted,
        kind: String,
        id: String,
        name: Option<String>,
        run_id: Option<String>,
        parent_run_id: Option<String>,
        environment: Option<String>,
        period_start: Option<String>,
        attributes: Vec<(String, String)>,
        heartbeat: Option<Duration>,
    ) -> PyResult<PyRun> {
        let Started { process, client, .. } = self.recording(py)?;
        // The job may have had a handler of its own for a while.
        termination::watch(process);
        termination::hold_if_ending();
        let resource = Resource::new(kind, id);
        let options =
            RunOptions { resource, name, run_id, parent_run_id, environment, period_start, attributes, heartbeat };
        let _within = process.runtime.enter();
        Ok(PyRun { run: Owned::new(process, client.start_run(options, &admitted.answer)) })
    }

    #[allow(clippy::too_many_arguments, reason = "an object to hold them would slow every record")]
    fn log(
        &self,
        run: Option<&PyRun>,
        created: f64,
        level_number: i64,
        level: Text<'_>,
        logger: Text<'_>,
        file: Text<'_>,
        line: i64,
        message: Text<'_>,
        traceback: Option<Text<'_>>,
        extra: Option<Text<'_>>,
    ) -> PyResult<()> {
        let (traceback, extra) = (lossy(&traceback), lossy(&extra));
        let record = LogRecord {
            at: DateTime::from_timestamp_micros((created * 1e6).round() as i64).unwrap_or_default(),
            severity: match level_number {
                40.. => Severity::Critical,
                30.. => Severity::Warning,
                _ => Severity::Info,
            },
            message: &message.to_string_lossy(),
            traceback: traceback.as_deref(),
            logger: &logger.to_string_lossy(),
            level: &level.to_string_lossy(),
            file: &file.to_string_lossy(),
            line,
            extra: extra.as_deref(),
        };
        self.recording(message.py())?.client.log(record, run.map(|run| &**run.run.even_in_child()));
        Ok(())
    }

    fn lineage(&self, py: Python<'_>, json: &str) -> PyResult<()> {
        self.recording(py)?.client.lineage(json);
        Ok(())
    }

    /// Returns what to warn of.
    fn flush(&self, py: Python<'_>) -> PyResult<Option<String>> {
        let Some(Started { process, client, .. }) = self.if_started() else { return Ok(None) };
        process.wait(py, LONGEST_RECORDING, async move {
            client.flush().await.err().map(|error| error.message().to_owned())
        })
    }

    /// Returns JSON.
    fn check(&self, py: Python<'_>, names: Vec<String>, max_age: Option<Duration>) -> PyResult<String> {
        let Started { process, client, .. } = self.started()?;
        let checked = async move { client.check(&Vec::from_iter(names.iter().map(String::as_str)), max_age).await };
        process.wait(py, Duration::MAX, checked)?.map_err(raised)
    }

    /// `data` is JSON Lines, the capsule of an Arrow stream, or a path or URL.
    fn append(
        &self,
        data: &Bound<'_, PyAny>,
        batch_id: Option<String>,
        source: Option<&str>,
        quarantine: bool,
    ) -> PyResult<Summary> {
        let mut options = AppendOptions::default();
        if let Some(id) = batch_id {
            options = options.batch_id(id);
        }
        if let Some(name) = source {
            options = options.source(source_named(name)?);
        }
        if quarantine {
            options = options.on_error(OnError::Quarantine);
        }
        let input = if let Ok(lines) = data.cast::<PyBytes>() {
            Input::bytes(lines.as_bytes().to_vec()).named("records")
        } else if let Ok(capsule) = data.cast::<PyCapsule>() {
            Input::batches(stream::import(capsule)?).named("table")
        } else {
            Input::from_argument(&data.extract::<PathBuf>()?)
        };
        let Started { process, client, .. } = self.started()?;
        let done = process
            .wait(data.py(), Duration::MAX, async move { client.append(input, options).await })?
            .map_err(raised)?;
        let outcome = match done.outcome {
            Outcome::Committed => "committed",
            Outcome::AlreadyCommitted => "already_committed",
            _ => "empty",
        };
        Ok((outcome, done.events, done.skipped, done.quarantined, done.files_skipped, done.warnings))
    }

    fn query(
        &self,
        py: Python<'_>,
        sql: String,
        parameters: Vec<Bound<'_, PyAny>>,
        tables: Vec<(String, Bound<'_, PyAny>)>,
    ) -> PyResult<Table> {
        let source = |given: &Bound<'_, PyAny>| match given.cast::<PyCapsule>() {
            Ok(capsule) => stream::import(capsule).map(TableSource::Batches),
            Err(_) => given.extract().map(TableSource::File),
        };
        let tables = tables.into_iter().map(|(name, given)| Ok((name, source(&given)?))).collect::<PyResult<_>>()?;
        let parameters = parameters.iter().map(values::parameter).collect::<PyResult<Vec<_>>>()?;
        let Started { process, client, .. } = self.started()?;
        process
            .wait(py, Duration::MAX, async move { client.query(&sql, &parameters, tables).await })?
            .map(Table::from)
            .map_err(raised)
    }
}

/// The fields of Python's `Appended`.
type Summary = (&'static str, u64, u64, u64, u64, Vec<String>);

fn source_named(name: &str) -> PyResult<Source> {
    Source::ALL.iter().copied().find(|source| source.as_str() == name).ok_or_else(|| {
        let names: Vec<&str> = Source::ALL.iter().map(|source| source.as_str()).collect();
        PyValueError::new_err(format!("source must be one of {}", names.join(", ")))
    })
}

#[pymethods]
impl Admitted {
    #[getter]
    fn lets_run(&self) -> bool {
        self.answer.lets_run()
    }

    #[getter]
    fn notice(&self) -> Option<&str> {
        self.answer.notice.as_deref()
    }
}

#[pymethods]
impl PyRun {
    #[getter]
    fn id(&self) -> &str {
        self.run.even_in_child().id()
    }

    /// Whether this process started it.
    #[getter]
    fn is_ours(&self) -> bool {
        self.run.get().is_some()
    }

    fn metric(&self, key: Text<'_>, json: &str) {
        if let Some(run) = self.run.get() {
            run.metric(key.to_string_lossy().into_owned(), json);
        }
    }

    fn finish(&self, status: &str, reason: Option<Text<'_>>, traceback: Option<Text<'_>>) -> PyResult<()> {
        termination::hold_if_ending();
        if let Some(run) = self.run.get() {
            run.finish(status.parse().map_err(raised)?, lossy(&reason).as_deref(), lossy(&traceback).as_deref());
        }
        Ok(())
    }
}
