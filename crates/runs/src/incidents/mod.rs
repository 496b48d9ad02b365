//! From the resources that are in trouble to incidents and their causes.
//!
//! | File | Job |
//! |---|---|
//! | `trouble` | Whether a resource is in trouble, since when and why |
//! | `nesting`, `graph`, `origins` | Which trouble follows from which |
//! | `grouping` | Which incident each belongs to |
//! | `revise` | The events that open, update and resolve incidents |
//! | `why`, `check` | The explanation of one resource's trouble, and whether it can be relied on |

pub(crate) mod check;
pub(crate) mod graph;
pub(crate) mod grouping;
pub(crate) mod nesting;
mod news;
pub(crate) mod origins;
mod reach;
pub(crate) mod revise;
pub(crate) mod situation;
pub(crate) mod trouble;
pub(crate) mod why;
