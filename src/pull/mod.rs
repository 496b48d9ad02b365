//! Fetching history from other tools. Each tool's file turns its API into runs and descriptions; the rest is shared.

mod airflow;
mod api;
mod cursor;
mod dagster;
mod dbt_cloud;
mod description;
mod fivetran;
mod prefect;
mod recorder;
mod run;
mod section;
mod stored;

use std::fmt;
use std::sync::Arc;

use chrono::{DateTime, Utc};
use runlog_core::append::Appender;
use runlog_core::clock::Clock;
use runlog_core::error::{Error, Result};
use runlog_core::text::counted;
use runlog_core::time::Timestamp;
use runlog_runs::self_watch;

use self::api::Api;
use self::cursor::NOT_BEFORE;
use self::recorder::{Progress, Recorder};
pub use self::section::{Pull, PullKind};
use crate::catalog::Catalog;
use crate::retry::deferred;

/// What [`Log::pull`](crate::Log::pull) fetches. By default, what is new in every pull of the settings.
#[derive(Clone, Default)]
#[must_use]
pub struct PullOptions {
    name: Option<String>,
    instead: Option<Pull>,
    since: Option<DateTime<Utc>>,
    progress: Option<Progress>,
}

impl PullOptions {
    /// Only the pull of this name in the settings.
    pub fn name(self, name: impl Into<String>) -> Self {
        Self { name: Some(name.into()), ..self }
    }

    /// This pull, and not those of the settings. Its failure is only reported, and opens no incident.
    pub fn instead(self, pull: Pull) -> Self {
        Self { instead: Some(pull), ..self }
    }

    /// Fetches history back to this time, unless an earlier pull has.
    pub fn since(self, time: DateTime<Utc>) -> Self {
        Self { since: Some(time), ..self }
    }

    /// Sets a callback that periodically receives a pull's name and how many runs it has fetched.
    pub fn on_progress(self, report: impl Fn(&str, u64) + Send + Sync + 'static) -> Self {
        Self { progress: Some(Arc::new(report)), ..self }
    }
}

impl fmt::Debug for PullOptions {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { name, instead, since, .. } = self;
        f.debug_struct("PullOptions").field("name", name).field("instead", instead).field("since", since).finish()
    }
}

/// What one pull did. It prints as one line.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct Pulled {
    /// The pull's name.
    pub name: String,
    /// How many runs were new or had changed.
    pub runs: u64,
    /// Whether it finished fetching the history from before its first run.
    pub backfilled: bool,
    /// Whether it stopped because another pull of its name was at work.
    pub busy: bool,
    /// Why it stopped early. What it had fetched by then is stored.
    pub error: Option<Error>,
}

impl fmt::Display for Pulled {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let runs = counted(self.runs, "run");
        match &self.error {
            _ if self.busy => write!(f, "{}: left to another pull that is at work", self.name),
            Some(error) => write!(f, "{}: stopped after {runs}: {}", self.name, error.message()),
            None if self.runs == 0 => write!(f, "{}: no new runs", self.name),
            None => write!(f, "{}: pulled {runs}", self.name),
        }
    }
}

pub(crate) struct Puller<'a> {
    pub catalog: &'a Catalog,
    pub appender: &'a Appender,
    pub pulls: &'a [Pull],
}

