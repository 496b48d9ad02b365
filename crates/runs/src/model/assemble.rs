//! Which run each event belongs to. This is the one definition of a run. No I/O.
//!
//! Events are processed in time order, and no decision depends on a later event. So history can be processed a day at a
//! time, and one [`EventGroup`] can be replayed without the rest.

use std::collections::BTreeSet;

use hashbrown::{HashMap, HashSet};
use runlog_core::time::{Span, Timestamp};

use super::run::Run;
use super::run_builder::{LOOK_BACK, RunBuilder, Step, is_state_of_unique_run};
use crate::facts::fact::{Fact, Role};
use crate::facts::key::{EventGroup, ResourceKey, ResourceRef, write_key};

/// Steps that belong to no run. A start or an outcome that arrives late may yet claim them.
#[derive(Debug)]
pub(crate) struct UnpairedSteps {
    pub resource: ResourceKey,
    pub run_id: Option<String>,
    pub span: Span,
}

/// Steps that arrived while no run was in progress. The next run claims those within [`LOOK_BACK`] of it.
struct PendingSteps {
    resource: ResourceKey,
    run_id: Option<String>,
    steps: Vec<Step<String>>,
}

/// The runs and unpaired steps that the assembler is done with.
#[derive(Default)]
pub(crate) struct FinishedRuns {
    pub runs: Vec<Run>,
    pub(crate) unpaired: Vec<UnpairedSteps>,
}

#[derive(Default)]
pub(crate) struct Assembler {
    /// The runs that can still change, by resource and run id.
    live: HashMap<Vec<u8>, Box<RunBuilder>>,
    /// The runs whose ids are unique, by destination and run id.
    live_unique: HashMap<Vec<u8>, Box<RunBuilder>>,
    pending: HashMap<Vec<u8>, PendingSteps>,
    /// The environments in which runs have begun, other than production.
    environments: BTreeSet<String>,
    finished: FinishedRuns,
    /// Reused buffers for the current event's keys in `live` and `live_unique`.
    key: Vec<u8>,
    unique_key: Vec<u8>,
}

impl Assembler {
    /// Continues a stored open run. The facts that follow must be later than its last event.
    pub(crate) fn resume(&mut self, run: Run) {
        let builder = Box::new(RunBuilder::resume(run));
        let (run, mut key) = (&builder.run, Vec::new());
        self.environments.extend(run.resource.environment.clone());
        if builder.has_unique_id() {
            write_key(&mut key, run.group().resource, run.run_id.as_deref());
            self.live_unique.insert(key, builder);
        } else {
            write_key(&mut key, run.resource.borrowed(), run.run_id.as_deref());
            self.live.insert(key, builder);
        }
    }

    /// Processes facts, which must all be later than those already processed.
    pub(crate) fn take_all(&mut self, mut facts: Vec<&Fact<'_>>) {
        facts.sort_unstable();
        for instant in facts.chunk_by(|a, b| a.at == b.at) {
            let taken = self.end_before_restarts(instant);
            for (position, fact) in instant.iter().enumerate() {
                if !taken.contains(&position) {
                    self.take(fact);
                }
            }
        }
    }

