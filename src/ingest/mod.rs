//! From bytes to batches of events.
//!
//! A container is cut into chunks of whole JSON records, one after another; CSV and Parquet rows
//! become JSON on the way. Chunks are parsed on every core, and put back in order.

mod container;
mod contract;
mod csv;
mod documents;
mod mapping;
mod parse;
mod plan;
mod reader;
mod record;
mod sources;
mod tabular;

use std::collections::BTreeMap;

#[cfg(feature = "serve")]
pub(crate) use container::is_compressed;
pub(crate) use container::{
    Chunk, Container, MAX_RECORD, decoded, decompressed, require_json_lines, too_large, unreadable,
};
pub(crate) use contract::Contract;
pub use mapping::Mapping;
pub(crate) use parse::{Parser, Piece, Sequencer};
pub(crate) use reader::{Reader, read_whole};
pub(crate) use record::{Record, same_key, time};
pub use sources::Source;
pub(crate) use tabular::json_lines;

use crate::error::{Error, Result};
use crate::event::DateOrder;
use crate::event::catalogue::excerpt;
use crate::json::Scanner;

/// What to do with a bad record.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum OnError {
    /// Refuse the whole append.
    #[default]
    Fail,
    /// Store it as a `contract.violation` event, in the same commit as the good records.
    Quarantine,
}

/// Everything that decides which events come of an input.
#[derive(Debug, Clone, Default)]
pub(crate) struct Rules {
    pub source: Option<Source>,
    /// The destinations that events may name; none means any. If there is one, it is also the default.
    pub destinations: Vec<String>,
    pub on_error: OnError,
    pub mappings: Vec<Mapping>,
    pub date_order: Option<DateOrder>,
    pub contracts: BTreeMap<String, Contract>,
}

impl Rules {
    /// The destination of an event that names this one, or none. One that the append may not write is refused.
    #[inline]
    fn destination_for<'a>(&'a self, named: Option<&'a str>) -> Result<Option<&'a str>> {
        match (named, &self.destinations[..]) {
            (_, []) => Ok(named),
            (None, [only]) => Ok(Some(only)),
            (Some(name), allowed) if allowed.iter().any(|destination| destination == name) => Ok(named),
            (_, allowed) => {
                let named = named.map_or("missing".to_owned(), excerpt);
                Err(Error::input(format!("destination_id is {named}, and this append is for {}", allowed.join(" or "))))
            }
        }
    }

    /// Whether a row of names looks like the header of a table of events rather than a title.
    pub(crate) fn is_header(&self, names: &[String]) -> bool {
        let record = Record::of_keys(names);
        sources::recognise(&record).is_some() || self.mappings.iter().any(|mapping| mapping.starts_in(&record))
    }
}

/// Hands over each record of an input in turn, for tables other than the events. Errors get the file and line.
pub(crate) fn for_each_record(
    name: &str,
    source: container::Bytes,
    is_header: &dyn Fn(&[String]) -> bool,
    mut visit: impl FnMut(&Record<'_>) -> Result<()>,
) -> Result<()> {
    let mut container = Container::open(source, is_header).map_err(|error| error.at(name))?;
    let (mut chunk, mut before) = (Chunk::default(), 0);
    while container
        .next(&mut chunk)
        .map_err(|(line, error)| error.at(format!("{name}:{}", line.unwrap_or(before + 1))))?
    {
        let lines = chunk.records(|line, _, json| {
            let read = json.and_then(|json| {
                let (mut scanner, mut record) = (Scanner::new(json), Record::default());
                while scanner.peek().is_some() {
                    record.read(&mut scanner).and_then(|()| visit(&record))?;
                }
                Ok(())
            });
            read.map_err(|error| error.at(format!("{name}:{}", before + line)))
        })?;
        before += lines;
    }
    Ok(())
}
