//! A parsing plan, computed once for all records of one shape. The plan holds each field's position;
//! what a field means is left to its source.

use super::record::Record;
use super::sources::runlog::{INTERPRETED, Interpreted, copy, interpret};
use super::sources::{self, Source};
use super::{Rules, numbers};
use crate::error::Result;
use crate::event::schema::{COUNT_COLUMNS, TEXT_COLUMNS, count_column, text_column};
use crate::event::{BatchBuilder, Status, catalogue};
use crate::json::{JsonKind, Offsets, Sample, Slot, Value};

#[derive(Debug)]
pub(super) struct Plan {
    pub source: Option<Source>,
    fields: Vec<Field>,
    pub direct: Option<Direct>,
}

#[derive(Debug)]
struct Field {
    key: Slot,
    value: Slot,
}

/// A shape of our own whose keys are all columns, spelled exactly, and whose metrics are not JSON in a string.
/// Its records go straight into the columns.
#[derive(Debug, Default)]
pub(super) struct Direct {
    interpreted: [Option<Slot>; INTERPRETED.len()],
    /// Each other field, and its position in [`TEXT_COLUMNS`].
    copied: Vec<(usize, Slot)>,
    counts: [Option<Slot>; COUNT_COLUMNS.len()],
}

impl Plan {
    pub(super) fn new<'a>(json: &'a str, sample: &Sample<'a>, rules: &Rules) -> Self {
        let (mut record, mut fields) = (Record::default(), Vec::new());
        if let Ok(object) = Value::parse(json) {
            object.for_each_member(|key, value| {
                record.fields.push((key.text(), value));
                fields.push(Field { key: sample.slot(key), value: sample.slot(value) });
            });
        }
        let source = rules.source.or_else(|| sources::recognise(&record));
        let is_plain = source == Some(Source::Runlog) && rules.allows_direct_paths();
        Self { source, fields, direct: if is_plain { Direct::new(&record, sample) } else { None } }
    }

    #[inline]
    pub(super) fn read<'a>(&self, json: &'a str, offsets: &Offsets, record: &mut Record<'a>) {
        let read = |field: &Field| (offsets.value(json, &field.key).text(), offsets.value(json, &field.value));
        record.fields.clear();
        record.fields.extend(self.fields.iter().map(read));
    }
}

impl Direct {
    fn new<'a>(record: &Record<'a>, sample: &Sample<'a>) -> Option<Self> {
        let mut direct = Self::default();
        for (index, (key, value)) in record.fields.iter().enumerate() {
            let is_repeat = record.fields[..index].iter().any(|(earlier, _)| earlier == key);
            if is_repeat || key == "extra" || (key == "metrics" && value.kind() == JsonKind::String) {
                return None;
            }
            let slot = sample.slot(*value);
            match INTERPRETED.iter().position(|name| name == key) {
                Some(position) => direct.interpreted[position] = Some(slot),
                None => direct.copied.push((TEXT_COLUMNS.iter().position(|name| name == key)?, slot)),
            }
            if key == "metrics" {
                value.for_each_member(|name, count| {
                    if let Some(position) = count_column(name) {
                        direct.counts[position] = Some(sample.slot(count));
                    }
                });
            }
        }
        Some(direct)
    }

    /// Adds the record's event, or refuses it and adds nothing.
    #[inline(always)]
    pub(super) fn add(&self, json: &str, offsets: &Offsets, rules: &Rules, builder: &mut BatchBuilder) -> Result<()> {
        let mut values = [None; INTERPRETED.len()];
        for (value, slot) in values.iter_mut().zip(&self.interpreted) {
            if let Some(slot) = slot {
                *value = offsets.value(json, slot).non_null();
            }
        }
        let count = |position: usize| match &self.counts[position] {
            Some(slot) => numbers::of_metric(position, offsets.value(json, slot)),
            None => Ok(None),
        };
        start(&interpret(values, rules.date_order)?, [count(0)?, count(1)?, count(2)?], rules, builder)?;
        for (column, slot) in &self.copied {
            if let Some(text) = copy(*column, offsets.value(json, slot).non_null()) {
                builder.set(*column, &text);
            }
        }
        Ok(())
    }
}

/// Adds an event with its interpreted columns, or refuses it and adds nothing.
#[inline(always)]
pub(super) fn start(
    event: &Interpreted<'_>,
    counts: [Option<i64>; COUNT_COLUMNS.len()],
    rules: &Rules,
    builder: &mut BatchBuilder,
) -> Result<()> {
    let destination = rules.destination_for(event.destination_id.as_deref())?;
    let (severity, status) = catalogue::with_defaults(&event.event_type, event.severity, event.status);
    builder.start(event.occurred_at, counts);
    let interpreted = [
        (const { text_column("event_type") }, Some(&*event.event_type)),
        (const { text_column("severity") }, Some(severity.as_str())),
        (const { text_column("status") }, status.map(Status::as_str)),
        (const { text_column("event_id") }, event.event_id.as_deref()),
        (const { text_column("destination_id") }, destination),
        (const { text_column("source") }, Some(&*event.source)),
    ];
    for (column, text) in interpreted {
        if let Some(text) = text {
            builder.set(column, text);
        }
    }
    Ok(())
}
