//! Counters, in Prometheus's text format.

use std::sync::atomic::{AtomicU64, Ordering};

#[derive(Debug, Clone, Copy)]
pub(super) enum Counter {
    Events,
    Commits,
    Requests,
    Refusals,
    Overloads,
    Failures,
    Queries,
    QueriesEnded,
    TimerFailures,
}

/// In the order of [`Counter`].
const NAMES: [(&str, &str); 9] = [
    ("events", "Events stored."),
    ("commits", "Commits made by ingest."),
    ("http_requests", "HTTP requests answered."),
    ("http_refusals", "Requests answered 4xx, other than 429."),
    ("http_overloads", "Requests answered 429."),
    ("http_failures", "Requests answered 5xx."),
    ("queries", "Queries started."),
    ("queries_ended", "Queries that finished, failed or were stopped."),
    ("timer_failures", "Failures in monitor, deliver and maintain."),
];

#[derive(Debug, Default)]
pub(super) struct Metrics {
    counters: [AtomicU64; NAMES.len()],
}

impl Metrics {
    pub(super) fn add(&self, counter: Counter, amount: u64) {
        self.counters[counter as usize].fetch_add(amount, Ordering::Relaxed);
    }

    pub(super) fn render(&self) -> String {
        let counter = |((name, help), value): (&(&str, &str), &AtomicU64)| {
            let (name, value) = (format!("runlog_{name}_total"), value.load(Ordering::Relaxed));
            format!("# HELP {name} {help}\n# TYPE {name} counter\n{name} {value}\n")
        };
        NAMES.iter().zip(&self.counters).map(counter).collect()
    }
}
