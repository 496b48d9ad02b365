//! SQL through embedded DataFusion: the session, the dialect, our functions and scopes.
//! The caller says which tables and views exist.
//!
//! This crate is a part of [`runlog`](https://docs.rs/runlog), and its API changes without notice.
//!
//! | Module | Job |
//! |---|---|
//! | `engine`, `pool` | What all queries share: relations, memory and spill space |
//! | `session`, `parameter` | Planning and running read-only statements, with bound parameters |
//! | `dialect`, `ast`, `walk` | Parsing SQL, and reading, building and walking syntax trees |
//! | `rewrite`, `duplicate_columns` | From other warehouses' SQL to DataFusion's |
//! | `postgres` | PostgreSQL's meaning of a query, where DataFusion's differs |
//! | `functions` | The scalar functions that we add or limit |
//! | `optimizer` | Corrections to DataFusion's optimizer |
//! | `schemas`, `snapshots`, `scope` | The tables, commits and destinations that a session sees |
//! | `placed`, `own_table` | The events as their connections place them, and a user's own rows |
//! | `provider`, `reader`, `distant` | Choosing and reading a table's Parquet files |
//! | `search`, `counts` | Finding constant text, and adding up metrics, without reading most of the text |
//! | `weight`, `execution`, `stop` | Limiting a query's size, running it and cancelling it |
//! | `rows`, `portable`, `output` | Results, as Arrow batches or encoded bytes |
//! | `condition`, `commits` | Filters on one table's rows, built outside a query |
//! | `error` | Conversions between DataFusion's errors and ours |

pub mod ast;
mod commits;
mod condition;
mod counts;
mod dialect;
mod distant;
mod duplicate_columns;
mod engine;
mod error;
mod execution;
mod functions;
mod optimizer;
mod output;
mod own_table;
mod parameter;
mod placed;
mod pool;
mod portable;
pub mod postgres;
mod provider;
mod reader;
mod rewrite;
mod rows;
mod schemas;
mod scope;
mod search;
mod session;
mod snapshots;
mod stop;
pub mod walk;
mod weight;

pub use commits::{appended_by, time_literal};
pub use condition::Condition;
pub use dialect::{is_terminated, literal, parse, parse_one};
pub use engine::{Engine, MemoryShare, Query, Relation, Source};
pub use error::{Result, SqlError};
pub use output::{Encoder, Format};
pub use own_table::OwnTable;
pub use parameter::{BOUND_QUERY, BoundQuery, Parameter};
pub use portable::Portable;
pub use provider::latest_table_provider;
pub use rows::Rows;
pub use session::Session;
pub use {dialect::Unparsed, parameter::parameter_count};

/// The stack that a thread needs to plan the longest SQL that we accept.
pub const STACK_BYTES: usize = 64 << 20;

/// Runs work that recurses over a query's tree on a large stack, since the library's caller may have a small one.
fn with_large_stack<T>(work: impl FnOnce() -> T) -> T {
    stacker::maybe_grow(STACK_BYTES / 2, STACK_BYTES, work)
}
