//! Google Cloud Storage.

use std::sync::Arc;

use object_store::gcp::{GoogleCloudStorage, GoogleCloudStorageBuilder};
use url::Url;

use super::credentials::Credentials;
use super::http::{Connector, credential_retries, retries};
use crate::error::Result;

pub(super) fn open(url: &Url, options: &[(&str, &str)]) -> Result<GoogleCloudStorage> {
    let mut builder = GoogleCloudStorageBuilder::from_env().with_url(url.as_str());
    for (key, value) in options {
        builder = builder.with_config(key.parse()?, *value);
    }
    // The chosen credential provider can only be read from a built client.
    let provider = builder.clone().with_retry(credential_retries()).build()?.credentials().clone();
    builder = builder.with_credentials(Arc::new(Credentials { provider }));
    Ok(builder.with_retry(retries()).with_http_connector(Connector).build()?)
}
