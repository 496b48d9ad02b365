//! From Arrow batches to committed Parquet files.

mod column;
mod counts;
mod cut_off;
mod dictionary;
mod duplicates;
mod encoding;
mod file;
mod flush;
mod hybrid;
mod ids;
mod log_rows;
mod memory;
mod plain;
mod rewrite;
mod spill;
mod staging;

pub use counts::EXACT_COUNTS_TAG;
pub use encoding::{COMPACT_TAG, Compression, Encoding};
pub(crate) use file::DESCRIPTIONS_TAG;
pub use file::{INDEXED_TAG, PLAIN_DESTINATIONS_TAG};
pub use plain::{write_indexed, write_plain};
pub use rewrite::{RowFilter, rewrite};
pub(crate) use staging::{Staged, Staging};
