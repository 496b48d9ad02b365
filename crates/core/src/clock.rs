//! The clock behind every timestamp and timer, which tests can replace.

use std::pin::Pin;
use std::time::{Duration, Instant};

use chrono::{DateTime, Utc};
use tokio::sync::watch;

use crate::time::Timestamp;

/// The time source of a `Log`. The default is the system clock.
///
/// A manual clock lets a test move time instead of sleeping. Clones share the time.
///
/// ```
/// use std::time::Duration;
///
/// # use runlog_core::clock::Clock;
/// let clock = Clock::manual("2026-03-01T00:00:00Z".parse()?);
/// clock.advance(Duration::from_secs(90));
/// assert_eq!(clock.now().to_rfc3339(), "2026-03-01T00:01:30+00:00");
/// # Ok::<(), chrono::ParseError>(())
/// ```
#[derive(Debug, Clone, Default)]
#[warn(missing_docs)]
pub struct Clock {
    manual: Option<watch::Sender<Timestamp>>,
}

/// A future that completes at its deadline.
pub(crate) type Timer = Pin<Box<dyn Future<Output = ()> + Send + Sync>>;

#[warn(missing_docs)]
impl Clock {
    /// A clock that stands at `start` until it is advanced. A wait before a retry advances it, and takes no real time.
    pub fn manual(start: DateTime<Utc>) -> Self {
        Self { manual: Some(watch::Sender::new(start.into())) }
    }

    /// Moves a manual clock forward, which fires the timers that are then due. The system's clock ignores this.
    pub fn advance(&self, duration: Duration) {
        if let Some(manual) = &self.manual {
            manual.send_modify(|now| *now = *now + duration);
        }
    }

    /// The time now.
    pub fn now(&self) -> DateTime<Utc> {
        self.timestamp().to_datetime()
    }

    #[doc(hidden)]
    pub fn timestamp(&self) -> Timestamp {
        match &self.manual {
            Some(manual) => *manual.borrow(),
            None => Utc::now().into(),
        }
    }

    /// Starts a timer. The time counts from this call, not from when the timer is first awaited.
    #[doc(hidden)]
    pub fn timer(&self, duration: Duration) -> Timer {
        let Some(manual) = self.manual.clone() else { return Box::pin(tokio::time::sleep(duration)) };
        let due = self.timestamp() + duration;
        Box::pin(async move {
            // This cannot fail while we hold a sender.
            let _ = manual.subscribe().wait_for(|now| *now >= due).await;
        })
    }

    #[doc(hidden)]
    pub fn stopwatch(&self) -> Stopwatch {
        Stopwatch { clock: self.clone(), started_at: self.timestamp(), started: Instant::now() }
    }

    /// Waits before trying something again.
    #[doc(hidden)]
    pub async fn back_off(&self, duration: Duration) {
        if self.manual.is_some() {
            self.advance(duration);
            tokio::task::yield_now().await;
        } else {
            tokio::time::sleep(duration).await;
        }
    }

    /// The result of `work`, or `None` if it takes longer than `limit`.
    #[doc(hidden)]
    pub async fn timeout<T>(&self, limit: Duration, work: impl Future<Output = T>) -> Option<T> {
        tokio::select! {
            biased;
            result = work => Some(result),
            () = self.timer(limit) => None,
        }
    }
}

/// Measures a duration, unaffected by someone setting the system's time.
#[derive(Debug, Clone)]
pub struct Stopwatch {
    clock: Clock,
    started_at: Timestamp,
    started: Instant,
}

impl Stopwatch {
    pub fn elapsed(&self) -> Duration {
        if self.clock.manual.is_some() { self.clock.timestamp().since(self.started_at) } else { self.started.elapsed() }
    }
}

/// Waits for a timer, or for ever if none is set.
pub async fn expiry(timer: &mut Option<Timer>) {
    match timer {
        Some(timer) => timer.await,
        None => std::future::pending().await,
    }
}
