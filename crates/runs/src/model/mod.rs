//! The one definition of a run and of its outcome. It does no I/O, and knows no tool by name.

pub(crate) mod assemble;
pub(crate) mod outcome;
pub(crate) mod run;
pub(crate) mod run_builder;
