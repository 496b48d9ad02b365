//! Following a pipe, or any other input that cannot be read again.

use std::io::Read;
use std::pin::pin;

use tokio::sync::mpsc;

use super::cutter::{Cut, LineCutter};
use super::options::Appended;
use super::pending::{MAX_CONFLICTS, PendingEvents};
use crate::clock::expiry;
use crate::error::Result;
use crate::ingest::unreadable;
use crate::table::TransactionId;

pub(super) async fn follow_stream(
    stream: Box<dyn Read + Send>,
    pending: PendingEvents,
    stop: impl Future<Output = ()>,
) -> Result<Appended> {
    let (sender, mut readings) = mpsc::channel(2);
    // A dedicated thread: at exit, the runtime would wait for one of its own that is blocked reading a pipe.
    std::thread::spawn(move || read_stream(stream, &sender));
    let id = format!("stream:{}", uuid::Uuid::new_v4().simple());
    let (mut follower, mut stop, mut stopping) = (StreamFollower { pending, id, commits: None }, pin!(stop), false);
    loop {
        tokio::select! {
            biased;
            () = &mut stop, if !stopping => {
                stopping = true;
                // What the reader has already taken from the pipe is still drained below.
                readings.close();
            }
            () = expiry(&mut follower.pending.due) => follower.commit().await?,
            reading = readings.recv() => {
                let Some(reading) = reading else { break };
                let cuts = reading.map_err(|error| unreadable(error).at(&follower.pending.name))?;
                if follower.pending.take(cuts).await? {
                    follower.commit().await?;
                }
            }
        }
    }
    follower.commit().await?;
    Ok(follower.pending.total)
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
    pending: PendingEvents,
    /// The transaction id that counts this follower's commits, so that one with a lost reply is not made twice.
    id: String,
    commits: Option<i64>,
}

impl StreamFollower {
    async fn commit(&mut self) -> Result<()> {
        for _ in 0..MAX_CONFLICTS {
            if self.pending.is_empty() {
                return Ok(());
            }
            let count = TransactionId { expires: true, ..TransactionId::increment(&self.id, self.commits) };
            let next = Some(count.value);
            self.commits = match self.pending.commit(vec![count]).await? {
                true => next,
                false => self.pending.appender.table().latest().await?.transaction_value(&self.id)?,
            };
            if self.commits == next {
                self.pending.clear();
            }
        }
        Err(self.pending.too_many_conflicts())
    }
}
