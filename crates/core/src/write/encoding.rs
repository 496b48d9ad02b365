//! How files are written.

use serde::Deserialize;

/// The tag of a file that is sorted and compressed for reading.
pub const COMPACT_TAG: &str = "runlog.compact";

/// The codec of new Parquet files.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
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
    /// Sort, and spend time on compression, for files that will stay.
    pub(super) compact: bool,
    /// How much Arrow data is gathered before it is encoded. A second lot gathers meanwhile,
    /// and the last third of the budget is for input, pages and the process itself.
    pub(super) buffer_bytes: usize,
    pub target_file_size: u64,
}

impl Encoding {
    /// For writing quickly, within `memory` bytes.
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
