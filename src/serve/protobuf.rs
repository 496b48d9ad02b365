//! An OTLP request in protobuf, as the JSON that ingest reads.

use bytes::{BufMut, Bytes};
use opentelemetry_proto::tonic::collector::logs::v1::ExportLogsServiceRequest;
use prost::Message;
use prost::encoding::{DecodeContext, WireType, decode_key, decode_varint, skip_field};

use crate::error::{Error, ErrorKind, Result};
use crate::ingest::{MAX_RECORD, too_large};

/// Two bytes on the wire can be two hundred in memory, so messages are counted before they are decoded.
const MAX_PARTS: usize = 1_000_000;
/// The decoder goes no deeper.
const MAX_DEPTH: usize = 100;

pub(super) fn as_json(body: Bytes) -> Result<Bytes> {
    if count_parts(&body, 0) > MAX_PARTS {
        return Err(Error::new(
            ErrorKind::TooLarge,
            format!("the request has more than {MAX_PARTS} messages and strings"),
        )
        .with_hint("send fewer records at a time"));
    }
    let request = ExportLogsServiceRequest::decode(body)
        .map_err(|error| Error::input(format!("the body is not an OTLP logs request: {error}")))?;
    let mut json = Vec::new().limit(MAX_RECORD).writer();
    serde_json::to_writer(&mut json, &request)
        .map_err(|error| if error.is_io() { too_large() } else { Error::input(error.to_string()) })?;
    Ok(json.into_inner().into_inner().into())
}

/// Counts nested messages and strings. Without the schema a string may pass for a message, which only raises the count.
fn count_parts(mut message: &[u8], depth: usize) -> usize {
    let mut count = 0;
    while let Ok((tag, kind)) = decode_key(&mut message) {
        if kind != WireType::LengthDelimited {
            match skip_field(kind, tag, &mut message, DecodeContext::default()) {
                Ok(()) => continue,
                Err(_) => break,
            }
        }
        let length = decode_varint(&mut message).map_or(usize::MAX, |length| length as usize);
        let Some((part, rest)) = message.split_at_checked(length) else { break };
        count += 1 + if depth < MAX_DEPTH { count_parts(part, depth + 1) } else { 0 };
        message = rest;
    }
    count
}
