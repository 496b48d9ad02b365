//! The buffered writer and the run handle.

use std::time::Duration;

use futures::FutureExt;
use runlog::{Clock, Control, ErrorKind, Event, Resource, WriterOptions};

use crate::faulty::{Fault, Faulty, Script};
use crate::readers::by_sql;
use crate::support::*;

fn only_on_request() -> WriterOptions {
    WriterOptions::default().flush_age(Duration::from_secs(3600))
}

#[tokio::test(flavor = "multi_thread")]
async fn clones_share_a_small_buffer_and_lose_nothing() {
    let log = memory("");
    let writer = log.writer(only_on_request().flush_bytes(2000));
    let tasks = (0..4).map(|task| {
        let writer = writer.clone();
        tokio::spawn(async move {
            for number in 0..50 {
                writer.write(numbered(task * 50 + number)).await.unwrap();
            }
        })
    });
    futures::future::try_join_all(tasks).await.unwrap();
    assert!(count(&log).await > 100, "it flushed by size");
    writer.close().await.unwrap();
    assert_eq!(by_sql(&log).await, Vec::from_iter(0..200));
    assert!(writer.write(numbered(0)).await.is_err());
}

#[tokio::test]
async fn an_old_event_is_flushed_without_being_asked() {
    let clock = Clock::manual(hour(0));
    let log = memory("").with_clock(clock.clone());
    let writer = log.writer(only_on_request());
    writer.write(numbered(1)).await.unwrap();
    clock.advance(Duration::from_secs(3600));
    eventually(async || log.query("SELECT 1").await.is_ok()).await;
    assert_eq!(count(&log).await, 1);
}

#[tokio::test]
async fn writes_wait_only_for_a_full_buffer_and_failures_lose_nothing() {
    let store = Faulty::default();
    let writer = store.log("").writer(only_on_request().flush_bytes(1000));
    store.fail_from_now(Fault::Before);
    let mut written = 0;
    while let Some(outcome) = writer.write(numbered(written)).now_or_never() {
        outcome.unwrap();
        written += 1;
    }
    assert!((20..40).contains(&written), "{written}");
    assert_eq!(writer.write(numbered(999)).await.unwrap_err().kind(), ErrorKind::Unavailable);
    assert!(writer.flush().await.is_err() && writer.close().await.is_err());

    store.play(Script::default());
    writer.close().await.unwrap();
    assert_eq!(by_sql(&store.log("")).await, Vec::from_iter(0..written));
}

#[tokio::test]
async fn retry_after_lost_reply_commits_once() {
    let (store, commit) = (Faulty::default(), Faulty::call_of_first_append("create delta").await);
    store.play(Script { faults: vec![(commit..usize::MAX, Fault::After)], ..Script::default() });
    let writer = store.log("").writer(only_on_request());
    writer.write(numbered(1)).await.unwrap();
    assert_eq!(writer.flush().await.unwrap_err().kind(), ErrorKind::OutcomeUnknown);

    store.play(Script::default());
    writer.write(numbered(2)).await.unwrap();
    writer.close().await.unwrap();
    assert_eq!(by_sql(&store.log("")).await, [1, 2]);
}

#[tokio::test]
async fn an_invalid_event_fails_its_own_write_and_no_other() {
    let log = memory("");
    let writer = log.writer(only_on_request());
    writer.write(numbered(1)).await.unwrap();
    assert_eq!(writer.write(Event::new(" ")).await.unwrap_err().kind(), ErrorKind::BadInput);
    writer.close().await.unwrap();
    assert_eq!(count(&log).await, 1);
}

#[tokio::test]
async fn a_run_dropped_unfinished_has_failed() {
    let log = memory("");
    let writer = log.writer(only_on_request());
    let start = |id| Event::new("run.started").resource(&Resource::new("sync", id));
    drop(writer.start_run(start("dropped")).await.unwrap());
    let mut run = writer.start_run(start("finished")).await.unwrap();
    run.metric("rows", 7);
    run.complete().await.unwrap();
    let runs = rows(&log, "SELECT resource_id, status, row_count, error_message FROM runs ORDER BY 1").await;
    assert_eq!(runs, ["dropped|failed|NULL|the run was dropped before it finished", "finished|completed|7|NULL"]);
}

