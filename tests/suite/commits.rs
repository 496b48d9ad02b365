//! Three things that the promises rest on.

use std::time::Duration;

use futures::future::join_all;
use runlog::chrono::Utc;
use runlog::{AppendOptions, Clock, ErrorKind, Input, MaintainOptions};

use crate::faulty::Faulty;
use crate::readers::{assert_all_read, by_sql, contents};
use crate::support::*;

const DAY: Duration = Duration::from_secs(86_400);
const COMMIT: &str = "create delta/observability_events/_delta_log/";

#[tokio::test]
async fn a_forbidden_upload_cannot_commit() {
    let store = Faulty::default();
    store.log("").append([numbered(1)]).await.unwrap();
    let (writer, gate) = (store.log(""), store.hold(COMMIT));
    let meanwhile = async {
        gate.reached.notified().await;
        let later = store.log_with_clock("", Clock::manual(Utc::now() + 2 * DAY));
        assert_eq!(later.maintain(MaintainOptions::default()).await.unwrap().files_deleted, 1, "the upload");
        gate.open.notify_one();
    };
    let (appended, ()) = tokio::join!(writer.append([numbered(2)]), meanwhile);

    let error = appended.unwrap_err();
    assert!(error.kind() == ErrorKind::Unavailable && error.message().contains("uncommitted files"), "{error}");
    assert_all_read(&store.log(""), &*store.inner, &[1], "after the refusal").await;
}

#[tokio::test]
async fn a_long_stalled_writer_cannot_reuse_a_version() {
    let (store, clock) = (Faulty::default(), Clock::manual(Utc::now()));
    store.log("").append([numbered(0)]).await.unwrap();
    let (writer, gate) = (store.log_with_clock("", clock.clone()), store.hold(COMMIT));
    let batch = AppendOptions::default().batch_id("stalled");
    let meanwhile = async {
        gate.reached.notified().await;
        for number in 1..23 {
            store.log("").append([numbered(number)]).await.unwrap();
        }
        clock.advance(8 * DAY);
        store.log_with_clock("", clock.clone()).maintain(MaintainOptions::default()).await.unwrap();
        let is_free = !contents(&*store.inner)
            .await
            .keys()
            .any(|path| path.ends_with("events/_delta_log/00000000000000000001.json"));
        assert!(is_free, "clean-up has freed the version that the writer is about to take");
        gate.open.notify_one();
    };
    let (appended, ()) = tokio::join!(writer.append_from([Input::events([numbered(99)])], &batch), meanwhile);

    assert_eq!(appended.unwrap_err().kind(), ErrorKind::OutcomeUnknown, "a commit that no reader sees is no success");
    assert_eq!(by_sql(&store.log("")).await, Vec::from_iter(0..23));
    assert_eq!(writer.append_from([Input::events([numbered(99)])], &batch).await.unwrap().events, 1);
    assert_eq!(by_sql(&store.log("")).await, Vec::from_iter((0..23).chain([99])));
}

#[tokio::test]
async fn no_two_commits_share_an_ingested_at_even_if_every_clock_says_the_same() {
    let store = Faulty::default();
    let append = async |number: i64| {
        let log = store.log_with_clock("", Clock::manual(hour(0)));
        log.append([numbered(number), numbered(number + 24)]).await.unwrap();
    };
    join_all((0..8).map(append)).await;
    for number in 8..12 {
        append(number).await;
    }
    let by_time = "SELECT count(*) AS events FROM observability_events GROUP BY ingested_at";
    assert_eq!(rows(&store.log(""), by_time).await, ["2"; 12]);
}
