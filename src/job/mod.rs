//! Recording a job: the [`Run`] handle for Rust programs, and the wrapper round any other command.

#[cfg(unix)]
mod process;
mod run;
#[cfg(unix)]
mod spool;
#[cfg(unix)]
mod wrapper;

pub use run::Run;
#[cfg(unix)]
pub(crate) use wrapper::{Job, Recording, wrap};

/// How often a run shows that it is alive.
pub(crate) const HEARTBEAT: std::time::Duration = std::time::Duration::from_secs(300);
