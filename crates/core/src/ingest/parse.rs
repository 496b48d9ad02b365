//! Parses a chunk into a batch. Chunks can be parsed in any order, and on any thread.

use std::sync::Arc;

use arrow::array::RecordBatch;

use super::columnar::Columnar;
use super::container::Chunk;
use super::expansion::Expansion;
use super::plan::Plan;
use super::record::{Record, with_event};
use super::sources::{self, Source};
use super::text::{Novelty, TextChunk};
use super::{OnError, Rules, mapping};
use crate::error::{Error, ErrorKind, Result};
use crate::event::{BatchBuilder, Event, Row};
use crate::json::{Scanner, Shapes};

/// A chunk whose events or bad records come to more than this is handed over in parts.
const PART_BYTES: usize = 8 << 20;
/// The approximate memory that a bad record takes, besides its text, until it is stored.
const BAD_RECORD_BYTES: usize = 2048;

#[derive(Debug)]
pub(super) struct BadRecord {
    pub line: u64,
    pub error: Error,
    pub original: Vec<u8>,
    /// The destination whose readers may see the record.
    pub destination: Option<String>,
}

#[derive(Debug)]
pub(super) struct Repeatable {
    pub row: usize,
    /// A hash of [`Row::synced`].
    pub synced: Option<u32>,
}

/// The result of parsing one chunk, or a part of it.
#[derive(Debug)]
pub(crate) struct Parsed {
    pub(super) batch: RecordBatch,
    /// The rows whose ids must be numbered if they repeat.
    pub(super) may_repeat: Vec<Repeatable>,
    pub(super) has_descriptions: bool,
    pub(super) novelty: Novelty,
    pub(super) bad: Vec<BadRecord>,
    /// How far the next chunk's line numbers are offset. `None` if more of this chunk follows.
    pub(super) lines: Option<u64>,
    /// For each mapping, whether any record had a value for it.
    pub(super) matched: Vec<bool>,
}

pub struct Parser {
    rules: Arc<Rules>,
    shapes: Shapes<Plan>,
    builder: BatchBuilder,
    may_repeat: Vec<Repeatable>,
    has_descriptions: bool,
    matched: Vec<bool>,
    bad: Vec<BadRecord>,
    /// The size of the part so far, leaving out the records that take the direct path, which do not expand.
    bytes: usize,
}

/// Buffers that borrow from a chunk and serve all its records.
#[derive(Default)]
struct Scratch<'a> {
    record: Record<'a>,
    rows: Vec<Row<'a>>,
    partition: &'a [(String, String)],
}

impl Parser {
    pub(crate) fn new(rules: Arc<Rules>) -> Self {
        Self {
            matched: vec![false; rules.mappings.len()],
            rules,
            shapes: Shapes::default(),
            builder: BatchBuilder::default(),
            may_repeat: Vec::new(),
            has_descriptions: false,
            bad: Vec::new(),
            bytes: 0,
        }
    }

    /// Gives `emit` one part or more, in order, until it returns false.
    pub(crate) fn parse(&mut self, chunk: &Chunk, mut emit: impl FnMut(Parsed) -> bool) {
        let rules = self.rules.clone();
        let novelty = if let Chunk::Text(text) = chunk { text.novelty } else { Novelty::New };
        let mut emit = |part| emit(Parsed { novelty, ..part });
        let lines = match chunk {
            Chunk::Text(text) if novelty != Novelty::New => self.seen(text, &rules.partition, &mut emit),
            Chunk::Text(text) => {
                let mut scratch = Scratch { partition: &rules.partition, ..Scratch::default() };
                text.records(|line, original, json| {
                    match json {
                        Ok(json) => {
                            if let Err(error) = self.json(json, &mut scratch) {
                                self.salvage(line, error, original, json)?;
                            }
                        }
                        Err(error) => self.refuse(line, error, original, None)?,
                    }
                    self.emit_if_full(&mut emit)
                })
            }
            Chunk::Columns(columns) if let Some(direct) = Columnar::of(columns, &rules) => {
                let (mut cells, mut record) = (Vec::new(), Record::default());
                let added = (0..columns.rows).try_for_each(|row| {
                    if direct.add(row, &mut cells, &rules, &mut self.builder).is_some() {
                        return Ok(());
                    }
                    columns.read(row, &mut record);
                    self.typed(row as u64 + 1, &record)
                });
                added.map(|()| columns.rows as u64)
            }
            Chunk::Columns(_) | Chunk::Events(_) => chunk.typed_records(|line, record| {
                let mut completed = None;
                if !rules.partition.is_empty() && sources::may_be_row(record) {
                    completed.insert(record.clone()).complete(&rules.partition);
                }
                self.typed(line, completed.as_ref().unwrap_or(record))?;
                self.emit_if_full(&mut emit)
            }),
        };
        emit(self.part(Some(lines.unwrap_or(0))));
    }

