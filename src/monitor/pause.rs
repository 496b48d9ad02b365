//! Stopping and allowing a resource's runs.

use arrow::array::{Array, AsArray};
use arrow::datatypes::TimestampMicrosecondType;

use crate::append::Appender;
use crate::catalog::Catalog;
use crate::error::Result;
use crate::event::catalogue::{PAUSE_EVENTS, PAUSES_TAG};
use crate::event::schema::{DESTINATION_ID, EVENT_TYPE, OCCURRED_AT, RESOURCE_ID, RESOURCE_TYPE};
use crate::event::{Event, Resource};
use crate::query::literal;
use crate::table::Change;
use crate::time::Timestamp;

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
        struct Place {
            destination_id: Option<String>,
        }
        let mut places = Vec::new();
        if destination.is_none() && self.catalog.events().latest().await?.version.is_some() {
            let (kind, id) = (literal(&resource.kind), literal(&resource.id));
            let sql = format!(
                "SELECT DISTINCT destination_id FROM observability_events WHERE resource_type = {kind} AND resource_id = {id}"
            );
            places = self.catalog.session(None)?.query(&sql).await?.deserialize().await?;
        }
        if places.is_empty() {
            places.push(Place { destination_id: destination.map(str::to_owned) });
        }
        let mut events = Vec::new();
        for Place { destination_id } in places {
            // It must sort after the last switch, even if that was made by a clock that is ahead.
            let last = self.last_switch(resource, destination_id.as_deref()).await?;
            let now = self.catalog.events().now();
            let at = last.map_or(now, |(at, _)| now.max(at.next()));
            let event = Event::at(at, event_type).resource(resource).author(author).triggered_by("manual");
            events.push(event.maybe(Event::destination_id, destination_id));
        }
        self.appender.record(events, Change::write([])).await.map(drop)
    }

    /// Whether the resource has been paused, by someone or by the monitor, and not resumed since.
    pub(crate) async fn is_paused(&self, resource: &Resource, destination: Option<&str>) -> Result<bool> {
        Ok(self.last_switch(resource, destination).await?.is_some_and(|(_, resumed)| !resumed))
    }

    /// Its time, and whether it was a resume. Every job asks this before it starts, so it reads only
    /// the few files that the log marks as holding such an event, newest day first.
    async fn last_switch(&self, resource: &Resource, destination: Option<&str>) -> Result<Option<(Timestamp, bool)>> {
        let snapshot = self.catalog.events().latest().await?;
        let mut files: Vec<_> = snapshot.files().filter(|file| file.may_deserve_tag(PAUSES_TAG)).collect();
        files.sort_by_key(|file| std::cmp::Reverse(file.day));
        let mut last = None;
        for day in files.chunk_by(|a, b| a.day == b.day) {
            for file in day {
                for batch in self
                    .catalog
                    .events()
                    .read(file, Some(&[OCCURRED_AT, EVENT_TYPE, RESOURCE_TYPE, RESOURCE_ID, DESTINATION_ID]))
                    .await?
                {
                    let batch = batch?;
                    let text = |column: usize, row| {
                        batch.column(column).is_valid(row).then(|| batch.column(column).as_string::<i32>().value(row))
                    };
                    let is_switch = |row: &usize| {
                        text(1, *row).is_some_and(|name| PAUSE_EVENTS.contains(&name))
                            && [2, 3, 4].map(|column| text(column, *row))
                                == [Some(&*resource.kind), Some(&*resource.id), destination]
                    };
                    let times = batch.column(0).as_primitive::<TimestampMicrosecondType>();
                    let switches = (0..batch.num_rows()).filter(is_switch).map(|row| {
                        (Timestamp::from_micros(times.value(row)), text(1, row) == Some("resource.resumed"))
                    });
                    last = last.max(switches.max());
                }
            }
            if last.is_some() {
                break;
            }
        }
        Ok(last)
    }
}
