//! SQL through embedded DataFusion: the session, the dialect, our functions and scopes.
//! It is told which tables and views exist.
//!
//! This crate is a part of [`runlog`](https://docs.rs/runlog), and its API changes without notice.

pub mod ast;
mod commits;
mod condition;
mod dialect;
mod distant;
mod engine;
mod error;
mod execution;
mod functions;
mod optimizer;
mod output;
mod parameter;
mod pool;
mod portable;
pub mod postgres;
mod provider;
mod reader;
mod repeated;
mod rewrite;
mod rows;
mod schemas;
mod scope;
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
pub use parameter::{BOUND_QUERY, BoundQuery, Parameter};
pub use portable::Portable;
pub use provider::latest_of;
pub use rows::Rows;
pub use session::Session;
pub use {dialect::Unparsed, parameter::parameter_count};

/// The stack that a thread needs to plan the longest SQL that we accept.
pub const STACK_BYTES: usize = 64 << 20;

/// For work that recurses over a query's tree, since a library's caller may have a small stack.
fn with_large_stack<T>(work: impl FnOnce() -> T) -> T {
    stacker::maybe_grow(STACK_BYTES / 2, STACK_BYTES, work)
}
