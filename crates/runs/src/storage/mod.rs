//! `runs` and `resource_health`: two tables that are derived from the events, stored beside them, and merged
//! with newer events whenever they are read.
//!
//! | Files | Job |
//! |---|---|
//! | `events`, `cutoff`, `files`, `provenance` | Which events count, and what a version of the tables holds |
//! | `summaries` | Where the summaries of active and of idle resources are kept |
//! | `build`, `shares` | Deriving from all events |
//! | `update`, `reassemble`, `related`, `lookup` | Deriving from the stored tables and the new events |
//! | `view`, `derived`, `history`, `samples`, `pause_state` | Reading the tables as of now |
//! | `refresh`, `upkeep` | Writing, checking and cleaning them |

mod build;
mod cutoff;
mod derived;
mod events;
mod files;
pub(crate) mod history;
mod lookup;
mod pause_state;
mod provenance;
mod reassemble;
mod refresh;
mod related;
pub(crate) mod samples;
mod shares;
mod summaries;
mod update;
pub(crate) mod upkeep;
pub(crate) mod view;

use std::sync::{Arc, Mutex};

use runlog_core::table::{Definition, Table};
use runlog_core::write::Encoding;

use self::view::View;
use crate::declared::Declarations;
use crate::health::table as health;
use crate::model::run;

/// A store's derived tables.
#[derive(Debug, Clone)]
pub struct Runs {
    events: Table,
    connectors: Table,
    /// These two tables may be deleted at any time, so each use reopens them.
    runs: Table,
    health: Table,
    encoding: Encoding,
    declarations: Arc<Declarations>,
    /// The last view that was computed, so that a dashboard's queries share the work.
    cached: Arc<Mutex<Option<Arc<View>>>>,
}

impl Runs {
    pub fn new(events: &Table, connectors: &Table, encoding: Encoding, declarations: Declarations) -> Self {
        let open = |name, schema, partition| {
            let definition = Definition { name, schema, partition, publish: None, is_derived: true };
            Table::new(events.store().clone(), events.clock().clone(), definition)
        };
        Self {
            events: events.clone(),
            connectors: connectors.clone(),
            runs: open(run::TABLE, run::to_batch(&[]).schema(), Some(run::PARTITION)),
            health: open(health::TABLE, health::SummaryRows::health_schema(), None),
            encoding,
            declarations: Arc::new(declarations),
            cached: Arc::default(),
        }
    }

    pub(crate) fn events(&self) -> &Table {
        &self.events
    }

    pub fn declarations(&self) -> &Declarations {
        &self.declarations
    }

    /// `runs` and `resource_health`.
    pub fn tables(&self) -> [Table; 2] {
        [self.runs.reopen(), self.health.reopen()]
    }
}
