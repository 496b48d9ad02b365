//! One suite for every kind of store. Those that need a server are ignored unless asked for, as `.ci/run` does.

use std::sync::Arc;

use futures::future::join_all;
use runlog::object_store::memory::InMemory;
use runlog::object_store::prefix::PrefixStore;
use runlog::object_store::{ObjectStore, local::LocalFileSystem, parse_url_opts};
use runlog::{AppendOptions, EraseOptions, ErrorKind, Input, Log, MaintainOptions, Outcome};

use crate::readers::{assert_all_read, contents};
use crate::support::{append, numbered, required};

const SETTINGS: &str = "maintain.keep_replaced = '0s'";

/// `open` gives a handle that shares nothing with the others but the store, as another process would.
async fn suite(open: impl AsyncFn() -> Log, raw: &dyn ObjectStore) {
    let log = open().await;
    assert_eq!(log.query("SELECT 1").await.unwrap_err().kind(), ErrorKind::NotFound);
    assert_eq!(append(&log, "{\"event_type\":\"no time\"}").await.unwrap_err().kind(), ErrorKind::BadInput);
    assert_eq!(append(&log, "").await.unwrap().outcome, Outcome::Empty);
    assert!(contents(raw).await.is_empty());

    let racers = join_all((0..8).map(|_| async {
        open()
            .await
            .append_from([Input::events([0, 30].map(numbered))], &AppendOptions::default().batch_id("first"))
            .await
    }));
    assert_eq!(
        racers.await.into_iter().filter(|racer| racer.as_ref().unwrap().outcome == Outcome::Committed).count(),
        1
    );

    let overlapping = |from: i64| (from..from + 6).map(|number| numbered(number).event_id(number.to_string()));
    let racers =
        join_all((0..6).map(async |racer| open().await.append(overlapping(100 + 3 * racer)).await.unwrap())).await;
    assert_eq!(
        racers.iter().map(|racer| (racer.events, racer.skipped)).reduce(|a, b| (a.0 + b.0, a.1 + b.1)),
        Some((21, 15))
    );
    let mut expected: Vec<i64> = [0, 30].into_iter().chain(100..121).collect();
    assert_all_read(&log, raw, &expected, "after races").await;

    let appends = async {
        for number in 200..225 {
            open().await.append([numbered(number)]).await.unwrap();
        }
    };
    let maintain = async || {
        for _ in 0..3 {
            open().await.maintain(MaintainOptions::default()).await.unwrap();
        }
    };
    tokio::join!(appends, maintain(), maintain());
    expected.extend(200..225);
    assert_all_read(&open().await, raw, &expected, "after maintain beside appends").await;

    assert_eq!(log.erase("run_id = '30'", &EraseOptions::default().confirmed(true)).await.unwrap().rows, 1);
    expected.retain(|number| *number != 30);
    assert_all_read(&open().await, raw, &expected, "after erase").await;
    assert_eq!(log.verify().await.unwrap().problems, Vec::<String>::new());
}

#[tokio::test(flavor = "multi_thread")]
async fn memory_keeps_the_promises() {
    let store = Arc::new(InMemory::new());
    suite(async || Log::from_store(store.clone(), SETTINGS.parse().unwrap()), &*store).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn disk_keeps_the_promises() {
    let folder = tempfile::Builder::new().prefix("a 100% ödd #name").tempdir().unwrap();
    let raw = LocalFileSystem::new_with_prefix(folder.path()).unwrap();
    suite(async || crate::support::on_disk(folder.path(), SETTINGS).await, &raw).await;
}

async fn bucket_suite<'a>(scheme: &str, options: &[(&'a str, &'a str)]) {
    let url = format!("{scheme}://runlog/{}/store", uuid::Uuid::new_v4());
    let (bucket, prefix) = parse_url_opts(&url.parse().unwrap(), options.iter().copied()).unwrap();
    suite(
        async || Log::open_with(&url, SETTINGS.parse().unwrap(), options).await.unwrap(),
        &PrefixStore::new(bucket, prefix),
    )
    .await;

    let nowhere =
        Log::open_with(format!("{scheme}://no-such-bucket/store"), Default::default(), options).await.unwrap();
    let error = nowhere.append([numbered(1)]).await.unwrap_err();
    assert!(error.message().contains("bucket does not exist"), "{error}");

    let wrong_key =
        |&(name, value): &(&'a str, &'a str)| (name, if name.ends_with("_key") { "d3Jvbmc=" } else { value });
    let stranger =
        Log::open_with(&url, Default::default(), &Vec::from_iter(options.iter().map(wrong_key))).await.unwrap();
    let error = stranger.append([numbered(1)]).await.unwrap_err();
    assert!(error.kind() == ErrorKind::BadSettings && error.message().contains("refused the credentials"), "{error}");
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs RUNLOG_TEST_S3"]
async fn s3_keeps_the_promises() {
    let endpoint = required("RUNLOG_TEST_S3");
    let credentials = [("aws_access_key_id", "runlog"), ("aws_secret_access_key", "runlog-test")];
    bucket_suite("s3", &[[("aws_endpoint", &*endpoint), ("aws_allow_http", "true")], credentials].concat()).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs RUNLOG_TEST_AZURE"]
async fn azure_keeps_the_promises() {
    let endpoint = required("RUNLOG_TEST_AZURE");
    let credentials = [("azure_storage_account_name", "runlog"), ("azure_storage_account_key", "cnVubG9nLXRlc3Q=")];
    bucket_suite("az", &[[("azure_storage_endpoint", &*endpoint), ("azure_allow_http", "true")], credentials].concat())
        .await;
}

/// `tests/outside/gcs.py` stands in for the service.
#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs RUNLOG_TEST_GCS"]
async fn gcs_keeps_the_promises() {
    let key = serde_json::json!({
        "gcs_base_url": required("RUNLOG_TEST_GCS"), "disable_oauth": true, "client_email": "", "private_key": "", "private_key_id": ""
    });
    let options = [("google_service_account_key", &*key.to_string()), ("allow_http", "true")];
    let url = format!("gs://gcs/{}/store", uuid::Uuid::new_v4());
    let (bucket, prefix) = parse_url_opts(&url.parse().unwrap(), options).unwrap();
    suite(
        async || Log::open_with(&url, SETTINGS.parse().unwrap(), &options).await.unwrap(),
        &PrefixStore::new(bucket, prefix),
    )
    .await;
}

#[cfg(feature = "serve")]
#[tokio::test]
async fn a_token_that_a_bucket_quotes_in_its_reply_reaches_no_error() {
    let reply = "<Error><Code>ExpiredToken</Code><Message>It has expired.</Message><Token-0>hunter2</Token-0></Error>";
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let endpoint = format!("http://{}", listener.local_addr().unwrap());
    let bucket = axum::Router::new().fallback(async move || (axum::http::StatusCode::BAD_REQUEST, reply));
    tokio::spawn(axum::serve(listener, bucket).into_future());

    let options = [("aws_endpoint", &*endpoint), ("aws_access_key_id", "id"), ("aws_secret_access_key", "key")];
    let log = Log::open_with("s3://bucket/store", Default::default(), &options).await.unwrap();
    let error = log.append([numbered(1)]).await.unwrap_err();
    assert!(
        error.message().contains("ExpiredToken: It has expired.") && !format!("{error:?}").contains("hunter2"),
        "{error:?}"
    );
}
