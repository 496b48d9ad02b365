//! Checking that a store holds what its log says.

use futures::{StreamExt, TryStreamExt, stream};

use super::Maintainer;
use crate::error::{ErrorKind, Result};
use crate::table::{DataFile, Table};
use crate::task::{blocking, threads};

/// What [`Log::verify`](crate::Log::verify) found.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct Verified {
    /// The live files checked, in all tables.
    pub files: u64,
    /// The rows that the log records for them.
    pub rows: u64,
    /// What is wrong, a line for each thing. Empty for a sound store.
    pub problems: Vec<String>,
}

impl Maintainer<'_> {
    pub(crate) async fn verify(&self) -> Result<Verified> {
        let mut verified = Verified::default();
        for table in self.catalog.existing_tables().await? {
            verified.problems.extend(table.damaged_commits().await?);
            let snapshot = table.latest().await?;
            let checks: Vec<_> = snapshot.files().map(|file| check(&table, file)).collect();
            let problems: Vec<_> = stream::iter(checks).buffered(threads()).try_collect().await?;
            verified.problems.extend(problems.into_iter().flatten());
            verified.files += snapshot.files().count() as u64;
            verified.rows += snapshot.files().map(|file| file.stats.rows).sum::<u64>();

            // A writer that is publishing right now leaves differences that are gone a moment later.
            let mut differences = table.published_differences().await?;
            if !differences.is_empty() {
                table.clock().back_off(std::time::Duration::from_millis(500)).await;
                let still = table.published_differences().await?;
                differences.retain(|difference| still.contains(difference));
            }
            verified.problems.extend(
                differences.into_iter().map(|difference| format!("{difference}; `runlog maintain` repairs that")),
            );
        }
        Ok(verified)
    }
}

async fn check(table: &Table, file: &DataFile) -> Result<Option<String>> {
    let counted = async {
        let batches = table.read(file, None).await?;
        blocking(move || batches.map(|batch| Ok(batch?.num_rows() as u64)).sum::<Result<u64>>()).await
    };
    let path = table.layout().data(&file.name);
    match counted.await {
        Ok(rows) if rows == file.stats.rows => table.published_damage(file).await,
        Ok(rows) => Ok(Some(format!("{path} has {rows} rows where the log records {}", file.stats.rows))),
        Err(error) if error.kind() == ErrorKind::NotFound => {
            Ok(table.latest().await?.is_live(&file.name).then(|| format!("{path} is missing")))
        }
        Err(error) if error.kind() == ErrorKind::Corrupt => Ok(Some(error.message().to_owned())),
        Err(error) => Err(error),
    }
}
