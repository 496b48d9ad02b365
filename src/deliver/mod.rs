//! Feeding sinks from the log's commits.
//!
//! A sink's cursor is a table version. The rows of later commits are found in the *current* files by
//! their `ingested_at`, so compaction resends nothing, erased rows are not sent, and only the log
//! has to be kept for a sink that lags.

mod cursor;
mod feed;
mod http;
mod otlp;
mod slack;
mod tenant;
mod webhook;

use std::fmt;
use std::time::{Duration, Instant};

use chrono::{DateTime, Utc};
pub(crate) use cursor::Holds;

use self::cursor::{Cursor, Step};
use self::feed::{Feed, Outgoing};
use self::http::{Endpoint, Reply};
use crate::append::{append_change, digest};
use crate::error::{Error, Result};
use crate::event::{Event, Resource};
use crate::log::Log;
use crate::query::Session;
use crate::settings::{Sink, SinkKind};
use crate::table::layout;

/// How much sending a killed deliverer repeats, at most.
const SAVE_EVERY: Duration = Duration::from_millis(500);
const COMMITS_PER_STEP: u64 = 1000;
const DELIVERY_FAILED: &str = "event.delivery_failed";

/// What [`Log::deliver`] should send.
#[derive(Debug, Clone, Default)]
#[must_use]
pub struct DeliverOptions {
    sink: Option<String>,
    replay_from: Option<DateTime<Utc>>,
}

impl DeliverOptions {
    /// Only to the sink of this name.
    pub fn sink(self, name: impl Into<String>) -> Self {
        Self { sink: Some(name.into()), ..self }
    }

    /// Also sends again what has been sent of the events that occurred at or after this time, with the same ids.
    pub fn replay_from(self, time: DateTime<Utc>) -> Self {
        Self { replay_from: Some(time), ..self }
    }
}

/// What happened for one sink. It prints as one line.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct Delivered {
    /// The sink's name.
    pub sink: String,
    /// Events that it accepted.
    pub sent: u64,
    /// Events left out for being older than its `max_age`.
    pub too_old: u64,
    /// Events that it refused for good.
    pub refused: u64,
    /// Why delivery stopped early. What is left waits for the next pass.
    pub error: Option<Error>,
}

impl Log {
    /// Sends each sink in the settings what is new to it. Sinks are fed side by side, and one that
    /// fails has its error in its own report. HTTP sinks get each event at least once, stores exactly once.
    pub async fn deliver(&self, options: &DeliverOptions) -> Result<Vec<Delivered>> {
        let sinks: Vec<&Sink> = self
            .settings()
            .sink
            .iter()
            .filter(|sink| options.sink.as_ref().is_none_or(|name| *name == sink.name))
            .collect();
        if sinks.is_empty() {
            let which =
                options.sink.as_ref().map_or("any [[sink]]".to_owned(), |name| format!("a sink named {name:?}"));
            return Err(Error::settings(format!("the settings do not have {which}")));
        }
        self.events().existing().await?;
        let deliveries = sinks.into_iter().map(|sink| async move {
            let mut report = Delivered { sink: sink.name.clone(), ..Delivered::default() };
            report.error = self.deliver_to(sink, options.replay_from, &mut report).await.err();
            report
        });
        Ok(futures::future::join_all(deliveries).await)
    }

    /// Deletes the cursor of a sink that is no longer used, so that `maintain` stops keeping history for it.
    pub async fn forget_sink(&self, name: &str) -> Result<()> {
        let path = layout::sink_cursor(name);
        if self.store().get_if_present(&path).await?.is_none() {
            return Err(Error::input(format!("no sink named {name:?} has a cursor in this store")));
        }
        self.store().delete(&path).await
    }

    async fn deliver_to(&self, sink: &Sink, replay_from: Option<DateTime<Utc>>, report: &mut Delivered) -> Result<()> {
        let target = Target::open(sink, self).await?;
        let mut cursor = Cursor::load(self, &sink.name).await?;
        let session = Session::new(self, sink.destination.clone().map(|destination| vec![destination]))?;
        let snapshot = session.snapshot().await?;
        cursor.belong_to(snapshot.table_id());
        let newest = snapshot.version.unwrap_or(0).max(cursor.done.unwrap_or(0));
        if let Some(time) = replay_from {
            cursor.replay(time.timestamp_micros());
        } else if let Some(until) = cursor.not_before.filter(|until| *until > Utc::now()) {
            return Err(Error::unavailable(format!("it asked not to be called before {}", until.to_rfc3339())));
        }

        while let Some(step) =
            cursor.next_step(newest, COMMITS_PER_STEP).filter(|step| Some(step.until) <= snapshot.version)
        {
            let feed = Feed::open(self, &session, sink, cursor.done, &step).await?;
            let is_news = feed.is_some();
            if let Some(feed) = feed {
                cursor.step = Some(step.clone());
                let mut sender =
                    Sender { log: self, sink, target: &target, cursor: &mut cursor, report, saved: Instant::now() };
                if let Err(error) = sender.send_all(feed, step.clone()).await {
                    cursor.save(self, &sink.name).await?;
                    return Err(error);
                }
            }
            (cursor.done, cursor.step) = (Some(step.until), None);
            if is_news || step.until == newest {
                cursor.save(self, &sink.name).await?;
            }
        }
        if let Target::Store(tenant) = &target
            && tenant.copy_account(self, &mut cursor.account).await?
        {
            cursor.save(self, &sink.name).await?;
        }
        Ok(())
    }
}

