//! The server: HTTP ingest and SQL, the PostgreSQL protocol, the dashboard and the timers.
//! It keeps no state but the store, so several can share one.

mod access;
mod assets;
mod body;
mod committer;
mod connections;
mod http;
mod ingest;
mod metrics;
mod postgres;
mod protobuf;
mod queries;
mod refusal;
mod resources;
mod routes;
mod shares;
mod state;
mod timers;
mod transport;
mod viewer;

use std::collections::BTreeMap;
use std::net::{SocketAddr, TcpListener};
use std::sync::{Arc, Mutex};

use axum_server::tls_rustls::{RustlsAcceptor, RustlsConfig};
use tokio_rustls::rustls::ServerConfig;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio_util::sync::CancellationToken;

use self::access::Access;
use self::committer::Committer;
use self::connections::{Capacity, Listener};
use self::metrics::Metrics;
pub(crate) use self::queries::Launch;
use self::queries::Queries;
#[cfg(unix)]
pub(crate) use self::queries::settings_from_server;
use self::shares::Pools;
use crate::log::Log;
use crate::settings::Serve;
use runlog_core::error::{Error, Result};

type Warn = Arc<dyn Fn(&str) + Send + Sync>;

/// A server that has its ports and is ready to run.
pub struct Server {
    log: Log,
    access: Access,
    capacity: Capacity,
    tls: Option<ServerConfig>,
    http: TcpListener,
    postgres: Option<TcpListener>,
    warn: Warn,
    launch: Option<Launch>,
}

/// What every request shares.
struct Shared {
    log: Log,
    access: Access,
    committer: Committer,
    queries: Queries,
    metrics: Arc<Metrics>,
    /// The names of the timers whose last pass failed.
    failing_timers: Mutex<BTreeMap<String, String>>,
}

impl Server {
    /// Checks the settings and the store, and binds the addresses. Without tokens they must be loopback.
    pub async fn bind(log: Log, http: &str, postgres: Option<&str>) -> Result<Self> {
        let capacity = Capacity::of_process();
        let access = Access::new(&log.settings().token, &Pools::new(log.settings(), capacity))?;
        let tls = tls(&log.settings().serve)?;
        log.catalog().events().latest().await?;
        let (http, postgres) = (listen(http, &access)?, postgres.map(|address| listen(address, &access)).transpose()?);
        Ok(Self { log, access, capacity, tls, http, postgres, warn: Arc::new(|_| {}), launch: None })
    }

    /// Where HTTP is served, such as `http://127.0.0.1:8080`.
    pub fn url(&self) -> String {
        let address = self.http.local_addr().map(|address| address.to_string()).unwrap_or_default();
        format!("{}://{address}", if self.tls.is_some() { "https" } else { "http" })
    }

    /// Where the PostgreSQL protocol is served, if it is.
    pub fn postgres_address(&self) -> Option<SocketAddr> {
        self.postgres.as_ref()?.local_addr().ok()
    }

    /// Called with each failure that no client is told of, such as a timer's.
    #[must_use]
    pub fn on_warning(self, warn: impl Fn(&str) + Send + Sync + 'static) -> Self {
        Self { warn: Arc::new(warn), ..self }
    }

    /// Runs each query in a child process, which is killed if it takes more than its share of memory, disk or time.
    /// Without this, queries run in this process, and SQL that is written to exhaust its memory can end it.
    ///
    /// `command` must start a program that opens the same store with the same settings, and calls
    /// [`Server::answer_queries`]. Its standard input is the server's to set. A process answers many queries, one at a time.
    ///
    /// ```no_run
    /// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
    /// let log = runlog::Log::open("s3://bucket/prefix").await?;
    /// if std::env::args().any(|argument| argument == "--answer-queries") {
    ///     return Ok(runlog::Server::answer_queries(log).await?);
    /// }
    /// let program = std::env::current_exe()?;
    /// let server = runlog::Server::bind(log, "127.0.0.1:8080", None).await?.isolate_queries(move || {
    ///     let mut command = std::process::Command::new(&program);
    ///     command.arg("--answer-queries");
    ///     command
    /// });
    /// server.run(std::future::pending()).await?;
    /// # Ok(()) }
    /// ```
    #[cfg(unix)]
    #[must_use]
    pub fn isolate_queries(self, command: impl Fn() -> std::process::Command + Send + Sync + 'static) -> Self {
        self.launching(Launch { command: Box::new(command), settings: None })
    }

