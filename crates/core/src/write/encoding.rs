//! How files are written.

use serde::Deserialize;

/// The tag of a file that is sorted and compressed for reading.
pub const COMPACT_TAG: &str = "runlog.compact";

/// The codec of new Parquet files.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
#[warn(missing_docs)]
pub enum Compression {
    /// Smaller, and with a checksum in every page.
    #[default]
    Zstd,
    /// For readers that lack zstd.
    Snappy,
}

#[derive(Debug, Clone, Copy)]
pub struct Encoding {
    pub(super) compression: Compression,
    /// Whether to sort the rows and compress harder, for long-lived files.
    pub(super) compact: bool,
    /// How much Arrow data is buffered before it is encoded: a third of the memory budget. A second buffer fills
    /// meanwhile, and the last third is for input, pages and the process itself.
    pub(super) buffer_bytes: usize,
    pub target_file_size: u64,
}

impl Encoding {
    /// Settings for writing quickly, within `memory` bytes.
    pub fn new(compression: Compression, memory: u64, target_file_size: u64) -> Self {
        Self { compression, compact: false, buffer_bytes: memory as usize / 3, target_file_size }
    }

    pub fn compact(self) -> Self {
        Self { compact: true, ..self }
    }

    pub(super) fn tags(self) -> Vec<&'static str> {
        if self.compact { vec![COMPACT_TAG] } else { Vec::new() }
    }
}
