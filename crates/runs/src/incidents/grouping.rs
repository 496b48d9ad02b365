//! Which incident each resource in trouble belongs to. No I/O.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::time::Duration;

use runlog_core::time::Timestamp;

use super::trouble::{Trouble, Troubles};
use crate::facts::key::ResourceKey;
use crate::health::incident::{Incident, IncidentMember, TroubleKind};
use crate::health::misdated::CLOCK_SKEW;
use crate::health::summary::Summary;

/// Trouble that returns within this time is the same incident, flapping.
pub(super) const FLAP_WINDOW: Duration = Duration::from_hours(2);
/// Trouble with the same signature that begins within this time is one incident.
const SAME_ERROR_WINDOW: Duration = Duration::from_mins(10);

/// An incident, and the resources that are currently in trouble in it.
pub(crate) struct IncidentGroup<'a> {
    /// The incident as last stored. `None` for a new incident.
    pub before: Option<PreviousIncident<'a>>,
    pub root: ResourceKey,
    /// The members whose trouble has no upstream cause, earliest first.
    pub origins: Vec<&'a ResourceKey>,
    pub members: Vec<&'a ResourceKey>,
}

#[derive(Clone, Copy)]
pub(crate) struct PreviousIncident<'a> {
    pub incident: &'a Incident,
    /// The time of the incident's latest event.
    pub at: Timestamp,
}

pub(super) fn key_of(member: &IncidentMember, neighbour: &ResourceKey) -> ResourceKey {
    neighbour.in_same_destination(&member.resource_type, &member.resource_id)
}

/// The incidents that are open or may flap, with no members yet.
pub(crate) fn current(summaries: &BTreeMap<ResourceKey, Summary>, now: Timestamp) -> Vec<IncidentGroup<'_>> {
    let mut groups = Vec::new();
    for (key, summary) in summaries {
        let Some(latest) = &summary.latest.incident else { continue };
        let incident = &*latest.value;
        let has_recovered = incident.merged_into.is_none() && incident.closed_by.is_none();
        let is_just_before = |at: Timestamp| (at - CLOCK_SKEW..at + FLAP_WINDOW).contains(&now);
        if incident.resolved_at.is_none_or(|at| has_recovered && is_just_before(at.into())) {
            let (before, root) = (Some(PreviousIncident { incident, at: latest.at }), key_of(incident.root(), key));
            groups.push(IncidentGroup { before, root, origins: Vec::new(), members: Vec::new() });
        }
    }
    groups.sort_by_key(|group| group.before.map(|before| before.incident.opened_at));
    groups
}

/// The resources that an open incident lists as in trouble.
pub(crate) fn in_open_incidents(summaries: &BTreeMap<ResourceKey, Summary>) -> HashSet<ResourceKey> {
    let mut resources = HashSet::new();
    for (key, summary) in summaries {
        let members = summary.latest.incident.iter().flat_map(|latest| &latest.value.resources);
        resources.extend(members.filter(|member| member.in_trouble).map(|member| key_of(member, key)));
    }
    resources
}

struct Placer<'a, 'b> {
    summaries: &'a BTreeMap<ResourceKey, Summary>,
    troubles: &'b Troubles<'a>,
    groups: Vec<IncidentGroup<'a>>,
    /// The group in which each resource was in trouble at the last pass. `ever_in` has every group that lists it.
    was_in: HashMap<ResourceKey, usize>,
    ever_in: HashMap<ResourceKey, Vec<usize>>,
    /// By destination and signature: when each origin placed so far began, and its group.
    alike: HashMap<(&'a Option<String>, &'b str), BTreeMap<Timestamp, usize>>,
    /// The group of each failing origin placed so far, by its destination and the time of its latest failure.
    failures: BTreeMap<(&'a Option<String>, Timestamp), usize>,
}

/// Places each resource in one of the `groups`, or in a new one.
pub(crate) fn place<'a>(
    groups: Vec<IncidentGroup<'a>>,
    summaries: &'a BTreeMap<ResourceKey, Summary>,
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
        let group = group.unwrap_or(placer.groups.len());
        placer.add(group, origin, members);
    }
    placer.finish()
}

impl<'a, 'b> Placer<'a, 'b> {
    fn new(
        groups: Vec<IncidentGroup<'a>>,
        summaries: &'a BTreeMap<ResourceKey, Summary>,
        troubles: &'b Troubles<'a>,
    ) -> Self {
        let (mut was_in, mut ever_in) = (HashMap::new(), HashMap::<_, Vec<_>>::new());
        for (position, group) in groups.iter().enumerate() {
            for member in group.before.iter().flat_map(|before| &before.incident.resources) {
                ever_in.entry(key_of(member, &group.root)).or_default().push(position);
                if member.in_trouble {
                    was_in.insert(key_of(member, &group.root), position);
                }
            }
        }
        Self { summaries, troubles, groups, was_in, ever_in, alike: HashMap::new(), failures: BTreeMap::new() }
    }

    fn has_signature(&self, group: usize, trouble: &Trouble) -> bool {
        self.groups[group].before.is_some_and(|before| before.incident.signature == trouble.signature)
    }

    /// The group that the origin was already in. It stays there after the root has recovered, unless it has since
    /// failed with a different error.
    fn stays_in(&self, origin: &ResourceKey) -> Option<usize> {
        let (group, trouble) = (*self.was_in.get(origin)?, &self.troubles[origin]);
        let root = &self.groups[group].root;
        let recovered_at = self.summaries.get(root).and_then(Summary::last_success_at);
        let has_own_cause = !self.troubles.contains_key(root)
            && trouble.kind == TroubleKind::Failing
            && Some(trouble.latest) > recovered_at
            && !self.has_signature(group, trouble);
        (!has_own_cause).then_some(group)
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

    /// The group of the last failure just before a blocked origin. Something failed, though lineage does not show what:
    /// a tool that stops at its first failure also skips what is unrelated.
    fn blocked_by(&self, origin: &ResourceKey) -> Option<usize> {
        let blocked_at = Some(&self.troubles[origin]).filter(|trouble| trouble.kind == TroubleKind::Blocked)?.began;
        let just_before = (&origin.destination, blocked_at - SAME_ERROR_WINDOW)..=(&origin.destination, blocked_at);
        self.failures.range(just_before).next_back().map(|(_, group)| *group)
    }

    fn same_error(&self, origin: &ResourceKey) -> Option<usize> {
        let trouble = Some(&self.troubles[origin]).filter(|trouble| trouble.has_groupable_cause)?;
        let alike = self.alike.get(&(&origin.destination, trouble.signature.as_str()))?;
        alike
            .range(trouble.began - SAME_ERROR_WINDOW..=trouble.began + SAME_ERROR_WINDOW)
            .map(|(_, group)| *group)
            .next()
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
        self.groups[group].members.extend(members);
        let trouble = &self.troubles[origin];
        self.alike.entry((&origin.destination, &trouble.signature)).or_default().insert(trouble.began, group);
        if trouble.kind == TroubleKind::Failing {
            self.failures.insert((&origin.destination, trouble.latest), group);
        }
    }

    /// A group whose root has gone to another incident takes its earliest origin instead.
    fn finish(mut self) -> Vec<IncidentGroup<'a>> {
        for group in &mut self.groups {
            let has_left = self.troubles.contains_key(&group.root) && !group.members.contains(&&group.root);
            if let Some(origin) = group.origins.first().filter(|_| has_left) {
                group.root = (*origin).clone();
            }
        }
        self.groups
    }
}
