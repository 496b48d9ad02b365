//! Taking an incident, so that its teams know that someone is at work on it.

use runlog_core::append::Appender;
use runlog_core::error::{Error, ErrorKind, Result};
use runlog_core::event::catalogue::INCIDENT_ACKNOWLEDGED;
use runlog_core::event::{Event, Resource, Severity};
use runlog_core::table::{Change, retry_on_conflict};
use runlog_core::text::{excerpt, shortened};

use crate::facts::key::{ResourceKey, ResourceRef};
use crate::facts::notice::{INCIDENT_TYPE, NoticeKind};
use crate::health::incident::Incident;
use crate::health::latest::Dated;
use crate::health::summary::{SortedSummaries, Summary};
use crate::storage::Runs;

const MAX_NOTE_CHARACTERS: usize = 1000;
const MAX_AUTHOR_CHARACTERS: usize = 100;

pub(crate) fn is_incident(key: ResourceRef<'_>, id: &str) -> bool {
    key.kind == Some(INCIDENT_TYPE) && key.id == Some(id)
}

/// The open incident with this id: its key, its summary and its state.
pub(crate) fn find_open<'a>(
    id: &str,
    destination: Option<&str>,
    summaries: &'a SortedSummaries,
) -> Result<(&'a ResourceKey, &'a Summary, Dated<Incident>)> {
    let is_it = |(key, _): &(&ResourceKey, &Summary)| {
        is_incident(key.borrowed(), id) && (destination.is_none() || key.destination.as_deref() == destination)
    };
    let found = summaries.iter().filter(is_it).find_map(|(key, it)| Some((key, it, it.incident.current()?)));
    let Some((key, summary, state)) = found else {
        let error = Error::new(ErrorKind::NotFound, format!("no incident has the id {}", excerpt(id)));
        return Err(error.with_hint("`runlog status` lists the open ones"));
    };
    match (&state.value.merged_into, state.value.resolved_at) {
        (Some(other), _) => Err(Error::input(format!("{id} has become part of {other}")).with_hint("name that one")),
        (None, Some(_)) => Err(Error::input(format!("{id} has been resolved"))),
        (None, None) => Ok((key, summary, state)),
    }
}

/// Records who has taken an open incident, and returns its root. The event is durable when this returns.
pub async fn acknowledge(
    runs: &Runs,
    appender: &Appender,
    id: &str,
    destination: Option<&str>,
    author: &str,
    note: Option<&str>,
) -> Result<Resource> {
    let note = note.map(str::trim).filter(|note| !note.is_empty());
    if note.is_some_and(|note| note.chars().count() > MAX_NOTE_CHARACTERS) {
        return Err(Error::input(format!("a note may have at most {MAX_NOTE_CHARACTERS} characters")));
    }
    let summaries = runs.summaries(runs.events().existing().await?, |key, _| is_incident(key, id)).await?;
    let (key, summary, Dated { at: changed_at, value: mut incident }) = find_open(id, destination, &summaries)?;

    // It must sort after the incident's other events, even if this machine's clock is behind.
    let last = summary.last(NoticeKind::Acknowledged).map_or(changed_at, |last| last.max(changed_at));
    let at = runs.events().now().max(incident.released_at.map_or(last, |at| last.max(at.into())).next());
    incident.acknowledged_by = Some(shortened(author, MAX_AUTHOR_CHARACTERS).into_owned());
    incident.acknowledged_at = incident.acknowledged_at.or(Some(at.to_datetime()));
    (incident.announce, incident.news, incident.cause) = (false, None, note.map(str::to_owned));
    let event = incident.in_brief().describe(Event::at(at, INCIDENT_ACKNOWLEDGED)).severity(Severity::Info);
    let event = key.place(event.author(author).triggered_by("manual"));
    retry_on_conflict("acknowledging", || appender.record(vec![event.clone()], Change::write([]))).await?;
    Ok(incident.root().resource())
}
