//! What the settings declare of resources: when they are due, who owns them, and when to raise a signal.

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use chrono::NaiveDate;
use runlog_core::event::Resource;
use runlog_core::time::Timestamp;
use serde::{Deserialize, Deserializer};
use wildmatch::WildMatch;

use crate::schedule::{Schedule, Zone};

/// A run that starts up to this long before it is due counts as that run, since clocks differ.
const EARLY_START_TOLERANCE: Duration = Duration::from_mins(1);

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
    /// The zone of the schedule, the holidays and what is learned, such as `Europe/Berlin`.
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
}

#[derive(Debug, Default)]
struct Section {
    values: Thresholds,
    schedule: Option<Schedule>,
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
    pub time_zone: Option<Zone>,
    pub grace: Option<Duration>,
    pub holidays: &'a [NaiveDate],
    pub anomalies: bool,
    pub owner: Option<&'a str>,
    pub after: &'a [String],
}

impl Section {
    fn new(values: &Thresholds) -> Self {
        Self {
            values: values.clone(),
            schedule: values.schedule.as_deref().and_then(|text| Schedule::parse(text).ok()),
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
        let mut declarations = Self { for_all: Section::new(for_all), ..Self::default() };
        for (name, values) in named {
            if has_wildcards(name) {
                declarations.patterns.push((WildMatch::new(name), Section::new(values)));
            } else {
                declarations.named.insert(name.clone(), Section::new(values));
            }
        }
        declarations.patterns.sort_by_key(|(pattern, _)| std::cmp::Reverse(pattern.pattern_chars().len()));
        declarations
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
            time_zone: sections().find_map(|section| section.zone),
            grace: values().find_map(|values| values.grace),
            holidays: values().find_map(|values| values.holidays.as_deref()).unwrap_or_default(),
            anomalies: values().find_map(|values| values.anomalies).unwrap_or(true),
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
