//! The PostgreSQL protocol, for BI tools. `datafusion-postgres` supplies the messages, logging in and the stock
//! catalogue. Statements go through our own session, so its limits and scope hold here too.
//!
//! | Step | Files |
//! |---|---|
//! | Messages | `login`, `connection`, `replies`, `refusal` |
//! | To a query's process and back | `reader`, `request`, `cursor` |
//! | From SQL to a plan | `command`, `planner`, `catalog/`, `query` |
//! | From a plan to rows | `planner`, `values`, `types`, `copy` |
//!
//! What PostgreSQL's SQL means is in `query::postgres`.

mod catalog;
mod command;
mod connection;
mod copy;
mod cursor;
mod login;
mod planner;
mod query;
mod reader;
mod refusal;
mod replies;
mod request;
mod settings;
mod types;
mod values;

use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use futures::{SinkExt, StreamExt};
use pgwire::api::auth::StartupHandler;
use pgwire::api::cancel::{CancelHandler, DefaultCancelHandler};
use pgwire::api::{ClientInfo, ConnectionManager, METADATA_USER, PgWireConnectionState};
use pgwire::error::{ErrorInfo, PgWireResult};
use pgwire::messages::{PgWireBackendMessage, PgWireFrontendMessage};
use pgwire::tokio::server::negotiate_tls;
use tokio::io::Interest;
use tokio::net::TcpStream;
use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::ServerConfig;
use tokio_util::sync::CancellationToken;

use self::connection::PostgresConnection;
use self::login::Login;
pub(super) use self::planner::Planner;
use self::reader::Reader;
use self::refusal::{fatal, wire_error};
use self::replies::Socket;
pub(super) use self::request::Request;
use self::settings::Settings;
use super::Shared;
use super::access::Caller;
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
    async fn talk(&self, socket: TcpStream, slot: &Slot) -> PgWireResult<()> {
        let Some(mut client) = negotiate_tls(socket, self.tls.clone()).await? else { return Ok(()) };
        if let Err(error) = self.converse(&mut client, slot).await {
            client.send(PgWireBackendMessage::ErrorResponse(ErrorInfo::from(error).into())).await?;
        }
        Ok(())
    }

    /// An error here ends the connection.
    async fn converse(&self, client: &mut Socket, slot: &Slot) -> PgWireResult<()> {
        let Some(caller) = self.log_in(client).await? else { return Ok(()) };
        // Pools keep connections idle for hours, so one that has logged in counts against its token and is left open.
        let permit = caller.share.postgres_connections.clone().try_acquire_owned();
        let _held =
            (permit.map_err(|_| fatal("53300", "this user has too many connections"))?, slot.busy(Duration::ZERO));
        let settings = Settings::at_start(client.metadata().iter()).map_err(|error| wire_error(&error))?;
        let mut connection = PostgresConnection::new(Reader::new(self.shared.clone(), caller, settings));
        // After an error in the extended protocol, everything up to the next Sync is passed over.
        let mut has_failed = false;
        while let Some(message) = next_message(client).await? {
            let ends_exchange = matches!(message, PgWireFrontendMessage::Query(_) | PgWireFrontendMessage::Sync(_));
            if !has_failed && let Err(error) = connection.answer(message, client).await {
                has_failed = true;
                client.set_transaction_status(client.transaction_status().to_error_state());
                client.send(PgWireBackendMessage::ErrorResponse(ErrorInfo::from(wire_error(&error)).into())).await?;
            }
            if ends_exchange {
                has_failed = false;
                connection.ready(client).await.map_err(|error| wire_error(&error))?;
            }
        }
        Ok(())
    }

    /// `None` if the client left, or came only to cancel a query.
    async fn log_in(&self, client: &mut Socket) -> PgWireResult<Option<Arc<Caller>>> {
        let login = Login::new(self.shared.clone(), self.manager.clone(), self.tls.is_some());
        while !matches!(client.state(), PgWireConnectionState::ReadyForQuery) {
            match next_message(client).await? {
                None => return Ok(None),
                Some(PgWireFrontendMessage::CancelRequest(request)) => {
                    DefaultCancelHandler::new(self.manager.clone()).on_cancel_request(request).await;
                    return Ok(None);
                }
                Some(message) => login.on_startup(client, message).await?,
            }
        }
        let (access, user) = (&self.shared.access, client.metadata().get(METADATA_USER));
        Ok(access.anyone().or_else(|| Some(access.by_name(user?)?.caller.clone())))
    }
}

/// `None` once the client has left.
async fn next_message(client: &mut Socket) -> PgWireResult<Option<PgWireFrontendMessage>> {
    let next = std::future::poll_fn(|context| match client.poll_next_unpin(context) {
        Poll::Pending if client.read_buffer().len() > MAX_MESSAGE_BYTES => Poll::Ready(None),
        next => next,
    });
    let next = next.await.and_then(Result::ok);
    if client.read_buffer().len() > MAX_MESSAGE_BYTES || next.as_ref().is_some_and(is_too_long) {
        return Err(fatal("54000", &format!("a message is longer than {} MiB", MAX_MESSAGE_BYTES >> 20)));
    }
    Ok(next.filter(|message| !matches!(message, PgWireFrontendMessage::Terminate(_))))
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