    #[cfg(unix)]
    pub(crate) fn launching(self, launch: Launch) -> Self {
        Self { launch: Some(launch), ..self }
    }

    /// Answers the queries of the server that started this process, and ends the process when that server has gone.
    /// See [`Server::isolate_queries`].
    #[cfg(unix)]
    pub async fn answer_queries(log: Log) -> Result<()> {
        queries::answer_server(log).await
    }

    /// Serves until `stop` completes, then finishes the requests in progress.
    pub async fn run(self, stop: impl Future<Output = ()>) -> Result<()> {
        let Self { log, access, capacity, tls, http, postgres, warn, launch } = self;
        let failed = |error: std::io::Error| Error::unavailable(format!("the server failed: {error}"));
        let metrics = Arc::<Metrics>::default();
        let shared = Arc::new(Shared {
            access,
            committer: Committer::start(log.appender().clone(), metrics.clone()),
            queries: Queries::start(&log, launch, metrics.clone()).map_err(failed)?,
            metrics,
            failing_timers: Mutex::default(),
            log: log.clone(),
        });
        let stopping = CancellationToken::new();
        // However this returns, the timers and the PostgreSQL port stop too.
        let _guard = stopping.clone().drop_guard();
        timers::start(&shared, &warn, &stopping);
        if let Some(listener) = postgres {
            let listener = Listener::new(listener, capacity.postgres).map_err(failed)?;
            tokio::spawn(postgres::serve(listener, shared.clone(), tls.clone(), stopping.clone()));
        }

        let listener = Listener::new(http, capacity.http).map_err(failed)?;
        let tls = tls.map(|config| RustlsAcceptor::new(RustlsConfig::from_config(Arc::new(config))));
        transport::serve(listener, http::routes(shared), tls, stop).await;
        Ok(())
    }
}

impl std::fmt::Debug for Server {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Server").field(&self.url()).finish()
    }
}

fn listen(address: &str, access: &Access) -> Result<TcpListener> {
    let failed = |error: std::io::Error| Error::settings(format!("cannot listen on {address}: {error}"));
    let candidates: Vec<SocketAddr> = std::net::ToSocketAddrs::to_socket_addrs(address).map_err(failed)?.collect();
    if access.is_open() && !candidates.iter().all(|candidate| candidate.ip().is_loopback()) {
        return Err(Error::settings(format!("{address} is not a loopback address, and the settings have no tokens"))
            .with_hint("add a [[token]], or listen on 127.0.0.1"));
    }
    let listener = TcpListener::bind(&candidates[..]).map_err(failed)?;
    listener.set_nonblocking(true).map_err(failed)?;
    Ok(listener)
}

/// Fails where a server would, on the secrets of its tokens and the files of its TLS.
pub(crate) fn check_settings(log: &Log) -> Result<()> {
    Access::new(&log.settings().token, &Pools::new(log.settings(), Capacity::of_process()))?;
    tls(&log.settings().serve).map(drop)
}

fn tls(settings: &Serve) -> Result<Option<ServerConfig>> {
    let Some((certificate, key)) = settings.tls_certificate.as_ref().zip(settings.tls_key.as_ref()) else {
        return Ok(None);
    };
    let chain = CertificateDer::pem_file_iter(certificate).and_then(Iterator::collect);
    let chain = chain.map_err(|error| Error::settings(format!("{}: {error}", certificate.display())))?;
    // The reader's own message can quote a line of the key.
    let key = PrivateKeyDer::from_pem_file(key)
        .map_err(|_| Error::settings(format!("{} is not a readable PEM private key", key.display())))?;
    #[allow(
        deprecated,
        reason = "the storage and PostgreSQL clients use ring too, and a second library would double the build"
    )]
    let builder = ServerConfig::builder_with_provider(tokio_rustls::rustls::crypto::ring::default_provider().into());
    let config = builder
        .with_safe_default_protocol_versions()
        .and_then(|builder| builder.with_no_client_auth().with_single_cert(chain, key));
    config.map(Some).map_err(|error| Error::settings(format!("the TLS certificate and key cannot be used: {error}")))
}
