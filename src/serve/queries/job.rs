//! What a query's process is asked, and the working out of its answer.

use std::collections::HashMap;
use std::sync::atomic::AtomicUsize;
use std::sync::{Arc, Mutex};

use bytes::Bytes;
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt, stream};
use runlog_core::error::{Error, Result};
use runlog_core::task::lock;
use runlog_sql::{BoundQuery, Format, MemoryShare, Session, parse_one};
use serde::{Deserialize, Serialize};
use tokio::sync::{OwnedSemaphorePermit, mpsc};
use tokio_util::sync::CancellationToken;

use crate::log::Log;
use crate::serve::postgres::{self, Planner};
use crate::serve::shares::KeptBytes;
use crate::serve::viewer::Viewer;

/// The largest part of a result over HTTP.
const PART_BYTES: usize = 1 << 20;

#[derive(Serialize, Deserialize)]
pub(super) struct Job {
    pub viewer: Viewer,
    pub task: Task,
}

#[derive(Serialize, Deserialize)]
pub(in crate::serve) enum Task {
    /// A query over HTTP. With `is_bound`, the text is the JSON of a query and its parameters.
    Sql {
        text: String,
        is_bound: bool,
        format: Format,
    },
    Postgres(Box<postgres::Request>),
}

impl Task {
    pub(super) fn makes_rows(&self) -> bool {
        match self {
            Self::Sql { .. } => true,
            Self::Postgres(request) => request.execution.is_some(),
        }
    }
}

pub(super) struct Answerer {
    log: Log,
    planner: Planner,
    /// By the name of the token.
    shares: Mutex<HashMap<Option<String>, Arc<MemoryShare>>>,
    /// The counted memory that a query should keep within, given those that run in other processes.
    pub ceiling: Arc<AtomicUsize>,
}

impl Answerer {
    pub(super) fn new(log: Log) -> Self {
        let (planner, ceiling) = (Planner::new(log.clone()), Arc::new(AtomicUsize::new(usize::MAX)));
        Self { log, planner, shares: Mutex::default(), ceiling }
    }

    /// Starts a job. Its work ends soon after `stop` is cancelled.
    pub(super) async fn answer(&self, job: Job, stop: CancellationToken) -> Result<BoxStream<'static, Result<Bytes>>> {
        let Job { viewer, task } = job;
        match task {
            Task::Sql { text, is_bound, format } => {
                let query = if is_bound {
                    let malformed = |cause| Error::query(format!("not a query with parameters: {cause}"));
                    serde_json::from_str(&text).map_err(malformed)?
                } else {
                    BoundQuery { sql: text, parameters: Vec::new() }
                };
                let rows = self.session(&viewer)?.run(parse_one(&query.sql)?, &query.parameters, Some(stop)).await?;
                Ok(rows.encode(format).map_ok(|encoded| stream::iter(in_parts(encoded.into()))).try_flatten().boxed())
            }
            Task::Postgres(request) => {
                self.planner.answer(*request, viewer.name.as_deref(), || self.session(&viewer), stop).await
            }
        }
    }

    fn session(&self, viewer: &Viewer) -> Result<Session> {
        let new_share = || Arc::new(MemoryShare::new(viewer.parts, self.ceiling.clone()));
        let share = lock(&self.shares).entry(viewer.name.clone()).or_insert_with(new_share).clone();
        Ok(self.log.catalog().session_within(viewer.destinations.clone(), Some(&share))?.for_server())
    }
}

fn in_parts(mut bytes: Bytes) -> impl Iterator<Item = Result<Bytes>> {
    std::iter::from_fn(move || (!bytes.is_empty()).then(|| Ok(bytes.split_to(bytes.len().min(PART_BYTES)))))
}

/// For a panic.
pub(super) fn crashed() -> Error {
    Error::query("the query engine failed on this query")
}

/// Where the server puts the parts of an answer for its client.
pub(super) struct Outlet {
    pub sender: mpsc::Sender<Bytes>,
    pub kept: KeptBytes,
}

impl Outlet {
    /// Waits until the caller may hold a part of this size.
    pub(super) async fn reserve(&self, bytes: usize) -> Room<'_> {
        Room { sender: &self.sender, permit: self.kept.reserve(bytes).await }
    }
}

/// Room for one part.
pub(super) struct Room<'a> {
    sender: &'a mpsc::Sender<Bytes>,
    permit: OwnedSemaphorePermit,
}

impl Room<'_> {
    /// The part counts against its caller until the last of it has been dropped.
    pub(super) async fn send(self, bytes: Bytes) {
        // A receiver that is dropped aborts this task.
        let _ = self.sender.send(Bytes::from_owner(CountedPart { bytes, _permit: self.permit })).await;
    }
}

struct CountedPart {
    bytes: Bytes,
    _permit: OwnedSemaphorePermit,
}

impl AsRef<[u8]> for CountedPart {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}
