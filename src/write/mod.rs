//! From Arrow batches to committed Parquet files.

mod column;
mod cut_off;
mod dictionary;
mod duplicates;
mod encoding;
mod file;
mod flush;
mod hybrid;
mod ids;
mod log_rows;
mod plain;
mod rewrite;
mod spill;
mod staging;

pub use encoding::Compression;
pub(crate) use encoding::{COMPACT_TAG, Encoding};
pub(crate) use file::DESCRIPTIONS_TAG;
pub(crate) use plain::write_plain;
pub(crate) use rewrite::{RowFilter, rewrite};
pub(crate) use staging::{Staged, Staging};
