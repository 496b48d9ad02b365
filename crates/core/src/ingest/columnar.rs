//! The direct path for Arrow batches and Parquet files of our own shape: from their columns straight into ours.

use super::sources::Source;
use super::sources::runlog::{INTERPRETED, copy, interpret_at};
use super::tabular::{Columns, InputColumn};
use super::text::MAX_RECORD;
use super::{Rules, numbers, plan};
use crate::event::BatchBuilder;
use crate::event::schema::{TEXT_COLUMNS, text_column};
use crate::json::Value;
use crate::time::Timestamp;

/// Rows with typed times, whose other names are all text columns, spelled exactly.
#[derive(Default)]
pub(super) struct Columnar<'a> {
    times: &'a [i64],
    interpreted: [Option<&'a InputColumn>; INTERPRETED.len() - 1],
    metrics: Option<&'a InputColumn>,
    /// Each other column, and its position in [`TEXT_COLUMNS`].
    copied: Vec<(usize, &'a InputColumn)>,
}

impl<'a> Columnar<'a> {
    pub(super) fn of(columns: &'a Columns, rules: &Rules) -> Option<Self> {
        let is_plain = rules.allows_direct_paths() && rules.partition.is_empty();
        // JSON escaping turns one byte into at most six, so below this size no row can exceed the limit.
        if !is_plain || rules.source.is_some_and(|source| source != Source::Runlog) || 6 * columns.bytes() > MAX_RECORD
        {
            return None;
        }
        let mut direct = Self::default();
        for (index, column) in columns.all().iter().enumerate() {
            let name = column.name.as_str();
            if name == "extra" || columns.all()[..index].iter().any(|earlier| earlier.name == name) {
                return None;
            }
            match INTERPRETED.iter().position(|interpreted| *interpreted == name) {
                Some(0) => direct.times = column.times()?,
                Some(position) => direct.interpreted[position - 1] = Some(column),
                None if name == "metrics" => direct.metrics = Some(column),
                None => direct.copied.push((TEXT_COLUMNS.iter().position(|text| *text == name)?, column)),
            }
        }
        (!direct.times.is_empty()).then_some(direct)
    }

    /// Adds a row's event. For an invalid row it adds nothing and returns `None`; the general path reports the error.
    #[inline]
    pub(super) fn add(
        &self,
        row: usize,
        cells: &mut Vec<Option<Value<'a>>>,
        rules: &Rules,
        builder: &mut BatchBuilder,
    ) -> Option<()> {
        let value = |column: Option<&'a InputColumn>| column.map_or(Some(None), |column| column.value(row).ok());
        let mut interpreted = [None; INTERPRETED.len() - 1];
        for (cell, column) in interpreted.iter_mut().zip(self.interpreted) {
            *cell = value(column)?;
        }
        cells.clear();
        for (_, column) in &self.copied {
            cells.push(column.value(row).ok()?);
        }
        let metrics = copy(const { text_column("metrics") }, value(self.metrics)?);
        let event = interpret_at(Timestamp::from_micros(self.times[row]), interpreted).ok()?;
        plan::start(&event, numbers::of_metrics(metrics.as_deref()).ok()?, rules, builder).ok()?;
        if let Some(metrics) = metrics {
            builder.set(const { text_column("metrics") }, &metrics);
        }
        for ((position, _), cell) in self.copied.iter().zip(cells) {
            if let Some(text) = copy(*position, *cell) {
                builder.set(*position, &text);
            }
        }
        Some(())
    }
}
