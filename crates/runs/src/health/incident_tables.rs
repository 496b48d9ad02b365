//! The rows of `incidents`, `incident_resources` and `incident_teams`. No I/O.

use std::ops::Range;

use arrow::array::RecordBatch;
use itertools::Itertools;
use runlog_core::time::Timestamp;

use super::incident::{ClosedBy, Incident, IncidentMember};
use crate::facts::columns::BatchBuilder;
use crate::teams::Teams;

pub(crate) struct IncidentRow<'a> {
    pub destination: Option<&'a str>,
    pub incident: Incident,
    /// The time of the incident's latest event.
    pub updated_at: Timestamp,
    /// The incident's own mute, and not that of its resources.
    pub mute: Option<Range<Timestamp>>,
}

impl IncidentRow<'_> {
    fn has_trouble_in(&self, member: &IncidentMember) -> bool {
        member.in_trouble && self.incident.resolved_at.is_none()
    }

    /// Each team, and whether it is responsible. An incident that recorded none goes by its owners.
    fn teams(&self, teams: &Teams) -> Vec<(String, bool)> {
        if !self.incident.teams.is_empty() {
            return self.incident.teams.iter().map(|team| (team.name.clone(), team.responsible)).collect();
        }
        let owners = self.incident.owners.join(",");
        let (first, all) =
            (teams.of_first_owner(&owners), self.incident.owners.iter().flat_map(|it| teams.or_owner(it)));
        all.unique().map(|name| (name.to_owned(), first.contains(&name))).collect()
    }
}

pub(crate) fn to_batch(rows: &[IncidentRow<'_>]) -> RecordBatch {
    BatchBuilder::new(rows)
        .text("incident_id", |row| Some(&row.incident.incident_id))
        .text("destination_id", |row| row.destination)
        .time("opened_at", |row| Some(row.incident.opened_at.into()))
        .time("resolved_at", |row| row.incident.resolved_at.map(Into::into))
        .text("resource_type", |row| Some(&row.incident.root().resource_type))
        .text("resource_id", |row| Some(&row.incident.root().resource_id))
        .text("cause", |row| row.incident.cause.as_ref())
        .number("affected", |row| Some(row.incident.affected().len() as i64))
        .text("severity", |row| Some(row.incident.severity.as_str()))
        .text("resource_name", |row| Some(row.incident.root().name()))
        .text("trouble", |row| Some(row.incident.trouble.in_words()))
        .text("owners", |row| Some(row.incident.owners.join(", ")).filter(|owners| !owners.is_empty()))
        .text("url", |row| row.incident.url.as_ref())
        .text("closed_by", |row| row.incident.closed_by.map(ClosedBy::as_str))
        .text("merged_into", |row| row.incident.merged_into.as_ref())
        .flag("muted", |row| row.incident.muted)
        .text("rule_rows", |row| row.incident.rows.as_ref())
        .time("updated_at", |row| Some(row.updated_at))
        .text("environment", |row| row.incident.environment.as_ref())
        .text("acknowledged_by", |row| row.incident.acknowledged_by.as_ref())
        .time("acknowledged_at", |row| row.incident.acknowledged_at.map(Into::into))
        .text("team", |row| row.incident.team_names(true))
        .text("affected_teams", |row| row.incident.team_names(false))
        .number("unrecovered", |row| {
            Some(row.incident.resources.iter().filter(|it| row.has_trouble_in(it)).count() as i64)
        })
        .flag("root_in_trouble", |row| row.has_trouble_in(row.incident.root()))
        .time("quiet_since", |row| {
            row.incident.quiet_since.filter(|_| row.incident.resolved_at.is_none()).map(Into::into)
        })
        .time("announced_at", |row| row.incident.announced_at.map(Into::into))
        .flag("historical", |row| row.incident.historical)
        .time("muted_from", |row| Some(row.mute.as_ref()?.start))
        .time("muted_until", |row| Some(row.mute.as_ref()?.end))
        .finish()
}

pub(crate) fn members_to_batch(rows: &[IncidentRow<'_>]) -> RecordBatch {
    let mut members = Vec::new();
    for row in rows {
        members.extend(row.incident.resources.iter().map(|member| (row, member)));
    }
    BatchBuilder::new(&members)
        .text("incident_id", |(row, _)| Some(&row.incident.incident_id))
        .text("destination_id", |(row, _)| row.destination)
        .text("resource_type", |(_, member)| Some(&member.resource_type))
        .text("resource_id", |(_, member)| Some(&member.resource_id))
        .text("resource_name", |(_, member)| Some(member.name()))
        .flag("is_root", |(row, member)| std::ptr::eq(*member, row.incident.root()))
        .flag("in_trouble", |(row, member)| row.has_trouble_in(member))
        .text("environment", |(row, _)| row.incident.environment.as_ref())
        .finish()
}

pub(crate) fn teams_to_batch(rows: &[IncidentRow<'_>], teams: &Teams) -> RecordBatch {
    let all = rows.iter().flat_map(|row| row.teams(teams).into_iter().map(move |team| (row, team))).collect_vec();
    BatchBuilder::new(&all)
        .text("incident_id", |(row, _)| Some(&row.incident.incident_id))
        .text("destination_id", |(row, _)| row.destination)
        .text("team", |(_, (name, _))| Some(name))
        .flag("responsible", |(_, (_, responsible))| *responsible)
        .finish()
}
