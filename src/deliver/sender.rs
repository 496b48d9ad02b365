//! Sends events to one sink. The stored cursor never passes an event that is still to be sent.
//!
//! A refusal may be caused by the event, or by a wrong secret. It is final only once the sink has
//! accepted a later event. Until then the stored cursor stays before the refused event.

use std::time::Duration;

use runlog_core::append::Appender;
use runlog_core::clock::Stopwatch;
use runlog_core::error::{Error, Result};
use runlog_core::text::counted;
use runlog_runs::incident::Incident;

use super::audience::{Stories, Turn};
use super::cursor::{Cursor, Step};
use super::feed::{Feed, Outgoing};
use super::mutes::Mutes;
use super::options::Delivered;
use super::refusals::{Refusals, is_refusal};
use super::reply::Reply;
use super::sink::Sink;
use super::target::Target;
use crate::retry::deferred;

/// The time between saves of the cursor, which bounds what is sent again after a crash.
const SAVE_EVERY: Duration = Duration::from_millis(500);
const MAX_REFUSED_IN_A_ROW: usize = 20;

pub(super) struct Sender<'a> {
    appender: &'a Appender,
    sink: &'a Sink,
    target: &'a Target,
    report: &'a mut Delivered,
    believes_refusals: bool,
    /// How far this pass has read.
    pub cursor: Cursor,
    /// The position up to which every event is sent or refused for good.
    settled: Cursor,
    /// `None` until this pass has stored the cursor.
    since_saved: Option<Stopwatch>,
    /// The events refused since the sink last accepted one. `reason` is the sink's reason for the last of them.
    doubtful: Vec<Outgoing>,
    reason: String,
    /// How many events were skipped for their age since `settled` last moved.
    too_old: u64,
    refusals: Refusals,
    /// The stories as they will be once the batch that is being read has been sent.
    planned: Stories,
    /// Set if the sink must not receive muted resources' events.
    pub mutes: Option<Mutes<'a>>,
}

impl<'a> Sender<'a> {
    pub(super) fn new(
        appender: &'a Appender,
        sink: &'a Sink,
        target: &'a Target,
        cursor: Cursor,
        report: &'a mut Delivered,
        drop_refused: bool,
    ) -> Self {
        Self {
            appender,
            sink,
            target,
            report,
            believes_refusals: drop_refused || target.refuses_only_bad_events(),
            planned: cursor.stories.clone().unwrap_or_default(),
            settled: cursor.clone(),
            cursor,
            since_saved: None,
            doubtful: Vec::new(),
            reason: String::new(),
            too_old: 0,
            refusals: Refusals::default(),
            mutes: None,
        }
    }

    pub(super) async fn send_step(&mut self, feed: Option<Feed<'_>>, step: Step) -> Result<()> {
        let until = step.until;
        if let Some(mut feed) = feed {
            self.cursor.step = Some(step);
            self.settle();
            while self.send_batch(&mut feed).await? {
                if self.since_saved.as_ref().is_some_and(|since| since.elapsed() > SAVE_EVERY) {
                    self.save().await?;
                }
            }
            self.too_old += feed.too_old();
        }
        self.cursor.done = Some(until);
        self.cursor.step = None;
        self.settle();
        Ok(())
    }

    /// Stores the refusals, and then the cursor that has passed them.
    pub(super) async fn save(&mut self) -> Result<()> {
        Box::pin(self.refusals.commit(self.appender)).await?;
        self.settled.save(self.appender.table().store(), &self.sink.name).await?;
        self.since_saved = Some(self.appender.table().clock().stopwatch());
        Ok(())
    }

    /// Fails if the last events were refused.
    pub(super) fn require_settled(&self) -> Result<()> {
        if self.doubtful.is_empty() {
            return Ok(());
        }
        let events = counted(self.doubtful.len() as u64, "event");
        Err(Error::settings(format!("it refused {events} and accepted none after, so nothing was dropped; {}", self.reason))
            .with_hint("check its secret and URL; if the events are at fault, `runlog deliver --sink NAME --drop-refused` skips them"))
    }

    fn settle(&mut self) {
        if self.doubtful.is_empty() {
            self.settled = self.cursor.clone();
            self.report.too_old += std::mem::take(&mut self.too_old);
        }
    }

