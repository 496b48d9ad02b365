//! Puts parsed chunks back together: line numbers, quarantine, and ids that repeat.

use std::sync::Arc;

use arrow::array::{AsArray, RecordBatch, StringArray};
use arrow::datatypes::TimestampMicrosecondType;
use base64::Engine;
use hashbrown::HashMap;

use super::parse::{BadRecord, Parsed, Repeatable};
use super::text::{Failure, Novelty, too_large};
use super::{OnError, Rules, reserved};
use crate::error::{Error, Result};
use crate::event::schema::{EVENT_ID, OCCURRED_AT};
use crate::event::{BatchBuilder, Row, mask_passwords};
use crate::json::Object;
use crate::secret;

/// Events in the order of the input.
#[derive(Debug)]
pub struct EventBatch {
    pub events: RecordBatch,
    /// A `contract.violation` for each bad record.
    pub violations: Option<RecordBatch>,
    /// The event that an earlier append stored for an unfinished row. The finished row follows, and replaces it.
    pub cut_off: Option<RecordBatch>,
    /// Whether the batch has `resource.described` events that are stored only if they have changed.
    pub has_descriptions: bool,
}

impl EventBatch {
    pub fn rows(&self) -> usize {
        self.events.num_rows() + self.violations.as_ref().map_or(0, RecordBatch::num_rows)
    }

    pub fn bytes(&self) -> usize {
        let columns = self.violations.iter().chain([&self.events]).flat_map(RecordBatch::columns);
        columns.map(|column| column.to_data().get_slice_memory_size().unwrap_or(0)).sum()
    }
}

#[derive(Clone, Copy)]
struct FirstOccurrence {
    synced: u32,
    number: u32,
}

/// Takes one input's parsed chunks in order.
pub(crate) struct Sequencer {
    name: String,
    rules: Arc<Rules>,
    lines: u64,
    /// How often each content id has been seen; for a row of Fivetran's LOG, at its time.
    seen: HashMap<[u32; 2], u32>,
    /// For rows with a sync time: the first occurrence of each content id and event time.
    firsts: HashMap<[u32; 2], FirstOccurrence>,
    matched: Vec<bool>,
}

impl Sequencer {
    /// `lines` is how many lines come before the first chunk.
    pub(crate) fn new(name: String, rules: Arc<Rules>, lines: u64) -> Self {
        Self {
            name,
            matched: vec![false; rules.mappings.len()],
            rules,
            lines,
            seen: HashMap::new(),
            firsts: HashMap::new(),
        }
    }

    /// For each mapping, whether any record so far had a value for it.
    pub(crate) fn matched(&self) -> &[bool] {
        &self.matched
    }

    pub(crate) fn locate(&self, Failure { line, error }: Failure) -> Error {
        error.at(format_args!("{}:{}", self.name, line.unwrap_or(self.lines + 1)))
    }

    pub(crate) fn accept(&mut self, parsed: Parsed) -> Result<EventBatch> {
        let mut violations: Option<BatchBuilder> = None;
        for bad in parsed.bad {
            let line = self.lines + bad.line;
            if !self.rules.quarantines(&bad.error) {
                return Err(self.locate(Failure::on_line(line, bad.error)));
            }
            self.violation(violations.get_or_insert_default(), line, &bad);
        }
        self.lines += parsed.lines.unwrap_or(0);
        for (matched, now) in self.matched.iter_mut().zip(parsed.matched) {
            *matched |= now;
        }
        let (mut events, mut cut_off) = (parsed.batch.slice(0, 0), None);
        match parsed.novelty {
            Novelty::New => {
                let numbered = self.number_repeats(parsed.batch, &parsed.may_repeat)?;
                events = self.as_stored(numbered)?;
            }
            Novelty::Seen => drop(self.number_repeats(parsed.batch, &parsed.may_repeat)?),
            Novelty::CutOff => cut_off = Some(self.as_stored(parsed.batch)?),
        }
        let violations = violations.map(|mut violations| self.masked(violations.finish()));
        Ok(EventBatch { events, violations, cut_off, has_descriptions: parsed.has_descriptions })
    }

