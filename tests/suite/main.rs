//! Every Rust test of the public API and the command line. It is one binary, because each would link DataFusion.

#![allow(unreachable_pub, reason = "a test binary exports nothing")]

mod account;
mod bounds;
mod cli;
mod commits;
mod controls;
mod damage;
mod dbt;
mod derived;
mod docs;
mod faults;
mod faulty;
mod fivetran;
mod follow;
mod format;
mod histories;
mod incidents;
mod input;
mod layers;
mod lineage;
mod maintain;
mod models;
mod plain;
mod readers;
mod runs;
mod secrets;
#[cfg(feature = "serve")]
mod server;
mod signals;
mod sources;
mod sql;
mod stores;
mod stuck;
mod support;
mod tools;
mod typed;
mod writer;
