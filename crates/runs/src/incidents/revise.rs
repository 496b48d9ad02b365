//! How incidents have changed since their last events, and whether to announce the changes. No I/O.

use std::collections::{BTreeSet, HashMap};

use itertools::Itertools;
use runlog_core::event::Severity;
use runlog_core::event::catalogue::{INCIDENT_OPENED, INCIDENT_RESOLVED, INCIDENT_UPDATED};
use runlog_core::text::{digest, shortened};
use runlog_core::time::{DAY, Timestamp};

use super::graph::Graph;
use super::grouping::{self, FLAP_WINDOW, IncidentGroup, key_of};
use super::origins::origins;
use super::trouble::{Trouble, Troubles};
use crate::declared::Declarations;
use crate::facts::key::ResourceKey;
use crate::health::incident::{ClosedBy, Incident, IncidentMember, RULES, TroubleKind};
use crate::health::latest_notices::PausedBy;
use crate::health::relations;
use crate::health::summary::{SortedSummaries, Summary};
use crate::signals::pass_time::{PassTime, apart};
use crate::tools;

/// After this many failures in a row, a flapping incident is announced as a lasting one.
const FAILURES_THAT_END_FLAPPING: usize = 3;
const MAX_OWNERS: usize = 100;

/// The most runs that one is followed out through.
const MAX_NESTING: usize = 8;
const MAX_NAME_CHARACTERS: usize = 300;

/// An event to write.
pub(crate) struct Revision {
    pub event_type: &'static str,
    pub at: Timestamp,
    pub root: ResourceKey,
    pub incident: Incident,
}

pub(crate) struct Reviser<'a> {
    pub summaries: &'a SortedSummaries,
    pub troubles: &'a Troubles<'a>,
    pub declarations: &'a Declarations,
    pub time: PassTime,
    /// Trouble that was last seen before this time is historical, and is not announced.
    pub news_from: Timestamp,
    /// Whether a node's name must come with its project.
    pub has_several_projects: bool,
}

impl<'a> Reviser<'a> {
    /// The events that bring the `current` incidents up to date, and open new ones.
    pub(crate) fn revise(&self, current: Vec<IncidentGroup<'a>>) -> Vec<Revision> {
        let graph =
            if self.troubles.is_empty() { Graph::default() } else { Graph::new(self.summaries, self.declarations) };
        let groups = grouping::place(current, self.summaries, self.troubles, &origins(&graph, self.troubles));
        let mut revised: Vec<Option<Incident>> = groups.iter().map(|group| self.still_open(group)).collect();
        let mut belongs_to = HashMap::new();
        for (group, incident) in groups.iter().zip(&revised) {
            let Some(incident) = incident else { continue };
            belongs_to.extend(group.members.iter().map(|key| (*key, incident.incident_id.clone())));
        }
        for (group, incident) in groups.iter().zip(&mut revised).filter(|(group, _)| group.members.is_empty()) {
            *incident = self.without_trouble(group, belongs_to.get(&group.root));
        }
        let changed = groups.iter().zip(revised).filter_map(|(group, incident)| Some((group, incident?)));
        changed.flat_map(|(group, incident)| self.revisions(group, incident)).collect()
    }

    /// The events that record the incident's new state. There are none if nothing has changed.
    fn revisions(&self, group: &IncidentGroup<'_>, incident: Incident) -> Vec<Revision> {
        let event_type = match group.stored() {
            None => INCIDENT_OPENED,
            Some(before) if !incident.announce && incident == (Incident { announce: false, ..before.clone() }) => {
                return Vec::new();
            }
            Some(_) if incident.resolved_at.is_some() => INCIDENT_RESOLVED,
            Some(_) => INCIDENT_UPDATED,
        };
        let types = [event_type].into_iter().chain(std::iter::repeat(INCIDENT_UPDATED));
        let mut parts: Vec<_> = types.zip(incident.in_parts(group.stored())).collect();
        if event_type == INCIDENT_RESOLVED {
            parts.reverse();
        }
        // The events must sort after the incident's last one, even if this machine's clock is behind.
        let first = group.before.as_ref().map_or(self.time.date(), |before| self.time.date().max(before.at.next()));
        let times = std::iter::successors(Some(first), |at| Some(at.next()));
        let revision = |((event_type, incident), at)| Revision { event_type, at, root: group.root.clone(), incident };
        parts.into_iter().zip(times).map(revision).collect()
    }

