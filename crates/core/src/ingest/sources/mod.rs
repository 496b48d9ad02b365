//! One file for each shape of record. To add a source, write its `recognises` and `read`, and list it below.

mod airbyte;
mod bobsled;
pub mod dbt;
mod dbt_cloud;
pub mod fivetran;
mod openlineage;
mod otlp;
pub(super) mod runlog;

use super::Rules;
use super::record::Record;
use crate::error::{Error, Result};
use crate::event::Row;

macro_rules! sources {
    ($($(#[$doc:meta])* $variant:ident => $module:ident,)*) => {
        /// The shape of an input's records. Unless one is given, each record's keys decide.
        #[derive(Debug, Clone, Copy, PartialEq, Eq)]
        #[non_exhaustive]
        #[warn(missing_docs)]
        pub enum Source {
            $($(#[$doc])* $variant,)*
        }

        #[warn(missing_docs)]
        impl Source {
            /// The source's name in `--source` and in the `source` column.
            pub fn as_str(self) -> &'static str {
                match self {
                    $(Self::$variant => stringify!($module),)*
                }
            }

            /// Every source.
            pub const ALL: &[Self] = &[$(Self::$variant),*];
        }

        #[inline]
        pub(super) fn recognise(record: &Record<'_>) -> Option<Source> {
            $(if $module::recognises(record) {
                return Some(Source::$variant);
            })*
            // With only one of our two required keys, the useful error is that the other is missing.
            (record.has("occurred_at") || record.has("event_type")).then_some(Source::Runlog)
        }

        /// Adds the record's events to `rows`.
        #[inline]
        pub(super) fn read<'a>(
            source: Option<Source>,
            record: &Record<'a>,
            rules: &Rules,
            rows: &mut Vec<Row<'a>>,
        ) -> Result<()> {
            match source.or_else(|| recognise(record)).ok_or_else(|| unknown(record))? {
                $(Source::$variant => $module::read(record, rules, rows),)*
            }
        }
    };
}

sources! {
    /// Our own columns, whose first eleven are those of Zeotap's in-warehouse log.
    Runlog => runlog,
    /// Fivetran's JSON envelope, and its LOG table.
    Fivetran => fivetran,
    /// Bobsled's log events.
    Bobsled => bobsled,
    /// OpenLineage events, as Airflow and Spark send them.
    OpenLineage => openlineage,
    /// dbt's `run_results.json`, `sources.json`, `freshness.json` and `manifest.json`.
    Dbt => dbt,
    /// OpenTelemetry logs in OTLP's JSON form.
    Otlp => otlp,
    /// dbt Cloud's webhooks.
    DbtCloud => dbt_cloud,
    /// Airbyte's webhooks.
    Airbyte => airbyte,
}

/// Whether the record may be a row of a table, and so may lack the columns that its `key=value` folders supply.
pub(super) fn may_be_row(record: &Record<'_>) -> bool {
    matches!(recognise(record), None | Some(Source::Runlog | Source::Fivetran | Source::Bobsled))
}

/// The log records of an OTLP request, each as a request of its own. Any other record has no parts.
pub(super) fn parts(record: &Record<'_>) -> Vec<String> {
    if otlp::recognises(record) { otlp::split(record) } else { Vec::new() }
}

fn unknown(record: &Record<'_>) -> Error {
    Error::input(format!("the record matches no known source; its keys are {}", record.keys()))
        .with_hint("say where the time and type are with --map occurred_at=PATH --map event_type=PATH")
}
