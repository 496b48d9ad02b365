//! Reads an input without a store, for a server to append.

use std::sync::Arc;

use arrow::json::LineDelimitedWriter;
use bytes::Bytes;
use twox_hash::XxHash3_128;

use super::appender::nothing_written;
use super::input::{self, Input};
use super::options::AppendOptions;
use crate::error::{Error, ErrorKind, Result};
use crate::ingest::{Reader, Rules};
use crate::store::Store;

/// No server can be set to take a larger body.
const MOST_BYTES: usize = 1 << 30;

/// The events of one commit, as JSON Lines of our own shape.
#[derive(Debug, Default)]
pub(crate) struct Export {
    pub lines: Bytes,
    /// The append's own, or else one that stands for the file.
    pub batch_id: Option<String>,
    pub is_file: bool,
    /// How many of the events stand for bad records.
    pub quarantined: u64,
}

/// With a batch id, one export of everything. Without, one for each file, so that each is loaded once.
pub(crate) async fn exported(input: Input, options: &AppendOptions) -> Result<Vec<Export>> {
    let exports = async {
        let rules = options.checked_rules()?;
        let inputs = input::expand(vec![input], &Store::scratch(), rules.source).await?;
        if options.batch_id.is_some() {
            return Ok(vec![Export {
                batch_id: options.batch_id.clone(),
                is_file: false,
                ..read(&inputs, rules).await?
            }]);
        }
        let mut exports = Vec::new();
        for input in inputs {
            exports.push(read(&[input], rules).await?);
        }
        Ok(exports)
    };
    exports.await.map_err(nothing_written)
}

async fn read(inputs: &[Input], rules: &Rules) -> Result<Export> {
    let (mut events, mut violations) = (LineDelimitedWriter::new(Vec::new()), LineDelimitedWriter::new(Vec::new()));
    let mut quarantined = 0;
    for input in inputs {
        let (opened, rules) = (input.open().await?, Arc::new(Rules { partition: input.partition(), ..rules.clone() }));
        let mut reader = Reader::open(&opened.name, opened.content, &rules).await?;
        while let Some(batch) = reader.next().await? {
            events.write(&batch.events)?;
            if let Some(bad) = &batch.violations {
                violations.write(bad)?;
                quarantined += bad.num_rows() as u64;
            }
            if events.get_ref().len() + violations.get_ref().len() > MOST_BYTES {
                let error = Error::new(ErrorKind::TooLarge, format!("{} is too large for a server", opened.name));
                return Err(error.with_hint("send fewer events at a time"));
            }
        }
    }
    let (mut lines, is_file) = (events.into_inner(), inputs.iter().all(Input::is_file));
    // A violation is dated when it is found, so it would make the file look new each time.
    let batch_id = (is_file && !lines.is_empty()).then(|| format!("file:{:032x}", XxHash3_128::oneshot(&lines)));
    lines.extend(violations.into_inner());
    Ok(Export { lines: lines.into(), batch_id, is_file, quarantined })
}
