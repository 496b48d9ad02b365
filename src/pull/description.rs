//! What a tool says of a job, apart from its runs.

use itertools::Itertools;
use runlog_runs::{ResourceKey, Timetable};
use serde_json::{Value, json};

#[derive(Debug, Clone, Default)]
pub(super) struct Description {
    pub resource: ResourceKey,
    pub name: String,
    pub owners: Vec<String>,
    pub depends_on: Vec<ResourceKey>,
    pub schedule: Option<Timetable>,
    pub reads: Vec<String>,
    pub writes: Vec<String>,
}

impl Description {
    pub(super) fn new(resource: ResourceKey, name: &str) -> Self {
        Self { resource, name: name.to_owned(), ..Self::default() }
    }

    /// Lists are sorted, since a tool may give them in another order each time.
    pub(super) fn attributes(&self) -> Value {
        let owner = self.owners.iter().filter(|owner| !owner.is_empty()).sorted().dedup().join(", ");
        json!({
            "owner": Some(owner).filter(|owner| !owner.is_empty()),
            "depends_on": names(&self.depends_on),
            "schedule": self.schedule,
            "reads": self.reads.iter().sorted().collect_vec(),
            "writes": self.writes.iter().sorted().collect_vec(),
        })
    }
}

/// Each resource as `TYPE/ID`, in order.
pub(super) fn names<'a>(resources: impl IntoIterator<Item = &'a ResourceKey>) -> Vec<String> {
    resources.into_iter().filter_map(ResourceKey::resource).map(|name| name.to_string()).sorted().dedup().collect()
}

/// One timetable for all of a job's schedules, each with whether it is switched on.
pub(super) fn timetable(schedules: impl IntoIterator<Item = (Timetable, bool)>) -> Timetable {
    let (on, off): (Vec<_>, Vec<_>) = schedules.into_iter().partition(|(_, is_on)| *is_on);
    let both = |one: Timetable, other: Timetable| match (one, other) {
        (Timetable::Cron { expressions, time_zone }, Timetable::Cron { expressions: more, time_zone: other_zone })
            if time_zone == other_zone =>
        {
            Timetable::Cron { expressions: [expressions, more].concat(), time_zone }
        }
        // A run is due at least as often as either says.
        (Timetable::Other, known) | (known, _) => known,
    };
    let none = if off.is_empty() { Timetable::Other } else { Timetable::Off };
    on.into_iter().map(|(timetable, _)| timetable).sorted().reduce(both).unwrap_or(none)
}
