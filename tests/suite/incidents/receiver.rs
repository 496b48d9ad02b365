//! A sink's other end, on loopback.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex};

use runlog::Clock;
use runlog::chrono::{DateTime, Utc};
use serde_json::Value;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};
use tokio_util::task::AbortOnDropHandle;

#[derive(Default)]
struct State {
    accepted: Vec<(DateTime<Utc>, Value)>,
    to_refuse: usize,
    /// The status of every answer, if it is a failure.
    failure: Option<u16>,
}

pub struct Receiver {
    port: u16,
    state: Arc<Mutex<State>>,
    _server: AbortOnDropHandle<()>,
}

impl Receiver {
    pub async fn start(clock: &Clock) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let (port, state) = (listener.local_addr().unwrap().port(), Arc::<Mutex<State>>::default());
        let (shared, clock) = (state.clone(), clock.clone());
        let server = tokio::spawn(async move {
            while let Ok((stream, _)) = listener.accept().await {
                // A sender that has been dropped leaves half a request.
                let _ = answer(stream, &shared, &clock).await;
            }
        });
        Self { port, state, _server: AbortOnDropHandle::new(server) }
    }

    /// The settings of a sink that sends here. A pager's key may be any variable that is set.
    pub fn sink(&self, kind: &str) -> String {
        self.named_sink(kind, kind)
    }

    pub fn named_sink(&self, name: &str, kind: &str) -> String {
        let key = if kind == "pagerduty" { "secret_env = 'PATH'\n" } else { "" };
        format!("[[sink]]\nname = '{name}'\nkind = '{kind}'\nurl = '{}'\n{key}", self.url())
    }

    pub fn url(&self) -> String {
        format!("http://127.0.0.1:{}/", self.port)
    }

    pub fn answer_with(&self, status: u16) {
        self.state.lock().unwrap().failure = Some(status).filter(|status| *status != 200);
    }

    pub fn refuse_next(&self, requests: usize) {
        self.state.lock().unwrap().to_refuse = requests;
    }

    pub fn bodies(&self) -> Vec<Value> {
        self.state.lock().unwrap().accepted.iter().map(|(_, body)| body.clone()).collect()
    }

    pub fn times(&self) -> Vec<DateTime<Utc>> {
        self.state.lock().unwrap().accepted.iter().map(|(at, _)| *at).collect()
    }

    /// As PagerDuty: the keys that have been triggered and not resolved since, in order.
    pub fn open_pages(&self) -> Vec<String> {
        let mut open = BTreeSet::new();
        for body in self.bodies() {
            let key = body["dedup_key"].as_str().unwrap().to_owned();
            if body["event_action"] == "trigger" {
                open.insert(key);
            } else if body["event_action"] == "resolve" {
                open.remove(&key);
            }
        }
        Vec::from_iter(open)
    }
}

async fn answer(stream: TcpStream, state: &Mutex<State>, clock: &Clock) -> std::io::Result<()> {
    let (mut stream, mut length) = (BufReader::new(stream), 0);
    loop {
        let mut line = String::new();
        if stream.read_line(&mut line).await? == 0 {
            return Ok(());
        }
        match line.trim().split_once(": ") {
            Some(("content-length", value)) => length = value.parse().unwrap(),
            None if line.trim().is_empty() => break,
            _ => {}
        }
    }
    let mut body = vec![0; length];
    stream.read_exact(&mut body).await?;
    let body = if body.is_empty() { Value::Null } else { serde_json::from_slice(&body)? };
    let status = {
        let mut state = state.lock().unwrap();
        if let Some(status) = state.failure {
            status
        } else if state.to_refuse > 0 {
            state.to_refuse -= 1;
            400
        } else {
            state.accepted.push((clock.now(), body));
            200
        }
    };
    stream.write_all(format!("HTTP/1.1 {status} \r\ncontent-length: 0\r\nconnection: close\r\n\r\n").as_bytes()).await
}
