//! The routes about runlog itself: whether its parts work, and whom it has told of an incident.

use std::sync::Arc;

use axum::Json;
use axum::extract::{Query, State};
use axum::http::HeaderMap;
use chrono::{DateTime, Utc};
use runlog_core::error::Result;
use runlog_core::event::Resource;
use runlog_core::table::Snapshot;
use runlog_core::task::lock;
use runlog_core::time::Timestamp;
use runlog_runs::{ALERT, last_monitored, monitor_warning, self_watch};
use serde::{Deserialize, Serialize};

use super::refusal::Refusal;
use super::{Shared, body};
use crate::deliver::{Sink, teams_told};
use crate::pull::Pull;
use crate::settings::Permission;

#[derive(Serialize)]
pub(super) struct OwnState {
    /// Set if the monitor has not run for a long time.
    warning: Option<String>,
    last_pass: Option<DateTime<Utc>>,
    /// Only an admin gets these, since they are of the whole account.
    parts: Vec<Part>,
}

/// A sink, a rule, a pull or one of this server's passes.
#[derive(Serialize)]
struct Part {
    #[serde(rename = "type")]
    kind: String,
    name: String,
    /// Set while it fails.
    error: Option<String>,
    failed_at: Option<DateTime<Utc>>,
}

pub(super) async fn monitor(State(shared): State<Arc<Shared>>, headers: HeaderMap) -> Result<Json<OwnState>, Refusal> {
    let caller = shared.caller(&headers, Permission::Read)?;
    let _request = caller.share.requests.try_acquire().map_err(|_| body::overloaded())?;
    let (runs, events) = (shared.log.catalog().runs(), shared.log.catalog().events().latest().await?);
    Ok(Json(OwnState {
        warning: if events.version.is_some() { monitor_warning(runs, &events).await? } else { None },
        last_pass: last_monitored(runs).await?.map(Timestamp::to_datetime),
        parts: if caller.may(Permission::Admin) { parts(&shared, &events).await? } else { Vec::new() },
    }))
}

async fn parts(shared: &Shared, events: &Arc<Snapshot>) -> Result<Vec<Part>> {
    let (settings, runs) = (shared.log.settings(), shared.log.catalog().runs());
    let timers = lock(&shared.failing_timers).clone();
    let of_server = |name: &str| Part {
        kind: "pass".to_owned(),
        name: name.to_owned(),
        error: timers.get(name).cloned(),
        failed_at: None,
    };
    let passes = [("monitor", settings.serve.monitor_every), ("maintain", settings.serve.maintain_every)];
    let mut parts: Vec<Part> = passes.iter().filter(|(_, every)| !every.is_zero()).map(|it| of_server(it.0)).collect();

    let rules = settings.alert.iter().map(|alert| Resource::new(ALERT, &alert.name));
    for part in settings.sink.iter().map(Sink::resource).chain(rules).chain(settings.pull.iter().map(Pull::resource)) {
        let recorded = self_watch::failure(runs, events, &part).await?;
        let (failed_at, error) = recorded.map(|(at, error)| (at.to_datetime(), error)).unzip();
        let error = error.or_else(|| timers.get(&format!("{} {}", part.kind, part.id)).cloned());
        parts.push(Part { kind: part.kind, name: part.id, error, failed_at });
    }
    Ok(parts)
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct IncidentId {
    incident: String,
}

/// A sink of incidents, and what it has had of one.
#[derive(Serialize)]
pub(super) struct Told {
    sink: String,
    told: bool,
    teams: Vec<String>,
}

/// A sink remembers only the incidents that are open. A tenant learns only of the sinks of its own destinations.
pub(super) async fn told(
    State(shared): State<Arc<Shared>>,
    Query(IncidentId { incident }): Query<IncidentId>,
    headers: HeaderMap,
) -> Result<Json<Vec<Told>>, Refusal> {
    let caller = shared.caller(&headers, Permission::Read)?;
    let _request = caller.share.requests.try_acquire().map_err(|_| body::overloaded())?;
    let is_visible = |sink: &Sink| {
        caller.may(Permission::Admin) || sink.destination.as_ref().is_some_and(|it| caller.destinations.contains(it))
    };
    let mut all = Vec::new();
    for sink in &shared.log.settings().sink {
        if sink.sends_incidents() && is_visible(sink) {
            let teams = teams_told(shared.log.catalog().events().store(), sink, &incident).await?;
            all.push(Told { sink: sink.name.clone(), told: teams.is_some(), teams: teams.unwrap_or_default() });
        }
    }
    Ok(Json(all))
}
