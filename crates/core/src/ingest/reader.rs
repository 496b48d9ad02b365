//! Reading one input from its start to its end.

use std::sync::{Arc, Mutex};

use tokio::sync::mpsc;

use super::Rules;
use super::container::{Chunk, Container, Content};
use super::numbers::DecimalMark;
use super::parse::{Parsed, Parser};
use super::record::Record;
use super::sequence::{EventBatch, Sequencer};
use super::text::{ByteStream, Failure};
use crate::error::{Error, ErrorKind, Result};
use crate::json::Scanner;
use crate::task::{blocking, threads};

/// After sending a part larger than this, a worker waits until it is received before making another.
const LARGE_PART_BYTES: usize = 16 << 20;

/// The parts of a chunk that is still being parsed.
type PendingChunk = mpsc::Receiver<Result<Parsed, Failure>>;
/// The container and the chunk queue that the workers share. `None` once the input has ended.
type Feed = Mutex<Option<(Container, mpsc::Sender<PendingChunk>)>>;

/// Parses on all cores, and hands over the events in order.
pub struct Reader {
    pending: mpsc::Receiver<PendingChunk>,
    current: Option<PendingChunk>,
    sequencer: Sequencer,
}

impl Reader {
    pub(crate) async fn open(name: &str, content: Content, rules: &Arc<Rules>) -> Result<Self> {
        let (sender, pending) = mpsc::channel(4 * threads());
        let sequencer = Sequencer::new(name.to_owned(), rules.clone(), 0);
        let rules = rules.clone();
        blocking(move || {
            let container = Container::open(content, &|names| rules.is_header(names))?;
            let rules = for_container(rules, &container);
            let workers = if container.is_small() { 1 } else { threads() };
            let feed = Arc::new(Mutex::new(Some((container, sender))));
            // Dedicated threads: at exit, the runtime would wait for one of its own that is blocked reading a pipe.
            for _ in 0..workers {
                let (feed, rules) = (feed.clone(), rules.clone());
                std::thread::spawn(move || work(&feed, rules));
            }
            Ok(())
        })
        .await
        .map_err(|error: Error| error.at(name))?;
        Ok(Self { pending, current: None, sequencer })
    }

    pub(crate) async fn next(&mut self) -> Result<Option<EventBatch>> {
        if self.current.is_none() {
            self.current = self.pending.recv().await;
        }
        let Some(parts) = &mut self.current else { return Ok(None) };
        // Only a panic ends a chunk before its last part, and passing over it would lose events.
        let parsed = parts.recv().await.unwrap_or_else(|| Err(Error::input("the parser crashed").into()));
        let parsed = parsed.map_err(|failure| self.sequencer.locate(failure))?;
        if parsed.lines.is_some() {
            self.current = None;
        }
        self.sequencer.accept(parsed).map(Some)
    }

    /// For each mapping, whether any record so far had a value for it.
    pub(crate) fn matched(&self) -> &[bool] {
        self.sequencer.matched()
    }
}

pub(super) fn decimal_mark(container: &Container) -> DecimalMark {
    if container.may_have_decimal_commas() { DecimalMark::Unknown } else { DecimalMark::Point }
}

fn for_container(mut rules: Arc<Rules>, container: &Container) -> Arc<Rules> {
    if rules.decimal_mark != decimal_mark(container) {
        Arc::make_mut(&mut rules).decimal_mark = decimal_mark(container);
    }
    rules
}

