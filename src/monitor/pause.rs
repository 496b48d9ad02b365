//! Stopping and allowing a resource's runs.

use arrow::array::{Array, AsArray};
use arrow::datatypes::TimestampMicrosecondType;
use chrono::{DateTime, Utc};

use crate::append::append_change;
use crate::error::Result;
use crate::event::catalogue::PAUSE_EVENTS;
use crate::event::schema::{DESTINATION_ID, EVENT_TYPE, OCCURRED_AT, RESOURCE_ID, RESOURCE_TYPE};
use crate::event::{Event, Resource};
use crate::log::Log;
use crate::query::literal;

impl Log {
    /// Records that `author` has stopped a resource's runs, in one durable commit.
    /// Without a destination, it applies in each one that the resource has events in.
    pub async fn pause(&self, resource: &Resource, destination: Option<&str>, author: &str) -> Result<()> {
        self.switch("resource.paused", resource, destination, author).await
    }

    /// Like [`Log::pause`], but allows runs again and starts the failure streak afresh.
    pub async fn resume(&self, resource: &Resource, destination: Option<&str>, author: &str) -> Result<()> {
        self.switch("resource.resumed", resource, destination, author).await
    }

    async fn switch(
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
        if destination.is_none() && self.events().latest().await?.version.is_some() {
            let (kind, id) = (literal(&resource.kind), literal(&resource.id));
            let sql = format!(
                "SELECT DISTINCT destination_id FROM observability_events WHERE resource_type = {kind} AND resource_id = {id}"
            );
            places = self.query(&sql).await?.deserialize().await?;
        }
        if places.is_empty() {
            places.push(Place { destination_id: destination.map(str::to_owned) });
        }
        let mut events = Vec::new();
        for Place { destination_id } in places {
            // It must sort after the last switch, even if that was made by a clock that is ahead.
            let last = self.last_switch(resource, destination_id.as_deref()).await?;
            let at = last
                .and_then(|(at, _)| DateTime::from_timestamp_micros(at + 1))
                .map_or_else(Utc::now, |after| after.max(Utc::now()));
            let event = Event::new(event_type).occurred_at(at).resource(resource).author(author).triggered_by("manual");
            events.push(event.maybe(Event::destination_id, destination_id));
        }
        self.record(events, append_change(Vec::new())).await.map(drop)
    }

    /// Whether the resource has been paused, by someone or by the monitor, and not resumed since.
    pub async fn is_paused(&self, resource: &Resource, destination: Option<&str>) -> Result<bool> {
        Ok(self.last_switch(resource, destination).await?.is_some_and(|(_, resumed)| !resumed))
    }

    /// Its time, and whether it was a resume. Every job asks this before it starts, so it reads only
    /// the few files that the log marks as holding such an event, newest day first.
    async fn last_switch(&self, resource: &Resource, destination: Option<&str>) -> Result<Option<(i64, bool)>> {
        let snapshot = self.events().latest().await?;
        let mut files: Vec<_> = snapshot.files().filter(|file| file.summary.pauses).collect();
        files.sort_by_key(|file| std::cmp::Reverse(file.day));
        let mut last = None;
        for day in files.chunk_by(|a, b| a.day == b.day) {
            for file in day {
                for batch in self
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
                    let switches = (0..batch.num_rows())
                        .filter(is_switch)
                        .map(|row| (times.value(row), text(1, row) == Some("resource.resumed")));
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