    /// Counts the lines of a chunk that was appended before. Past its first event, it is parsed only if ids are
    /// numbered.
    fn seen(
        &mut self,
        text: &TextChunk,
        partition: &[(String, String)],
        emit: &mut impl FnMut(Parsed) -> bool,
    ) -> Result<u64, ()> {
        let (mut scratch, mut is_numbered) = (Scratch { partition, ..Scratch::default() }, true);
        text.records(|_, _, json| {
            // A bad record was quarantined when it was first read.
            if is_numbered && json.and_then(|json| self.json(json, &mut scratch)).is_ok() {
                is_numbered = self.builder.len() == 0 || !self.may_repeat.is_empty();
            }
            self.emit_if_full(emit)
        })
    }

    pub(crate) fn parts(&mut self, chunk: &Chunk) -> Vec<Parsed> {
        let mut parts = Vec::new();
        self.parse(chunk, |part| {
            parts.push(part);
            true
        });
        parts
    }

    /// Handles a bad record. Under quarantine, an OTLP request is split so that only its bad log records are rejected.
    #[cold]
    fn salvage(&mut self, line: u64, error: Error, original: &[u8], json: &str) -> Result<(), ()> {
        let (mut record, mut scanner) = (Record::default(), Scanner::new(json));
        let may_split = self.rules.on_error == OnError::Quarantine && error.kind() != ErrorKind::TooLarge;
        let is_one_object = may_split && record.read(&mut scanner).is_ok() && scanner.peek().is_none();
        let parts = if is_one_object { sources::parts(&record) } else { Vec::new() };
        if parts.is_empty() {
            return self.refuse(line, error, original, Some(json));
        }
        for part in &parts {
            if let Err(error) = self.json(part, &mut Scratch::default()) {
                self.refuse(line, error, part.as_bytes(), Some(part))?;
            }
        }
        Ok(())
    }

    /// Notes a bad record. An error means that no more should be read.
    fn refuse(&mut self, line: u64, error: Error, original: &[u8], json: Option<&str>) -> Result<(), ()> {
        let goes_on = self.rules.quarantines(&error);
        let destination = json.and_then(|json| self.rules.destination_of_bad_record(json));
        self.bytes += original.len() + BAD_RECORD_BYTES;
        self.bad.push(BadRecord { line, error, original: original.to_vec(), destination });
        if goes_on { Ok(()) } else { Err(()) }
    }

    #[inline]
    fn emit_if_full(&mut self, emit: &mut impl FnMut(Parsed) -> bool) -> Result<(), ()> {
        if self.bytes < PART_BYTES || emit(self.part(None)) { Ok(()) } else { Err(()) }
    }

    fn part(&mut self, lines: Option<u64>) -> Parsed {
        self.bytes = 0;
        Parsed {
            batch: self.builder.finish(),
            may_repeat: std::mem::take(&mut self.may_repeat),
            has_descriptions: std::mem::take(&mut self.has_descriptions),
            novelty: Novelty::New,
            bad: std::mem::take(&mut self.bad),
            lines,
            matched: self.matched.clone(),
        }
    }

