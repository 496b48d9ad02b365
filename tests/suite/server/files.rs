//! Files appended through a server, as the Python package does it.

use std::path::Path;

use futures::future::join_all;
use runlog::client::{Client, Options};
use runlog::{AppendOptions, Appended, Input, Outcome};
use serde_json::json;

use super::{Running, line};
use crate::readers::by_sql;
use crate::support::*;

fn client_of(server: &Running, destination: Option<&str>) -> Client {
    Client::start(Options {
        location: server.url.clone(),
        destination: destination.map(Into::into),
        ..Options::default()
    })
}

async fn send(client: &Client, path: &Path) -> runlog::Result<Appended> {
    client.append(Input::path(path), AppendOptions::default()).await
}

fn write(path: &Path, numbers: std::ops::Range<i64>) {
    std::fs::write(path, numbers.map(|number| line(number) + "\n").collect::<String>()).unwrap();
}

#[tokio::test(flavor = "multi_thread")]
async fn a_folder_is_one_commit_and_each_of_its_lines_is_stored_once() {
    let (folder, log) = (tempfile::tempdir().unwrap(), memory(""));
    let server = Running::start(&log).await;
    let (client, [a, b, c]) = (client_of(&server, None), ["a", "b", "c"].map(|name| folder.path().join(name)));
    let summary = async || {
        let done = send(&client, folder.path()).await.unwrap();
        (done.outcome, done.events, done.files_skipped)
    };
    write(&a, 0..2);
    write(&b, 2..4);
    std::fs::write(&c, "{").unwrap();
    assert!(send(&client, folder.path()).await.unwrap_err().message().contains("c:1:"));
    write(&c, 4..6);
    assert_eq!(summary().await, (Outcome::Committed, 6, 0));
    assert_eq!(one(&log, "SELECT count(DISTINCT ingested_at) FROM observability_events").await, "1");
    assert_eq!(summary().await, (Outcome::AlreadyCommitted, 0, 3));

    // It makes no difference whether a file went through the server or straight to the store.
    write(&c, 4..7);
    assert_eq!(append_file(&log, folder.path()).await.unwrap().events, 1);
    write(&c, 4..9);
    let racing = join_all([summary(), summary(), summary()]).await;
    assert_eq!(racing.iter().map(|(_, events, _)| events).sum::<u64>(), 2);
    assert_eq!(by_sql(&log).await, Vec::from_iter(0..9));
    assert_eq!(send(&client_of(&server, Some("acme")), folder.path()).await.unwrap().events, 9);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_manifest_describes_only_what_has_changed() {
    let log = memory("");
    let server = Running::start(&log).await;
    let client = client_of(&server, None);
    for (at, owner, stored) in [(1, "ann", 1), (2, "ann", 0), (3, "bo", 1)] {
        let metadata =
            json!({"dbt_schema_version": "https://schemas.getdbt.com/dbt/manifest/v12.json", "generated_at": hour(at)});
        let manifest = json!({"metadata": metadata, "nodes": {"model.shop.a": {"meta": {"owner": owner}}}});
        let done = client.append(Input::bytes(manifest.to_string()), AppendOptions::default()).await.unwrap();
        assert_eq!(done.events, stored);
    }
}
