//! Where a store is, and how each kind of engine spells that.

use runlog_core::error::{Error, Result};
use url::Url;

pub(super) enum Cloud {
    /// With the endpoint of a service other than Amazon's.
    S3 {
        endpoint: Option<Url>,
    },
    Google,
    Azure {
        account: String,
    },
}

pub(super) struct Bucket {
    pub cloud: Cloud,
    pub name: String,
    /// Empty, or with a leading slash.
    prefix: String,
}

pub(super) enum Location {
    Folder(String),
    Bucket(Bucket),
}

fn variable(names: &[&str]) -> Option<String> {
    names.iter().find_map(|name| std::env::var(name).ok().filter(|value| !value.is_empty()))
}

impl Location {
    /// `store` is the location of a store that has been opened.
    pub(super) fn new(store: &str) -> Self {
        let Some((scheme, rest)) = store.split_once("://") else { return Self::Folder(store.to_owned()) };
        let (authority, prefix) = rest.split_at(rest.find('/').unwrap_or(rest.len()));
        let (name, host) = authority.split_once('@').unwrap_or((authority, ""));
        let cloud = match scheme {
            "s3" | "s3a" => {
                let endpoint = variable(&["AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL", "AWS_ENDPOINT"]);
                // Only the origin is used, so a password in the URL is never printed.
                Cloud::S3 { endpoint: endpoint.and_then(|url| Url::parse(&url).ok()) }
            }
            "gs" => Cloud::Google,
            _ => {
                let account = host.split_once('.').map(|(account, _)| account.to_owned());
                let account = account.or_else(|| variable(&["AZURE_STORAGE_ACCOUNT_NAME"]));
                Cloud::Azure { account: account.unwrap_or("<ACCOUNT>".to_owned()) }
            }
        };
        Self::Bucket(Bucket { cloud, name: name.to_owned(), prefix: prefix.to_owned() })
    }

    pub(super) fn cloud(&self) -> Option<&Cloud> {
        match self {
            Self::Folder(_) => None,
            Self::Bucket(bucket) => Some(&bucket.cloud),
        }
    }

    /// The bucket, for an engine that can read no folder of this machine.
    pub(super) fn bucket_for(&self, engine: &str) -> Result<&Bucket> {
        match self {
            Self::Bucket(bucket) => Ok(bucket),
            Self::Folder(_) => {
                Err(Error::settings(format!("{engine} reads only from a bucket, and this store is a folder"))
                    .with_hint("keep the store at an s3://, gs:// or az:// URL"))
            }
        }
    }

    /// The bucket, for an engine that reads only S3.
    pub(super) fn s3_for(&self, engine: &str) -> Result<&Bucket> {
        match self {
            Self::Bucket(bucket @ Bucket { cloud: Cloud::S3 { .. }, .. }) => Ok(bucket),
            _ => Err(Error::settings(format!("{engine} reads only from S3, and this store is not there"))),
        }
    }

    /// A plain path, or else [`Bucket::url`].
    pub(super) fn path_or_url(&self) -> String {
        match self {
            Self::Folder(path) => path.clone(),
            Self::Bucket(bucket) => bucket.url(),
        }
    }

    pub(super) fn url(&self) -> String {
        match self {
            Self::Folder(path) => format!("file://{path}"),
            Self::Bucket(bucket) => bucket.url(),
        }
    }
}

impl Bucket {
    /// As Hadoop has it, which most engines follow.
    pub(super) fn url(&self) -> String {
        let Self { name, prefix, .. } = self;
        match &self.cloud {
            Cloud::S3 { .. } => format!("s3://{name}{prefix}"),
            Cloud::Google => format!("gs://{name}{prefix}"),
            Cloud::Azure { account } => format!("abfss://{name}@{account}.dfs.core.windows.net{prefix}"),
        }
    }

    /// As Snowflake and BigQuery have it, whose spelling of Azure differs.
    pub(super) fn warehouse_url(&self) -> String {
        match &self.cloud {
            Cloud::Azure { .. } => {
                format!("{}/{}{}", self.service().replacen("https", "azure", 1), self.name, self.prefix)
            }
            _ => self.url(),
        }
    }

    /// The HTTP address that the bucket's name follows.
    pub(super) fn service(&self) -> String {
        match &self.cloud {
            Cloud::S3 { endpoint: Some(endpoint) } => endpoint.origin().ascii_serialization(),
            Cloud::S3 { endpoint: None } => "https://s3.amazonaws.com".to_owned(),
            Cloud::Google => "https://storage.googleapis.com".to_owned(),
            Cloud::Azure { account } => format!("https://{account}.blob.core.windows.net"),
        }
    }

    /// The key of something in the store.
    pub(super) fn key(&self, path: &str) -> String {
        format!("{}/{path}", self.prefix)[1..].to_owned()
    }
}
