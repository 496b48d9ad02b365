//! One event in each request, signed as the Standard Webhooks specification says.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use hmac::{Hmac, KeyInit, Mac};
use reqwest::header::CONTENT_TYPE;
use runlog_core::error::{Error, Result};
use sha2::Sha256;

use super::feed::Outgoing;
use super::http::Endpoint;
use super::reply::Reply;

pub(super) struct Signer {
    key: Hmac<Sha256>,
}

impl Signer {
    pub(super) fn new(secret: &str) -> Result<Self> {
        let key = BASE64_STANDARD.decode(secret.trim().trim_start_matches("whsec_")).map_err(|_| {
            Error::settings("its secret is not base64, as Standard Webhooks libraries expect; make one with `echo whsec_$(openssl rand -base64 32)`")
        })?;
        Ok(Self { key: Hmac::new_from_slice(&key).expect("HMAC takes a key of any length") })
    }

    fn sign(&self, id: &str, timestamp: i64, body: &str) -> String {
        let signature = self.key.clone().chain_update(format!("{id}.{timestamp}.")).chain_update(body).finalize();
        format!("v1,{}", BASE64_STANDARD.encode(signature.into_bytes()))
    }
}

pub(super) async fn send(endpoint: &Endpoint, signer: Option<&Signer>, event: &Outgoing) -> Result<Reply> {
    endpoint
        .post(|request| {
            let now = endpoint.clock.now().timestamp();
            let mut request = request
                .header(CONTENT_TYPE, "application/json")
                .header("webhook-id", &event.id)
                .header("webhook-timestamp", now);
            if let Some(signer) = signer {
                request = request.header("webhook-signature", signer.sign(&event.id, now, &event.json));
            }
            request.body(event.json.clone())
        })
        .await
}
