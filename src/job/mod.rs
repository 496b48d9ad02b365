//! Recording a job. One [`Recorder`] serves Rust's [`Writer`], Python's client and `runlog run`.
//!
//! | Files | Job |
//! |---|---|
//! | `run`, `context`, `masks` | A run's events: its parent, heartbeats and outcome, without secrets |
//! | `recorder`, `spool`, `wait_budget`, `target` | Getting those events to the store without delaying the job |
//! | `writer` | The API for a Rust program |
//! | `wrapper`, `process`, `signals`, `output`, `outcome` | `runlog run` |
//! | `dbt_command`, `dbt_project`, `dbt_artifacts` | `runlog run --dbt` |

mod context;
#[cfg(unix)]
mod dbt_artifacts;
#[cfg(unix)]
mod dbt_command;
#[cfg(unix)]
mod dbt_project;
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

pub use context::period_start;
pub(crate) use context::{ENVIRONMENT_VARIABLE, PERIOD_START_VARIABLE, enclosing_period, enclosing_run, non_blank};
#[cfg(unix)]
pub(crate) use dbt_command::DbtCommand;
#[cfg(unix)]
pub(crate) use dbt_project::{DbtProject, dbt_target};
pub(crate) use masks::Masks;
pub use recorder::Admitted;
pub(crate) use recorder::Recorder;
pub(crate) use run::RecordedRun;
pub(crate) use target::{StoreTarget, Target, has_descriptions};
#[cfg(unix)]
pub(crate) use wrapper::{Job, wrap};
pub use writer::{Run, Writer};
