//! Parses a chunk into a batch, and does the little that depends on the chunks before it.

use std::sync::Arc;

use arrow::array::{AsArray, RecordBatch, StringArray};
use base64::Engine;
use hashbrown::HashMap;

use super::container::{Chunk, Failure, too_large};
use super::plan::Plan;
use super::record::Record;
use super::sources::{self, Source};
use super::{OnError, Rules, mapping};
use crate::error::{Error, ErrorKind, Result};
use crate::event::schema::EVENT_ID;
use crate::event::{BatchBuilder, Row};
use crate::json::{Object, Scanner, Shapes};

#[derive(Debug)]
struct BadRecord {
    line: u64,
    error: Error,
    original: Vec<u8>,
}

/// What came of one chunk.
#[derive(Debug)]
pub(crate) struct Parsed {
    batch: RecordBatch,
    /// The rows whose ids must be numbered if they repeat.
    twins: Vec<usize>,
    bad: Vec<BadRecord>,
    /// How far the next chunk's line numbers are offset.
    lines: u64,
    matched: Vec<bool>,
}

pub(crate) struct Parser {
    rules: Arc<Rules>,
    shapes: Shapes<Plan>,
    builder: BatchBuilder,
    twins: Vec<usize>,
    matched: Vec<bool>,
}

/// Buffers that borrow from a chunk and serve all its records.
#[derive(Default)]
struct Scratch<'a> {
    record: Record<'a>,
    rows: Vec<Row<'a>>,
}

impl Parser {
    pub(crate) fn new(rules: Arc<Rules>) -> Self {
        Self {
            matched: vec![false; rules.mappings.len()],
            rules,
            shapes: Shapes::default(),
            builder: BatchBuilder::default(),
            twins: Vec::new(),
        }
    }

    pub(crate) fn parse(&mut self, chunk: &Chunk) -> Parsed {
        let quarantine = self.rules.on_error == OnError::Quarantine;
        let (mut scratch, mut bad) = (Scratch::default(), Vec::new());
        let lines = chunk.records(|line, original, json| {
            let Err(error) = json.and_then(|json| self.record(json, &mut scratch)) else { return Ok(()) };
            bad.push(BadRecord { line, error, original: original.to_vec() });
            if quarantine { Ok(()) } else { Err(()) }
        });
        Parsed {
            batch: self.builder.finish(),
            twins: std::mem::take(&mut self.twins),
            bad,
            lines: lines.unwrap_or(0),
            matched: self.matched.clone(),
        }
    }

    /// Adds all of a record's events, or none.
    #[inline]
    fn record<'a>(&mut self, json: &'a str, Scratch { record, rows }: &mut Scratch<'a>) -> Result<()> {
        rows.clear();
        let is_known = match self.shapes.recognise(json) {
            Some((plan, cuts)) if plan.add_directly(json, cuts, &self.rules, &mut self.builder) => return Ok(()),
            Some((plan, cuts)) if self.rules.mappings.is_empty() => {
                plan.read(json, cuts, record);
                sources::read(plan.source, record, self.rules.date_order, rows)?;
                return self.add(rows);
            }
            known => known.is_some(),
        };
        // A few records are not worth learning from.
        if !is_known && self.builder.len() >= 8 {
            self.shapes.learn(json, |sample| Plan::new(json, sample, &self.rules));
        }

        // Files joined with `cat` bring their byte-order marks, and can put two objects on a line.
        let mut scanner = Scanner::new(json.strip_prefix('\u{feff}').unwrap_or(json));
        let mut mapped = Vec::new();
        while scanner.peek().is_some() {
            record.read(&mut scanner)?;
            if self.rules.mappings.is_empty() {
                sources::read(self.rules.source, record, self.rules.date_order, rows)?;
            } else {
                mapped.push(mapping::apply(&self.rules.mappings, record, &mut self.matched)?);
            }
        }
        if mapped.is_empty() {
            return self.add(rows);
        }
        let mut scratch = Scratch::default();
        for json in &mapped {
            scratch.record.read(&mut Scanner::new(json))?;
            sources::read(Some(Source::Runlog), &scratch.record, self.rules.date_order, &mut scratch.rows)?;
        }
        self.add(&mut scratch.rows)
    }

    #[inline]
    fn add(&mut self, rows: &mut [Row<'_>]) -> Result<()> {
        for row in rows.iter_mut() {
            if let (Some(default), None) =
                (self.rules.destination_for(row.destination_id.as_deref())?, &row.destination_id)
            {
                row.destination_id = Some(default.to_owned().into());
            }
            if let Some(contract) = self.rules.contracts.get(&*row.event_type) {
                contract.enforce(row)?;
            }
        }
        for row in rows {
            if row.may_have_twins {
                self.twins.push(self.builder.len());
            }
            self.builder.push(row);
        }
        Ok(())
    }
}

