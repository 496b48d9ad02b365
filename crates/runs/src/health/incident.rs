//! An incident's state, which is part of the storage format. Every event of an incident holds the whole state,
//! except that a large incident's events list only some of its resources.

use std::collections::HashSet;

use chrono::{DateTime, Utc};
use itertools::Itertools;
use runlog_core::event::{Event, Resource, Severity};
use runlog_core::secret::without_passwords;
use runlog_core::text::shortened;
use runlog_core::time::Timestamp;
use serde::{Deserialize, Serialize};

/// The version of the rules that decide what is in trouble and group it. Raise it when they change.
pub(crate) const RULES: u32 = 1;

/// The events of an incident with more resources than this list only the first few, and those that have changed.
const MAX_LISTED_WHOLE: usize = 20;
const ALWAYS_LISTED: usize = 11;
const CHANGES_PER_EVENT: usize = 100;

const MAX_NAMED: usize = 6;
const MAX_NAMED_CHARACTERS: usize = 100;

/// The kinds of trouble, worst first.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum TroubleKind {
    Failing,
    Stuck,
    Firing,
    Late,
    Blocked,
    Stale,
    Anomaly,
    Backfill,
}

impl TroubleKind {
    /// The word that completes "the resource is ...".
    pub fn in_words(self) -> &'static str {
        match self {
            Self::Failing => "failing",
            Self::Stuck => "stuck",
            Self::Firing => "firing",
            Self::Blocked => "blocked",
            Self::Stale => "stale",
            Self::Anomaly => "unusual",
            Self::Late => "late",
            Self::Backfill => "failing a backfill",
        }
    }
}

/// What ended an incident, if it was no recovery.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum ClosedBy {
    Pause,
    /// Only stored incidents have it, since a resume ends no trouble.
    Resume,
    Retire,
    /// Under the current rules or settings it is no trouble, or part of another incident.
    Reassessment,
}

impl ClosedBy {
    pub(super) fn as_str(self) -> &'static str {
        match self {
            Self::Pause => "pause",
            Self::Resume => "resume",
            Self::Retire => "retire",
            Self::Reassessment => "reassessment",
        }
    }
}

/// Why an open incident is announced.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum News {
    Opened,
    Paused,
    NewCause,
    Critical,
    NewRows,
    NewError,
    Worse,
    Reminder,
    Spread,
    NewOwner,
}

impl News {
    fn in_words(self) -> &'static str {
        match self {
            Self::Opened => "announced",
            Self::Paused => "a job was paused after its failures",
            Self::NewCause => "it has another root",
            Self::Critical => "it is now critical",
            Self::NewRows => "its rule has new rows",
            Self::NewError => "it has a new error",
            Self::Worse => "it is ten times worse",
            Self::Reminder => "a reminder was due",
            Self::Spread => "it has spread",
            Self::NewOwner => "it has reached another owner",
        }
    }
}

/// The `attributes` of an incident's event, and its cause.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Incident {
    pub incident_id: String,
    /// When the trouble began.
    pub opened_at: DateTime<Utc>,
    pub resolved_at: Option<DateTime<Utc>>,
    pub closed_by: Option<ClosedBy>,
    /// The root's kind of trouble.
    pub trouble: TroubleKind,
    /// The highest severity that the incident has had.
    pub severity: Severity,
    /// The event's `message`. `None` if it has been erased.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cause: Option<String>,
    /// The resource whose error the cause is, if that is not the root.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cause_from: Option<Resource>,
    /// A hash of the cause without its numbers and ids.
    pub signature: String,
    /// The root, then every resource that has been affected.
    pub resources: Vec<IncidentMember>,
    /// How many resources a large incident has. If it is set, an event lists only some of them.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub resource_count: Option<usize>,
    pub owners: Vec<String>,
    /// The page of the root's last run.
    pub url: Option<String>,
    /// The first rows that an alert rule returned, as JSON.
    pub rows: Option<String>,
    /// Whether sinks should send a notification for this event.
    pub announce: bool,
    pub announced_at: Option<DateTime<Utc>>,
    /// How many resources the incident had at `announced_at`.
    pub announced_size: usize,
    /// The owners that an announcement has named.
    #[serde(default)]
    pub announced_owners: Vec<String>,
    pub muted: bool,
    /// Whether all of the trouble was already old when the monitor first saw it. Such an incident is not announced.
    pub historical: bool,
    /// Whether the incident came back soon after it was resolved.
    pub flapping: bool,
    /// For a flapping incident, the time since which nothing has been in trouble.
    pub quiet_since: Option<DateTime<Utc>>,
    /// The id of the incident that this one turned out to be part of.
    pub merged_into: Option<String>,
    /// `None` is production.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub environment: Option<String>,
    /// The version of the rules under which this state was worked out.
    #[serde(default)]
    pub rules: u32,
    /// The root's dbt project.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub project: Option<String>,
    /// The tables and the dashboards that waited on the root when the incident was last announced.
    #[serde(default, skip_serializing_if = "Listed::is_empty")]
    pub tables: Listed,
    #[serde(default, skip_serializing_if = "Listed::is_empty")]
    pub dashboards: Listed,
    /// The teams that own any of its resources, the responsible ones first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub teams: Vec<IncidentTeam>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub news: Option<News>,
    /// The signatures of the root's errors that have been announced, and the count of bad rows in the last.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub announced_errors: Vec<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub announced_rows: Option<u64>,
    /// The time from which the next reminder is counted.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reminds_from: Option<DateTime<Utc>>,
    /// When the mute that silences it began or was last changed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub muted_from: Option<DateTime<Utc>>,
    /// Who has it, and when it was first taken.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub acknowledged_by: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub acknowledged_at: Option<DateTime<Utc>>,
    /// Whoever took it by this time no longer has it, since it has come back or become another team's.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub released_at: Option<DateTime<Utc>>,
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct IncidentTeam {
    pub name: String,
    /// Whether the incident is the team's to mend, and not only one that affects it.
    pub responsible: bool,
    /// Whether the team should know of the incident by now, unless it is muted.
    pub due: bool,
    /// Whether the mute of the incident or of its root came after the incident had reached the team.
    pub under_mute: bool,
    /// That, or all of the team's own resources in it are muted.
    pub muted: bool,
    pub resources: Listed,
}

