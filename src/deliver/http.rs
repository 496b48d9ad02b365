//! Posting to a sink, with bounded retries. A sink's URL may be a secret, so no error holds it.

use std::sync::Mutex;
use std::time::Duration;

use prost::Message;
use reqwest::header::{CONTENT_LENGTH, CONTENT_TYPE, HeaderMap, HeaderName, HeaderValue};
use reqwest::{Client, RequestBuilder, Response, StatusCode, Url};
use runlog_core::clock::{Clock, Stopwatch};
use runlog_core::error::{Error, Result};
use runlog_core::secret;
use runlog_core::task::lock;

use super::reply::Reply;
use super::sink::{Sink, SinkKind};
use crate::retry::{Attempt, may_pass, quote, retry_after, unreachable, with_retries};

pub(super) struct Endpoint {
    client: Client,
    url: Url,
    /// Secrets to mask in a receiver's error text, which may quote them.
    secrets: Vec<String>,
    pub clock: Clock,
    /// The minimum time from one reply to the next request.
    pace: Duration,
    since_answer: Mutex<Option<Stopwatch>>,
}

/// `google.rpc.Status`, in which an OTLP receiver gives its reason.
#[derive(Message)]
struct Status {
    #[prost(string, tag = "2")]
    message: String,
}

impl Endpoint {
    pub(super) fn new(url: &str, sink: &Sink, secret: Option<&str>, clock: &Clock) -> Result<Self> {
        let url = Url::parse(url).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
        let url = url.ok_or_else(|| Error::settings("its URL is not an http:// or https:// URL"))?;
        let mut secrets = Vec::from_iter(secret.map(str::to_owned));
        secrets.extend(url.path().split('/').chain(url.password()).map(str::to_owned));
        secrets.extend(url.query_pairs().map(|(_, value)| value.into_owned()));
        let mut headers = HeaderMap::new();
        for (name, variable) in &sink.headers_env {
            let text = secret::from_env(variable)?;
            let (Ok(name), Ok(mut value)) = (HeaderName::try_from(name), HeaderValue::try_from(text.trim())) else {
                return Err(Error::settings(format!(
                    "{name:?} and the value of {variable} do not make an HTTP header"
                )));
            };
            value.set_sensitive(true);
            headers.insert(name, value);
            secrets.extend(text.split_whitespace().map(str::to_owned));
        }
        let client = Client::builder()
            .default_headers(headers)
            .timeout(sink.timeout())
            .redirect(reqwest::redirect::Policy::none())
            .user_agent(concat!("runlog/", env!("CARGO_PKG_VERSION")))
            .build();
        Ok(Self {
            client: client.map_err(unreachable)?,
            url,
            secrets,
            clock: clock.clone(),
            pace: Duration::ZERO,
            since_answer: Mutex::default(),
        })
    }

    pub(super) fn paced(self, pace: Duration) -> Self {
        Self { pace, ..self }
    }

    pub(super) async fn keep_pace(&self) {
        let rest = lock(&self.since_answer).as_ref().and_then(|since| self.pace.checked_sub(since.elapsed()));
        if let Some(rest) = rest.filter(|rest| !rest.is_zero()) {
            self.clock.back_off(rest).await;
        }
    }

    pub(super) fn quote(&self, text: &str) -> String {
        quote(text, &self.secrets)
    }

    async fn describe_answer(&self, response: &mut Response) -> String {
        let is_protobuf = response.headers().get(CONTENT_TYPE).is_some_and(|kind| kind == "application/x-protobuf");
        let body = response.chunk().await.ok().flatten().unwrap_or_default();
        let reason = if is_protobuf {
            self.quote(&Status::decode(body).unwrap_or_default().message)
        } else {
            self.quote(&String::from_utf8_lossy(&body))
        };
        format!("it answered {}{}{reason}", response.status(), if reason.is_empty() { "" } else { ": " })
    }

    /// Any answer will do. It asks the server's root, since some hooks act on a request of any kind.
    pub(super) async fn reach(&self) -> Result<()> {
        self.client.head(self.url.origin().ascii_serialization()).send().await.map(drop).map_err(unreachable)
    }

    pub(super) async fn post_json(&self, body: &serde_json::Value) -> Result<Reply> {
        let body = body.to_string();
        self.post(|request| request.header(CONTENT_TYPE, "application/json").body(body.clone())).await
    }

    /// `request` is called for each try, so that signatures are fresh.
    pub(super) async fn post(&self, request: impl Fn(RequestBuilder) -> RequestBuilder) -> Result<Reply> {
        with_retries(&self.clock, || self.try_post(request(self.client.post(self.url.clone())))).await.map(Reply::from)
    }

    async fn try_post(&self, request: RequestBuilder) -> Result<Attempt<Reply>> {
        self.keep_pace().await;
        let answer = request.send().await;
        *lock(&self.since_answer) = Some(self.clock.stopwatch());
        let mut response = match answer {
            Ok(response) => response,
            Err(error) => return Ok(Attempt::Failed(unreachable(error), None)),
        };
        if response.status().is_success() {
            return Ok(Attempt::Done(Reply::Accepted(response.chunk().await.ok().flatten().unwrap_or_default())));
        }
        let answer = self.describe_answer(&mut response).await;
        match response.status() {
            StatusCode::BAD_REQUEST | StatusCode::PAYLOAD_TOO_LARGE | StatusCode::UNPROCESSABLE_ENTITY => {
                Ok(Attempt::Done(Reply::Refused(answer)))
            }
            _ if may_pass(&response) => {
                Ok(Attempt::Failed(Error::unavailable(answer), retry_after(&response, self.clock.now())))
            }
            // A wrong address or secret is no fault of the event, which waits until it is put right.
            _ => Err(Error::settings(answer)),
        }
    }
}

/// Posts nothing to a URL, which may be a secret.
pub(crate) async fn ping(url: &str, clock: &Clock) -> Result<()> {
    let endpoint = Endpoint::new(url.trim(), &Sink::new("ping", SinkKind::Webhook), None, clock)?;
    endpoint.post(|request| request.header(CONTENT_LENGTH, 0)).await?.require_accepted()
}
