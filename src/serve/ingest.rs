//! The routes that take events. Each answers only after its commit.

use std::io::{Cursor, Read};
use std::sync::Arc;
use std::time::Duration;

use axum::Json;
use axum::body::Body;
use axum::extract::{Query, State};
use axum::http::{HeaderMap, StatusCode, header};
use axum::response::{IntoResponse, Response};
use bytes::Bytes;

use super::access::Caller;
use super::body::{self, Limits, Received, overloaded, too_large};
use super::refusal::{Refusal, permitted, text_of};
use super::shares::Held;
use super::{Shared, protobuf};
use crate::append::{self, AppendOptions, Appended, Request, nothing_written};
use crate::error::{Error, Result};
use crate::ingest::{self, Content, EventBatch, OnError, Rules, Source};
use crate::settings::Permission;
use crate::task::blocking;
use crate::text::hex;

const FIVETRAN_SIGNATURE: &str = "x-fivetran-signature-256";
const PROTOBUF: &str = "application/x-protobuf";
/// For a body whose signature has yet to be checked. Fivetran's are a few hundred bytes.
const UNVERIFIED: Limits = Limits { bytes: 1 << 20, time: Duration::from_secs(10) };
/// A request's events may take this many times `max_body`.
const MAX_EXPANSION: u64 = 4;

#[derive(Default, serde::Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct Parameters {
    destination: Option<String>,
    source: Option<String>,
    on_error: Option<String>,
}

pub(super) async fn events(
    State(shared): State<Arc<Shared>>,
    Query(parameters): Query<Parameters>,
    headers: HeaderMap,
    body: Body,
) -> Result<Json<Appended>, Refusal> {
    shared.take(parameters, &headers, body, Ok).await.map(Json)
}

pub(super) async fn lineage(
    State(shared): State<Arc<Shared>>,
    Query(parameters): Query<Parameters>,
    headers: HeaderMap,
    body: Body,
) -> Result<Json<Appended>, Refusal> {
    let parameters = Parameters { source: Some(Source::OpenLineage.as_str().to_owned()), ..parameters };
    shared.take(parameters, &headers, body, Ok).await.map(Json)
}

pub(super) async fn otlp(
    State(shared): State<Arc<Shared>>,
    Query(parameters): Query<Parameters>,
    headers: HeaderMap,
    body: Body,
) -> Result<Response, Refusal> {
    let parameters = Parameters { source: Some(Source::Otlp.as_str().to_owned()), ..parameters };
    // The protocol's reply to full success is an empty message, in the request's encoding.
    if text_of(&headers, header::CONTENT_TYPE).is_some_and(|kind| kind.starts_with(PROTOBUF)) {
        shared.take(parameters, &headers, body, protobuf::as_json).await?;
        return Ok([(header::CONTENT_TYPE, PROTOBUF)].into_response());
    }
    shared.take(parameters, &headers, body, Ok).await?;
    Ok(Json(serde_json::json!({})).into_response())
}

impl Shared {
    async fn take(
        &self,
        parameters: Parameters,
        headers: &HeaderMap,
        body: Body,
        as_json: fn(Bytes) -> Result<Bytes>,
    ) -> Result<Appended, Refusal> {
        // A signature can be checked only once the body is here. Anyone else is turned away before sending it.
        let signature = text_of(headers, FIVETRAN_SIGNATURE);
        let bearer = match self.caller(headers, Permission::Append) {
            Err(_) if signature.is_some() => None,
            bearer => Some(bearer?),
        };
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

        // Fivetran repeats a webhook that it has no answer to, and its events have no ids.
        let of_body = || signature.map(|_| hex(&<sha2::Sha256 as sha2::Digest>::digest(&body)));
        let batch_id = text_of(headers, "idempotency-key").map(str::to_owned).or_else(of_body);
        let mut options = options(&caller, parameters)?;
        if let Some(id) = &batch_id {
            options = options.batch_id(id);
        }
        let rules = self.log.appender().rules(&options)?;

        let turn = caller.share.parsers.clone().take().await;
        let (sender, applied) = (caller.clone(), rules.clone());
        // The parsing goes on if the client leaves, and so must keep its turn and its memory.
        let (batches, memory) = blocking(move || {
            let _turn = turn;
            let batches = parse(body, limit, as_json, applied)?;
            if !memory.grow_to(&sender.share, batches.iter().map(EventBatch::bytes).sum()) {
                return Err(overloaded());
            }
            Ok((batches, memory))
        })
        .await?;
        if batches.iter().all(|batch| batch.rows() == 0) {
            return Ok(Appended::default());
        }
        let batch_id = batch_id.map(|id| append::batch_id(&id, &rules.destinations));
        let appended = self.committer.append(Request { batches, batch_id }, memory).await?;
        drop(request);
        // The version counts everyone's commits.
        Ok(if caller.may(Permission::Admin) {
            appended
        } else {
            Appended { version: None, warnings: Vec::new(), ..appended }
        })
    }
}

fn parse(
    body: Bytes,
    limit: u64,
    as_json: fn(Bytes) -> Result<Bytes>,
    rules: Arc<Rules>,
) -> Result<Vec<EventBatch>, Refusal> {
    let body = expanded(body, limit).and_then(as_json).map_err(nothing_written)?;
    // Its size says nothing of what it expands to.
    if body.starts_with(b"PAR1") {
        return Err(Refusal::new(
            StatusCode::UNSUPPORTED_MEDIA_TYPE,
            "Parquet is taken by `runlog append`, not over HTTP",
        ));
    }
    let content = Content::Bytes(Box::new(Cursor::new(body)));
    Ok(ingest::read_whole("body", content, rules, limit.saturating_mul(MAX_EXPANSION) as usize)
        .map_err(nothing_written)?)
}

fn options(caller: &Caller, parameters: Parameters) -> Result<AppendOptions, Refusal> {
    let destinations = match parameters.destination {
        Some(named) if caller.may(Permission::Admin) || caller.destinations.contains(&named) => vec![named],
        Some(_) => return Err(Refusal::new(StatusCode::FORBIDDEN, "this token is not for that destination")),
        None => caller.destinations.clone(),
    };
    let options = AppendOptions::default().destinations(destinations).on_error(match parameters.on_error.as_deref() {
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

fn expanded(body: Bytes, limit: u64) -> Result<Bytes> {
    if !ingest::is_compressed(&body) {
        return Ok(body);
    }
    let mut bytes = Vec::new();
    ingest::decompressed(Box::new(Cursor::new(body)))?
        .take(limit + 1)
        .read_to_end(&mut bytes)
        .map_err(ingest::unreadable)?;
    // What is compressed twice would expand again, past this limit.
    if bytes.len() as u64 > limit || ingest::is_compressed(&bytes) { Err(too_large(limit)) } else { Ok(bytes.into()) }
}
