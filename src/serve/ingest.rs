//! From a request's body to a commit: who sent it, and the memory and turns that it takes on the way.

use std::io::{Cursor, Read};
use std::sync::Arc;
use std::time::Duration;

use arrow::array::AsArray;
use axum::Json;
use axum::body::Body;
use axum::extract::{Query, State};
use axum::http::{HeaderMap, StatusCode, header};
use bytes::Bytes;
use runlog_core::append::{
    self, AppendOptions, Appended, MarksRequest, MarksResponse, NewMark, PREFACED_EVENTS, Preface, Request,
    nothing_written,
};
use runlog_core::error::{Error, Result};
use runlog_core::ingest::{self, ByteStream, Content, EventBatch, OnError, Rules, Source};
use runlog_core::task::blocking;
use runlog_core::text::hex;

use super::Shared;
use super::access::Caller;
use super::body::{self, Limits, Received, overloaded, too_large};
use super::refusal::{Refusal, permitted, text_of};
use super::shares::Held;
use crate::settings::Permission;

const FIVETRAN_SIGNATURE: &str = "x-fivetran-signature-256";
/// For a body whose signature has yet to be checked. A webhook's is a few hundred bytes.
const UNVERIFIED: Limits = Limits { bytes: 1 << 20, time: Duration::from_secs(10) };
/// A request's events may take this many times `max_body`.
const MAX_EXPANSION: u64 = 4;
/// A mark is kept for good, so a request brings at most this many for each of its events.
const MARKS_PER_EVENT: usize = 10;
/// An answer gives the causes of this many bad records.
const FAILURES_TOLD: usize = 1000;

#[derive(Default, serde::Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct Parameters {
    pub destination: Option<String>,
    pub environment: Option<String>,
    pub source: Option<String>,
    pub on_error: Option<String>,
    /// For a sender that cannot set a header.
    pub token: Option<String>,
    #[serde(skip)]
    pub may_succeed_in_part: bool,
}

impl Parameters {
    pub(super) fn of(self, source: Source) -> Self {
        Self { source: Some(source.as_str().to_owned()), ..self }
    }

    /// Bad records are quarantined and reported, unless there are no others or the sender has said what to do.
    pub(super) fn in_part(self) -> Self {
        Self { may_succeed_in_part: self.on_error.is_none(), ..self }
    }
}

pub(super) struct Taken {
    pub appended: Appended,
    pub received: usize,
    pub failed: usize,
    pub first_failures: Vec<BadRecord>,
}

#[derive(serde::Deserialize)]
pub(super) struct BadRecord {
    pub line: u64,
    pub cause: String,
}

impl Taken {
    fn of(batches: &[EventBatch]) -> Self {
        let violations = || batches.iter().filter_map(|batch| batch.violations.as_ref());
        let attributes = violations().flat_map(|batch| batch["attributes"].as_string::<i32>()).flatten();
        Self {
            appended: Appended::default(),
            received: batches.iter().map(EventBatch::rows).sum(),
            failed: violations().map(|batch| batch.num_rows()).sum(),
            first_failures: attributes.take(FAILURES_TOLD).filter_map(|json| serde_json::from_str(json).ok()).collect(),
        }
    }
}

