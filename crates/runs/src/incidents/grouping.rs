//! Which incident each resource in trouble belongs to. No I/O.

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use runlog_core::time::Timestamp;

use super::trouble::{Trouble, Troubles};
use crate::facts::key::ResourceKey;
use crate::health::incident::{Incident, IncidentMember, TroubleKind};
use crate::health::latest::Dated;
use crate::health::misdated::CLOCK_SKEW;
use crate::health::summary::{SortedSummaries, Summary};

/// Trouble that returns within this time is the same incident, flapping.
pub(super) const FLAP_WINDOW: Duration = Duration::from_hours(2);
/// Trouble with the same signature that begins within this time is one incident.
const SAME_ERROR_WINDOW: Duration = Duration::from_mins(10);

/// An incident, and the resources that are currently in trouble in it.
pub(crate) struct IncidentGroup<'a> {
    /// The incident as last stored, and the time of its latest event. `None` for a new incident.
    pub before: Option<Dated<Incident>>,
    pub root: ResourceKey,
    /// The members whose trouble has no upstream cause, earliest first.
    pub origins: Vec<&'a ResourceKey>,
    pub members: Vec<&'a ResourceKey>,
}

impl IncidentGroup<'_> {
    pub(crate) fn stored(&self) -> Option<&Incident> {
        self.before.as_ref().map(|before| &before.value)
    }

    /// The resources that the stored incident lists as in trouble.
    pub(crate) fn stored_in_trouble(&self) -> impl Iterator<Item = ResourceKey> {
        let members = self.stored().into_iter().flat_map(|incident| &incident.resources);
        members.filter(|member| member.in_trouble).map(|member| key_of(member, &self.root))
    }
}

pub(super) fn key_of(member: &IncidentMember, neighbour: &ResourceKey) -> ResourceKey {
    neighbour.neighbour(&member.resource_type, &member.resource_id)
}

/// Whether the incident is open, or has just recovered and so may flap.
pub(crate) fn is_current(incident: &Incident, now: Timestamp) -> bool {
    let has_recovered = incident.merged_into.is_none() && incident.closed_by.is_none();
    let is_just_before = |at: Timestamp| (at - CLOCK_SKEW..at + FLAP_WINDOW).contains(&now);
    incident.resolved_at.is_none_or(|at| has_recovered && is_just_before(at.into()))
}

/// The incidents that are open or may flap, with no members yet.
pub(crate) fn current<'a>(
    summaries: &SortedSummaries,
    troubles: &Troubles<'a>,
    now: Timestamp,
) -> Vec<IncidentGroup<'a>> {
    let mut groups = Vec::new();
    for (key, summary) in summaries.iter().filter(|(_, it)| it.incident.latest().is_some_and(|it| is_current(it, now)))
    {
        let Some(before) = summary.incident.current() else { continue };
        let mut root =
            ResourceKey { environment: before.value.environment.clone(), ..key_of(before.value.root(), key) };
        // An incident from before there were environments is in the one where its root is in trouble.
        if before.value.rules == 0
            && let Some((first, _)) = troubles.range::<&ResourceKey, _>(&root..).next()
            && first.in_production() == root
        {
            root = (*first).clone();
        }
        groups.push(IncidentGroup { before: Some(before), root, origins: Vec::new(), members: Vec::new() });
    }
    groups.sort_by_key(|group| group.stored().map(|incident| incident.opened_at));
    groups
}

/// A destination and an environment.
type Place<'a> = (&'a Option<String>, &'a Option<String>);

fn place_of(key: &ResourceKey) -> Place<'_> {
    (&key.destination, &key.environment)
}

