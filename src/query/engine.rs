//! What all of a store's queries share: the names that SQL can use, and the memory.

use std::sync::{Arc, OnceLock};

use bytesize::ByteSize;
use datafusion::execution::runtime_env::{RuntimeEnv, RuntimeEnvBuilder};
use serde::Deserialize;

use super::pool::SplitPool;
use super::snapshots::Derived;
use crate::clock::Clock;
use crate::error::Result;
use crate::table::Table;

/// Unbounded, one sort's merge takes all the memory that there is, and the next step fails.
const SPILLS_MERGED_AT_ONCE: usize = 8;

/// The `[query]` section.
#[derive(Debug, Clone, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct Query {
    /// Shared by all of a process's queries. Sorts and aggregations spill to disk past it.
    pub memory: ByteSize,
}

impl Default for Query {
    fn default() -> Self {
        Self { memory: ByteSize::gib(4) }
    }
}

/// A table or a view, by its name in SQL.
#[derive(Debug)]
pub(crate) struct Relation {
    pub schema: String,
    pub name: String,
    pub source: Source,
}

#[derive(Debug)]
pub(crate) enum Source {
    Table {
        table: Table,
        /// The column that a scope filters on. Without one, a scope sees none of its rows.
        destination_column: Option<&'static str>,
    },
    /// A stored table, and what has happened since it was written.
    Derived(Arc<dyn Derived>),
    View {
        sql: String,
    },
}

#[derive(Debug)]
pub(crate) struct Engine {
    pub(super) relations: Vec<Relation>,
    pub(super) default_schema: &'static str,
    pub(super) memory: usize,
    pub(super) clock: Clock,
    /// Made by the first query.
    runtime: OnceLock<Result<Arc<RuntimeEnv>>>,
}

impl Engine {
    pub(crate) fn new(relations: Vec<Relation>, default_schema: &'static str, settings: &Query, clock: Clock) -> Self {
        Self { relations, default_schema, memory: settings.memory.as_u64() as usize, clock, runtime: OnceLock::new() }
    }

    pub(super) fn find(&self, schema: &str, name: &str) -> Option<&Relation> {
        self.relations.iter().find(|relation| relation.schema == schema && relation.name.eq_ignore_ascii_case(name))
    }

    /// The stored tables, in the order that they were given.
    pub(super) fn tables(&self) -> impl Iterator<Item = &Table> {
        self.relations.iter().filter_map(|relation| match &relation.source {
            Source::Table { table, .. } => Some(table),
            Source::Derived(_) | Source::View { .. } => None,
        })
    }

    pub(super) fn runtime(&self, share: Option<&MemoryShare>) -> Result<Arc<RuntimeEnv>> {
        let build = || {
            let builder = RuntimeEnvBuilder::new()
                .with_memory_pool(Arc::new(SplitPool::new(self.memory, None)))
                .with_max_spill_merge_fan_in(SPILLS_MERGED_AT_ONCE);
            Ok(builder.build_arc()?)
        };
        let whole = self.runtime.get_or_init(build).clone()?;
        let Some(share) = share else { return Ok(whole) };
        let build = || {
            let pool = SplitPool::new(self.memory / 2, Some(whole.memory_pool.clone()));
            Ok(RuntimeEnvBuilder::from_runtime_env(&whole).with_memory_pool(Arc::new(pool)).build_arc()?)
        };
        share.runtime.get_or_init(build).clone()
    }
}

/// The sessions that are given this can use only half of the engine's memory between them.
#[derive(Debug, Default)]
pub(crate) struct MemoryShare {
    runtime: OnceLock<Result<Arc<RuntimeEnv>>>,
}
