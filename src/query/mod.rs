//! SQL through embedded DataFusion: the session, the dialect, our functions and scopes.
//! It is told which tables and views exist.

pub(crate) mod ast;
mod commits;
mod condition;
mod dialect;
mod distant;
mod engine;
mod execution;
mod failure;
mod functions;
mod optimizer;
mod output;
mod parameter;
mod pool;
mod portable;
pub(crate) mod postgres;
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
pub(crate) mod walk;
mod weight;

pub(crate) use commits::{appended_by, time_literal};
pub(crate) use condition::Condition;
pub(crate) use dialect::{is_terminated, literal, parse, parse_one};
pub use engine::Query;
pub(crate) use engine::{Engine, MemoryShare, Relation, Source};
pub(crate) use output::Encoder;
pub use output::Format;
pub use parameter::Parameter;
pub(crate) use parameter::{BOUND_QUERY, BoundQuery};
pub(crate) use portable::Portable;
pub(crate) use provider::latest_of;
pub use rows::Rows;
pub(crate) use session::Session;
pub(crate) use snapshots::{Derived, FileSet};
#[cfg(feature = "serve")]
pub(crate) use {dialect::Unparsed, parameter::parameter_count};

/// The stack that a thread needs to plan the longest SQL that we accept.
pub(crate) const STACK_BYTES: usize = 64 << 20;

/// For work that recurses over a query's tree, since a library's caller may have a small stack.
fn with_large_stack<T>(work: impl FnOnce() -> T) -> T {
    stacker::maybe_grow(STACK_BYTES / 2, STACK_BYTES, work)
}
