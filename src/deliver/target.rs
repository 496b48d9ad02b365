//! The receiving end of a sink, of any kind.

use std::time::Duration;

use runlog_core::append::Appender;
use runlog_core::error::{Error, Result};
use runlog_core::secret;

use super::email::Mail;
use super::feed::Outgoing;
use super::http::Endpoint;
use super::layout::Layout;
use super::message::Bundle;
use super::reply::Reply;
use super::sink::{Sink, SinkKind};
use super::smtp::Mailer;
use super::{otlp, pagerduty, slack, teams, tenant, webhook};
use crate::report::Report;

/// The minimum time between messages to a chat. Slack may drop those that come faster.
const CHAT_PACE: Duration = Duration::from_secs(1);

/// The most events, and about the most bytes, in one request.
pub(super) struct BatchLimits {
    pub events: usize,
    pub bytes: usize,
    /// Fewer events than this get a request each.
    pub fewest_together: usize,
}

pub(super) struct Target {
    pub receiver: Receiver,
    pub layout: Layout,
    sends_incidents: bool,
}

pub(super) enum Receiver {
    Webhook(Endpoint, Option<webhook::Signer>),
    /// With the function that renders its requests.
    Chat(Endpoint, fn(&Bundle) -> serde_json::Value),
    Email(Box<Mailer>),
    Pagerduty(Endpoint, String),
    Otlp(Endpoint, Option<String>),
    Store(Box<tenant::Tenant>),
}

impl Target {
    pub(super) async fn open(sink: &Sink, source: &Appender, layout: Layout) -> Result<Self> {
        let url = match &sink.url_env {
            Some(variable) => secret::from_env(variable)?,
            // Only a PagerDuty sink may leave its URL out.
            None => sink.url.clone().unwrap_or(pagerduty::URL.to_owned()),
        };
        let (secret, clock) = (sink.secret_env.as_deref().map(secret::from_env).transpose()?, source.table().clock());
        let endpoint = || Endpoint::new(&url, sink, secret.as_deref(), clock);
        let receiver = match sink.kind {
            SinkKind::Webhook => {
                Receiver::Webhook(endpoint()?, secret.as_deref().map(webhook::Signer::new).transpose()?)
            }
            SinkKind::Slack => Receiver::Chat(endpoint()?.paced(CHAT_PACE), slack::body),
            SinkKind::Teams => Receiver::Chat(endpoint()?.paced(CHAT_PACE), teams::body),
            SinkKind::Email => Receiver::Email(Box::new(Mailer::new(&url, sink, secret, clock)?)),
            SinkKind::Pagerduty => Receiver::Pagerduty(endpoint()?, secret.unwrap_or_default()),
            SinkKind::Otlp => Receiver::Otlp(endpoint()?, secret),
            SinkKind::Store => Receiver::Store(Box::new(tenant::Tenant::open(&url, sink, secret, source).await?)),
        };
        Ok(Self { receiver, layout, sends_incidents: sink.sends_incidents() })
    }

    pub(super) fn batch_limits(&self) -> BatchLimits {
        let limits = |events, bytes, fewest_together| BatchLimits { events, bytes, fewest_together };
        match self.receiver {
            Receiver::Webhook(..) | Receiver::Pagerduty(..) | Receiver::Email(_) => limits(1, 1, 1),
            Receiver::Chat(..) if !self.sends_incidents => limits(30, 16 << 20, 4),
            Receiver::Otlp(..) => limits(512, 2 << 20, 1),
            Receiver::Chat(..) | Receiver::Store(_) => limits(usize::MAX, 16 << 20, 1),
        }
    }

    /// Waits until the sink may be sent another request.
    pub(super) async fn keep_pace(&self) {
        if let Receiver::Chat(endpoint, _) = &self.receiver {
            endpoint.keep_pace().await;
        }
    }

    /// Whether a refusal is always the event's fault, as a store's is. A server may instead be refusing our secret.
    pub(super) fn refuses_only_bad_events(&self) -> bool {
        matches!(self.receiver, Receiver::Store(_))
    }

    pub(super) async fn send(&self, events: &[Outgoing]) -> Result<Reply> {
        let (first, notification) = (&events[0], events[0].notification.as_ref());
        match &self.receiver {
            Receiver::Webhook(endpoint, signer) => webhook::send(endpoint, signer.as_ref(), first).await,
            Receiver::Chat(endpoint, render) => endpoint.post_json(&render(&self.layout.bundle(events))).await,
            Receiver::Email(mailer) => {
                let answers = notification.map(|it| it.story.first.as_str()).filter(|id| *id != first.id);
                mailer.send(Mail::of(&self.layout.message(first), &first.id, answers)).await
            }
            Receiver::Pagerduty(endpoint, key) => {
                let notification = notification.ok_or_else(|| Error::settings("it takes only incidents"))?;
                let (message, destination) = (self.layout.message(first), first.text("destination_id"));
                endpoint.post_json(&pagerduty::body(key, notification, &message, destination.as_deref())).await
            }
            Receiver::Otlp(endpoint, token) => otlp::send(endpoint, token.as_deref(), events).await,
            Receiver::Store(tenant) => Box::pin(tenant.send(events)).await,
        }
    }

    /// Resolves a pager's alert of an incident that has been erased. Nothing is left to tell another receiver.
    pub(super) async fn withdraw(&self, incident_id: &str) -> Result<()> {
        let Receiver::Pagerduty(endpoint, key) = &self.receiver else { return Ok(()) };
        endpoint.post_json(&pagerduty::resolve(key, incident_id)).await?.require_accepted()
    }

    /// Sends a report. A receiver that takes no messages gets `event`, which holds it.
    pub(super) async fn send_digest(&self, report: &Report, event: Outgoing) -> Result<Reply> {
        let message = self.layout.digest(report);
        match &self.receiver {
            Receiver::Chat(endpoint, render) => endpoint.post_json(&render(&Bundle::of_one(message))).await,
            Receiver::Email(mailer) => {
                let mail =
                    Mail { text: report.to_string(), html: report.html(), ..Mail::of(&message, &event.id, None) };
                mailer.send(mail).await
            }
            _ => self.send(&[event]).await,
        }
    }

    pub(super) async fn reach(&self) -> Result<()> {
        match &self.receiver {
            Receiver::Webhook(endpoint, _)
            | Receiver::Chat(endpoint, _)
            | Receiver::Pagerduty(endpoint, _)
            | Receiver::Otlp(endpoint, _) => endpoint.reach().await,
            Receiver::Email(mailer) => mailer.reach().await,
            Receiver::Store(tenant) => tenant.reach().await,
        }
    }

    /// Sends a test. A receiver that takes no messages gets `event`.
    pub(super) async fn send_sample(&self, sink: &str, event: Outgoing) -> Result<Reply> {
        let message = self.layout.sample(sink);
        match &self.receiver {
            Receiver::Chat(endpoint, render) => endpoint.post_json(&render(&Bundle::of_one(message))).await,
            Receiver::Email(mailer) => mailer.send(Mail::of(&message, &event.id, None)).await,
            Receiver::Pagerduty(endpoint, key) => {
                let [trigger, resolve] = pagerduty::sample(key, &event.id, &message);
                endpoint.post_json(&trigger).await?.require_accepted()?;
                endpoint.post_json(&resolve).await
            }
            _ => self.send(&[event]).await,
        }
    }
}
