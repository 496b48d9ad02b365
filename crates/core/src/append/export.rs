//! Reads an input without a store, for a server to append in one commit.
//!
//! The client asks the server for the marks of its files, reads what is new, and sends the events with its own marks.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use arrow::json::LineDelimitedWriter;
use bytes::Bytes;
use serde::{Deserialize, Serialize};
use twox_hash::XxHash3_128;

use super::identity::FileText;
use super::input::{self, Input};
use super::marks::{Marks, NewMark};
use super::options::{AppendOptions, Appended, Outcome};
use super::reading::{History, Reading};
use crate::error::{Error, ErrorKind, Result};
use crate::ingest::{self, ByteStream, Content, Rules};
use crate::store::Store;
use crate::task::blocking;

/// The media type of a body of JSON Lines whose first line is a [`Preface`].
pub const PREFACED_EVENTS: &str = "application/vnd.runlog.prefaced";
/// No server can be set to take a larger body.
const MAX_BODY_BYTES: usize = 1 << 30;

/// A client's request for stored marks and batch ids, made before it sends the events of files.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct MarksRequest {
    pub beginnings: BTreeSet<String>,
    pub batch_ids: BTreeSet<String>,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct MarksResponse {
    /// The stored marks, by `beginning`.
    pub marks: HashMap<String, Marks>,
    /// The requested batch ids that have been committed.
    pub batch_ids: BTreeSet<String>,
}

impl MarksRequest {
    pub fn answer(self, snapshot: &crate::table::Snapshot, destinations: &[String]) -> Result<MarksResponse> {
        let mut answer = MarksResponse::default();
        for beginning in self.beginnings {
            let marks = Marks::stored(snapshot, &beginning, destinations)?;
            answer.marks.insert(beginning, marks);
        }
        for id in self.batch_ids {
            if snapshot.transaction_value(&super::identity::batch_id(&id, destinations).name)?.is_some() {
                answer.batch_ids.insert(id);
            }
        }
        Ok(answer)
    }
}

/// The first line of a request body: metadata that the server needs to commit the events.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Preface {
    pub marks: Vec<NewMark>,
    /// Whether the events include a dbt manifest's descriptions, which are stored only if they have changed.
    pub has_descriptions: bool,
}

/// Reads an input on this thread, and returns its events as JSON Lines of our own shape, to be appended later.
/// A bad record is an error.
pub fn as_own_lines(name: &str, input: ByteStream, rules: Arc<Rules>) -> Result<Vec<u8>> {
    let mut lines = Vec::new();
    for batch in ingest::read_whole(name, Content::Bytes(input), rules, MAX_BODY_BYTES)? {
        LineDelimitedWriter::new(&mut lines).write(&batch.events)?;
    }
    Ok(lines)
}

/// Reads an input, expanded into its files, for sending to a server.
pub struct Exporter {
    inputs: Vec<Input>,
    rules: Rules,
    has_batch_id: bool,
}

/// The new events of one input, as JSON Lines of our own shape.
#[derive(Default)]
struct InputEvents {
    events: Vec<u8>,
    violations: Vec<u8>,
    quarantined: u64,
    marks: Vec<NewMark>,
}

/// The events of one commit.
pub struct Export {
    /// The events of each input, by the input's position.
    parts: BTreeMap<usize, InputEvents>,
    has_descriptions: bool,
    /// The files skipped and the warnings, which the server knows nothing of.
    summary: Appended,
}

impl Exporter {
    pub async fn new(input: Input, options: &AppendOptions) -> Result<Self> {
        let (rules, mut inputs) = (options.checked_rules()?.clone(), Vec::new());
        for input in input::expand(vec![input], &Store::scratch(), rules.source).await? {
            inputs.push(input.downloaded().await?);
        }
        Ok(Self { inputs, rules, has_batch_id: options.batch_id.is_some() })
    }

    /// The request for the stored marks of the input's files.
    pub async fn question(&self) -> Result<MarksRequest> {
        let mut question = MarksRequest::default();
        for input in self.inputs.iter().filter(|input| !self.has_batch_id && input.is_on_disk()) {
            let (Some(file), rules) = (input.open().await?.file, input.rules(&self.rules)) else { continue };
            let text = blocking(move || FileText::open(file, &rules)).await.map_err(|error| error.at(input.name()))?;
            question.beginnings.insert(text.beginning);
        }
        Ok(question)
    }

