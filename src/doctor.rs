//! Checks that an installation can do its work. It stores nothing, and sends no message.

use std::time::Duration;

use runlog_core::error::{Error, Result};
use runlog_core::event::Resource;
use runlog_core::text::lasting;
use runlog_runs::{ALERT, last_monitored, monitor_warning, self_watch};

use crate::log::Log;
use crate::settings::{SettingsBuilder, Sink, is_web};
use crate::{deliver, monitor, pull};

/// The longest that one check waits.
const TIMEOUT: Duration = Duration::from_secs(30);
/// Events that wait longer than this for a sink show that nothing delivers.
const LONGEST_WAIT: Duration = Duration::from_mins(15);
const PASSES: &str = "keep `runlog serve` running, or run `runlog monitor` and `runlog deliver` each minute";

/// What was found of one part. A failure always has a hint.
pub(crate) struct Finding {
    pub part: String,
    pub outcome: Result<String>,
}

impl Finding {
    /// `mend` is the hint, if the error has none of its own.
    pub(crate) fn failed(part: &str, error: Error, mend: &str) -> Self {
        Self { part: part.to_owned(), outcome: Err(if error.hint().is_some() { error } else { error.with_hint(mend) }) }
    }
}

/// Runs every check, side by side.
pub(crate) async fn examine(log: &Log) -> Vec<Finding> {
    let settings = log.settings();
    let access = "check --store or RUNLOG_STORE, and the credentials and their permissions; see docs/deploy.md";
    let reading = check("store", access, read_store(log)).await;
    // Without the store, nothing is known of what failed before.
    let has_store = reading.outcome.is_ok();
    let part = async |resource: Resource, mend: &str, now: Result<String>| {
        let (kind, name) = (if resource.kind == ALERT { "rule" } else { &resource.kind }, &resource.id);
        check(&format!("{kind} {name}"), mend, async {
            let found = now?;
            if !has_store {
                return Ok(found);
            }
            let (runs, events) = (log.catalog().runs(), log.catalog().events().latest().await?);
            let Some((at, error)) = self_watch::failure(runs, &events, &resource).await? else { return Ok(found) };
            let at = at.to_datetime().format("%Y-%m-%d %H:%M UTC");
            Err(Error::unavailable(format!("its last pass failed, at {at}: {error}"))
                .with_hint(format!("{mend}; the next good pass clears this")))
        })
        .await
    };
    let sinks = settings.sink.iter().map(async |sink| {
        let mend = format!("check its [[sink]], and try it with `runlog deliver --test --sink {}`", sink.name);
        let reached = in_time(log.deliverer().reach(sink)).await;
        let found =
            part(sink.resource(), &mend, reached.map(|()| "it is set up, and its server answers".to_owned())).await;
        match &found.outcome {
            Ok(text) if has_store => {
                check(&found.part, PASSES, async { is_fed(log, sink).await.map(|()| text.clone()) }).await
            }
            _ => found,
        }
    });
    let pulls = settings.pull.iter().map(async |pull| {
        let mend = format!("check its [[pull]], and try it with `runlog pull --name {}`", pull.name);
        let reached = in_time(pull::reach(pull, log.clock())).await;
        part(pull.resource(), &mend, reached.map(|()| "it answers, and lets us read".to_owned())).await
    });
    let rules = settings.alert.iter().filter(|_| has_store).map(async |alert| {
        let planned = monitor::plan_rule(log.catalog(), alert).await.map(|()| "its SQL is valid".to_owned());
        part(Resource::new(ALERT, &alert.name), "check its [[alert]], and try its SQL in `runlog sql`", planned).await
    });
    let writing = async { if has_store { Some(check("writing", access, write_store(log)).await) } else { None } };
    let (writing, sinks, pulls, rules) = tokio::join!(
        writing,
        futures::future::join_all(sinks),
        futures::future::join_all(pulls),
        futures::future::join_all(rules)
    );

    let mut findings: Vec<Finding> =
        [reading].into_iter().chain(writing).chain(sinks).chain(pulls).chain(rules).collect();
    for name in settings.team.keys() {
        let mend = "name a sink in its `sinks`, or add a sink of incidents that no team names";
        findings.push(check(&format!("team {name}"), mend, async { is_alerted(settings, name) }).await);
    }
    #[cfg(feature = "serve")]
    if !settings.token.is_empty() || settings.serve.tls_key.is_some() {
        let ready = async { crate::serve::check_settings(log).map(|()| "its tokens and TLS are set up".to_owned()) };
        findings.push(check("server", "check each [[token]], and TLS under [serve]", ready).await);
    }
    if let Some(variable) = &settings.monitor.ping_url_env {
        findings.push(check("ping", "check ping_url_env under [monitor]", async { ping_url(variable) }).await);
    }
    if has_store {
        findings.push(check("monitor", PASSES, last_pass(log)).await);
    }
    findings
}

async fn check(part: &str, mend: &str, work: impl Future<Output = Result<String>>) -> Finding {
    match in_time(work).await {
        Ok(found) => Finding { part: part.to_owned(), outcome: Ok(found) },
        Err(error) => Finding::failed(part, error, mend),
    }
}

async fn in_time<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    let late = |_| Error::unavailable(format!("it gave no good answer within {}", lasting(TIMEOUT)));
    tokio::time::timeout(TIMEOUT, Box::pin(work)).await.map_err(late)?
}

async fn read_store(log: &Log) -> Result<String> {
    let is_empty = log.catalog().events().latest().await?.version.is_none();
    Ok(format!(
        "{} {}",
        log.location(),
        if is_empty { "holds no store; the first write will make one" } else { "can be read" }
    ))
}

async fn write_store(log: &Log) -> Result<String> {
    log.catalog().events().store().try_writing("state").await?;
    Ok("it takes writes, conditional writes and deletes".to_owned())
}

async fn last_pass(log: &Log) -> Result<String> {
    let (runs, events) = (log.catalog().runs(), log.catalog().events().latest().await?);
    if events.version.is_none() {
        return Ok("it has nothing to watch yet".to_owned());
    }
    if let Some(warning) = monitor_warning(runs, &events).await? {
        return Err(Error::unavailable(warning));
    }
    let at = last_monitored(runs).await?.unwrap_or_default().to_datetime();
    Ok(format!("it last ran at {}", at.format("%Y-%m-%d %H:%M UTC")))
}

async fn is_fed(log: &Log, sink: &Sink) -> Result<()> {
    let waited = log.deliverer().waiting_since(sink).await?.map(|since| log.clock().timestamp().since(since));
    let Some(waited) = waited.filter(|waited| *waited > LONGEST_WAIT) else { return Ok(()) };
    let waited = lasting(Duration::from_mins(waited.as_secs() / 60));
    Err(Error::unavailable(format!("events have waited {waited} for a pass of deliver")))
}

fn is_alerted(settings: &SettingsBuilder, team: &str) -> Result<String> {
    match &deliver::sinks_of_team(team, &settings.sink, &settings.team)[..] {
        [] => Err(Error::settings("no sink would get its incidents")),
        sinks => Ok(format!("its incidents go to {}", sinks.join(", "))),
    }
}

/// It is not called, since that would tell the switch that the monitor works.
fn ping_url(variable: &str) -> Result<String> {
    let is_valid = is_web(runlog_core::secret::from_env(variable)?.trim());
    if is_valid {
        Ok("its URL is set".to_owned())
    } else {
        Err(Error::settings("its URL is not an http:// or https:// URL"))
    }
}
