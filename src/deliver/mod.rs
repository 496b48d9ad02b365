//! Feeding sinks from the log's commits.
//!
//! A sink's cursor is a table version. The rows of later commits are found in the *current* files by
//! their `ingested_at`, so compaction resends nothing, erased rows are not sent, and only the log
//! has to be kept for a sink that lags.
//!
//! | Files | Job |
//! |---|---|
//! | `options` | What a pass is asked to do, and what it did |
//! | `sink`, `cursor`, `claim`, `backlog` | A sink's settings, how far it has got, and who is feeding it |
//! | `feed`, `slices`, `mutes`, `audience`, `stories`, `digest`, `coverage` | What it is to get |
//! | `sender`, `refusals`, `target`, `retry`, `http`, `smtp` | Sending that |
//! | `message`, `layout` | What messages for people say |
//! | `slack`, `teams`, `email`, `pagerduty`, `webhook`, `otlp`, `tenant` | Each receiver's form |

mod audience;
mod backlog;
mod claim;
mod coverage;
mod cursor;
mod digest;
mod email;
mod feed;
mod http;
mod layout;
mod message;
mod mutes;
mod options;
mod otlp;
mod pagerduty;
mod refusals;
mod reply;
mod sender;
mod sink;
mod slack;
mod slices;
mod smtp;
mod stories;
mod target;
mod teams;
mod tenant;
mod webhook;

use std::collections::BTreeMap;

#[cfg(feature = "serve")]
pub(crate) use self::stories::teams_told;
pub(crate) use backlog::Backlogs;
pub(crate) use coverage::{sinks_of_team, without_sink};
pub(crate) use http::ping;
pub use options::{DeliverOptions, Delivered};
pub use sink::{Sends, Sink, SinkKind};
pub(crate) use slack::mention;
pub(crate) use smtp::addresses;

use self::audience::Audience;
use self::claim::Claim;
use self::cursor::Cursor;
use self::feed::{Feed, Outgoing};
use self::layout::Layout;
use self::mutes::Mutes;
use self::reply::Reply;
use self::sender::Sender;
use self::target::{Receiver, Target};
use crate::catalog::Catalog;
use crate::retry::deferred;
use runlog_core::account::Tier;
use runlog_core::append::{AppendOptions, Appender};
use runlog_core::error::{Error, ErrorKind, Result};
use runlog_core::table::layout::sink_cursor;
use runlog_core::text::ordered_id;
use runlog_core::time::{Timestamp, WEEK};
use runlog_runs::{Team, self_watch};

const COMMITS_PER_STEP: u64 = 1000;

/// One pass of delivery.
pub(crate) struct Deliverer<'a> {
    pub catalog: &'a Catalog,
    pub appender: &'a Appender,
    pub sinks: &'a [Sink],
    pub teams: &'a BTreeMap<String, Team>,
    /// The rate card. A store sink copies costs again when it changes.
    pub tiers: &'a [Tier],
    pub dashboard_url: Option<&'a str>,
}

