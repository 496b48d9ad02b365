//! Gets a job's events to its store, by way of the spool, without holding the job up.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use runlog_core::clock::Clock;
use runlog_core::error::{Error, Result};
use runlog_core::event::Event;
use runlog_core::task::{blocking, lock};
use runlog_runs::{Admission, ResourceKey};
use tokio::runtime::Handle;
use tokio::sync::{Notify, watch};
use tokio_util::task::AbortOnDropHandle;

use super::masks::Masks;
use super::spool::Spool;
use super::target::Target;
use super::wait_budget::WaitBudget;

/// The minimum time between two writes to the spool. A crash loses at most this much of the job's events.
const SPOOL_EVERY: Duration = Duration::from_millis(100);
/// How long a commit waits for more events, so that a short job's start and outcome share one.
const LINGER: Duration = Duration::from_millis(250);
/// The minimum time between background commits, so that a job that logs a lot makes few files.
const COMMIT_EVERY: Duration = Duration::from_secs(5);
const RETRY_AFTER: Duration = Duration::from_secs(15);

/// The answer to whether a job may start.
#[derive(Debug, Clone)]
pub struct Admitted {
    admission: Admission,
    /// Why the job may not start, or a warning if the job may start.
    pub notice: Option<String>,
}

impl Admitted {
    pub(super) const FREE: Self = Self { admission: Admission::Free, notice: None };

    /// Whether the job may start.
    pub fn lets_run(&self) -> bool {
        self.admission.lets_run()
    }

    pub(super) fn is_trial(&self) -> bool {
        self.admission == Admission::Trial
    }
}

/// Spools events and commits them in the background. Dropping a recorder only starts a last commit, so flush first.
pub(crate) struct Recorder {
    shared: Arc<Shared>,
    masks: Masks,
    runtime: Handle,
    _tasks: [AbortOnDropHandle<()>; 2],
}

struct Shared {
    target: Arc<dyn Target>,
    clock: Clock,
    spool: Spool,
    wait_budget: WaitBudget,
    /// JSON Lines that are not yet in the spool.
    pending: Mutex<Vec<u8>>,
    /// Held while lines are being moved from `pending` to the spool.
    spooling: Mutex<()>,
    arrived: Notify,
    spooled: Notify,
    /// How many flushes have been asked for.
    flushes: watch::Sender<u64>,
    last_attempt: watch::Sender<Attempt>,
}

struct Attempt {
    /// How many flushes had been asked for when the attempt began.
    flushes: u64,
    sent: Result<()>,
}

impl Recorder {
    /// Starts on the current Tokio runtime.
    pub(crate) fn start(target: Arc<dyn Target>, clock: Clock, masks: Masks) -> Arc<Self> {
        let shared = Arc::new(Shared {
            spool: Spool::of(&*target),
            target,
            clock,
            wait_budget: WaitBudget::default(),
            pending: Mutex::default(),
            spooling: Mutex::default(),
            arrived: Notify::new(),
            spooled: Notify::new(),
            flushes: watch::Sender::new(0),
            last_attempt: watch::Sender::new(Attempt { flushes: 0, sent: Ok(()) }),
        });
        let (spooler, sender) =
            (shared.clone().spool_forever(), shared.clone().send_forever(shared.flushes.subscribe()));
        let tasks = [tokio::spawn(spooler), tokio::spawn(sender)].map(AbortOnDropHandle::new);
        Arc::new(Self { shared, masks, runtime: Handle::current(), _tasks: tasks })
    }

    pub(crate) fn clock(&self) -> &Clock {
        &self.shared.clock
    }

    pub(crate) fn masks(&self) -> &Masks {
        &self.masks
    }

