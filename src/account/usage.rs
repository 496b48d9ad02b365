//! Recording active rows. Only hashes of keys are stored, and they are counted when queried, so
//! that no order or overlap of recordings can count a key twice.

use std::io::{BufRead, BufReader, Read};
use std::sync::Arc;

use arrow::array::{ArrayRef, BooleanArray, Date32Array, Int64Array, RecordBatch, StringArray};
use chrono::{DateTime, Utc};
use sha2::{Digest, Sha256};

use super::ACTIVE_KEYS;
use crate::append::{Input, nothing_written};
use crate::error::{Error, Result, blocking};
use crate::ingest::{self, MAX_RECORD};
use crate::log::Log;
use crate::table::Change;
use crate::write::{Encoding, write_plain};

const KEYS_PER_FILE: usize = 2 << 20;
const KEYS_PER_BATCH: usize = 1 << 16;

/// The table whose rows were active, and when.
#[derive(Debug, Clone)]
#[must_use]
pub struct Usage {
    /// The destination, connector, schema and table.
    names: [String; 4],
    at: DateTime<Utc>,
    free: bool,
}

impl Usage {
    /// Paid rows of this table, active now.
    pub fn new(
        destination: impl Into<String>,
        connector: impl Into<String>,
        schema: impl Into<String>,
        table: impl Into<String>,
    ) -> Self {
        Self { names: [destination.into(), connector.into(), schema.into(), table.into()], at: Utc::now(), free: false }
    }

    /// When the rows were active. Its UTC month is the one that they count in.
    pub fn at(self, at: DateTime<Utc>) -> Self {
        Self { at, ..self }
    }

    /// Whether the rows are free of charge, as in a first sync.
    pub fn free(self, free: bool) -> Self {
        Self { free, ..self }
    }

    fn month(&self) -> String {
        self.at.format("%Y-%m").to_string()
    }

    /// The distinct hashes of up to a file's worth of keys, and how many keys that was.
    fn hash_some(&self, lines: &mut impl BufRead) -> Result<(Vec<u128>, u64)> {
        // The table and month are hashed in, so that one key cannot be traced across them.
        let salted = Sha256::new_with_prefix(crate::append::digest(
            self.names.iter().map(String::as_str).chain([&*self.month()]),
        ));
        let (mut hashes, mut line) = (Vec::new(), Vec::new());
        while hashes.len() < KEYS_PER_FILE {
            line.clear();
            match lines.by_ref().take(MAX_RECORD as u64 + 1).read_until(b'\n', &mut line).map_err(ingest::unreadable)? {
                0 => break,
                length if length > MAX_RECORD => return Err(ingest::too_large()),
                _ => {}
            }
            let key = line.strip_suffix(b"\n").unwrap_or(&line);
            let key = key.strip_suffix(b"\r").unwrap_or(key);
            if !key.trim_ascii().is_empty() {
                hashes.push(u128::from_be_bytes(
                    salted.clone().chain_update(key).finalize()[..16].try_into().expect("16 bytes"),
                ));
            }
        }
        let read = hashes.len() as u64;
        hashes.sort_unstable();
        hashes.dedup();
        Ok((hashes, read))
    }

    fn columns(&self, hashes: &[u128]) -> Vec<ArrayRef> {
        let rows = hashes.len();
        let texts = self.names.iter().cloned().chain([self.month()]);
        let mut columns: Vec<ArrayRef> =
            texts.map(|text| Arc::new(StringArray::new_repeated(text, rows)) as ArrayRef).collect();
        columns.push(Arc::new(Date32Array::from_value(self.at.date_naive().to_epoch_days(), rows)));
        columns.push(Arc::new(BooleanArray::from(vec![self.free; rows])));
        columns.extend([64, 0].map(|shift| {
            Arc::new(Int64Array::from_iter_values(hashes.iter().map(|hash| (hash >> shift) as i64))) as ArrayRef
        }));
        columns
    }
}

impl Log {
    /// Records primary keys, one on each line, as active. Returns how many lines had a key.
    /// It is durable when this returns, and always safe to repeat: a key counts once per table per month.
    pub async fn record_usage(&self, usage: &Usage, mut keys: Input) -> Result<u64> {
        let (table, encoding) = (ACTIVE_KEYS.table(self), Encoding::fast(self.settings()));
        let mut change = Change { operation: "WRITE", ..Change::default() };
        let staged = async {
            if usage.names.iter().any(|name| name.trim().is_empty()) {
                return Err(Error::input("the destination, connector, schema and table must not be empty"));
            }
            let (transaction, opened) = (table.begin().await?, keys.open().await?);
            let mut lines = BufReader::new(ingest::decoded(blocking(|| ingest::decompressed(opened.bytes)).await?));
            let mut total = 0;
            loop {
                let (usage, schema) = (usage.clone(), table.definition().schema.clone());
                let encode = move || {
                    let (hashes, read) = usage.hash_some(&mut lines)?;
                    let batches = hashes
                        .chunks(KEYS_PER_BATCH)
                        .map(|some| RecordBatch::try_new(schema.clone(), usage.columns(some)));
                    let batches = batches.collect::<Result<Vec<_>, _>>()?;
                    Ok::<_, Error>(((read > 0).then(|| write_plain(&batches, encoding)).transpose()?, read, lines))
                };
                let (file, read, rest) = blocking(encode).await.map_err(|error| error.at(&opened.name))?;
                let Some(file) = file else { return Ok((transaction, total)) };
                change.add.push(table.upload(None, file.bytes, file.summary).await?);
                (lines, total) = (rest, total + read);
            }
        };
        let recorded = match staged.await {
            Ok((_, 0)) => Ok(0),
            Ok((transaction, total)) => transaction.commit(&change).await.map(|_| total),
            Err(error) => {
                table.discard(&change.add).await;
                Err(error)
            }
        };
        recorded.map_err(nothing_written)
    }
}