    /// Without run ids, an outcome at the same instant as a start belongs to the run already in progress, if any.
    /// Processes the worst such outcome of each resource, and returns their positions in `instant`.
    fn end_before_restarts(&mut self, instant: &[&Fact<'_>]) -> HashSet<usize> {
        let anonymous = || instant.iter().enumerate().filter(|(_, fact)| fact.run_id.is_none());
        let starts = anonymous().filter(|(_, fact)| fact.role == Role::Start);
        let starting: HashSet<_> = starts.map(|(_, fact)| fact.resource).collect();
        let mut taken = HashSet::new();
        for (position, fact) in anonymous().rev() {
            if matches!(fact.role, Role::End(_)) && starting.contains(&fact.resource) {
                write_key(&mut self.key, fact.resource, None);
                if self.live.get(&self.key).is_some_and(|builder| builder.run.ended_at.is_none()) {
                    self.take(fact);
                    taken.insert(position);
                }
            }
        }
        taken
    }

    /// The open run of a step or a zombie that names no environment, if production has none. Outcomes are not matched
    /// like this, since a failure in production must never end up elsewhere.
    fn open_elsewhere(&mut self, fact: &Fact<'_>) -> Option<&mut RunBuilder> {
        let may_be_of_any = fact.role == Role::Zombie || (fact.role == Role::Step && fact.run_id.is_some());
        if !may_be_of_any || self.environments.is_empty() || fact.resource.environment.is_some() {
            return None;
        }
        let mut key = Vec::new();
        let mut is_open_in = |environment| {
            write_key(&mut key, ResourceRef { environment, ..fact.resource }, fact.run_id);
            self.live.get(&key).is_some_and(|builder| builder.run.is_open())
        };
        let is_elsewhere = !is_open_in(None) && self.environments.iter().any(|name| is_open_in(Some(name)));
        self.live.get_mut(&key).filter(|_| is_elsewhere).map(|builder| &mut **builder)
    }

    fn take(&mut self, fact: &Fact<'_>) {
        if let Some(builder) = self.open_elsewhere(fact) {
            return builder.take(fact);
        }
        write_key(&mut self.key, fact.resource, fact.run_id);
        // The environment that an outcome shows was not known when its run began.
        if fact.has_inferred_environment && fact.run_id.is_some() && !self.live.contains_key(&self.key) {
            let mut begun_as = Vec::new();
            write_key(&mut begun_as, ResourceRef { environment: None, ..fact.resource }, fact.run_id);
            let is_going = self.live.get(&begun_as).is_some_and(|builder| builder.run.is_open());
            let begun = is_going.then(|| self.live.remove(&begun_as)).flatten();
            self.live.extend(begun.map(|builder| (self.key.clone(), builder)));
        }
        // Without ids, a start begins the next run, and an end closes this one.
        let is_anonymous = fact.run_id.is_none();
        if let Some(builder) = self.live.get_mut(&self.key) {
            let is_superseded = is_anonymous && fact.role == Role::Start && !builder.has_closed_by(fact.at);
            if is_superseded {
                builder.run.closes_at = Some(fact.at);
            }
            if is_superseded || builder.has_closed_by(fact.at) {
                self.finish_live();
            }
        }
        if self.join_unique(fact) {
            return;
        }
        if let Some(builder) = self.live.get_mut(&self.key) {
            builder.take(fact);
        } else if fact.is_sign_of_life() {
            return;
        } else if fact.role == Role::Step {
            return self.wait(fact);
        } else {
            let builder = self.begin(fact);
            if builder.run.is_open() {
                self.environments.extend(builder.run.resource.environment.clone());
            }
            self.live.insert(self.key.clone(), builder);
        }
        if is_anonymous && matches!(fact.role, Role::End(_)) {
            self.finish_live();
        } else if is_state_of_unique_run(fact) {
            self.live_unique.extend(self.live.remove(&self.key).map(|builder| (self.unique_key.clone(), builder)));
        }
    }

    /// Adds the fact to the live run whose unique id it has. Returns whether such a run accepted it.
    fn join_unique(&mut self, fact: &Fact<'_>) -> bool {
        let EventGroup { resource, run_id } = fact.group();
        write_key(&mut self.unique_key, resource, run_id);
        let Some(builder) = self.live_unique.get_mut(&self.unique_key) else { return false };
        if builder.has_closed_by(fact.at) {
            self.finished.runs.extend(self.live_unique.remove(&self.unique_key).map(|builder| builder.finish()));
            return false;
        }
        // A zombie may have been reported under a name that the job has since changed.
        let is_its_zombie = fact.role == Role::Zombie && !self.live.contains_key(&self.key);
        let is_of_its_job = (fact.resource.kind, fact.resource.id)
            == (builder.run.resource.kind.as_deref(), builder.run.resource.id.as_deref());
        let joins = is_state_of_unique_run(fact) || is_its_zombie || is_of_its_job;
        if joins {
            builder.take(fact);
        }
        joins
    }

    fn finish_live(&mut self) {
        self.finished.runs.extend(self.live.remove(&self.key).map(|builder| builder.finish()));
    }

    fn wait(&mut self, fact: &Fact<'_>) {
        let nothing_yet = || PendingSteps {
            resource: fact.resource.into(),
            run_id: fact.run_id.map(str::to_owned),
            steps: Vec::new(),
        };
        self.pending.entry_ref(&self.key[..]).or_insert_with(nothing_yet).steps.push(fact.into());
    }

    fn begin(&mut self, fact: &Fact<'_>) -> Box<RunBuilder> {
        let mut steps = Vec::new();
        if let Some(mut pending) = self.pending.remove(&self.key) {
            // Without run ids, steps before a start do not belong to the run that it starts.
            let takes_none = fact.run_id.is_none() && fact.role == Role::Start;
            pending.give_up_before(if takes_none { Timestamp::MAX } else { fact.at - LOOK_BACK }, &mut self.finished);
            steps = pending.steps;
        }
        let first_event_at = steps.first().map_or(fact.at, |step| step.at);
        let mut builder = Box::new(RunBuilder::begin(fact.resource, fact.run_id, first_event_at));
        for step in &steps {
            builder.step(step);
        }
        builder.take(fact);
        builder
    }

    /// The runs that can still change.
    pub(crate) fn live(&self) -> impl Iterator<Item = &Run> + Clone {
        self.live.values().chain(self.live_unique.values()).map(|builder| &builder.run)
    }

    /// The earliest end of a run that can still change.
    pub(crate) fn earliest_live_end(&self) -> Option<Timestamp> {
        self.live().filter_map(|run| run.ended_at).min()
    }

    /// Removes and returns the runs and unpaired steps that no event at or after `now` can change.
    pub(crate) fn finished_by(&mut self, now: Timestamp) -> FinishedRuns {
        for live in [&mut self.live, &mut self.live_unique] {
            let closed = live.extract_if(|_, builder| builder.has_closed_by(now));
            self.finished.runs.extend(closed.map(|(_, builder)| builder.finish()));
        }
        self.pending.retain(|_, pending| {
            pending.give_up_before(now - LOOK_BACK, &mut self.finished);
            !pending.steps.is_empty()
        });
        std::mem::take(&mut self.finished)
    }

    /// Returns everything that is left, including open runs.
    pub(crate) fn finish(mut self) -> FinishedRuns {
        let mut finished = self.finished_by(Timestamp::MAX);
        let open = self.live.into_values().chain(self.live_unique.into_values());
        finished.runs.extend(open.map(|builder| builder.finish()));
        finished
    }
}

impl PendingSteps {
    fn give_up_before(&mut self, cutoff: Timestamp, finished: &mut FinishedRuns) {
        let old = self.steps.partition_point(|step| step.at < cutoff);
        if let Some(span) = Span::around(self.steps.drain(..old).map(|step| step.at)) {
            finished.unpaired.push(UnpairedSteps {
                resource: self.resource.clone(),
                run_id: self.run_id.clone(),
                span,
            });
        }
    }
}
