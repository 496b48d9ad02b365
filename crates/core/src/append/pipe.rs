//! Following a pipe, or any other input that cannot be read again.

use std::io::Read;
use std::pin::pin;

use tokio::sync::mpsc;

use super::cutter::{Cut, LineCutter};
use super::options::Appended;
use super::waiting::{MAX_CONFLICTS, Waiting};
use crate::clock::expiry;
use crate::error::Result;
use crate::ingest::unreadable;
use crate::table::TransactionId;

pub(super) async fn follow_stream(
    stream: Box<dyn Read + Send>,
    waiting: Waiting,
    stop: impl Future<Output = ()>,
) -> Result<Appended> {
    let (sender, mut readings) = mpsc::channel(2);
    // A thread of our own: the runtime would wait at exit for one of its threads that is stuck reading a pipe.
    std::thread::spawn(move || read_stream(stream, &sender));
    let id = format!("stream:{}", uuid::Uuid::new_v4().simple());
    let (mut follower, mut stop, mut stopping) = (StreamFollower { waiting, id, commits: None }, pin!(stop), false);
    loop {
        tokio::select! {
            biased;
            () = &mut stop, if !stopping => {
                stopping = true;
                // What the reader has already taken from the pipe is still drained below.
                readings.close();
            }
            () = expiry(&mut follower.waiting.due) => follower.commit().await?,
            reading = readings.recv() => {
                let Some(reading) = reading else { break };
                let cuts = reading.map_err(|error| unreadable(error).at(&follower.waiting.name))?;
                if follower.waiting.take(cuts).await? {
                    follower.commit().await?;
                }
            }
        }
    }
    follower.commit().await?;
    Ok(follower.waiting.total)
}

fn read_stream(mut stream: Box<dyn Read + Send>, sender: &mpsc::Sender<std::io::Result<Vec<Cut>>>) {
    let (mut cutter, mut buffer) = (LineCutter::default(), vec![0; 256 << 10]);
    while !sender.is_closed() {
        let (cuts, ended) = match stream.read(&mut buffer) {
            Ok(0) => (Ok(Vec::from_iter(cutter.finish())), true),
            Ok(read) => (Ok(cutter.feed(&buffer[..read])), false),
            Err(error) if error.kind() == std::io::ErrorKind::Interrupted => continue,
            Err(error) => (Err(error), true),
        };
        if sender.blocking_send(cuts).is_err() || ended {
            return;
        }
    }
}

struct StreamFollower {
    waiting: Waiting,
    /// The transaction id that counts its commits, so that one with a lost reply is not made twice.
    id: String,
    commits: Option<i64>,
}

impl StreamFollower {
    async fn commit(&mut self) -> Result<()> {
        for _ in 0..MAX_CONFLICTS {
            if self.waiting.is_empty() {
                return Ok(());
            }
            let count = TransactionId { expires: true, ..TransactionId::increment(&self.id, self.commits) };
            let next = Some(count.value);
            self.commits = match self.waiting.commit(vec![count]).await? {
                true => next,
                false => self.waiting.appender.table().latest().await?.transaction_value(&self.id)?,
            };
            if self.commits == next {
                self.waiting.clear();
            }
        }
        Err(self.waiting.too_many_conflicts())
    }
}
