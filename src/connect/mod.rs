//! What other engines need to read a store. No statement holds a credential.

mod dialect;
mod engines;
mod location;
mod tables;

use runlog_core::error::{Error, ErrorKind, Result};
use runlog_core::table::Change;

use self::dialect::Dialect;
use self::engines::{BigQuery, ClickHouse, DuckDb, Redshift, Snowflake, Spark, Trino, polars};
use self::location::Location;
use self::tables::Stored;
use crate::answers::{self, Answers, Occasion};

#[derive(Debug, Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub(crate) enum Engine {
    Snowflake,
    Bigquery,
    Databricks,
    Redshift,
    Clickhouse,
    Trino,
    Athena,
    Spark,
    Duckdb,
    Polars,
}

impl Engine {
    /// `None` for Polars, which takes no SQL.
    fn dialect(self, location: &Location, reads_files: bool) -> Result<Option<Box<dyn Dialect + Send + '_>>> {
        if reads_files && matches!(self, Self::Snowflake | Self::Trino | Self::Athena) {
            return Err(
                Error::settings(format!("{self:?} has no statements that read a glob")).with_hint("leave out --files")
            );
        }
        Ok(Some(match self {
            Self::Snowflake => Box::new(Snowflake { bucket: location.bucket_for("Snowflake")? }),
            Self::Bigquery => Box::new(BigQuery { bucket: location.bucket_for("BigQuery")?, reads_files }),
            Self::Databricks => {
                Box::new(Spark { url: location.bucket_for("Databricks")?.url(), is_databricks: true, reads_files })
            }
            Self::Redshift => Box::new(Redshift { bucket: location.s3_for("Redshift")? }),
            Self::Clickhouse => Box::new(ClickHouse { location, reads_files }),
            Self::Trino => Box::new(Trino { url: location.url(), is_athena: false }),
            Self::Athena => Box::new(Trino { url: location.s3_for("Athena")?.url(), is_athena: true }),
            Self::Spark => Box::new(Spark { url: location.url(), is_databricks: false, reads_files }),
            Self::Duckdb => Box::new(DuckDb { location, reads_files }),
            Self::Polars => return Ok(None),
        }))
    }
}

/// The engine's statements for the Delta tables, or with `reads_files` for the published files. With write access, the
/// derived tables are brought up to date first.
pub(crate) async fn statements(answers: &Answers<'_>, engine: Engine, reads_files: bool) -> Result<String> {
    let catalog = answers.catalog;
    catalog.events().existing().await?;
    let location = Location::new(catalog.events().store().location());
    let dialect = engine.dialect(&location, reads_files)?;
    let refreshed = async {
        // A table that was last written without the protocol in each commit needs one more commit for BigQuery.
        if engine == Engine::Bigquery {
            for table in catalog.tables_in_use().await? {
                table.begin().await?.commit(Change::new("WRITE")).await?;
            }
        }
        catalog.runs().refresh().await?;
        answers.store(Occasion::Connect).await
    };
    if let Err(error) = refreshed.await
        && !matches!(error.kind(), ErrorKind::BadSettings | ErrorKind::Unavailable)
    {
        return Err(error);
    }
    let tables = tables::existing(catalog).await?;
    if reads_files || engine == Engine::Redshift {
        tables.iter().try_for_each(Stored::require_published)?;
    }
    let (mut lines, comment) = match dialect {
        Some(dialect) => (dialect::statements(&*dialect, &tables, catalog.fivetran_schema()), "--"),
        None => (polars::script(&location, &tables, reads_files), "#"),
    };
    if answers::all(catalog).iter().any(|answer| tables::find(&tables, answer.table.name()).is_none()) {
        lines.push(format!(
            "{comment} Some tables have yet to be stored. To get them, run this once with write access."
        ));
    }
    Ok(lines.join("\n"))
}
