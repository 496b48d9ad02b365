//! One file for each shape of record. To add a source, write its `recognises` and `read`, and list it below.

mod bobsled;
mod dbt;
mod fivetran;
mod openlineage;
mod otlp;
pub(super) mod runlog;

use super::record::Record;
use crate::error::{Error, Result};
use crate::event::Row;
use crate::time::DateOrder;

macro_rules! sources {
    ($($(#[$doc:meta])* $variant:ident => $module:ident,)*) => {
        /// The shape of an input's records. Unless one is given, each record's keys decide.
        #[derive(Debug, Clone, Copy, PartialEq, Eq)]
        #[non_exhaustive]
        pub enum Source {
            $($(#[$doc])* $variant,)*
        }

        impl Source {
            /// Its name in `--source` and in the `source` column.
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
            order: Option<DateOrder>,
            rows: &mut Vec<Row<'a>>,
        ) -> Result<()> {
            match source.or_else(|| recognise(record)).ok_or_else(|| unknown(record))? {
                $(Source::$variant => $module::read(record, order, rows),)*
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
    /// dbt's `run_results.json`.
    Dbt => dbt,
    /// OpenTelemetry logs in OTLP's JSON form.
    Otlp => otlp,
}

fn unknown(record: &Record<'_>) -> Error {
    Error::input(format!("the record matches no known source; its keys are {}", record.keys()))
        .with_hint("say where the time and type are with --map occurred_at=PATH --map event_type=PATH")
}
