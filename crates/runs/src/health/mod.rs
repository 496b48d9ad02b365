//! Each resource's summary, and the tables that are computed from the summaries. No I/O.
//!
//! | Files | Job |
//! |---|---|
//! | `summary` | All that is kept of one resource |
//! | `latest`, `latest_notices`, `links`, `heartbeats`, `misdated`, `unpaired` | The parts of a summary |
//! | `table`, `lineage`, `incident` | Rows of `resource_health`, `lineage`, `incidents` and `incident_resources` |

mod heartbeats;
pub mod incident;
mod latest;
pub(crate) mod latest_notices;
pub(crate) mod lineage;
mod links;
pub(crate) mod misdated;
pub(crate) mod summary;
pub(crate) mod table;
mod unpaired;
