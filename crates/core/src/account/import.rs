//! Importing an account table. The table is merged and written whole, so that a BI tool reading
//! its one published file sees one row for each key.

use std::collections::{HashMap, HashSet};

use arrow::array::RecordBatch;
use rust_decimal::Decimal;

use super::Account;
use super::cell::Cell;
use super::tables::{ColumnSpec, ColumnType, MONEY_DECIMALS, Spec};
use crate::append::{Input, Opened, nothing_written};
use crate::error::{Error, ErrorKind, Result};
use crate::event::PULLED_BY;
use crate::ingest::{self, DecimalMark, Record, same_key};
use crate::json::{Object, Value};
use crate::table::{Change, DataFile, TransactionId, retry_on_conflict};
use crate::task::blocking;
use crate::text::excerpt;
use crate::time::{self, DateOrder};
use crate::write::write_plain;

/// The transaction id that counts imports, so that two conflict even when the table has no file for both to remove.
const IMPORTS: &str = "imports";

type AccountRow = Vec<Cell>;

/// The summary of an import.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
#[warn(missing_docs)]
pub struct Imported {
    /// Rows in the input.
    pub rows_read: u64,
    /// Rows that are new or different in the table.
    pub rows_changed: u64,
    /// Rows in the table after the import.
    pub rows_stored: u64,
}

