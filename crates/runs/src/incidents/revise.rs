//! How incidents have changed since their last events. No I/O.

use std::collections::{BTreeSet, HashMap};

use itertools::Itertools;
use runlog_core::event::Severity;
use runlog_core::event::catalogue::{INCIDENT_OPENED, INCIDENT_RESOLVED, INCIDENT_UPDATED};
use runlog_core::text::digest;
use runlog_core::time::{DAY, Timestamp};

use super::graph::Graph;
use super::grouping::{self, FLAP_WINDOW, IncidentGroup, key_of};
use super::origins::origins;
use super::situation::Situation;
use super::trouble::Trouble;
use crate::facts::key::ResourceKey;
use crate::facts::notice::INCIDENT_TYPE;
use crate::health::incident::{ClosedBy, Incident, IncidentMember, IncidentTeam, News, RULES};
use crate::tools;

/// An event to write.
pub(crate) struct Revision {
    pub event_type: &'static str,
    pub at: Timestamp,
    pub root: ResourceKey,
    pub incident: Incident,
    /// What an update changed, in words.
    pub changes: Option<String>,
}

impl<'a> Situation<'a> {
    /// The events that bring the `current` incidents up to date, and open new ones.
    pub(crate) fn revise(&self, current: Vec<IncidentGroup<'a>>) -> Vec<Revision> {
        let graph =
            if self.troubles.is_empty() { Graph::default() } else { Graph::new(self.summaries, self.declarations) };
        let groups = grouping::place(current, self.summaries, self.troubles, &origins(&graph, self.troubles));
        let mut revised: Vec<Option<Incident>> = groups.iter().map(|group| self.still_open(group, &graph)).collect();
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
            Some(before)
                if !incident.announce && incident == (Incident { announce: false, news: None, ..before.clone() }) =>
            {
                return Vec::new();
            }
            Some(_) if incident.resolved_at.is_some() => INCIDENT_RESOLVED,
            Some(_) => INCIDENT_UPDATED,
        };
        let changes = group.stored().filter(|_| event_type == INCIDENT_UPDATED).map(|it| incident.changes_since(it));
        let types = [event_type].into_iter().chain(std::iter::repeat(INCIDENT_UPDATED));
        let mut parts: Vec<_> = types.zip(incident.in_parts(group.stored())).collect();
        if event_type == INCIDENT_RESOLVED {
            parts.reverse();
        }
        // The events must sort after the incident's last one, even if this machine's clock is behind.
        let first = group.before.as_ref().map_or(self.time.date(), |before| self.time.date().max(before.at.next()));
        let times = std::iter::successors(Some(first), |at| Some(at.next()));
        let revision = |((event_type, incident), at)| Revision {
            event_type,
            at,
            root: group.root.clone(),
            incident,
            changes: changes.clone(),
        };
        parts.into_iter().zip(times).map(revision).collect()
    }

    /// An incident is muted by its own mute, or if all of its `origins` are.
    fn note_mute(&self, incident: &mut Incident, root: &ResourceKey, origins: &[&ResourceKey]) {
        let own = self.muted_from(&root.in_production().neighbour(INCIDENT_TYPE, &incident.incident_id));
        let of_origins: Option<Vec<Timestamp>> = origins.iter().map(|origin| self.muted_from(origin)).collect();
        let from = own.max(of_origins.into_iter().flatten().max());
        (incident.muted, incident.muted_from) = (from.is_some(), from.map(Timestamp::to_datetime));
    }

    /// The new state of an incident in which nothing is in trouble any more, or `None` to leave it unchanged.
    /// `successor` is the incident that its root has moved to.
    fn without_trouble(&self, group: &IncidentGroup<'_>, successor: Option<&String>) -> Option<Incident> {
        let before = group.before.as_ref().filter(|before| before.value.resolved_at.is_none())?;
        let (mut incident, now) = (before.value.clone(), self.time.now);
        // If it had recovered, and was only being watched for flapping, it is no part of its root's next incident.
        let has_broken_anew = successor.is_some() && incident.quiet_since.is_some();
        let successor = successor.filter(|_| !has_broken_anew);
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
        (incident.announce, incident.news) = (false, None);
        self.note_mute(&mut incident, &group.root, &[&group.root]);
        incident.teams = self.teams(group, &incident, true);
        if incident.flapping && has_recovered && !has_broken_anew && now < quiet_since + FLAP_WINDOW {
            return Some(Incident { quiet_since: Some(quiet_since.to_datetime()), ..incident });
        }
        incident.merged_into = successor.cloned();
        incident.announce = incident.announced_at.is_some() && !incident.muted && !incident.ends_quietly();
        incident.opened_at = opened_at.min(quiet_since).to_datetime();
        Some(Incident { resolved_at: Some(quiet_since.to_datetime()), ..incident })
    }

    fn closed_by(&self, root: &ResourceKey) -> Option<ClosedBy> {
        let summary = self.summaries.get(root)?;
        summary.is_retired().then_some(ClosedBy::Retire).or(summary.is_paused_by_hand().then_some(ClosedBy::Pause))
    }

    /// The new state of the group's incident. `None` if nothing in the group is in trouble.
    fn still_open(&self, group: &IncidentGroup<'_>, graph: &Graph) -> Option<Incident> {
        let first = &self.troubles[group.origins.first()?];
        let before = group.stored();
        let mut incident = before.cloned().unwrap_or_else(|| new_incident(&group.root, first, self.time.now));
        if incident.resolved_at.take().is_some() {
            (incident.flapping, incident.announced_at) = (true, None);
            incident.announced_size = incident.resources.len();
            incident.release(self.time.date());
        }
        let troubles = || group.members.iter().map(|key| &self.troubles[key]);
        incident.quiet_since = None;
        incident.set_resources(self.members(group, &incident.resources));
        incident.owners = self.owners(&group.root, &incident);
        incident.project = tools::project_of(&group.root).map(str::to_owned);
        (incident.environment, incident.rules) = (group.root.environment.clone(), RULES);
        incident.severity = troubles().map(|trouble| trouble.severity).fold(incident.severity, Severity::max);
        // Trouble that an earlier pass found historical stays so, even if this pass's time is before that one's.
        let news_from = group
            .before
            .as_ref()
            .map_or(self.news_from, |before| self.news_from.max(before.at.min(self.time.clock) - DAY));
        incident.historical &= !self.has_new_pause(group, &incident)
            && troubles().all(|trouble| trouble.latest < news_from && !trouble.is_pulled);
        self.note_mute(&mut incident, &group.root, &group.origins);
        let news = self.announce(group, &mut incident);
        let is_held = incident.historical || (incident.announced_at.is_none() && news.is_none());
        incident.teams = self.teams(group, &incident, is_held);
        if before.is_some_and(|before| has_changed_hands(before, &incident)) {
            incident.release(self.time.date());
        }
        // The search costs as much as the graph is large, so it is made only when someone may be told.
        if incident.announce || before.is_none_or(|it| it.root() != incident.root() || it.teams != incident.teams) {
            self.note_waiting(graph, &group.root, &mut incident);
        }
        if let Some(trouble) = self.troubles.get(&group.root) {
            (incident.trouble, incident.signature) = (trouble.kind, trouble.signature.clone());
            (incident.cause, incident.cause_from) =
                (Some(trouble.cause.clone()), trouble.cause_from.and_then(ResourceKey::resource));
            incident.opened_at = incident.opened_at.min(trouble.began.to_datetime());
            let firing = self.summaries[&group.root].latest.firing.as_ref();
            incident.rows = firing.and_then(|firing| firing.value.rows.clone());
        } else if incident.news == Some(News::Reminder) {
            // The root's error is of no use to whoever must mend what is left.
            incident.cause_from = first.cause_from.unwrap_or(group.origins[0]).resource();
            incident.cause = incident.cause_from.as_ref().map(|resource| format!("{resource}: {}", first.cause));
        }
        Some(incident)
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
}

/// Whether it was some teams' to mend, and is now only others'.
fn has_changed_hands(before: &Incident, now: &Incident) -> bool {
    let mut were_responsible = before.teams.iter().filter(|team| team.responsible).peekable();
    let still_is = |team: &IncidentTeam| now.teams.iter().any(|it| it.responsible && it.name == team.name);
    were_responsible.peek().is_some() && !were_responsible.any(still_is)
}

fn new_incident(root: &ResourceKey, trouble: &Trouble<'_>, now: Timestamp) -> Incident {
    let [destination, kind, id] = [&root.destination, &root.kind, &root.id].map(|part| part.as_deref().unwrap_or(""));
    let parts = [destination, kind, id, &trouble.signature, &trouble.began.rfc3339(), &now.rfc3339()];
    let id = digest(parts.into_iter().chain(root.environment.as_deref()));
    let opened_at = trouble.began.min(now).to_datetime();
    Incident {
        signature: trouble.signature.clone(),
        ..Incident::new(format!("inc_{}", &id[..16]), opened_at, trouble.kind, trouble.severity)
    }
}
