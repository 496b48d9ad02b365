//! `runs` and `resource_health`: two tables that are derived from the events, stored beside them, and merged
//! with newer events whenever they are read.
//!
//! | Files | Job |
//! |---|---|
//! | `events`, `placing`, `cutoff`, `files`, `provenance` | Which events count, and what a version of the tables holds |
//! | `summaries` | Where the summaries of active and of idle resources are kept |
//! | `build`, `shares` | Deriving from all events |
//! | `update`, `reassemble`, `related`, `lookup` | Deriving from the stored tables and the new events |
//! | `view`, `derived`, `history`, `samples`, `pause_state` | Reading the tables as of now |
//! | `answers` | The tables that are worked out from the summaries |
//! | `refresh`, `upkeep` | Writing, checking and cleaning them |

mod answers;
mod build;
mod cutoff;
mod derived;
mod events;
mod files;
pub(crate) mod history;
mod lookup;
mod pause_state;
mod placing;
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

pub use self::answers::{StoredSummaries, SummaryTable};
use self::view::View;
use crate::declared::Declarations;
use crate::model::run;

/// A store's derived tables.
#[derive(Debug, Clone)]
pub struct Runs {
    events: Table,
    connectors: Table,
    /// It may be deleted at any time, so each use reopens it.
    runs: Table,
    encoding: Encoding,
    declarations: Arc<Declarations>,
    /// The last view that was computed, so that a dashboard's queries share the work.
    cached: Arc<Mutex<Option<Arc<View>>>>,
}

impl Runs {
    pub fn new(events: &Table, connectors: &Table, encoding: Encoding, declarations: Declarations) -> Self {
        let (schema, partition) = (run::to_batch(&[]).schema(), Some(run::PARTITION));
        let definition = Definition { name: run::TABLE, schema, partition, publish: None, is_derived: true };
        Self {
            events: events.clone(),
            connectors: connectors.clone(),
            runs: Table::new(events.store().clone(), events.clock().clone(), definition),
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

    /// The stored `runs`.
    pub fn table(&self) -> Table {
        self.runs.reopen()
    }
}