/// The first few of a list, and its length.
#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Listed {
    pub first: Vec<Named>,
    pub count: usize,
}

/// A name to show, and the resource whose events gave it.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Named {
    pub name: String,
    pub of: Resource,
}

impl Named {
    pub fn new(of: Resource, name: &str) -> Self {
        Self { name: shortened(&without_passwords(name), MAX_NAMED_CHARACTERS).into_owned(), of }
    }
}

impl Listed {
    pub fn of(all: impl IntoIterator<Item = Named>) -> Self {
        let mut all = all.into_iter();
        let first: Vec<Named> = all.by_ref().take(MAX_NAMED).collect();
        Self { count: first.len() + all.count(), first }
    }

    pub fn is_empty(&self) -> bool {
        self.count == 0
    }
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct IncidentMember {
    pub resource_type: String,
    pub resource_id: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub resource_name: Option<String>,
    pub in_trouble: bool,
    /// Whether the resource is paused after its failures, and that pause has been announced.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub paused: bool,
}

impl IncidentMember {
    pub fn resource(&self) -> Resource {
        Resource::new(&self.resource_type, &self.resource_id)
    }

    pub(super) fn name(&self) -> &str {
        self.resource_name.as_ref().unwrap_or(&self.resource_id)
    }

    /// `TYPE/NAME`, for display.
    pub fn label(&self) -> String {
        format!("{}/{}", self.resource_type, self.name())
    }
}

impl Incident {
    /// An incident that has no resources yet, and of which nobody has been told.
    pub fn new(incident_id: String, opened_at: DateTime<Utc>, trouble: TroubleKind, severity: Severity) -> Self {
        Self {
            incident_id,
            opened_at,
            resolved_at: None,
            closed_by: None,
            trouble,
            severity,
            cause: None,
            cause_from: None,
            signature: String::new(),
            resources: Vec::new(),
            resource_count: None,
            owners: Vec::new(),
            url: None,
            rows: None,
            announce: false,
            announced_at: None,
            announced_size: 0,
            announced_owners: Vec::new(),
            muted: false,
            historical: true,
            flapping: false,
            quiet_since: None,
            merged_into: None,
            environment: None,
            rules: RULES,
            project: None,
            tables: Listed::default(),
            dashboards: Listed::default(),
            teams: Vec::new(),
            news: None,
            announced_errors: Vec::new(),
            announced_rows: None,
            reminds_from: None,
            muted_from: None,
            acknowledged_by: None,
            acknowledged_at: None,
            released_at: None,
        }
    }

    /// `None` if these are not an incident's attributes.
    pub fn from_event(attributes: &str, cause: Option<String>) -> Option<Self> {
        let incident: Self = serde_json::from_str(attributes).ok()?;
        (!incident.resources.is_empty()).then_some(Self { cause, ..incident })
    }

    pub fn attributes(&self) -> serde_json::Value {
        serde_json::to_value(Self { cause: None, ..self.clone() }).expect("an incident has a JSON form")
    }