struct Placer<'a, 'b> {
    summaries: &'a SortedSummaries,
    troubles: &'b Troubles<'a>,
    groups: Vec<IncidentGroup<'a>>,
    /// The group in which each resource was in trouble at the last pass. `ever_in` has every group that lists it.
    was_in: HashMap<ResourceKey, usize>,
    ever_in: HashMap<ResourceKey, Vec<usize>>,
    /// By place and signature: when each origin placed so far began, and its group.
    alike: HashMap<(Place<'a>, &'b str), BTreeMap<Timestamp, usize>>,
    /// The group of each failing origin placed so far, by its place and the time of its latest failure.
    failures: BTreeMap<(Place<'a>, Timestamp), usize>,
    /// The group of each failure placed so far, by the id of its run and by that of its parent.
    by_run: HashMap<(Place<'a>, &'b str), usize>,
    /// The group of each failure placed so far, by [`fault_of`].
    by_fault: HashMap<(Place<'a>, Fault<'b>), usize>,
}

/// The id of the run around a failure, its time and its cause.
type Fault<'b> = (&'b str, Timestamp, &'b str);

/// One step that builds several things fails them all at once. Its error may name any of them, so their signatures differ.
fn fault_of<'b>(trouble: &'b Trouble<'_>) -> Option<Fault<'b>> {
    let parent = trouble.setback.as_ref()?.parent_run_id.as_deref()?;
    Some((parent, trouble.latest, &*trouble.cause)).filter(|_| trouble.kind == TroubleKind::Failing)
}

/// Places each resource in one of the `groups`, or in a new one.
pub(crate) fn place<'a>(
    groups: Vec<IncidentGroup<'a>>,
    summaries: &'a SortedSummaries,
    troubles: &Troubles<'a>,
    origins: &BTreeMap<&'a ResourceKey, &'a ResourceKey>,
) -> Vec<IncidentGroup<'a>> {
    let mut placer = Placer::new(groups, summaries, troubles);
    let mut by_origin: BTreeMap<(Timestamp, &ResourceKey), Vec<&ResourceKey>> = BTreeMap::new();
    for (key, origin) in origins {
        by_origin.entry((troubles[origin].began, origin)).or_default().push(key);
    }
    // Origins that already have an incident go first, so that new origins can join them.
    let mut newcomers = Vec::new();
    for ((_, origin), members) in by_origin {
        match placer.stays_in(origin).or_else(|| placer.takes_over(origin, &members)) {
            Some(group) => placer.add(group, origin, members),
            None => newcomers.push((origin, members)),
        }
    }
    newcomers.sort_by_key(|(origin, _)| troubles[origin].kind == TroubleKind::Blocked);
    for (origin, members) in newcomers {
        let group =
            placer.returns_to(origin).or_else(|| placer.blocked_by(origin)).or_else(|| placer.same_error(origin));
        let group = group.or_else(|| placer.same_fault(origin)).unwrap_or(placer.groups.len());
        placer.add(group, origin, members);
    }
    placer.finish()
}

impl<'a, 'b> Placer<'a, 'b> {
    fn new(groups: Vec<IncidentGroup<'a>>, summaries: &'a SortedSummaries, troubles: &'b Troubles<'a>) -> Self {
        let (mut was_in, mut ever_in) = (HashMap::new(), HashMap::<_, Vec<_>>::new());
        for (position, group) in groups.iter().enumerate() {
            for member in group.stored().into_iter().flat_map(|incident| &incident.resources) {
                ever_in.entry(key_of(member, &group.root)).or_default().push(position);
                if member.in_trouble {
                    was_in.insert(key_of(member, &group.root), position);
                }
            }
        }
        Self {
            summaries,
            troubles,
            groups,
            was_in,
            ever_in,
            alike: HashMap::new(),
            failures: BTreeMap::new(),
            by_run: HashMap::new(),
            by_fault: HashMap::new(),
        }
    }

    fn has_signature(&self, group: usize, trouble: &Trouble<'_>) -> bool {
        self.groups[group].stored().is_some_and(|incident| incident.signature == trouble.signature)
    }

    /// The group that the origin was already in. It stays there, also after the root has recovered, unless it has since
    /// failed for a reason of its own.
    fn stays_in(&self, origin: &ResourceKey) -> Option<usize> {
        let (group, trouble) = (*self.was_in.get(origin)?, &self.troubles[origin]);
        let IncidentGroup { root, before, .. } = &self.groups[group];
        if root == origin || trouble.kind != TroubleKind::Failing {
            return Some(group);
        }
        let before = before.as_ref()?;
        let is_alike = self.has_signature(group, trouble);
        // Older rules also grouped by an error that gives no reason.
        if before.value.rules == 0 && is_alike && !trouble.has_groupable_cause {
            return None;
        }
        let has_failed_anew = match self.troubles.get(root) {
            Some(of_root) => {
                trouble.has_groupable_cause && trouble.latest > before.at && of_root.signature != trouble.signature
            }
            None => Some(trouble.latest) > self.summaries.get(root).and_then(Summary::mended_or_retired_at),
        };
        (is_alike || !has_failed_anew).then_some(group)
    }

