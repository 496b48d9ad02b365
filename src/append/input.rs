//! The things that can be appended, and how each is opened.

use std::fs::File;
use std::io::{Cursor, Read, Seek, Write};
use std::path::{Path, PathBuf};

use arrow::array::RecordBatch;
use bytes::Bytes;
use futures::TryStreamExt;
use object_store::ObjectStoreExt;

use crate::error::{Error, ErrorKind, Result};
use crate::event::Event;
use crate::log::Log;
use crate::store::{self, Store};

/// Something to append. Bytes may be JSON Lines, JSON, CSV, TSV or Parquet, plain, gzip or zstd.
pub struct Input {
    name: String,
    origin: Origin,
}

enum Origin {
    Path(PathBuf),
    Url(String),
    Object(Store, object_store::path::Path),
    Bytes(Bytes),
    Batches(Vec<RecordBatch>),
    /// Until it has been read.
    Stream(Option<Box<dyn Read + Send + Sync>>),
}

/// An input, ready to read from its start.
pub(crate) struct Opened {
    pub name: String,
    pub bytes: Box<dyn Read + Send>,
    /// The file behind the bytes, if it has an identity.
    pub(super) file: Option<File>,
}

impl Input {
    /// A file, or every file in a folder. A file is loaded once: it is known by its bytes.
    pub fn path(path: impl Into<PathBuf>) -> Self {
        let path = path.into();
        Self { name: path.display().to_string(), origin: Origin::Path(path) }
    }

    /// Like [`Input::path`], for an object or a prefix at an `s3://`, `gs://` or `az://` URL.
    pub fn url(url: impl Into<String>) -> Self {
        Self { name: String::new(), origin: Origin::Url(url.into()) }
    }

    /// Bytes in memory.
    pub fn bytes(bytes: impl Into<Bytes>) -> Self {
        Self { name: "input".to_owned(), origin: Origin::Bytes(bytes.into()) }
    }

    /// A stream, such as standard input.
    pub fn reader(reader: impl Read + Send + Sync + 'static) -> Self {
        Self { name: "input".to_owned(), origin: Origin::Stream(Some(Box::new(reader))) }
    }

    /// Typed events.
    pub fn events(events: impl IntoIterator<Item = Event>) -> Self {
        let mut lines = Vec::new();
        events.into_iter().for_each(|event| event.write_line(&mut lines));
        Self::bytes(lines).named("events")
    }

    /// Arrow batches whose columns are the keys of a source, such as the result of `SELECT *`.
    pub fn batches(batches: impl IntoIterator<Item = RecordBatch>) -> Self {
        Self { name: "batches".to_owned(), origin: Origin::Batches(batches.into_iter().collect()) }
    }

    /// The name that errors and quarantined records give it.
    #[must_use]
    pub fn named(self, name: impl Into<String>) -> Self {
        Self { name: name.into(), ..self }
    }

    /// What a command line means by an argument: `-`, a URL or a path.
    pub fn from_argument(argument: &Path) -> Self {
        match argument.to_str() {
            Some("-") => Self::reader(std::io::stdin()).named("stdin"),
            Some(url) if store::is_url(url) => Self::url(url),
            _ => Self::path(argument),
        }
    }

    /// The path, if this is a file that stays where it is.
    pub(super) fn regular_file(&self) -> Option<&Path> {
        match &self.origin {
            Origin::Path(path) if path.is_file() || !path.exists() => Some(path),
            _ => None,
        }
    }

