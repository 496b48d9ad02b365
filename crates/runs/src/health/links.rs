//! The datasets that a resource's runs read and write, and the jobs that they depend on. No I/O.

use std::collections::BTreeMap;

use runlog_core::time::Timestamp;
use serde::{Deserialize, Serialize};

use super::latest::{Dated, keep_latest};
use crate::facts::dependencies::Dependencies;
use crate::facts::details::{Timetable, is_pulled};
use crate::facts::fact::Fact;
use crate::facts::notice::{Notice, NoticeKind};
use crate::tools;

/// The most datasets kept for reads, and for writes; the oldest go first. A job that writes a dated path has a new one
/// on every run.
const MAX_NAMES: usize = 2000;

/// Names, and when each was last seen.
pub(crate) type Seen = BTreeMap<String, Timestamp>;

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Links {
    #[serde(skip_serializing_if = "Seen::is_empty")]
    pub reads: Seen,
    #[serde(skip_serializing_if = "Seen::is_empty")]
    pub writes: Seen,
    /// The ids of the jobs that run before this one, as of its latest run.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub after: Option<Dated<Vec<String>>>,
    /// The id of the job that this one is a task of.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub parent: Option<Dated<String>>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_test: bool,
    /// Set only for a whole workflow of a scheduler.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub timetable: Option<Dated<Timetable>>,
    /// The name of the pull that fetches the resource's runs.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pulled_by: Option<Dated<String>>,
}

impl Links {
    pub(super) fn is_empty(&self) -> bool {
        self.reads.is_empty() && self.writes.is_empty() && self.after.is_none() && self.parent.is_none()
    }

    /// Whether the resource is a pulled task, which runs only when its workflow chooses.
    pub(crate) fn is_pulled_task(&self) -> bool {
        self.pulled_by.is_some() && self.parent.is_some()
    }

    pub(crate) fn add_fact(&mut self, fact: &Fact<'_>) {
        if fact.attributes.is_some() {
            self.add(tools::of(fact.source).dependencies(fact), fact.at);
        }
    }

    pub(super) fn add_notice(&mut self, notice: &Notice<'_>) {
        if notice.kind == NoticeKind::Described && notice.attributes.is_some_and(is_pulled) {
            self.add(Dependencies::from_attributes(notice.attributes), notice.at);
        }
    }

    fn add(&mut self, dependencies: Dependencies, at: Timestamp) {
        let Dependencies { reads, writes, after, parent, is_test, timetable, pulled_by } = dependencies;
        self.is_test |= is_test;
        if let Some(timetable) = timetable {
            keep_latest(&mut self.timetable, at, timetable);
        }
        for name in reads {
            note_seen(&mut self.reads, name, at);
        }
        for name in writes {
            note_seen(&mut self.writes, name, at);
        }
        if let Some(after) = after {
            keep_latest(&mut self.after, at, after);
        }
        if let Some(parent) = parent {
            keep_latest(&mut self.parent, at, parent);
        }
        if let Some(pull) = pulled_by {
            keep_latest(&mut self.pulled_by, at, pull);
        }
    }
}

fn note_seen(seen: &mut Seen, name: String, at: Timestamp) {
    if name.is_empty() {
        return;
    }
    let last = seen.entry(name).or_insert(at);
    *last = at.max(*last);
    if seen.len() > MAX_NAMES
        && let Some(oldest) = seen.iter().min_by_key(|(_, at)| **at).map(|(name, _)| name.clone())
    {
        seen.remove(&oldest);
    }
}