    fn is_muted(&self, key: &ResourceKey) -> bool {
        self.summaries.get(key).and_then(Summary::muted_until) > Some(self.time.now)
    }

    fn is_paused_by_setting(&self, key: &ResourceKey) -> bool {
        self.summaries.get(key).and_then(Summary::auto_paused_by) == Some(PausedBy::Setting)
    }

    /// The new state of an incident in which nothing is in trouble any more, or `None` to leave it unchanged.
    /// `successor` is the incident that its root has moved to.
    fn without_trouble(&self, group: &IncidentGroup<'_>, successor: Option<&String>) -> Option<Incident> {
        let before = group.before.as_ref().filter(|before| before.value.resolved_at.is_none())?;
        let (mut incident, now) = (before.value.clone(), self.time.now);
        let opened_at = Timestamp::from(incident.opened_at);
        let recoveries = group.stored_in_trouble().filter_map(|key| self.summaries.get(&key)?.recovered_at());
        let recovered_at = recoveries.max().filter(|at| *at >= opened_at);
        if successor.is_none() && recovered_at.into_iter().chain([opened_at]).any(|time| self.time.precedes(time)) {
            return None;
        }
        for member in &mut incident.resources {
            (member.in_trouble, member.paused) = (false, false);
        }
        let is_ignored = incident.environment.is_some() && !self.summaries.contains_key(&group.root);
        let is_dissolved =
            incident.rules < RULES && incident.quiet_since.is_none() && (successor.is_some() || recovered_at.is_none());
        incident.closed_by =
            self.closed_by(&group.root).or((is_ignored || is_dissolved).then_some(ClosedBy::Reassessment));
        let has_recovered = successor.is_none() && incident.closed_by.is_none();
        let quiet_since = match incident.quiet_since {
            // A pass whose time was ahead may have stored one in the future.
            Some(since) => now.max(before.at).min(since.into()),
            None => recovered_at.filter(|_| has_recovered).map_or(now, |at| at.min(now)),
        };
        if incident.flapping && has_recovered && now < quiet_since + FLAP_WINDOW {
            return Some(Incident { quiet_since: Some(quiet_since.to_datetime()), announce: false, ..incident });
        }
        incident.muted = self.is_muted(&group.root);
        let is_news = (successor.is_none() || is_dissolved) && incident.trouble != TroubleKind::Backfill;
        incident.announce = incident.announced_at.is_some() && !incident.muted && is_news;
        incident.opened_at = opened_at.min(quiet_since).to_datetime();
        Some(Incident { resolved_at: Some(quiet_since.to_datetime()), merged_into: successor.cloned(), ..incident })
    }

    fn closed_by(&self, root: &ResourceKey) -> Option<ClosedBy> {
        let summary = self.summaries.get(root)?;
        summary.is_retired().then_some(ClosedBy::Retire).or(summary.is_paused_by_hand().then_some(ClosedBy::Pause))
    }

