//! Families: the runs that are connected as parents, children and siblings, and so are settled together. No I/O.

use hashbrown::{HashMap, HashSet};
use runlog_core::time::Timestamp;

use super::periods::Periods;
use super::run::Run;
use super::settle::settle;
use super::ties::Tie;

/// Settles runs as a history is read in time order. A finished run waits until its whole family has finished.
#[derive(Default)]
pub(crate) struct Families {
    waiting: Vec<Run>,
    periods: Periods,
}

impl Families {
    /// Takes the runs that have `finished`, and returns those that no `live` run can affect, settled.
    pub(crate) fn release<'a>(&mut self, finished: Vec<Run>, live: impl Iterator<Item = &'a Run> + Clone) -> Vec<Run> {
        live.clone().for_each(|run| self.periods.add(run));
        finished.iter().for_each(|run| self.periods.add(run));
        let mut runs = finished;
        runs.append(&mut self.waiting);
        let must_wait = in_live_families(&runs, live);
        let mut positions = 0..;
        self.waiting.extend(runs.extract_if(.., |_| positions.next().is_some_and(|at| must_wait.contains(&at))));
        settle(&mut runs, &self.periods);
        runs
    }

    /// The earliest time at which a waiting run can end.
    pub(crate) fn earliest_end(&self) -> Option<Timestamp> {
        self.waiting.iter().map(Run::happened_at).min()
    }
}

/// The positions of the `runs` that are in a family with a live run.
fn in_live_families<'a, 'b: 'a>(runs: &'a [Run], live: impl Iterator<Item = &'b Run> + Clone) -> HashSet<usize> {
    let live = live.map(|run| -> &'a Run { run });
    let named_by = |run| [Tie::as_child(run), Tie::by_link(run)].into_iter().flatten();
    let named: HashSet<Tie<'a>> = runs.iter().chain(live.clone()).flat_map(named_by).collect();
    if named.is_empty() {
        return HashSet::new();
    }
    let ties = |run| named_by(run).chain(Tie::as_parent(run).filter(|tie| named.contains(tie)));
    let mut by_tie: HashMap<Tie<'a>, Vec<usize>> = HashMap::new();
    for (position, run) in runs.iter().enumerate() {
        ties(run).for_each(|tie| by_tie.entry(tie).or_default().push(position));
    }
    let (mut reached, mut to_follow) = (HashSet::new(), Vec::from_iter(live.flat_map(ties)));
    while let Some(tie) = to_follow.pop() {
        for position in by_tie.remove(&tie).unwrap_or_default() {
            if reached.insert(position) {
                to_follow.extend(ties(&runs[position]));
            }
        }
    }
    reached
}