    /// Adds a row or a typed event, or notes that it is bad. An error means that no more should be read.
    fn typed(&mut self, line: u64, record: &Record<'_>) -> Result<(), ()> {
        let within_limits = if self.rules.is_trusted { Ok(()) } else { record.check_limits() };
        let Err(error) = within_limits.and_then(|()| self.record(record)) else { return Ok(()) };
        let json = record.to_json();
        self.refuse(line, error, json.as_bytes(), Some(&json))
    }

    /// Adds all the events of a row or a typed event, or none.
    fn record(&mut self, record: &Record<'_>) -> Result<()> {
        if !self.rules.mappings.is_empty() {
            let mapped = mapping::apply(&self.rules.mappings, record, self.rules.decimal_mark, &mut self.matched)?;
            return self.add_mapped(&[mapped]);
        }
        let mut rows = Vec::new();
        sources::read(self.rules.source, record, &self.rules, &mut rows)?;
        self.add(&mut rows)
    }

    /// Adds all the events of a record in JSON, or none.
    #[inline]
    fn json<'a>(&mut self, json: &'a str, Scratch { record, rows, partition }: &mut Scratch<'a>) -> Result<()> {
        rows.clear();
        let is_known = match self.shapes.recognise(json) {
            Some((Plan { direct: Some(direct), .. }, offsets)) => {
                return direct.add(json, offsets, &self.rules, &mut self.builder);
            }
            Some((plan, offsets)) if self.rules.mappings.is_empty() => {
                plan.read(json, offsets, record);
                sources::read(plan.source, record, &self.rules, rows)?;
                return self.add(rows);
            }
            known => known.is_some(),
        };
        // Learning a shape does not pay off for only a few records.
        if !is_known && self.builder.len() >= 8 && partition.is_empty() {
            self.shapes.learn(json, |sample| Plan::new(json, sample, &self.rules));
        }

        // Files joined with `cat` bring their byte-order marks, and can put two objects on a line.
        let mut scanner = Scanner::new(json.strip_prefix('\u{feff}').unwrap_or(json));
        let (mut mapped, mut expansion) = (Vec::new(), Expansion::default());
        while scanner.peek().is_some() {
            record.read(&mut scanner)?;
            if !partition.is_empty() && sources::may_be_row(record) {
                record.complete(partition);
            }
            if self.rules.mappings.is_empty() {
                let before = rows.len();
                sources::read(self.rules.source, record, &self.rules, rows)?;
                rows[before..].iter().try_for_each(|row| expansion.add_row(row))?;
            } else {
                mapped.push(mapping::apply(&self.rules.mappings, record, self.rules.decimal_mark, &mut self.matched)?);
            }
        }
        if mapped.is_empty() { self.add(rows) } else { self.add_mapped(&mapped) }
    }

    fn add_mapped(&mut self, mapped: &[String]) -> Result<()> {
        let mut scratch = Scratch::default();
        for json in mapped {
            scratch.record.read(&mut Scanner::new(json))?;
            sources::read(Some(Source::Runlog), &scratch.record, &self.rules, &mut scratch.rows)?;
        }
        self.add(&mut scratch.rows)
    }

    #[inline]
    fn add(&mut self, rows: &mut [Row<'_>]) -> Result<()> {
        for row in rows.iter_mut() {
            self.rules.admit(row)?;
        }
        let before = self.builder.text_bytes();
        for row in rows {
            if row.id_may_repeat {
                let synced = row.synced.as_ref().map(|time| twox_hash::XxHash64::oneshot(0, time.as_bytes()) as u32);
                self.may_repeat.push(Repeatable { row: self.builder.len(), synced });
            }
            self.has_descriptions |= row.only_if_changed;
            self.builder.push(row);
        }
        self.bytes += self.builder.text_bytes() - before;
        Ok(())
    }
}

/// Checks a typed event as appending it would.
pub fn check_event(event: &Event, rules: &Rules) -> Result<()> {
    with_event(event, |record| {
        record.check_limits()?;
        let mut rows = Vec::new();
        sources::read(Some(Source::Runlog), record, rules, &mut rows)?;
        rows.iter_mut().try_for_each(|row| rules.admit(row))
    })
}

#[cfg(test)]
mod tests;
