//! The one definition of a run and of its outcome. It does no I/O, and knows no tool by name.

pub(crate) mod assemble;
pub(crate) mod context;
pub(crate) mod families;
pub(crate) mod outcome;
pub(crate) mod periods;
pub(crate) mod run;
pub(crate) mod run_builder;
pub(crate) mod settle;
pub(crate) mod ties;
