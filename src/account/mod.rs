//! Account metadata and usage: Fivetran's tables, imported or computed.

mod import;
mod tables;
mod usage;

pub use import::Imported;
pub use tables::AccountTable;
pub(crate) use tables::{ACTIVE_KEYS, TABLES};
pub use usage::Usage;