    pub async fn read(&self, answer: MarksResponse) -> Result<Export> {
        let history = if self.has_batch_id { History::Ignored } else { History::Server(answer.marks) };
        let mut reading = Reading::new(&self.inputs, &self.rules, history);
        let (mut parts, mut has_descriptions, mut bytes) = (BTreeMap::<usize, InputEvents>::new(), false, 0);
        // A cut-off row's event is not replaced, because a token that can only append must not be able to delete.
        while let Some((position, batch)) = reading.next().await? {
            let part = parts.entry(position).or_default();
            let before = part.events.len() + part.violations.len();
            LineDelimitedWriter::new(&mut part.events).write(&batch.events)?;
            if let Some(bad) = &batch.violations {
                LineDelimitedWriter::new(&mut part.violations).write(bad)?;
                part.quarantined += bad.num_rows() as u64;
            }
            has_descriptions |= batch.has_descriptions;
            bytes += part.events.len() + part.violations.len() - before;
            if bytes > MAX_BODY_BYTES {
                let message = format!("with {}, the append is too large for a server", self.inputs[position].name());
                return Err(Error::new(ErrorKind::TooLarge, message).with_hint("send fewer events at a time"));
            }
        }
        let (summary, marks) = reading.finish();
        for (position, mark) in marks {
            parts.entry(position).or_default().marks.push(mark);
        }
        Ok(Export { parts, has_descriptions, summary })
    }
}

impl InputEvents {
    /// A store may record a file that came through a server under this batch id, instead of a mark.
    fn old_batch_id(&self) -> Option<String> {
        let is_file = !self.marks.is_empty() && !self.events.is_empty();
        is_file.then(|| format!("file:{:032x}", XxHash3_128::oneshot(&self.events)))
    }
}

impl Export {
    /// The request that asks which of the files are recorded under a batch id instead of a mark.
    pub fn question(&self) -> MarksRequest {
        MarksRequest {
            batch_ids: self.parts.values().filter_map(InputEvents::old_batch_id).collect(),
            ..Default::default()
        }
    }

    pub fn leave_out(&mut self, answer: &MarksResponse) {
        let before = self.parts.len();
        self.parts.retain(|_, part| part.old_batch_id().is_none_or(|id| !answer.batch_ids.contains(&id)));
        self.summary.files_skipped += (before - self.parts.len()) as u64;
    }

    /// The summary of the append, if everything in it has been appended before.
    pub fn if_already_committed(&self) -> Option<Appended> {
        let is_empty = self.parts.values().all(|part| part.events.is_empty() && part.violations.is_empty());
        (is_empty && self.summary.files_skipped > 0)
            .then(|| Appended { outcome: Outcome::AlreadyCommitted, ..self.summary.clone() })
    }

    pub fn has_marks(&self) -> bool {
        self.parts.values().any(|part| !part.marks.is_empty())
    }

    /// Moves the events into a request body, and returns the media type and the body.
    pub fn take_body(&mut self) -> (&'static str, Bytes) {
        let (mut media_type, mut body) = ("application/x-ndjson", Vec::new());
        if self.has_marks() || self.has_descriptions {
            let marks = self.parts.values().flat_map(|part| part.marks.clone()).collect();
            let preface = Preface { marks, has_descriptions: self.has_descriptions };
            (media_type, body) = (PREFACED_EVENTS, serde_json::to_vec(&preface).expect("it has a JSON form"));
            body.push(b'\n');
        }
        for part in self.parts.values_mut() {
            body.extend(std::mem::take(&mut part.events));
            body.extend(std::mem::take(&mut part.violations));
        }
        (media_type, body.into())
    }

    /// Adds the client's counts and warnings to the server's summary.
    pub fn summary(self, mut appended: Appended) -> Appended {
        // To the server, what was quarantined here is an event like any other.
        let quarantined = self.parts.values().map(|part| part.quarantined).sum::<u64>().min(appended.events);
        appended.events -= quarantined;
        appended.quarantined += quarantined;
        appended.files_skipped = self.summary.files_skipped;
        appended.warnings.extend(self.summary.warnings);
        appended
    }
}
