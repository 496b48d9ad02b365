//! dbt's artifacts: `run_results.json`, `sources.json`, `freshness.json` and `manifest.json`.

mod known;
mod manifest;
mod node;
mod results;

pub(crate) use known::KnownNodes;
pub use node::{name_of, type_of, writes_rows};
pub use results::{builds_nothing, event_type_of, failure_of};

use crate::error::Result;
use crate::event::Row;
use crate::ingest::Rules;
use crate::ingest::record::Record;

pub(super) fn recognises(record: &Record<'_>) -> bool {
    record.has("metadata") && (record.has("results") || manifest::recognises(record))
}

pub(super) fn read<'a>(record: &Record<'a>, rules: &Rules, rows: &mut Vec<Row<'a>>) -> Result<()> {
    if manifest::recognises(record) { manifest::read(record, rules, rows) } else { results::read(record, rules, rows) }
}
