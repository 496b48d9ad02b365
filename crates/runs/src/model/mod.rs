//! The one definition of a run, and of what runs count as. It does no I/O, and knows no tool by name.

pub(crate) mod assemble;
pub(crate) mod outcome;
pub(crate) mod progress;
pub(crate) mod run;
