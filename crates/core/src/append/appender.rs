//! The ways of committing events to a store.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::descriptions::Descriptions;
use super::identity;
use super::input::{self, Input, Opened};
use super::marks::NewMark;
use super::options::{AppendOptions, Appended, Outcome};
use super::reading::{History, Reading};
use crate::clock::Clock;
use crate::error::{Error, ErrorKind, Result};
use crate::event::{Event, schema};
use crate::ingest::{self, Contract, EventBatch, Rules};
use crate::store::Store;
use crate::table::{Change, Definition, Table, Transaction, TransactionId, retry_on_conflict};
use crate::task::blocking;
use crate::write::{Encoding, Staged, Staging};

/// A store's table of events, and how it is written.
#[derive(Debug, Clone)]
pub struct Appender {
    table: Table,
    encoding: Encoding,
    contracts: Arc<BTreeMap<String, Contract>>,
    masks_passwords: bool,
}

/// One of several appends that share a commit.
pub struct Request {
    pub batches: Vec<EventBatch>,
    /// The request's batch id, or the marks of its files. If one no longer has its expected value, the request counts
    /// as already committed.
    pub transaction_ids: Vec<TransactionId>,
}

impl Appender {
    pub fn new(store: Store, clock: Clock, encoding: Encoding, publish: Option<bool>) -> Self {
        let definition = Definition {
            name: schema::TABLE,
            schema: schema::file_schema(),
            partition: Some(schema::PARTITION),
            publish,
            is_derived: false,
        };
        Self { table: Table::new(store, clock, definition), encoding, contracts: Arc::default(), masks_passwords: true }
    }

    pub fn with_contracts(self, contracts: BTreeMap<String, Contract>) -> Self {
        Self { contracts: Arc::new(contracts), ..self }
    }

    pub fn with_masking(self, masks_passwords: bool) -> Self {
        Self { masks_passwords, ..self }
    }

    pub fn table(&self) -> &Table {
        &self.table
    }

    pub fn encoding(&self) -> Encoding {
        self.encoding
    }

    /// The rules of an append with these options.
    pub fn rules(&self, options: &AppendOptions) -> Result<Arc<Rules>> {
        let (contracts, clock) = (BTreeMap::clone(&self.contracts), self.table.clock().clone());
        let given = options.checked_rules()?.clone();
        let masks_passwords = self.masks_passwords && !given.is_trusted;
        Ok(Arc::new(Rules { contracts, clock, masks_passwords, dbt_nodes: Default::default(), ..given }))
    }

    /// Appends inputs in one commit, which is durable when this returns.
    pub async fn append(&self, inputs: Vec<Input>, options: &AppendOptions) -> Result<Appended> {
        let appended = async {
            let rules = self.rules(options)?;
            let names: Vec<String> = inputs.iter().map(|input| input.name().to_owned()).collect();
            let files = input::expand(inputs, self.table.store(), rules.source).await?;
            let mut appended = retry_on_conflict("the append", || self.try_append(&files, options, &rules)).await?;
            if files.is_empty() && !names.is_empty() {
                appended.warnings.push(format!("there are no files to read in {}", names.join(", ")));
            }
            Ok(appended)
        };
        appended.await.map_err(nothing_written)
    }

    /// `None` if another process committed the batch, or one of the files, first.
    async fn try_append(
        &self,
        inputs: &[Input],
        options: &AppendOptions,
        rules: &Arc<Rules>,
    ) -> Result<Option<Appended>> {
        let mut staging = Staging::new(self.table.begin().await?, self.encoding);
        let (appended, identities) = match self.stage_inputs(&mut staging, inputs, options, rules).await {
            Ok(staged) => staged,
            Err(error) => {
                staging.abandon().await;
                return Err(error);
            }
        };
        if appended.outcome == Outcome::AlreadyCommitted {
            self.table.finish_publishing().await?;
            return Ok(Some(appended));
        }
        Ok(staging.commit(Change::write(identities)).await?.map(|staged| completed(appended, &staged, 0)))
    }

    /// Commits parsed events together with `change`. `None` means that the change conflicts, and nothing was written.
    pub async fn commit(&self, batches: &[EventBatch], change: Change) -> Result<Option<Appended>> {
        self.commit_alone(Staging::new(self.table.begin().await?, self.encoding), batches, change).await
    }

    /// Commits several requests together, and returns a summary for each. The commit is durable when this returns.
    pub async fn commit_together(&self, requests: &[&Request]) -> Result<Vec<Appended>> {
        retry_on_conflict("the commit", || self.try_commit_together(requests)).await.map_err(nothing_written)
    }

    async fn try_commit_together(&self, requests: &[&Request]) -> Result<Option<Vec<Appended>>> {
        let staging = Staging::new(self.table.begin().await?, self.encoding);
        let (mut ids, mut names) = (Vec::new(), std::collections::HashSet::new());
        // For each request its events, or `None` if it repeats what has been committed.
        let mut fresh: Vec<Option<&[EventBatch]>> = Vec::new();
        for request in requests {
            let mut applies = true;
            for id in &request.transaction_ids {
                applies &= staging.snapshot().transaction_value(&id.name)? == id.expected && !names.contains(&id.name);
            }
            if applies {
                names.extend(request.transaction_ids.iter().map(|id| &id.name));
                ids.extend(request.transaction_ids.iter().cloned());
            }
            fresh.push(applies.then_some(&request.batches[..]));
        }
        let batches: Vec<&[EventBatch]> = fresh.iter().map(|batches| batches.unwrap_or_default()).collect();
        let Some(staged) = self.commit_all(staging, &batches, Change::write(ids)).await? else { return Ok(None) };
        let answers = fresh.iter().enumerate().map(|(index, batches)| match batches {
            Some(_) => completed(Appended::default(), &staged, index),
            None => Appended { outcome: Outcome::AlreadyCommitted, ..Appended::default() },
        });
        Ok(Some(answers.collect()))
    }

