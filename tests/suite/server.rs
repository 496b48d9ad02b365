//! The server, over real sockets. `tests/outside` tries it with other people's clients.

mod files;

use std::time::Duration;

use futures::future::join_all;
use reqwest::{Client, StatusCode};
use runlog::{Clock, ErrorKind, Event, Log, Resource, Server};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio_util::task::AbortOnDropHandle;

use crate::readers::by_sql;
use crate::support::*;

struct Running {
    url: String,
    postgres: std::net::SocketAddr,
    client: Client,
    _task: AbortOnDropHandle<runlog::Result<()>>,
}

impl Running {
    async fn start(log: &Log) -> Self {
        let server = Server::bind(log.clone(), "127.0.0.1:0", Some("127.0.0.1:0")).await.unwrap();
        Self {
            url: server.url(),
            postgres: server.postgres_address().unwrap(),
            client: Client::builder().no_proxy().build().unwrap(),
            _task: AbortOnDropHandle::new(tokio::spawn(server.run(std::future::pending()))),
        }
    }

    async fn post(&self, route: &str, headers: &[(&str, &str)], body: impl Into<String>) -> (StatusCode, String) {
        let mut request = self.client.post(format!("{}{route}", self.url)).body(body.into());
        for (name, value) in headers {
            request = request.header(*name, *value);
        }
        let response = request.send().await.unwrap();
        (response.status(), response.text().await.unwrap())
    }
}

fn line(number: i64) -> String {
    serde_json::to_string(&numbered(number)).unwrap()
}

#[tokio::test(flavor = "multi_thread")]
async fn concurrent_posts_are_stored_once_and_a_bad_one_fails_alone() {
    let log = memory("");
    let server = Running::start(&log).await;
    let post = async |number: i64| {
        let body = if number == 7 { "{".to_owned() } else { line(number) };
        server.post("/v1/events", &[("idempotency-key", &number.to_string())], body).await.0
    };
    let statuses = join_all((0..10).chain(0..10).map(post)).await;
    assert_eq!(statuses.iter().filter(|status| **status == StatusCode::BAD_REQUEST).count(), 2);
    assert_eq!(statuses.iter().filter(|status| **status == StatusCode::OK).count(), 18);
    assert_eq!(by_sql(&log).await, [0, 1, 2, 3, 4, 5, 6, 8, 9]);
}

#[tokio::test(flavor = "multi_thread")]
async fn sql_is_answered_over_http_and_the_postgresql_protocol() {
    let log = memory("");
    log.append([numbered(12345)]).await.unwrap();
    let (server, sql) = (Running::start(&log).await, "SELECT run_id FROM observability_events");
    assert_eq!(server.post("/v1/sql", &[], sql).await, (StatusCode::OK, "{\"run_id\":\"12345\"}\n".to_owned()));
    assert_eq!(server.post("/v1/sql", &[("accept", "text/csv")], sql).await.1, "run_id\n12345\n");
    assert_eq!(server.post("/v1/sql", &[], "DROP TABLE runs").await.0, StatusCode::BAD_REQUEST);

    let framed = |body: &[u8]| [&(body.len() as u32 + 4).to_be_bytes(), body].concat();
    let startup = framed(b"\0\x03\0\0user\0anyone\0\0");
    let query = [b"Q".to_vec(), framed(format!("{sql}\0").as_bytes())].concat();
    let mut socket = tokio::net::TcpStream::connect(server.postgres).await.unwrap();
    let mut replies = Vec::new();
    for message in [startup, query] {
        socket.write_all(&message).await.unwrap();
        replies.clear();
        while !replies.ends_with(b"Z\0\0\0\x05I") {
            assert!(socket.read_buf(&mut replies).await.unwrap() > 0, "{replies:?}");
        }
    }
    assert!(String::from_utf8_lossy(&replies).contains("12345"));
}

#[tokio::test(flavor = "multi_thread")]
async fn rows_as_text_keep_columns_of_one_name_apart_and_numbers_exact() {
    let server = Running::start(&memory("")).await;
    let as_text = async |sql| server.post("/v1/sql", &[("accept", "application/vnd.runlog.rows")], sql).await.1;
    let join = "SELECT * FROM (SELECT 9007199254740993 AS n) AS a, (SELECT 'NaN'::double AS n, NULL::text AS t) AS b";
    let fields = r#"[{"name":"n","type":"Int64"},{"name":"n","type":"Float64"},{"name":"t","type":"Utf8View"}]"#;
    assert_eq!(as_text(join).await, format!("{fields}\n[\"9007199254740993\",\"NaN\",null]\n"));
    assert_eq!(as_text("SELECT 1 AS n WHERE false").await, "[{\"name\":\"n\",\"type\":\"Int64\"}]\n");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_control_acts_on_exactly_one_known_resource() {
    let log = memory("");
    log.append(["a", "*"].map(|id| Event::new("run.completed").resource(&Resource::new("sync", id)))).await.unwrap();
    let server = Running::start(&log).await;
    let order = async |kind: &str, action: &str, id: &str| {
        let body = format!(r#"{{"action": {action}, "resource": {{"type": "sync", "id": "{id}"}}}}"#);
        server.post("/v1/control", &[("content-type", kind)], body).await.0.as_u16()
    };
    assert_eq!(order("text/plain", r#""pause""#, "a").await, 415);
    assert_eq!(order("application/json", r#""pause""#, "b").await, 404);
    for bad in [r#""mute""#, r#""pause", "for": "1h""#, r#""mute", "for": "999999999y""#, r#""erase""#] {
        assert_eq!(order("application/json", bad, "a").await, 400, "{bad}");
    }
    assert_eq!(order("application/json", r#""pause""#, "*").await, 204);
    assert_eq!(
        rows(&log, "SELECT resource_id, action, author FROM user_actions").await,
        ["*|resource.paused|localhost"]
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn without_tokens_only_loopback_is_served() {
    let log = memory("");
    assert_eq!(Server::bind(log.clone(), "0.0.0.0:0", None).await.unwrap_err().kind(), ErrorKind::BadSettings);
    let server = Running::start(&log).await;
    let (status, _) = server.post("/v1/events", &[("origin", "https://example.com")], line(1)).await;
    assert_eq!(status, StatusCode::FORBIDDEN);
}

#[tokio::test(flavor = "multi_thread")]
async fn the_monitor_runs_when_its_time_comes() {
    let clock = Clock::manual(hour(0));
    let log = memory("serve.maintain_every = '0s'").with_clock(clock.clone());
    log.append([Event::new("run.started").occurred_at(hour(0)).resource(&Resource::new("sync", "a"))]).await.unwrap();
    let _server = Running::start(&log).await;
    eventually(async || {
        clock.advance(Duration::from_secs(600));
        one(&log, "SELECT status FROM runs").await == "failed"
    })
    .await;
}
