//! Credentials for Google Cloud Storage and Azure.

use std::fmt::Debug;
use std::sync::Arc;

use object_store::CredentialProvider;

use super::failure::without_queries;
use crate::error::Error;

/// Reports a failure to get credentials as wrong settings. The client would report it as any other failed request.
#[derive(Debug)]
pub(super) struct Credentials<T> {
    pub provider: Arc<dyn CredentialProvider<Credential = T>>,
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
