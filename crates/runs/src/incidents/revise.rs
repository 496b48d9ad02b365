//! How incidents have changed since their last events, and whether to announce the changes. No I/O.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use itertools::Itertools;
use runlog_core::event::Severity;
use runlog_core::event::catalogue::{INCIDENT_OPENED, INCIDENT_RESOLVED, INCIDENT_UPDATED};
use runlog_core::text::{digest, shortened};
use runlog_core::time::{DAY, Timestamp};

use super::graph::Graph;
use super::grouping::{self, FLAP_WINDOW, IncidentGroup, key_of};
use super::trouble::{Trouble, Troubles};
use crate::declared::Declarations;
use crate::facts::key::ResourceKey;
use crate::facts::notice::NoticeKind;
use crate::health::incident::{ClosedBy, Incident, IncidentMember, TroubleKind};
use crate::health::latest_notices::PausedBy;
use crate::health::summary::Summary;
use crate::signals::pass_time::{PassTime, apart};

/// After this many failures in a row, a flapping incident is announced as a lasting one.
const FAILURES_THAT_END_FLAPPING: usize = 3;
const MAX_OWNERS: usize = 10;
const MAX_NAME_CHARACTERS: usize = 300;

/// An event to write.
pub(crate) struct Revision {
    pub event_type: &'static str,
    pub at: Timestamp,
    pub root: ResourceKey,
    pub incident: Incident,
}

pub(crate) struct Reviser<'a> {
    pub summaries: &'a BTreeMap<ResourceKey, Summary>,
    pub troubles: &'a Troubles<'a>,
    pub declarations: &'a Declarations,
    pub time: PassTime,
    /// Trouble that was last seen before this time is historical, and is not announced.
    pub news_from: Timestamp,
}