enum Target {
    Webhook(Endpoint, Option<webhook::Signer>),
    Slack(Endpoint),
    Otlp(Endpoint, Option<String>),
    Store(tenant::Tenant),
}

impl Target {
    async fn open(sink: &Sink, log: &Log) -> Result<Self> {
        let url = sink
            .url_env
            .as_deref()
            .map_or_else(|| Ok(sink.url.clone().unwrap_or_default()), crate::settings::secret)?;
        let secret = sink.secret_env.as_deref().map(crate::settings::secret).transpose()?;
        let endpoint = || Endpoint::new(&url, sink.timeout);
        Ok(match sink.kind {
            SinkKind::Webhook => Self::Webhook(endpoint()?, secret.as_deref().map(webhook::Signer::new).transpose()?),
            SinkKind::Slack => Self::Slack(endpoint()?),
            SinkKind::Otlp => Self::Otlp(endpoint()?, secret),
            SinkKind::Store => Self::Store(tenant::Tenant::open(&url, sink, secret, log).await?),
        })
    }

    /// The most events, and about the most bytes, in one request.
    fn batch_limits(&self) -> (usize, usize) {
        match self {
            Self::Webhook(..) | Self::Slack(_) => (1, 1),
            Self::Otlp(..) => (512, 2 << 20),
            Self::Store(_) => (usize::MAX, 32 << 20),
        }
    }

    async fn send(&self, events: &[Outgoing]) -> Result<Reply> {
        match self {
            Self::Webhook(endpoint, signer) => webhook::send(endpoint, signer.as_ref(), &events[0]).await,
            Self::Slack(endpoint) => slack::send(endpoint, &events[0]).await,
            Self::Otlp(endpoint, token) => otlp::send(endpoint, token.as_deref(), events).await,
            Self::Store(tenant) => tenant.send(events).await,
        }
    }
}

struct Sender<'a> {
    log: &'a Log,
    sink: &'a Sink,
    target: &'a Target,
    cursor: &'a mut Cursor,
    report: &'a mut Delivered,
    saved: Instant,
}

impl Sender<'_> {
    async fn send_all(&mut self, mut feed: Feed, mut step: Step) -> Result<()> {
        let pages_people = matches!(self.sink.kind, SinkKind::Webhook | SinkKind::Slack);
        let max_age = self.sink.max_age.or(pages_people.then_some(Duration::from_secs(86_400)));
        // Age is judged from when the event arrived, so that none is lost for having waited on a dead sink.
        let is_old = |event: &Outgoing| {
            max_age.is_some_and(|age| i128::from(event.ingested_at - event.place.occurred_at) > age.as_micros() as i128)
        };
        let is_backfill = self.cursor.done.is_none() && step.replay.is_none();
        let is_stale = |event: &Outgoing| {
            max_age.is_some_and(|age| i128::from(step.began - event.place.occurred_at) > age.as_micros() as i128)
        };
        let (most_events, most_bytes) = self.target.batch_limits();
        loop {
            let (mut batch, mut bytes, mut reached, mut too_old) = (Vec::new(), 0, None, 0);
            while batch.len() < most_events && bytes < most_bytes {
                let Some(event) = feed.next().await? else { break };
                reached = Some(event.place.clone());
                if is_old(&event) || (is_backfill && is_stale(&event)) {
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
            if self.saved.elapsed() > SAVE_EVERY {
                self.cursor.save(self.log, &self.sink.name).await?;
                self.saved = Instant::now();
            }
        }
    }

    /// Sends a batch, halving any that is refused until the events to blame are found.
    async fn send(&mut self, batch: &[Outgoing]) -> Result<()> {
        let mut waiting = Vec::from_iter((!batch.is_empty()).then_some(batch));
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
                    return Err(Error::unavailable(format!("it asked not to be called before {}", until.to_rfc3339())));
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
        let event = Event::new(DELIVERY_FAILED)
            .resource(&Resource::new("event_forwarding", &self.sink.name))
            .error_message(cause)
            .metric("events", count)
            .attribute("delivery_id", refused.id.as_str())
            .attribute("event_type", refused.text("event_type").as_deref())
            .triggered_by("system");
        let once = crate::table::Mark::once(format!("refusal:{}", digest([&*self.sink.name, &refused.id])));
        self.log.record(vec![event], append_change(vec![once])).await.map(drop)
    }
}

impl fmt::Display for Delivered {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: sent {}", self.sink, crate::counted(self.sent, "event"))?;
        if self.too_old > 0 {
            write!(f, "; skipped {} older than max_age", self.too_old)?;
        }
        if self.refused > 0 {
            write!(f, "; {} refused", self.refused)?;
        }
        self.error.iter().try_for_each(|error| write!(f, "; stopped: {}", error.message()))
    }
}
