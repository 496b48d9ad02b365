//! The PostgreSQL protocol, for BI tools. `datafusion-postgres` supplies the wire format, the types
//! and `pg_catalog`. Statements go through our own session, so its limits and scope hold here too.

mod catalog;
mod connection;
mod login;
mod refusal;
mod statement;

use std::sync::Arc;
use std::time::Duration;

use datafusion_postgres::pgwire::api::auth::StartupHandler;
use datafusion_postgres::pgwire::api::cancel::{CancelHandler, DefaultCancelHandler};
use datafusion_postgres::pgwire::api::query::{ExtendedQueryHandler, SimpleQueryHandler};
use datafusion_postgres::pgwire::api::{ConnectionManager, PgWireServerHandlers};
use datafusion_postgres::pgwire::tokio::process_socket;
use tokio::io::Interest;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Semaphore;
use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::ServerConfig;
use tokio_util::sync::CancellationToken;

use self::connection::Connection;
use self::login::Login;
use super::Shared;

const MAX_CONNECTIONS: usize = 256;
const CHECK_CLIENT_EVERY: Duration = Duration::from_millis(250);

struct Handlers {
    login: Arc<Login>,
    connection: Arc<Connection>,
    cancel: Arc<DefaultCancelHandler>,
}

impl PgWireServerHandlers for Handlers {
    fn startup_handler(&self) -> Arc<impl StartupHandler> {
        self.login.clone()
    }

    fn simple_query_handler(&self) -> Arc<impl SimpleQueryHandler> {
        self.connection.clone()
    }

    fn extended_query_handler(&self) -> Arc<impl ExtendedQueryHandler> {
        self.connection.clone()
    }

    fn cancel_handler(&self) -> Arc<impl CancelHandler> {
        self.cancel.clone()
    }
}

pub(super) async fn serve(
    listener: TcpListener,
    shared: Arc<Shared>,
    tls: Option<ServerConfig>,
    stopping: CancellationToken,
) {
    let tls = tls.map(|mut config| {
        config.alpn_protocols = vec![b"postgresql".to_vec()];
        TlsAcceptor::from(Arc::new(config))
    });
    let (manager, free) = (Arc::new(ConnectionManager::new()), Arc::new(Semaphore::new(MAX_CONNECTIONS)));
    while let Some(accepted) = stopping.run_until_cancelled(listener.accept()).await {
        let Ok((socket, watch)) = accepted.and_then(|(socket, _)| duplicate(socket)) else {
            // Out of file descriptors, most likely.
            tokio::time::sleep(CHECK_CLIENT_EVERY).await;
            continue;
        };
        let Ok(permit) = free.clone().try_acquire_owned() else { continue };
        let handlers = Handlers {
            login: Arc::new(Login::new(shared.clone(), manager.clone(), tls.is_some())),
            connection: Arc::new(Connection::new(shared.clone())),
            cancel: Arc::new(DefaultCancelHandler::new(manager.clone())),
        };
        let talking = process_socket(socket, tls.clone(), handlers);
        tokio::spawn(stopping.clone().run_until_cancelled_owned(async move {
            let _permit = permit;
            tokio::select! {
                biased;
                _ = talking => {}
                () = hung_up(watch) => {}
            }
        }));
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
