//! S3, with the credentials that the AWS command line would use: environment, profiles, SSO and roles.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use aws_credential_types::Credentials;
use aws_credential_types::provider::{ProvideCredentials, SharedCredentialsProvider};
use aws_smithy_http_client::tls::{Provider, rustls_provider::CryptoMode};
use object_store::CredentialProvider;
use object_store::aws::{AmazonS3, AmazonS3Builder, AmazonS3ConfigKey as Key, AwsCredential};
use tokio::sync::Mutex;
use url::Url;

use super::http::{Connector, retries};
use crate::error::{Error, Result, causes};

pub(super) async fn open(url: &Url, options: &[(&str, &str)]) -> Result<AmazonS3> {
    let mut settings: Vec<(Key, String)> = Vec::new();
    for (key, value) in options {
        settings.push((key.parse()?, (*value).to_owned()));
    }
    let is_given = |wanted: Key| settings.iter().any(|(key, _)| *key == wanted);
    // Explicit keys do not work with the environment's session token, and the environment's S3 endpoint would override
    // an explicit endpoint.
    let mut inherited: Vec<_> = environment().collect();
    inherited.retain(|(key, _)| match key {
        Key::Token => !is_given(Key::AccessKeyId),
        Key::S3Endpoint => !is_given(Key::Endpoint),
        _ => true,
    });
    let mut builder =
        AmazonS3Builder::new().with_url(url.as_str()).with_retry(retries()).with_http_connector(Connector);
    for (key, value) in inherited.into_iter().chain(settings) {
        builder = builder.with_config(key, value);
    }
    builder = with_aws_config(builder).await?;
    // An http:// endpoint is taken as consent to plain HTTP.
    let endpoints = [Key::S3Endpoint, Key::Endpoint].map(|key| builder.get_config_value(&key));
    if endpoints.iter().flatten().any(|endpoint| endpoint.starts_with("http://")) {
        builder = builder.with_allow_http(true);
    }
    Ok(builder.build()?)
}

fn environment() -> impl Iterator<Item = (Key, String)> {
    std::env::vars_os().filter_map(|(name, value)| {
        let name = name.to_str().filter(|name| name.starts_with("AWS_"))?;
        Some((name.to_ascii_lowercase().parse().ok()?, value.into_string().ok()?))
    })
}

/// Fills in the region, endpoint and credentials that have not been given.
async fn with_aws_config(mut builder: AmazonS3Builder) -> Result<AmazonS3Builder> {
    let http = aws_smithy_http_client::Builder::new().tls_provider(Provider::Rustls(CryptoMode::Ring)).build_https();
    let mut loader = aws_config::from_env().http_client(http);
    let unsigned = builder.get_config_value(&Key::SkipSignature).as_deref() == Some("true");
    let needs_credentials = builder.get_config_value(&Key::AccessKeyId).is_none() && !unsigned;
    if !needs_credentials {
        // The default would go on to ask the instance's metadata service for a region.
        loader = loader.no_credentials().region(aws_config::profile::ProfileFileRegionProvider::new());
    }
    if let Some(region) = builder.get_config_value(&Key::Region) {
        loader = loader.region(aws_config::Region::new(region));
    }
    let config = loader.load().await;
    if let Some(region) = config.region() {
        builder = builder.with_region(region.as_ref());
    }
    if let (Some(endpoint), None) = (config.endpoint_url(), builder.get_config_value(&Key::Endpoint)) {
        builder = builder.with_endpoint(endpoint);
    }
    if !needs_credentials {
        return Ok(builder);
    }
    let provider = config.credentials_provider().ok_or_else(|| no_credentials("no provider is configured"))?;
    Ok(builder.with_credentials(Arc::new(CachedCredentials { provider, current: Mutex::new(None) })))
}

fn no_credentials(cause: impl std::fmt::Display) -> Error {
    Error::settings(format!("found no AWS credentials: {cause}"))
        .with_hint("set AWS_PROFILE, or AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or run `aws sso login`")
}

/// Keeps credentials until shortly before they expire.
#[derive(Debug)]
struct CachedCredentials {
    provider: SharedCredentialsProvider,
    current: Mutex<Option<Credentials>>,
}

#[async_trait::async_trait]
impl CredentialProvider for CachedCredentials {
    type Credential = AwsCredential;

    async fn get_credential(&self) -> object_store::Result<Arc<AwsCredential>> {
        let mut current = self.current.lock().await;
        let soon = SystemTime::now() + Duration::from_secs(120);
        let credentials = match current.take().filter(|held| held.expiry().is_none_or(|expiry| expiry > soon)) {
            Some(held) => held,
            None => self.provider.provide_credentials().await.map_err(|error| {
                let cause = causes(&error).last().map(ToString::to_string).unwrap_or_default();
                object_store::Error::Generic { store: "S3", source: Box::new(no_credentials(cause)) }
            })?,
        };
        let credentials = current.insert(credentials);
        Ok(Arc::new(AwsCredential {
            key_id: credentials.access_key_id().to_owned(),
            secret_key: credentials.secret_access_key().to_owned(),
            token: credentials.session_token().map(str::to_owned),
        }))
    }
}
