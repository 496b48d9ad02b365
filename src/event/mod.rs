//! The event: its typed form, its Arrow schema, and the catalogue of event types. No I/O.

mod builder;
pub(crate) mod catalogue;
mod passwords;
pub(crate) mod schema;
mod typed;

pub(crate) use builder::{BatchBuilder, Row, counts_in};
pub use catalogue::{Severity, Status};
pub(crate) use passwords::mask_passwords;
pub use typed::{Event, Resource};
