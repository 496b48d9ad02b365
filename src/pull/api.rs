//! Requests to a tool: credentials, retries, rate limits and paging.

use std::io::{BufReader, Seek, Write};
use std::sync::Mutex;
use std::time::Duration;

use base64::Engine;
use chrono::{DateTime, Utc};
use reqwest::header::{ACCEPT, AUTHORIZATION, CONTENT_TYPE, DATE, HeaderMap, HeaderName, HeaderValue, LOCATION};
use reqwest::redirect::Policy;
use reqwest::{Client, Response, StatusCode, Url};
use runlog_core::clock::Clock;
use runlog_core::error::{Error, ErrorKind, Result};
use runlog_core::secret;
use runlog_core::task::{blocking, lock};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tempfile::SpooledTempFile;

use super::section::{Pull, PullKind};
use crate::retry::{Attempt, Retried, deferred, may_pass, quote, retry_after, unreachable, with_retries};

/// How many requests a tool gets at once.
const AT_ONCE: usize = 4;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const SILENCE_TIMEOUT: Duration = Duration::from_secs(60);
const TIMEOUT: Duration = Duration::from_mins(10);
const MAX_REDIRECTS: usize = 5;
/// A larger answer waits on disk.
const BYTES_IN_MEMORY: usize = 2 << 20;
const MAX_BYTES: u64 = 1 << 30;
/// The most time that one request waits for a rate limit. Anything longer is left to a later pull.
const LONGEST_WAIT: Duration = Duration::from_mins(6);
/// The wait after a 429 that names none.
const USUAL_WAIT: Duration = Duration::from_secs(15);

pub(super) struct Request {
    url: Url,
    body: Option<Value>,
    accept: &'static str,
}

impl Request {
    pub(super) fn with(mut self, key: &str, value: impl ToString) -> Self {
        self.url.query_pairs_mut().append_pair(key, &value.to_string());
        self
    }

    /// Makes it a POST. GraphQL and Prefect's filters read this way.
    pub(super) fn body(self, body: Value) -> Self {
        Self { body: Some(body), ..self }
    }

    pub(super) fn accept(self, accept: &'static str) -> Self {
        Self { accept, ..self }
    }
}

enum Answer {
    Found(SpooledTempFile),
    Refused(StatusCode, Error),
}

pub(super) struct Api {
    client: Client,
    /// The tool's address, without the path of its API.
    root: Url,
    clock: Clock,
    credentials: Mutex<HeaderMap>,
    /// The request that gives a new token, where tokens expire.
    login: Option<Request>,
    secrets: Mutex<Vec<String>>,
    /// The furthest that the tool's clock has been behind ours.
    clock_lag: Mutex<Duration>,
    not_before: Mutex<Option<DateTime<Utc>>>,
}

impl Api {
    pub(super) fn new(pull: &Pull, clock: &Clock) -> Result<Self> {
        let mut root = pull.address().map_err(Error::settings)?;
        // People paste the address of the API as often as that of the tool.
        let path = root.path().trim_end_matches('/');
        let path = ["/api/v2", "/api", "/graphql", "/v1"].iter().find_map(|end| path.strip_suffix(end)).unwrap_or(path);
        root.set_path(&String::from(path));

        // A redirect to another host would take the credentials with it.
        let origin = root.origin();
        let redirects = Policy::custom(move |redirect| {
            let may_follow = redirect.url().origin() == origin && redirect.previous().len() <= MAX_REDIRECTS;
            if may_follow { redirect.follow() } else { redirect.stop() }
        });
        let client = Client::builder()
            .connect_timeout(CONNECT_TIMEOUT)
            .read_timeout(SILENCE_TIMEOUT)
            .timeout(TIMEOUT)
            .redirect(redirects)
            .user_agent(concat!("runlog/", env!("CARGO_PKG_VERSION")));
        let api = Self {
            client: client.build().map_err(unreachable)?,
            root,
            clock: clock.clone(),
            credentials: Mutex::default(),
            login: None,
            secrets: Mutex::default(),
            clock_lag: Mutex::default(),
            not_before: Mutex::default(),
        };
        api.with_credentials(pull)
    }

    fn with_credentials(mut self, pull: &Pull) -> Result<Self> {
        let secret = pull.secret_env.as_deref().map(secret::from_env).transpose()?;
        let secret = secret.as_deref().map(str::trim);
        lock(&self.secrets).extend(secret.map(str::to_owned));
        match (pull.kind, &pull.user, secret) {
            (PullKind::Airflow, Some(user), Some(password)) => {
                let login = json!({"username": user, "password": password});
                self.login = Some(self.request(&["auth", "token"]).body(login));
            }
            // An Airflow that lets everyone in still wants a token.
            (PullKind::Airflow, _, None) => self.login = Some(self.request(&["auth", "token"])),
            (_, Some(user), Some(password)) => {
                let pair = base64::prelude::BASE64_STANDARD.encode(format!("{user}:{password}"));
                self.authorize(AUTHORIZATION, "Basic ", &pair)?;
            }
            (kind, None, Some(token)) => {
                self.authorize(AUTHORIZATION, "Bearer ", token)?;
                if kind == PullKind::Dagster {
                    self.authorize(HeaderName::from_static("dagster-cloud-api-token"), "", token)?;
                }
            }
            (_, _, None) => {}
        }
        Ok(self)
    }

