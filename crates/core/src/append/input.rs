//! The things that can be appended, and how each is opened.

use std::fs::File;
use std::io::{Cursor, Read, Seek, Write};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

use arrow::array::RecordBatch;
use bytes::Bytes;
use futures::TryStreamExt;
use object_store::ObjectStoreExt;

use super::file::SharedFile;
use super::folder;
use crate::error::{Error, ErrorKind, Result};
use crate::event::Event;
use crate::ingest::{ByteStream, Content, Rules, Source, read_table};
use crate::store::{self, Store};
use crate::task::{blocking, lock};

/// Something to append. Bytes may be JSON Lines, JSON, CSV, TSV or Parquet, plain, gzip or zstd.
#[warn(missing_docs)]
pub struct Input {
    name: String,
    origin: Origin,
    /// Whether the path names a pipe that has already been read.
    is_spent: AtomicBool,
}

enum Origin {
    Path(PathBuf),
    Url(String),
    Object(Store, object_store::path::Path),
    /// A copy of an object.
    Downloaded(tempfile::TempPath),
    Bytes(Bytes),
    Batches(Vec<RecordBatch>),
    Events(Vec<Event>),
    /// `None` once the stream has been opened.
    Stream(Mutex<Option<ByteStream>>),
}

/// An input, ready to read from its start.
pub(crate) struct Opened {
    pub name: String,
    pub content: Content,
    /// The regular file behind the content, if any. Only such input gets marks.
    pub(super) file: Option<SharedFile>,
}

#[warn(missing_docs)]
impl Input {
    fn new(name: impl Into<String>, origin: Origin) -> Self {
        Self { name: name.into(), origin, is_spent: AtomicBool::new(false) }
    }

    /// A file, or every file in a folder. Each of a file's records is loaded once, also if the file has grown since.
    pub fn path(path: impl Into<PathBuf>) -> Self {
        let path = path.into();
        Self::new(path.display().to_string(), Origin::Path(path))
    }

    /// Like [`Input::path`], for an object or a prefix at an `s3://`, `gs://` or `az://` URL.
    pub fn url(url: impl Into<String>) -> Self {
        Self::new(String::new(), Origin::Url(url.into()))
    }

    /// Bytes in memory.
    pub fn bytes(bytes: impl Into<Bytes>) -> Self {
        Self::new("input", Origin::Bytes(bytes.into()))
    }

    /// A stream, such as standard input.
    pub fn reader(reader: impl Read + Send + Sync + 'static) -> Self {
        Self::new("input", Origin::Stream(Mutex::new(Some(Box::new(reader)))))
    }

    /// Typed events.
    pub fn events(events: impl IntoIterator<Item = Event>) -> Self {
        Self::new("events", Origin::Events(events.into_iter().collect()))
    }

    /// Arrow batches whose columns are the keys of a source, such as the result of `SELECT *`.
    pub fn batches(batches: impl IntoIterator<Item = RecordBatch>) -> Self {
        Self::new("batches", Origin::Batches(batches.into_iter().collect()))
    }

    /// Sets the input's name in errors and quarantined records.
    #[must_use]
    pub fn named(self, name: impl Into<String>) -> Self {
        Self { name: name.into(), ..self }
    }

    /// Interprets a command-line argument: `-` for standard input, a URL or a path.
    #[doc(hidden)]
    pub fn from_argument(argument: &Path) -> Self {
        match argument.to_str() {
            Some("-") => Self::reader(std::io::stdin()).named("stdin"),
            Some(url) if store::is_url(url) => Self::url(url),
            _ => Self::path(argument),
        }
    }

    /// Reads the input as a table of any columns, in at least one batch. It is refused past `max_bytes` of memory.
    #[doc(hidden)]
    pub async fn read_table(self, max_bytes: usize) -> Result<Vec<RecordBatch>> {
        let Opened { name, content, .. } = self.open().await?;
        blocking(move || read_table(&name, content, max_bytes)).await
    }

    pub(super) fn name(&self) -> &str {
        &self.name
    }

