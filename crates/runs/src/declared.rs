//! What the settings declare of resources: when they are due, who owns them, and when to raise a signal.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::time::Duration;

use chrono::NaiveDate;
use runlog_core::event::Resource;
use runlog_core::time::{DAY, Timestamp};
use serde::{Deserialize, Deserializer};
use twox_hash::XxHash64;
use wildmatch::WildMatch;

use crate::facts::environment;
use crate::schedule::{Schedule, Zone};
use crate::teams::Teams;

/// A run that starts up to this long before it is due counts as that run, since clocks differ.
pub(crate) const EARLY_START_TOLERANCE: Duration = Duration::from_mins(1);

/// What is expected of resources. An unset value comes from matching patterns, then the resource's type, then
/// `[monitor]`, then the defaults.
#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
#[warn(missing_docs)]
pub struct Thresholds {
    /// How long a started run may be silent before `run.zombie`; zero for ever.
    #[serde(with = "humantime_serde")]
    pub zombie_after: Option<Duration>,
    /// How long a run may take before `run.stuck`; zero for ever.
    #[serde(with = "humantime_serde")]
    pub max_runtime: Option<Duration>,
    /// Failures in a row that raise `sync.consecutive_failures`; 0 for never.
    pub alert_after: Option<u32>,
    /// Failures in a row that pause a job, with `sync.auto_paused`. Unset or 0, none is paused.
    pub pause_after: Option<u32>,
    /// The longest expected time between runs; zero for never due.
    #[serde(with = "humantime_serde")]
    pub every: Option<Duration>,
    /// When runs are due, in cron's five fields.
    pub schedule: Option<String>,
    /// When a success is due, in cron's five fields. Each deadline needs one of its own, or `resource.late` is raised.
    pub ready_by: Option<String>,
    /// The zone of the schedule, the deadlines, the holidays and what is learned, such as `Europe/Berlin`.
    pub time_zone: Option<String>,
    /// How late a run may be.
    #[serde(with = "humantime_serde")]
    pub grace: Option<Duration>,
    /// Days on which no run is due, and none is an anomaly.
    #[serde(deserialize_with = "dates")]
    pub holidays: Option<Vec<NaiveDate>>,
    /// Whether to raise volume and duration anomalies.
    pub anomalies: Option<bool>,
    /// Who owns the resource. This overrides the owner that events give.
    pub owner: Option<String>,
    /// The resources that this one depends on, each as `TYPE/ID`.
    pub after: Vec<String>,
    /// Patterns of the environments that are only recorded in `runs`. Only `[monitor]` takes it. If unset, they are
    /// those with the usual names for development, CI, test and staging.
    pub ignore_environments: Option<Vec<String>>,
    /// How often to tell again of a critical incident that nobody has taken; zero for never. A day if unset.
    #[serde(with = "humantime_serde")]
    pub remind_every: Option<Duration>,
    /// A URL to call after each good pass, for a dead man's switch. Only `[monitor]` takes it.
    pub ping_url: Option<String>,
    /// The variable that holds that URL, where it is a secret.
    pub ping_url_env: Option<String>,
}

/// Accepts both TOML dates and quoted dates.
fn dates<'de, D: Deserializer<'de>>(source: D) -> Result<Option<Vec<NaiveDate>>, D::Error> {
    let date = |value: &toml::Value| {
        let text = value.as_str().map_or_else(|| value.to_string(), str::to_owned);
        text.parse().map_err(|_| serde::de::Error::custom("a holiday is a date such as 2026-12-25"))
    };
    Vec::<toml::Value>::deserialize(source)?.iter().map(date).collect::<Result<_, _>>().map(Some)
}

#[warn(missing_docs)]
impl Thresholds {
    #[doc(hidden)]
    pub fn check(&self) -> Result<(), String> {
        if self.every.is_some() && self.schedule.is_some() {
            return Err("set schedule or every, and not both".to_owned());
        }
        self.schedule.as_deref().map(Schedule::parse).transpose()?;
        self.ready_by.as_deref().map(Schedule::parse).transpose().map_err(|cause| format!("ready_by: {cause}"))?;
        self.time_zone.as_deref().map(Zone::parse).transpose()?;
        for name in &self.after {
            name.parse::<Resource>().map_err(|error| format!("after: {}", error.message()))?;
        }
        Ok(())
    }
}