    /// Asks whether a job may start. If the store fails or does not answer in time, the job may start.
    pub(crate) async fn admit(&self, key: &ResourceKey) -> Admitted {
        let Some(resource) = &key.resource() else { return Admitted::FREE };
        let Shared { target, clock, wait_budget, .. } = &*self.shared;
        match wait_budget.wait(&**target, clock, target.admit(key)).await {
            Ok(admission) => Admitted { admission, notice: admission.notice(resource) },
            Err(error) => {
                let notice = format!("running the job without knowing if it is paused: {}", error.message());
                Admitted { notice: Some(notice), ..Admitted::FREE }
            }
        }
    }

    /// Queues an event for the spool. The event must have an id, so that a retry cannot store it twice.
    pub(super) fn record(&self, event: &Event) {
        self.record_with(|lines| event.write_line(lines));
    }

    /// Queues events for the spool. `write` must add whole JSON Lines, of events that have ids.
    pub(crate) fn record_with(&self, write: impl FnOnce(&mut Vec<u8>)) {
        let mut pending = lock(&self.shared.pending);
        if pending.is_empty() {
            self.shared.arrived.notify_one();
        }
        write(&mut pending);
    }

    /// Blocks until all that was recorded is in the spool.
    pub(super) fn spool_now(&self) {
        self.shared.spool_now();
    }

    /// Whether all that was recorded has been stored.
    pub(crate) fn is_idle(&self) -> bool {
        let Shared { spooling, pending, spool, .. } = &*self.shared;
        spooling.try_lock().is_ok_and(|_none_on_their_way| lock(pending).is_empty() && spool.is_sent())
    }

    /// Every recorded event is in the store when this returns `Ok`. An error says whether the rest are spooled or lost.
    pub(crate) async fn flush(&self) -> Result<()> {
        let Shared { target, clock, spool, wait_budget, flushes, last_attempt, .. } = &*self.shared;
        self.shared.spool_pending().await;
        if !spool.is_sent() {
            let mut ours = 0;
            flushes.send_modify(|count| {
                *count += 1;
                ours = *count;
            });
            let attempt = async {
                let mut attempts = last_attempt.subscribe();
                let attempt = attempts.wait_for(|attempt| attempt.flushes >= ours).await;
                attempt.expect("we hold the sender").sent.clone()
            };
            let sent = wait_budget.wait(&**target, clock, attempt).await;
            sent.map_err(|error| Error::unavailable(format!("{}; {}", error.message(), spool.describe_unsent())))?;
        }
        spool.take_loss()
    }
}

impl Drop for Recorder {
    fn drop(&mut self) {
        if !self.is_idle() {
            self.spool_now();
            let shared = self.shared.clone();
            self.runtime.spawn(async move { shared.spool.send(&*shared.target, &shared.clock).await });
        }
    }
}

impl Shared {
    /// Moves what is pending to the spool.
    fn spool_now(&self) {
        let _spooling = lock(&self.spooling);
        let lines = std::mem::take(&mut *lock(&self.pending));
        if !lines.is_empty() {
            self.spool.keep(&lines);
            self.spooled.notify_one();
        }
    }

    fn spool_pending(self: &Arc<Self>) -> impl Future<Output = ()> {
        let shared = self.clone();
        blocking(move || shared.spool_now())
    }

    async fn spool_forever(self: Arc<Self>) {
        loop {
            self.arrived.notified().await;
            self.spool_pending().await;
            self.clock.timer(SPOOL_EVERY).await;
        }
    }

    async fn send_forever(self: Arc<Self>, mut flushes: watch::Receiver<u64>) {
        let mut rest = self.clock.timer(Duration::ZERO);
        loop {
            let due = async {
                self.spooled.notified().await;
                tokio::join!(rest, self.clock.timer(LINGER));
            };
            tokio::select! { () = due => {}, _ = flushes.changed() => {} }
            let flushes = *flushes.borrow_and_update();
            let sent = self.spool.send(&*self.target, &self.clock).await;
            self.wait_budget.observe(&sent);
            rest = self.clock.timer(if sent.is_ok() { COMMIT_EVERY } else { RETRY_AFTER });
            if sent.is_err() {
                self.spooled.notify_one();
            }
            self.last_attempt.send_replace(Attempt { flushes, sent });
        }
    }
}
