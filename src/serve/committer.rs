//! Lets concurrent requests share commits. Each arrives parsed, so a bad one has already failed alone.

use std::sync::Arc;

use runlog_core::append::{Appended, Appender, Request};
use runlog_core::error::{Error, ErrorKind, Result};
use tokio::sync::{Notify, mpsc, oneshot};

use super::metrics::{Counter, Metrics};
use super::shares::Held;

/// Each commit leaves a small file, and may leave a checkpoint.
const COMMITS_BETWEEN_UPKEEP: u64 = 1000;

struct Waiting {
    request: Request,
    answer: oneshot::Sender<Result<Appended>>,
    /// Held until the commit, even if the client has left.
    _memory: Held,
}

pub(super) struct Committer {
    queue: mpsc::UnboundedSender<Waiting>,
    /// Told when so many commits have been made that `maintain` should not wait for its timer.
    pub needs_upkeep: Arc<Notify>,
}

impl Committer {
    pub(super) fn start(appender: Appender, metrics: Arc<Metrics>) -> Self {
        let (queue, mut waiting) = mpsc::unbounded_channel();
        let needs_upkeep = Arc::new(Notify::new());
        let upkeep = needs_upkeep.clone();
        tokio::spawn(async move {
            // Whatever arrives during one commit goes in the next, so the groups grow with the load.
            let (mut group, mut commits) = (Vec::new(), 0u64);
            while waiting.recv_many(&mut group, usize::MAX).await > 0 {
                commit(&appender, std::mem::take(&mut group), &metrics).await;
                commits += 1;
                if commits.is_multiple_of(COMMITS_BETWEEN_UPKEEP) {
                    upkeep.notify_one();
                }
            }
        });
        Self { queue, needs_upkeep }
    }

    /// The events are durable when this returns `Ok`.
    pub(super) async fn append(&self, request: Request, memory: Held) -> Result<Appended> {
        let (answer, answered) = oneshot::channel();
        let _ = self.queue.send(Waiting { request, answer, _memory: memory });
        answered.await.unwrap_or_else(|_| Err(Error::new(ErrorKind::OutcomeUnknown, "the server is stopping")))
    }
}

async fn commit(appender: &Appender, group: Vec<Waiting>, metrics: &Metrics) {
    let requests: Vec<&Request> = group.iter().map(|waiting| &waiting.request).collect();
    let answers = match appender.commit_together(&requests).await {
        Ok(answers) => {
            metrics.add(Counter::Commits, answers.iter().any(|answer| answer.version.is_some()).into());
            metrics.add(Counter::Events, answers.iter().map(|answer| answer.events).sum());
            answers.into_iter().map(Ok).collect()
        }
        Err(error) => vec![Err(error); group.len()],
    };
    for (waiting, answer) in group.into_iter().zip(answers) {
        // The client may have left.
        let _ = waiting.answer.send(answer);
    }
}
