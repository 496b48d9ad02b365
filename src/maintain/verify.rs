//! Checking that a store holds what its log says.

use futures::{StreamExt, TryStreamExt, stream};
use runlog_core::error::{ErrorKind, Result};
use runlog_core::table::{DataFile, Table};
use runlog_core::task::{blocking, threads};

use super::Maintainer;

/// What [`Log::verify`](crate::Log::verify) found.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct Verified {
    /// The live files checked, in all tables but the derived ones.
    pub files: u64,
    /// The rows that the log records for them.
    pub rows: u64,
    /// One line for each problem. Empty for a sound store.
    pub problems: Vec<String>,
}

impl Maintainer<'_> {
    pub(crate) async fn verify(&self) -> Result<Verified> {
        let mut verified = Verified::default();
        for table in self.catalog.existing_tables().await? {
            verified.problems.extend(stored_problems(&table).await?);
            verified.problems.extend(published_problems(&table).await?);
            verified.problems.extend(table.unclaimed_files().await?.iter().map(|name| table.recovery_advice(name)));
            for file in table.latest().await?.files() {
                verified.files += 1;
                verified.rows += file.stats.rows;
            }
        }
        let mut derived_tables = self.answers.existing().await?;
        derived_tables.push(self.catalog.runs().table());
        let derived = match self.derived_problems(&derived_tables, verified.problems.is_empty()).await {
            Err(error) if error.kind() == ErrorKind::Corrupt => vec![error.message().to_owned()],
            problems => problems?,
        };
        let advice = "`runlog maintain --rebuild` repairs that";
        verified.problems.extend(derived.into_iter().map(|problem| format!("{problem}; {advice}")));
        for table in derived_tables {
            match published_problems(&table).await {
                // The damage has been reported above.
                Err(error) if error.kind() == ErrorKind::Corrupt => {}
                problems => verified.problems.extend(problems?),
            }
        }
        Ok(verified)
    }

    /// The tables can be compared with the events only if both can be read.
    async fn derived_problems(&self, tables: &[Table], events_are_sound: bool) -> Result<Vec<String>> {
        let mut problems = Vec::new();
        for table in tables {
            problems.extend(stored_problems(table).await?);
        }
        if problems.is_empty() && events_are_sound {
            problems = self.catalog.runs().differences().await?;
        }
        if problems.is_empty() && events_are_sound {
            problems = self.answers.differences().await?;
        }
        Ok(problems)
    }
}

async fn stored_problems(table: &Table) -> Result<Vec<String>> {
    let mut problems = table.damaged_commits().await?;
    let snapshot = table.latest().await?;
    let checks: Vec<_> =
        snapshot.files().filter(|_| !snapshot.has_other_columns(table)).map(|file| check(table, file)).collect();
    let found: Vec<_> = stream::iter(checks).buffered(threads()).try_collect().await?;
    problems.extend(found.into_iter().flatten());
    Ok(problems)
}

async fn published_problems(table: &Table) -> Result<Vec<String>> {
    // A writer that is publishing right now leaves differences that are gone a moment later.
    let mut differences = table.published_differences().await?;
    if !differences.is_empty() {
        table.clock().back_off(std::time::Duration::from_millis(500)).await;
        let still = table.published_differences().await?;
        differences.retain(|difference| still.contains(difference));
    }
    Ok(differences.into_iter().map(|difference| format!("{difference}; `runlog maintain` repairs that")).collect())
}

async fn check(table: &Table, file: &DataFile) -> Result<Option<String>> {
    let counted = async {
        let batches = table.fetch(file).await?.batches(None)?;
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