/// What becomes of the stored rows that an import does not have.
#[derive(Debug, Clone, Copy)]
pub enum Replacing<'a> {
    Nothing,
    /// This destination's rows are removed.
    Destination(&'a str),
    /// The rows that came from the pull of this name are marked as deleted.
    Pulled(&'a str),
}

impl Account {
    /// Merges rows into a table, in one durable commit.
    pub async fn import(
        &self,
        spec: &'static Spec,
        input: Input,
        order: Option<DateOrder>,
        replacing: Replacing<'_>,
    ) -> Result<Imported> {
        let imported = async {
            if !spec.is_importable() {
                return Err(Error::input(format!("{} is filled by `usage record`", spec.name)));
            }
            let opened = input.open().await?;
            let incoming = blocking(move || spec.read(opened, order)).await?;
            retry_on_conflict("the import", || self.try_import(spec, &incoming, replacing)).await
        };
        imported.await.map_err(nothing_written)
    }

    /// Creates a table with no rows if it does not exist, so that another engine can refer to it.
    pub async fn create(&self, spec: &Spec) -> Result<()> {
        let transaction = self.table(spec).begin().await?;
        if transaction.snapshot().version.is_none() {
            let mut change = Change::write([TransactionId::increment(IMPORTS, None)]);
            change.add.push(self.upload_empty(spec).await?);
            transaction.commit(change).await?;
        }
        Ok(())
    }

    /// A file with no rows, since a glob that matches none is an error to most engines.
    pub async fn upload_empty(&self, spec: &Spec) -> Result<DataFile> {
        self.upload(spec, &[]).await
    }

    async fn upload(&self, spec: &Spec, rows: &[&AccountRow]) -> Result<DataFile> {
        let table = self.table(spec);
        let to_array =
            |(at, column): (usize, &ColumnSpec)| Cell::to_array(column.kind, rows.iter().map(|row| &row[at]));
        let columns = spec.columns.iter().enumerate().map(to_array).collect();
        let batch = RecordBatch::try_new(table.definition().schema.clone(), columns)?;
        table.upload(None, write_plain(&[batch], self.encoding.compact())?).await
    }

    async fn try_import(
        &self,
        spec: &Spec,
        incoming: &[AccountRow],
        replacing: Replacing<'_>,
    ) -> Result<Option<Imported>> {
        let table = self.table(spec);
        let transaction = table.begin().await?;
        let snapshot = transaction.snapshot().clone();
        let mut stored = Vec::new();
        for file in snapshot.files() {
            for batch in table.fetch(file).await?.batches(None)? {
                stored.extend(spec.rows_in(&batch?));
            }
        }
        let deleted = spec.as_deleted(&stored, replacing);
        let merged = spec.merge(&stored, deleted.iter().chain(incoming), replacing);
        let before: HashSet<&AccountRow> = stored.iter().collect();
        let rows_changed = merged.iter().filter(|row| !before.contains(**row)).count() as u64;
        let imported = Imported { rows_read: incoming.len() as u64, rows_changed, rows_stored: merged.len() as u64 };
        if rows_changed == 0 && merged.len() == stored.len() {
            table.finish_publishing().await?;
            return Ok(Some(imported));
        }

        let mut change = Change::new("MERGE");
        change.remove.extend(snapshot.files().cloned());
        change.transaction_ids.push(TransactionId::increment(IMPORTS, snapshot.transaction_value(IMPORTS)?));
        change.add.push(self.upload(spec, &merged).await?);
        let Some(committed) = transaction.commit(change).await? else { return Ok(None) };
        match committed.unpublished {
            Some(error) => Err(error.with_kind(ErrorKind::OutcomeUnknown).at("imported, but not yet published")),
            None => Ok(Some(imported)),
        }
    }
}

impl Spec {
    fn rows_in(&self, batch: &RecordBatch) -> Vec<AccountRow> {
        let columns = || self.columns.iter().zip(batch.columns());
        let row = |row| columns().map(|(column, array)| Cell::from_array(column.kind, array, row)).collect();
        (0..batch.num_rows()).map(row).collect()
    }

    fn position(&self, name: &str) -> Option<usize> {
        self.columns.iter().position(|column| column.name == name)
    }

    /// The stored rows of a pull, marked as deleted. Those that it still has then replace them.
    fn as_deleted(&self, stored: &[AccountRow], replacing: Replacing<'_>) -> Vec<AccountRow> {
        let (Replacing::Pulled(pull), Some(flag)) = (replacing, self.position("_fivetran_deleted")) else {
            return Vec::new();
        };
        let is_pulled = |row: &&AccountRow| {
            let extra = row.last().and_then(Cell::text).and_then(|extra| Value::parse(extra).ok());
            extra.and_then(|extra| extra.get(PULLED_BY)).is_some_and(|name| name.is_text(pull))
        };
        let mut rows: Vec<AccountRow> = stored.iter().filter(is_pulled).cloned().collect();
        rows.iter_mut().for_each(|row| row[flag] = Cell::Flag(true));
        rows
    }

    fn merge<'a>(
        &self,
        stored: &'a [AccountRow],
        incoming: impl Iterator<Item = &'a AccountRow>,
        replacing: Replacing<'_>,
    ) -> Vec<&'a AccountRow> {
        let key: Vec<usize> = self.key.iter().filter_map(|name| self.position(name)).collect();
        let (synced, destination) =
            (self.position("_fivetran_synced"), self.destination.and_then(|name| self.position(name)));
        let is_replaced = |row: &AccountRow| match (replacing, destination) {
            (Replacing::Destination(replaced), Some(at)) => row[at].text() == Some(replaced),
            _ => false,
        };
        let (mut merged, mut places) = (Vec::<&AccountRow>::new(), HashMap::new());
        for row in stored.iter().filter(|row| !is_replaced(row)).chain(incoming) {
            let place = *places.entry(key.iter().map(|&at| &row[at]).collect::<Vec<_>>()).or_insert(merged.len());
            match merged.get_mut(place) {
                // The later sync time wins. A row without one always replaces the row before it.
                Some(kept) if synced.is_some_and(|at| row[at] != Cell::Null && row[at] < kept[at]) => {}
                Some(kept) => *kept = row,
                None => merged.push(row),
            }
        }
        merged
    }

    fn read(&self, input: Opened, order: Option<DateOrder>) -> Result<Vec<AccountRow>> {
        let required = self.position(self.key[0]).expect("the key is among the columns");
        let is_header = |names: &[String]| {
            spellings(&self.columns[required]).any(|key| names.iter().any(|name| same_key(name, key)))
        };
        let mut rows = Vec::new();
        ingest::for_each_record(&input.name, input.content, &is_header, |record, mark| {
            let row = self.row(record, order, mark)?;
            if row[required] == Cell::Null {
                return Err(Error::input(format!(
                    "{} is missing from this row of {}; its keys are {}",
                    self.key[0],
                    self.name,
                    record.keys()
                )));
            }
            rows.push(row);
            Ok(())
        })?;
        Ok(rows)
    }

    fn row(&self, record: &Record<'_>, order: Option<DateOrder>, mark: DecimalMark) -> Result<AccountRow> {
        let columns = &self.columns[..self.columns.len() - 1];
        let mut extra = Object::default();
        for (index, (key, value)) in record.fields.iter().enumerate() {
            match columns.iter().flat_map(spellings).find(|name| same_key(key, name)) {
                Some(name) if record.fields[..index].iter().any(|(earlier, _)| same_key(earlier, name)) => {
                    return Err(Error::input(format!("the key {name:?} appears twice")));
                }
                Some(_) => {}
                // The `extra` column of runlog's own export is unpacked rather than nested.
                None if same_key(key, "extra") && Value::parse(&value.text()).is_ok() => {
                    for (key, value) in Value::parse(&value.text()).map(Value::members).unwrap_or_default() {
                        extra.push(&key, &value.json());
                    }
                }
                None => extra.push(key, &value.json()),
            }
        }
        let mut row = Vec::new();
        for column in columns {
            let given =
                spellings(column).filter_map(|key| record.get(key)).find(|value| !value.text().trim().is_empty());
            row.push(match given {
                Some(value) => convert(column.name, column.kind, value, order, mark, &mut extra)?,
                None => Cell::Null,
            });
        }
        row.push(extra.finish().map_or(Cell::Null, |extra| Cell::Text(extra.into())));
        Ok(row)
    }
}