impl Reviser<'_> {
    pub(crate) fn revise(&self) -> Vec<Revision> {
        let graph =
            if self.troubles.is_empty() { Graph::default() } else { Graph::new(self.summaries, self.declarations) };
        let current = grouping::current(self.summaries, self.time.now);
        let groups = grouping::place(current, self.summaries, self.troubles, &graph.origins(self.troubles));
        let mut revised: Vec<Option<Incident>> = groups.iter().map(|group| self.still_open(group)).collect();
        let mut belongs_to = HashMap::new();
        for (group, incident) in groups.iter().zip(&revised) {
            let Some(incident) = incident else { continue };
            belongs_to.extend(group.members.iter().map(|key| (*key, incident.incident_id.clone())));
        }
        for (group, incident) in groups.iter().zip(&mut revised).filter(|(group, _)| group.members.is_empty()) {
            *incident = self.without_trouble(group, belongs_to.get(&group.root));
        }
        groups.into_iter().zip(revised).filter_map(|(group, incident)| self.revision(group, incident?)).collect()
    }

    /// The event that records the incident's new state. `None` if nothing has changed.
    fn revision(&self, group: IncidentGroup<'_>, incident: Incident) -> Option<Revision> {
        let event_type = match group.before {
            None => INCIDENT_OPENED,
            Some(before)
                if !incident.announce && incident == (Incident { announce: false, ..before.incident.clone() }) =>
            {
                return None;
            }
            Some(_) if incident.resolved_at.is_some() => INCIDENT_RESOLVED,
            Some(_) => INCIDENT_UPDATED,
        };
        // The event must sort after the incident's last one, even if this machine's clock is behind.
        let at = group.before.map_or(self.time.date(), |before| self.time.date().max(before.at.next()));
        Some(Revision { event_type, at, root: group.root, incident })
    }

    fn is_muted(&self, key: &ResourceKey) -> bool {
        self.summaries.get(key).and_then(Summary::muted_until) > Some(self.time.now)
    }

    fn is_paused_by_setting(&self, key: &ResourceKey) -> bool {
        self.summaries.get(key).and_then(Summary::auto_paused_by) == Some(PausedBy::Setting)
    }

    /// Whether the incident began, or any of its trouble ended, after this pass's time.
    fn is_behind(&self, incident: &Incident, root: &ResourceKey) -> bool {
        let in_trouble = incident.resources.iter().filter(|member| member.in_trouble);
        let recoveries = in_trouble.filter_map(|member| self.summaries.get(&key_of(member, root))?.recovered_at());
        recoveries.chain([incident.opened_at.into()]).any(|time| self.time.precedes(time))
    }

    /// The new state of an incident in which nothing is in trouble any more, or `None` to leave it unchanged.
    /// `successor` is the incident that its root has moved to.
    fn without_trouble(&self, group: &IncidentGroup<'_>, successor: Option<&String>) -> Option<Incident> {
        let before = group.before.filter(|before| before.incident.resolved_at.is_none())?;
        if successor.is_none() && self.is_behind(before.incident, &group.root) {
            return None;
        }
        let (mut incident, now) = (before.incident.clone(), self.time.now);
        for member in &mut incident.resources {
            (member.in_trouble, member.paused) = (false, false);
        }
        // A pass whose time was ahead may have stored a `quiet_since` in the future.
        let quiet_since = incident.quiet_since.map_or(now, |since| now.max(before.at).min(since.into())).to_datetime();
        incident.closed_by = self.closed_by(&group.root, incident.opened_at.into());
        let has_recovered = successor.is_none() && incident.closed_by.is_none();
        if incident.flapping && has_recovered && now < Timestamp::from(quiet_since) + FLAP_WINDOW {
            return Some(Incident { quiet_since: Some(quiet_since), announce: false, ..incident });
        }
        incident.muted = self.is_muted(&group.root);
        incident.announce = incident.announced_at.is_some() && !incident.muted && successor.is_none();
        incident.opened_at = incident.opened_at.min(quiet_since);
        Some(Incident { resolved_at: Some(quiet_since), merged_into: successor.cloned(), ..incident })
    }

    fn closed_by(&self, root: &ResourceKey, opened_at: Timestamp) -> Option<ClosedBy> {
        let summary = self.summaries.get(root)?;
        if summary.is_retired() {
            Some(ClosedBy::Retire)
        } else if summary.is_paused_by_hand() {
            Some(ClosedBy::Pause)
        } else if summary.last(NoticeKind::Resumed) >= Some(opened_at) && summary.last_success_at() < Some(opened_at) {
            Some(ClosedBy::Resume)
        } else {
            None
        }
    }

    /// The new state of the group's incident. `None` if nothing in the group is in trouble.
    fn still_open(&self, group: &IncidentGroup<'_>) -> Option<Incident> {
        let first = &self.troubles[group.origins.first()?];
        let before = group.before.map(|before| before.incident);
        let mut incident = before.cloned().unwrap_or_else(|| new_incident(&group.root, first, self.time.now));
        if incident.resolved_at.take().is_some() {
            (incident.flapping, incident.announced_at) = (true, None);
            incident.announced_size = incident.resources.len();
        }
        let troubles = || group.members.iter().map(|key| &self.troubles[key]);
        incident.quiet_since = None;
        incident.resources = self.members(group, &incident.resources);
        incident.severity = troubles().map(|trouble| trouble.severity).fold(incident.severity, Severity::max);
        let is_newly_paused = |member: &IncidentMember| {
            member.in_trouble && !member.paused && self.is_paused_by_setting(&key_of(member, &group.root))
        };
        let has_new_pause = incident.resources.iter().any(is_newly_paused);
        // Trouble that an earlier pass found historical stays so, even if this pass's time is before that one's.
        let news_from =
            group.before.map_or(self.news_from, |before| self.news_from.max(before.at.min(self.time.clock) - DAY));
        incident.historical &= !has_new_pause && troubles().all(|trouble| trouble.latest < news_from);
        incident.muted = group.origins.iter().all(|origin| self.is_muted(origin));
        let is_rerooted = before.is_some_and(|before| key_of(before.root(), &group.root) != group.root);
        let is_news = is_rerooted || has_new_pause || self.is_news(group, &incident);
        incident.announce = !incident.muted && !incident.historical && is_news;
        if incident.announce {
            // A rule's event may be dated later than this pass, and must not look new to the next.
            let firings = troubles().filter(|trouble| trouble.kind == TroubleKind::Firing);
            let announced_at = firings.map(|firing| firing.latest).fold(self.time.date(), Timestamp::max);
            (incident.announced_at, incident.announced_size) =
                (Some(announced_at.to_datetime()), incident.resources.len());
            for member in &mut incident.resources {
                member.paused = member.in_trouble && self.is_paused_by_setting(&key_of(member, &group.root));
            }
        }
        // The cause is left alone while only its numbers change.
        if let Some(trouble) = self.troubles.get(&group.root)
            && (incident.announce || is_rerooted || incident.cause.is_none() || incident.signature != trouble.signature)
        {
            (incident.trouble, incident.signature) = (trouble.kind, trouble.signature.clone());
            incident.cause = Some(trouble.cause.clone());
            incident.opened_at = incident.opened_at.min(trouble.began.to_datetime());
            let firing = self.summaries[&group.root].latest.firing.as_ref();
            incident.rows = firing.and_then(|firing| firing.value.rows.clone());
        }
        incident.owners = self.owners(&group.root, &incident.resources);
        Some(incident)
    }

    /// Whether an open incident has changed enough to be announced. The caller checks if it is muted or historical.
    fn is_news(&self, group: &IncidentGroup<'_>, incident: &Incident) -> bool {
        let mut troubles = group.members.iter().map(|key| &self.troubles[key]);
        let has_grown = incident.resources.len() > incident.announced_size;
        let (Some(before), Some(announced_at)) = (group.before, incident.announced_at.map(Timestamp::from)) else {
            let has_lasted = |it: &Trouble| {
                apart(self.time.now, it.began) >= FLAP_WINDOW || it.failures >= FAILURES_THAT_END_FLAPPING
            };
            return !incident.flapping || has_grown || troubles.any(has_lasted);
        };
        let has_new_rows = troubles.any(|trouble| trouble.kind == TroubleKind::Firing && trouble.latest > announced_at);
        // A long-running incident is announced again when it spreads, so that it does not hide new failures.
        let has_spread = has_grown && apart(self.time.now, announced_at) >= DAY;
        incident.severity > before.incident.severity || has_new_rows || has_spread
    }

    /// The incident's members: the root, then earlier members in their existing order, then new ones.
    fn members(&self, group: &IncidentGroup<'_>, earlier: &[IncidentMember]) -> Vec<IncidentMember> {
        let in_trouble: BTreeSet<&ResourceKey> = group.members.iter().copied().collect();
        let announced_paused: BTreeSet<ResourceKey> =
            earlier.iter().filter(|member| member.paused).map(|member| key_of(member, &group.root)).collect();
        let earlier = earlier.iter().map(|member| key_of(member, &group.root));
        let all = [group.root.clone()].into_iter().chain(earlier).chain(in_trouble.iter().map(|key| (*key).clone()));
        let member = |key: ResourceKey| IncidentMember {
            resource_name: self
                .summaries
                .get(&key)
                .and_then(Summary::name)
                .map(|name| shortened(name, MAX_NAME_CHARACTERS).into_owned()),
            paused: announced_paused.contains(&key) && self.is_paused_by_setting(&key),
            in_trouble: in_trouble.contains(&key),
            resource_type: key.kind.unwrap_or_default(),
            resource_id: key.id.unwrap_or_default(),
        };
        all.unique().map(member).collect()
    }

    fn owners(&self, root: &ResourceKey, members: &[IncidentMember]) -> Vec<String> {
        let owner = |member: &IncidentMember| {
            let declared = self.declarations.of(&member.resource()).owner;
            declared.or_else(|| self.summaries.get(&key_of(member, root))?.owner())
        };
        members.iter().filter_map(owner).unique().take(MAX_OWNERS).map(str::to_owned).collect()
    }
}

fn new_incident(root: &ResourceKey, trouble: &Trouble, now: Timestamp) -> Incident {
    let [destination, kind, id] = [&root.destination, &root.kind, &root.id].map(|part| part.as_deref().unwrap_or(""));
    let id = digest([destination, kind, id, &trouble.signature, &trouble.began.rfc3339(), &now.rfc3339()]);
    Incident {
        incident_id: format!("inc_{}", &id[..16]),
        opened_at: trouble.began.min(now).to_datetime(),
        resolved_at: None,
        closed_by: None,
        trouble: trouble.kind,
        severity: trouble.severity,
        cause: None,
        signature: trouble.signature.clone(),
        resources: Vec::new(),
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
