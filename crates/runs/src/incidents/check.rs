//! Whether resources, and all that they are made from, can be relied on.

use std::fmt;
use std::time::Duration;

use chrono::{DateTime, Utc};
use itertools::Itertools;
use runlog_core::error::{Error, ErrorKind, Result};
use runlog_core::text::{excerpt, lasting, printable};
use runlog_core::time::Timestamp;
use serde::{Deserialize, Serialize};

use super::graph::Graph;
use super::trouble::{self, Troubles};
use crate::alert::Alert;
use crate::declared::Declarations;
use crate::facts::environment;
use crate::facts::key::ResourceKey;
use crate::health::incident::TroubleKind;
use crate::health::relations;
use crate::health::summary::SortedSummaries;
use crate::pattern;
use crate::signals::cursor::monitor_warning;
use crate::storage::Runs;

/// How `Log::check` judges.
#[derive(Debug, Clone, Default)]
#[must_use]
#[warn(missing_docs)]
pub struct CheckOptions {
    #[doc(hidden)]
    pub destination: Option<String>,
    #[doc(hidden)]
    pub environment: Option<String>,
    #[doc(hidden)]
    pub max_age: Option<Duration>,
}

#[warn(missing_docs)]
impl CheckOptions {
    /// Checks only in this destination, and not in each that has the resource.
    pub fn destination(self, destination: impl Into<String>) -> Self {
        Self { destination: Some(destination.into()), ..self }
    }

    /// Checks in this environment, even one that the monitor ignores, and not in production.
    pub fn environment(self, name: &str) -> Self {
        Self { environment: environment::named(name), ..self }
    }

    /// Also requires a success of each named resource within this time.
    pub fn max_age(self, age: Duration) -> Self {
        Self { max_age: Some(age), ..self }
    }
}

/// What `Log::check` found. It prints as a line for each problem.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[non_exhaustive]
#[warn(missing_docs)]
pub struct Checked {
    /// Whether there are no problems.
    pub ok: bool,
    /// The resources that the names stand for, each as `TYPE/ID`.
    pub resources: Vec<String>,
    /// The problems of those, of all upstream of them, and of their tests.
    pub problems: Vec<Problem>,
    /// Set if the monitor has not run for a long time, so that problems may be missing.
    pub warning: Option<String>,
}

/// One reason not to rely on a resource.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[non_exhaustive]
#[warn(missing_docs)]
pub struct Problem {
    /// The resource that has the problem, as `TYPE/ID`.
    pub resource: String,
    /// The tenant.
    pub destination: Option<String>,
    /// A kind of trouble, such as `failing` or `stale`, or else `unproven` or `too old`.
    pub state: String,
    /// When the problem began.
    pub since: Option<DateTime<Utc>>,
    /// The cause, in words.
    pub reason: String,
}

impl fmt::Display for Checked {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let line = |Problem { resource, destination, state, reason, .. }: &Problem| {
            let place = destination.as_ref().map(|name| format!(" in {name}")).unwrap_or_default();
            format!("{resource}{place} is {state}: {reason}")
        };
        let well = self
            .resources
            .iter()
            .filter(|_| self.ok)
            .map(|name| format!("{name} is well, and so is all upstream of it"));
        f.write_str(&well.chain(self.problems.iter().map(line)).map(|line| printable(&line).into_owned()).join("\n"))
    }
}

pub async fn check(runs: &Runs, alerts: &[Alert], names: &[&str], options: &CheckOptions) -> Result<Checked> {
    if names.is_empty() {
        return Err(Error::input("name a resource or a table to check"));
    }
    let (events, declarations) = (runs.events(), runs.declarations());
    let matchers = names.iter().map(|name| pattern::may_match(name)).collect_vec();
    let snapshot = events.existing().await?;
    let warning = monitor_warning(runs, &snapshot).await?;
    let mut summaries = runs.summaries(snapshot, |key, name| matchers.iter().any(|it| it(key, name))).await?;
    // Production's are kept for their lineage.
    summaries.retain(|key, _| key.environment.is_none() || key.environment == options.environment);
    // A tenant may ask, and must learn nothing of other destinations, nor of what the settings name.
    let for_names = if options.destination.is_some() { &Declarations::default() } else { declarations };

    let mut named = Vec::new();
    for name in names {
        let found = pattern::find_or_table(name, options.destination.as_deref(), &summaries, for_names)?;
        let found = found.into_iter().map(|key| ResourceKey { environment: options.environment.clone(), ..key });
        let is_retired =
            |key: &ResourceKey| summaries.get(key).is_some_and(|it| it.is_retired() && it.latest.description.is_none());
        let before = named.len();
        named.extend(found.unique().filter(|key| !is_retired(key)));
        if named.len() == before {
            return Err(Error::new(ErrorKind::NotFound, format!("all that {} names is retired", excerpt(name))));
        }
    }
    let troubles = trouble::all(&summaries, alerts, declarations, events.now());
    let graph = Graph::new(&summaries, declarations);
    let involved = graph.with_inputs_and_tests(&named);
    let mut problems: Vec<Problem> = involved.into_iter().filter_map(|key| in_trouble(key, &troubles)).collect();
    let untroubled = named.iter().unique().filter(|key| in_trouble(key, &troubles).is_none());
    problems.extend(untroubled.filter_map(|key| unproven(key, &summaries, options.max_age, events.now())));
    let resources = named.iter().filter_map(ResourceKey::resource).map(|it| it.to_string()).unique().collect();
    Ok(Checked { ok: problems.is_empty(), resources, problems, warning })
}

fn problem(key: &ResourceKey, state: &str, since: Option<Timestamp>, reason: String) -> Option<Problem> {
    let (resource, destination) = (key.resource()?.to_string(), key.destination.clone());
    Some(Problem { resource, destination, state: state.to_owned(), since: since.map(Timestamp::to_datetime), reason })
}

fn in_trouble(key: &ResourceKey, troubles: &Troubles<'_>) -> Option<Problem> {
    let trouble = troubles.get(key).filter(|trouble| trouble.kind != TroubleKind::Backfill)?;
    problem(key, trouble.kind.in_words(), Some(trouble.began), trouble.cause.clone())
}

/// The problem of a resource that is in no trouble, but has no success to show.
fn unproven(
    key: &ResourceKey,
    summaries: &SortedSummaries,
    max_age: Option<Duration>,
    now: Timestamp,
) -> Option<Problem> {
    let never_runs = relations::description(key, summaries).is_some_and(|it| it.value.never_runs);
    let summary = summaries.get(key);
    if summary.is_some_and(|it| it.is_retired()) && !never_runs {
        return problem(key, "retired", None, "it no longer runs".to_owned());
    }
    match (summary.and_then(|it| it.last_worked_at()), max_age) {
        (None, None) if never_runs || crate::tools::reads_its_relation(key) => None,
        (None, _) => problem(key, "unproven", None, "it has never succeeded".to_owned()),
        (Some(at), Some(age)) if at + age < now => {
            let ago = lasting(Duration::from_secs(now.since(at).as_secs()));
            problem(key, "too old", Some(at + age), format!("its last success was {ago} ago"))
        }
        (Some(_), _) => None,
    }
}