    /// The new state of the group's incident. `None` if nothing in the group is in trouble.
    fn still_open(&self, group: &IncidentGroup<'_>) -> Option<Incident> {
        let first = &self.troubles[group.origins.first()?];
        let before = group.stored();
        let mut incident = before.cloned().unwrap_or_else(|| new_incident(&group.root, first, self.time.now));
        if incident.resolved_at.take().is_some() {
            (incident.flapping, incident.announced_at) = (true, None);
            incident.announced_size = incident.resources.len();
        }
        let troubles = || group.members.iter().map(|key| &self.troubles[key]);
        incident.quiet_since = None;
        incident.set_resources(self.members(group, &incident.resources));
        incident.owners = self.owners(&group.root, &incident.resources);
        (incident.environment, incident.rules) = (group.root.environment.clone(), RULES);
        incident.severity = troubles().map(|trouble| trouble.severity).fold(incident.severity, Severity::max);
        let is_newly_paused = |member: &IncidentMember| {
            member.in_trouble && !member.paused && self.is_paused_by_setting(&key_of(member, &group.root))
        };
        let has_new_pause = incident.resources.iter().any(is_newly_paused);
        // Trouble that an earlier pass found historical stays so, even if this pass's time is before that one's.
        let news_from = group
            .before
            .as_ref()
            .map_or(self.news_from, |before| self.news_from.max(before.at.min(self.time.clock) - DAY));
        incident.historical &= !has_new_pause && troubles().all(|trouble| trouble.latest < news_from);
        incident.muted = group.origins.iter().all(|origin| self.is_muted(origin));
        // What new rules make of an incident that people know of is no news.
        let is_reassessed = before.is_some_and(|before| before.rules < RULES) && incident.announced_at.is_some();
        if is_reassessed {
            (incident.announced_owners, incident.announced_size) = (incident.owners.clone(), incident.resources.len());
        }
        let is_news =
            has_new_pause || (!is_reassessed && (self.has_new_cause(group) || self.is_news(group, &incident)));
        incident.announce = !incident.muted && !incident.historical && is_news;
        if incident.announce {
            // A rule's event may be dated later than this pass, and must not look new to the next.
            let firings = troubles().filter(|trouble| trouble.kind == TroubleKind::Firing);
            let announced_at = firings.map(|firing| firing.latest).fold(self.time.date(), Timestamp::max);
            (incident.announced_at, incident.announced_size) =
                (Some(announced_at.to_datetime()), incident.resources.len());
            incident.announced_owners.clone_from(&incident.owners);
            for member in &mut incident.resources {
                member.paused = member.in_trouble && self.is_paused_by_setting(&key_of(member, &group.root));
            }
        }
        if let Some(trouble) = self.troubles.get(&group.root) {
            (incident.trouble, incident.signature) = (trouble.kind, trouble.signature.clone());
            (incident.cause, incident.cause_from) =
                (Some(trouble.cause.clone()), trouble.cause_from.and_then(ResourceKey::resource));
            incident.opened_at = incident.opened_at.min(trouble.began.to_datetime());
            let firing = self.summaries[&group.root].latest.firing.as_ref();
            incident.rows = firing.and_then(|firing| firing.value.rows.clone());
        }
        Some(incident)
    }

    /// Whether the incident has another root, unless that is only the same trouble seen from further inside.
    fn has_new_cause(&self, group: &IncidentGroup<'_>) -> bool {
        let Some(old_root) = group.stored().map(|before| key_of(before.root(), &group.root)) else { return false };
        let inwards = std::iter::successors(Some(&old_root), |key| self.troubles.get(key)?.due_to);
        let gives_a_reason = |key| self.troubles.get(key).is_some_and(|trouble| trouble.has_groupable_cause);
        let is_inside = inwards.take(MAX_NESTING).any(|key| *key == group.root);
        !is_inside || (gives_a_reason(&group.root) && !gives_a_reason(&old_root))
    }

