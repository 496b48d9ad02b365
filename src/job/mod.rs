//! Recording a job: the [`Run`] handle for Rust programs, and the wrapper round any other command.

#[cfg(unix)]
mod outcome;
#[cfg(unix)]
mod output;
#[cfg(unix)]
mod patience;
#[cfg(unix)]
mod process;
#[cfg(unix)]
mod recorder;
mod run;
#[cfg(unix)]
mod signals;
#[cfg(unix)]
mod spool;
#[cfg(unix)]
mod target;
#[cfg(unix)]
mod wrapper;

use std::time::Duration;

pub use run::Run;
#[cfg(unix)]
pub(crate) use {
    recorder::Recorder,
    run::RunEvents,
    target::Target,
    wrapper::{Job, wrap},
};

/// How often a run shows that it is alive.
pub(crate) const HEARTBEAT: Duration = Duration::from_secs(300);
pub(crate) const SHORTEST_HEARTBEAT: Duration = Duration::from_millis(100);

/// The id of the `runlog run` around this process, if there is one.
pub(crate) fn enclosing_run() -> Option<String> {
    std::env::var("RUNLOG_RUN_ID").ok().filter(|id| !id.is_empty())
}
