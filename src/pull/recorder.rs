//! Holds one pull's events until they are committed with its cursor.
//!
//! A tool records what a mark stands for before it sets the mark, and a run's parts before the run. So whatever is held
//! can be committed at any moment, and the next pull finds the rest.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use chrono::{DateTime, Utc};
use runlog_core::append::{AppendOptions, Appender, Input, read_whole};
use runlog_core::clock::Stopwatch;
use runlog_core::error::{Error, Result};
use runlog_core::event::ENVIRONMENT;
use runlog_core::event::catalogue::{DESCRIBED, PROJECT_DESCRIBED};
use runlog_core::ingest::{OnError, Source};
use runlog_core::table::Change;
use runlog_core::text::{digest, without_middle};
use runlog_runs::pulls::{AS_HISTORY, PULLED_BY};
use runlog_runs::{ResourceKey, Timetable};
use serde_json::{Value, json};
use twox_hash::XxHash64;

use super::api::Api;
use super::cursor::Cursor;
use super::description::{Description, names};
use super::run::ToolRun;
use super::section::Pull;
use super::stored;
use crate::catalog::Catalog;

/// It says that something is broken now, so it is never history.
pub(super) const AUTH_EXPIRED: &str = "connection.auth_expired";

const COMMIT_BYTES: usize = 8 << 20;
const COMMIT_AGE: Duration = Duration::from_secs(30);
const MAX_ERROR_BYTES: usize = 64 << 10;

/// Is told a pull's name and how many runs it has recorded.
pub(super) type Progress = Arc<dyn Fn(&str, u64) + Send + Sync>;

pub(super) struct Recorder<'a> {
    pub pull: &'a Pull,
    pub api: &'a Api,
    pub catalog: &'a Catalog,
    appender: &'a Appender,
    progress: Option<Progress>,
    pub cursor: Cursor,
    pub is_backfill: bool,
    /// When the sweep began, and with it the reading of what the tool has.
    pub began: DateTime<Utc>,
    /// How many runs were new or had changed.
    pub runs: u64,
    /// Whether another pull of this name has committed since the cursor was read.
    pub is_overtaken: bool,
    /// Whether events have been dropped that the cursor counts, so that it must not be committed.
    pub has_failed_to_commit: bool,
    lines: Vec<u8>,
    has_descriptions: bool,
    /// The runs in `lines`, each with whether it has an outcome there.
    held: HashSet<(String, bool)>,
    retired: HashSet<ResourceKey>,
    since_commit: Stopwatch,
}

impl<'a> Recorder<'a> {
    pub(super) async fn new(
        pull: &'a Pull,
        api: &'a Api,
        catalog: &'a Catalog,
        appender: &'a Appender,
        progress: Option<Progress>,
    ) -> Result<Self> {
        let cursor = Cursor::load(&*catalog.events().latest().await?, &pull.name)?;
        Ok(Self {
            pull,
            api,
            catalog,
            appender,
            progress,
            cursor,
            is_backfill: false,
            began: DateTime::UNIX_EPOCH,
            runs: 0,
            is_overtaken: false,
            has_failed_to_commit: false,
            lines: Vec::new(),
            has_descriptions: false,
            held: HashSet::new(),
            retired: HashSet::new(),
            since_commit: catalog.events().clock().stopwatch(),
        })
    }

    pub(super) fn now(&self) -> DateTime<Utc> {
        self.catalog.events().clock().now()
    }

    /// Finds what the store has of each run. Do this before asking whether a run is news, or recording it.
    pub(super) async fn compare(&self, runs: &mut [ToolRun]) -> Result<()> {
        stored::compare(self.catalog, runs).await
    }

