//! Recording a job. One [`Recorder`] serves Rust's [`Writer`], Python's client and the wrapper round any other command.
//!
//! | Files | Job |
//! |---|---|
//! | `run`, `masks` | A run's events: its parent, heartbeats and outcome, without secrets |
//! | `recorder`, `spool`, `patience`, `target` | Getting them to the store, without holding the job up |
//! | `writer` | The way in for a Rust program |
//! | `wrapper`, `process`, `signals`, `output`, `outcome` | `runlog run` |

mod masks;
#[cfg(unix)]
mod outcome;
#[cfg(unix)]
mod output;
mod patience;
#[cfg(unix)]
mod process;
mod recorder;
mod run;
#[cfg(unix)]
mod signals;
mod spool;
mod target;
#[cfg(unix)]
mod wrapper;
mod writer;

pub(crate) use masks::Masks;
pub use recorder::Admitted;
pub(crate) use recorder::Recorder;
pub(crate) use run::{RecordedRun, enclosing_run};
pub(crate) use target::{StoreTarget, Target};
#[cfg(unix)]
pub(crate) use wrapper::{Job, wrap};
pub use writer::{Run, Writer};
