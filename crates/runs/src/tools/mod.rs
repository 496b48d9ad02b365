//! What each tool's stored events mean. Only this module knows a tool by name.
//!
//! `runlog_core::ingest` decides which events are stored, and that cannot be redone. The meaning is given here, when
//! events are read, so a correction also reaches the events that are already stored.

mod airbyte;
mod airflow;
mod bobsled;
pub(crate) mod connections;
mod dbt;
mod dbt_cloud;
mod dbt_lineage;
pub(crate) mod dbt_schemas;
pub(crate) mod environments;
mod fivetran;
mod flink;
mod openlineage;
pub(crate) mod read;
mod runlog;
mod spark;
mod tool;

use std::borrow::Cow;

use runlog_core::json::Value;

use crate::facts::details::text;
pub(crate) use dbt::{described_resource, has_name, is_dashboard, is_test, project_of, reads_its_relation};
pub(crate) use openlineage::job;
pub(crate) use tool::Runner;
use tool::{Generic, Tool};

/// The tool that sent the events with this `source`.
pub(crate) fn of(source: Option<&str>) -> &'static dyn Tool {
    match source {
        Some("airbyte") => &airbyte::Airbyte,
        Some("airflow") => &airflow::Airflow,
        Some("bobsled") => &bobsled::Bobsled,
        Some(dbt::SOURCE) => &dbt::Dbt,
        Some("dbt_cloud") => &dbt_cloud::DbtCloud,
        Some(runlog_core::ingest::fivetran::SOURCE) => &fivetran::Fivetran,
        Some("openlineage") => &openlineage::OpenLineage,
        Some("runlog") => &runlog::Runlog,
        _ => &Generic,
    }
}

/// `None` if an event shows no relation to another resource's runs. Otherwise the id of its parent run, if it names one.
pub(crate) fn relation<'a>(source: Option<&str>, attributes: Option<&'a str>) -> Option<Option<Cow<'a, str>>> {
    let may_name = |key| attributes.filter(|attributes| attributes.contains(key));
    let parent = || {
        let attributes = Value::parse(may_name("parent")?).ok()?;
        text(attributes.get("parent_run_id").or_else(|| openlineage::parent_run_id(attributes))?)
    };
    let parent = parent();
    let is_related = parent.is_some()
        || may_name("\"airflow\"").is_some()
        || matches!(source, Some(dbt::SOURCE | "openlineage"))
        || dbt_schemas::is_wrappers_outcome(source, attributes);
    is_related.then_some(parent)
}