    /// Whether an open incident has changed enough to be announced. The caller checks if it is muted or historical.
    fn is_news(&self, group: &IncidentGroup<'_>, incident: &Incident) -> bool {
        let mut troubles = group.members.iter().map(|key| &self.troubles[key]);
        let has_grown = incident.resources.len() > incident.announced_size;
        let (Some(before), Some(announced_at)) = (group.stored(), incident.announced_at.map(Timestamp::from)) else {
            let has_lasted = |it: &Trouble<'_>| {
                apart(self.time.now, it.began) >= FLAP_WINDOW || it.failures >= FAILURES_THAT_END_FLAPPING
            };
            return !incident.flapping || has_grown || troubles.any(has_lasted);
        };
        let has_new_rows = troubles.any(|trouble| trouble.kind == TroubleKind::Firing && trouble.latest > announced_at);
        // A long-running incident is announced again when it spreads, so that it does not hide new failures.
        let has_spread = has_grown && apart(self.time.now, announced_at) >= DAY;
        // An owner who would have heard of their own trouble must not miss it for being in a group.
        let has_new_owner = incident.owners.iter().any(|owner| !incident.announced_owners.contains(owner));
        incident.severity > before.severity || has_new_rows || has_spread || has_new_owner
    }

    /// The incident's members: the root, then earlier members in their existing order, then new ones.
    fn members(&self, group: &IncidentGroup<'_>, earlier: &[IncidentMember]) -> Vec<IncidentMember> {
        let in_trouble: BTreeSet<&ResourceKey> = group.members.iter().copied().collect();
        let announced_paused: BTreeSet<ResourceKey> =
            earlier.iter().filter(|member| member.paused).map(|member| key_of(member, &group.root)).collect();
        let earlier = earlier.iter().map(|member| key_of(member, &group.root));
        let all = [group.root.clone()].into_iter().chain(earlier).chain(in_trouble.iter().map(|key| (*key).clone()));
        let member = |key: ResourceKey| IncidentMember {
            resource_name: self.name(&key),
            paused: announced_paused.contains(&key) && self.is_paused_by_setting(&key),
            in_trouble: in_trouble.contains(&key),
            resource_type: key.kind.unwrap_or_default(),
            resource_id: key.id.unwrap_or_default(),
        };
        all.unique().map(member).collect()
    }

    fn name(&self, key: &ResourceKey) -> Option<String> {
        let name = shortened(self.summaries.get(key)?.name()?, MAX_NAME_CHARACTERS);
        Some(match tools::project_of(key).filter(|_| self.has_several_projects) {
            Some(project) => format!("{project}.{name}"),
            None => name.into_owned(),
        })
    }

    /// The owners of the members, and then of what the root runs inside, since that is about to fail with it.
    fn owners(&self, root: &ResourceKey, members: &[IncidentMember]) -> Vec<String> {
        let outwards =
            std::iter::successors(Some(root.clone()), |key| relations::parent(key, self.summaries.get(key)?));
        let keys = members.iter().map(|member| key_of(member, root)).chain(outwards.take(MAX_NESTING));
        let owner = |key: ResourceKey| {
            self.declarations.of(&key.resource()?).owner.or_else(|| relations::owner(&key, self.summaries))
        };
        let owners = keys.filter_map(owner).flat_map(|owners| owners.split(',')).map(str::trim);
        let owners = owners.filter(|owner| !owner.is_empty()).unique().take(MAX_OWNERS);
        owners.map(|owner| shortened(owner, MAX_NAME_CHARACTERS).into_owned()).collect()
    }
}

fn new_incident(root: &ResourceKey, trouble: &Trouble<'_>, now: Timestamp) -> Incident {
    let [destination, kind, id] = [&root.destination, &root.kind, &root.id].map(|part| part.as_deref().unwrap_or(""));
    let parts = [destination, kind, id, &trouble.signature, &trouble.began.rfc3339(), &now.rfc3339()];
    let id = digest(parts.into_iter().chain(root.environment.as_deref()));
    Incident {
        incident_id: format!("inc_{}", &id[..16]),
        opened_at: trouble.began.min(now).to_datetime(),
        resolved_at: None,
        closed_by: None,
        trouble: trouble.kind,
        severity: trouble.severity,
        cause: None,
        cause_from: None,
        signature: trouble.signature.clone(),
        resources: Vec::new(),
        resource_count: None,
        announced_owners: Vec::new(),
        environment: None,
        rules: RULES,
        owners: Vec::new(),
        url: None,
        rows: None,
        announce: false,
        announced_at: None,
        announced_size: 0,
        muted: false,
        historical: true,
        flapping: false,
        quiet_since: None,
        merged_into: None,
    }
}