pub(crate) fn has_wildcards(pattern: &str) -> bool {
    pattern.contains(['*', '?'])
}

/// The thresholds of all sections of the settings, indexed for look-up by resource.
#[derive(Debug, Default)]
pub struct Declarations {
    for_all: Section,
    /// By `TYPE/ID` or `TYPE`.
    named: HashMap<String, Section>,
    /// The sections whose names have wildcards, longest first.
    patterns: Vec<(WildMatch, Section)>,
    ignored_environments: Option<Vec<WildMatch>>,
    /// The resources that any section's `after` names.
    depended_on: HashSet<String>,
    fingerprint: i64,
    teams: Teams,
    parts: Vec<Resource>,
}

#[derive(Debug, Default)]
struct Section {
    values: Thresholds,
    schedule: Option<Schedule>,
    ready_by: Option<Schedule>,
    zone: Option<Zone>,
}

#[derive(Debug, Clone, Copy)]
pub(crate) enum Due<'a> {
    On(&'a Schedule),
    Every(Duration),
    Never,
}

/// The settings that apply to one resource. Where a field is `None`, the monitor goes by the resource's history.
#[derive(Debug, Clone, Default)]
pub(crate) struct Declared<'a> {
    pub zombie_after: Option<Duration>,
    pub max_runtime: Option<Duration>,
    pub alert_after: u32,
    pub pause_after: u32,
    pub due: Option<Due<'a>>,
    pub ready_by: Option<&'a Schedule>,
    pub time_zone: Option<Zone>,
    pub grace: Option<Duration>,
    pub holidays: &'a [NaiveDate],
    pub anomalies: bool,
    pub owner: Option<&'a str>,
    pub after: &'a [String],
    pub remind_every: Duration,
}

impl Section {
    fn new(values: &Thresholds) -> Self {
        Self {
            values: values.clone(),
            schedule: values.schedule.as_deref().and_then(|text| Schedule::parse(text).ok()),
            ready_by: values.ready_by.as_deref().and_then(|text| Schedule::parse(text).ok()),
            zone: values.time_zone.as_deref().and_then(|name| Zone::parse(name).ok()),
        }
    }

    fn due(&self) -> Option<Due<'_>> {
        let every = self.values.every.map(|every| if every.is_zero() { Due::Never } else { Due::Every(every) });
        self.schedule.as_ref().map(Due::On).or(every)
    }
}

impl Declarations {
    /// All the thresholds must have passed [`Thresholds::check`].
    pub fn new(for_all: &Thresholds, named: &BTreeMap<String, Thresholds>) -> Self {
        let pattern = |name: &String| WildMatch::new(&name.trim().to_lowercase());
        let ignored_environments =
            for_all.ignore_environments.as_ref().map(|names| names.iter().map(pattern).collect());
        let mut declarations = Self { for_all: Section::new(for_all), ignored_environments, ..Self::default() };
        declarations.fingerprint = XxHash64::oneshot(0, format!("{for_all:?}{named:?}").as_bytes()) as i64;
        for (name, values) in named {
            declarations.depended_on.extend(values.after.iter().cloned());
            if has_wildcards(name) {
                declarations.patterns.push((WildMatch::new(name), Section::new(values)));
            } else {
                declarations.named.insert(name.clone(), Section::new(values));
            }
        }
        declarations.patterns.sort_by_key(|(pattern, _)| std::cmp::Reverse(pattern.pattern_chars().len()));
        declarations
    }

    /// It changes with any setting that bears on the rows of `resource_health` or `lineage`.
    pub fn fingerprint_with_teams(&self) -> i64 {
        self.fingerprint ^ self.teams.fingerprint()
    }

    pub fn are_default(&self) -> bool {
        self.fingerprint_with_teams() == Self::new(&Thresholds::default(), &BTreeMap::new()).fingerprint
    }

    /// Whether an environment is only recorded in `runs`. Production never is, nor by default is one that nobody named.
    pub(crate) fn ignores(&self, environment: Option<&str>, is_inferred: bool) -> bool {
        environment.is_some_and(|name| match &self.ignored_environments {
            Some(patterns) => patterns.iter().any(|pattern| pattern.matches(name)),
            None => !is_inferred && environment::is_ignored_by_default(name),
        })
    }