    fn authorize(&self, name: HeaderName, scheme: &str, token: &str) -> Result<()> {
        lock(&self.secrets).push(token.to_owned());
        let value = HeaderValue::try_from(format!("{scheme}{token}"));
        let mut value = value.map_err(|_| Error::settings("its token holds a control character"))?;
        value.set_sensitive(true);
        lock(&self.credentials).insert(name, value);
        Ok(())
    }

    /// The address of a path below the tool's. Each part is escaped.
    pub(super) fn url(&self, path: &[&str]) -> Url {
        let mut url = self.root.clone();
        url.path_segments_mut().expect("an HTTP URL has a path").pop_if_empty().extend(path);
        url
    }

    pub(super) fn request(&self, path: &[&str]) -> Request {
        Request { url: self.url(path), body: None, accept: "application/json" }
    }

    pub(super) fn masked(&self, text: &str) -> String {
        secret::masked(text, &lock(&self.secrets)).into_owned()
    }

    /// A tool's own words, made safe for an error.
    pub(super) fn quote(&self, text: &str) -> String {
        quote(text, &lock(&self.secrets))
    }

    pub(super) fn clock_lag(&self) -> Duration {
        *lock(&self.clock_lag)
    }

    /// When the tool may be called again, if it has asked for a longer wait than one pull makes.
    pub(super) fn not_before(&self) -> Option<DateTime<Utc>> {
        *lock(&self.not_before)
    }

