//! The processes that run a server's queries. Each is kept for the next query, with what it has read of the store.

use std::io;
use std::sync::Mutex;
use std::time::Duration;

use bytes::{BufMut, BytesMut};
use runlog_core::error::{Error, ErrorKind, Result};
use runlog_core::task::lock;
use runlog_sql::Query;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::UnixStream;
use tokio::net::unix::{ReadHalf, WriteHalf};

use super::Launch;
use super::job::{Job, Outlet};
use super::ledger::Ledger;
use super::process::{Process, out_of_memory};
use super::wire::{self, ChildRequest, Failure, Report};
use crate::serve::viewer::Viewer;

/// A core can fill some tens of megabytes in this time.
const MEASURE_EVERY: Duration = Duration::from_millis(10);
/// Listing a folder takes longer than reading a number, and a disk fills more slowly.
const MEASURES_PER_LISTING: u64 = 5;
/// A process is not kept with more than one of so many parts of the memory, since that would count against its next query.
const IDLE_PARTS: u64 = 8;

pub(super) struct Processes {
    launch: Launch,
    counted_bytes: u64,
    state: Mutex<State>,
}

struct State {
    /// The last one was used last, and so knows most of the store.
    idle: Vec<Idle>,
    queries_started: u64,
    memory: Ledger,
    spill: Ledger,
}

struct Idle {
    process: Process,
    socket: UnixStream,
    memory: u64,
}

/// A query's place in the ledgers, until this is dropped.
struct Account<'a> {
    state: &'a Mutex<State>,
    query: u64,
}

impl Drop for Account<'_> {
    fn drop(&mut self) {
        let mut state = lock(self.state);
        state.memory.remove(self.query);
        state.spill.remove(self.query);
    }
}

impl Processes {
    /// Starts the first process, so that the first query does not wait for one.
    pub(super) fn start(launch: Launch, settings: &Query) -> io::Result<Self> {
        let (process, socket) = Process::start(&launch)?;
        let state = State {
            idle: vec![Idle { process, socket, memory: 0 }],
            queries_started: 0,
            memory: Ledger::new(settings.resident_bytes()),
            spill: Ledger::new(settings.spill_bytes()),
        };
        Ok(Self { launch, counted_bytes: settings.counted_bytes(), state: Mutex::new(state) })
    }

    /// Has a process answer the job. Dropping this before it completes kills that process.
    pub(super) async fn answer(&self, job: &Job, outlet: &Outlet) -> Result<()> {
        // Declared before the process, so that its memory counts until it has been freed.
        let account = self.open_account(&job.viewer);
        let (mut process, mut socket) = self.hand_over(job).await?;
        let (mut input, mut output) = socket.split();
        let ending = tokio::select! {
            biased;
            exceeded = self.watch(&process, account.query, &job.viewer, &mut output) => return Err(exceeded),
            ending = relay(&mut input, outlet) => ending,
        };
        let (failure, is_idle) = ending.map_err(|_| process.cause_of_death())?;
        let memory = process.memory();
        if is_idle && memory <= lock(&self.state).memory.limit() / IDLE_PARTS {
            lock(&self.state).idle.push(Idle { process, socket, memory });
        }
        failure.map_or(Ok(()), |failure| Err(failure.into()))
    }

    fn open_account(&self, viewer: &Viewer) -> Account<'_> {
        let mut state = lock(&self.state);
        state.queries_started += 1;
        let query = state.queries_started;
        state.memory.record(query, viewer, 0);
        Account { state: &self.state, query }
    }

    /// A process that has started on the job. An idle one may have been killed, and is then passed over.
    async fn hand_over(&self, job: &Job) -> Result<(Process, UnixStream)> {
        let order = wire::encode(&ChildRequest::Answer(job));
        loop {
            let Some(mut idle) = lock(&self.state).idle.pop() else { break };
            if give_order(&mut idle.socket, &order).await.is_ok() {
                return Ok((idle.process, idle.socket));
            }
        }
        let (mut process, mut socket) = Process::start(&self.launch)
            .map_err(|error| Error::unavailable(format!("a process for the query cannot be started: {error}")))?;
        give_order(&mut socket, &order).await.map_err(|_| process.cause_of_death())?;
        Ok((process, socket))
    }

    /// Measures the process again and again, and completes when its query must end.
    async fn watch(&self, process: &Process, query: u64, viewer: &Viewer, output: &mut WriteHalf<'_>) -> Error {
        let (mut measures, mut ceiling) = (0u64, self.counted_bytes / viewer.parts as u64);
        loop {
            // Not the log's clock: memory grows in real time.
            tokio::time::sleep(MEASURE_EVERY).await;
            measures += 1;
            let spilled = measures.is_multiple_of(MEASURES_PER_LISTING).then(|| process.spilled());
            let part = match self.account_for(query, viewer, process.memory(), spilled) {
                Ok(part) => part,
                Err(exceeded) => return exceeded,
            };
            if std::mem::replace(&mut ceiling, part) != part {
                // A message this short is written whole or not at all. If the process has died, `relay` says so.
                let _ = output.write_all(&wire::encode(&ChildRequest::<()>::SpillPast(part as usize))).await;
            }
        }
    }

    /// Records what a query is using. Returns the counted memory that it should now keep within, unless it must end.
    fn account_for(&self, query: u64, viewer: &Viewer, memory: u64, spilled: Option<u64>) -> Result<u64> {
        let mut state = lock(&self.state);
        state.memory.record(query, viewer, memory);
        if let Some(spilled) = spilled {
            state.spill.record(query, viewer, spilled);
        }
        if state.memory.must_end(query) {
            return Err(out_of_memory());
        }
        if state.spill.must_end(query) {
            return Err(Error::new(ErrorKind::TooLarge, "the query would spill more than its share of the disk")
                .with_hint("run fewer large queries at once, or raise query.spill in the settings")
                .with_state("53100"));
        }
        let part = state.memory.even_part(query, viewer, self.counted_bytes);
        let idle_memory: u64 = state.idle.iter().map(|idle| idle.memory).sum();
        if state.memory.total() + idle_memory > state.memory.limit() {
            let idle = std::mem::take(&mut state.idle);
            // Ending them takes a while.
            drop(state);
            drop(idle);
        }
        Ok(part)
    }
}

/// Completes when the process has read the order.
async fn give_order(socket: &mut UnixStream, order: &[u8]) -> io::Result<()> {
    socket.write_all(order).await?;
    wire::read_report(socket).await.map(|_started| ())
}

/// Passes the parts of an answer on. Returns how it ended, and whether the process can be given another query.
async fn relay(input: &mut ReadHalf<'_>, outlet: &Outlet) -> io::Result<(Option<Failure>, bool)> {
    loop {
        let length = match wire::read_report(input).await? {
            Report::Started => continue,
            Report::Part(length) => length,
            Report::End { failure, is_idle } => return Ok((failure, is_idle)),
        };
        let room = outlet.reserve(length).await;
        let mut part = BytesMut::with_capacity(length).limit(length);
        while part.has_remaining_mut() {
            if input.read_buf(&mut part).await? == 0 {
                return Err(io::ErrorKind::UnexpectedEof.into());
            }
        }
        room.send(part.into_inner().freeze()).await;
    }
}
