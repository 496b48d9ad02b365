//! Runs pull, monitor, deliver and maintain now and then. Each is safe beside other servers and cron jobs doing the same.

use std::sync::Arc;
use std::time::Duration;

use runlog_core::error::{Error, ErrorKind, Result};
use runlog_core::task::lock;
use tokio::sync::Notify;
use tokio_util::sync::CancellationToken;

use super::metrics::Counter;
use super::{Shared, Warn};
use crate::deliver::DeliverOptions;
use crate::log::Log;
use crate::maintain::MaintainOptions;
use crate::pull::PullOptions;

/// How long after the server starts the monitor may wait for the pulls to catch up.
const LONGEST_FIRST_PULL: Duration = Duration::from_mins(10);

pub(super) fn start(shared: &Arc<Shared>, warn: &Warn, stopping: &CancellationToken) {
    let settings = shared.log.settings();
    let timer = |name: String, period| Timer {
        name,
        period,
        early: Arc::default(),
        shared: shared.clone(),
        warn: warn.clone(),
        stopping: stopping.clone(),
    };
    let mut first_pulls = Vec::new();
    for pull in settings.pull.iter().filter(|_| !settings.serve.pull_every.is_zero()) {
        let options = PullOptions::default().name(&pull.name);
        let timer = timer(format!("pull {}", pull.name), settings.serve.pull_every);
        let has_ended = first_pulls.push_mut(CancellationToken::new()).clone();
        timer.early.notify_one();
        timer.start(move |log| {
            let (options, has_ended) = (options.clone(), has_ended.clone().drop_guard());
            async move {
                let _has_ended = has_ended;
                Ok(log.pull(&options).await?.into_iter().filter_map(|report| report.error).collect())
            }
        });
    }
    // Otherwise the monitor would take the time that the server was down for the silence of the pulled jobs.
    let deadline = shared.log.clock().timestamp() + LONGEST_FIRST_PULL;
    timer("monitor".to_owned(), settings.serve.monitor_every).start(move |log| {
        let pulls = futures::future::join_all(first_pulls.iter().cloned().map(CancellationToken::cancelled_owned));
        async move {
            log.clock().timeout(deadline.since(log.clock().timestamp()), pulls).await;
            Ok(log.monitor(log.clock().now()).await?.failures)
        }
    });
    Timer {
        early: shared.committer.needs_upkeep.clone(),
        ..timer("maintain".to_owned(), settings.serve.maintain_every)
    }
    .start(|log| async move { Ok(log.maintain(MaintainOptions::default()).await?.failures) });
    // A timer for each sink, so that a dead one does not set the pace of the others.
    for sink in &settings.sink {
        let options = DeliverOptions::default().sink(&sink.name);
        timer(format!("sink {}", sink.name), settings.serve.deliver_every).start(move |log| {
            let options = options.clone();
            async move { Ok(log.deliver(&options).await?.into_iter().filter_map(|report| report.error).collect()) }
        });
    }
}

struct Timer {
    name: String,
    period: Duration,
    /// Starts a pass before its time.
    early: Arc<Notify>,
    shared: Arc<Shared>,
    warn: Warn,
    stopping: CancellationToken,
}

impl Timer {
    async fn awaits_first_event(&self) -> bool {
        self.shared.log.catalog().events().latest().await.is_ok_and(|snapshot| snapshot.version.is_none())
    }

    fn start<F>(self, pass: impl Fn(Log) -> F + Send + 'static)
    where
        F: Future<Output = Result<Vec<Error>>> + Send + 'static,
    {
        if self.period.is_zero() {
            return;
        }
        tokio::spawn(self.stopping.clone().run_until_cancelled_owned(async move {
            loop {
                // The jitter keeps servers that started together from always racing.
                let wait = self.period.mul_f64(rand::random_range(0.9..1.1));
                self.shared.log.clock().timeout(wait, self.early.notified()).await;
                let failures = match self.shared.queries.spawn(pass(self.shared.log.clone())).await {
                    Ok(Ok(failures)) => failures,
                    Ok(Err(error)) if error.kind() == ErrorKind::NotFound && self.awaits_first_event().await => {
                        Vec::new()
                    }
                    Ok(Err(error)) => vec![error],
                    Err(crash) => vec![Error::unavailable(crash.to_string())],
                };
                match failures.first() {
                    None => lock(&self.shared.failing_timers).remove(&self.name),
                    Some(first) => {
                        lock(&self.shared.failing_timers).insert(self.name.clone(), first.message().to_owned())
                    }
                };
                self.shared.metrics.add(Counter::TimerFailures, failures.len() as u64);
                for failure in failures {
                    (self.warn)(&format!("{}: {}", self.name, failure.message()));
                }
            }
        }));
    }
}
