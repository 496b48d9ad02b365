//! Recording a job. One [`Recorder`] serves Rust's [`Writer`], Python's client and `runlog run`.
//!
//! | Files | Job |
//! |---|---|
//! | `run`, `masks` | A run's events: its parent, heartbeats and outcome, without secrets |
//! | `recorder`, `spool`, `wait_budget`, `target` | Getting those events to the store without delaying the job |
//! | `writer` | The API for a Rust program |
//! | `wrapper`, `process`, `signals`, `output`, `outcome` | `runlog run` |

mod masks;
#[cfg(unix)]
mod outcome;
#[cfg(unix)]
mod output;
#[cfg(unix)]
mod process;
mod recorder;
mod run;
#[cfg(unix)]
mod signals;
mod spool;
mod target;
mod wait_budget;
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
