//! The calls of a client, made on a server over HTTP.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use arrow::ipc::reader::StreamReader;
use bytes::Bytes;
use reqwest::header::{ACCEPT, AUTHORIZATION, CONTENT_TYPE, HeaderMap, HeaderValue};
use reqwest::{RequestBuilder, StatusCode, Url};
use runlog_core::append::{
    AppendOptions, Appended, Exporter, Input, MarksRequest, MarksResponse, Outcome, PREFACED_EVENTS, Preface,
    nothing_written,
};
use runlog_core::clock::Clock;
use runlog_core::error::{Error, ErrorKind, Result, causes};

use runlog_core::table::retry_on_conflict;
use runlog_core::task::blocking;
use runlog_core::text::excerpt;
use runlog_runs::{Admission, CheckOptions, Checked, ResourceKey};
use runlog_sql::{BOUND_QUERY, BoundQuery, Parameter};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::json;

use crate::job::has_descriptions;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// The server allows a body two minutes, and its store a minute of retries. It times queries itself.
const WRITE_TIMEOUT: Duration = Duration::from_secs(200);
const WAITS_WHEN_BUSY: [u64; 4] = [1, 2, 4, 8];

pub(super) struct Remote {
    client: reqwest::Client,
    /// The server's URL, without a trailing slash. It holds no secret.
    url: String,
    requests: AtomicU64,
}

/// The body of the server's errors.
#[derive(Deserialize)]
struct Refusal {
    error: String,
    hint: Option<String>,
    kind: ErrorKind,
}

impl Remote {
    pub(super) fn is_at(location: &str) -> bool {
        Url::parse(location).is_ok_and(|url| matches!(url.scheme(), "http" | "https"))
    }

    pub(super) fn new(location: &str, token: Option<&str>) -> Result<Self> {
        let url = Url::parse(location).ok();
        let url = url.filter(|url| url.username().is_empty() && url.password().is_none() && url.query().is_none());
        let url = url.ok_or_else(|| {
            Error::settings("a server's URL must not hold credentials or a query").with_hint("set RUNLOG_TOKEN")
        })?;
        let mut headers = HeaderMap::new();
        if let Some(token) = token {
            let bearer = HeaderValue::try_from(format!("Bearer {}", token.trim()));
            let mut bearer = bearer.map_err(|_| Error::settings("the token holds a control character"))?;
            bearer.set_sensitive(true);
            headers.insert(AUTHORIZATION, bearer);
        }
        let client = reqwest::Client::builder()
            .default_headers(headers)
            .connect_timeout(CONNECT_TIMEOUT)
            .redirect(reqwest::redirect::Policy::none())
            .user_agent(concat!("runlog/", env!("CARGO_PKG_VERSION")))
            .build();
        let client = client.map_err(|error| Error::settings(root_cause(&error)))?;
        Ok(Self { client, url: url.as_str().trim_end_matches('/').to_owned(), requests: AtomicU64::new(0) })
    }

    pub(super) fn requests(&self) -> u64 {
        self.requests.load(Relaxed)
    }

    pub(super) async fn admit(&self, key: &ResourceKey) -> Result<Admission> {
        let mut named = json!({"type": key.kind, "id": key.id, "destination": key.destination});
        if let Some(environment) = &key.environment {
            named["environment"] = environment.as_str().into();
        }
        let request = self.post("v1/admit", None).header(CONTENT_TYPE, "application/json").body(named.to_string());
        self.parse(&self.send(request.timeout(WRITE_TIMEOUT), ErrorKind::Unavailable).await?)
    }

    pub(super) async fn check(&self, names: &[&str], options: &CheckOptions) -> Result<Checked> {
        let max_age = options.max_age.map(|age| humantime::format_duration(age).to_string());
        let given =
            [("destination", &options.destination), ("environment", &options.environment), ("max_age", &max_age)];
        let names: Vec<_> = names.iter().map(|name| ("name", name)).collect();
        let request = self.client.get(format!("{}/v1/check", self.url)).query(&names).query(&given);
        self.parse(&self.send(request, ErrorKind::Unavailable).await?)
    }

    /// Appends events that have ids, so the request is always safe to repeat.
    pub(super) async fn record(&self, lines: Bytes, destination: Option<&str>) -> Result<()> {
        let request = self.post("v1/events", destination).query(&[("on_error", "quarantine")]);
        if !has_descriptions(&lines) {
            return self.send_events(request, lines).await.map(drop);
        }
        let preface = Preface { has_descriptions: true, ..Preface::default() };
        let body = [&serde_json::to_vec(&preface).expect("it has a JSON form")[..], b"\n", &lines].concat();
        self.send_events(request.header(CONTENT_TYPE, PREFACED_EVENTS), body.into()).await.map(drop)
    }

    pub(super) async fn append(
        &self,
        input: Input,
        options: &AppendOptions,
        destination: Option<&str>,
    ) -> Result<Appended> {
        let exporter = Exporter::new(input, options).await.map_err(nothing_written)?;
        retry_on_conflict("the append", || self.try_append(&exporter, options, destination)).await
    }

