//! Whom and what an incident reaches: its teams, and the tables and dashboards that wait on it. No I/O.

use std::collections::BTreeMap;

use itertools::Itertools;
use runlog_core::text::shortened;

use super::graph::Graph;
use super::grouping::{IncidentGroup, key_of};
use super::situation::{MAX_NAME_CHARACTERS, Situation};
use crate::alert::SINK;
use crate::facts::dependencies::dataset;
use crate::facts::key::ResourceKey;
use crate::health::incident::{Incident, IncidentTeam, Listed, Named, News, TroubleKind};
use crate::health::relations;
use crate::tools;

const MAX_OWNERS: usize = 100;

impl Situation<'_> {
    /// The members, and then what the root runs inside, if that is about to fail with it or the root has no owner. Each
    /// comes with whether it is in trouble.
    fn involved(&self, root: &ResourceKey, incident: &Incident) -> impl Iterator<Item = (ResourceKey, bool)> {
        let members = incident.resources.iter().map(|member| (key_of(member, root), member.in_trouble));
        let kind = self.troubles.get(root).map_or(incident.trouble, |trouble| trouble.kind);
        let reaches_outwards = matches!(kind, TroubleKind::Failing | TroubleKind::Stuck | TroubleKind::Backfill)
            || self.owner(root).is_none();
        let around = relations::around(root, self.summaries)
            .filter(move |_| reaches_outwards)
            .map(|key| (key, incident.root().in_trouble));
        members.chain(around).unique_by(|(key, _)| key.clone())
    }

    pub(super) fn owners(&self, root: &ResourceKey, incident: &Incident) -> Vec<String> {
        let owners = self.involved(root, incident).filter_map(|(key, _)| self.owner(&key));
        let owners = owners.flat_map(|owners| owners.split(',')).map(str::trim).filter(|owner| !owner.is_empty());
        owners.unique().take(MAX_OWNERS).map(|owner| shortened(owner, MAX_NAME_CHARACTERS).into_owned()).collect()
    }

    fn teams_of(&self, key: &ResourceKey) -> Vec<&str> {
        let works = |sink: &str| !self.troubles.contains_key(&key.neighbour(SINK, sink));
        match (self.owner(key), key.kind.as_deref(), &key.id) {
            (Some(owners), ..) => self.declarations.teams().of(owners),
            (None, Some(SINK), Some(sink)) => self.declarations.teams().of_sink(sink, works),
            _ => Vec::new(),
        }
    }

    /// The incident's teams. `is_held` says that nobody is to be told of it yet.
    pub(super) fn teams(&self, group: &IncidentGroup<'_>, incident: &Incident, is_held: bool) -> Vec<IncidentTeam> {
        if self.declarations.teams().is_empty() {
            return Vec::new();
        }
        let mut owned: BTreeMap<&str, Vec<(ResourceKey, bool)>> = BTreeMap::new();
        for (key, in_trouble) in self.involved(&group.root, incident) {
            for team in self.teams_of(&key) {
                owned.entry(team).or_default().push((key.clone(), in_trouble));
            }
        }
        let of_root = self.teams_of(&group.root);
        let has_root_recovered = !incident.root().in_trouble;
        // What is left long after the root has recovered is for its own teams to mend.
        let is_handed_over = has_root_recovered
            && incident.news == Some(News::Reminder)
            && owned.values().flatten().any(|(_, in_trouble)| *in_trouble);
        let has_same_mute = group.stored().is_some_and(|before| before.muted_from == incident.muted_from);

        let team = |(name, mut resources): (&str, Vec<(ResourceKey, bool)>)| {
            let before = group.stored().and_then(|before| before.teams.iter().find(|team| team.name == name));
            let has_trouble = resources.iter().any(|(_, in_trouble)| *in_trouble);
            resources.retain(|(_, in_trouble)| *in_trouble || !has_trouble);
            let responsible = match before {
                _ if is_handed_over => has_trouble,
                Some(before) if has_root_recovered => before.responsible,
                _ => of_root.is_empty() || of_root.contains(&name),
            };
            let was_reached = before.is_some_and(|before| before.under_mute || !has_same_mute);
            let under_mute =
                incident.muted && (was_reached || (of_root.contains(&name) && self.muted_from(&group.root).is_some()));
            IncidentTeam {
                name: name.to_owned(),
                responsible,
                due: !is_held && (has_trouble || responsible),
                under_mute,
                muted: under_mute || resources.iter().all(|(key, _)| self.muted_from(key).is_some()),
                resources: Listed::of(resources.iter().filter_map(|(key, _)| self.labelled(key))),
            }
        };
        owned.into_iter().map(team).sorted_by_key(|team| !team.responsible).collect()
    }

    fn labelled(&self, key: &ResourceKey) -> Option<Named> {
        let resource = key.resource()?;
        let name = format!("{}/{}", resource.kind, self.name(key).as_ref().unwrap_or(&resource.id));
        Some(Named::new(resource, &name))
    }

    /// Sets the tables and dashboards that wait on the root, nearest first.
    pub(super) fn note_waiting(&self, graph: &Graph, root: &ResourceKey, incident: &mut Incident) {
        let waiting = [root].into_iter().chain(graph.held_up_by(root)).collect_vec();
        let tables_of = |key: &&ResourceKey| {
            let described = relations::description(key, self.summaries).and_then(|it| it.value.relation.as_deref());
            let written = self.summaries.get(*key).into_iter().flat_map(|summary| summary.links.writes.keys().cloned());
            let tables = described.filter(|_| !tools::is_test(key)).map(dataset).into_iter().chain(written);
            tables.filter_map(|table| Some(Named::new(key.resource()?, &table))).collect_vec()
        };
        incident.tables = Listed::of(waiting.iter().flat_map(tables_of).unique_by(|table| table.name.clone()));
        let dashboard = |key: &&ResourceKey| Some(Named::new(key.resource()?, &self.name(key).or(key.id.clone())?));
        incident.dashboards = Listed::of(waiting.iter().filter(|key| tools::is_dashboard(key)).filter_map(dashboard));
    }
}
