//! The receiving end of a sink, of any kind.

use super::feed::Outgoing;
use super::http::{Endpoint, Reply};
use super::sink::{Sink, SinkKind};
use super::{otlp, slack, tenant, webhook};
use crate::append::Appender;
use crate::error::Result;
use crate::secret;

/// The most events, and about the most bytes, in one request.
pub(super) struct BatchLimits {
    pub events: usize,
    pub bytes: usize,
}

pub(super) enum Target {
    Webhook(Endpoint, Option<webhook::Signer>),
    Slack(Endpoint),
    Otlp(Endpoint, Option<String>),
    Store(Box<tenant::Tenant>),
}

impl Target {
    pub(super) async fn open(sink: &Sink, source: &Appender) -> Result<Self> {
        let url = match &sink.url_env {
            Some(variable) => secret::from_env(variable)?,
            None => sink.url.clone().unwrap_or_default(),
        };
        let secret = sink.secret_env.as_deref().map(secret::from_env).transpose()?;
        let endpoint = || Endpoint::new(&url, sink, secret.as_deref(), source.table().clock());
        Ok(match sink.kind {
            SinkKind::Webhook => Self::Webhook(endpoint()?, secret.as_deref().map(webhook::Signer::new).transpose()?),
            SinkKind::Slack => Self::Slack(endpoint()?),
            SinkKind::Otlp => Self::Otlp(endpoint()?, secret.clone()),
            SinkKind::Store => Self::Store(Box::new(tenant::Tenant::open(&url, sink, secret, source).await?)),
        })
    }

    pub(super) fn batch_limits(&self) -> BatchLimits {
        match self {
            Self::Webhook(..) | Self::Slack(_) => BatchLimits { events: 1, bytes: 1 },
            Self::Otlp(..) => BatchLimits { events: 512, bytes: 2 << 20 },
            Self::Store(_) => BatchLimits { events: usize::MAX, bytes: 16 << 20 },
        }
    }

    /// Another store refuses an event for what is in it. A server may as well be refusing our secret.
    pub(super) fn refuses_only_bad_events(&self) -> bool {
        matches!(self, Self::Store(_))
    }

    pub(super) async fn send(&self, events: &[Outgoing]) -> Result<Reply> {
        match self {
            Self::Webhook(endpoint, signer) => webhook::send(endpoint, signer.as_ref(), &events[0]).await,
            Self::Slack(endpoint) => slack::send(endpoint, &events[0]).await,
            Self::Otlp(endpoint, token) => otlp::send(endpoint, token.as_deref(), events).await,
            Self::Store(tenant) => tenant.send(events).await,
        }
    }
}