    /// `None` if another writer committed some of a file first.
    async fn try_append(
        &self,
        exporter: &Exporter,
        options: &AppendOptions,
        destination: Option<&str>,
    ) -> Result<Option<Appended>> {
        let marks = self.ask(exporter.question().await.map_err(nothing_written)?, destination).await?;
        let mut export = exporter.read(marks).await.map_err(nothing_written)?;
        let sent_before = self.ask(export.question(), destination).await?;
        export.leave_out(&sent_before);
        if let Some(appended) = export.if_already_committed() {
            return Ok(Some(appended));
        }
        let (media_type, body) = export.take_body();
        let mut request = self.post("v1/events", destination).query(&[("source", "runlog")]);
        if options.quarantines() {
            request = request.query(&[("on_error", "quarantine")]);
        }
        if let Some(id) = &options.batch_id {
            request = request.header("idempotency-key", header_text(id)?);
        }
        let appended = self.send_events(request.header(CONTENT_TYPE, media_type), body).await?;
        let has_conflicted = export.has_marks() && appended.outcome == Outcome::AlreadyCommitted;
        Ok((!has_conflicted).then(|| export.summary(appended)))
    }

    async fn ask(&self, question: MarksRequest, destination: Option<&str>) -> Result<MarksResponse> {
        if question.beginnings.is_empty() && question.batch_ids.is_empty() {
            return Ok(MarksResponse::default());
        }
        let body = serde_json::to_vec(&question).expect("it has a JSON form");
        let request = self.post("v1/marks", destination).header(CONTENT_TYPE, "application/json").body(body);
        self.parse(&self.send(request.timeout(WRITE_TIMEOUT), ErrorKind::Unavailable).await?)
    }

    pub(super) async fn query(
        &self,
        sql: &str,
        parameters: &[Parameter],
        destination: Option<&str>,
    ) -> Result<(SchemaRef, Vec<RecordBatch>)> {
        let query = BoundQuery { sql: sql.to_owned(), parameters: parameters.to_vec() };
        let request = self.post("v1/sql", destination).header(CONTENT_TYPE, BOUND_QUERY).body(query.to_json()?);
        let request = request.header(ACCEPT, "application/vnd.apache.arrow.stream");
        let body = self.send(request, ErrorKind::Unavailable).await?;
        let reader = StreamReader::try_new(&body[..], None).map_err(|_| self.not_runlog(&body))?;
        Ok((reader.schema(), reader.collect::<Result<_, _>>().map_err(|_| self.not_runlog(&body))?))
    }

    fn post(&self, route: &str, destination: Option<&str>) -> RequestBuilder {
        self.client.post(format!("{}/{route}", self.url)).query(&[("destination", destination)])
    }

    async fn send_events(&self, request: RequestBuilder, lines: Bytes) -> Result<Appended> {
        let body = blocking(move || zstd::encode_all(&lines[..], 1).expect("memory can be read and written")).await;
        self.parse(&self.send(request.body(body).timeout(WRITE_TIMEOUT), ErrorKind::OutcomeUnknown).await?)
    }

    /// Returns the body of a successful reply. `if_lost` is the error kind if the request was sent and no reply came.
    async fn send(&self, request: RequestBuilder, if_lost: ErrorKind) -> Result<Bytes> {
        let broken = |error: reqwest::Error| {
            let kind = if error.is_connect() { ErrorKind::Unavailable } else { if_lost };
            Error::new(kind, format!("the server at {} did not answer: {}", self.url, root_cause(&error)))
        };
        self.requests.fetch_add(1, Relaxed);
        let mut waits = WAITS_WHEN_BUSY.into_iter();
        loop {
            let response = request.try_clone().expect("the body is in memory").send().await.map_err(broken)?;
            let status = response.status();
            let body = response.bytes().await.map_err(broken)?;
            match (status, waits.next()) {
                _ if status.is_success() => return Ok(body),
                (StatusCode::TOO_MANY_REQUESTS, Some(wait)) => {
                    Clock::default().back_off(Duration::from_secs(wait)).await
                }
                _ => return Err(self.refused(status, &body, if_lost)),
            }
        }
    }

    fn refused(&self, status: StatusCode, body: &[u8], if_lost: ErrorKind) -> Error {
        // A proxy's answer is not in this form.
        let refusal = serde_json::from_slice::<Refusal>(body).ok();
        let kind = match (status, &refusal) {
            (StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN, _) => ErrorKind::BadSettings,
            (StatusCode::TOO_MANY_REQUESTS | StatusCode::REQUEST_TIMEOUT, _) => ErrorKind::Unavailable,
            (StatusCode::PAYLOAD_TOO_LARGE, _) => ErrorKind::TooLarge,
            (_, Some(refusal)) => refusal.kind,
            (_, None) if status.is_server_error() => if_lost,
            (_, None) => ErrorKind::BadSettings,
        };
        match refusal {
            _ if status == StatusCode::UNAUTHORIZED => {
                Error::new(kind, format!("the server at {} needs a valid token", self.url))
                    .with_hint("set RUNLOG_TOKEN")
            }
            Some(Refusal { error, hint: Some(hint), .. }) => Error::new(kind, error).with_hint(hint),
            Some(Refusal { error, .. }) => Error::new(kind, error),
            None => Error::new(kind, format!("the server at {} answered {status}", self.url)),
        }
    }

    fn parse<T: DeserializeOwned>(&self, body: &[u8]) -> Result<T> {
        serde_json::from_slice(body).map_err(|_| self.not_runlog(body))
    }

    fn not_runlog(&self, body: &[u8]) -> Error {
        let answer = excerpt(&String::from_utf8_lossy(&body[..body.len().min(200)]));
        Error::settings(format!("{} did not answer as a runlog server does, but with {answer}", self.url))
    }
}

fn header_text(id: &str) -> Result<HeaderValue> {
    HeaderValue::from_bytes(id.as_bytes())
        .map_err(|_| Error::input("a batch id for a server must not hold a control character"))
}

fn root_cause(error: &reqwest::Error) -> String {
    causes(error).last().unwrap_or(error).to_string()
}