    /// Sends the next batch, halving a refused one until the refused events are found. Returns whether there was a
    /// batch.
    async fn send_batch(&mut self, feed: &mut Feed<'_>) -> Result<bool> {
        let (limits, mut batch, mut bytes) = (self.target.batch_limits(), Vec::new(), 0);
        while batch.len() < limits.events && bytes < limits.bytes {
            let Some(mut event) = feed.next().await? else { break };
            if self.sink.sends_incidents() && !self.plan(&mut event) {
                continue;
            }
            if let Some(mutes) = &mut self.mutes
                && mutes.cover(&event).await?
            {
                self.report.muted += 1;
                continue;
            }
            bytes += event.json.len();
            batch.push(event);
        }
        if batch.is_empty() {
            self.forget_ended_stories();
            return Ok(false);
        }
        // Save before sending: if the cursor cannot be stored, as on a full disk, every pass would resend.
        if self.since_saved.is_none() {
            self.save().await?;
        }
        let together = if batch.len() < limits.fewest_together { 1 } else { batch.len() };
        let mut waiting: Vec<&[Outgoing]> = batch.chunks(together).rev().collect();
        while let Some(events) = waiting.pop() {
            let refusal = self.send(events).await?;
            if refusal.is_some() && events.len() > 1 {
                let (first, second) = events.split_at(events.len() / 2);
                waiting.extend([second, first]);
                continue;
            }
            for notification in events.iter().filter_map(|event| event.notification.as_ref()) {
                notification.apply_to(self.cursor.stories.get_or_insert_default());
            }
            match refusal {
                None => self.confirm_refusals(events).await?,
                // Our own refusal events come in long runs, and must not block the alerts behind them.
                Some(reason) if self.believes_refusals || is_refusal(&events[0]) => self.refuse(events, 1, reason),
                Some(reason) => {
                    self.doubtful.push(events[0].clone());
                    self.reason = reason;
                    if self.doubtful.len() == MAX_REFUSED_IN_A_ROW {
                        self.require_settled()?;
                    }
                }
            }
            if let Some(step) = &mut self.cursor.step {
                step.reached = events.last().map(|event| event.position.clone());
            }
            self.settle();
        }
        Ok(true)
    }

    /// Gives an incident's event its place in the sink's story. Returns whether the sink is to get it.
    fn plan(&mut self, event: &mut Outgoing) -> bool {
        let incident =
            event.text("attributes").and_then(|it| Incident::from_event(&it, event.text("message").map(Into::into)));
        let (audience, event_type) =
            (&self.target.layout.audience, event.text("event_type").unwrap_or_default().into_owned());
        event.notification = incident.and_then(|it| audience.notification(&self.planned, &event.id, &event_type, it));
        event.notification.as_ref().is_some_and(|notification| {
            notification.apply_to(&mut self.planned);
            notification.turn != Turn::EndsSilently
        })
    }

    /// Those that ended with no message are still in the cursor.
    fn forget_ended_stories(&mut self) {
        if let Some(stories) = &mut self.cursor.stories {
            stories.retain(|id, _| self.planned.contains_key(id));
        }
    }

    /// Retries each doubtful event once: the sink works now, but may have been failing when it refused them.
    async fn confirm_refusals(&mut self, accepted: &[Outgoing]) -> Result<()> {
        for event in std::mem::take(&mut self.doubtful) {
            // An incident's older message must not follow its newer: it would page for what is resolved.
            let is_same_incident = |later: &Outgoing| later.attribute("incident_id") == event.attribute("incident_id");
            if self.sink.sends_incidents() && self.sink.gets_messages() && accepted.iter().any(is_same_incident) {
                continue;
            }
            let event = [event];
            if let Some(reason) = self.send(&event).await? {
                self.refuse(&event, 1, reason);
            }
        }
        Ok(())
    }

    /// Makes one request. Returns the sink's reason if it refused all of it.
    async fn send(&mut self, events: &[Outgoing]) -> Result<Option<String>> {
        match self.target.send(events).await.inspect_err(|_| self.report.is_at_fault = true)? {
            Reply::Accepted(_) => self.report.sent += events.len() as u64,
            Reply::Partly { refused, reason } => {
                self.report.sent += (events.len() - refused) as u64;
                self.refuse(events, refused, reason);
            }
            Reply::Refused(reason) => return Ok(Some(reason)),
            Reply::Later(until) => {
                (self.settled.not_before, self.report.is_at_fault) = (Some(until), true);
                return Err(deferred(until));
            }
        }
        Ok(None)
    }

    fn refuse(&mut self, among: &[Outgoing], count: usize, reason: String) {
        // The sink has not heard of an incident whose first message it refused.
        for notification in among.iter().filter_map(|it| it.notification.as_ref()).filter(|it| it.turn == Turn::Opens) {
            for stories in [&mut self.planned, self.cursor.stories.get_or_insert_default()] {
                stories.remove(&notification.incident.incident_id);
            }
        }
        self.report.refused += count as u64;
        self.report.reason = Some(reason.clone());
        self.refusals.add(self.appender, self.sink, among, count, reason);
    }
}
