//! Reads one input on all cores, and hands over its events in order.

use std::sync::{Arc, Mutex};

use tokio::sync::{mpsc, oneshot};

use super::Rules;
use super::container::{Bytes, Chunk, Container, Failure};
use super::parse::{Parsed, Parser, Piece, Sequencer};
use crate::error::{Error, Result, blocking};

/// The place in the queue of a chunk that is still being parsed.
type Ticket = oneshot::Receiver<Result<Parsed, Failure>>;
/// The container and the queue, until the input ends.
type Feed = Mutex<Option<(Container, mpsc::Sender<Ticket>)>>;

pub(crate) struct Reader {
    tickets: mpsc::Receiver<Ticket>,
    sequencer: Sequencer,
}

impl Reader {
    pub(crate) async fn open(name: &str, source: Bytes, rules: &Arc<Rules>, threads: usize) -> Result<Self> {
        let (sender, tickets) = mpsc::channel(4 * threads);
        let sequencer = Sequencer::new(name.to_owned(), rules.clone(), 0);
        let rules = rules.clone();
        blocking(move || {
            let container = Container::open(source, &|names| rules.is_header(names))?;
            let small = container.is_small();
            let feed = Arc::new(Mutex::new(Some((container, sender))));
            if small {
                work(&feed, rules);
                return Ok(());
            }
            // Threads of our own: the runtime would wait at exit for one of its threads that is stuck reading a pipe.
            for _ in 0..threads {
                let (feed, rules) = (feed.clone(), rules.clone());
                std::thread::spawn(move || work(&feed, rules));
            }
            Ok(())
        })
        .await
        .map_err(|error: Error| error.at(name))?;
        Ok(Self { tickets, sequencer })
    }

    pub(crate) async fn next(&mut self) -> Result<Option<Piece>> {
        let Some(ticket) = self.tickets.recv().await else { return Ok(None) };
        // A ticket is dropped only by a panic, and passing over it would lose events.
        let parsed = ticket.await.unwrap_or_else(|_| Err((None, Error::input("the parser crashed"))));
        let parsed = parsed.map_err(|failure| self.sequencer.locate(failure))?;
        self.sequencer.accept(parsed).map(Some)
    }

    /// For each mapping, whether any record so far had a value for it.
    pub(crate) fn matched(&self) -> &[bool] {
        self.sequencer.matched()
    }
}

/// Reads an input that is small enough to hold in memory, on this thread.
pub(crate) fn read_whole(name: &str, source: Bytes, rules: Arc<Rules>) -> Result<Vec<Piece>> {
    let mut container = Container::open(source, &|names| rules.is_header(names)).map_err(|error| error.at(name))?;
    let (mut sequencer, mut parser) = (Sequencer::new(name.to_owned(), rules.clone(), 0), Parser::new(rules));
    let (mut chunk, mut pieces) = (Chunk::default(), Vec::new());
    while container.next(&mut chunk).map_err(|failure| sequencer.locate(failure))? {
        pieces.push(sequencer.accept(parser.parse(&chunk))?);
    }
    Ok(pieces)
}

/// Takes turns at reading a chunk, and parses it outside the lock.
fn work(feed: &Feed, rules: Arc<Rules>) {
    let (mut parser, mut chunk) = (Parser::new(rules), Chunk::default());
    loop {
        let Ok(mut guard) = feed.lock() else { return };
        let Some((container, queue)) = guard.as_mut() else { return };
        // The ticket is queued first, so that even a panic while reading is not taken for the end.
        let (result, ticket) = oneshot::channel();
        if queue.blocking_send(ticket).is_err() {
            return;
        }
        let read = container.next(&mut chunk);
        if !matches!(read, Ok(true)) {
            *guard = None;
        }
        drop(guard);
        let _reader_may_be_gone = result.send(read.map(|_| parser.parse(&chunk)));
    }
}
