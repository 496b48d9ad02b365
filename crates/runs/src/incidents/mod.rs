//! From the resources that are in trouble to incidents and their causes.
//!
//! | File | Job |
//! |---|---|
//! | `trouble` | Whether a resource is in trouble, since when and why |
//! | `graph` | Which trouble follows from which |
//! | `grouping` | Which incident each belongs to |
//! | `revise` | The events that open, update and resolve incidents |
//! | `why` | The explanation of one resource's trouble |

mod graph;
pub(crate) mod grouping;
pub(crate) mod revise;
pub(crate) mod trouble;
pub(crate) mod why;
