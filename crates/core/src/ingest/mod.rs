//! From bytes to batches of events.
//!
//! A container is cut into chunks of whole records, one after another; CSV rows become JSON on
//! the way. Chunks are parsed on every core, and put back in order.

mod artifact;
mod builds;
mod cells;
mod columnar;
mod compression;
mod container;
mod content_id;
mod contract;
mod csv;
mod defaults;
mod documents;
mod expansion;
mod inferred;
mod mapping;
mod numbers;
mod parse;
mod plan;
mod reader;
mod record;
mod reserved;
mod sequence;
mod sources;
mod tabular;
mod text;

use std::borrow::Cow;
use std::collections::BTreeMap;

pub use cells::non_finite_name;
pub use compression::{decompressed, is_compressed, text_of};
pub use container::{Chunk, Container, Content};
pub(crate) use container::{SNIFF_BYTES, first_record, require_json_lines, seen_part};
pub use contract::{Contract, ValueType};
pub use defaults::with_defaults;
pub(crate) use inferred::read_table;
pub use mapping::Mapping;
pub use numbers::count;
pub(crate) use numbers::{DecimalMark, plain_number};
pub use parse::{Parser, check_event};
pub(crate) use reader::for_each_record;
pub use reader::{Reader, into_bytes, read_whole};
pub(crate) use record::same_key;
pub use record::{Record, is_null_marker, time};
pub use sequence::EventBatch;
pub(crate) use sequence::Sequencer;
pub use sources::{Source, dbt, fivetran};
pub(crate) use text::TextChunk;
pub use text::{ByteStream, MAX_RECORD, joined, too_large, unreadable};

use crate::clock::Clock;
use crate::error::{Error, ErrorKind, Result};
use crate::event::catalogue::WEBHOOK_TESTED;
use crate::event::{ENVIRONMENT, Row};
use crate::json::{Scanner, Value};
use crate::text::excerpt;
use crate::time::DateOrder;

/// What to do with a bad record.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
#[warn(missing_docs)]
pub enum OnError {
    /// Refuse the whole append.
    #[default]
    Fail,
    /// Store it as a `contract.violation` event, in the same commit as the good records.
    Quarantine,
}

/// Everything that decides which events an input produces.
#[derive(Debug, Clone, Default)]
pub struct Rules {
    pub source: Option<Source>,
    /// The destinations that events may name; none means any. If there is one, it is also the default.
    pub destinations: Vec<String>,
    /// The `environment` attribute of the events that have none.
    pub environment: Option<String>,
    pub on_error: OnError,
    pub mappings: Vec<Mapping>,
    pub date_order: Option<DateOrder>,
    pub contracts: BTreeMap<String, Contract>,
    /// Whether a follower is reading. It also quarantines records that exceed a limit, since it would otherwise fail on
    /// them at every start.
    pub is_following: bool,
    /// Fields from the input's `key=value` folders, such as `region=eu/`.
    pub partition: Vec<(String, String)>,
    pub decimal_mark: DecimalMark,
    /// The events are runlog's own, or come from another store. They keep their `source`, and may be of any size.
    pub is_trusted: bool,
    pub masks_passwords: bool,
    pub dbt_nodes: dbt::KnownNodes,
    /// Dates the events that have no time of their own.
    pub clock: Clock,
}

impl Rules {
    /// Resolves an event's destination, applying the default. Refuses one that the append may not write.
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

    /// Whether events of our own shape are stored as they come, so that they may bypass [`Self::admit`].
    fn allows_direct_paths(&self) -> bool {
        self.mappings.is_empty() && self.contracts.is_empty() && self.environment.is_none()
    }

    #[inline]
    fn add_environment(&self, attributes: &mut Option<Cow<'_, str>>) {
        if let Some(environment) = &self.environment {
            *attributes = with_defaults(attributes.take(), &[(ENVIRONMENT, environment)]);
        }
    }

    /// Trims an event's identifiers, fills in its counts and defaults, and refuses it if it breaks a rule.
    #[inline]
    fn admit(&self, row: &mut Row<'_>) -> Result<()> {
        for identifier in [&mut row.resource_type, &mut row.resource_id, &mut row.run_id, &mut row.destination_id] {
            *identifier = identifier.take().and_then(record::without_spaces);
        }
        // A vendor's webhook test names no destination, and must not be refused for that.
        if row.event_type == WEBHOOK_TESTED && row.destination_id.is_none() {
            row.destination_id = self.destinations.first().cloned().map(Into::into);
        }
        let destination = self.destination_for(row.destination_id.as_deref())?;
        if row.destination_id.is_none() {
            row.destination_id = destination.map(|default| default.to_owned().into());
        }
        self.add_environment(&mut row.attributes);
        row.counts = numbers::of_metrics(row.metrics.as_deref())?;
        match self.contracts.get(&*row.event_type) {
            Some(contract) => contract.enforce(row),
            None => Ok(()),
        }
    }

    fn quarantines(&self, error: &Error) -> bool {
        self.on_error == OnError::Quarantine && (self.is_following || error.kind() != ErrorKind::TooLarge)
    }

    /// The destination whose readers may see this bad record. `None` leaves it to admins, because the record may belong
    /// to another destination.
    fn destination_of_bad_record(&self, json: &str) -> Option<String> {
        if self.destinations.is_empty()
            || self.mappings.iter().any(|mapping| mapping.to_string().starts_with("destination_id"))
        {
            return None;
        }
        let (mut record, mut scanner) = (Record::default(), Scanner::new(json));
        let is_one_object = record.read(&mut scanner).is_ok() && scanner.peek().is_none();
        let named = record.get("destination_id").filter(|_| is_one_object).map(Value::text);
        if named.is_none() && ["destination", "group_id"].iter().any(|key| json.to_ascii_lowercase().contains(key)) {
            return None;
        }
        self.destination_for(named.as_deref()).ok()?.map(str::to_owned)
    }

    /// Whether a row of names looks like the header of a table of events rather than a title.
    pub(crate) fn is_header(&self, names: &[String]) -> bool {
        let record = Record::of_keys(names);
        sources::recognise(&record).is_some() || self.mappings.iter().any(|mapping| mapping.starts_in(&record))
    }
}
