//! What to do with every record of one shape, worked out once.

use super::Rules;
use super::record::Record;
use super::sources::{self, Source};
use crate::event::schema::{COUNT_COLUMNS, TEXT_COLUMNS};
use crate::event::{BatchBuilder, Severity, Status, catalogue, time};
use crate::json::{Cuts, Kind, Sample, Slot, Value};

/// Positions in [`TEXT_COLUMNS`].
const EVENT_TYPE: usize = 0;
const SEVERITY: usize = 1;
const STATUS: usize = 6;
const METRICS: usize = 8;
const EVENT_ID: usize = 10;
const DESTINATION_ID: usize = 11;
const SOURCE: usize = 15;

#[derive(Debug)]
pub(super) struct Plan {
    pub source: Option<Source>,
    fields: Vec<(Slot, Slot)>,
    direct: Option<Direct>,
}

/// A shape of our own whose keys are all columns, spelled exactly, and whose payloads are objects.
#[derive(Debug)]
struct Direct {
    occurred_at: Slot,
    /// The columns that have rules or defaults.
    checked: [Option<Slot>; CHECKED.len()],
    /// The columns that are stored as they come.
    copied: Vec<(usize, Slot)>,
    counts: [Option<Slot>; COUNT_COLUMNS.len()],
}

const CHECKED: [usize; 6] = [EVENT_TYPE, SEVERITY, STATUS, EVENT_ID, DESTINATION_ID, SOURCE];

impl Plan {
    pub(super) fn new<'a>(json: &'a str, sample: &Sample<'a>, rules: &Rules) -> Self {
        let pairs = Value::parse(json).map(Value::pairs).unwrap_or_default();
        let record = Record { fields: pairs.iter().map(|(key, value)| (key.text(), *value)).collect() };
        let source = rules.source.or_else(|| sources::recognise(&record));
        let is_plain = source == Some(Source::Runlog) && rules.mappings.is_empty() && rules.contracts.is_empty();
        Self {
            source,
            fields: pairs.into_iter().map(|(key, value)| (sample.slot(key), sample.slot(value))).collect(),
            direct: is_plain.then(|| Direct::new(&record, sample)).flatten(),
        }
    }

    #[inline]
    pub(super) fn read<'a>(&self, json: &'a str, cuts: &Cuts, record: &mut Record<'a>) {
        record.fields.clear();
        record
            .fields
            .extend(self.fields.iter().map(|(key, value)| (cuts.value(json, key).text(), cuts.value(json, value))));
    }

    /// Copies the record straight into the columns, if nothing in it needs correcting or refusing.
    /// Otherwise it adds nothing and returns false, and the source's own reading decides.
    #[inline]
    pub(super) fn add_directly(&self, json: &str, cuts: &Cuts, rules: &Rules, builder: &mut BatchBuilder) -> bool {
        self.direct.as_ref().and_then(|direct| direct.add(json, cuts, rules, builder)).is_some()
    }
}

impl Direct {
    fn new<'a>(record: &Record<'a>, sample: &Sample<'a>) -> Option<Self> {
        let (mut occurred_at, mut checked, mut copied, mut counts) =
            (None, [None; CHECKED.len()], Vec::new(), [None; COUNT_COLUMNS.len()]);
        for (index, (key, value)) in record.fields.iter().enumerate() {
            let slot = sample.slot(*value);
            if record.fields[..index].iter().any(|(earlier, _)| earlier == key) {
                return None;
            }
            if key == "occurred_at" {
                occurred_at = Some(slot);
                continue;
            }
            let column = TEXT_COLUMNS.iter().position(|name| name == key).filter(|_| key != "extra")?;
            if matches!(&**key, "metrics" | "attributes") && value.kind() == Kind::String {
                return None;
            }
            match CHECKED.iter().position(|checked| *checked == column) {
                Some(position) => checked[position] = Some(slot),
                None => copied.push((column, slot)),
            }
            for (name, count) in if column == METRICS { value.members() } else { Vec::new() } {
                if let Some(position) = COUNT_COLUMNS.iter().position(|(_, metric)| *metric == name) {
                    counts[position] = Some(sample.slot(count));
                }
            }
        }
        Some(Self { occurred_at: occurred_at?, checked, copied, counts })
    }

    #[inline(always)]
    fn add(&self, json: &str, cuts: &Cuts, rules: &Rules, builder: &mut BatchBuilder) -> Option<()> {
        let occurred_at = time::parse(&cuts.value(json, &self.occurred_at).text(), rules.date_order).ok()?;
        let mut checked = [None; CHECKED.len()];
        for (text, slot) in checked.iter_mut().zip(&self.checked) {
            if let Some(value) = slot.as_ref().and_then(|slot| cuts.value(json, slot).non_null()) {
                *text =
                    Some(value.plain_text().filter(|text| !text.is_empty() && text.trim_ascii().len() == text.len())?);
            }
        }
        let [event_type, severity, status, event_id, destination, source] = checked;
        let (usual_severity, usual_status) = catalogue::defaults(event_type?);
        let is_exact = matches!(severity, None | Some("info" | "warning" | "critical"))
            && matches!(status, None | Some("completed" | "failed" | "cancelled"));
        let destination = rules.destination_for(destination).ok().filter(|_| is_exact)?;

        let count = |slot: &Option<Slot>| cuts.value(json, slot.as_ref()?).whole_number();
        builder.start(occurred_at, [count(&self.counts[0]), count(&self.counts[1]), count(&self.counts[2])]);
        let severity = severity.or(Some(Severity::as_str(usual_severity)));
        let values = [
            event_type,
            severity,
            status.or(usual_status.map(Status::as_str)),
            event_id,
            destination,
            source.or(Some("runlog")),
        ];
        for (column, text) in CHECKED.into_iter().zip(values) {
            if let Some(text) = text {
                builder.set(column, text);
            }
        }
        for (column, slot) in &self.copied {
            if let Some(value) = cuts.value(json, slot).non_null() {
                builder.set(*column, &value.text());
            }
        }
        Some(())
    }
}
