//! Recording active rows. Only hashes of keys are stored, and they are counted afterwards, so
//! that no order or overlap of recordings can count a key twice.

use std::io::{BufRead, BufReader, Read};
use std::sync::Arc;

use arrow::array::{ArrayRef, BooleanArray, Date32Array, Int64Array, RecordBatch, StringArray};
use arrow::datatypes::SchemaRef;
use chrono::{DateTime, Utc};
use sha2::{Digest, Sha256};

use super::Account;
use crate::append::{Input, nothing_written};
use crate::error::{Error, Result};
use crate::ingest::{self, MAX_RECORD};
use crate::table::{Change, NewFile};
use crate::task::blocking;
use crate::text::{decoded, digest};
use crate::write::{Encoding, write_plain};

const KEYS_PER_FILE: usize = 2 << 20;
const KEYS_PER_BATCH: usize = 1 << 16;

/// The table whose rows were active, and when.
#[derive(Debug, Clone)]
#[must_use]
#[warn(missing_docs)]
pub struct Usage {
    /// The destination, connector, schema and table.
    names: [String; 4],
    at: DateTime<Utc>,
    free: bool,
}

#[warn(missing_docs)]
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

    /// Sets when the rows were active. They count in the UTC month of this time.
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

    /// A digest of the table and the month.
    fn salt(&self) -> String {
        digest(self.names.iter().map(String::as_str).chain([&*self.month()]))
    }

    /// The distinct hashes of up to a file's worth of keys, and how many keys that was.
    fn hash_some(&self, lines: &mut impl BufRead) -> Result<(Vec<u128>, u64)> {
        // The table and month are hashed in, so that one key cannot be traced across them.
        let salted = Sha256::new_with_prefix(self.salt());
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

    /// Encodes up to a file's worth of keys, and says how many it read. `None` at the end of the input.
    fn encode_some(
        &self,
        lines: &mut impl BufRead,
        schema: &SchemaRef,
        encoding: Encoding,
    ) -> Result<Option<(NewFile, u64)>> {
        let (hashes, read) = self.hash_some(lines)?;
        if read == 0 {
            return Ok(None);
        }
        let batches =
            hashes.chunks(KEYS_PER_BATCH).map(|some| RecordBatch::try_new(schema.clone(), self.columns(some)));
        let file = write_plain(&batches.collect::<Result<Vec<_>, _>>()?, encoding)?;
        // By this, keys are compared and compacted only with those of their own table and month.
        let origin = Some(twox_hash::XxHash64::oneshot(0, self.salt().as_bytes()) as i64);
        Ok(Some((NewFile { origin, ..file }, read)))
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

impl Account {
    /// Records keys as active, in one durable commit. Returns how many lines had a key.
    pub async fn record_usage(&self, usage: &Usage, keys: Input) -> Result<u64> {
        let recorded = async {
            if usage.names.iter().any(|name| name.trim().is_empty()) {
                return Err(Error::input("the destination, connector, schema and table must not be empty"));
            }
            let table = self.active_keys();
            let (transaction, mut change) = (table.begin().await?, Change::new("WRITE"));
            match self.upload_keys(usage, keys, &mut change).await {
                Ok(0) => Ok(0),
                Ok(total) => transaction.commit(change).await.map(|_| total),
                Err(error) => {
                    table.discard(&change.add).await;
                    Err(error)
                }
            }
        };
        recorded.await.map_err(nothing_written)
    }

    /// Adds the files to `change`, and returns how many keys were read.
    async fn upload_keys(&self, usage: &Usage, keys: Input, change: &mut Change) -> Result<u64> {
        let (table, opened) = (self.active_keys(), keys.open().await?);
        let bytes = ingest::into_bytes(&opened.name, opened.content)?;
        let mut lines = BufReader::new(decoded(blocking(|| ingest::decompressed(bytes)).await?));
        let mut total = 0;
        loop {
            let (usage, schema, encoding) = (usage.clone(), table.definition().schema.clone(), self.encoding);
            let (encoded, rest) = blocking(move || (usage.encode_some(&mut lines, &schema, encoding), lines)).await;
            let Some((file, read)) = encoded.map_err(|error| error.at(&opened.name))? else { return Ok(total) };
            change.add.push(table.upload(None, file).await?);
            lines = rest;
            total += read;
        }
    }
}
