//! Recording a job: the [`Run`] handle for Rust programs, and the wrapper round any other command.

#[cfg(unix)]
mod outcome;
#[cfg(unix)]
mod output;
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
mod wrapper;

pub use run::Run;
#[cfg(unix)]
pub(crate) use {
    recorder::Recording,
    wrapper::{Job, wrap},
};

/// How often a run shows that it is alive.
pub(crate) const HEARTBEAT: std::time::Duration = std::time::Duration::from_secs(300);
