//! What an event reports about a run or a resource, in terms that are the same for every tool.

pub(crate) mod columns;
pub(crate) mod dependencies;
pub(crate) mod details;
pub(crate) mod environment;
pub(crate) mod fact;
pub(crate) mod key;
pub(crate) mod notice;
