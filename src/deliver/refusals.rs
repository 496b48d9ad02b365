//! Recording the events that a sink refused for good.

use runlog_core::append::Appender;
use runlog_core::error::Result;
use runlog_core::event::{Event, Resource};
use runlog_core::table::{Change, TransactionId, retry_on_conflict};
use runlog_core::text::digest;

use super::feed::Outgoing;
use super::sink::Sink;

const DELIVERY_FAILED: &str = "event.delivery_failed";

pub(super) fn is_refusal(event: &Outgoing) -> bool {
    event.text("event_type").as_deref() == Some(DELIVERY_FAILED)
}

/// The refusals that have yet to be stored.
#[derive(Default)]
pub(super) struct Refusals {
    waiting: Vec<(TransactionId, Event)>,
}

impl Refusals {
    /// Notes that `count` of these events were refused.
    pub(super) fn add(&mut self, appender: &Appender, sink: &Sink, among: &[Outgoing], count: usize, reason: String) {
        // A refused refusal event is not recorded, or each would cause another without end.
        let Some(refused) = among.iter().find(|event| !is_refusal(event)) else { return };
        let event = Event::at(appender.table().now(), DELIVERY_FAILED)
            .resource(&Resource::new("event_forwarding", &sink.name))
            .error_message(reason)
            .metric("events", count)
            .attribute("delivery_id", refused.id.as_str())
            .attribute("event_type", refused.text("event_type").as_deref())
            .triggered_by("system");
        self.waiting.push((TransactionId::once(format!("refusal:{}", digest([&*sink.name, &refused.id]))), event));
    }

    /// Stores the refusals in one commit, except those that another pass has already stored.
    pub(super) async fn commit(&mut self, appender: &Appender) -> Result<()> {
        if !self.waiting.is_empty() {
            retry_on_conflict("recording refusals", || self.try_commit(appender)).await?;
            self.waiting.clear();
        }
        Ok(())
    }

    async fn try_commit(&self, appender: &Appender) -> Result<Option<()>> {
        let transaction = appender.table().begin().await?;
        let (mut ids, mut events) = (Vec::new(), Vec::new());
        for (id, event) in &self.waiting {
            if transaction.snapshot().transaction_value(&id.name)?.is_none() {
                ids.push(id.clone());
                events.push(event.clone());
            }
        }
        if events.is_empty() {
            return Ok(Some(()));
        }
        Ok(appender.record_within(transaction, events, Change::write(ids)).await?.map(drop))
    }
}
