//! Who is calling, and what they may do.

use std::sync::Arc;

use hmac::{Hmac, KeyInit, Mac};
use runlog_core::error::{Error, Result};
use sha2::{Digest, Sha256};
use subtle::ConstantTimeEq;

use super::shares::{Pools, Share};
use super::viewer::Viewer;
use crate::settings::{Permission, Token};

#[derive(Debug)]
pub(super) struct Caller {
    /// The token's. `None` on a server that has no tokens.
    pub name: Option<String>,
    can: Vec<Permission>,
    /// Sorted. Empty only for an admin.
    pub destinations: Vec<String>,
    pub share: Share,
}

impl Caller {
    pub(super) fn may(&self, permission: Permission) -> bool {
        self.can.contains(&permission) || self.can.contains(&Permission::Admin)
    }

    pub(super) fn is_for(&self, destination: &str) -> bool {
        self.may(Permission::Admin) || self.destinations.iter().any(|own| own == destination)
    }

    /// Sees only what this caller may, and with `destination`, only that one's part of it.
    pub(super) fn viewer(&self, destination: Option<String>) -> Viewer {
        let is_admin = self.may(Permission::Admin);
        let destinations = match destination {
            Some(named) => Some(Vec::from_iter(self.is_for(&named).then_some(named))),
            None => (!is_admin).then(|| self.destinations.clone()),
        };
        Viewer { name: self.name.clone(), destinations, parts: if self.share.has_rivals && !is_admin { 2 } else { 1 } }
    }
}

pub(super) struct Credential {
    name: String,
    pub secret: String,
    pub caller: Arc<Caller>,
}

pub(super) struct Access {
    credentials: Vec<Credential>,
    anyone: Option<Arc<Caller>>,
    pub unverified: Share,
}

impl Access {
    pub(super) fn new(tokens: &[Token], pools: &Pools) -> Result<Self> {
        let mut credentials: Vec<Credential> = Vec::new();
        for token in tokens {
            let secret = runlog_core::secret::from_env(&token.secret_env)
                .map_err(|error| error.at(format!("token {}", token.name)))?;
            if let Some(other) = credentials.iter().find(|other| other.secret == secret) {
                return Err(Error::settings(format!("tokens {} and {} have the same secret", other.name, token.name)));
            }
            let mut destinations = token.destinations.clone();
            destinations.sort();
            destinations.dedup();
            credentials.push(Credential {
                name: token.name.clone(),
                secret,
                caller: Arc::new(Caller {
                    name: Some(token.name.clone()),
                    can: token.can.clone(),
                    destinations,
                    share: pools.share(),
                }),
            });
        }
        let admin = || {
            Arc::new(Caller {
                name: None,
                can: vec![Permission::Admin],
                destinations: Vec::new(),
                share: pools.share(),
            })
        };
        Ok(Self { anyone: tokens.is_empty().then(admin), credentials, unverified: pools.unverified_share() })
    }

    /// With no tokens, whoever can reach loopback is an admin.
    pub(super) fn is_open(&self) -> bool {
        self.credentials.is_empty()
    }

    pub(super) fn anyone(&self) -> Option<Arc<Caller>> {
        self.anyone.clone()
    }

    pub(super) fn by_secret(&self, secret: &str) -> Option<Arc<Caller>> {
        self.matching(secret, |credential| credential.secret.clone())
    }

    /// The signature is HMAC-SHA256 of the body, in hex.
    pub(super) fn by_signature(&self, signature: &str, body: &[u8]) -> Option<Arc<Caller>> {
        self.matching(&signature.to_ascii_lowercase(), |credential| {
            let key =
                Hmac::<Sha256>::new_from_slice(credential.secret.as_bytes()).expect("HMAC takes a key of any length");
            runlog_core::text::hex(&key.chain_update(body).finalize().into_bytes())
        })
    }

    /// Every token is tried, and digests are compared, so the time taken tells nothing of any secret or its length.
    fn matching(&self, offered: &str, expected: impl Fn(&Credential) -> String) -> Option<Arc<Caller>> {
        let offered = Sha256::digest(offered);
        let mut caller = None;
        for credential in &self.credentials {
            if Sha256::digest(expected(credential))[..].ct_eq(&offered[..]).into() {
                caller = Some(credential.caller.clone());
            }
        }
        caller
    }

    /// A PostgreSQL user's token.
    pub(super) fn by_name(&self, name: &str) -> Option<&Credential> {
        self.credentials.iter().find(|credential| credential.name == name)
    }
}