    /// Records what is new of a run. One commit has one outcome of it at most, so that outcomes have an order.
    pub(super) fn record(&mut self, run: &ToolRun) {
        let identity = run.identity();
        let start = run.new_start().filter(|_| self.held.insert((identity.clone(), false)));
        let outcome = run.new_outcome(self.now()).filter(|_| self.held.insert((identity, true)));
        if start.is_none() && outcome.is_none() {
            return;
        }
        for event in start.into_iter().chain(outcome) {
            self.add(&run.resource, Some(&run.name), event);
        }
        self.runs += 1;
        // A job that is newer than the list is not on it either.
        let is_older = run.started_at.or(run.end.map(|(_, at)| at)) < Some(self.began);
        if run.is_gone && is_older && self.retired.insert(run.resource.clone()) {
            self.notify(&run.resource, "resource.retired", "its tool no longer has it");
        }
    }

    /// Records an event about a resource's state, dated now.
    pub(super) fn notify(&mut self, resource: &ResourceKey, event_type: &str, message: &str) {
        let event = json!({"occurred_at": self.now(), "event_type": event_type, "message": message});
        self.add(resource, None, event);
    }

    /// Adds events that are already JSON Lines of our own shape.
    pub(super) fn add_lines(&mut self, lines: &str, has_descriptions: bool) {
        self.lines.extend(self.api.masked(lines).as_bytes());
        self.has_descriptions |= has_descriptions;
    }

    fn add(&mut self, resource: &ResourceKey, name: Option<&str>, mut event: Value) {
        for column in ["error_message", "message"] {
            if let Some(Value::String(text)) = event.get_mut(column) {
                *text = without_middle(&self.api.masked(text), MAX_ERROR_BYTES).into_owned();
            }
        }
        event["resource_type"] = json!(resource.kind);
        event["resource_id"] = json!(resource.id);
        event["resource_name"] = json!(name);
        event["destination_id"] = json!(resource.destination);
        event["source"] = json!(self.pull.kind.source());
        event["attributes"][PULLED_BY] = json!(self.pull.name);
        if self.is_backfill && event["event_type"] != AUTH_EXPIRED {
            event["attributes"][AS_HISTORY] = true.into();
        }
        if let Some(environment) = &resource.environment {
            event["attributes"][ENVIRONMENT] = json!(environment);
        }
        serde_json::to_writer(&mut self.lines, &event).expect("memory can be written to");
        self.lines.push(b'\n');
    }

    /// Whether `state` differs from what was last remembered of `subject`.
    pub(super) fn has_changed(&self, subject: &[&str], state: impl serde::Serialize) -> bool {
        self.cursor.get(&mark(subject)) != Some(hash(state))
    }

    pub(super) fn remember(&mut self, subject: &[&str], state: impl serde::Serialize) {
        self.cursor.set(&mark(subject), Some(hash(state)));
    }

    /// Remembers whether something holds of a resource. Returns whether that is a change.
    pub(super) fn switch(&mut self, resource: &ResourceKey, what: &str, holds: bool) -> bool {
        let mark = mark(&[what, &names([resource]).concat(), &resource.whereabouts()]);
        let has_changed = self.cursor.get(&mark).is_some() != holds;
        self.cursor.set(&mark, holds.then_some(1));
        has_changed
    }

    pub(super) fn set_paused(&mut self, resource: &ResourceKey, is_paused: bool) {
        match (self.switch(resource, "paused", is_paused), is_paused) {
            (true, true) => self.notify(resource, "resource.paused", "it is paused in its tool"),
            (true, false) => self.notify(resource, "resource.resumed", "it is no longer paused in its tool"),
            (false, _) => {}
        }
    }