impl Shared {
    /// `read` turns the body, once it is decompressed, into something that an append takes.
    pub(super) async fn take(
        &self,
        parameters: Parameters,
        headers: &HeaderMap,
        body: Body,
        read: impl FnOnce(Bytes) -> Result<ByteStream> + Send + 'static,
    ) -> Result<Taken, Refusal> {
        // A signature can be checked only once the body is here. Anyone else is turned away before sending it.
        let signature = signature(headers);
        let in_url = parameters.token.as_deref().and_then(|secret| self.access.by_secret(secret));
        let bearer = match self.caller(headers, Permission::Append) {
            Err(_) if in_url.is_some() => Some(permitted(in_url, Permission::Append)?),
            Err(_) if signature.is_some() => None,
            bearer => Some(bearer?),
        };
        let is_deflated = is_deflated(headers)?;
        let (limit, clock) = (self.log.settings().serve.max_body.as_u64(), self.log.clock());
        let (share, limits) = match &bearer {
            Some(caller) => (&caller.share, Limits { bytes: limit, time: body::TIMEOUT }),
            None => (&self.access.unverified, Limits { bytes: limit.min(UNVERIFIED.bytes), ..UNVERIFIED }),
        };
        let Received { body, mut memory, mut request } = body::receive(headers, body, share, limits, clock).await?;
        let is_signed = bearer.is_none();
        let caller = permitted(bearer.or_else(|| self.access.by_signature(signature?, &body)), Permission::Append)?;
        if is_signed {
            // Now that its sender is known, it moves to that one's share.
            memory = Held::default();
            request = caller.share.requests.clone().try_acquire_owned().map_err(|_| overloaded())?;
        }

        // A webhook that gets no answer is repeated, and Fivetran's events have no ids.
        let of_body = || signature.map(|_| hex(&<sha2::Sha256 as sha2::Digest>::digest(&body)));
        let batch_id = text_of(headers, "idempotency-key").map(str::to_owned).or_else(of_body);
        let may_succeed_in_part = parameters.may_succeed_in_part;
        let mut options = options(&caller, parameters)?;
        if let Some(id) = &batch_id {
            options = options.batch_id(id);
        }
        let rules = self.log.appender().rules(&options)?;

        let has_preface = text_of(headers, header::CONTENT_TYPE) == Some(PREFACED_EVENTS);
        let turn = caller.share.parsers.clone().take().await;
        let (sender, applied) = (caller.clone(), rules.clone());
        // The parsing goes on if the client leaves, and so must keep its turn and its memory.
        let (batches, marks, memory) = blocking(move || {
            let _turn = turn;
            let body = expanded(body, is_deflated, limit).map_err(nothing_written)?;
            let (preface, body) = if has_preface { split_preface(body)? } else { (Preface::default(), body) };
            let mut batches = parse(body, limit, read, applied)?;
            body::require_few_days(&batches)?;
            for batch in &mut batches {
                batch.has_descriptions |= preface.has_descriptions;
            }
            if !memory.grow_to(&sender.share, batches.iter().map(EventBatch::bytes).sum()) {
                return Err(overloaded());
            }
            Ok((batches, preface.marks, memory))
        })
        .await?;
        let taken = Taken::of(&batches);
        match taken.first_failures.first() {
            Some(bad) if may_succeed_in_part && taken.failed == taken.received => {
                return Err(nothing_written(Error::input(bad.cause.clone())).into());
            }
            None if taken.received == 0 => return Ok(taken),
            _ => {}
        }
        if marks.len() > MARKS_PER_EVENT * taken.received {
            return Err(nothing_written(Error::input("the preface has too many marks for so few events")).into());
        }
        let mut transaction_ids = NewMark::transaction_ids(&marks, &rules.destinations);
        transaction_ids.extend(batch_id.map(|id| append::batch_id(&id, &rules.destinations)));
        let mut appended = self.committer.append(Request { batches, transaction_ids }, memory).await?;
        drop(request);
        // The version counts everyone's commits.
        if !caller.may(Permission::Admin) {
            appended.version = None;
            appended.warnings.clear();
        }
        Ok(Taken { appended, ..taken })
    }
}

/// Tells a client how much of its files has been appended, for its own destinations.
pub(super) async fn marks(
    State(shared): State<Arc<Shared>>,
    Query(parameters): Query<Parameters>,
    headers: HeaderMap,
    body: Body,
) -> Result<Json<MarksResponse>, Refusal> {
    let caller = shared.caller(&headers, Permission::Append)?;
    let limits = Limits { bytes: shared.log.settings().serve.max_body.as_u64(), time: body::TIMEOUT };
    let received = body::receive(&headers, body, &caller.share, limits, shared.log.clock()).await?;
    let rules = shared.log.appender().rules(&options(&caller, parameters)?)?;
    let snapshot = shared.log.appender().table().latest().await?;
    let turn = caller.share.parsers.clone().take().await;
    let answer = move || {
        let (_turn, received) = (turn, received);
        let question: MarksRequest =
            serde_json::from_slice(&received.body).map_err(|cause| Error::input(cause.to_string()))?;
        question.answer(&snapshot, &rules.destinations)
    };
    Ok(Json(blocking(answer).await?))
}

