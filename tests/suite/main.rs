//! Every Rust test of the public API and the command line. It is one binary, because each would link DataFusion.

#![allow(unreachable_pub, reason = "a test binary exports nothing")]

mod account;
mod airflow;
mod answers;
mod bounds;
mod check;
mod cli;
mod commits;
mod context;
mod controls;
mod damage;
mod dbt;
mod deadlines;
mod derived;
mod docs;
mod environments;
mod faults;
mod faulty;
mod fivetran;
mod follow;
mod format;
mod histories;
mod idle;
mod incidents;
mod input;
mod layers;
mod lineage;
mod maintain;
mod models;
mod nesting;
mod pager;
mod periods;
mod plain;
mod promises;
mod readers;
mod runs;
mod secrets;
#[cfg(feature = "serve")]
mod server;
mod shortcuts;
mod signals;
mod sources;
mod sql;
mod stores;
mod stuck;
mod support;
mod tools;
mod trial;
mod typed;
mod writer;