    pub(crate) async fn open(&mut self) -> Result<Opened> {
        if let Origin::Url(url) = &self.origin {
            let [only] = <[Self; 1]>::try_from(objects_at(url).await?)
                .map_err(|_| Error::input("expected a URL of one object"))?;
            *self = only;
        }
        let name = self.name.clone();
        let unreadable = |error: std::io::Error| Error::input(format!("{name}: {error}")).with_source(error);
        let stream = |bytes: Box<dyn Read + Send>| Ok(Opened { name: name.clone(), bytes, file: None });
        let file = match &mut self.origin {
            Origin::Bytes(bytes) => return stream(Box::new(Cursor::new(bytes.clone()))),
            Origin::Batches(batches) => {
                return stream(Box::new(BatchLines { batches: batches.clone().into_iter(), lines: Cursor::default() }));
            }
            Origin::Stream(reader) => {
                let gone = || {
                    Error::unavailable(format!(
                        "another process loaded one of the files meanwhile, and {name} cannot be read twice"
                    ))
                };
                return stream(reader.take().ok_or_else(gone)?);
            }
            Origin::Path(path) => File::open(path).map_err(unreadable)?,
            Origin::Object(store, path) => {
                let mut file = tempfile::tempfile().map_err(unreadable)?;
                let mut body = store.objects().get(path).await?.into_stream();
                while let Some(bytes) = body.try_next().await? {
                    file.write_all(&bytes).map_err(unreadable)?;
                }
                file.rewind().map_err(unreadable)?;
                file
            }
            Origin::Url(_) => unreachable!("it became an object above"),
        };
        if !file.metadata().map_err(unreadable)?.is_file() {
            self.origin = Origin::Stream(None);
            return stream(Box::new(file));
        }
        Ok(Opened { bytes: Box::new(file.try_clone().map_err(unreadable)?), file: Some(file), name })
    }
}

impl std::fmt::Debug for Input {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Input").field(&self.name).finish()
    }
}

/// Replaces each folder and URL with the files in it.
pub(super) async fn expand(inputs: Vec<Input>, log: &Log) -> Result<Vec<Input>> {
    let mut files = Vec::new();
    for input in inputs {
        match &input.origin {
            Origin::Path(folder) if folder.is_dir() => {
                // A store inside the folder holds what we wrote, not input.
                let is_store = |path: &Path| path.canonicalize().is_ok_and(|path| path == Path::new(log.location()));
                let is_input = |entry: &walkdir::DirEntry| {
                    entry.depth() == 0 || !(is_hidden(&entry.file_name().to_string_lossy()) || is_store(entry.path()))
                };
                for entry in walkdir::WalkDir::new(folder)
                    .follow_links(true)
                    .sort_by_file_name()
                    .into_iter()
                    .filter_entry(is_input)
                {
                    let entry = entry.map_err(|error| Error::input(error.to_string()))?;
                    files.extend(entry.file_type().is_file().then(|| Input::path(entry.path())));
                }
            }
            Origin::Url(url) => files.extend(objects_at(url).await?),
            _ => files.push(input),
        }
    }
    Ok(files)
}

/// `.DS_Store`, `_SUCCESS` and their like.
fn is_hidden(name: &str) -> bool {
    name.starts_with(['.', '_'])
}

async fn objects_at(url: &str) -> Result<Vec<Input>> {
    let url = url.trim_end_matches('/');
    let (parent, last) = url.rsplit_once('/').filter(|(parent, _)| !parent.ends_with(":/")).unwrap_or((url, ""));
    // Opening the whole URL first refuses one that holds a secret, before it can reach a message.
    let whole = Store::open(if url.starts_with("file:") { parent } else { url }, &[]).await?;
    let store = if last.is_empty() { whole } else { Store::open(parent, &[]).await? };
    let root = object_store::path::Path::from_url_path(last).map_err(|error| Error::input(error.to_string()))?;
    let mut paths = match store.objects().head(&root).await {
        Ok(_) if !last.is_empty() => vec![root],
        _ => {
            let listed = store.list(&root).await?.into_iter().map(|object| object.location);
            listed
                .filter(|path| !path.prefix_match(&root).into_iter().flatten().any(|part| is_hidden(part.as_ref())))
                .collect()
        }
    };
    if paths.is_empty() {
        return Err(Error::new(ErrorKind::BadInput, format!("{url}: no such object or prefix")));
    }
    paths.sort();
    Ok(paths
        .into_iter()
        .map(|path| Input { name: format!("{parent}/{path}"), origin: Origin::Object(store.clone(), path) })
        .collect())
}

/// Batches as JSON Lines, one batch at a time.
struct BatchLines {
    batches: std::vec::IntoIter<RecordBatch>,
    lines: Cursor<Vec<u8>>,
}

impl Read for BatchLines {
    fn read(&mut self, buffer: &mut [u8]) -> std::io::Result<usize> {
        while self.lines.position() == self.lines.get_ref().len() as u64 {
            let Some(batch) = self.batches.next() else { break };
            self.lines = Cursor::default();
            crate::ingest::json_lines(&batch, self.lines.get_mut()).map_err(std::io::Error::other)?;
        }
        self.lines.read(buffer)
    }
}
