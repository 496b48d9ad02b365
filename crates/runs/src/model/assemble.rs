//! Which run each event belongs to. This is the one definition of a run. No I/O.
//!
//! Events are taken in order of time, and nothing depends on a later one. So history can be
//! taken a day at a time, and one group of events can be taken again without the rest.

use hashbrown::{HashMap, HashSet};
use runlog_core::time::{Span, Timestamp};

use super::progress::{LOOK_BACK, Progress, Step, is_state_of_unique_run};
use super::run::Run;
use crate::facts::fact::{Fact, Role};
use crate::facts::key::{EventGroup, ResourceKey, write_key};

/// Steps that belong to no run. A start or an outcome that arrives late may yet claim them.
#[derive(Debug)]
pub(crate) struct UnpairedSteps {
    pub resource: ResourceKey,
    pub run_id: Option<String>,
    pub span: Span,
}

/// Steps that came when no run was going. The next run takes those of the last week.
struct Waiting {
    resource: ResourceKey,
    run_id: Option<String>,
    steps: Vec<Step<String>>,
}

/// What no later event can change.
#[derive(Default)]
pub(crate) struct Finished {
    pub runs: Vec<Run>,
    pub(crate) unpaired: Vec<UnpairedSteps>,
}

#[derive(Default)]
pub(crate) struct Assembler {
    /// By resource and run id.
    live: HashMap<Vec<u8>, Box<Progress>>,
    /// The runs whose ids are unique, by destination and run id.
    live_unique: HashMap<Vec<u8>, Box<Progress>>,
    waiting: HashMap<Vec<u8>, Waiting>,
    finished: Finished,
    /// The two keys of the event being taken.
    key: Vec<u8>,
    unique_key: Vec<u8>,
}

impl Assembler {
    /// Carries on with an open run. Only events later than its last may follow.
    pub(crate) fn resume(&mut self, run: Run) {
        let progress = Box::new(Progress::resume(run));
        let (run, mut key) = (&progress.run, Vec::new());
        if progress.has_unique_id() {
            write_key(&mut key, run.group().resource, run.run_id.as_deref());
            self.live_unique.insert(key, progress);
        } else {
            write_key(&mut key, run.resource.borrowed(), run.run_id.as_deref());
            self.live.insert(key, progress);
        }
    }

    /// Takes facts that are all later than those taken before.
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

