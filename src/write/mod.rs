//! From Arrow batches to committed Parquet files.

mod column;
mod file;
mod ids;
mod rewrite;
mod spill;
mod staging;

pub(crate) use file::Encoding;
pub(crate) use rewrite::{rewrite, write_plain};
pub(crate) use staging::{Staged, Staging};

/// How many threads parse or encode at once.
pub(crate) fn threads() -> usize {
    static THREADS: std::sync::LazyLock<usize> =
        std::sync::LazyLock::new(|| std::thread::available_parallelism().map_or(1, usize::from).min(16));
    *THREADS
}
