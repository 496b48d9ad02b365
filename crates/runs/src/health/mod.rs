//! Each resource's summary, and the tables that are computed from the summaries. No I/O.
//!
//! | Files | Job |
//! |---|---|
//! | `summary`, `state` | All that is kept of one resource, and what it amounts to |
//! | `runs_summary`, `incident_state`, `latest`, `latest_notices`, `links`, `heartbeats`, `misdated`, `unpaired` | The parts of a summary |
//! | `relations` | What a resource takes from others: its description, its owner, its tests' warnings |
//! | `idle` | When a resource needs nothing of the monitor |
//! | `table`, `lineage`, `incident` | Rows of `resource_health`, `lineage`, `incidents` and `incident_resources` |

mod heartbeats;
pub(crate) mod idle;
pub mod incident;
mod incident_state;
pub(crate) mod incident_tables;
pub(crate) mod latest;
pub(crate) mod latest_notices;
pub(crate) mod lineage;
mod links;
pub(crate) mod misdated;
pub(crate) mod mutes;
pub(crate) mod relations;
pub(crate) mod runs_summary;
mod state;
pub(crate) mod summary;
pub(crate) mod table;
mod unpaired;
