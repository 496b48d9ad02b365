//! What each tool's stored events mean. Only this module knows a tool by name.
//!
//! `runlog_core::ingest` decides which events are stored, and that cannot be redone. The meaning is given here, when
//! events are read, so a correction also reaches the events that are already stored.

mod airbyte;
mod airflow;
mod bobsled;
pub(crate) mod connections;
mod dbt;
mod fivetran;
mod openlineage;
pub(crate) mod read;
mod runlog;
mod spark;
mod tool;

pub(crate) use dbt::{described_resource, is_test, reads_its_relation};
pub(crate) use openlineage::job;
use tool::{Generic, Tool};

/// The tool that sent the events with this `source`.
pub(crate) fn of(source: Option<&str>) -> &'static dyn Tool {
    match source {
        Some("airbyte") => &airbyte::Airbyte,
        Some("bobsled") => &bobsled::Bobsled,
        Some("dbt") => &dbt::Dbt,
        Some(fivetran::SOURCE) => &fivetran::Fivetran,
        Some("openlineage") => &openlineage::OpenLineage,
        Some("runlog") => &runlog::Runlog,
        _ => &Generic,
    }
}
