//! `runs` and `resource_health`: two tables derived from the events, stored beside them, and merged
//! with newer events whenever they are read.
//!
//! | Files | Job |
//! |---|---|
//! | `fact`, `facts`, `details`, `amend`, `horizon` | What an event says, and whether it counts yet |
//! | `connections` | What Fivetran's imported connections add |
//! | `assemble`, `progress`, `run` | What a run is |
//! | `outcome`, `summary`, `said`, `links`, `heartbeats`, `misdated`, `health` | What runs and notices say of their resource |
//! | `lineage`, `incident` | More tables, which are worked out from the summaries and not stored |
//! | `build` | Deriving from all events |
//! | `update`, `reassemble`, `lookup` | Deriving from the stored tables and the new events |
//! | `stored`, `view`, `sql`, `history`, `samples`, `pause` | Reading the tables as of now |
//! | `refresh`, `upkeep` | Writing, checking and cleaning them |

mod amend;
mod assemble;
mod build;
mod columns;
mod connections;
mod details;
mod events;
mod fact;
mod facts;
mod files;
mod health;
mod heartbeats;
mod history;
mod horizon;
pub(crate) mod incident;
mod key;
mod latest;
pub(crate) mod lineage;
mod links;
mod lookup;
mod misdated;
mod outcome;
mod pause;
mod progress;
mod reassemble;
mod refresh;
mod run;
mod said;
mod samples;
mod sql;
mod stored;
mod strays;
mod summary;
mod update;
mod upkeep;
mod view;

use std::sync::{Arc, Mutex};

pub(crate) use fact::NoticeKind;
pub(crate) use history::add_notices;
pub(crate) use key::ResourceKey;
pub(crate) use misdated::CLOCK_SKEW;
pub(crate) use run::Run;
pub(crate) use said::{Firing, PausedBy};
pub(crate) use samples::Sample;
pub(crate) use summary::{Results, Summary};
pub(crate) use upkeep::Holding;
pub(crate) use view::View;

use crate::table::{Definition, Table};
use crate::write::Encoding;

/// A store's derived tables.
#[derive(Debug, Clone)]
pub(crate) struct Runs {
    events: Table,
    connectors: Table,
    /// These two may be deleted at any time, so each use reopens them.
    runs: Table,
    health: Table,
    encoding: Encoding,
    /// The last view worked out, so that a page of queries shares the work.
    cached: Arc<Mutex<Option<Arc<View>>>>,
}

impl Runs {
    pub(crate) fn new(events: &Table, connectors: &Table, encoding: Encoding) -> Self {
        let open = |name, schema, partition| {
            let definition = Definition { name, schema, partition, publish: None, is_derived: true };
            Table::new(events.store().clone(), events.clock().clone(), definition)
        };
        Self {
            events: events.clone(),
            connectors: connectors.clone(),
            runs: open(run::TABLE, run::to_batch(&[]).schema(), Some(run::PARTITION)),
            health: open(health::TABLE, health::Resources::health_schema(), None),
            encoding,
            cached: Arc::default(),
        }
    }

    /// `runs` and `resource_health`.
    pub(crate) fn tables(&self) -> [Table; 2] {
        [self.runs.reopen(), self.health.reopen()]
    }
}
