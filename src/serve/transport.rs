//! HTTP/1 and HTTP/2 on each connection, with or without TLS.

use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::body::{Body, HttpBody};
use axum_server::accept::Accept;
use axum_server::tls_rustls::RustlsAcceptor;
use futures::StreamExt;
use hyper::service::{Service, service_fn};
use hyper_util::rt::{TokioExecutor, TokioIo};
use hyper_util::server::conn::auto::Builder;
use hyper_util::service::TowerToHyperService;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

use super::connections::{Listener, Slot};

/// Longer than the minute for which load balancers commonly reuse a connection.
const IDLE: Duration = Duration::from_secs(75);
/// How long requests in progress get to finish after the signal to stop.
const DRAIN: Duration = Duration::from_secs(25);
const MAX_HEAD_BYTES: usize = 128 << 10;

/// Serves until `stop` completes, then finishes the requests in progress.
pub(super) async fn serve(
    mut listener: Listener,
    routes: Router,
    tls: Option<RustlsAcceptor>,
    stop: impl Future<Output = ()>,
) {
    let (mut stop, draining, mut connections) = (std::pin::pin!(stop), CancellationToken::new(), JoinSet::new());
    loop {
        let (socket, slot) = tokio::select! {
            accepted = listener.accept() => accepted,
            () = &mut stop => break,
        };
        while connections.try_join_next().is_some() {}
        let connection = HttpConnection { routes: routes.clone(), slot: Arc::new(slot), draining: draining.clone() };
        let tls = tls.clone();
        connections.spawn(async move {
            let _ = socket.set_nodelay(true);
            let talking = async {
                let Some(tls) = tls else { return connection.talk(socket).await };
                if let Ok((socket, ())) = tls.accept(socket, ()).await {
                    connection.talk(socket).await;
                }
            };
            tokio::select! { () = talking => {}, () = connection.slot.expired() => {} }
        });
    }
    drop(listener);
    draining.cancel();
    let _ = tokio::time::timeout(DRAIN, async { while connections.join_next().await.is_some() {} }).await;
}

struct HttpConnection {
    routes: Router,
    slot: Arc<Slot>,
    draining: CancellationToken,
}

impl HttpConnection {
    async fn talk(&self, socket: impl AsyncRead + AsyncWrite + Send + Unpin + 'static) {
        let (routes, slot) = (TowerToHyperService::new(self.routes.clone()), self.slot.clone());
        let service = service_fn(move |request| {
            let (slot, busy, answer) = (slot.clone(), slot.busy(IDLE), routes.call(request));
            async move {
                let response = answer.await;
                drop(busy);
                response.map(|response| response.map(|body| busy_while_making(body, slot)))
            }
        });
        let mut builder = Builder::new(TokioExecutor::new());
        builder.http1().max_buf_size(MAX_HEAD_BYTES);
        let mut talking = std::pin::pin!(builder.serve_connection(TokioIo::new(socket), service));
        if self.draining.run_until_cancelled(talking.as_mut()).await.is_none() {
            talking.as_mut().graceful_shutdown();
            let _ = talking.await;
        }
    }
}

/// A connection is busy while the next part of a result is being made, and idle while its client has yet to take one.
fn busy_while_making(body: Body, slot: Arc<Slot>) -> Body {
    if body.size_hint().exact().is_some() {
        return body;
    }
    Body::from_stream(futures::stream::unfold((body.into_data_stream(), slot), |(mut parts, slot)| async move {
        let _busy = slot.busy(IDLE);
        Some((parts.next().await?, (parts, slot)))
    }))
}
