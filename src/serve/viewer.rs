//! Whom a query runs for.

use serde::{Deserialize, Serialize};

/// All that a query's process is told of its caller.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(super) struct Viewer {
    /// The token's. `None` on a server that has no tokens.
    pub name: Option<String>,
    /// With these, every table holds only their rows.
    pub destinations: Option<Vec<String>>,
    /// The caller's queries may use one of so many equal parts of the memory and the spill.
    pub parts: usize,
}
