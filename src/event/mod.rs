//! The event: its typed form, its Arrow schema, the catalogue of event types, and time. No I/O.

mod builder;
pub(crate) mod catalogue;
pub(crate) mod schema;
pub(crate) mod time;
mod typed;

pub(crate) use builder::{BatchBuilder, Row};
pub use catalogue::{Severity, Status};
pub use time::DateOrder;
pub use typed::{Event, Resource};
