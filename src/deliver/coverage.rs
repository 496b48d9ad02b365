//! Finding the open incidents, and the teams, that no sink would serve.

use std::collections::{BTreeMap, HashSet};

use datafusion::logical_expr::col;
use runlog_core::error::Result;
use runlog_core::table::Table;
use runlog_core::time::Timestamp;
use runlog_runs::Team;
use runlog_sql::{Condition, Session, time_literal};
use serde::Deserialize;

use super::audience::Audience;
use super::sink::Sink;

#[derive(Deserialize)]
struct OpenIncident {
    incident_id: String,
    destination_id: Option<String>,
    team: Option<String>,
    affected_teams: Option<String>,
    updated_micros: i64,
}

#[derive(Deserialize)]
struct Matching {
    incident_id: String,
}

/// The names of the sinks that may get the incidents that are this team's to mend.
pub(crate) fn sinks_of_team<'a>(name: &str, sinks: &'a [Sink], teams: &BTreeMap<String, Team>) -> Vec<&'a str> {
    let gets_them = |sink: &&Sink| sink.sends_incidents() && Audience::of(sink, teams).gets(&[name], &[]);
    sinks.iter().filter(gets_them).map(|sink| sink.name.as_str()).collect()
}

/// The ids of the open incidents that no sink would get, oldest first.
pub(crate) async fn without_sink(
    session: &Session,
    events: &Table,
    sinks: &[Sink],
    teams: &BTreeMap<String, Team>,
) -> Result<Vec<String>> {
    let sql = "SELECT incident_id, destination_id, team, affected_teams, CAST(updated_at AS BIGINT) AS updated_micros
               FROM audit_logs.incidents WHERE resolved_at IS NULL ORDER BY opened_at";
    let mut open: Vec<OpenIncident> = session.query(sql).await?.deserialize().await?;
    for sink in sinks.iter().filter(|sink| sink.sends_incidents()) {
        let Some(from) = open.iter().map(|incident| incident.updated_micros).min() else { break };
        let (audience, matching) = (Audience::of(sink, teams), matching(session, events, sink, from).await?);
        open.retain(|incident| {
            let [responsible, affected] = [&incident.team, &incident.affected_teams]
                .map(|it| Vec::from_iter(it.iter().flat_map(|it| it.split(", "))));
            let gets_it = audience.gets(&responsible, &affected)
                && (sink.destination.is_none() || sink.destination == incident.destination_id)
                && matching.as_ref().is_none_or(|ids| ids.contains(&incident.incident_id));
            !gets_it
        });
    }
    Ok(open.into_iter().map(|incident| incident.incident_id).collect())
}

/// The incidents with an event since `from` for which the sink's `where` is true. `None` if it has none.
async fn matching(session: &Session, events: &Table, sink: &Sink, from: i64) -> Result<Option<HashSet<String>>> {
    let Some(condition) = &sink.condition else { return Ok(None) };
    let Ok(condition) = Condition::parse(session, events, condition) else { return Ok(Some(HashSet::new())) };
    let is_recent = col("occurred_at").gt_eq(time_literal(Timestamp::from_micros(from)));
    let filter = Condition::parse(session, events, &sink.kind_of_events())?.expr.and(is_recent).and(condition.expr);
    let sql = "SELECT DISTINCT attributes ->> 'incident_id' AS incident_id FROM filtered";
    let found: Vec<Matching> = session.query_filtered(events.name(), filter, sql).await?.deserialize().await?;
    Ok(Some(found.into_iter().map(|row| row.incident_id).collect()))
}
