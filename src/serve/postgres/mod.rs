//! The PostgreSQL protocol, for BI tools. `datafusion-postgres` supplies the wire format, the types
//! and `pg_catalog`. Statements go through our own session, so its limits and scope hold here too.

mod catalog;
mod connection;
mod login;
mod refusal;
mod statement;

use std::io;
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use datafusion_postgres::pgwire::api::cancel::DefaultCancelHandler;
use datafusion_postgres::pgwire::api::{ClientInfo, ConnectionManager, NoopHandler, PgWireConnectionState};
use datafusion_postgres::pgwire::messages::PgWireFrontendMessage;
use datafusion_postgres::pgwire::tokio::server::{negotiate_tls, process_error, process_message};
use futures::StreamExt;
use tokio::io::Interest;
use tokio::net::TcpStream;
use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::ServerConfig;
use tokio_util::sync::CancellationToken;

use self::connection::Connection;
use self::login::Login;
use self::refusal::refusal;
use super::Shared;
use super::connections::{Listener, Slot};

/// The protocol would allow a gigabyte, even before the client has logged in.
const MAX_MESSAGE_BYTES: usize = 2 << 20;
const CHECK_CLIENT_EVERY: Duration = Duration::from_millis(250);

#[derive(Clone)]
struct Port {
    shared: Arc<Shared>,
    tls: Option<TlsAcceptor>,
    manager: Arc<ConnectionManager>,
}

pub(super) async fn serve(
    mut listener: Listener,
    shared: Arc<Shared>,
    tls: Option<ServerConfig>,
    stopping: CancellationToken,
) {
    let tls = tls.map(|mut config| {
        config.alpn_protocols = vec![b"postgresql".to_vec()];
        TlsAcceptor::from(Arc::new(config))
    });
    let port = Port { shared, tls, manager: Arc::new(ConnectionManager::new()) };
    while let Some((socket, slot)) = stopping.run_until_cancelled(listener.accept()).await {
        let Ok((socket, watch)) = duplicate(socket) else { continue };
        let port = port.clone();
        tokio::spawn(stopping.clone().run_until_cancelled_owned(async move {
            tokio::select! {
                biased;
                _ = port.talk(socket, &slot) => {}
                () = hung_up(watch) => {}
                () = slot.expired() => {}
            }
        }));
    }
}

impl Port {
    async fn talk(&self, socket: TcpStream, slot: &Slot) -> io::Result<()> {
        let Some(mut client) = negotiate_tls(socket, self.tls.clone()).await? else { return Ok(()) };
        let login = Arc::new(Login::new(self.shared.clone(), self.manager.clone(), self.tls.is_some()));
        let connection = Arc::new(Connection::new(self.shared.clone()));
        let cancel = Arc::new(DefaultCancelHandler::new(self.manager.clone()));
        // Pools keep connections idle for hours, so one that has logged in counts against its token and is left open.
        let mut logged_in = None;
        loop {
            let next = std::future::poll_fn(|context| match client.poll_next_unpin(context) {
                Poll::Pending if client.read_buffer().len() > MAX_MESSAGE_BYTES => Poll::Ready(None),
                next => next,
            });
            let next = next.await;
            if client.read_buffer().len() > MAX_MESSAGE_BYTES
                || next.as_ref().is_some_and(|next| next.as_ref().is_ok_and(is_too_long))
            {
                let error =
                    refusal("FATAL", "54000", format!("a message is longer than {} MiB", MAX_MESSAGE_BYTES >> 20));
                return process_error(&mut client, error, false).await;
            }
            let message = match next {
                None | Some(Err(_) | Ok(PgWireFrontendMessage::Terminate(_))) => return Ok(()),
                Some(Ok(message)) => message,
            };
            let is_extended = message.is_extended_query();
            let (simple, extended, copy) = (connection.clone(), connection.clone(), Arc::new(NoopHandler));
            if let Err(error) =
                process_message(message, &mut client, login.clone(), simple, extended, copy, cancel.clone()).await
            {
                process_error(&mut client, error, is_extended).await?;
            } else if logged_in.is_none() && matches!(client.state(), PgWireConnectionState::ReadyForQuery) {
                let share = connection.caller(&client).map(|caller| caller.share.postgres_connections.clone());
                let Some(permit) = share.and_then(|share| share.try_acquire_owned().ok()) else {
                    return process_error(
                        &mut client,
                        refusal("FATAL", "53300", "this user has too many connections"),
                        false,
                    )
                    .await;
                };
                logged_in = Some((permit, slot.busy(Duration::ZERO)));
            }
        }
    }
}

fn is_too_long(message: &PgWireFrontendMessage) -> bool {
    match message {
        PgWireFrontendMessage::Query(query) => query.query.len() > MAX_MESSAGE_BYTES,
        PgWireFrontendMessage::Parse(parse) => parse.query.len() > MAX_MESSAGE_BYTES,
        _ => false,
    }
}

/// Two handles on one socket.
fn duplicate(socket: TcpStream) -> std::io::Result<(TcpStream, TcpStream)> {
    let socket = socket.into_std()?;
    Ok((TcpStream::from_std(socket.try_clone()?)?, TcpStream::from_std(socket)?))
}

/// The protocol handler reads nothing while a query runs, so it would not notice the client leaving.
async fn hung_up(socket: TcpStream) {
    while socket.ready(Interest::READABLE).await.is_ok_and(|ready| !ready.is_read_closed()) {
        tokio::time::sleep(CHECK_CLIENT_EVERY).await;
    }
    // A cancel request is sent and closed at once, and has still to be read.
    tokio::time::sleep(CHECK_CLIENT_EVERY).await;
}