    pub(super) async fn json<T: DeserializeOwned + Send + 'static>(&self, request: Request) -> Result<T> {
        match self.send_logged_in(&request).await? {
            Answer::Found(body) => self.parse(&request, body).await,
            Answer::Refused(_, error) => Err(error),
        }
    }

    /// `None` if the thing has been deleted, which may happen at any time.
    pub(super) async fn json_if_found<T: DeserializeOwned + Send + 'static>(
        &self,
        request: Request,
    ) -> Result<Option<T>> {
        match self.download(&request).await? {
            Some(body) => self.parse(&request, body).await.map(Some),
            None => Ok(None),
        }
    }

    /// `None` if there is no such thing.
    pub(super) async fn download(&self, request: &Request) -> Result<Option<SpooledTempFile>> {
        match self.send_logged_in(request).await? {
            Answer::Found(body) => Ok(Some(body)),
            Answer::Refused(StatusCode::NOT_FOUND, _) => Ok(None),
            Answer::Refused(_, error) => Err(error),
        }
    }

    async fn parse<T: DeserializeOwned + Send + 'static>(&self, request: &Request, body: SpooledTempFile) -> Result<T> {
        blocking(move || serde_json::from_reader(BufReader::new(body))).await.map_err(|cause| {
            let (path, cause) = (request.url.path(), self.quote(&cause.to_string()));
            Error::settings(format!("its answer to {path} is not what this kind of tool gives: {cause}"))
                .with_hint("check the kind and the url")
        })
    }

    async fn send_logged_in(&self, request: &Request) -> Result<Answer> {
        #[derive(Deserialize)]
        struct Token {
            access_token: String,
        }
        let answer = self.send(request).await?;
        let is_logged_out = matches!(answer, Answer::Refused(StatusCode::UNAUTHORIZED, _));
        let Some(login) = self.login.as_ref().filter(|_| is_logged_out) else { return Ok(answer) };
        match self.send(login).await? {
            Answer::Found(body) => {
                self.authorize(AUTHORIZATION, "Bearer ", &self.parse::<Token>(login, body).await?.access_token)?;
                self.send(request).await
            }
            Answer::Refused(..) if login.body.is_none() => Ok(answer),
            Answer::Refused(_, error) => Err(error),
        }
    }

    async fn send(&self, request: &Request) -> Result<Answer> {
        let deadline = self.clock.now() + LONGEST_WAIT;
        loop {
            match with_retries(&self.clock, || self.attempt(request)).await? {
                Retried::Done(answer) => return Ok(answer),
                Retried::Later(until) if until > deadline => {
                    *lock(&self.not_before) = Some(until);
                    return Err(deferred(until));
                }
                Retried::Later(until) => {
                    tracing::info!(%until, "waiting for a rate limit");
                    self.clock.back_off((until - self.clock.now()).to_std().unwrap_or_default()).await;
                }
            }
        }
    }

    async fn attempt(&self, request: &Request) -> Result<Attempt<Answer>> {
        let url = request.url.clone();
        let builder = match &request.body {
            Some(body) => self.client.post(url).header(CONTENT_TYPE, "application/json").body(body.to_string()),
            None => self.client.get(url),
        };
        let credentials = lock(&self.credentials).clone();
        let asked_at = self.clock.now();
        let mut response = match builder.header(ACCEPT, request.accept).headers(credentials).send().await {
            Ok(response) => response,
            Err(error) => {
                return Ok(Attempt::Failed(unreachable(error).at(self.root.origin().ascii_serialization()), None));
            }
        };
        self.note_clock(&response, asked_at);
        if !response.status().is_success() {
            return Ok(self.refusal(request, response).await);
        }
        let unwritable = |error| Error::unavailable(format!("the temporary folder cannot hold its answer: {error}"));
        let (mut body, mut bytes) = (SpooledTempFile::new(BYTES_IN_MEMORY), 0);
        while let Some(chunk) = response.chunk().await.transpose() {
            let chunk = match chunk {
                Ok(chunk) => chunk,
                Err(error) => return Ok(Attempt::Failed(unreachable(error), None)),
            };
            bytes += chunk.len() as u64;
            if bytes > MAX_BYTES {
                return Err(Error::new(ErrorKind::TooLarge, format!("{} is over 1 GiB", request.url.path())));
            }
            body.write_all(&chunk).map_err(unwritable)?;
        }
        body.rewind().map_err(unwritable)?;
        Ok(Attempt::Done(Answer::Found(body)))
    }

    fn note_clock(&self, response: &Response, asked_at: DateTime<Utc>) {
        let date = response.headers().get(DATE).and_then(|date| DateTime::parse_from_rfc2822(date.to_str().ok()?).ok());
        if let Some(lag) = date.and_then(|date| (asked_at - date.to_utc()).to_std().ok()) {
            let mut furthest = lock(&self.clock_lag);
            *furthest = lag.max(*furthest);
        }
    }

    async fn refusal(&self, request: &Request, mut response: Response) -> Attempt<Answer> {
        let status = response.status();
        let target = response.headers().get(LOCATION).and_then(|target| request.url.join(target.to_str().ok()?).ok());
        let reason = match target {
            Some(target) => format!("it redirects to {}", target.origin().ascii_serialization()),
            None => String::from_utf8_lossy(&response.chunk().await.ok().flatten().unwrap_or_default()).into_owned(),
        };
        let reason = Some(self.quote(&reason)).filter(|reason| !status.to_string().ends_with(reason));
        let reason = reason.map(|reason| format!(": {reason}")).unwrap_or_default();
        let answer = format!("it answered {status} to {}{reason}", request.url.path());
        if may_pass(&response) {
            let asked = retry_after(&response, self.clock.now()).map(|wait| wait.max(Duration::from_secs(1)));
            let usual = (status == StatusCode::TOO_MANY_REQUESTS).then_some(USUAL_WAIT);
            return Attempt::Failed(Error::unavailable(answer), asked.or(usual));
        }
        let hint = match status.as_u16() {
            300..=399 => "credentials go to no other host, so give the address at which the tool itself answers",
            401 | 403 => "check the user and the secret, and that they may read",
            _ => "check the kind and the url",
        };
        let kind = if status == StatusCode::BAD_REQUEST { ErrorKind::BadInput } else { ErrorKind::BadSettings };
        Attempt::Done(Answer::Refused(status, Error::new(kind, answer).with_hint(hint)))
    }
}

/// Makes requests a few at a time, and returns their results in order.
pub(super) async fn each<T>(mut requests: Vec<impl Future<Output = Result<T>>>) -> Result<Vec<T>> {
    let mut results = Vec::new();
    while !requests.is_empty() {
        let some: Vec<_> = requests.drain(..requests.len().min(AT_ONCE)).collect();
        results.extend(futures::future::try_join_all(some).await?);
    }
    Ok(results)
}

/// Every item of a list that is paged by offset. A tool may give fewer than `page` asks for, so it also says whether
/// more follow.
pub(super) async fn all_pages<T, F>(page: impl Fn(usize) -> F) -> Result<Vec<T>>
where
    F: Future<Output = Result<(Vec<T>, bool)>>,
{
    let mut all = Vec::new();
    loop {
        let (items, has_more) = page(all.len()).await?;
        let has_more = has_more && !items.is_empty();
        all.extend(items);
        if !has_more {
            return Ok(all);
        }
    }
}

/// A place in a list that is ordered by time. Unlike an offset, it stays right when earlier items come and go, and
/// costs the tool no more on the last page than on the first.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct Position {
    pub time: DateTime<Utc>,
    /// How many items of that time have been read.
    pub offset: usize,
}

impl Position {
    pub(super) fn at(time: DateTime<Utc>) -> Self {
        Self { time, offset: 0 }
    }

    pub(super) fn pass(&mut self, time: DateTime<Utc>) {
        if time > self.time {
            *self = Self::at(time);
        }
        self.offset += 1;
    }
}
