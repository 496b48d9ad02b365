//! The contents of a resource's latest notice of each kind. Notices can be added in any order. No I/O.

use std::collections::BTreeSet;

use runlog_core::event::Resource;
use runlog_core::json::Value;
use runlog_core::time::{self, Timestamp};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::latest::{Dated, keep_latest};
use super::mutes::Mutes;
use crate::facts::fact::truncated;
use crate::facts::notice::{Notice, NoticeKind};

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct LatestNotices {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) name: Option<Dated<String>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) mutes: Option<Dated<Mutes>>,
    /// When the automatic pause was written.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub auto_pause: Option<Dated<Timestamp>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) paused_by: Option<Dated<PausedBy>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) description: Option<Dated<Description>>,
    /// The ids of a project's nodes, from its latest description.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) nodes: Option<Dated<BTreeSet<String>>>,
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub(super) nodes_ever: BTreeSet<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stale: Option<Dated<MissedRun>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) stuck: Option<Dated<StuckRun>>,
    /// The messages of the anomalies.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub odd_volume: Option<Dated<String>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub odd_duration: Option<Dated<String>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub firing: Option<Dated<Firing>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) late: Option<Dated<MissedDeadline>>,
    /// The error of one of runlog's own rules, sinks or pulls.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) broken: Option<Dated<String>>,
}

/// Where a `sync.auto_paused` came from.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) enum PausedBy {
    /// The monitor, because `pause_after` is set.
    Setting,
    /// The monitor, without `pause_after` being set. Such a stored event has no `pause_after` attribute.
    OldDefault,
    /// Another tool, whose event was appended.
    OtherTool,
}

impl PausedBy {
    fn of(notice: &Notice<'_>) -> Self {
        if notice.attribute("pause_after").is_some() {
            Self::Setting
        } else if notice.message.is_some_and(|message| message.starts_with("paused after ")) {
            Self::OldDefault
        } else {
            Self::OtherTool
        }
    }
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct Description {
    pub owner: Option<String>,
    pub relation: Option<String>,
    pub depends_on: Vec<String>,
    /// For a test, the name of the node that it is about.
    pub table: Option<String>,
    /// Whether the resource has no runs of its own, as an ephemeral model and a source that is not checked have none.
    pub never_runs: bool,
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct MissedDeadline {
    pub deadline: Timestamp,
    /// The last success that was known then. Any later one ends the trouble, even if it is reported late.
    pub last_success_at: Option<Timestamp>,
    pub waits_on: Option<Resource>,
    pub message: Option<String>,
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct MissedRun {
    /// The last run that was known when the resource went stale. Any later success ends the staleness, even if it is
    /// reported late.
    pub last_run_at: Option<Timestamp>,
    pub due_at: Option<Timestamp>,
    pub message: Option<String>,
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct StuckRun {
    pub started_at: Timestamp,
    pub message: Option<String>,
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Firing {
    pub message: Option<String>,
    /// The first rows, as JSON.
    pub rows: Option<String>,
    /// The hashes of the rows, in order. A stored event may have none.
    pub row_hashes: Option<Vec<u32>>,
    pub matches: u64,
    /// How many notifications the alert has had since it began to fire.
    pub notifications: u32,
    pub written_at: Timestamp,
}

impl LatestNotices {
    pub(crate) fn add(&mut self, notice: &Notice<'_>) {
        let (at, message) = (notice.at, notice.message.map(truncated));
        let text = |key| notice.attribute(key).map(|value| truncated(&value.text()));
        let time = |key| time::parse(&text(key)?, None).ok();
        if let Some(name) = notice.name.filter(|_| notice.kind == NoticeKind::Described) {
            keep_latest(&mut self.name, at, truncated(name));
        }
        match notice.kind {
            NoticeKind::Muted => keep_latest(&mut self.mutes, at, Mutes::of(notice)),
            NoticeKind::Broken => keep_latest(&mut self.broken, at, message.unwrap_or_default()),
            NoticeKind::AutoPaused => {
                keep_latest(&mut self.auto_pause, at, notice.written_at.max(at));
                keep_latest(&mut self.paused_by, at, PausedBy::of(notice));
            }
            NoticeKind::Described => {
                let depends_on = parsed(notice.attribute("depends_on")).unwrap_or_default();
                let never_runs =
                    text("materialized").as_deref() == Some("ephemeral") || text("checked").as_deref() == Some("false");
                let [owner, relation, table] = ["owner", "relation", "table"].map(text);
                let description = Description { owner, relation, depends_on, table, never_runs };
                keep_latest(&mut self.description, at, description);
            }
            NoticeKind::ProjectDescribed => {
                let nodes: BTreeSet<String> = parsed(notice.attribute("nodes")).unwrap_or_default();
                self.nodes_ever.extend(nodes.iter().cloned());
                keep_latest(&mut self.nodes, at, nodes);
            }
            NoticeKind::Stale => {
                let missed = MissedRun { last_run_at: time("last_run_at"), due_at: time("due_at"), message };
                keep_latest(&mut self.stale, at, missed);
            }
            NoticeKind::Stuck => {
                keep_latest(&mut self.stuck, at, StuckRun { started_at: time("started_at").unwrap_or(at), message });
            }
            NoticeKind::OddVolume => keep_latest(&mut self.odd_volume, at, message.unwrap_or_default()),
            NoticeKind::OddDuration => keep_latest(&mut self.odd_duration, at, message.unwrap_or_default()),
            NoticeKind::Firing => {
                let firing = Firing {
                    message,
                    rows: notice.attribute("rows").map(|rows| rows.json().into_owned()),
                    row_hashes: parsed(notice.attribute("row_hashes")),
                    matches: parsed(notice.attribute("matches")).unwrap_or(0),
                    notifications: parsed(notice.attribute("tellings")).unwrap_or(1),
                    written_at: notice.written_at,
                };
                keep_latest(&mut self.firing, at, firing);
            }
            NoticeKind::Late => {
                let (deadline, last_success_at) = (time("deadline").unwrap_or(at), time("last_success_at"));
                let waits_on = text("waits_on").and_then(|name| name.parse().ok());
                keep_latest(&mut self.late, at, MissedDeadline { deadline, last_success_at, waits_on, message });
            }
            _ => {}
        }
    }
}

fn parsed<T: DeserializeOwned>(value: Option<Value<'_>>) -> Option<T> {
    serde_json::from_str(&value?.json()).ok()
}
