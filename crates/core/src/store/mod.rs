//! Opening an object store from a URL, and the few calls that the rest of the crate makes on it.

mod aws;
mod azure;
mod credentials;
mod failure;
mod google;
mod http;
mod local;
mod timeouts;

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use bytes::Bytes;
use futures::TryStreamExt;
use object_store::path::Path;
use object_store::prefix::PrefixStore;
use object_store::{ObjectMeta, ObjectStore, ObjectStoreExt, PutMode};
use url::Url;

use crate::error::{Error, ErrorKind, Result};

pub use failure::describe;
pub(crate) use local::{DurableLocal, TEMPORARY_FOLDER};

/// How many storage calls one operation has in flight.
pub const CONCURRENCY: usize = 16;

/// An object store rooted at STORE.
#[derive(Debug, Clone)]
pub struct Store {
    objects: Arc<dyn ObjectStore>,
    location: String,
    local: Option<DurableLocal>,
    is_scratch: bool,
    /// Whether the store was opened from a path or URL, rather than passed in as an `ObjectStore`.
    has_address: bool,
    requests: Arc<AtomicU64>,
}

impl Store {
    pub fn new(objects: Arc<dyn ObjectStore>) -> Self {
        Self {
            location: objects.to_string(),
            objects,
            local: None,
            is_scratch: false,
            has_address: false,
            requests: Arc::default(),
        }
    }

    /// An in-memory store for one operation's intermediate results. Its calls are not logged as requests.
    pub(crate) fn scratch() -> Self {
        Self { is_scratch: true, ..Self::new(Arc::new(object_store::memory::InMemory::new())) }
    }

    /// Opens a folder or a URL. Nothing is created. `options` override the environment.
    pub async fn open(location: &str, options: &[(&str, &str)]) -> Result<Self> {
        if location.is_empty() {
            return Err(Error::settings("the store's location is empty"));
        }
        if !is_url(location) {
            let first = location.split('/').next().unwrap_or_default();
            if (first == "~" || matches!(first, "s3:" | "s3a:" | "gs:" | "az:"))
                && !std::path::Path::new(location).exists()
            {
                return Err(Error::settings(format!(
                    "this would make a folder named {first} in the working directory"
                ))
                .with_hint("write a folder's whole path, or a URL with two slashes, such as s3://bucket/prefix"));
            }
            return Self::folder(location.as_ref());
        }
        let url =
            Url::parse(location).map_err(|error| Error::settings(format!("the store URL is not valid: {error}")))?;
        if url.password().is_some() || url.query().is_some() {
            return Err(Error::settings("a store URL must not hold credentials or a query")
                .with_hint("put credentials in the environment"));
        }
        let bucket: Arc<dyn ObjectStore> = match url.scheme() {
            "file" => {
                let path = url.to_file_path().map_err(|()| Error::settings(format!("{url} is not a local folder")))?;
                return Self::folder(&path);
            }
            "s3" | "s3a" => Arc::new(aws::open(&url, options).await?),
            "gs" => Arc::new(google::open(&url, options)?),
            "az" | "abfs" | "abfss" => Arc::new(azure::open(&url, options)?),
            "http" | "https" => {
                return Err(Error::settings("this needs the store itself, and was given a server's URL").with_hint(
                    "use a folder, or an s3://, gs:// or az:// URL; only `run`, `check` and Python take a server",
                ));
            }
            other => {
                return Err(Error::settings(format!("{other}:// is not a kind of store"))
                    .with_hint("use a folder, or an s3://, gs:// or az:// URL"));
            }
        };
        let prefix = Path::from_url_path(url.path()).map_err(|error| Error::settings(error.to_string()))?;
        let objects = Arc::new(PrefixStore::new(bucket, prefix));
        Ok(Self { location: location.trim_end_matches('/').to_owned(), has_address: true, ..Self::new(objects) })
    }

    fn folder(path: &std::path::Path) -> Result<Self> {
        let local = DurableLocal::new(path)?;
        Ok(Self { local: Some(local.clone()), has_address: true, ..Self::new(Arc::new(local)) })
    }

    /// Whether a request takes long enough to make it worth having many in flight.
    pub fn is_distant(&self) -> bool {
        self.local.is_none() && !self.is_scratch
    }

    /// The number of requests started. A rising count shows that work on the store is making progress.
    pub fn requests(&self) -> u64 {
        self.requests.load(Relaxed)
    }

    pub fn objects(&self) -> &Arc<dyn ObjectStore> {
        &self.objects
    }

    /// The absolute path or the URL of the store. It never contains a secret.
    pub fn location(&self) -> &str {
        &self.location
    }

    /// The location, if another process could open the same store by it.
    pub fn address(&self) -> Option<&str> {
        self.has_address.then_some(&self.location)
    }

    fn trace(&self, method: &str, path: &Path) {
        self.requests.fetch_add(1, Relaxed);
        if !self.is_scratch {
            tracing::debug!(target: "runlog::store", method, path = path.as_ref(), "storage request");
        }
    }

    pub async fn get(&self, path: &Path) -> Result<Bytes> {
        self.trace("get", path);
        Ok(self.objects.get(path).await?.bytes().await?)
    }