    /// Fills in an event with this state. The caller sets the destination.
    pub(crate) fn describe(&self, mut event: Event) -> Event {
        for (key, value) in self.attributes().as_object().into_iter().flatten() {
            event = event.attribute(key, value.clone());
        }
        event
            .resource(&self.root().resource())
            .maybe(Event::resource_name, self.root().resource_name.as_ref())
            .maybe(Event::message, self.cause.as_ref())
            .severity(self.severity)
            .metric("affected", self.affected_count())
    }

    pub(crate) fn set_resources(&mut self, resources: Vec<IncidentMember>) {
        self.resource_count = Some(resources.len()).filter(|count| *count > MAX_LISTED_WHOLE);
        self.resources = resources;
    }

    /// The states to store as events, so that each has a bounded size. Only the first can be announced.
    pub(crate) fn in_parts(mut self, before: Option<&Self>) -> Vec<Self> {
        if self.resource_count.is_none() {
            return vec![self];
        }
        let stored: HashSet<&IncidentMember> =
            before.filter(|before| before.resource_count.is_some()).into_iter().flat_map(|it| &it.resources).collect();
        let mut changed = self.resources.split_off(ALWAYS_LISTED.min(self.resources.len()));
        changed.retain(|member| !stored.contains(member));
        let part = |(number, some): (usize, &[IncidentMember])| Self {
            resources: [&self.resources, some].concat(),
            announce: self.announce && number == 0,
            news: self.news.filter(|_| number == 0),
            ..self.clone()
        };
        if changed.is_empty() { vec![self] } else { changed.chunks(CHANGES_PER_EVENT).enumerate().map(part).collect() }
    }

    /// What has changed since `before`, in words. It names nothing, so that no erasure has to change it.
    pub(crate) fn changes_since(&self, before: &Self) -> String {
        let in_trouble = |incident: &Self| -> HashSet<Resource> {
            incident.resources.iter().filter(|it| it.in_trouble).map(IncidentMember::resource).collect()
        };
        let (now, then) = (in_trouble(self), in_trouble(before));
        let counts = [(now.difference(&then).count(), "more in trouble"), (then.difference(&now).count(), "recovered")];
        let counts = counts.into_iter().filter(|(count, _)| *count > 0).map(|(count, what)| format!("{count} {what}"));
        let has_new_root = self.root().resource() != before.root().resource();
        let others = [
            (before.resolved_at.is_some(), "it has come back"),
            (has_new_root, News::NewCause.in_words()),
            (self.severity > before.severity, News::Critical.in_words()),
            (self.trouble != before.trouble && !has_new_root, "it is another kind of trouble"),
            (self.cause != before.cause && self.news != Some(News::NewError), "its cause reads differently"),
            (self.muted != before.muted, if self.muted { "muted" } else { "no longer muted" }),
            (self.quiet_since.is_some() && before.quiet_since.is_none(), "waiting to see that it stays well"),
        ];
        let others = others.into_iter().filter_map(|(holds, what)| holds.then_some(what));
        let all = counts.chain(others.chain(self.news.map(News::in_words)).unique().map(str::to_owned)).join("; ");
        if all.is_empty() { "its owners, teams or other details changed".to_owned() } else { all }
    }

    /// Takes the incident from whoever has it.
    pub(crate) fn release(&mut self, at: Timestamp) {
        if self.acknowledged_by.take().is_some() {
            self.released_at = self.acknowledged_at.max(Some(at.to_datetime()));
        }
    }

    /// The state for an event that changes no resource.
    pub(crate) fn in_brief(&self) -> Self {
        let listed = if self.resource_count.is_some() { ALWAYS_LISTED } else { usize::MAX };
        Self { resources: self.resources.iter().take(listed).cloned().collect(), ..self.clone() }
    }

    /// Whether its end is no news to people: it goes on as part of another, or it was only a backfill.
    pub fn ends_quietly(&self) -> bool {
        let goes_on = self.merged_into.is_some() && self.closed_by != Some(ClosedBy::Reassessment);
        goes_on || self.trouble == TroubleKind::Backfill
    }

    /// The names of the responsible teams, or of the others. `None` if there are none.
    pub fn team_names(&self, responsible: bool) -> Option<String> {
        let teams = self.teams.iter().filter(|team| team.responsible == responsible);
        Some(teams.map(|team| &team.name).join(", ")).filter(|names| !names.is_empty())
    }

    /// How many resources the incident has besides its root, listed or not.
    pub fn affected_count(&self) -> usize {
        self.resource_count.unwrap_or(self.resources.len()).saturating_sub(1)
    }

    pub fn root(&self) -> &IncidentMember {
        &self.resources[0]
    }

    pub fn affected(&self) -> &[IncidentMember] {
        &self.resources[1..]
    }
}
