//! Deriving the tables from all events, a day at a time. Memory follows the runs of one week.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::RecordBatch;
use futures::{StreamExt, stream};

use super::assemble::{Assembler, Finished};
use super::fact::{self, Fact};
use super::files::Output;
use super::health::{Resources, Summaries, summary_of};
use super::outcome::Outcomes;
use super::progress::LOOK_BACK;
use super::run::{self, Run};
use crate::error::Result;
use crate::table::{DataFile, Snapshot, Table};
use crate::task::blocking;
use crate::time::{DAY, Day, Timestamp};

/// The rows of some days.
type Days = Vec<(Option<Day>, RecordBatch)>;

/// Writes every run to `output`.
pub(super) async fn build(events: &Table, snapshot: &Snapshot, output: &mut Output) -> Result<Resources> {
    let mut files: BTreeMap<Option<Day>, Vec<Arc<DataFile>>> = BTreeMap::new();
    for file in snapshot.files() {
        files.entry(file.day).or_default().push(file.clone());
    }
    // The next day is decoded, and the last one's runs are encoded, while this one is assembled.
    let reads = files.into_iter().map(|(day, files)| async move { (day, read(events, &files).await) });
    let mut days = stream::iter(reads).buffered(2).boxed();
    let (mut builder, mut ready) = (Builder::default(), Days::new());
    let mut next = days.next().await;
    while let Some((day, batches)) = next {
        let batches = batches?;
        let assembling = blocking(move || {
            let ready = builder.take_day(day, &batches);
            (builder, ready)
        });
        let written;
        ((builder, ready), written, next) = tokio::join!(assembling, write(output, ready), days.next());
        written?;
    }
    write(output, ready).await?;
    let version = snapshot.version.unwrap_or(0);
    let (rest, resources) = blocking(move || builder.finish(version)).await;
    write(output, rest).await?;
    Ok(resources)
}

async fn read(events: &Table, files: &[Arc<DataFile>]) -> Result<Vec<RecordBatch>> {
    let mut batches = Vec::new();
    for file in files {
        let decoding = events.fetch(file).await?.batches(Some(fact::COLUMNS))?;
        batches.extend(blocking(move || decoding.collect::<Result<Vec<_>>>()).await?);
    }
    Ok(batches)
}

async fn write(output: &mut Output, days: Days) -> Result<()> {
    for (day, batch) in days {
        output.write(day, vec![batch]).await?;
    }
    Ok(())
}

#[derive(Default)]
struct Builder {
    assembler: Assembler,
    outcomes: Outcomes,
    summaries: Summaries,
    /// Runs whose day may still get more.
    unwritten: BTreeMap<Option<Day>, Vec<Run>>,
}

impl Builder {
    /// Takes one day's events, and returns the days of runs that are now whole.
    fn take_day(&mut self, day: Option<Day>, batches: &[RecordBatch]) -> Days {
        for notice in batches.iter().flat_map(fact::notices).flatten() {
            summary_of(&mut self.summaries, notice.resource).add_notice(&notice);
        }
        let facts: Vec<Fact<'_>> = batches.iter().flat_map(fact::facts).collect();
        for fact in facts.iter().filter(|fact| fact.is_sign_of_life()) {
            summary_of(&mut self.summaries, fact.resource).strays.add_sign_of_life(fact.at);
        }
        self.assembler.take_all(facts.iter().collect());
        let Some(now) = day.map(|day| day.start() + DAY) else { return Days::new() };

        let finished = self.assembler.finished_by(now);
        self.keep(finished, self.assembler.earliest_live_end().unwrap_or(now));
        let unfinished = self.unwritten.split_off(&Some((now - LOOK_BACK).day()));
        to_batches(std::mem::replace(&mut self.unwritten, unfinished))
    }

    /// Every run that ended before `complete_by` has now finished.
    fn keep(&mut self, finished: Finished, complete_by: Timestamp) {
        for strays in finished.strays {
            summary_of(&mut self.summaries, strays.resource.borrowed()).strays.add(strays.run_id, strays.span);
        }
        for run in finished.runs {
            summary_of(&mut self.summaries, run.resource.borrowed()).runs.add_run(&run);
            self.outcomes.add(&run);
            self.unwritten.entry(run.day()).or_default().push(run);
        }
        for outcome in self.outcomes.complete_by(complete_by) {
            summary_of(&mut self.summaries, outcome.resource.borrowed()).runs.add_outcome(&outcome);
        }
    }

    fn finish(mut self, version: u64) -> (Days, Resources) {
        let finished = std::mem::take(&mut self.assembler).finish();
        self.keep(finished, Timestamp::MAX);
        self.unwritten.entry(None).or_default();
        for summary in self.summaries.values_mut() {
            summary.note_change(version, Timestamp::MIN);
        }
        (to_batches(self.unwritten), Resources::new(&self.summaries))
    }
}

fn to_batches(days: BTreeMap<Option<Day>, Vec<Run>>) -> Days {
    let to_batch = |(day, mut runs): (Option<Day>, Vec<Run>)| {
        runs.sort_by_key(Run::happened_at);
        (day, run::to_batch(&runs))
    };
    days.into_iter().map(to_batch).collect()
}
