//! The event: its typed form, its Arrow schema, and the catalogue of event types. No I/O.

mod builder;
pub mod catalogue;
mod passwords;
pub mod schema;
mod typed;

pub use builder::Row;
pub(crate) use builder::{BatchBuilder, counts_in};
pub use catalogue::{Severity, Status};
pub(crate) use passwords::mask_passwords;
pub use typed::{DBT_BUILDS, ENVIRONMENT, Event, PARENT_RUN_ID, PERIOD_START, PULLED_BY, Resource};
