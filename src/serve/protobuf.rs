//! An OTLP request in protobuf. It is decoded a few log records at a time, and those are read as their JSON form is,
//! so a record gets the same event and the same id in either.

use bytes::{Buf, Bytes};
use opentelemetry_proto::tonic::common::v1::{AnyValue, KeyValue, any_value::Value};
use opentelemetry_proto::tonic::logs::v1::{LogRecord, ResourceLogs, ScopeLogs};
use prost::Message;
use prost::encoding::{DecodeContext, WireType, decode_key, decode_varint, skip_field};
use runlog_core::error::{Error, ErrorKind, Result};
use runlog_core::ingest::{self, ByteStream, MAX_RECORD};

/// Two bytes on the wire can be two hundred in memory, so messages are counted before they are decoded.
const MAX_PARTS: usize = 1_000_000;
/// The decoder goes no deeper.
const MAX_DEPTH: usize = 100;
const PIECE_BYTES: usize = 64 << 10;

/// The fields that hold the next level down. Early versions had scopes in field 1000.
const RESOURCES: &[u32] = &[1];
const SCOPES: &[u32] = &[2, 1000];
const RECORDS: &[u32] = &[2];

/// Some log records and what they share, all still encoded.
struct Piece {
    resource: Bytes,
    scope: Bytes,
    records: Vec<Bytes>,
}

pub(super) fn as_json_lines(body: Bytes) -> Result<ByteStream> {
    let (mut pieces, mut allowance) = (Vec::new(), MAX_PARTS);
    for resource in Level::of(body, RESOURCES, &mut allowance)?.children {
        let resource = Level::of(resource, SCOPES, &mut allowance)?;
        for scope in resource.children {
            let scope = Level::of(scope, RECORDS, &mut allowance)?;
            let mut records = scope.children.into_iter().peekable();
            while records.peek().is_some() {
                let mut piece =
                    Piece { resource: resource.rest.clone(), scope: scope.rest.clone(), records: Vec::new() };
                let mut bytes = 0;
                while let Some(record) = records.next_if(|_| bytes < PIECE_BYTES) {
                    bytes += piece.records.push_mut(record).len() + 16;
                }
                pieces.push(piece);
            }
        }
    }
    Ok(ingest::joined(pieces.into_iter().map(|piece| piece.json().map_err(std::io::Error::other))))
}

/// A message, taken apart into the messages of the next level and its other fields.
struct Level {
    children: Vec<Bytes>,
    rest: Bytes,
}

impl Level {
    fn of(mut message: Bytes, tags: &[u32], allowance: &mut usize) -> Result<Self> {
        let (mut children, mut rest) = (Vec::new(), Vec::new());
        while message.has_remaining() {
            let start = message.clone();
            let (tag, kind) = decode_key(&mut message).map_err(not_otlp)?;
            let mut value = message.clone();
            skip_field(kind, tag, &mut message, DecodeContext::default()).map_err(not_otlp)?;
            if !tags.contains(&tag) {
                rest.extend_from_slice(&start[..start.len() - message.len()]);
            } else if kind == WireType::LengthDelimited {
                *allowance = allowance.checked_sub(1).ok_or_else(too_many)?;
                let length = decode_varint(&mut value).map_err(not_otlp)?;
                children.push(value.slice(..length as usize));
            } else {
                return Err(not_otlp(format!("field {tag} is not a message")));
            }
        }
        Ok(Self { children, rest: rest.into() })
    }
}

impl Piece {
    fn json(self) -> Result<Vec<u8>> {
        let (mut resource, mut scope): (ResourceLogs, ScopeLogs) = (decode(self.resource)?, decode(self.scope)?);
        resource.resource.iter_mut().for_each(|resource| spell_numbers_in(&mut resource.attributes));
        scope.scope.iter_mut().for_each(|scope| spell_numbers_in(&mut scope.attributes));
        for record in self.records {
            let record: &mut LogRecord = scope.log_records.push_mut(decode(record)?);
            record.body.iter_mut().for_each(spell_numbers);
            spell_numbers_in(&mut record.attributes);
        }
        resource.scope_logs.push(scope);
        let resource = serde_json::to_vec(&resource).map_err(not_otlp)?;
        Ok([b"{\"resourceLogs\":[", &resource[..], b"]}\n"].concat())
    }
}

fn decode<T: Message + Default>(message: Bytes) -> Result<T> {
    if message.len() > MAX_RECORD {
        return Err(ingest::too_large());
    }
    if count_parts(&message, 0) > MAX_PARTS {
        return Err(too_many());
    }
    T::decode(message).map_err(not_otlp)
}

/// NaN and the infinities become words, as OTLP's JSON form has them. They would otherwise become null.
fn spell_numbers(any: &mut AnyValue) {
    match &mut any.value {
        Some(Value::DoubleValue(number)) => {
            if let Some(word) = ingest::non_finite_name(*number) {
                any.value = Some(Value::StringValue(word.to_owned()));
            }
        }
        Some(Value::ArrayValue(array)) => array.values.iter_mut().for_each(spell_numbers),
        Some(Value::KvlistValue(list)) => spell_numbers_in(&mut list.values),
        _ => {}
    }
}

fn spell_numbers_in(pairs: &mut [KeyValue]) {
    pairs.iter_mut().filter_map(|pair| pair.value.as_mut()).for_each(spell_numbers);
}

fn not_otlp(cause: impl std::fmt::Display) -> Error {
    Error::input(format!("the body is not an OTLP logs request: {cause}"))
}

fn too_many() -> Error {
    Error::new(ErrorKind::TooLarge, format!("the request has more than {MAX_PARTS} records, or values in one"))
        .with_hint("send fewer at a time")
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
