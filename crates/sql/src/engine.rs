//! What all of a store's queries share: the names that SQL can use, the memory and the disk to spill to.

mod machine;

use std::sync::atomic::AtomicUsize;
use std::sync::{Arc, OnceLock};

use bytesize::ByteSize;
use datafusion::execution::disk_manager::DiskManagerBuilder;
use datafusion::execution::runtime_env::{RuntimeEnv, RuntimeEnvBuilder};
use datafusion::logical_expr::ScalarUDF;
use runlog_core::clock::Clock;
use runlog_core::table::{Derived, Table};
use serde::Deserialize;

use crate::error::Result;
use crate::pool::SplitPool;

/// Without this limit, one sort's merge takes all the memory, and the next operator fails.
const SPILLS_MERGED_AT_ONCE: usize = 8;

/// The `[query]` section.
#[derive(Debug, Clone, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
#[warn(missing_docs)]
pub struct Query {
    /// The memory shared by all queries of a program or a server. Sorts and aggregations spill to disk beyond it.
    /// No more than half of the machine's or the container's memory is used.
    pub memory: ByteSize,
    /// The total that those queries may spill to the temporary folder. No more than half of the free space is used.
    pub spill: ByteSize,
}

impl Default for Query {
    fn default() -> Self {
        Self { memory: ByteSize::gib(4), spill: ByteSize::gib(4) }
    }
}

#[warn(missing_docs)]
impl Query {
    /// The memory limit for the operators that track their use: sorts, joins and aggregates.
    #[doc(hidden)]
    pub fn counted_bytes(&self) -> u64 {
        self.memory.as_u64().min(machine::memory() / 2)
    }

    /// The limit on the total memory of the processes that run a server's queries, including what no operator tracks.
    #[cfg(unix)]
    #[doc(hidden)]
    pub fn resident_bytes(&self) -> u64 {
        const LEAST: u64 = 1 << 30;
        (self.counted_bytes() / 3).saturating_mul(4).max(LEAST).min(machine::memory() / 3 * 2)
    }

    #[doc(hidden)]
    pub fn spill_bytes(&self) -> u64 {
        self.spill.as_u64().min(machine::temporary_disk() / 2)
    }
}

/// A table or a view, by its name in SQL.
#[derive(Debug)]
pub struct Relation {
    pub schema: String,
    pub name: String,
    pub source: Source,
}

#[derive(Debug)]
pub enum Source {
    Table {
        table: Table,
        /// The column that a scope filters on. If there is none, a scoped session sees no rows of the table.
        destination_column: Option<&'static str>,
    },
    /// The events as they are stored, or with `is_placed`, as their Fivetran connections place them. A scope always goes
    /// by where they are placed.
    Events {
        table: Table,
        connectors: Table,
        is_placed: bool,
    },
    /// A stored table, and what has happened since it was written.
    Derived(Arc<dyn Derived>),
    View {
        sql: String,
    },
}

#[derive(Debug)]
pub struct Engine {
    pub(crate) relations: Vec<Relation>,
    /// Those that the caller adds to the dialect's.
    pub(crate) functions: Vec<Arc<ScalarUDF>>,
    pub(crate) default_schema: &'static str,
    pub(crate) memory: usize,
    pub(crate) clock: Clock,
    settings: Query,
    /// Created by the first query.
    runtime: OnceLock<Result<Arc<RuntimeEnv>>>,
}

impl Engine {
    pub fn new(
        relations: Vec<Relation>,
        functions: Vec<Arc<ScalarUDF>>,
        default_schema: &'static str,
        settings: &Query,
        clock: Clock,
    ) -> Self {
        let memory = settings.counted_bytes() as usize;
        Self {
            relations,
            functions,
            default_schema,
            memory,
            clock,
            settings: settings.clone(),
            runtime: OnceLock::new(),
        }
    }

    pub(crate) fn find(&self, schema: &str, name: &str) -> Option<&Relation> {
        self.relations.iter().find(|relation| relation.schema == schema && relation.name.eq_ignore_ascii_case(name))
    }

    /// The stored tables, in the order that they were given.
    pub(crate) fn tables(&self) -> impl Iterator<Item = &Table> {
        self.relations.iter().filter_map(|relation| match &relation.source {
            Source::Table { table, .. } | Source::Events { table, is_placed: false, .. } => Some(table),
            Source::Events { .. } | Source::Derived(_) | Source::View { .. } => None,
        })
    }

    pub(crate) fn runtime(&self, share: Option<&MemoryShare>) -> Result<Arc<RuntimeEnv>> {
        let build = || with_limits(RuntimeEnvBuilder::new(), SplitPool::new(self.memory), self.settings.spill_bytes());
        let whole = self.runtime.get_or_init(build).clone()?;
        let Some(share) = share else { return Ok(whole) };
        let build = || {
            let pool = SplitPool::within(whole.memory_pool.clone(), self.memory / share.parts, share.ceiling.clone());
            let spill = whole.disk_manager.max_temp_directory_size() / share.parts as u64;
            with_limits(RuntimeEnvBuilder::from_runtime_env(&whole), pool, spill)
        };
        share.runtime.get_or_init(build).clone()
    }
}

fn with_limits(builder: RuntimeEnvBuilder, pool: SplitPool, spill_bytes: u64) -> Result<Arc<RuntimeEnv>> {
    let disk = DiskManagerBuilder::default()
        .with_max_temp_directory_size(spill_bytes)
        .with_max_spill_merge_fan_in(SPILLS_MERGED_AT_ONCE);
    Ok(builder.with_memory_pool(Arc::new(pool)).with_disk_manager_builder(disk).build_arc()?)
}

/// A fraction of the engine's memory and spill space. All the sessions that are given one share stay within it
/// together.
#[derive(Debug)]
pub struct MemoryShare {
    parts: usize,
    ceiling: Arc<AtomicUsize>,
    runtime: OnceLock<Result<Arc<RuntimeEnv>>>,
}

impl MemoryShare {
    /// A share of `1 / parts`. While `ceiling` holds fewer bytes than that, the share's queries spill sooner.
    pub fn new(parts: usize, ceiling: Arc<AtomicUsize>) -> Self {
        Self { parts, ceiling, runtime: OnceLock::new() }
    }
}