    /// Like [`Self::commit`], for events that runlog itself reports, which no contract may refuse.
    pub async fn record(&self, events: Vec<Event>, change: Change) -> Result<Option<Appended>> {
        self.record_within(self.table.begin().await?, events, change).await
    }

    /// Like [`Self::record`], for a change whose files were uploaded since `transaction` began.
    pub async fn record_within(
        &self,
        transaction: Transaction,
        events: Vec<Event>,
        change: Change,
    ) -> Result<Option<Appended>> {
        let batches = own_batches(events).await?;
        // Use the compact encoding. Otherwise each `maintain` report would give the next run a file to compact and
        // report.
        self.commit_alone(Staging::new(transaction, self.encoding.compact()), &batches, change).await
    }

    async fn commit_alone(&self, staging: Staging, batches: &[EventBatch], change: Change) -> Result<Option<Appended>> {
        let staged = self.commit_all(staging, &[batches], change).await?;
        Ok(staged.map(|staged| completed(Appended::default(), &staged, 0)))
    }

    async fn commit_all(
        &self,
        mut staging: Staging,
        requests: &[&[EventBatch]],
        change: Change,
    ) -> Result<Option<Staged>> {
        let mut descriptions = Descriptions::default();
        for (request, batches) in requests.iter().enumerate() {
            for batch in *batches {
                if let Err(error) = self.stage(&mut staging, &mut descriptions, batch, request).await {
                    staging.abandon().await;
                    return Err(error);
                }
            }
        }
        staging.commit(change).await
    }

    async fn stage(
        &self,
        staging: &mut Staging,
        descriptions: &mut Descriptions,
        batch: &EventBatch,
        request: usize,
    ) -> Result<()> {
        let mut events = batch.events.clone();
        if batch.has_descriptions {
            let snapshot = staging.snapshot().clone();
            events = descriptions.only_changed(&events, &self.table, &snapshot).await?;
        }
        let unchanged = batch.events.num_rows() - events.num_rows();
        staging.push(events, events_part(request)).await?;
        staging.count_skipped(unchanged, events_part(request));
        if let Some(cut_off) = &batch.cut_off {
            staging.delete_truncated(cut_off);
        }
        if let Some(violations) = &batch.violations {
            staging.push(violations.clone(), violations_part(request)).await?;
        }
        Ok(())
    }

    /// Stages the inputs' new events. Returns the summary, and the transaction ids that record the inputs as appended.
    async fn stage_inputs(
        &self,
        staging: &mut Staging,
        inputs: &[Input],
        options: &AppendOptions,
        rules: &Rules,
    ) -> Result<(Appended, Vec<TransactionId>)> {
        let batch_id = options.batch_id.as_ref().map(|id| identity::batch_id(id, &rules.destinations));
        let history = match &batch_id {
            Some(id) if staging.snapshot().transaction_value(&id.name)?.is_some() => {
                return Ok((Appended { outcome: Outcome::AlreadyCommitted, ..Appended::default() }, Vec::new()));
            }
            None if inputs.iter().any(Input::is_file) => History::of_store(staging.snapshot())?,
            _ => History::Ignored,
        };
        let (mut reading, mut descriptions) = (Reading::new(inputs, rules, history), Descriptions::default());
        while let Some((_, batch)) = reading.next().await? {
            self.stage(staging, &mut descriptions, &batch, 0).await?;
            if let Some(report) = &options.progress {
                report(reading.records());
            }
        }
        let batch_id = batch_id.filter(|_| reading.records() > 0);
        let (appended, marks) = reading.finish();
        let marks: Vec<NewMark> = marks.into_iter().map(|(_, mark)| mark).collect();
        Ok((appended, NewMark::transaction_ids(&marks, &rules.destinations).into_iter().chain(batch_id).collect()))
    }
}

pub fn nothing_written(error: Error) -> Error {
    if error.kind() == ErrorKind::OutcomeUnknown { error } else { error.with_hint("nothing was written") }
}

/// Parses an input that is small enough to hold in memory.
pub async fn read_whole(input: Input, rules: Arc<Rules>) -> Result<Vec<EventBatch>> {
    let Opened { name, content, .. } = input.open().await?;
    blocking(move || ingest::read_whole(&name, content, rules, usize::MAX)).await
}

/// Events that runlog itself reports, as they will be stored.
pub async fn own_batches(events: Vec<Event>) -> Result<Vec<EventBatch>> {
    read_whole(Input::events(events), Arc::new(Rules { is_trusted: true, ..Rules::default() })).await
}

/// The staged events are counted in two parts for each request.
fn events_part(request: usize) -> usize {
    2 * request
}

fn violations_part(request: usize) -> usize {
    2 * request + 1
}

/// Fills in what a commit did for one of the requests that shared it.
fn completed(mut appended: Appended, staged: &Staged, request: usize) -> Appended {
    let counts = |part: usize| staged.counts.get(part).copied().unwrap_or_default();
    appended.events = counts(events_part(request)).stored;
    appended.skipped = counts(events_part(request)).skipped;
    appended.quarantined = counts(violations_part(request)).stored;
    appended.outcome = if appended.skipped > 0 { Outcome::AlreadyCommitted } else { Outcome::Empty };
    if let Some(committed) = &staged.committed {
        appended.outcome = Outcome::Committed;
        appended.version = Some(committed.version);
        if let Some(error) = &committed.unpublished {
            appended
                .warnings
                .push(format!("committed, but parquet/ is behind until the next write: {}", error.message()));
        }
    }
    appended
}
