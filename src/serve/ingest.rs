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
use futures::TryStreamExt;
use opentelemetry_proto::tonic::collector::logs::v1::ExportLogsServiceRequest;
use prost::Message;
use tokio::sync::OwnedSemaphorePermit;

use super::Shared;
use super::access::Caller;
use super::refusal::{Refusal, permitted, text_of};
use crate::append::{self, AppendOptions, Appended, Input, Request, nothing_written, read_whole};
use crate::error::{Error, ErrorKind, Result};
use crate::ingest::{OnError, Source};
use crate::settings::Permission;
use crate::task::blocking;
use crate::text::hex;

const FIVETRAN_SIGNATURE: &str = "x-fivetran-signature-256";
const PROTOBUF: &str = "application/x-protobuf";
/// A client that stops sending must not hold its share of memory for good.
const BODY_TIMEOUT: Duration = Duration::from_secs(120);
/// A parsed request takes at least this much memory, however small its body.
const LEAST_BYTES: usize = 16 << 10;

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
        shared.take(parameters, &headers, body, protobuf_as_json).await?;
        return Ok([(header::CONTENT_TYPE, PROTOBUF)].into_response());
    }
    shared.take(parameters, &headers, body, Ok).await?;
    Ok(Json(serde_json::json!({})).into_response())
}

fn protobuf_as_json(body: Bytes) -> Result<Bytes> {
    let request = ExportLogsServiceRequest::decode(body)
        .map_err(|error| Error::input(format!("the body is not an OTLP logs request: {error}")))?;
    serde_json::to_vec(&request).map(Bytes::from).map_err(|error| Error::input(error.to_string()))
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
        let slow = || Refusal::new(StatusCode::REQUEST_TIMEOUT, "the body took too long to arrive");
        let (body, mut memory) =
            self.log.clock().timeout(BODY_TIMEOUT, self.receive(headers, body)).await.ok_or_else(slow)??;
        let caller = permitted(bearer.or_else(|| self.access.by_signature(signature?, &body)), Permission::Append)?;

        // Fivetran repeats a webhook that it has no answer to, and its events have no ids.
        let of_body = || signature.map(|_| hex(&<sha2::Sha256 as sha2::Digest>::digest(&body)));
        let batch_id = text_of(headers, "idempotency-key").map(str::to_owned).or_else(of_body);
        let mut options = options(&caller, parameters)?;
        if let Some(id) = &batch_id {
            options = options.batch_id(id);
        }
        let rules = self.log.appender().rules(&options)?;

        let parsing = self.parsers.acquire().await;
        let (limit, received) = (self.log.settings().serve.max_body.as_u64(), body.len());
        let body = blocking(move || as_json(expanded(body, limit)?)).await.map_err(nothing_written)?;
        memory.merge(self.reserve(body.len().min(limit as usize).saturating_sub(received))?);
        // Its size says nothing of what it expands to.
        if body.starts_with(b"PAR1") {
            return Err(Refusal::new(
                StatusCode::UNSUPPORTED_MEDIA_TYPE,
                "Parquet is taken by `runlog append`, not over HTTP",
            ));
        }
        let batches = read_whole(Input::bytes(body).named("body"), rules.clone()).await.map_err(nothing_written)?;
        drop(parsing);
        if batches.iter().all(|batch| batch.rows() == 0) {
            return Ok(Appended::default());
        }
        let batch_id = batch_id.map(|id| append::batch_id(&id, &rules.destinations));
        let appended = self.committer.append(Request { batches, batch_id }, memory).await?;
        // The version counts everyone's commits.
        Ok(if caller.may(Permission::Admin) {
            appended
        } else {
            Appended { version: None, warnings: Vec::new(), ..appended }
        })
    }

    async fn receive(&self, headers: &HeaderMap, body: Body) -> Result<(Bytes, OwnedSemaphorePermit), Refusal> {
        let limit = self.log.settings().serve.max_body.as_u64();
        let declared = text_of(headers, header::CONTENT_LENGTH).and_then(|length| length.parse().ok()).unwrap_or(0);
        if declared > limit {
            return Err(too_large(limit).into());
        }
        let (mut bytes, mut frames, mut memory) =
            (Vec::new(), body.into_data_stream(), self.reserve(LEAST_BYTES.min(limit as usize)));
        let mut length = 0;
        bytes.reserve(declared.min(1 << 20) as usize);
        while let Some(frame) =
            frames.try_next().await.map_err(|error| Error::input(format!("the body is broken: {error}")))?
        {
            length += frame.len();
            if length as u64 > limit {
                return Err(too_large(limit).into());
            }
            // Memory is taken as bytes arrive, so a claimed length reserves nothing. When there is
            // none the rest is still read and dropped, so that the client gets to see the 429.
            memory = memory.and_then(|mut held| {
                held.merge(self.reserve(length.saturating_sub(held.num_permits()))?);
                Ok(held)
            });
            match memory {
                Ok(_) => bytes.extend_from_slice(&frame),
                Err(_) => bytes = Vec::new(),
            }
        }
        Ok((bytes.into(), memory?))
    }

    fn reserve(&self, bytes: usize) -> Result<OwnedSemaphorePermit, Refusal> {
        let permit = self.body_bytes.clone().try_acquire_many_owned(bytes as u32);
        permit.map_err(|_| {
            Refusal::new(StatusCode::TOO_MANY_REQUESTS, "the server is holding all that it can; nothing was written")
        })
    }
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
    if !crate::ingest::is_compressed(&body) {
        return Ok(body);
    }
    let mut bytes = Vec::new();
    crate::ingest::decompressed(Box::new(Cursor::new(body)))?
        .take(limit + 1)
        .read_to_end(&mut bytes)
        .map_err(crate::ingest::unreadable)?;
    // What is compressed twice would expand again, past this limit.
    if bytes.len() as u64 > limit || crate::ingest::is_compressed(&bytes) {
        Err(too_large(limit))
    } else {
        Ok(bytes.into())
    }
}

fn too_large(limit: u64) -> Error {
    Error::new(ErrorKind::TooLarge, format!("the body is larger than {}", bytesize::ByteSize(limit)))
}