fn spellings(column: &ColumnSpec) -> impl Iterator<Item = &'static str> + use<> {
    std::iter::once(column.name).chain(column.aliases.iter().copied())
}

fn convert(
    name: &str,
    kind: ColumnType,
    value: Value<'_>,
    order: Option<DateOrder>,
    mark: DecimalMark,
    extra: &mut Object,
) -> Result<Cell> {
    let text = value.text();
    let trimmed = text.trim();
    let refuse = |wanted: &str| Error::input(format!("{name} {} is not {wanted}", excerpt(&text)));
    let time = || ingest::time(name, Some(value), order);
    Ok(match kind {
        ColumnType::Text => Cell::Text(text.to_string()),
        ColumnType::Time => Cell::Number(time()?.micros().into()),
        ColumnType::Date => Cell::Number(time()?.day().number().into()),
        ColumnType::Month => {
            let time = match time::parse(&format!("{trimmed}-01"), None) {
                Ok(first_day) if trimmed.len() <= "YYYY-MM".len() => first_day,
                _ => time()?,
            };
            Cell::Text(time.day().date().format("%Y-%m").to_string())
        }
        ColumnType::Integer => {
            let number = ingest::count(name, value, mark)?;
            Cell::Number(number.ok_or_else(|| refuse("a whole number"))?.into())
        }
        ColumnType::Flag => Cell::Flag(match &*trimmed.to_ascii_lowercase() {
            "true" | "t" | "yes" | "1" => true,
            "false" | "f" | "no" | "0" => false,
            _ => return Err(refuse("true or false")),
        }),
        ColumnType::Money => {
            let plain = ingest::plain_number(name, trimmed, mark)?.unwrap_or_else(|| trimmed.to_owned());
            let exact = plain.parse().or_else(|_| Decimal::from_scientific(&plain)).ok();
            let exact: Decimal = exact
                .filter(|amount: &Decimal| amount.abs() < Decimal::from(10u64.pow(19)))
                .ok_or_else(|| refuse("a number such as 1234.50"))?;
            let mut rounded = exact;
            rounded.rescale(MONEY_DECIMALS as u32);
            if rounded != exact {
                extra.push(name, &value.json());
            }
            Cell::Number(rounded.mantissa())
        }
    })
}
