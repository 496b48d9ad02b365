//! Holds our threads still while the process forks.
//!
//! A thread that is stopped part way through setting up something global, ours or a library's, would leave the child
//! waiting for it for ever.

use std::cell::Cell;
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::time::Duration;

use tokio::runtime::Builder;

/// A long query does not hold up a fork for longer. By then it has set up what it needs.
const LONGEST_WAIT: Duration = Duration::from_secs(1);

thread_local! {
    static IS_BUSY: Cell<bool> = const { Cell::new(false) };
}

#[derive(Default)]
pub(crate) struct Gate {
    state: Mutex<State>,
    changed: Condvar,
}

#[derive(Default)]
struct State {
    busy_threads: usize,
    is_closed: bool,
}

impl Gate {
    /// The runtime's threads then pass the gate before they do any work.
    pub(crate) fn guard(self: &Arc<Self>, runtime: &mut Builder) {
        let hook = |is_busy| {
            let gate = self.clone();
            move || gate.set_busy(is_busy)
        };
        runtime.on_thread_start(hook(true)).on_thread_unpark(hook(true));
        runtime.on_thread_park(hook(false)).on_thread_stop(hook(false));
        // A thread for blocking work counts as busy for as long as it lives.
        runtime.thread_keep_alive(Duration::from_millis(2));
    }

    fn set_busy(&self, is_busy: bool) {
        if IS_BUSY.replace(is_busy) == is_busy {
            return;
        }
        let state = self.state.lock().unwrap_or_else(PoisonError::into_inner);
        let waited = self.changed.wait_while(state, |state| is_busy && state.is_closed);
        let mut state = waited.unwrap_or_else(PoisonError::into_inner);
        state.busy_threads = if is_busy { state.busy_threads + 1 } else { state.busy_threads - 1 };
        if state.is_closed {
            self.changed.notify_all();
        }
    }

    /// Closing waits until no thread is at work.
    pub(crate) fn set_closed(&self, is_closed: bool) {
        let mut state = self.state.lock().unwrap_or_else(PoisonError::into_inner);
        state.is_closed = is_closed;
        self.changed.notify_all();
        drop(self.changed.wait_timeout_while(state, LONGEST_WAIT, |state| state.is_closed && state.busy_threads > 0));
    }
}