    fn as_stored(&self, events: RecordBatch) -> Result<RecordBatch> {
        Ok(self.masked(if self.rules.is_trusted { events } else { reserved::mark_appended(events)? }))
    }

    /// Passes over a line that is too long to keep, recording its start.
    pub(crate) fn skip_oversized(&mut self, start: &[u8]) -> Result<EventBatch> {
        if self.rules.on_error == OnError::Fail {
            return Err(self.locate(too_large().into()));
        }
        self.lines += 1;
        let mut builder = BatchBuilder::default();
        let events = builder.finish();
        let bad = BadRecord { line: self.lines, error: too_large(), original: start.to_vec(), destination: None };
        self.violation(&mut builder, self.lines, &bad);
        Ok(EventBatch {
            events,
            violations: Some(self.masked(builder.finish())),
            cut_off: None,
            has_descriptions: false,
        })
    }

    fn masked(&self, events: RecordBatch) -> RecordBatch {
        if self.rules.masks_passwords { mask_passwords(&events) } else { events }
    }

    fn violation(&self, builder: &mut BatchBuilder, line: u64, bad: &BadRecord) {
        let BadRecord { error, original, destination, .. } = bad;
        let mut attributes = Object::default();
        attributes.push_text("file", &self.name);
        attributes.push("line", &line.to_string());
        attributes.push_text("cause", error.message());
        let original =
            if self.rules.masks_passwords { secret::bytes_without_passwords(original) } else { original.into() };
        match str::from_utf8(&original) {
            Ok(text) => attributes.push_text("original", text),
            Err(_) => attributes.push_text("original_base64", &base64::prelude::BASE64_STANDARD.encode(&original)),
        }
        let mut attributes = attributes.finish();
        self.rules.add_environment(&mut attributes);
        builder.push(&Row {
            occurred_at: self.rules.clock.timestamp(),
            event_type: "contract.violation".into(),
            resource_type: Some("contract".into()),
            resource_id: Some(self.name.as_str().into()),
            error_message: Some(error.message().into()),
            attributes,
            destination_id: destination.as_ref().map(Into::into),
            triggered_by: Some("system".into()),
            source: Some("runlog".into()),
            ..Row::default()
        });
    }

    /// The second of two identical records gets the id `ID-2`: it is kept, and an overlapping export gives it that id
    /// again. A record that differs only in its sync time is a duplicate of the first, and gets the same id.
    fn number_repeats(&mut self, batch: RecordBatch, candidates: &[Repeatable]) -> Result<RecordBatch> {
        let ids = batch.column(EVENT_ID).as_string::<i32>();
        let times = batch.column(OCCURRED_AT).as_primitive::<TimestampMicrosecondType>();
        let sources = batch["source"].as_string::<i32>();
        let mut renamed = HashMap::new();
        for &Repeatable { row, synced } in candidates {
            let key = |seed: u64| {
                let hash = twox_hash::XxHash64::oneshot(seed, ids.value(row).as_bytes());
                [hash as u32, (hash >> 32) as u32]
            };
            // A LOG row's id leaves out its time, so repeats are counted per time. Otherwise the number would depend on
            // where an export begins.
            let is_log_row = sources.value(row) == "fivetran";
            let count = self.seen.entry(key(if is_log_row { times.value(row) as u64 } else { 0 })).or_default();
            let mut number = *count + 1;
            if let Some(synced) = synced {
                let first =
                    self.firsts.entry(key(times.value(row) as u64)).or_insert(FirstOccurrence { synced, number });
                number = if first.synced == synced { number } else { first.number };
            }
            *count = number.max(*count);
            if number > 1 {
                renamed.insert(row, format!("{}-{number}", ids.value(row)));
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