impl Deliverer<'_> {
    pub(crate) async fn run(&self, options: &DeliverOptions) -> Result<Vec<Delivered>> {
        let is_wanted = |sink: &&Sink| options.sink.as_ref().is_none_or(|name| *name == sink.name);
        let sinks: Vec<&Sink> = self.sinks.iter().filter(is_wanted).collect();
        if sinks.is_empty() {
            let which =
                options.sink.as_ref().map_or("any [[sink]]".to_owned(), |name| format!("a sink named {name:?}"));
            return Err(Error::settings(format!("the settings do not have {which}")));
        }
        if !options.test {
            self.catalog.events().existing().await?;
        }
        let deliveries = sinks.into_iter().map(|sink| async move {
            let mut report = Delivered { sink: sink.name.clone(), ..Delivered::default() };
            if options.test {
                report.error = Box::pin(self.send_sample(sink)).await.err();
                report.sent = report.error.is_none().into();
                return report;
            }
            report.error = self.deliver_to(sink, options, &mut report).await.err();
            let recorded = Box::pin(self.record_outcome(sink, &report)).await;
            report.error = report.error.or(recorded.err());
            let stopped = report.error.as_ref().map(Error::message);
            tracing::info!(sink = report.sink, sent = report.sent, refused = report.refused, stopped, "deliver pass");
            report
        });
        Ok(futures::future::join_all(deliveries).await)
    }

    pub(crate) async fn forget(&self, name: &str) -> Result<()> {
        let (store, path) = (self.catalog.events().store(), sink_cursor(name));
        if store.get_if_present(&path).await?.is_none() {
            return Err(Error::input(format!("no sink named {name:?} has a cursor in this store")));
        }
        claim::forget(store, name).await?;
        store.delete(&path).await
    }

    async fn open(&self, sink: &Sink) -> Result<Target> {
        let (audience, zone) = (Audience::of(sink, self.teams), self.catalog.runs().declarations().zone());
        Target::open(
            sink,
            self.appender,
            Layout { audience, dashboard_url: self.dashboard_url.map(str::to_owned), zone },
        )
        .await
    }

    /// Fails if the sink's settings are wrong, or its server does not answer. It sends no message.
    pub(crate) async fn reach(&self, sink: &Sink) -> Result<()> {
        let target = self.open(sink).await?;
        feed::filter(&self.catalog.session(None)?, self.catalog.events(), sink)?;
        target.reach().await
    }

    /// When the oldest commit that the sink has yet to be fed was made.
    pub(crate) async fn waiting_since(&self, sink: &Sink) -> Result<Option<Timestamp>> {
        let events = self.catalog.events();
        let (mut cursor, snapshot) = tokio::try_join!(Cursor::load(events.store(), &sink.name), events.latest())?;
        cursor.belong_to(snapshot.table_id());
        let Some(newest) = snapshot.version else { return Ok(None) };
        let first = cursor.done.map_or(0, |done| done + 1);
        match events.appends(first..=newest.min(first + COMMITS_PER_STEP)).await {
            // The log keeps a week.
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(Some(events.now() - WEEK)),
            commits => Ok(commits?.first().map(|commit| commit.ingested_at)),
        }
    }

    async fn send_sample(&self, sink: &Sink) -> Result<()> {
        let (events, target) = (self.catalog.events(), self.open(sink).await?);
        feed::filter(&self.catalog.session(None)?, events, sink)?;
        let (id, message) = (ordered_id().simple().to_string(), "a test; nothing is broken");
        let event = Outgoing::unstored(&id, events.now(), "sink.tested", sink, message, serde_json::json!({}));
        target.send_sample(&sink.name, event).await?.require_accepted()
    }

    /// Records that the sink has begun to fail, or works again. A pass that learned neither records nothing.
    async fn record_outcome(&self, sink: &Sink, report: &Delivered) -> Result<()> {
        let is_its_own =
            |error: &Error| report.is_at_fault || matches!(error.kind(), ErrorKind::BadSettings | ErrorKind::BadQuery);
        if report.busy || !report.error.as_ref().is_none_or(is_its_own) {
            return Ok(());
        }
        let events = self.catalog.events();
        let snapshot = events.latest().await?;
        self_watch::record(self.appender, &snapshot, &sink.resource(), report.error.as_ref(), events.now())
            .await
            .map(drop)
    }

    async fn deliver_to(&self, sink: &Sink, options: &DeliverOptions, report: &mut Delivered) -> Result<()> {
        let events = self.catalog.events();
        let target = self.open(sink).await.inspect_err(|_| report.is_at_fault = true)?;
        if options.replay_from.is_none() && self.is_up_to_date(sink, &target).await? {
            return Ok(());
        }
        let Some(claim) = Claim::take(events, &sink.name).await? else {
            report.busy = true;
            let refusal = Error::unavailable("another deliverer is at work on it, so nothing was sent again");
            return if options.replay_from.is_some() { Err(refusal) } else { Ok(()) };
        };
        let work = async {
            let sent = self.send_new(sink, &target, options, report).await;
            // Wait out the rate limit here, since the claim's next holder does not know when the last request was made.
            target.keep_pace().await;
            sent
        };
        claim.hold_for(Box::pin(work)).await
    }

    /// Whether there is nothing to send. If so, the pass does not claim the sink, and writes nothing.
    async fn is_up_to_date(&self, sink: &Sink, target: &Target) -> Result<bool> {
        let events = self.catalog.events();
        let (mut cursor, snapshot) = tokio::try_join!(Cursor::load(events.store(), &sink.name), events.latest())?;
        cursor.belong_to(snapshot.table_id());
        let has_all_events = cursor.step.is_none() && cursor.done >= snapshot.version;
        let has_digest = sink.digest.is_none()
            || (cursor.digests_from.is_some()
                && digest::due(sink, &cursor, target.layout.zone, events.now()).is_none());
        Ok(has_all_events && has_digest && self.account_to_copy(target, &cursor).await?.is_none())
    }

    /// The state of the account tables, if the sink copies them and they have changed since it last did.
    async fn account_to_copy(&self, target: &Target, cursor: &Cursor) -> Result<Option<String>> {
        let Receiver::Store(tenant) = &target.receiver else { return Ok(None) };
        Ok(tenant.account_state(self.catalog, self.tiers).await?.filter(|state| *state != cursor.account))
    }

    /// Sends what is new to the sink. The caller must hold the sink's claim.
    async fn send_new(
        &self,
        sink: &Sink,
        target: &Target,
        options: &DeliverOptions,
        report: &mut Delivered,
    ) -> Result<()> {
        let events = self.catalog.events();
        let store = events.store();
        let masks_passwords = self.appender.rules(&AppendOptions::default())?.masks_passwords;
        let mut cursor = Cursor::load(store, &sink.name).await?;
        let session =
            self.catalog.session(sink.destination.clone().map(|destination| vec![destination]))?.with_stored_names();
        let snapshot = session.snapshot(events).await?;
        cursor.belong_to(snapshot.table_id());
        let newest = snapshot.version.unwrap_or(0).max(cursor.done.unwrap_or(0));
        if let Some(time) = options.replay_from {
            cursor.replay(time.into());
        } else if let Some(until) = cursor.not_before.filter(|until| *until > events.clock().now()) {
            report.is_at_fault = true;
            return Err(deferred(until));
        }
        if sink.sends_incidents() && cursor.stories.is_none() {
            cursor.stories = Some(match cursor.done {
                Some(done) => Box::pin(stories::up_to(&session, events, sink, done)).await?,
                None => BTreeMap::new(),
            });
        }

        for id in Box::pin(stories::erased(&session, events, &cursor)).await? {
            target.withdraw(&id).await.inspect_err(|_| report.is_at_fault = true)?;
            cursor.stories.get_or_insert_default().remove(&id);
        }

        let mut sender = Sender::new(self.appender, sink, target, cursor, report, options.drop_refused);
        if sink.tells_people() && !sink.sends_incidents() {
            sender.mutes = Some(Mutes::new(self.catalog.runs(), snapshot.clone()));
        }
        while let Some(step) = sender.cursor.next_step(newest, COMMITS_PER_STEP, events.now())
            && Some(step.until) <= snapshot.version
        {
            let feed = Box::pin(Feed::open(events, &session, sink, sender.cursor.done, &step, masks_passwords)).await?;
            let is_worth_saving = feed.is_some() || step.until == newest;
            let sent = sender.send_step(feed, step).await;
            if is_worth_saving {
                sender.save().await?;
            }
            sent?;
        }
        sender.require_settled()?;
        let mut cursor = sender.cursor;
        if let Receiver::Store(tenant) = &target.receiver
            && let Some(state) = self.account_to_copy(target, &cursor).await?
        {
            Box::pin(tenant.copy_account(self.catalog)).await?;
            cursor.account = state;
            cursor.save(store, &sink.name).await?;
        }
        Box::pin(self.send_digest(sink, target, cursor, report)).await
    }

    async fn send_digest(
        &self,
        sink: &Sink,
        target: &Target,
        mut cursor: Cursor,
        report: &mut Delivered,
    ) -> Result<()> {
        let (store, now) = (self.catalog.events().store(), self.catalog.events().now());
        let due = digest::due(sink, &cursor, target.layout.zone, now);
        if sink.digest.is_none() || (due.is_none() && cursor.digests_from.is_some()) {
            return Ok(());
        }
        // The cursor is stored first. If that cannot be done, every pass would send the digest again.
        cursor.digests_from = cursor.digests_from.or(Some(due.map_or(now, |period| period.since)));
        cursor.save(store, &sink.name).await?;
        let Some(period) = due else { return Ok(()) };
        let (report_of_period, event) = digest::write(self.catalog, sink, &target.layout.audience, period).await?;
        let sent = target.send_digest(&report_of_period, event).await.and_then(Reply::require_accepted);
        sent.inspect_err(|_| report.is_at_fault = true)?;
        (cursor.digests_from, report.digest) = (Some(period.until), true);
        cursor.save(store, &sink.name).await
    }
}
