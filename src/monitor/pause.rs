//! Stopping and allowing a resource's runs.

use crate::append::Appender;
use crate::catalog::Catalog;
use crate::error::Result;
use crate::event::{Event, Resource};
use crate::query::literal;
use crate::runs::{NoticeKind, ResourceKey};
use crate::table::Change;

#[derive(Debug, Clone)]
pub(crate) struct Pauses {
    pub catalog: Catalog,
    pub appender: Appender,
}

impl Pauses {
    /// Records a pause or a resume, in one durable commit.
    pub(crate) async fn switch(
        &self,
        event_type: &str,
        resource: &Resource,
        destination: Option<&str>,
        author: &str,
    ) -> Result<()> {
        #[derive(serde::Deserialize)]
        struct Row {
            destination_id: Option<String>,
        }
        let mut rows = Vec::new();
        if destination.is_none() && self.catalog.events().latest().await?.version.is_some() {
            let (kind, id) = (literal(&resource.kind), literal(&resource.id));
            // A Fivetran sync's health can be in a destination that its events do not name.
            let of = |table| {
                format!("SELECT destination_id FROM {table} WHERE resource_type = {kind} AND resource_id = {id}")
            };
            let sql = format!("{} UNION {}", of("observability_events"), of("resource_health"));
            rows = self.catalog.session(None)?.query(&sql).await?.deserialize().await?;
        }
        if rows.is_empty() {
            rows.push(Row { destination_id: destination.map(str::to_owned) });
        }
        let mut events = Vec::new();
        for Row { destination_id } in rows {
            // It must sort after the last switch, even if that was made by a clock that is ahead.
            let pauses = self.catalog.runs().pauses_of(&ResourceKey::new(resource, destination_id.as_deref())).await?;
            let last = pauses.last_pause().max(pauses.last(NoticeKind::Resumed));
            let now = self.catalog.events().now();
            let at = last.map_or(now, |at| now.max(at.next()));
            let event = Event::at(at, event_type).resource(resource).author(author).triggered_by("manual");
            events.push(event.maybe(Event::destination_id, destination_id));
        }
        self.appender.record(events, Change::write([])).await.map(drop)
    }

    /// Whether the resource has been paused, by someone or by the monitor, and not resumed since.
    pub(crate) async fn is_paused(&self, resource: &Resource, destination: Option<&str>) -> Result<bool> {
        Ok(self.catalog.runs().pauses_of(&ResourceKey::new(resource, destination)).await?.is_paused())
    }
}