    pub async fn get_ranges(&self, path: &Path, ranges: &[Range<u64>]) -> Result<Vec<Bytes>> {
        self.trace("get ranges", path);
        Ok(self.objects.get_ranges(path, ranges).await?)
    }

    pub async fn size(&self, path: &Path) -> Result<u64> {
        self.trace("head", path);
        Ok(self.objects.head(path).await?.size)
    }

    /// Copies an object. `to` must never be used for other content. The copy is durable when this returns.
    pub(crate) async fn copy(&self, from: &Path, to: &Path) -> Result<()> {
        self.trace("copy", to);
        match self.objects.copy(from, to).await {
            // The client for Google Cloud Storage does not replace an object that another writer has just copied.
            Ok(()) | Err(object_store::Error::AlreadyExists { .. } | object_store::Error::Precondition { .. }) => {
                Ok(())
            }
            Err(error) => Err(error.into()),
        }
    }

    pub async fn get_if_present(&self, path: &Path) -> Result<Option<Bytes>> {
        match self.get(path).await {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            other => other.map(Some),
        }
    }

    /// Writes an object, replacing any. It is durable when this returns.
    pub async fn put(&self, path: &Path, bytes: Bytes) -> Result<()> {
        self.trace("put", path);
        self.objects.put(path, bytes.into()).await?;
        Ok(())
    }

    /// Writes an object unless the name is taken, and says whether it did. It is durable when this returns.
    /// The name may have been taken by this very call, if a reply was lost.
    pub async fn create(&self, path: &Path, bytes: Bytes) -> Result<bool> {
        self.trace("create", path);
        match self.objects.put_opts(path, bytes.into(), PutMode::Create.into()).await {
            Ok(_) => Ok(true),
            Err(object_store::Error::AlreadyExists { .. } | object_store::Error::Precondition { .. }) => Ok(false),
            Err(error) => Err(error.into()),
        }
    }

    /// Deletes an object. One that is already gone is no error.
    pub async fn delete(&self, path: &Path) -> Result<()> {
        self.trace("delete", path);
        match self.objects.delete(path).await {
            Ok(()) | Err(object_store::Error::NotFound { .. }) => Ok(()),
            Err(error) => Err(error.into()),
        }
    }

    pub async fn list(&self, prefix: &Path) -> Result<Vec<ObjectMeta>> {
        self.trace("list", prefix);
        Ok(self.objects.list(Some(prefix)).try_collect().await?)
    }

    /// The objects under `prefix` whose names sort after `offset`.
    pub(crate) async fn list_after(&self, prefix: &Path, offset: &Path) -> Result<Vec<ObjectMeta>> {
        self.trace("list", prefix);
        Ok(self.objects.list_with_offset(Some(prefix), offset).try_collect().await?)
    }

    /// Makes what other processes have put in a folder durable. A bucket shows only durable objects.
    pub async fn sync(&self, folder: &Path) -> Result<()> {
        match &self.local {
            Some(local) => Ok(local.sync_folder(folder).await?),
            None => Ok(()),
        }
    }

    /// Fails unless this process can write: in a bucket under `prefix`, and in a folder wherever tables and their state
    /// are. It leaves nothing behind, not even a new folder.
    pub async fn try_writing(&self, prefix: &str) -> Result<()> {
        if self.local.is_none() {
            return self.require_conditional_writes(prefix).await;
        }
        let root = std::path::Path::new(&self.location);
        let nearest = root.ancestors().find(|folder| folder.exists()).unwrap_or(root);
        let unwritable =
            |path: &std::path::Path, error| Error::settings(format!("{} cannot be written: {error}", path.display()));
        // A command that another user ran, as with sudo, leaves folders of that user's.
        for entry in walkdir::WalkDir::new(root).max_depth(3).into_iter().flatten().filter(|it| it.file_type().is_dir())
        {
            match tempfile::tempfile_in(entry.path()) {
                Err(error) if error.kind() != std::io::ErrorKind::NotFound => {
                    return Err(unwritable(entry.path(), error));
                }
                _ => {}
            }
        }
        // Commits are hard links, which not every file system has.
        let folder = tempfile::tempdir_in(nearest).map_err(|error| unwritable(nearest, error))?;
        let (file, link) = (folder.path().join("file"), folder.path().join("link"));
        std::fs::write(&file, "probe")
            .and_then(|()| std::fs::hard_link(file, link))
            .map_err(|error| unwritable(nearest, error))
    }

    /// Fails if the store ignores `If-None-Match`, as some S3-compatible stores do. Two writers would overwrite each
    /// other's commits there. It tries with an object under `prefix`.
    pub(crate) async fn require_conditional_writes(&self, prefix: &str) -> Result<()> {
        if self.local.is_some() {
            return Ok(());
        }
        let probe = &Path::from(format!("{prefix}/probe-{}", uuid::Uuid::new_v4().simple()));
        self.put(probe, Bytes::new()).await?;
        let overwrote = self.create(probe, Bytes::new()).await;
        self.delete(probe).await?;
        if overwrote? { Err(failure::no_conditional_writes()) } else { Ok(()) }
    }
}

pub fn is_url(location: &str) -> bool {
    location.split_once("://").is_some_and(|(scheme, _)| scheme.bytes().all(|byte| byte.is_ascii_alphanumeric()))
}
