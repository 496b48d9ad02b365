//! Bringing a sink's stories into line with the store, where its own events cannot.

use runlog_core::error::Result;
use runlog_core::event::catalogue::INCIDENT_RESOLVED;
use runlog_core::table::Table;
use runlog_sql::{Parameter, Session, appended_by, parse_one};

use super::audience::{Stories, Story};
use super::cursor::Cursor;
use super::feed::filter;
use super::sink::Sink;

#[derive(serde::Deserialize)]
struct IncidentId {
    id: String,
}

/// The stories of a sink whose cursor has none: the incidents that were announced and not resolved by commit `done`.
pub(super) async fn up_to(session: &Session, table: &Table, sink: &Sink, done: u64) -> Result<Stories> {
    let later = table.appends(done + 1..=session.snapshot(table).await?.version.unwrap_or(0)).await?;
    let is_told = if sink.gets_messages() {
        "(attributes ->> 'announced_at') IS NOT NULL"
    } else {
        "(attributes ->> 'historical') = 'false'"
    };
    let sql = format!(
        "SELECT attributes ->> 'incident_id' AS id FROM filtered WHERE {is_told} OR event_type = '{INCIDENT_RESOLVED}'
         GROUP BY 1 HAVING last_value(event_type ORDER BY occurred_at) <> '{INCIDENT_RESOLVED}'"
    );
    let events = filter(session, table, sink)?.and(!appended_by(&later));
    let told: Vec<IncidentId> = session.query_filtered(table.name(), events, &sql).await?.deserialize().await?;
    Ok(told.into_iter().map(|IncidentId { id }| (id.clone(), Story { first: id, ..Story::default() })).collect())
}

/// The ids of the stories whose incidents have been erased since the cursor's commit.
pub(super) async fn erased(session: &Session, table: &Table, cursor: &Cursor) -> Result<Vec<String>> {
    let (Some(done), Some(stories)) = (cursor.done, cursor.stories.as_ref().filter(|it| !it.is_empty())) else {
        return Ok(Vec::new());
    };
    if table.only_appends(done + 1..=session.snapshot(table).await?.version.unwrap_or(0)).await?.is_some() {
        return Ok(Vec::new());
    }
    let sql =
        "SELECT id FROM (SELECT unnest($1) AS id) AS told LEFT ANTI JOIN audit_logs.incidents ON id = incident_id";
    let ids = Parameter::List(stories.keys().map(|id| id.as_str().into()).collect());
    let erased: Vec<IncidentId> = session.run(parse_one(sql)?, &[ids], None).await?.deserialize().await?;
    Ok(erased.into_iter().map(|row| row.id).collect())
}

/// The teams that a sink has told of an open incident. `None` if the sink has had nothing of it.
#[cfg(feature = "serve")]
pub(crate) async fn teams_told(
    store: &runlog_core::store::Store,
    sink: &Sink,
    incident: &str,
) -> Result<Option<Vec<String>>> {
    let story = Cursor::load(store, &sink.name).await?.stories.and_then(|mut stories| stories.remove(incident));
    Ok(story.map(|story| story.teams.into_keys().collect()))
}
