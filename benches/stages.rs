//! Criterion benchmarks of parsing, encoding and querying, on a store in memory.

use std::sync::Arc;

use bytes::Bytes;
use criterion::{BatchSize, Criterion, Throughput};
use runlog::object_store::memory::InMemory;
use runlog::{AppendOptions, Input, Log, MaintainOptions};

const EVENTS: u64 = 100_000;

fn workload() -> Bytes {
    let event = |n: u64| {
        let (day, second, resource, run) = (1 + n * 28 / EVENTS, n % 60, n * 7919 % 500, n / 4);
        format!(
            r#"{{"occurred_at":"2026-02-{day:02}T10:00:{second:02}Z","event_type":"run.completed","resource_type":"sync","resource_id":"r{resource}","run_id":"run-{run}","metrics":{{"rows":{n}}},"attributes":{{"region":"eu-{second}"}}}}"#
        ) + "\n"
    };
    (0..EVENTS).map(event).collect::<String>().into()
}

fn main() {
    let runtime = tokio::runtime::Runtime::new().expect("a runtime");
    let append = |lines: &Bytes| {
        let log = Log::from_store(Arc::new(InMemory::new()), Default::default());
        runtime.block_on(log.append_from([Input::bytes(lines.clone())], &AppendOptions::default())).map(|_| log)
    };
    let lines = workload();
    let stored = || append(&lines).expect("the workload is valid");
    let mut criterion = Criterion::default().sample_size(20).configure_from_args();
    let mut group = criterion.benchmark_group("events");
    group.throughput(Throughput::Elements(EVENTS));

    // A bad last line makes the append stop after parsing everything, and before encoding anything.
    let refused = Bytes::from([&lines[..], b"{"].concat());
    group.bench_function("parse", |bench| bench.iter(|| append(&refused).expect_err("the last line is bad")));
    group.bench_function("parse and encode", |bench| bench.iter(stored));
    group.bench_function("encode for compaction", |bench| {
        let compact = |log: Log| runtime.block_on(log.maintain(MaintainOptions::default())).expect("it compacts");
        bench.iter_batched(stored, compact, BatchSize::PerIteration);
    });

    let log = stored();
    for (name, sql) in [
        ("query one run", "SELECT * FROM observability_events WHERE run_id = 'run-777'"),
        ("query JSON", "SELECT attributes->>'region', count(*) FROM observability_events GROUP BY 1"),
        ("query a view", "SELECT status, count(*) FROM runs GROUP BY 1"),
    ] {
        group.bench_function(name, |bench| {
            bench.iter(|| runtime.block_on(async { log.query(sql).await?.batches().await }).expect("it runs"))
        });
    }
    group.finish();
    criterion.final_summary();
}
