//! One file for each engine. In the statements, a name in angle brackets is for the user to fill in.

mod bigquery;
mod clickhouse;
mod duckdb;
pub(super) mod polars;
mod redshift;
mod snowflake;
mod spark;
mod trino;

pub(super) use bigquery::BigQuery;
pub(super) use clickhouse::ClickHouse;
pub(super) use duckdb::DuckDb;
pub(super) use redshift::Redshift;
pub(super) use snowflake::Snowflake;
pub(super) use spark::Spark;
pub(super) use trino::Trino;