    /// `parts` has all the sinks and pulls.
    #[must_use]
    pub fn with_people(self, teams: Teams, parts: Vec<Resource>) -> Self {
        Self { teams, parts, ..self }
    }

    pub fn teams(&self) -> &Teams {
        &self.teams
    }

    /// Whether the resource is one of the sinks or the pulls.
    pub(crate) fn has_part(&self, kind: &str, id: &str) -> bool {
        self.parts.iter().any(|part| part.kind == kind && part.id == id)
    }

    /// The zone in which people are given times.
    pub fn zone(&self) -> Zone {
        self.for_all.zone.unwrap_or(Zone::UTC)
    }

    /// A hash of all the sections.
    pub(crate) fn fingerprint(&self) -> i64 {
        self.fingerprint
    }

    /// Whether the settings name the resource, put it in lineage, or say when it is due.
    pub(crate) fn expects(&self, resource: &Resource) -> bool {
        let (name, Declared { due, ready_by, after, .. }) = (resource.to_string(), self.of(resource));
        self.named.contains_key(&name)
            || self.depended_on.contains(&name)
            || matches!(due, Some(Due::On(_) | Due::Every(_)))
            || ready_by.is_some()
            || !after.is_empty()
    }

    /// The resources that have a section of their own.
    pub(crate) fn resources(&self) -> impl Iterator<Item = Resource> {
        self.named.keys().filter_map(|name| name.parse().ok())
    }

    pub(crate) fn of(&self, resource: &Resource) -> Declared<'_> {
        let name = resource.to_string();
        let mut found = Vec::from_iter(self.named.get(&name));
        found.extend(self.patterns.iter().filter(|(pattern, _)| pattern.matches(&name)).map(|(_, section)| section));
        found.extend(self.named.get(&resource.kind));
        let sections = || found.iter().copied().chain([&self.for_all]);
        let values = || sections().map(|section| &section.values);
        Declared {
            zombie_after: values().find_map(|values| values.zombie_after),
            max_runtime: values().find_map(|values| values.max_runtime),
            alert_after: values().find_map(|values| values.alert_after).unwrap_or(3),
            pause_after: values().find_map(|values| values.pause_after).unwrap_or(0),
            due: sections().find_map(Section::due),
            ready_by: sections().find_map(|section| section.ready_by.as_ref()),
            time_zone: sections().find_map(|section| section.zone),
            grace: values().find_map(|values| values.grace),
            holidays: values().find_map(|values| values.holidays.as_deref()).unwrap_or_default(),
            anomalies: values().find_map(|values| values.anomalies).unwrap_or(true),
            remind_every: values().find_map(|values| values.remind_every).unwrap_or(DAY),
            owner: values().find_map(|values| values.owner.as_deref()),
            after: values().map(|values| &values.after[..]).find(|after| !after.is_empty()).unwrap_or_default(),
        }
    }
}

impl Declared<'_> {
    pub(crate) fn zone(&self) -> Zone {
        self.time_zone.unwrap_or(Zone::UTC)
    }

    pub(crate) fn is_holiday(&self, time: Timestamp) -> bool {
        !self.holidays.is_empty() && self.holidays.contains(&self.zone().date(time))
    }

    /// The first due time after `after` that is not on a holiday. `next` gives the due time that follows an instant.
    pub(crate) fn next_working(
        &self,
        after: Timestamp,
        next: impl Fn(Timestamp) -> Option<Timestamp>,
    ) -> Option<Timestamp> {
        let mut due = next(after)?;
        while self.is_holiday(due) {
            due = next(due)?.max(due.next());
        }
        Some(due)
    }

    /// When the settings expect the next run, given one that began at `began` and was last seen at `last`.
    pub(crate) fn next_due(&self, began: Timestamp, last: Timestamp) -> Option<Timestamp> {
        match self.due? {
            Due::On(schedule) => self
                .next_working(last.max(began + EARLY_START_TOLERANCE), |after| schedule.next_after(after, self.zone())),
            Due::Every(every) => self.next_working(last, |after| Some(after + every)),
            Due::Never => None,
        }
    }
}
