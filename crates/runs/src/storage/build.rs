//! Deriving the tables from all events, a day at a time. Memory use is proportional to one week's runs.
//!
//! Four steps work at once, on successive days: read, assemble, collect and write.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::RecordBatch;
use futures::{StreamExt, TryStreamExt, stream};
use runlog_core::error::Result;
use runlog_core::table::{DataFile, Snapshot, Table};
use runlog_core::task::blocking;
use runlog_core::time::{DAY, Day, Timestamp};
use tokio::sync::mpsc::{Receiver, Sender, channel};

use super::files::RunsWriter;
use crate::facts::fact::Fact;
use crate::health::table::{ResourceSummaries, SummaryMap, summary_of};
use crate::model::assemble::{Assembler, FinishedRuns};
use crate::model::outcome::Outcomes;
use crate::model::run::{self, Run};
use crate::model::run_builder::LOOK_BACK;
use crate::tools::connections::Connections;
use crate::tools::read::{EVENT_COLUMNS, facts_in, notices_in};

/// The rows of one partition, of the events or of `runs`.
struct Partition {
    day: Option<Day>,
    batches: Vec<RecordBatch>,
}

/// Runs that no later event can change.
struct ClosedRuns {
    runs: Vec<Run>,
    /// Every run that ended before this time has been sent.
    complete_by: Timestamp,
    /// No run of an earlier day will follow.
    first_growing_day: Option<Day>,
}

/// Writes every run to `output`, and returns every resource's summary.
pub(crate) async fn build(
    events: &Table,
    snapshot: &Snapshot,
    connections: &Connections,
    output: &mut RunsWriter,
) -> Result<ResourceSummaries> {
    let (send_events, receive_events) = channel(1);
    let (send_closed, receive_closed) = channel(1);
    let (send_rows, receive_rows) = channel(1);
    let (read, mut summaries, of_runs, written) = tokio::join!(
        read(events, snapshot, connections, send_events),
        blocking(move || assemble(receive_events, &send_closed)),
        blocking(move || collect(receive_closed, &send_rows)),
        write(receive_rows, output),
    );
    read.and(written)?;
    for (resource, summary) in of_runs {
        summaries.entry(resource).or_default().runs = summary.runs;
    }
    for summary in summaries.values_mut() {
        summary.note_change(snapshot.version.unwrap_or(0), Timestamp::MIN);
    }
    for (resource, state) in connections.states() {
        summaries.entry(resource).or_default().imported = Some(state);
    }
    Ok(ResourceSummaries::new(&summaries))
}

// Each step stops early if the next has stopped, which happens only when `write` has an error to report.

async fn read(events: &Table, snapshot: &Snapshot, connections: &Connections, next: Sender<Partition>) -> Result<()> {
    let mut days: BTreeMap<Option<Day>, Vec<Arc<DataFile>>> = BTreeMap::new();
    for file in snapshot.files() {
        days.entry(file.day).or_default().push(file.clone());
    }
    let reads = days.into_iter().map(|(day, files)| read_day(events, day, files));
    let mut days = stream::iter(reads).buffered(2).boxed();
    while let Some(mut day) = days.try_next().await? {
        day.batches = day.batches.iter().map(|batch| connections.place(batch)).collect();
        if next.send(day).await.is_err() {
            break;
        }
    }
    Ok(())
}

async fn read_day(events: &Table, day: Option<Day>, files: Vec<Arc<DataFile>>) -> Result<Partition> {
    let mut batches = Vec::new();
    for file in files {
        let decoding = events.fetch(&file).await?.batches(Some(EVENT_COLUMNS))?;
        batches.extend(blocking(move || decoding.collect::<Result<Vec<_>>>()).await?);
    }
    Ok(Partition { day, batches })
}

/// Returns the summaries, without the part that comes from runs.
fn assemble(mut days: Receiver<Partition>, next: &Sender<ClosedRuns>) -> SummaryMap {
    let (mut assembler, mut summaries) = (Assembler::default(), SummaryMap::new());
    while let Some(Partition { day, batches }) = days.blocking_recv() {
        for notice in batches.iter().flat_map(notices_in).flatten() {
            summary_of(&mut summaries, notice.resource).add_notice(&notice);
        }
        let mut facts: Vec<Fact<'_>> = Vec::with_capacity(batches.iter().map(RecordBatch::num_rows).sum());
        facts.extend(batches.iter().flat_map(facts_in));
        for fact in &facts {
            summary_of(&mut summaries, fact.resource).add_fact(fact);
        }
        assembler.take_all(facts.iter().collect());

        let Some(now) = day.map(|day| day.start() + DAY) else { continue };
        let runs = keep_unpaired(assembler.finished_by(now), &mut summaries);
        let complete_by = assembler.earliest_live_end().unwrap_or(now);
        if next
            .blocking_send(ClosedRuns { runs, complete_by, first_growing_day: Some((now - LOOK_BACK).day()) })
            .is_err()
        {
            return summaries;
        }
    }
    let runs = keep_unpaired(assembler.finish(), &mut summaries);
    let _ = next.blocking_send(ClosedRuns { runs, complete_by: Timestamp::MAX, first_growing_day: None });
    summaries
}

fn keep_unpaired(finished: FinishedRuns, summaries: &mut SummaryMap) -> Vec<Run> {
    for steps in finished.unpaired {
        summary_of(summaries, steps.resource.borrowed()).unpaired.add(steps.run_id, steps.span);
    }
    finished.runs
}

/// Gathers runs into days. Returns the part of each summary that comes from them.
fn collect(mut closed: Receiver<ClosedRuns>, next: &Sender<Partition>) -> SummaryMap {
    let (mut outcomes, mut summaries) = (Outcomes::default(), SummaryMap::new());
    let mut days: BTreeMap<Option<Day>, Vec<Run>> = BTreeMap::new();
    let send = |(day, mut runs): (Option<Day>, Vec<Run>)| {
        runs.sort_by_cached_key(Run::happened_at);
        next.blocking_send(Partition { day, batches: vec![run::to_batch(&runs)] }).is_ok()
    };
    while let Some(ClosedRuns { runs, complete_by, first_growing_day }) = closed.blocking_recv() {
        for run in runs {
            summary_of(&mut summaries, run.resource.borrowed()).runs.add_run(&run);
            outcomes.add(&run);
            days.entry(run.day()).or_default().push(run);
        }
        for outcome in outcomes.complete_by(complete_by) {
            summary_of(&mut summaries, outcome.resource.borrowed()).runs.add_outcome(&outcome);
        }
        let growing = days.split_off(&first_growing_day);
        if !std::mem::replace(&mut days, growing).into_iter().all(send) {
            return summaries;
        }
    }
    // Open runs have a file even if there are none.
    days.entry(None).or_default();
    let _ = days.into_iter().all(send);
    summaries
}

async fn write(mut days: Receiver<Partition>, output: &mut RunsWriter) -> Result<()> {
    while let Some(Partition { day, batches }) = days.recv().await {
        output.write(day, batches).await?;
    }
    Ok(())
}
