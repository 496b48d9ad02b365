//! Parses a chunk into a batch. Chunks can be parsed in any order, and on any thread.

use std::sync::Arc;

use arrow::array::RecordBatch;

use super::container::Chunk;
use super::plan::Plan;
use super::record::{Record, with_event};
use super::sources::{self, Source};
use super::{OnError, Rules, mapping};
use crate::error::{Error, Result};
use crate::event::{BatchBuilder, Event, Row};
use crate::json::{Scanner, Shapes};

#[derive(Debug)]
pub(super) struct BadRecord {
    pub line: u64,
    pub error: Error,
    pub original: Vec<u8>,
}

/// What came of one chunk.
#[derive(Debug)]
pub(crate) struct Parsed {
    pub(super) batch: RecordBatch,
    /// The rows whose ids must be numbered if they repeat.
    pub(super) may_repeat: Vec<usize>,
    pub(super) bad: Vec<BadRecord>,
    /// How far the next chunk's line numbers are offset.
    pub(super) lines: u64,
    /// For each mapping, whether any record had a value for it.
    pub(super) matched: Vec<bool>,
}

pub(crate) struct Parser {
    rules: Arc<Rules>,
    shapes: Shapes<Plan>,
    builder: BatchBuilder,
    may_repeat: Vec<usize>,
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
            may_repeat: Vec::new(),
        }
    }

    pub(crate) fn parse(&mut self, chunk: &Chunk) -> Parsed {
        let quarantines = self.rules.on_error == OnError::Quarantine;
        let mut bad = Vec::new();
        // An error from this stops the reading.
        let mut refuse = |line, error, original: Vec<u8>| {
            bad.push(BadRecord { line, error, original });
            if quarantines { Ok(()) } else { Err(()) }
        };
        let lines = match chunk {
            Chunk::Text(text) => {
                let mut scratch = Scratch::default();
                text.records(|line, original, json| match json.and_then(|json| self.json(json, &mut scratch)) {
                    Ok(()) => Ok(()),
                    Err(error) => refuse(line, error, original.to_vec()),
                })
            }
            Chunk::Columns(_) | Chunk::Events(_) => {
                chunk.typed_records(|line, record| match record.check_limits().and_then(|()| self.record(record)) {
                    Ok(()) => Ok(()),
                    Err(error) => refuse(line, error, record.to_json().into_bytes()),
                })
            }
        };
        Parsed {
            batch: self.builder.finish(),
            may_repeat: std::mem::take(&mut self.may_repeat),
            bad,
            lines: lines.unwrap_or(0),
            matched: self.matched.clone(),
        }
    }

    /// Adds all the events of a row or a typed event, or none.
    fn record(&mut self, record: &Record<'_>) -> Result<()> {
        if !self.rules.mappings.is_empty() {
            let mapped = mapping::apply(&self.rules.mappings, record, &mut self.matched)?;
            return self.add_mapped(&[mapped]);
        }
        let mut rows = Vec::new();
        sources::read(self.rules.source, record, self.rules.date_order, &mut rows)?;
        self.add(&mut rows)
    }

    /// Adds all the events of a record in JSON, or none.
    #[inline]
    fn json<'a>(&mut self, json: &'a str, Scratch { record, rows }: &mut Scratch<'a>) -> Result<()> {
        rows.clear();
        let is_known = match self.shapes.recognise(json) {
            Some((Plan { direct: Some(direct), .. }, offsets)) => {
                return direct.add(json, offsets, &self.rules, &mut self.builder);
            }
            Some((plan, offsets)) if self.rules.mappings.is_empty() => {
                plan.read(json, offsets, record);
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
        if mapped.is_empty() { self.add(rows) } else { self.add_mapped(&mapped) }
    }

    fn add_mapped(&mut self, mapped: &[String]) -> Result<()> {
        let mut scratch = Scratch::default();
        for json in mapped {
            scratch.record.read(&mut Scanner::new(json))?;
            sources::read(Some(Source::Runlog), &scratch.record, self.rules.date_order, &mut scratch.rows)?;
        }
        self.add(&mut scratch.rows)
    }

    #[inline]
    fn add(&mut self, rows: &mut [Row<'_>]) -> Result<()> {
        for row in rows.iter_mut() {
            self.rules.admit(row)?;
        }
        for row in rows {
            if row.id_may_repeat {
                self.may_repeat.push(self.builder.len());
            }
            self.builder.push(row);
        }
        Ok(())
    }
}

/// Checks a typed event as appending it would.
pub(crate) fn check_event(event: &Event, rules: &Rules) -> Result<()> {
    with_event(event, |record| {
        record.check_limits()?;
        let mut rows = Vec::new();
        sources::read(Some(Source::Runlog), record, None, &mut rows)?;
        rows.iter_mut().try_for_each(|row| rules.admit(row))
    })
}

#[cfg(test)]
mod tests;