/// Reads an input into memory, on this thread. It is refused if its events take more than `max_bytes`.
pub fn read_whole(name: &str, content: Content, rules: Arc<Rules>, max_bytes: usize) -> Result<Vec<EventBatch>> {
    let mut container = Container::open(content, &|names| rules.is_header(names)).map_err(|error| error.at(name))?;
    let rules = for_container(rules, &container);
    let (mut sequencer, mut parser) = (Sequencer::new(name.to_owned(), rules.clone(), 0), Parser::new(rules));
    let (mut chunk, mut batches, mut bytes) = (Chunk::default(), Vec::new(), 0);
    while container.next(&mut chunk).map_err(|failure| sequencer.locate(failure))? {
        let mut keep = |parsed| {
            bytes += batches.push_mut(sequencer.accept(parsed)?).bytes();
            if bytes > max_bytes {
                let message = format!("{name}: its events come to more than {}", bytesize::ByteSize(max_bytes as u64));
                return Err(Error::new(ErrorKind::TooLarge, message).with_hint("send fewer at a time"));
            }
            Ok(())
        };
        let mut kept = Ok(());
        parser.parse(&chunk, |parsed| {
            if kept.is_ok() {
                kept = keep(parsed);
            }
            kept.is_ok()
        });
        kept?;
    }
    Ok(batches)
}

/// Visits each record of an input, for tables other than the events. Errors get the file and line.
pub(crate) fn for_each_record(
    name: &str,
    content: Content,
    is_header: &dyn Fn(&[String]) -> bool,
    visit: impl FnMut(&Record<'_>, DecimalMark) -> Result<()>,
) -> Result<()> {
    visit_records(name, Container::open(content, is_header).map_err(|error| error.at(name))?, visit)
}

pub(super) fn visit_records(
    name: &str,
    mut container: Container,
    mut visit: impl FnMut(&Record<'_>, DecimalMark) -> Result<()>,
) -> Result<()> {
    let mark = decimal_mark(&container);
    let mut visit = |record: &Record<'_>| visit(record, mark);
    let (mut chunk, mut before) = (Chunk::default(), 0);
    let locate = |error: Error, line: u64| error.at(format!("{name}:{line}"));
    while container.next(&mut chunk).map_err(|failure| locate(failure.error, failure.line.unwrap_or(before + 1)))? {
        before += match &chunk {
            Chunk::Text(text) => text.records(|line, _, json| {
                json.and_then(|json| each_object(json, &mut visit)).map_err(|error| locate(error, before + line))
            })?,
            typed => typed.typed_records(|line, record| {
                record.check_limits().and_then(|()| visit(record)).map_err(|error| locate(error, before + line))
            })?,
        };
    }
    Ok(())
}

fn each_object(json: &str, visit: &mut impl FnMut(&Record<'_>) -> Result<()>) -> Result<()> {
    let (mut scanner, mut record) = (Scanner::new(json), Record::default());
    while scanner.peek().is_some() {
        record.read(&mut scanner)?;
        visit(&record)?;
    }
    Ok(())
}

/// The input as bytes, for the calls that read lines. Rows and typed events become JSON Lines.
pub fn into_bytes(name: &str, content: Content) -> Result<ByteStream> {
    if let Content::Bytes(bytes) = content {
        return Ok(bytes);
    }
    let mut lines = String::new();
    for_each_record(name, content, &|_| false, |record, _| {
        lines.extend([&record.to_json(), "\n"]);
        Ok(())
    })?;
    Ok(Box::new(std::io::Cursor::new(lines)))
}

/// A worker's loop: reads a chunk under the lock, and parses it outside the lock.
fn work(feed: &Feed, rules: Arc<Rules>) {
    let (mut parser, mut chunk) = (Parser::new(rules), Chunk::default());
    loop {
        let Ok(mut guard) = feed.lock() else { return };
        let Some((container, queue)) = guard.as_mut() else { return };
        // The chunk is queued before it is read, so that a panic while reading is not mistaken for the end.
        let (parts, pending) = mpsc::channel(1);
        if queue.blocking_send(pending).is_err() {
            return;
        }
        let read = container.next(&mut chunk);
        if !matches!(read, Ok(true)) {
            *guard = None;
        }
        drop(guard);
        // The reader is gone if an earlier chunk failed.
        match read {
            Ok(_) => parser.parse(&chunk, |part| {
                let is_large = part.batch.get_array_memory_size() > LARGE_PART_BYTES;
                parts.blocking_send(Ok(part)).is_ok()
                    && (!is_large || futures::executor::block_on(parts.reserve()).is_ok())
            }),
            Err(failure) => drop(parts.blocking_send(Err(failure))),
        }
    }
}
