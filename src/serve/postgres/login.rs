//! Logging in. The user is a token's name, and its secret is proved by SCRAM, so it never crosses the wire.

use std::collections::HashMap;
use std::fmt::Debug;
use std::sync::Arc;

use async_trait::async_trait;
use futures::{Sink, SinkExt};
use pgwire::api::auth::noop::NoopStartupHandler;
use pgwire::api::auth::sasl::SASLAuthStartupHandler;
use pgwire::api::auth::sasl::scram::{ScramAuth, gen_salted_password};
use pgwire::api::auth::{AuthSource, LoginInfo, Password, ServerParameterProvider, StartupHandler};
use pgwire::api::{ClientInfo, ConnectionManager};
use pgwire::error::{PgWireError, PgWireResult};
use pgwire::messages::startup::ParameterStatus;
use pgwire::messages::{PgWireBackendMessage, PgWireFrontendMessage};

use super::refusal::fatal;
use super::settings::Settings;
use crate::serve::Shared;

const SCRAM_ITERATIONS: usize = 4096;

pub(super) struct Login {
    method: Method,
    needs_tls: bool,
}

enum Method {
    Open(Open),
    Scram(Box<SASLAuthStartupHandler<Reported>>),
}

struct Open {
    manager: Arc<ConnectionManager>,
}

/// The settings that a client is told as it logs in.
#[derive(Default)]
struct Reported;

impl ServerParameterProvider for Reported {
    fn server_parameters<C: ClientInfo>(&self, client: &C) -> Option<HashMap<String, String>> {
        let settings = Settings::at_start(client.metadata().iter()).ok()?;
        Some(settings.reported().map(|(name, value)| (name.to_owned(), value.to_owned())).collect())
    }
}

#[async_trait]
impl NoopStartupHandler for Open {
    /// These replace the library's own, which it has just sent.
    async fn post_startup<C>(&self, client: &mut C, _: PgWireFrontendMessage) -> PgWireResult<()>
    where
        C: ClientInfo + Sink<PgWireBackendMessage> + Unpin + Send,
        C::Error: Debug,
        PgWireError: From<C::Error>,
    {
        for (name, value) in Reported.server_parameters(client).unwrap_or_default() {
            client.feed(PgWireBackendMessage::ParameterStatus(ParameterStatus::new(name, value))).await?;
        }
        Ok(())
    }

    fn connection_manager(&self) -> Option<Arc<ConnectionManager>> {
        Some(self.manager.clone())
    }
}

struct Tokens {
    shared: Arc<Shared>,
}

impl Debug for Tokens {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("Tokens")
    }
}

#[async_trait]
impl AuthSource for Tokens {
    /// An unknown user gets a secret that nobody knows, and so fails as a known one would.
    async fn get_password(&self, login: &LoginInfo) -> PgWireResult<Password> {
        let known = login.user().and_then(|name| self.shared.access.by_name(name));
        let secret = known.map_or_else(|| uuid::Uuid::new_v4().to_string(), |credential| credential.secret.clone());
        let salt = rand::random::<[u8; 16]>();
        Ok(Password::new(Some(salt.into()), gen_salted_password(&secret, &salt, SCRAM_ITERATIONS)))
    }
}

impl Login {
    pub(super) fn new(shared: Arc<Shared>, manager: Arc<ConnectionManager>, needs_tls: bool) -> Self {
        if shared.access.is_open() {
            return Self { method: Method::Open(Open { manager }), needs_tls };
        }
        let mut scram = ScramAuth::new(Arc::new(Tokens { shared }));
        scram.set_iterations(SCRAM_ITERATIONS);
        let handler = SASLAuthStartupHandler::new(Arc::default()).with_scram(scram).with_connection_manager(manager);
        Self { method: Method::Scram(Box::new(handler)), needs_tls }
    }
}

#[async_trait]
impl StartupHandler for Login {
    async fn on_startup<C>(&self, client: &mut C, message: PgWireFrontendMessage) -> PgWireResult<()>
    where
        C: ClientInfo + Sink<PgWireBackendMessage> + Unpin + Send + Sync,
        C::Error: Debug,
        PgWireError: From<C::Error>,
    {
        if self.needs_tls && !client.is_secure() {
            return Err(fatal("28000", "this server takes only TLS connections"));
        }
        if let PgWireFrontendMessage::Startup(startup) = &message {
            let settings = Settings::at_start(startup.parameters.iter());
            settings.map_err(|error| fatal(error.state().unwrap_or("22023"), error.message()))?;
        }
        match &self.method {
            Method::Open(open) => open.on_startup(client, message).await,
            Method::Scram(scram) => scram.on_startup(client, message).await,
        }
    }
}