    /// Makes the origin the root of a group whose root it explains, since a cause may be reported after its effect.
    fn takes_over(&mut self, origin: &ResourceKey, members: &[&ResourceKey]) -> Option<usize> {
        let rooted_at = |key: &&ResourceKey| self.was_in.get(*key).filter(|group| self.groups[**group].root == **key);
        let group = *members.iter().filter_map(rooted_at).min()?;
        self.groups[group].root = origin.clone();
        Some(group)
    }

    fn returns_to(&self, origin: &ResourceKey) -> Option<usize> {
        self.ever_in.get(origin)?.iter().copied().find(|group| self.has_signature(*group, &self.troubles[origin]))
    }

    /// The group of a failure in the same run as a blocked origin, or else of the last one just before it. Something
    /// failed, though lineage does not show what: a tool that stops at its first failure also skips what is unrelated.
    fn blocked_by(&self, origin: &'a ResourceKey) -> Option<usize> {
        let (trouble, place) =
            (Some(&self.troubles[origin]).filter(|it| it.kind == TroubleKind::Blocked)?, place_of(origin));
        let in_same_run = run_ids(trouble).find_map(|id| self.by_run.get(&(place, id)));
        let just_before =
            || self.failures.range((place, trouble.began - SAME_ERROR_WINDOW)..=(place, trouble.began)).next_back();
        in_same_run.or_else(|| Some(just_before()?.1)).copied()
    }

    fn same_error(&self, origin: &ResourceKey) -> Option<usize> {
        let trouble = Some(&self.troubles[origin]).filter(|trouble| trouble.has_groupable_cause)?;
        let alike = self.alike.get(&(place_of(origin), trouble.signature.as_str()))?;
        alike
            .range(trouble.began - SAME_ERROR_WINDOW..=trouble.began + SAME_ERROR_WINDOW)
            .map(|(_, group)| *group)
            .next()
    }

    fn same_fault(&self, origin: &'a ResourceKey) -> Option<usize> {
        let troubles = self.troubles;
        let trouble = Some(&troubles[origin]).filter(|trouble| trouble.has_groupable_cause)?;
        self.by_fault.get(&(place_of(origin), fault_of(trouble)?)).copied()
    }

    fn add(&mut self, group: usize, origin: &'a ResourceKey, members: Vec<&'a ResourceKey>) {
        if group == self.groups.len() {
            self.groups.push(IncidentGroup {
                before: None,
                root: origin.clone(),
                origins: Vec::new(),
                members: Vec::new(),
            });
        }
        self.groups[group].origins.push(origin);
        let (troubles, place) = (self.troubles, place_of(origin));
        let trouble = &troubles[origin];
        self.alike.entry((place, &trouble.signature)).or_default().insert(trouble.began, group);
        self.by_fault.extend(fault_of(trouble).map(|fault| ((place, fault), group)));
        if trouble.kind == TroubleKind::Failing && trouble.failures > 0 {
            self.failures.insert((place, trouble.latest), group);
        }
        for member in members.iter().map(|key| &troubles[key]).filter(|member| member.kind == TroubleKind::Failing) {
            for id in run_ids(member) {
                self.by_run.entry((place, id)).or_insert(group);
            }
        }
        self.groups[group].members.extend(members);
    }

    /// A group whose root has gone to another incident takes its earliest origin instead. One in which all trouble
    /// is paused has none.
    fn finish(mut self) -> Vec<IncidentGroup<'a>> {
        for group in &mut self.groups {
            if group.members.iter().all(|key| self.troubles[key].is_paused) {
                (group.origins, group.members) = (Vec::new(), Vec::new());
            }
            let has_left = self.troubles.contains_key(&group.root) && !group.members.contains(&&group.root);
            if let Some(origin) = group.origins.first().filter(|_| has_left) {
                group.root = (*origin).clone();
            }
        }
        self.groups
    }
}

/// The ids of the run that failed or was blocked, and of its parent.
fn run_ids<'a>(trouble: &'a Trouble<'_>) -> impl Iterator<Item = &'a str> {
    trouble.setback.iter().flat_map(|run| [&run.run_id, &run.parent_run_id]).flatten().map(String::as_str)
}