    /// Without ids, an outcome at the instant of a start belongs to the run that was going, if one was.
    /// Takes those outcomes, the worst of each resource, and returns their positions.
    fn end_before_restarts(&mut self, instant: &[&Fact<'_>]) -> HashSet<usize> {
        let anonymous = || instant.iter().enumerate().filter(|(_, fact)| fact.run_id.is_none());
        let starts = anonymous().filter(|(_, fact)| fact.role == Role::Start);
        let starting: HashSet<_> = starts.map(|(_, fact)| fact.resource).collect();
        let mut taken = HashSet::new();
        for (position, fact) in anonymous().rev() {
            if matches!(fact.role, Role::End(_)) && starting.contains(&fact.resource) {
                write_key(&mut self.key, fact.resource, None);
                if self.live.get(&self.key).is_some_and(|progress| progress.run.ended_at.is_none()) {
                    self.take(fact);
                    taken.insert(position);
                }
            }
        }
        taken
    }

    fn take(&mut self, fact: &Fact<'_>) {
        write_key(&mut self.key, fact.resource, fact.run_id);
        // Without ids, a start begins the next run, and an end closes this one.
        let is_anonymous = fact.run_id.is_none();
        if let Some(progress) = self.live.get_mut(&self.key) {
            let is_superseded = is_anonymous && fact.role == Role::Start && !progress.has_closed_by(fact.at);
            if is_superseded {
                progress.run.closes_at = Some(fact.at);
            }
            if is_superseded || progress.has_closed_by(fact.at) {
                self.finish_live();
            }
        }
        if self.join_unique(fact) {
            return;
        }
        if let Some(progress) = self.live.get_mut(&self.key) {
            progress.take(fact);
        } else if fact.is_sign_of_life() {
            return;
        } else if fact.role == Role::Step {
            return self.wait(fact);
        } else {
            let progress = self.begin(fact);
            self.live.insert(self.key.clone(), progress);
        }
        if is_anonymous && matches!(fact.role, Role::End(_)) {
            self.finish_live();
        } else if is_state_of_unique_run(fact) {
            self.live_unique.extend(self.live.remove(&self.key).map(|progress| (self.unique_key.clone(), progress)));
        }
    }

    /// Gives the fact to the run that has its id as a unique id. Returns whether there is one that the fact belongs to.
    fn join_unique(&mut self, fact: &Fact<'_>) -> bool {
        let EventGroup { resource, run_id } = fact.group();
        write_key(&mut self.unique_key, resource, run_id);
        let Some(progress) = self.live_unique.get_mut(&self.unique_key) else { return false };
        if progress.has_closed_by(fact.at) {
            self.finished.runs.extend(self.live_unique.remove(&self.unique_key).map(|progress| progress.finish()));
            return false;
        }
        // A zombie may have been reported under a name that the job has since changed.
        let is_its_zombie = fact.role == Role::Zombie && !self.live.contains_key(&self.key);
        let joins = is_state_of_unique_run(fact) || is_its_zombie || fact.resource == progress.run.resource.borrowed();
        if joins {
            progress.take(fact);
        }
        joins
    }

    fn finish_live(&mut self) {
        self.finished.runs.extend(self.live.remove(&self.key).map(|progress| progress.finish()));
    }

    fn wait(&mut self, fact: &Fact<'_>) {
        let nothing_yet =
            || Waiting { resource: fact.resource.into(), run_id: fact.run_id.map(str::to_owned), steps: Vec::new() };
        self.waiting.entry_ref(&self.key[..]).or_insert_with(nothing_yet).steps.push(fact.into());
    }

    fn begin(&mut self, fact: &Fact<'_>) -> Box<Progress> {
        let mut steps = Vec::new();
        if let Some(mut waiting) = self.waiting.remove(&self.key) {
            // Without ids, what came before a start is not that run's.
            let takes_none = fact.run_id.is_none() && fact.role == Role::Start;
            waiting.give_up_before(if takes_none { Timestamp::MAX } else { fact.at - LOOK_BACK }, &mut self.finished);
            steps = waiting.steps;
        }
        let first_event_at = steps.first().map_or(fact.at, |step| step.at);
        let mut progress = Box::new(Progress::begin(fact.resource, fact.run_id, first_event_at));
        for step in &steps {
            progress.step(step);
        }
        progress.take(fact);
        progress
    }

    /// The earliest end of a run that can still change.
    pub(crate) fn earliest_live_end(&self) -> Option<Timestamp> {
        self.live.values().chain(self.live_unique.values()).filter_map(|progress| progress.run.ended_at).min()
    }

    /// Hands over what no event from `now` on can change.
    pub(crate) fn finished_by(&mut self, now: Timestamp) -> Finished {
        for live in [&mut self.live, &mut self.live_unique] {
            let closed = live.extract_if(|_, progress| progress.has_closed_by(now));
            self.finished.runs.extend(closed.map(|(_, progress)| progress.finish()));
        }
        self.waiting.retain(|_, waiting| {
            waiting.give_up_before(now - LOOK_BACK, &mut self.finished);
            !waiting.steps.is_empty()
        });
        std::mem::take(&mut self.finished)
    }

    /// Hands over all the rest, open runs included.
    pub(crate) fn finish(mut self) -> Finished {
        let mut finished = self.finished_by(Timestamp::MAX);
        let open = self.live.into_values().chain(self.live_unique.into_values());
        finished.runs.extend(open.map(|progress| progress.finish()));
        finished
    }
}

impl Waiting {
    fn give_up_before(&mut self, cutoff: Timestamp, finished: &mut Finished) {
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
