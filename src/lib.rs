//! The operational history of data pipelines, kept as Parquet in your own object storage and queried with SQL.
//!
//! ```
//! use runlog::{Event, Log, Resource};
//!
//! # #[tokio::main] async fn main() -> runlog::Result<()> {
//! # let folder = tempfile::tempdir().unwrap();
//! # let location = folder.path().to_str().unwrap();
//! let log = Log::open(location).await?; // a folder, or s3://bucket/prefix
//!
//! let orders = Resource::new("sync", "orders");
//! log.append([
//!     Event::new("run.started").resource(&orders).run_id("42"),
//!     Event::new("run.failed").resource(&orders).run_id("42").error_message("timed out"),
//! ])
//! .await?;
//!
//! let failures = log.query("SELECT resource_id, error_message FROM audit_logs.runs WHERE status = 'failed'").await?;
//! assert_eq!(failures.batches().await?[0].num_rows(), 1);
//! # Ok(()) }
//! ```
//!
//! | To | Use |
//! |---|---|
//! | Append files, bytes or Arrow batches exactly once | [`Log::append_from`] |
//! | Log events one at a time without waiting for storage | [`Log::writer`], [`Writer::start_run`] |
//! | Bind values to `$1`, `$2` and so on | [`Log::query_with`] |
//! | Query as one tenant, or from your own DataFusion session | [`Log::scope`], [`Log::table_provider`] |
//! | Fetch history from Airflow, Dagster, Prefect, dbt Cloud or Fivetran | [`Log::pull`] |
//! | Keep account tables and count active rows | [`Log::import`], [`Log::record_usage`] |
//! | Notice trouble and tell someone | [`Log::monitor`], [`Log::deliver`], [`Log::why`] |
//! | Take an incident, or review the week | [`Log::acknowledge`], [`Log::report`] |
//! | Stop a pipeline whose inputs are not well | [`Log::check`] |
//! | Look after the store | [`Log::maintain`], [`Log::erase`], [`Log::verify`] |
//! | Configure it in code, or move time in a test | [`settings`], [`Log::with_clock`] |
//!
//! `docs/rust.md` has more examples, and lists the options.
//!
//! Commits, retries, requests and passes are reported through `tracing`, under the target `runlog`.

#![warn(missing_docs)]

mod answers;
mod catalog;
#[doc(hidden)]
pub mod cli;
#[cfg(unix)]
#[doc(hidden)]
pub mod client;
mod connect;
mod deliver;
mod demo;
mod doctor;
mod job;
mod log;
mod maintain;
mod monitor;
mod own_tables;
mod pull;
mod report;
mod retry;
#[cfg(feature = "serve")]
mod serve;
pub mod settings;

pub use deliver::{DeliverOptions, Delivered};
pub use job::{Run, Writer};
pub use log::{Log, Scope};
pub use maintain::{EraseOptions, Erased, MaintainOptions, Maintained, Verified};
pub use pull::{PullOptions, Pulled};
pub use report::{Report, ReportOptions};
pub use runlog_core::account::{AccountTable, Imported, Usage};
pub use runlog_core::append::{AppendOptions, Appended, FollowOptions, Input, Outcome, WriterOptions};
pub use runlog_core::clock::Clock;
pub use runlog_core::error::{Error, ErrorKind, Result};
pub use runlog_core::event::{Event, Resource, Severity, Status};
pub use runlog_core::ingest::{Mapping, OnError, Source};
pub use runlog_core::time::DateOrder;
pub use runlog_runs::{CheckOptions, Checked, Control, Explanation, Monitored, Problem};
pub use runlog_sql::{Format, Parameter, Rows};
#[cfg(feature = "serve")]
pub use serve::Server;
pub use settings::Settings;
pub use {arrow, chrono, datafusion, object_store};

#[cfg(doctest)]
#[doc = include_str!("../docs/rust.md")]
struct RustGuide;
