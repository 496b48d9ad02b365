//! How much of the server one caller can hold, so that there is always some left for the others.

use std::sync::Arc;

use runlog_core::error::{Error, ErrorKind, Result};
use runlog_core::task::threads;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::connections::Capacity;
use crate::settings::SettingsBuilder;

/// For all the bodies whose signatures have yet to be checked.
const UNVERIFIED_BYTES: usize = 8 << 20;
const LEAST_OWN_BYTES: usize = 1 << 20;
const KEPT_BYTES: usize = 128 << 20;

/// What all callers draw on.
pub(super) struct Pools {
    bytes: Arc<Semaphore>,
    parsers: Arc<Semaphore>,
    long_statements: Arc<Semaphore>,
    queries: Arc<Semaphore>,
    capacity: Capacity,
    callers: usize,
}

#[derive(Debug)]
pub(super) struct Share {
    /// A permit for each byte of the requests being held: some that are this caller's alone, and the common ones.
    own_bytes: Arc<Semaphore>,
    common_bytes: Arc<Semaphore>,
    most_bytes: usize,
    pub kept: KeptBytes,
    pub parsers: Turns,
    /// For splitting a long message of SQL, whose tokens take a hundred times its size.
    pub long_statements: Turns,
    pub queries: Turns,
    pub requests: Arc<Semaphore>,
    pub postgres_connections: Arc<Semaphore>,
    /// Whether there are other callers to leave room for.
    pub has_rivals: bool,
}

fn permits(count: usize) -> Arc<Semaphore> {
    Arc::new(Semaphore::new(count))
}

impl Pools {
    pub(super) fn new(settings: &SettingsBuilder, capacity: Capacity) -> Self {
        Self {
            bytes: permits(
                (settings.memory.as_u64() / 3).max(settings.serve.max_body.as_u64()).min(u32::MAX.into()) as usize
            ),
            parsers: permits(threads()),
            long_statements: permits(1),
            queries: permits(settings.serve.max_queries),
            capacity,
            callers: settings.token.len(),
        }
    }

    pub(super) fn share(&self) -> Share {
        let has_rivals = self.callers > 1;
        let part = |whole: usize| if has_rivals { whole.div_ceil(2) } else { whole };
        let common = self.bytes.available_permits();
        let own = if has_rivals { (common / self.callers).max(LEAST_OWN_BYTES) } else { 0 };
        Share {
            own_bytes: permits(own),
            common_bytes: self.bytes.clone(),
            most_bytes: common,
            kept: KeptBytes { free: permits(KEPT_BYTES) },
            long_statements: Turns { own: permits(1), common: self.long_statements.clone() },
            // Parsing is brief, so it is enough that a caller cannot fill the queue.
            parsers: Turns { own: permits(threads()), common: self.parsers.clone() },
            queries: Turns { own: permits(part(self.queries.available_permits())), common: self.queries.clone() },
            requests: permits(if has_rivals { part(self.capacity.http) } else { Semaphore::MAX_PERMITS }),
            postgres_connections: permits(part(self.capacity.postgres - 1)),
            has_rivals,
        }
    }

    /// For whoever sends a signature in place of a token, until it has been checked.
    pub(super) fn unverified_share(&self) -> Share {
        Share {
            own_bytes: permits(0),
            common_bytes: permits(UNVERIFIED_BYTES),
            most_bytes: UNVERIFIED_BYTES,
            requests: permits(self.capacity.http / 8),
            ..self.share()
        }
    }
}

/// Something that is waited for in order of arrival, first among a caller's own requests and then among everyone's.
#[derive(Debug, Clone)]
pub(super) struct Turns {
    own: Arc<Semaphore>,
    common: Arc<Semaphore>,
}

impl Turns {
    /// The turn lasts until the result is dropped.
    pub(super) async fn take(self) -> impl Send {
        (self.own.acquire_owned().await, self.common.acquire_owned().await)
    }
}

/// The memory for what a caller's queries leave with the server: results that its clients have yet to take, and their
/// prepared statements and parameters. Bytes are held until their permit is dropped.
#[derive(Debug, Clone)]
pub(super) struct KeptBytes {
    free: Arc<Semaphore>,
}

impl KeptBytes {
    /// Waits until the caller's clients have taken enough. No part counts for all, since its own statement holds some.
    pub(super) async fn reserve(&self, bytes: usize) -> OwnedSemaphorePermit {
        self.free.clone().acquire_many_owned(bytes.min(KEPT_BYTES / 2) as u32).await.expect("it is never closed")
    }

    pub(super) fn try_reserve(&self, bytes: usize) -> Result<OwnedSemaphorePermit> {
        self.free.clone().try_acquire_many_owned(bytes.min(KEPT_BYTES) as u32).map_err(|_| {
            Error::new(
                ErrorKind::TooLarge,
                "this user's statements, parameters and unread results take too much memory",
            )
            .with_hint("close some cursors or prepared statements")
        })
    }
}

/// Memory that is held for one request.
#[derive(Default)]
pub(super) struct Held {
    own: Option<OwnedSemaphorePermit>,
    common: Option<OwnedSemaphorePermit>,
    bytes: usize,
}

impl Held {
    /// Holds this many bytes in all, or as many as anyone can. False if they are not free.
    pub(super) fn grow_to(&mut self, share: &Share, bytes: usize) -> bool {
        let more = bytes.min(share.most_bytes).saturating_sub(self.bytes);
        for (held, pool) in [(&mut self.own, &share.own_bytes), (&mut self.common, &share.common_bytes)] {
            if let Ok(permit) = pool.clone().try_acquire_many_owned(more as u32) {
                match held {
                    Some(held) => held.merge(permit),
                    None => *held = Some(permit),
                }
                self.bytes += more;
                return true;
            }
        }
        false
    }
}