impl Puller<'_> {
    /// Runs the pulls side by side, so that a tool that is down holds up no other.
    pub(crate) async fn run(&self, options: &PullOptions) -> Result<Vec<Pulled>> {
        let chosen: Vec<&Pull> = match (&options.instead, &options.name) {
            (Some(pull), _) => {
                pull.check().map_err(|cause| Error::settings(format!("the pull cannot start: {cause}")))?;
                vec![pull]
            }
            (None, Some(name)) => {
                let unknown = || Error::settings(format!("no [[pull]] is named {name:?}"));
                vec![self.pulls.iter().find(|pull| pull.name == *name).ok_or_else(unknown)?]
            }
            (None, None) => self.pulls.iter().collect(),
        };
        let pulls: Vec<_> = chosen.into_iter().map(|pull| self.run_one(pull, options)).collect();
        Ok(futures::future::join_all(pulls).await)
    }

    async fn run_one(&self, pull: &Pull, options: &PullOptions) -> Pulled {
        let mut report = Pulled { name: pull.name.clone(), ..Pulled::default() };
        report.error = self.fetch(pull, options, &mut report).await.err().filter(|_| !report.busy);
        if options.instead.is_none() && !report.busy {
            let unrecorded = self.record_outcome(pull, report.error.as_ref()).await.err();
            report.error = report.error.or(unrecorded);
        }
        report
    }

    async fn record_outcome(&self, pull: &Pull, failure: Option<&Error>) -> Result<()> {
        let events = self.catalog.events();
        let snapshot = events.latest().await?;
        self_watch::record(self.appender, &snapshot, &pull.resource(), failure, events.now()).await.map(drop)
    }

    async fn fetch(&self, pull: &Pull, options: &PullOptions, report: &mut Pulled) -> Result<()> {
        let api = Api::new(pull, self.catalog.events().clock())?;
        let mut recorder = Recorder::new(pull, &api, self.catalog, self.appender, options.progress.clone()).await?;
        let now = recorder.now();
        if let Some(until) = recorder.cursor.time(NOT_BEFORE).filter(|until| *until > now) {
            return Err(deferred(until));
        }
        recorder.cursor.set(NOT_BEFORE, None);
        let by_setting = pull.since.map(|age| (Timestamp::from(now) - age).max(Timestamp::default()).to_datetime());
        let mut outcome = catch_up(&mut recorder, options.since.or(by_setting), report).await;
        // A wrong address must leave nothing behind, not even a new store.
        let is_worth_keeping = recorder.runs > 0 || api.not_before().is_some();
        if outcome.is_err() && is_worth_keeping && !recorder.has_failed_to_commit {
            recorder.cursor.set_time(NOT_BEFORE, api.not_before());
            outcome = recorder.commit().await.and(outcome);
        }
        (report.runs, report.busy) = (recorder.runs, recorder.is_overtaken);
        outcome
    }
}

/// Makes one small request that needs the pull's credentials.
pub(crate) async fn reach(pull: &Pull, clock: &Clock) -> Result<()> {
    let api = &Api::new(pull, clock)?;
    match pull.kind {
        PullKind::Airflow => airflow::reach(api, pull).await,
        PullKind::Dagster => dagster::reach(api, pull).await,
        PullKind::Prefect => prefect::reach(api, pull).await,
        PullKind::DbtCloud => dbt_cloud::reach(api, pull).await,
        PullKind::Fivetran => fivetran::reach(api, pull).await,
    }
}

async fn catch_up(recorder: &mut Recorder<'_>, wanted: Option<DateTime<Utc>>, report: &mut Pulled) -> Result<()> {
    loop {
        let now = recorder.now();
        let sweep = recorder.cursor.begin_sweep(wanted, now);
        (recorder.is_backfill, recorder.began) = (sweep.is_backfill, now);
        match recorder.pull.kind {
            PullKind::Airflow => Box::pin(airflow::sweep(recorder, sweep)).await?,
            PullKind::Dagster => Box::pin(dagster::sweep(recorder, sweep)).await?,
            PullKind::Prefect => Box::pin(prefect::sweep(recorder, sweep)).await?,
            PullKind::DbtCloud => Box::pin(dbt_cloud::sweep(recorder, sweep)).await?,
            PullKind::Fivetran => Box::pin(fivetran::sweep(recorder, sweep)).await?,
        }
        recorder.cursor.end_sweep(&sweep, recorder.api.clock_lag());
        recorder.commit().await?;
        if !sweep.is_backfill {
            return Ok(());
        }
        report.backfilled = true;
    }
}
