//! Which of an incident's events a sink gets. No I/O.
//!
//! The monitor says what is news, and how an incident stands with each team. A sink also remembers what it has been told
//! of each open incident, its *story*. So it hears of no end without a beginning, and of every end that had one.

use std::collections::BTreeMap;

use runlog_core::event::catalogue::{INCIDENT_ACKNOWLEDGED, INCIDENT_RESOLVED};
use runlog_runs::Team;
use runlog_runs::incident::{Incident, IncidentTeam, News};
use serde::{Deserialize, Serialize};

use super::sink::{Sink, SinkKind};

/// What a sink has been told of one open incident.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Story {
    /// The delivery id of its first event.
    pub first: String,
    /// The teams that have been told, and whether each was told that it is responsible.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub teams: BTreeMap<String, bool>,
}

/// By the incident's id.
pub(super) type Stories = BTreeMap<String, Story>;

/// Where an event stands in a sink's story.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Turn {
    Opens,
    Continues,
    Acknowledges,
    Ends,
    /// The story is over, and people need no message.
    EndsSilently,
}

/// One event of an incident, as one sink is to get it.
#[derive(Debug, Clone)]
pub(super) struct Notification {
    pub incident: Incident,
    pub turn: Turn,
    /// The story with this event.
    pub story: Story,
    /// The incident's teams that the sink speaks to. If none is responsible, they are only affected.
    pub teams: Vec<IncidentTeam>,
    /// Whether the sink gets the incident whoever's it is.
    pub is_for_everyone: bool,
}

impl Notification {
    pub(super) fn apply_to(&self, stories: &mut Stories) {
        match self.turn {
            Turn::Ends | Turn::EndsSilently => stories.remove(&self.incident.incident_id),
            _ => stories.insert(self.incident.incident_id.clone(), self.story.clone()),
        };
    }

    pub(super) fn is_only_affected(&self) -> bool {
        !self.is_for_everyone && !self.teams.is_empty() && !self.teams.iter().any(|team| team.responsible)
    }
}

/// The people behind one sink.
#[derive(Debug, Clone)]
pub(super) struct Audience {
    /// The teams that name the sink. One that no team names speaks to the teams that name no sink.
    pub teams: BTreeMap<String, Team>,
    /// Whether any team names it. If not, it gets every incident.
    pub is_named: bool,
    is_pager: bool,
    /// Whether it gets every change, and not only news.
    is_program: bool,
}

impl Audience {
    pub(super) fn of(sink: &Sink, teams: &BTreeMap<String, Team>) -> Self {
        let is_named = teams.values().any(|team| team.sinks.contains(&sink.name));
        let is_ours = |team: &Team| if is_named { team.sinks.contains(&sink.name) } else { team.sinks.is_empty() };
        let teams = teams.iter().filter(|(_, team)| is_ours(team)).map(|(name, team)| (name.clone(), team.clone()));
        let is_pager = sink.kind == SinkKind::Pagerduty;
        Self { teams: teams.collect(), is_named, is_pager, is_program: !sink.gets_messages() }
    }

    /// Whether an incident with these teams is one for this sink.
    pub(super) fn gets(&self, responsible: &[&str], affected: &[&str]) -> bool {
        let has_ours = |names: &[&str]| names.iter().any(|name| self.teams.contains_key(*name));
        let has_no_team = responsible.is_empty() && affected.is_empty();
        !self.is_named || has_no_team || has_ours(responsible) || (has_ours(affected) && !self.is_pager)
    }

    /// `None` if the event is not for this sink. `id` is its delivery id.
    pub(super) fn notification(
        &self,
        stories: &Stories,
        id: &str,
        event_type: &str,
        incident: Incident,
    ) -> Option<Notification> {
        let told = stories.get(&incident.incident_id);
        let teams: Vec<IncidentTeam> =
            incident.teams.iter().filter(|team| self.teams.contains_key(&team.name)).cloned().collect();
        let is_for_everyone = !self.is_named || incident.teams.is_empty();
        let is_muted =
            teams.iter().all(|team| team.muted) && (incident.muted || !(is_for_everyone || teams.is_empty()));
        let is_chat = !self.is_pager && !self.is_program;

        let mut story = told.cloned().unwrap_or(Story { first: id.to_owned(), ..Story::default() });
        let turn = match event_type {
            INCIDENT_ACKNOWLEDGED => told.filter(|_| !(is_chat && is_muted)).map(|_| Turn::Acknowledges)?,
            INCIDENT_RESOLVED if is_chat && (is_muted || incident.ends_quietly()) => {
                told.map(|_| Turn::EndsSilently)?
            }
            INCIDENT_RESOLVED => told.map(|_| Turn::Ends)?,
            // It has turned out to be another team's to mend.
            _ if self.is_pager && !is_for_everyone && !teams.iter().any(|team| team.responsible) => {
                told.map(|_| Turn::Ends)?
            }
            _ => {
                let mut has_news = self.has_news(&incident, &teams, is_for_everyone);
                has_news |=
                    self.is_program && !is_muted && (told.is_some() || (is_for_everyone && !incident.historical));
                for team in teams.iter().filter(|team| team.due && !team.muted && (team.responsible || !self.is_pager))
                {
                    has_news |= story.teams.insert(team.name.clone(), team.responsible) != Some(team.responsible);
                }
                has_news.then_some(if told.is_some() { Turn::Continues } else { Turn::Opens })?
            }
        };
        Some(Notification { incident, turn, story, teams, is_for_everyone })
    }

    /// A team that is only affected gets no news, and a responsible one none of whom else its incident has reached.
    fn has_news(&self, incident: &Incident, teams: &[IncidentTeam], is_for_everyone: bool) -> bool {
        let is_for_team = incident.news != Some(News::NewOwner) && teams.iter().any(|it| it.responsible && !it.muted);
        incident.announce && (is_for_everyone || is_for_team)
    }
}
