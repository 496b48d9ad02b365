//! Deriving the tables from all events, a day at a time. Memory use is proportional to one week's runs, and
//! a store of very many resources is derived in shares.
//!
//! Four steps work at once, on successive days: read, assemble, collect and write.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use arrow::array::RecordBatch;
use futures::{StreamExt, TryStreamExt, stream};
use hashbrown::HashSet;
use runlog_core::error::Result;
use runlog_core::table::{DataFile, Snapshot, Table};
use runlog_core::task::{blocking, lock};
use runlog_core::time::{DAY, Day, Timestamp};
use tokio::sync::mpsc::{Receiver, Sender, channel};

use super::files::RunsWriter;
use super::shares::{Shares, are_few};
use super::summaries::ResourceSummaries;
use crate::declared::Declarations;
use crate::facts::fact::Fact;
use crate::health::runs_summary::Edit;
use crate::health::table::{SummaryMap, edit_run, schemas_of, summary_of};
use crate::model::assemble::{Assembler, FinishedRuns};
use crate::model::families::Families;
use crate::model::outcome::Outcomes;
use crate::model::run::{self, Run};
use crate::model::run_builder::LOOK_BACK;
use crate::tools::dbt_schemas::{Artifacts, Inferred};
use crate::tools::read::{EVENT_COLUMNS, facts_in, notices_in};
use runlog_core::account::Connections;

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

/// Which events one derivation reads.
#[derive(Clone)]
enum Selection {
    /// All, unless they turn out to be of too many resources.
    AllIfFew,
    Share(Arc<Shares>, usize),
}

/// Writes every run to `output`, and the summaries of idle resources beside them. Returns every resource's summary.
pub(super) async fn build(
    events: &Table,
    snapshot: &Snapshot,
    connections: &Connections,
    declarations: &Declarations,
    output: &mut RunsWriter,
) -> Result<ResourceSummaries> {
    let store = output.table.store().clone();
    let mut resources = ResourceSummaries::new(&store, 0, declarations);
    if let Some(summaries) = build_some(events, snapshot, connections, Selection::AllIfFew, output).await? {
        resources.update(&summaries)?;
    } else {
        output.discard().await;
        let shares = Arc::new(Shares::plan(events, snapshot).await?);
        resources = ResourceSummaries::new(&store, shares.parts(), declarations);
        for share in 0..shares.count() {
            let summaries =
                build_some(events, snapshot, connections, Selection::Share(shares.clone(), share), output).await?;
            resources.update(&summaries.unwrap_or_default())?;
            resources.tidy(declarations, false, events.now(), output.encoding).await?;
        }
    }
    resources.update_states(connections).await?;
    Ok(resources)
}

/// `None` if the selection is of too many resources.
async fn build_some(
    events: &Table,
    snapshot: &Snapshot,
    connections: &Connections,
    selection: Selection,
    output: &mut RunsWriter,
) -> Result<Option<SummaryMap>> {
    let (send_events, receive_events) = channel(1);
    let (send_closed, receive_closed) = channel(1);
    let (send_rows, receive_rows) = channel(1);
    let (is_whole, mut summaries, of_runs, written) = tokio::join!(
        read(events, snapshot, connections, selection, send_events),
        blocking(move || assemble(receive_events, &send_closed)),
        blocking(move || collect(receive_closed, &send_rows)),
        write(receive_rows, output),
    );
    if !is_whole.and_then(|is_whole| written.map(|()| is_whole))? {
        return Ok(None);
    }
    for (resource, summary) in of_runs {
        let whole = summaries.entry(resource).or_default();
        (whole.runs, whole.task_reports) = (summary.runs, summary.task_reports);
    }
    for summary in summaries.values_mut() {
        summary.note_change(snapshot.version.unwrap_or(0), Timestamp::MIN);
    }
    Ok(Some(summaries))
}

// Each step stops early if the next has stopped, which happens only when `write` has an error to report.

/// Returns whether it has read the whole selection.
async fn read(
    events: &Table,
    snapshot: &Snapshot,
    connections: &Connections,
    selection: Selection,
    next: Sender<Partition>,
) -> Result<bool> {
    let mut days: BTreeMap<Option<Day>, Vec<Arc<DataFile>>> = BTreeMap::new();
    for file in snapshot.files() {
        days.entry(file.day).or_default().push(file.clone());
    }
    let seen = Arc::new(Mutex::new(HashSet::new()));
    let select = move |batch: RecordBatch| match &selection {
        Selection::AllIfFew => Ok(are_few(&mut lock(&seen), &batch).then_some(batch)),
        Selection::Share(shares, share) => shares.select(*share, &batch).map(Some),
    };
    let reads = days.into_iter().map(|(day, files)| read_day(events, day, files, select.clone()));
    let mut days = stream::iter(reads).buffered(2).boxed();
    while let Some(day) = days.try_next().await? {
        let Some(mut day) = day else { return Ok(false) };
        day.batches = day.batches.iter().map(|batch| super::placing::place(connections, batch)).collect();
        if next.send(day).await.is_err() {
            break;
        }
    }
    Ok(true)
}

/// `None` as soon as `select` gives that.
async fn read_day(
    events: &Table,
    day: Option<Day>,
    files: Vec<Arc<DataFile>>,
    select: impl Fn(RecordBatch) -> Result<Option<RecordBatch>> + Clone + Send + 'static,
) -> Result<Option<Partition>> {
    let mut batches = Vec::new();
    for file in files {
        let (decoding, select) = (events.fetch(&file).await?.batches(Some(EVENT_COLUMNS))?, select.clone());
        let selected = blocking(move || decoding.map(|batch| select(batch?)).collect::<Result<Option<Vec<_>>>>());
        let Some(selected) = selected.await? else { return Ok(None) };
        batches.extend(selected);
    }
    Ok(Some(Partition { day, batches }))
}

/// Returns the summaries, without the part that comes from runs.
fn assemble(mut days: Receiver<Partition>, next: &Sender<ClosedRuns>) -> SummaryMap {
    let (mut assembler, mut summaries) = (Assembler::default(), SummaryMap::new());
    let (mut inferred, mut families) = (Inferred::default(), Families::default());
    while let Some(Partition { day, batches }) = days.blocking_recv() {
        inferred.add(Artifacts::of(&batches), &mut summaries, schemas_of);
        let batches: Vec<RecordBatch> = batches.iter().map(|batch| inferred.place(batch)).collect();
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
        let runs = families.release(keep_unpaired(assembler.finished_by(now), &mut summaries), assembler.live());
        let complete_by = assembler.earliest_live_end().into_iter().chain(families.earliest_end()).min().unwrap_or(now);
        if next
            .blocking_send(ClosedRuns { runs, complete_by, first_growing_day: Some((now - LOOK_BACK).day()) })
            .is_err()
        {
            return summaries;
        }
    }
    let runs = families.release(keep_unpaired(assembler.finish(), &mut summaries), std::iter::empty());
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
            edit_run(&mut summaries, Edit::Add, &run);
            outcomes.add(&run);
            days.entry(run.day()).or_default().push(run);
        }
        for outcome in outcomes.complete_by(complete_by) {
            summary_of(&mut summaries, outcome.resource.borrowed()).runs.edit_outcome(Edit::Add, &outcome);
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