    /// Records the descriptions of one subject, if any has changed. The commit keeps only those that have.
    pub(super) fn describe(&mut self, subject: &str, descriptions: &[Description]) {
        let state: BTreeMap<_, _> =
            descriptions.iter().map(|it| (names([&it.resource]).concat(), (&it.name, it.attributes()))).collect();
        if !self.has_changed(&["descriptions", subject], &state) {
            return;
        }
        for description @ Description { resource, name, schedule, .. } in descriptions {
            let event =
                json!({"occurred_at": self.now(), "event_type": DESCRIBED, "attributes": description.attributes()});
            self.add(resource, Some(name), event);
            // Its next run is due by its schedule from now on, and not from its last run.
            let is_off = *schedule == Some(Timetable::Off);
            if self.switch(resource, "off", is_off) && !is_off {
                self.notify(resource, "resource.resumed", "its schedule is switched on in its tool");
            }
        }
        self.has_descriptions = true;
        self.remember(&["descriptions", subject], &state);
    }

    /// Records all that the tool has, so that the monitor retires what it drops. An empty list is taken for a fault in
    /// the tool.
    pub(super) fn list(&mut self, resources: &[ResourceKey]) {
        let state: Vec<_> = resources.iter().map(|key| (names([key]), key.whereabouts())).collect();
        let state = std::collections::BTreeSet::from_iter(state);
        if resources.is_empty() || !self.has_changed(&["list"], &state) {
            return;
        }
        let mut by_place: BTreeMap<ResourceKey, Vec<&ResourceKey>> = BTreeMap::new();
        // It is named for the tool's address, so that a pull of another name can take it over.
        let mut address = self.api.url(&[])[url::Position::BeforeHost..].trim_end_matches('/').to_owned();
        address.extend(self.pull.account.map(|account| format!("/{account}")));
        for resource in resources {
            let (kind, id) = (Some("project".to_owned()), Some(address.clone()));
            by_place.entry(ResourceKey { kind, id, ..resource.clone() }).or_default().push(resource);
        }
        for (project, resources) in by_place {
            let attributes = json!({"nodes": names(resources)});
            let event = json!({"occurred_at": self.now(), "event_type": PROJECT_DESCRIBED, "attributes": attributes});
            self.add(&project, None, event);
        }
        self.has_descriptions = true;
        self.remember(&["list"], &state);
    }

    /// Reports progress, and commits if enough is held or it has waited long enough.
    pub(super) async fn commit_if_due(&mut self) -> Result<()> {
        if let Some(progress) = &self.progress {
            progress(&self.pull.name, self.runs);
        }
        let is_due = self.lines.len() >= COMMIT_BYTES || self.since_commit.elapsed() >= COMMIT_AGE;
        if is_due { self.commit().await } else { Ok(()) }
    }

    /// Commits what is held, which is durable when this returns. With nothing new it makes no commit.
    pub(super) async fn commit(&mut self) -> Result<()> {
        if self.lines.is_empty() && !self.cursor.has_changed() {
            return Ok(());
        }
        self.has_failed_to_commit = true;
        let options = AppendOptions::default().source(Source::Runlog).on_error(OnError::Quarantine);
        let lines = Input::bytes(std::mem::take(&mut self.lines)).named(format!("pull {}", self.pull.name));
        let mut batches = read_whole(lines, self.appender.rules(&options)?).await?;
        for batch in &mut batches {
            batch.has_descriptions = self.has_descriptions;
        }
        let change = Change::write(self.cursor.changes(self.now()));
        self.is_overtaken = self.appender.commit(&batches, change).await?.is_none();
        if self.is_overtaken {
            return Err(Error::unavailable("another pull of this name is at work"));
        }
        tracing::info!(pull = self.pull.name, runs = self.runs, "pulled");
        self.has_failed_to_commit = false;
        self.cursor.committed();
        self.held.clear();
        (self.has_descriptions, self.since_commit) = (false, self.catalog.events().clock().stopwatch());
        Ok(())
    }
}

/// A mark's name is a digest, because `erase` does not reach transaction ids.
pub(super) fn mark(subject: &[&str]) -> String {
    digest(subject.iter().copied())
}

fn hash(state: impl serde::Serialize) -> i64 {
    (XxHash64::oneshot(0, &serde_json::to_vec(&state).expect("it has a JSON form")) >> 1) as i64
}
