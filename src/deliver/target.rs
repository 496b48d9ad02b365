//! The receiving end of a sink, of any kind.

use runlog_core::append::Appender;
use runlog_core::error::Result;
use runlog_core::secret;

use super::feed::Outgoing;
use super::http::{Endpoint, Reply};
use super::sink::{Sink, SinkKind};
use super::{otlp, pagerduty, slack, tenant, webhook};

/// The most events, and about the most bytes, in one request.
pub(super) struct BatchLimits {
    pub events: usize,
    pub bytes: usize,
    /// Fewer events than this get a request each.
    pub fewest_together: usize,
}

pub(super) enum Target {
    Webhook(Endpoint, Option<webhook::Signer>),
    Slack(Endpoint),
    SlackIncidents { endpoint: Endpoint, dashboard: Option<String> },
    Pagerduty { endpoint: Endpoint, key: String, dashboard: Option<String> },
    Otlp(Endpoint, Option<String>),
    Store(Box<tenant::Tenant>),
}

impl Target {
    pub(super) async fn open(sink: &Sink, source: &Appender, dashboard: Option<&str>) -> Result<Self> {
        let dashboard = dashboard.map(str::to_owned);
        let url = match &sink.url_env {
            Some(variable) => secret::from_env(variable)?,
            // Only a PagerDuty sink may leave its URL out.
            None => sink.url.clone().unwrap_or(pagerduty::URL.to_owned()),
        };
        let secret = sink.secret_env.as_deref().map(secret::from_env).transpose()?;
        let endpoint = || Endpoint::new(&url, sink, secret.as_deref(), source.table().clock());
        Ok(match sink.kind {
            SinkKind::Webhook => Self::Webhook(endpoint()?, secret.as_deref().map(webhook::Signer::new).transpose()?),
            SinkKind::Slack if sink.sends_incidents() => {
                Self::SlackIncidents { endpoint: endpoint()?.paced(slack::PACE), dashboard }
            }
            SinkKind::Pagerduty => {
                Self::Pagerduty { endpoint: endpoint()?, key: secret.clone().unwrap_or_default(), dashboard }
            }
            SinkKind::Slack => Self::Slack(endpoint()?.paced(slack::PACE)),
            SinkKind::Otlp => Self::Otlp(endpoint()?, secret.clone()),
            SinkKind::Store => Self::Store(Box::new(tenant::Tenant::open(&url, sink, secret, source).await?)),
        })
    }

    pub(super) fn batch_limits(&self) -> BatchLimits {
        match self {
            Self::Webhook(..) | Self::Pagerduty { .. } => BatchLimits { events: 1, bytes: 1, fewest_together: 1 },
            Self::Slack(_) => {
                BatchLimits { events: slack::MOST_FOLDED, bytes: 16 << 20, fewest_together: slack::FEWEST_FOLDED }
            }
            Self::Otlp(..) => BatchLimits { events: 512, bytes: 2 << 20, fewest_together: 1 },
            Self::SlackIncidents { .. } | Self::Store(_) => {
                BatchLimits { events: usize::MAX, bytes: 16 << 20, fewest_together: 1 }
            }
        }
    }

    /// Waits until the sink may be sent another request.
    pub(super) async fn keep_pace(&self) {
        if let Self::Slack(endpoint) | Self::SlackIncidents { endpoint, .. } = self {
            endpoint.keep_pace().await;
        }
    }

    /// Whether a refusal is always the event's fault, as a store's is. A server may instead be refusing our secret.
    pub(super) fn refuses_only_bad_events(&self) -> bool {
        matches!(self, Self::Store(_))
    }

    pub(super) async fn send(&self, events: &[Outgoing]) -> Result<Reply> {
        match self {
            Self::Webhook(endpoint, signer) => webhook::send(endpoint, signer.as_ref(), &events[0]).await,
            Self::Slack(endpoint) => slack::send_events(endpoint, events).await,
            Self::SlackIncidents { endpoint, dashboard } => {
                slack::send_incidents(endpoint, dashboard.as_deref(), events).await
            }
            Self::Pagerduty { endpoint, key, dashboard } => {
                pagerduty::send(endpoint, key, dashboard.as_deref(), &events[0]).await
            }
            Self::Otlp(endpoint, token) => otlp::send(endpoint, token.as_deref(), events).await,
            Self::Store(tenant) => Box::pin(tenant.send(events)).await,
        }
    }
}