fn split_preface(body: Bytes) -> Result<(Preface, Bytes)> {
    let end = memchr::memchr(b'\n', &body).map_or(body.len(), |end| end + 1);
    let preface =
        serde_json::from_slice(&body[..end]).map_err(|cause| Error::input(format!("the preface: {cause}")))?;
    Ok((preface, body.slice(end..)))
}

/// HMAC-SHA256 of the body, in hex. Fivetran has a header for it, and dbt Cloud sends it bare as the authorization.
fn signature(headers: &HeaderMap) -> Option<&str> {
    let is_digest = |text: &&str| text.len() == 64 && text.bytes().all(|byte| byte.is_ascii_hexdigit());
    text_of(headers, FIVETRAN_SIGNATURE).or(text_of(headers, header::AUTHORIZATION).filter(is_digest))
}

/// gzip and zstd show in the body itself.
fn is_deflated(headers: &HeaderMap) -> Result<bool, Refusal> {
    match &*text_of(headers, header::CONTENT_ENCODING).unwrap_or_default().to_ascii_lowercase() {
        "br" | "snappy" | "lz4" | "compress" => {
            Err(Refusal::new(StatusCode::UNSUPPORTED_MEDIA_TYPE, "a body can be compressed with gzip, deflate or zstd"))
        }
        encoding => Ok(matches!(encoding, "deflate" | "zlib")),
    }
}

fn parse(
    body: Bytes,
    limit: u64,
    read: impl FnOnce(Bytes) -> Result<ByteStream>,
    rules: Arc<Rules>,
) -> Result<Vec<EventBatch>, Refusal> {
    // Its size says nothing of what it expands to.
    if body.starts_with(b"PAR1") {
        return Err(Refusal::new(
            StatusCode::UNSUPPORTED_MEDIA_TYPE,
            "Parquet is taken by `runlog append`, not over HTTP",
        ));
    }
    let content = Content::Bytes(read(body).map_err(nothing_written)?);
    Ok(ingest::read_whole("body", content, rules, limit.saturating_mul(MAX_EXPANSION) as usize)
        .map_err(nothing_written)?)
}

fn options(caller: &Caller, parameters: Parameters) -> Result<AppendOptions, Refusal> {
    let destinations = match parameters.destination {
        Some(named) if caller.is_for(&named) => vec![named],
        Some(_) => return Err(Refusal::other_destination()),
        None => caller.destinations.clone(),
    };
    let options =
        AppendOptions::default().destinations(destinations).environment(parameters.environment.unwrap_or_default());
    let options = options.on_error(match parameters.on_error.as_deref() {
        None if parameters.may_succeed_in_part => OnError::Quarantine,
        None | Some("fail") => OnError::Fail,
        Some("quarantine") => OnError::Quarantine,
        Some(_) => return Err(Error::input("on_error must be fail or quarantine").into()),
    });
    let Some(name) = parameters.source.filter(|name| name != "auto") else { return Ok(options) };
    let source = Source::ALL
        .iter()
        .find(|source| source.as_str() == name)
        .ok_or_else(|| Error::input(format!("{name:?} is not a source")))?;
    Ok(options.source(*source))
}

fn expanded(body: Bytes, is_deflated: bool, limit: u64) -> Result<Bytes> {
    let source: ByteStream = if is_deflated {
        Box::new(flate2::read::ZlibDecoder::new(Cursor::new(body)))
    } else if ingest::is_compressed(&body) {
        ingest::decompressed(Box::new(Cursor::new(body)))?
    } else {
        return Ok(body);
    };
    let mut bytes = Vec::new();
    source.take(limit + 1).read_to_end(&mut bytes).map_err(ingest::unreadable)?;
    // What is compressed twice would expand again, past this limit.
    if bytes.len() as u64 > limit || ingest::is_compressed(&bytes) { Err(too_large(limit)) } else { Ok(bytes.into()) }
}