#[tokio::test]
async fn a_run_takes_its_times_and_heartbeats_from_the_clock() {
    let clock = Clock::manual(hour(0));
    let log = memory("").with_clock(clock.clone());
    let writer = log.writer(only_on_request());
    let run = writer.start_run(Event::new("run.started").resource(&Resource::new("sync", "a"))).await.unwrap();
    clock.advance(Duration::from_secs(301));
    eventually(async || writer.flush().await.is_ok() && count(&log).await == 2).await;
    run.complete().await.unwrap();
    let sql = "SELECT started_at, duration_ms, now() = ended_at FROM runs";
    assert_eq!(one(&log, sql).await, "2026-03-01T00:00:00Z|301000|true");
}

#[tokio::test]
async fn a_paused_resource_does_not_start_a_run() {
    let (log, job) = (memory(""), Resource::new("job", "a"));
    log.control(Control::Pause, "job/a", None, "on-call").await.unwrap();
    let writer = log.writer(only_on_request());
    let error = writer.start_run(Event::new("run.started").resource(&job).destination_id("acme")).await.unwrap_err();
    assert!(error.kind() == ErrorKind::Paused && error.message().contains("runlog resume job/a"), "{error}");
    writer.close().await.unwrap();
    assert_eq!(count(&log).await, 1);
}

#[tokio::test]
async fn a_trial_that_may_run_has_taken_starts_and_its_success_lifts_the_pause() {
    let (clock, job) = (Clock::manual(hour(0)), Resource::new("job", "a"));
    let log = memory("monitor.pause_after = 1").with_clock(clock.clone());
    let writer = log.writer(only_on_request());
    let start = async || writer.start_run(Event::new("run.started").resource(&job)).await;
    start().await.unwrap().fail("no").await.unwrap();
    log.monitor(clock.now()).await.unwrap();
    assert_eq!(start().await.unwrap_err().kind(), ErrorKind::Paused);
    clock.advance(Duration::from_secs(3700));
    assert!(log.may_run(&job, None).await.unwrap());
    let trial = start().await.unwrap();
    assert_eq!(start().await.unwrap_err().kind(), ErrorKind::Paused);
    trial.complete().await.unwrap();
    assert!(!log.is_paused(&job, None).await.unwrap());
}

#[tokio::test]
async fn a_run_dropped_with_its_writer_is_still_stored() {
    let log = memory("");
    drop(log.writer(only_on_request()).start_run(Event::new("run.started").resource_id("a")).await.unwrap());
    eventually(async || log.query("SELECT 1").await.is_ok()).await;
    assert_eq!(one(&log, "SELECT status FROM runs").await, "failed");
}

/// The test runs itself again as the job, since only a new process can be given an environment.
#[cfg(unix)]
#[tokio::test]
async fn a_rust_job_is_masked_spooled_and_nested_as_a_wrapped_one_is() {
    if let Ok(password) = std::env::var("RUNLOG_TEST_JOB_PASSWORD") {
        let writer = on_disk("runlog-data".as_ref(), "").await.writer(only_on_request());
        std::fs::write("runlog-data", "the store cannot be written").unwrap();
        let start = Event::new("run.started").resource(&Resource::new("job", "rust")).attribute("login", &*password);
        let mut run = writer.start_run(start).await.unwrap();
        run.metric("source", "postgres://app:s3/cret@db/x");
        let error = run.fail(format!("{password} was refused")).await.unwrap_err();
        assert!(error.message().contains("wait for the next run"), "{error}");
        return;
    }
    let shell = crate::cli::Shell::new();
    let mut job = shell.program(std::env::current_exe().unwrap().to_str().unwrap());
    job.args(["--exact", "writer::a_rust_job_is_masked_spooled_and_nested_as_a_wrapped_one_is"]);
    let output = job.env("RUNLOG_TEST_JOB_PASSWORD", "hunter22").env("RUNLOG_RUN_ID", "outer").output().unwrap();
    assert!(output.status.success(), "{output:?}");
    let spooled = files_under(&shell.0.path().join("spool"));
    let spooled: String = spooled.iter().map(|file| std::fs::read_to_string(file).unwrap()).collect();
    assert!(spooled.contains("run.failed") && !spooled.contains("hunter22") && !spooled.contains("cret"), "{spooled}");

    std::fs::remove_file(shell.0.path().join("runlog-data")).unwrap();
    shell.ok(&["run", "--resource", "job/next", "--", "true"]);
    let sql = "SELECT status, parent_run_id, error_message FROM runs WHERE resource_id = 'rust'";
    assert_eq!(shell.sql(sql), "failed,outer,*** was refused");
}
