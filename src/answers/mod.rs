//! Storing what runlog works out, such as health, incidents and cost, as tables that other engines can read.
//! runlog's own SQL never reads these copies.

mod progress;
mod tables;

use arrow::array::RecordBatch;
use arrow::compute::{cast, concat_batches};
use futures::future::try_join_all;
use itertools::Itertools;
use runlog_core::account::{TABLES, Tier};
use runlog_core::error::Result;
use runlog_core::table::{FileSet, Replacement, Table, fingerprint, retry_on_conflict};
use runlog_core::text::digest;
use runlog_core::write::{Encoding, write_plain};
use runlog_runs::{StoredSummaries, SummaryTable};

use self::progress::Progress;
use self::tables::Inputs;
pub(crate) use self::tables::{Answer, all};
use crate::catalog::Catalog;

/// Why the answers are being stored, which decides how much is done.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Occasion {
    /// Only the tables whose inputs have changed are worked out.
    Monitor,
    /// Likewise, so that an imported row and the computed one that it replaces never count together.
    Import,
    /// Every table that has inputs is worked out, which also puts back one that was deleted.
    Maintain,
    /// Even tables with no inputs are created, so that statements run once go on working.
    Connect,
    /// Every table gets a commit, so that a process that has read the erased rows cannot store them afterwards.
    Erase,
}

pub(crate) struct Answers<'a> {
    pub catalog: &'a Catalog,
    pub encoding: Encoding,
    pub tiers: &'a [Tier],
}

/// The state of all that the answers are worked out from. A part is `None` if it has never been written.
struct Versions {
    summaries: Option<StoredSummaries>,
    usage: Option<String>,
    connections: Option<String>,
    publish: bool,
}

async fn versions_of(tables: Vec<&Table>) -> Result<Option<String>> {
    let snapshots = try_join_all(tables.into_iter().map(Table::latest_of_short_log)).await?;
    let versions = snapshots.iter().map(|snapshot| format!("{} {:?}", snapshot.table_id(), snapshot.version)).join(" ");
    Ok(snapshots.iter().any(|snapshot| snapshot.version.is_some()).then_some(versions))
}