    pub(super) fn is_file(&self) -> bool {
        matches!(self.origin, Origin::Path(_) | Origin::Object(..) | Origin::Downloaded(_))
    }

    /// Whether the input is a local file, which is cheap to open repeatedly.
    pub(super) fn is_on_disk(&self) -> bool {
        self.regular_file().is_some() || matches!(self.origin, Origin::Downloaded(_))
    }

    /// Downloads an object to a temporary file. Any other input is returned unchanged.
    pub(super) async fn downloaded(self) -> Result<Self> {
        let Origin::Object(store, path) = &self.origin else { return Ok(self) };
        let (file, copy) = tempfile::NamedTempFile::new().map_err(|error| self.unreadable(error))?.into_parts();
        self.download_to(file, store, path).await?;
        Ok(Self::new(self.name, Origin::Downloaded(copy)))
    }

    pub(super) fn is_dbt_manifest(&self) -> bool {
        self.name.ends_with("manifest.json")
    }

    /// Returns `rules` with the fields from the input's `key=value` folders.
    pub(super) fn rules(&self, rules: &Rules) -> Arc<Rules> {
        let partition = match &self.origin {
            Origin::Path(path) => folder::partition(&std::path::absolute(path).unwrap_or_default().to_string_lossy()),
            Origin::Object(..) | Origin::Downloaded(_) => folder::partition(&self.name),
            _ => Vec::new(),
        };
        Arc::new(Rules { partition, ..rules.clone() })
    }

    /// The path, if it names a regular file or does not exist yet.
    pub(super) fn regular_file(&self) -> Option<&Path> {
        match &self.origin {
            Origin::Path(path) if path.is_file() || !path.exists() => Some(path),
            _ => None,
        }
    }

    pub(crate) async fn open(&self) -> Result<Opened> {
        let content = match &self.origin {
            Origin::Bytes(bytes) => Content::Bytes(Box::new(Cursor::new(bytes.clone()))),
            Origin::Batches(batches) => Content::Batches(batches.clone()),
            Origin::Events(events) => Content::Events(events.clone()),
            Origin::Stream(reader) => Content::Bytes(lock(reader).take().ok_or_else(|| self.read_twice())?),
            Origin::Path(_) if self.is_spent.load(Ordering::Relaxed) => return Err(self.read_twice()),
            Origin::Path(path) => return self.open_file(File::open(path).map_err(|error| self.unreadable(error))?),
            Origin::Downloaded(path) => {
                return self.open_file(File::open(path).map_err(|error| self.unreadable(error))?);
            }
            Origin::Object(store, path) => return self.open_file(self.download(store, path).await?),
            Origin::Url(url) => {
                let objects = objects_at(url, None).await?;
                let [only @ Self { origin: Origin::Object(store, path), .. }] = &objects[..] else {
                    return Err(Error::input("expected a URL of one object"));
                };
                return only.open_file(only.download(store, path).await?);
            }
        };
        Ok(Opened { name: self.name.clone(), content, file: None })
    }

    fn open_file(&self, file: File) -> Result<Opened> {
        let is_regular = file.metadata().map_err(|error| self.unreadable(error))?.is_file();
        self.is_spent.store(!is_regular, Ordering::Relaxed);
        let copy = if is_regular { Some(file.try_clone().map_err(|error| self.unreadable(error))?) } else { None };
        Ok(Opened { name: self.name.clone(), content: Content::Bytes(Box::new(file)), file: copy.map(SharedFile::new) })
    }

    async fn download(&self, store: &Store, path: &object_store::path::Path) -> Result<File> {
        self.download_to(tempfile::tempfile().map_err(|error| self.unreadable(error))?, store, path).await
    }

    async fn download_to(&self, mut file: File, store: &Store, path: &object_store::path::Path) -> Result<File> {
        let unreadable = |error| self.unreadable(error);
        let mut body = store.objects().get(path).await?.into_stream();
        while let Some(bytes) = body.try_next().await? {
            file.write_all(&bytes).map_err(unreadable)?;
        }
        file.rewind().map_err(unreadable)?;
        Ok(file)
    }

