//! Sends the events of one step, and keeps the cursor behind what the sink has taken.

use std::time::Duration;

use chrono::{DateTime, Utc};

use super::Delivered;
use super::cursor::{Cursor, Step};
use super::feed::{Feed, Outgoing};
use super::http::Reply;
use super::sink::Sink;
use super::target::Target;
use crate::append::Appender;
use crate::error::{Error, Result};
use crate::event::{Event, Resource};
use crate::table::{Change, TransactionId};
use crate::text::digest;

/// How much sending a killed deliverer repeats, at most.
const SAVE_EVERY: Duration = Duration::from_millis(500);
const DELIVERY_FAILED: &str = "event.delivery_failed";

pub(super) fn deferred(until: DateTime<Utc>) -> Error {
    Error::unavailable(format!("it asked not to be called before {}", until.to_rfc3339()))
}

pub(super) struct Sender<'a> {
    pub appender: &'a Appender,
    pub sink: &'a Sink,
    pub target: &'a Target,
    pub cursor: &'a mut Cursor,
    pub report: &'a mut Delivered,
}

impl Sender<'_> {
    pub(super) async fn send_all(&mut self, mut feed: Feed, mut step: Step) -> Result<()> {
        let (table, max_age, limits) = (self.appender.table(), self.sink.age_limit(), self.target.batch_limits());
        let first_pass_at = (self.cursor.done.is_none() && step.replay.is_none()).then_some(step.began);
        // Age is judged when the event arrived, or the sink first ran, so that none is lost for having waited on a dead sink.
        let is_old = |event: &Outgoing| {
            let judged_at = event.ingested_at.max(first_pass_at.unwrap_or(event.ingested_at));
            max_age.is_some_and(|age| judged_at.since(event.position.occurred_at) > age)
        };
        let mut since_saved = table.clock().stopwatch();
        loop {
            let (mut batch, mut bytes, mut reached, mut too_old) = (Vec::new(), 0, None, 0);
            while batch.len() < limits.events && bytes < limits.bytes {
                let Some(event) = feed.next().await? else { break };
                reached = Some(event.position.clone());
                if is_old(&event) {
                    too_old += 1;
                } else {
                    bytes += event.json.len();
                    batch.push(event);
                }
            }
            if reached.is_none() {
                return Ok(());
            }
            self.send(&batch).await?;
            self.report.too_old += too_old;
            step.reached = reached;
            self.cursor.step = Some(step.clone());
            if since_saved.elapsed() > SAVE_EVERY {
                self.cursor.save(table.store(), &self.sink.name).await?;
                since_saved = table.clock().stopwatch();
            }
        }
    }

    /// Sends a batch, halving any that is refused until the events to blame are found.
    async fn send(&mut self, batch: &[Outgoing]) -> Result<()> {
        if batch.is_empty() {
            return Ok(());
        }
        let mut waiting = vec![batch];
        while let Some(events) = waiting.pop() {
            let (refused, cause) = match self.target.send(events).await? {
                Reply::Accepted(_) => (0, String::new()),
                Reply::Partly { refused } => (refused.min(events.len()), "it accepted only part of a batch".to_owned()),
                Reply::Refused(_) if events.len() > 1 => {
                    let (first, second) = events.split_at(events.len() / 2);
                    waiting.extend([second, first]);
                    continue;
                }
                Reply::Refused(cause) => (1, cause),
                Reply::Later(until) => {
                    self.cursor.not_before = Some(until);
                    return Err(deferred(until));
                }
            };
            self.report.sent += (events.len() - refused) as u64;
            self.report.refused += refused as u64;
            // Refusing the news of a refusal is not news, or it would never end.
            if let Some(event) =
                events.iter().find(|event| refused > 0 && event.text("event_type").as_deref() != Some(DELIVERY_FAILED))
            {
                self.record_refusal(event, refused, cause).await?;
            }
        }
        Ok(())
    }

    async fn record_refusal(&self, refused: &Outgoing, count: usize, cause: String) -> Result<()> {
        let event = Event::at(self.appender.table().now(), DELIVERY_FAILED)
            .resource(&Resource::new("event_forwarding", &self.sink.name))
            .error_message(cause)
            .metric("events", count)
            .attribute("delivery_id", refused.id.as_str())
            .attribute("event_type", refused.text("event_type").as_deref())
            .triggered_by("system");
        let once = TransactionId::once(format!("refusal:{}", digest([&*self.sink.name, &refused.id])));
        self.appender.record(vec![event], Change::write([once])).await.map(drop)
    }
}
