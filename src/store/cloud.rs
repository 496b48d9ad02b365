//! Clients for Google Cloud Storage and Azure.

use std::fmt::Debug;
use std::sync::Arc;

use object_store::CredentialProvider;
use object_store::azure::{MicrosoftAzure, MicrosoftAzureBuilder};
use object_store::gcp::{GoogleCloudStorage, GoogleCloudStorageBuilder};
use url::Url;

use super::failure::without_queries;
use super::http::{Connector, retries};
use crate::error::{Error, Result};

pub(super) fn google(url: &Url, options: &[(&str, &str)]) -> Result<GoogleCloudStorage> {
    let mut builder = GoogleCloudStorageBuilder::from_env().with_url(url.as_str()).with_retry(retries());
    for (key, value) in options {
        builder = builder.with_config(key.parse()?, *value);
    }
    // Only a client that has been built gives up the credentials that it chose.
    let provider = builder.clone().build()?.credentials().clone();
    Ok(builder.with_credentials(Arc::new(Credentials { provider })).with_http_connector(Connector).build()?)
}

pub(super) fn azure(url: &Url, options: &[(&str, &str)]) -> Result<MicrosoftAzure> {
    let mut builder = MicrosoftAzureBuilder::from_env().with_url(url.as_str()).with_retry(retries());
    for (key, value) in options {
        builder = builder.with_config(key.parse()?, *value);
    }
    let provider = builder.clone().build()?.credentials().clone();
    Ok(builder.with_credentials(Arc::new(Credentials { provider })).with_http_connector(Connector).build()?)
}

/// Reports a failure to get credentials as wrong settings. The client would report it as any other failed request.
#[derive(Debug)]
struct Credentials<T> {
    provider: Arc<dyn CredentialProvider<Credential = T>>,
}

#[async_trait::async_trait]
impl<T: Debug + Send + Sync> CredentialProvider for Credentials<T> {
    type Credential = T;

    async fn get_credential(&self) -> object_store::Result<Arc<T>> {
        self.provider.get_credential().await.map_err(|cause| {
            let error =
                Error::settings(format!("found no working credentials: {}", without_queries(&cause.to_string())));
            object_store::Error::Generic { store: "cloud", source: Box::new(error) }
        })
    }
}