impl Answers<'_> {
    /// Brings the stored answers up to date with the stored `runs` and the account's tables. A table gets a commit only
    /// if its rows change. They are durable when this returns.
    pub(crate) async fn store(&self, occasion: Occasion) -> Result<()> {
        let store = self.catalog.events().store();
        let (versions, before) = tokio::try_join!(self.versions(), Progress::load(store))?;
        let has_settings = !self.tiers.is_empty() || !self.catalog.runs().declarations().are_default();
        // These are often typed where the settings are not, and must not blank the costs and the owners.
        let lacks_settings = before.had_settings
            && !has_settings
            && matches!(occasion, Occasion::Connect | Occasion::Import | Occasion::Erase);
        let tiers = if lacks_settings { &before.tiers } else { self.tiers };
        let catalog = if lacks_settings { &self.catalog.with_tiers(tiers) } else { self.catalog };
        let answers = Answers { catalog, tiers, encoding: self.encoding };

        let mut progress =
            Progress { had_settings: has_settings || lacks_settings, tiers: tiers.to_vec(), ..before.clone() };
        let mut due = all(catalog);
        due.retain(|answer| answers.is_due(answer, occasion, &versions, &before));
        if due.iter().any(|answer| answer.inputs == Inputs::Usage) {
            answers.prepare_usage().await?;
        }
        for answer in due {
            let can_wait =
                lacks_settings && occasion != Occasion::Erase && matches!(answer.inputs, Inputs::Summaries(_));
            if can_wait && answer.table.latest().await?.version.is_some() {
                continue;
            }
            let replace = || Box::pin(answers.replace(&answer, versions.publish, occasion));
            retry_on_conflict(answer.table.name(), replace).await?;
            progress
                .inputs
                .extend(answers.inputs_of(&answer, &versions).map(|it| (answer.table.name().to_owned(), it)));
        }
        if progress == before { Ok(()) } else { progress.save(store).await }
    }

    async fn versions(&self) -> Result<Versions> {
        let (summaries, usage, connections, publish) = tokio::try_join!(
            self.catalog.runs().stored_summaries(),
            versions_of(tables::usage_inputs(self.catalog)),
            versions_of(vec![self.catalog.account().connectors()]),
            self.catalog.runs().publishes(),
        )?;
        Ok(Versions { summaries, usage, connections, publish })
    }

    /// A digest of all that an answer depends on. `None` if there is nothing to work it out from.
    fn inputs_of(&self, answer: &Answer, versions: &Versions) -> Option<String> {
        let inputs = match answer.inputs {
            Inputs::Summaries(_) => {
                format!("{} {}", versions.summaries?.id(), self.catalog.runs().declarations().fingerprint_with_teams())
            }
            Inputs::Usage => format!("{} {:?}", versions.usage.as_ref()?, self.tiers),
            Inputs::Connections => versions.connections.clone()?,
        };
        Some(digest([&*inputs, &versions.publish.to_string(), &answer.table.definition().schema.to_string()]))
    }

    fn is_due(&self, answer: &Answer, occasion: Occasion, versions: &Versions, progress: &Progress) -> bool {
        let (inputs, before) = (self.inputs_of(answer, versions), progress.inputs.get(answer.table.name()));
        let has_idle_resources = versions.summaries.is_some_and(StoredSummaries::has_idle_resources);
        match (occasion, answer.inputs) {
            (Occasion::Import, Inputs::Summaries(_)) => false,
            // Lineage needs every idle resource, and those must cost a pass nothing.
            (Occasion::Monitor, Inputs::Summaries(SummaryTable::Lineage)) if has_idle_resources => false,
            (Occasion::Monitor | Occasion::Import, _) => inputs.is_some() && inputs.as_ref() != before,
            (Occasion::Connect, Inputs::Usage | Inputs::Connections) => true,
            _ => inputs.is_some(),
        }
    }

    /// Another engine's view adds the computed rows to the imported ones, so those tables must exist too.
    async fn prepare_usage(&self) -> Result<()> {
        let account = self.catalog.account();
        try_join_all(TABLES.iter().filter(|spec| spec.also_computed).map(|spec| account.create(spec))).await?;
        account.store_counts().await
    }

    /// `None` if another process committed first. The inputs are read after the transaction has begun, so older rows
    /// never replace newer ones.
    async fn replace(&self, answer: &Answer, publish: bool, occasion: Occasion) -> Result<Option<()>> {
        let (transaction, runs) = (answer.table.begin_derived(publish).await?, self.catalog.runs());
        let new = if let Inputs::Summaries(table) = answer.inputs {
            let Some(stored) = runs.stored_summaries().await? else { return Ok(Some(())) };
            match runs.copy_of(table, stored, transaction.snapshot()).await {
                Err(error) if error.is_damage() && runs.stored_summaries().await? != Some(stored) => return Ok(None),
                copy => copy?,
            }
        } else {
            Replacement { kept: Vec::new(), files: vec![write_plain(&[self.rows(answer).await?], self.encoding)?] }
        };
        transaction.replace(new, occasion == Occasion::Erase).await
    }

    /// What SQL gives for an answer, in the stored types. The order is fixed, so that the same rows make the same file.
    async fn rows(&self, answer: &Answer) -> Result<RecordBatch> {
        let schema = &answer.table.definition().schema;
        let columns = schema.fields().iter().map(|field| field.name()).join(", ");
        let sql = format!("SELECT {columns} FROM \"{}\".{} ORDER BY {columns}", answer.schema, answer.table.name());
        let rows = self.catalog.session(None)?.query(&sql).await?;
        let rows = concat_batches(&rows.schema(), &rows.batches().await?)?;
        let columns = rows.columns().iter().zip(schema.fields()).map(|(cells, field)| cast(cells, field.data_type()));
        Ok(RecordBatch::try_new(schema.clone(), columns.try_collect()?)?)
    }

    /// Describes how the stored answers that are thought to be up to date differ from what their inputs give.
    pub(crate) async fn differences(&self) -> Result<Vec<String>> {
        let (versions, progress) = tokio::try_join!(self.versions(), Progress::load(self.catalog.events().store()))?;
        let mut differences = Vec::new();
        for answer in all(self.catalog) {
            let inputs = self.inputs_of(&answer, &versions);
            if inputs.is_none() || inputs.as_ref() != progress.inputs.get(answer.table.name()) {
                continue;
            }
            let is_same = self.is_stored(&answer, &versions).await;
            // Another process may have moved on meanwhile.
            if !matches!(is_same, Ok(true)) && self.inputs_of(&answer, &self.versions().await?) == inputs && !is_same? {
                differences.push(format!("the stored {} is not what was derived", answer.table.name()));
            }
        }
        Ok(differences)
    }

    async fn is_stored(&self, answer: &Answer, versions: &Versions) -> Result<bool> {
        let snapshot = answer.table.latest().await?;
        let expected = match (answer.inputs, versions.summaries) {
            (Inputs::Summaries(table), Some(stored)) => {
                let files = self.catalog.runs().copy_of(table, stored, &Default::default()).await?.files;
                FileSet::fingerprint(&[FileSet::in_memory(&answer.table, files).await?]).await?
            }
            _ => fingerprint(&self.rows(answer).await?)?,
        };
        let stored = FileSet { table: answer.table.clone(), files: snapshot.files().cloned().collect() };
        Ok(snapshot.version.is_none() || FileSet::fingerprint(&[stored]).await? == expected)
    }

    /// The answers that have been stored, and those whose logs are too damaged to tell.
    pub(crate) async fn existing(&self) -> Result<Vec<Table>> {
        let exists = async |table: Table| match table.latest().await {
            Err(error) if error.is_damage() => Ok(Some(table.reopen())),
            snapshot => snapshot.map(|snapshot| snapshot.version.map(|_| table.reopen())),
        };
        let tables = try_join_all(all(self.catalog).into_iter().map(|answer| exists(answer.table))).await?;
        Ok(tables.into_iter().flatten().collect())
    }
}