    fn unreadable(&self, error: std::io::Error) -> Error {
        Error::input(format!("{}: {error}", self.name)).with_source(error)
    }

    fn read_twice(&self) -> Error {
        let name = &self.name;
        Error::unavailable(format!(
            "another process loaded one of the files meanwhile, and {name} cannot be read twice"
        ))
    }
}

impl std::fmt::Debug for Input {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Input").field(&self.name).finish()
    }
}

/// Replaces each folder and URL with the files in it.
pub(super) async fn expand(inputs: Vec<Input>, store: &Store, source: Option<Source>) -> Result<Vec<Input>> {
    let mut files = Vec::new();
    for input in inputs {
        match &input.origin {
            Origin::Path(folder) if folder.is_dir() => files.extend(files_in(folder, store, source)?),
            Origin::Url(url) => files.extend(objects_at(url, source).await?),
            _ => files.push(input),
        }
    }
    // dbt's manifest says what the tests in its results check, so it goes first.
    files.sort_by_key(|file| !file.is_dbt_manifest());
    Ok(files)
}

fn files_in(root: &Path, store: &Store, source: Option<Source>) -> Result<Vec<Input>> {
    let (mut entries, mut files) =
        (walkdir::WalkDir::new(root).follow_links(true).sort_by_file_name().into_iter(), Vec::new());
    while let Some(entry) = entries.next() {
        let entry = entry.map_err(|error| Error::input(error.to_string()))?;
        let (name, path) = (entry.file_name().to_string_lossy(), entry.path());
        folder::refuse_table(&name, &path.to_string_lossy())?;
        // A store inside the folder holds what we wrote, not input.
        let is_store = || path.canonicalize().is_ok_and(|path| path == Path::new(store.location()));
        if entry.depth() > 0 && (folder::is_hidden(&name) || is_store()) {
            if entry.file_type().is_dir() {
                entries.skip_current_dir();
            }
        } else if entry.file_type().is_file() {
            files.push((path.strip_prefix(root).unwrap_or(path).to_string_lossy().into_owned(), Input::path(path)));
        }
    }
    Ok(folder::select(files, source, |(within, _)| within).into_iter().map(|(_, file)| file).collect())
}

async fn objects_at(url: &str, source: Option<Source>) -> Result<Vec<Input>> {
    let url = url.trim_end_matches('/');
    let (parent, last) = url.rsplit_once('/').filter(|(parent, _)| !parent.ends_with(":/")).unwrap_or((url, ""));
    // Opening the whole URL first refuses one that holds a secret, before it can reach a message.
    let whole = Store::open(if url.starts_with("file:") { parent } else { url }, &[]).await?;
    let store = if last.is_empty() { whole } else { Store::open(parent, &[]).await? };
    let root = object_store::path::Path::from_url_path(last).map_err(|error| Error::input(error.to_string()))?;
    let mut paths = match store.objects().head(&root).await {
        Ok(_) if !last.is_empty() => vec![root],
        _ => {
            let mut listed = Vec::new();
            for path in store.list(&root).await?.into_iter().map(|object| object.location) {
                let parts: Vec<String> =
                    path.prefix_match(&root).into_iter().flatten().map(|part| part.as_ref().to_owned()).collect();
                parts.iter().try_for_each(|part| folder::refuse_table(part, &format!("{parent}/{path}")))?;
                if !parts.iter().any(|part| folder::is_hidden(part)) {
                    listed.push((parts.join("/"), path));
                }
            }
            folder::select(listed, source, |(within, _)| within).into_iter().map(|(_, path)| path).collect()
        }
    };
    if paths.is_empty() {
        return Err(Error::new(ErrorKind::BadInput, format!("{url}: no such object or prefix")));
    }
    paths.sort();
    Ok(paths
        .into_iter()
        .map(|path| Input::new(format!("{parent}/{path}"), Origin::Object(store.clone(), path)))
        .collect())
}
