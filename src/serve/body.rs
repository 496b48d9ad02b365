//! Receiving a request's body within its sender's share of memory, and within a time.

use std::collections::HashSet;
use std::time::Duration;

use arrow::array::AsArray;
use arrow::datatypes::TimestampMicrosecondType;
use axum::body::Body;
use axum::http::{HeaderMap, StatusCode, header};
use bytes::Bytes;
use futures::TryStreamExt;
use runlog_core::clock::Clock;
use runlog_core::error::{Error, ErrorKind};
use runlog_core::ingest::EventBatch;
use runlog_core::time::MICROS_PER_DAY;
use tokio::sync::OwnedSemaphorePermit;

use super::refusal::{Refusal, text_of};
use super::shares::{Held, Share};

/// A client that stops sending must not hold its share for good.
pub(super) const TIMEOUT: Duration = Duration::from_secs(120);
/// A parsed request takes at least this much memory, however small its body.
const LEAST_BYTES: usize = 16 << 10;
/// Each day is a file, and every other request waits for the commit that writes them. This is over ten years.
const MAX_DAYS: usize = 4000;

#[derive(Debug, Clone, Copy)]
pub(super) struct Limits {
    pub bytes: u64,
    pub time: Duration,
}

pub(super) struct Received {
    pub body: Bytes,
    pub memory: Held,
    /// Counts the request among its sender's until this is dropped.
    pub request: OwnedSemaphorePermit,
}

pub(super) async fn receive(
    headers: &HeaderMap,
    body: Body,
    share: &Share,
    limits: Limits,
    clock: &Clock,
) -> Result<Received, Refusal> {
    let declared = text_of(headers, header::CONTENT_LENGTH).and_then(|length| length.parse().ok()).unwrap_or(0);
    if declared > limits.bytes {
        return Err(too_large(limits.bytes).into());
    }
    let request = share.requests.clone().try_acquire_owned().map_err(|_| overloaded())?;
    let slow = || Refusal::new(StatusCode::REQUEST_TIMEOUT, "the body took too long to arrive");
    let (body, memory) = clock.timeout(limits.time, read(body, share, limits.bytes)).await.ok_or_else(slow)??;
    Ok(Received { body, memory, request })
}

/// Memory is taken as bytes arrive, so a claimed length reserves nothing.
async fn read(body: Body, share: &Share, limit: u64) -> Result<(Bytes, Held), Refusal> {
    let (mut frames, mut length) = (body.into_data_stream(), 0);
    let mut memory = Held::default();
    let mut kept = memory.grow_to(share, LEAST_BYTES).then_some((Vec::new(), memory));
    while let Some(frame) =
        frames.try_next().await.map_err(|error| Error::input(format!("the body is broken: {error}")))?
    {
        length += frame.len();
        if length as u64 > limit {
            return Err(too_large(limit).into());
        }
        // When there is no room the rest is still read and dropped, so that the client gets to see the 429.
        if let Some((bytes, memory)) = &mut kept
            && memory.grow_to(share, length)
        {
            bytes.extend_from_slice(&frame);
        } else {
            kept = None;
        }
    }
    let (bytes, memory) = kept.ok_or_else(overloaded)?;
    Ok((bytes.into(), memory))
}

pub(super) fn require_few_days(batches: &[EventBatch]) -> Result<(), Error> {
    let times = batches.iter().map(|batch| batch.events["occurred_at"].as_primitive::<TimestampMicrosecondType>());
    let days = times.flat_map(|times| times.values().iter()).map(|time| time.div_euclid(MICROS_PER_DAY));
    if itertools::Itertools::dedup(days).collect::<HashSet<_>>().len() <= MAX_DAYS {
        return Ok(());
    }
    Err(Error::new(ErrorKind::TooLarge, format!("the events fall on more than {MAX_DAYS} different days"))
        .with_hint("send fewer at a time; nothing was written"))
}

pub(super) fn overloaded() -> Refusal {
    Refusal::new(
        StatusCode::TOO_MANY_REQUESTS,
        "the server is holding all that it can for this caller; nothing was written",
    )
}

pub(super) fn too_large(limit: u64) -> Error {
    Error::new(ErrorKind::TooLarge, format!("the body is larger than {}", bytesize::ByteSize(limit)))
}
