//! Keeps a port's connections within the process's file descriptors, and keeps silent ones from filling it.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use runlog_core::task::lock;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;
use tokio::time::{Instant, sleep, sleep_until};
use tokio_util::sync::CancellationToken;

/// How long a new connection has to send a request's head, or to log in.
const FIRST_REQUEST_WAIT: Duration = Duration::from_secs(10);
/// A connection is not closed to make room until it has had this long to speak.
const GRACE: Duration = Duration::from_millis(250);
const CHECK_EVERY: Duration = Duration::from_millis(20);

/// How many connections each port may have.
#[derive(Debug, Clone, Copy)]
pub(super) struct Capacity {
    pub http: usize,
    pub postgres: usize,
}

impl Capacity {
    /// Leaves over a third of the descriptors for the store. A PostgreSQL connection takes two.
    pub(super) fn of_process() -> Self {
        #[cfg(unix)]
        let limit =
            nix::sys::resource::getrlimit(nix::sys::resource::Resource::RLIMIT_NOFILE).map_or(1024, |(soft, _)| soft);
        #[cfg(not(unix))]
        let limit = u64::MAX;
        Self { http: (limit / 8 * 3).clamp(8, 4096) as usize, postgres: (limit / 8).clamp(4, 256) as usize }
    }
}

#[derive(Clone, Copy)]
struct Activity {
    /// Requests being answered.
    busy: usize,
    idle_since: Instant,
    idle_until: Instant,
}

struct Entry {
    activity: watch::Sender<Activity>,
    evicted: CancellationToken,
}

type Open = Mutex<HashMap<u64, Arc<Entry>>>;

pub(super) struct Listener {
    listener: TcpListener,
    capacity: usize,
    open: Arc<Open>,
    accepted: u64,
}

/// A connection's place. Dropping it frees that.
pub(super) struct Slot {
    id: u64,
    entry: Arc<Entry>,
    open: Arc<Open>,
}

/// While this is held, the connection is not closed for being idle.
pub(super) struct Busy {
    entry: Arc<Entry>,
    then_idle: Duration,
}

impl Listener {
    pub(super) fn new(listener: std::net::TcpListener, capacity: usize) -> std::io::Result<Self> {
        Ok(Self { listener: TcpListener::from_std(listener)?, capacity, open: Arc::default(), accepted: 0 })
    }

    /// When the port is full, the connection that has been idle longest makes room. If none is idle, this waits.
    pub(super) async fn accept(&mut self) -> (TcpStream, Slot) {
        let socket = loop {
            match self.listener.accept().await {
                Ok((socket, _)) => break socket,
                // Out of file descriptors, most likely.
                Err(_) => sleep(CHECK_EVERY).await,
            }
        };
        while !self.make_room() {
            sleep(CHECK_EVERY).await;
        }
        let now = Instant::now();
        let activity = watch::Sender::new(Activity { busy: 0, idle_since: now, idle_until: now + FIRST_REQUEST_WAIT });
        let entry = Arc::new(Entry { activity, evicted: CancellationToken::new() });
        self.accepted += 1;
        lock(&self.open).insert(self.accepted, entry.clone());
        (socket, Slot { id: self.accepted, entry, open: self.open.clone() })
    }

    fn make_room(&self) -> bool {
        let mut open = lock(&self.open);
        if open.len() < self.capacity {
            return true;
        }
        let activities = open.iter().map(|(id, entry)| (*id, *entry.activity.borrow()));
        let idle = activities.filter(|(_, activity)| activity.busy == 0 && activity.idle_since.elapsed() > GRACE);
        let Some((id, _)) = idle.min_by_key(|(_, activity)| activity.idle_since) else { return false };
        open.remove(&id).inspect(|entry| entry.evicted.cancel()).is_some()
    }
}

impl Slot {
    /// `then_idle` is how long the connection may be idle afterwards.
    pub(super) fn busy(&self, then_idle: Duration) -> Busy {
        self.entry.activity.send_modify(|activity| activity.busy += 1);
        Busy { entry: self.entry.clone(), then_idle }
    }

    /// Completes when the connection is to be closed.
    pub(super) async fn expired(&self) {
        let mut changes = self.entry.activity.subscribe();
        loop {
            let activity = *changes.borrow_and_update();
            tokio::select! {
                biased;
                _ = changes.changed() => {}
                () = self.entry.evicted.cancelled() => return,
                () = sleep_until(activity.idle_until), if activity.busy == 0 => return,
            }
        }
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        lock(&self.open).remove(&self.id);
    }
}

impl Drop for Busy {
    fn drop(&mut self) {
        self.entry.activity.send_modify(|activity| {
            let now = Instant::now();
            *activity = Activity { busy: activity.busy - 1, idle_since: now, idle_until: now + self.then_idle };
        });
    }
}
