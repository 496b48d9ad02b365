//! The threads and clients of this process. A fork leaves the threads behind, so the child starts its own.

use std::sync::mpsc::{RecvTimeoutError, sync_channel};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use pyo3::exceptions::PyRuntimeError;
use pyo3::prelude::*;
use runlog::client::{Client, Options};
use tokio::runtime::Runtime;
use tokio::task::{AbortHandle, JoinSet};

use crate::gate::Gate;

const CHECK_SIGNALS_EVERY: Duration = Duration::from_millis(50);
/// Recording gives up on a store long before this. It is for threads of ours that are stuck.
pub(crate) const LONGEST_RECORDING: Duration = Duration::from_secs(20);

/// Locked only under the GIL, as a fork is made, so no child finds it locked.
static CURRENT: Mutex<Option<&'static Process>> = Mutex::new(None);

pub(crate) struct Process {
    id: u32,
    pub runtime: Runtime,
    pub gate: Arc<Gate>,
    clients: Mutex<Vec<Arc<Client>>>,
}

pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

struct AbortOnDrop(AbortHandle);

impl Drop for AbortOnDrop {
    fn drop(&mut self) {
        self.0.abort();
    }
}

impl Process {
    pub(crate) fn if_started() -> Option<&'static Self> {
        lock(&CURRENT).filter(|process| process.is_this_one())
    }

    pub(crate) fn current() -> PyResult<&'static Self> {
        if let Some(process) = Self::if_started() {
            return Ok(process);
        }
        let (gate, mut runtime) = (Arc::<Gate>::default(), runlog::client::runtime());
        gate.guard(&mut runtime);
        let process = Self { id: std::process::id(), runtime: runtime.build()?, gate, clients: Mutex::default() };
        Ok(lock(&CURRENT).insert(Box::leak(Box::new(process))))
    }

    pub(crate) fn is_this_one(&self) -> bool {
        self.id == std::process::id()
    }

    /// The client is kept until all that it has recorded is stored, even if Python lets go of it.
    pub(crate) fn open(&self, options: Options) -> Arc<Client> {
        let _within = self.runtime.enter();
        let mut clients = lock(&self.clients);
        clients.retain(|client| Arc::strong_count(client) > 1 || !client.is_idle());
        clients.push_mut(Arc::new(Client::start(options))).clone()
    }

    /// Cancels the runs that are still going, and stores all that was recorded. Returns what to warn of.
    pub(crate) async fn finish(&self, reason: &str) -> Vec<String> {
        let mut flushes = JoinSet::new();
        for client in lock(&self.clients).clone() {
            client.cancel_runs(reason);
            flushes.spawn(async move { client.flush().await });
        }
        flushes.join_all().await.into_iter().filter_map(|flushed| Some(flushed.err()?.message().to_owned())).collect()
    }

    /// Waits without the GIL. If a signal's handler raises, as Ctrl-C's does, the work is dropped.
    pub(crate) fn wait<T: Send + 'static>(
        &self,
        py: Python<'_>,
        limit: Duration,
        work: impl Future<Output = T> + Send + 'static,
    ) -> PyResult<T> {
        let ((sender, mut receiver), started) = (sync_channel(1), Instant::now());
        let _task = AbortOnDrop(self.runtime.spawn(async move { drop(sender.send(work.await)) }).abort_handle());
        loop {
            let receiver = &mut receiver;
            match py.detach(move || receiver.recv_timeout(CHECK_SIGNALS_EVERY)) {
                Ok(value) => return Ok(value),
                Err(RecvTimeoutError::Timeout) if started.elapsed() > limit => {
                    return Err(PyRuntimeError::new_err("runlog's threads do not answer"));
                }
                Err(RecvTimeoutError::Timeout) => py.check_signals()?,
                Err(RecvTimeoutError::Disconnected) => {
                    return Err(PyRuntimeError::new_err("runlog crashed, and has said why on standard error"));
                }
            }
        }
    }
}

/// Something that only the process that made it may use or drop: in a child, its locks may be held by no one.
pub(crate) struct Owned<T> {
    owner: &'static Process,
    value: Option<T>,
}

impl<T> Owned<T> {
    pub(crate) fn new(owner: &'static Process, value: T) -> Self {
        Self { owner, value: Some(value) }
    }

    pub(crate) fn get(&self) -> Option<&T> {
        self.value.as_ref().filter(|_| self.owner.is_this_one())
    }

    /// For reading what never changes.
    pub(crate) fn even_in_child(&self) -> &T {
        self.value.as_ref().expect("it is taken only on drop")
    }
}

impl<T> Drop for Owned<T> {
    fn drop(&mut self) {
        if !self.owner.is_this_one() {
            std::mem::forget(self.value.take());
        }
    }
}
