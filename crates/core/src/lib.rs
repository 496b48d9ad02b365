//! Events, JSON, stores, Delta tables, ingest, writing and appending.
//!
//! This crate is a part of [`runlog`](https://docs.rs/runlog), and its API changes without notice.
//! A module uses only those above it in this table.
//!
//! | Module | Job |
//! |---|---|
//! | `error`, `time`, `clock`, `task`, `secret`, `text`, `cause` | One small thing each. All waiting and every "now" go through `Clock`. |
//! | `json` | Read JSON in place, and predict a record from the shape of earlier ones |
//! | `event` | The event, its Arrow schema, and the catalogue of event types |
//! | `search` | Find a term in text, and rule out the row groups that lack it |
//! | `store` | Open a store from a URL, name the cause of a failure, and make a folder durable |
//! | `table` | Object keys, the Delta log, commits, publishing and clean-up. It knows no event type. |
//! | `ingest` | Turn bytes, Arrow batches and typed events into batches of events |
//! | `write` | Split by day, encode Parquet, and drop duplicate ids |
//! | `append` | Inputs and their identities, folders, `Appender`, a writer's buffer, and following |
//! | `account` | Account tables, active rows, and the connections that place events |

pub mod account;
pub mod append;
pub mod cause;
pub mod clock;
pub mod error;
pub mod event;
pub mod ingest;
pub mod json;
pub mod search;
pub mod secret;
pub mod store;
pub mod table;
pub mod task;
pub mod text;
pub mod time;
pub mod write;
