//! An incident's state, gathered from its events in any order. No I/O.
//!
//! Each event holds the whole state, except that a large incident's list only the resources that have changed.

use std::collections::BTreeMap;

use itertools::Itertools;
use runlog_core::time::Timestamp;
use serde::{Deserialize, Serialize};

use super::incident::{Incident, IncidentMember};
use super::latest::{Dated, keep_latest};
use crate::facts::fact::truncated;
use crate::facts::notice::{Notice, NoticeKind};

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct IncidentState {
    latest: Option<Dated<Box<Incident>>>,
    /// By `TYPE/ID`, the resources in the events that list only some.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    members: BTreeMap<String, ListedMember>,
    /// When someone first took the incident, and who did so last.
    #[serde(skip_serializing_if = "Option::is_none")]
    first_taken_at: Option<Timestamp>,
    #[serde(skip_serializing_if = "Option::is_none")]
    taken_by: Option<Dated<Option<String>>>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
struct ListedMember {
    /// The first event that listed the resource, and its position there.
    joined: (Timestamp, usize),
    latest: Dated<IncidentMember>,
}

impl IncidentState {
    pub(super) fn add(&mut self, notice: &Notice<'_>) {
        if notice.kind == NoticeKind::Acknowledged {
            self.first_taken_at = Some(self.first_taken_at.map_or(notice.at, |first| first.min(notice.at)));
            keep_latest(
                &mut self.taken_by,
                notice.at,
                notice.attribute("acknowledged_by").map(|by| truncated(&by.text())),
            );
        }
        let json = notice.attributes.filter(|_| notice.kind == NoticeKind::Incident);
        let Some(incident) = json.and_then(|json| Incident::from_event(json, notice.message.map(truncated))) else {
            return;
        };
        for (position, member) in incident.resources.iter().enumerate().filter(|_| incident.resource_count.is_some()) {
            let given =
                ListedMember { joined: (notice.at, position), latest: Dated { at: notice.at, value: member.clone() } };
            let known = self.members.entry(member.resource().to_string()).or_insert(given.clone());
            (known.joined, known.latest) = (known.joined.min(given.joined), given.latest.max(known.latest.clone()));
        }
        keep_latest(&mut self.latest, notice.at, Box::new(incident));
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.latest.is_none()
    }

    /// The latest event's state, which may list only some of the resources.
    pub(crate) fn latest(&self) -> Option<&Incident> {
        self.latest.as_ref().map(|latest| &*latest.value)
    }

    /// The incident with all its resources, and the time of its latest event.
    pub(crate) fn current(&self) -> Option<Dated<Incident>> {
        let (at, mut incident) = self.latest.as_ref().map(|latest| (latest.at, Incident::clone(&latest.value)))?;
        if incident.resource_count.is_some() {
            let root = incident.root().clone();
            let members = self.members.values().sorted_by_key(|member| member.joined).map(|it| it.latest.value.clone());
            let affected = members.filter(|member| member.resource() != root.resource()).collect();
            incident.resources = [vec![root], affected].concat();
            incident.resource_count = Some(incident.resources.len());
        }
        incident.acknowledged_at = self.first_taken_at.map(Timestamp::to_datetime);
        let holder = self.taken_by.as_ref().filter(|latest| Some(latest.at.to_datetime()) > incident.released_at);
        incident.acknowledged_by = holder.and_then(|latest| latest.value.clone());
        Some(Dated { at, value: incident })
    }

    /// The times of the events that an open incident's state is made of.
    pub(super) fn holding(&self) -> Vec<Timestamp> {
        let Some(latest) = self.latest.as_ref().filter(|latest| latest.value.resolved_at.is_none()) else {
            return Vec::new();
        };
        let taken = self.first_taken_at.into_iter().chain(self.taken_by.as_ref().map(|latest| latest.at));
        self.members.values().map(|member| member.latest.at).chain([latest.at]).chain(taken).collect()
    }
}