/// Events in the order of the input.
#[derive(Debug)]
pub(crate) struct Piece {
    pub events: RecordBatch,
    /// A `contract.violation` for each bad record.
    pub violations: Option<RecordBatch>,
}

impl Piece {
    pub(crate) fn rows(&self) -> usize {
        self.events.num_rows() + self.violations.as_ref().map_or(0, RecordBatch::num_rows)
    }
}

/// Takes one input's parsed chunks in order.
pub(crate) struct Sequencer {
    name: String,
    rules: Arc<Rules>,
    lines: u64,
    /// How often each content id has been seen.
    seen: HashMap<[u32; 2], u32>,
    matched: Vec<bool>,
}

impl Sequencer {
    /// `lines` is how many lines come before the first chunk.
    pub(crate) fn new(name: String, rules: Arc<Rules>, lines: u64) -> Self {
        Self { name, matched: vec![false; rules.mappings.len()], rules, lines, seen: HashMap::new() }
    }

    pub(crate) fn lines(&self) -> u64 {
        self.lines
    }

    /// For each mapping, whether any record so far had a value for it.
    pub(crate) fn matched(&self) -> &[bool] {
        &self.matched
    }

    pub(crate) fn locate(&self, (line, error): Failure) -> Error {
        error.at(format_args!("{}:{}", self.name, line.unwrap_or(self.lines + 1)))
    }

    pub(crate) fn accept(&mut self, parsed: Parsed) -> Result<Piece> {
        let mut violations = None;
        for bad in parsed.bad {
            let line = self.lines + bad.line;
            if self.rules.on_error == OnError::Fail || bad.error.kind() == ErrorKind::TooLarge {
                return Err(self.locate((Some(line), bad.error)));
            }
            self.violation(violations.get_or_insert_default(), line, &bad.error, &bad.original);
        }
        self.lines += parsed.lines;
        self.matched.iter_mut().zip(parsed.matched).for_each(|(matched, now)| *matched |= now);
        let events = self.number_twins(parsed.batch, &parsed.twins)?;
        Ok(Piece { events, violations: violations.as_mut().map(BatchBuilder::finish) })
    }

    /// Passes over a line that is too long to keep, recording its start.
    pub(crate) fn skip_oversized(&mut self, start: &[u8]) -> Result<Piece> {
        if self.rules.on_error == OnError::Fail {
            return Err(self.locate((None, too_large())));
        }
        self.lines += 1;
        let mut builder = BatchBuilder::default();
        let events = builder.finish();
        self.violation(&mut builder, self.lines, &too_large(), start);
        Ok(Piece { events, violations: Some(builder.finish()) })
    }

    fn violation(&self, builder: &mut BatchBuilder, line: u64, error: &Error, original: &[u8]) {
        let mut attributes = Object::default();
        attributes.push_text("file", &self.name);
        attributes.push("line", &line.to_string());
        attributes.push_text("cause", error.message());
        match str::from_utf8(original) {
            Ok(text) => attributes.push_text("original", text),
            Err(_) => attributes.push_text("original_base64", &base64::prelude::BASE64_STANDARD.encode(original)),
        }
        builder.push(&Row {
            occurred_at: chrono::Utc::now().timestamp_micros(),
            event_type: "contract.violation".into(),
            resource_type: Some("contract".into()),
            resource_id: Some(self.name.as_str().into()),
            error_message: Some(error.message().into()),
            attributes: attributes.finish(),
            destination_id: self.rules.destinations.first().map(Into::into),
            triggered_by: Some("system".into()),
            source: Some("runlog".into()),
            ..Row::default()
        });
    }

    /// The second of two identical records gets the id `ID-2`: it is kept, and an overlapping export gives it that id again.
    fn number_twins(&mut self, batch: RecordBatch, candidates: &[usize]) -> Result<RecordBatch> {
        let ids = batch.column(EVENT_ID).as_string::<i32>();
        let mut renamed = HashMap::new();
        for &row in candidates {
            let hash = twox_hash::XxHash64::oneshot(0, ids.value(row).as_bytes());
            let count = self.seen.entry([hash as u32, (hash >> 32) as u32]).or_default();
            *count += 1;
            if *count > 1 {
                renamed.insert(row, format!("{}-{count}", ids.value(row)));
            }
        }
        if renamed.is_empty() {
            return Ok(batch);
        }
        let ids: StringArray =
            ids.iter().enumerate().map(|(row, id)| renamed.get(&row).map(String::as_str).or(id)).collect();
        let mut columns = batch.columns().to_vec();
        columns[EVENT_ID] = Arc::new(ids);
        Ok(RecordBatch::try_new(batch.schema(), columns)?)
    }
}

#[cfg(test)]
mod tests;
