//! Lets concurrent requests share commits. Each arrives parsed, so a bad one has already failed alone.

use std::collections::HashSet;
use std::sync::Arc;

use tokio::sync::{OwnedSemaphorePermit, mpsc, oneshot};

use super::metrics::{Counter, Metrics};
use crate::append::{Appended, Outcome, append_change, nothing_written, push};
use crate::error::{Error, ErrorKind, Result};
use crate::ingest::Piece;
use crate::log::Log;
use crate::table::Mark;

/// How often a commit starts again because another server committed one of its batch ids first.
const MAX_RESTARTS: usize = 64;

struct Request {
    pieces: Vec<Piece>,
    batch: Option<Mark>,
    answer: oneshot::Sender<Result<Appended>>,
    /// Held until the commit, even if the client has left.
    _memory: OwnedSemaphorePermit,
}

pub(super) struct Committer(mpsc::UnboundedSender<Request>);

impl Committer {
    pub(super) fn start(log: Log, metrics: Arc<Metrics>) -> Self {
        let (sender, mut queue) = mpsc::unbounded_channel::<Request>();
        tokio::spawn(async move {
            // Whatever arrives during one commit goes in the next, so the groups grow with the load.
            let mut group = Vec::new();
            while queue.recv_many(&mut group, usize::MAX).await > 0 {
                let answers = commit(&log, &group, &metrics).await.map_err(nothing_written);
                for (index, request) in group.drain(..).enumerate() {
                    let _client_may_be_gone =
                        request.answer.send(answers.as_ref().map(|all| all[index].clone()).map_err(Clone::clone));
                }
            }
        });
        Self(sender)
    }

    /// The events are durable when this returns `Ok`.
    pub(super) async fn append(
        &self,
        pieces: Vec<Piece>,
        batch: Option<Mark>,
        memory: OwnedSemaphorePermit,
    ) -> Result<Appended> {
        let (answer, answered) = oneshot::channel();
        let _answered_below = self.0.send(Request { pieces, batch, answer, _memory: memory });
        answered.await.unwrap_or_else(|_| Err(Error::new(ErrorKind::OutcomeUnknown, "the server is stopping")))
    }
}

async fn commit(log: &Log, group: &[Request], metrics: &Metrics) -> Result<Vec<Appended>> {
    for _ in 0..MAX_RESTARTS {
        let mut staging = log.stage().await?;
        let (mut marks, mut ids, mut is_repeat) = (Vec::new(), HashSet::new(), Vec::new());
        for request in group {
            is_repeat.push(match &request.batch {
                Some(batch) if staging.snapshot().mark(&batch.id)?.is_some() || !ids.insert(&batch.id) => true,
                batch => {
                    marks.extend(batch.clone());
                    false
                }
            });
        }
        let pieces = group.iter().enumerate().filter(|(index, _)| !is_repeat[*index]);
        let pieces: Vec<_> =
            pieces.flat_map(|(index, request)| request.pieces.iter().map(move |piece| (index, piece))).collect();
        for (index, piece) in pieces {
            if let Err(error) = push(&mut staging, piece, index).await {
                staging.abandon().await;
                return Err(error);
            }
        }
        let Some(staged) = staging.commit(append_change(marks)).await? else { continue };
        let answer = |(index, is_repeat)| match is_repeat {
            true => Appended { outcome: Outcome::AlreadyCommitted, ..Appended::default() },
            false => Appended::default().completed_as(&staged, index),
        };
        let answers: Vec<Appended> = is_repeat.into_iter().enumerate().map(answer).collect();
        metrics.add(Counter::Commits, staged.committed.is_some().into());
        metrics.add(Counter::Events, answers.iter().map(|answer| answer.events).sum());
        return Ok(answers);
    }
    Err(Error::unavailable("other writers kept committing the same batch ids"))
}
