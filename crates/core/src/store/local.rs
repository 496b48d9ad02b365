//! A folder as an object store whose writes survive power loss, which `LocalFileSystem`'s do not.

use std::collections::HashSet;
use std::fs::{self, File};
use std::io::{self, Read, Seek, Write};
use std::ops::Range;
use std::path::{Path as FilePath, PathBuf};
use std::sync::{Arc, Mutex};

use bytes::Bytes;
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use object_store::local::LocalFileSystem;
use object_store::path::Path;
use object_store::prefix::PrefixStore;
use object_store::{
    CopyMode, CopyOptions, Error, GetOptions, GetResult, GetResultPayload, ListResult, MultipartUpload, ObjectMeta,
    ObjectStore, PutMode, PutMultipartOptions, PutOptions, PutPayload, PutResult, Result,
};

use crate::task::{blocking, lock};

/// The folder where files are written before they get their final name. A crash can leave files here.
pub(crate) const TEMPORARY_FOLDER: &str = "tmp";

/// Reads up to this size run on the calling thread. Handing such a read to another thread takes longer than the read
/// itself, and a query makes hundreds.
const INLINE_BYTES: u64 = 2 << 20;

/// A put writes a temporary file, syncs it, links it to its name and syncs the folder. A copy is a hard link.
#[derive(Debug, Clone)]
pub(crate) struct DurableLocal {
    inner: Arc<Inner>,
}

#[derive(Debug)]
struct Inner {
    root: PathBuf,
    reader: PrefixStore<LocalFileSystem>,
    /// Folders whose own entries are known to be on disk.
    durable: Mutex<HashSet<PathBuf>>,
}

impl DurableLocal {
    pub(crate) fn new(root: &FilePath) -> crate::error::Result<Self> {
        let bad = |cause: &dyn std::fmt::Display| crate::error::Error::settings(format!("{}: {cause}", root.display()));
        let root = resolve(&std::path::absolute(root).map_err(|error| bad(&error))?).map_err(|error| bad(&error))?;
        if root.is_file() {
            return Err(bad(&"the store must be a folder, and this is a file"));
        }
        let prefix = Path::from_absolute_path(&root).map_err(|error| bad(&error))?;
        Ok(Self {
            inner: Arc::new(Inner {
                root,
                reader: PrefixStore::new(LocalFileSystem::new(), prefix),
                durable: Mutex::default(),
            }),
        })
    }

    pub(crate) async fn sync_folder(&self, folder: &Path) -> Result<()> {
        self.run(folder, |_, folder| unless_missing(sync(folder)).map(drop)).await
    }

    fn run<T: Send + 'static, F>(&self, location: &Path, work: F) -> impl Future<Output = Result<T>> + use<T, F>
    where
        F: FnOnce(&Inner, &FilePath) -> io::Result<T> + Send + 'static,
    {
        let (inner, path) = (self.inner.clone(), self.inner.root.join(location.as_ref()));
        blocking(move || work(&inner, &path).map_err(|error| store_error(error, &path)))
    }

    fn list_after(&self, prefix: Option<&Path>, offset: Option<&Path>) -> BoxStream<'static, Result<ObjectMeta>> {
        let offset = offset.map(|offset| self.inner.root.join(offset.as_ref()));
        let listing = self.run(prefix.unwrap_or(&Path::ROOT), move |inner, folder| {
            let mut found = Vec::new();
            inner.walk(folder, offset.as_deref(), &mut found).map(|()| found)
        });
        stream::once(listing).map_ok(|found| stream::iter(found).map(Ok)).try_flatten().boxed()
    }
}

/// Like `canonicalize`, for a path whose end need not exist yet.
fn resolve(path: &FilePath) -> io::Result<PathBuf> {
    match (path.canonicalize(), path.parent(), path.file_name()) {
        (Err(error), Some(parent), Some(name)) if is_missing(&error) => Ok(resolve(parent)?.join(name)),
        (resolved, ..) => resolved,
    }
}

impl Inner {
    fn put(&self, path: &FilePath, payload: &PutPayload, mode: &PutMode) -> io::Result<()> {
        let temporary = self.root.join(TEMPORARY_FOLDER).join(uuid::Uuid::new_v4().to_string());
        let placed = self.within_folder(path, || {
            fs::create_dir_all(folder_of(&temporary))?;
            let mut file = File::create(&temporary)?;
            payload.iter().try_for_each(|bytes| file.write_all(bytes))?;
            file.sync_all()?;
            match fs::hard_link(&temporary, path) {
                Err(error) if error.kind() == io::ErrorKind::AlreadyExists && *mode == PutMode::Overwrite => {
                    fs::rename(&temporary, path)
                }
                linked => linked,
            }
        });
        // The file is already gone if it was renamed. If removing it fails, `maintain` removes it later.
        let _ = fs::remove_file(&temporary);
        placed
    }

    /// Runs a step that adds `path` to its folder, and makes the new entry durable. The step is
    /// repeated if clean-up takes away the still empty folder, or the temporary file, meanwhile.
    fn within_folder(&self, path: &FilePath, step: impl Fn() -> io::Result<()>) -> io::Result<()> {
        let folder = folder_of(path);
        let attempt = || self.prepare(folder).and_then(|()| step()).and_then(|()| sync(folder));
        let mut outcome = attempt();
        for _ in 0..4 {
            if outcome.as_ref().is_err_and(is_missing) {
                self.durable().clear();
                outcome = attempt();
            }
        }
        outcome
    }

    /// Creates a folder and syncs its entry. An existing folder is synced too, in case its creator has not done so.
    fn prepare(&self, folder: &FilePath) -> io::Result<()> {
        if self.durable().contains(folder) || (!folder.starts_with(&self.root) && folder.is_dir()) {
            return Ok(());
        }
        self.prepare(folder_of(folder))?;
        let created = match fs::create_dir(folder) {
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => false,
            other => other.map(|()| true)?,
        };
        // The folder above an existing store may be one that we cannot open.
        if created || folder != self.root {
            sync(folder_of(folder))?;
        }
        self.durable().insert(folder.to_owned());
        Ok(())
    }

    fn durable(&self) -> std::sync::MutexGuard<'_, HashSet<PathBuf>> {
        lock(&self.durable)
    }

    /// Lists files recursively. Files up to `offset` are skipped by name, without reading their metadata, which keeps a
    /// long log cheap to list.
    fn walk(&self, folder: &FilePath, offset: Option<&FilePath>, found: &mut Vec<ObjectMeta>) -> io::Result<()> {
        let first_name = offset.filter(|offset| folder_of(offset) == folder).and_then(FilePath::file_name);
        for entry in unless_missing(fs::read_dir(folder))?.into_iter().flatten() {
            let entry = entry?;
            if first_name.is_some_and(|first| *entry.file_name() <= *first) {
                continue;
            }
            let path = entry.path();
            let Some(metadata) = unless_missing(fs::metadata(&path))? else { continue };
            if metadata.is_dir() {
                self.walk(&path, offset, found)?;
            } else if offset.is_none_or(|offset| path.as_os_str() > offset.as_os_str()) {
                let relative = path.strip_prefix(&self.root).map_err(io::Error::other)?.to_string_lossy();
                let location =
                    Path::parse(relative.replace(std::path::MAIN_SEPARATOR, "/")).map_err(io::Error::other)?;
                found.push(object_meta(location, &metadata)?);
            }
        }
        Ok(())
    }
}

fn object_meta(location: Path, metadata: &fs::Metadata) -> io::Result<ObjectMeta> {
    Ok(ObjectMeta {
        location,
        last_modified: metadata.modified()?.into(),
        size: metadata.len(),
        e_tag: None,
        version: None,
    })
}

fn read_range(mut file: &File, range: &Range<u64>) -> io::Result<Bytes> {
    let length = range.end.saturating_sub(range.start);
    let mut bytes = Vec::with_capacity(length as usize);
    file.seek(io::SeekFrom::Start(range.start))?;
    file.take(length).read_to_end(&mut bytes)?;
    if bytes.len() as u64 == length {
        Ok(bytes.into())
    } else {
        Err(io::Error::other("the range is past the end of the file"))
    }
}

fn folder_of(path: &FilePath) -> &FilePath {
    path.parent().unwrap_or(path)
}

fn sync(folder: &FilePath) -> io::Result<()> {
    if cfg!(unix) { File::open(folder)?.sync_all() } else { Ok(()) }
}

fn is_missing(error: &io::Error) -> bool {
    error.kind() == io::ErrorKind::NotFound
}

fn unless_missing<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    result.map(Some).or_else(|error| if is_missing(&error) { Ok(None) } else { Err(error) })
}

fn store_error(error: io::Error, path: &FilePath) -> Error {
    let path = path.display().to_string();
    match error.kind() {
        io::ErrorKind::NotFound => Error::NotFound { path, source: error.into() },
        io::ErrorKind::AlreadyExists => Error::AlreadyExists { path, source: error.into() },
        kind => Error::Generic { store: "file", source: io::Error::new(kind, format!("{path}: {error}")).into() },
    }
}

impl std::fmt::Display for DurableLocal {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.inner.root.display().fmt(f)
    }
}

#[async_trait::async_trait]
impl ObjectStore for DurableLocal {
    async fn put_opts(&self, location: &Path, payload: PutPayload, options: PutOptions) -> Result<PutResult> {
        if let PutMode::Update(_) = options.mode {
            return Err(Error::NotSupported { source: "a folder has no conditional update".into() });
        }
        self.run(location, move |inner, path| inner.put(path, &payload, &options.mode)).await?;
        Ok(PutResult { e_tag: None, version: None })
    }

    async fn put_multipart_opts(&self, _: &Path, _: PutMultipartOptions) -> Result<Box<dyn MultipartUpload>> {
        Err(Error::NotSupported { source: "files are written whole".into() })
    }

    async fn get_opts(&self, location: &Path, options: GetOptions) -> Result<GetResult> {
        let is_plain = options.if_match.is_none()
            && options.if_none_match.is_none()
            && options.if_modified_since.is_none()
            && options.if_unmodified_since.is_none();
        let path = self.inner.root.join(location.as_ref());
        let read = || {
            let file = File::open(&path)?;
            let metadata = file.metadata()?;
            let range = options.range.as_ref().map_or(Ok(0..metadata.len()), |range| range.as_range(metadata.len()));
            let Ok(range) = range else { return Ok(None) };
            if !is_plain || options.head || !metadata.is_file() || range.end - range.start > INLINE_BYTES {
                return Ok(None);
            }
            let payload = GetResultPayload::Stream(stream::iter([Ok(read_range(&file, &range)?)]).boxed());
            Ok(Some(GetResult {
                payload,
                meta: object_meta(location.clone(), &metadata)?,
                range,
                attributes: Default::default(),
            }))
        };
        match read().map_err(|error| store_error(error, &path))? {
            Some(result) => Ok(result),
            None => self.inner.reader.get_opts(location, options).await,
        }
    }

    async fn get_ranges(&self, location: &Path, ranges: &[Range<u64>]) -> Result<Vec<Bytes>> {
        if ranges.iter().map(|range| range.end.saturating_sub(range.start)).sum::<u64>() > INLINE_BYTES {
            return self.inner.reader.get_ranges(location, ranges).await;
        }
        let path = self.inner.root.join(location.as_ref());
        let read = File::open(&path).and_then(|file| ranges.iter().map(|range| read_range(&file, range)).collect());
        read.map_err(|error| store_error(error, &path))
    }

    fn delete_stream(&self, locations: BoxStream<'static, Result<Path>>) -> BoxStream<'static, Result<Path>> {
        let store = self.clone();
        let delete = move |location: Path| {
            let deleted = store.run(&location, |inner, path| {
                fs::remove_file(path)?;
                // An emptied partition would otherwise stay for good. Other folders are about to be used again.
                let folder = folder_of(path);
                let is_partition = folder.file_name().is_some_and(|name| name.to_string_lossy().contains('='));
                if is_partition && fs::remove_dir(folder).is_ok() {
                    inner.durable().remove(folder);
                    return sync(folder_of(folder));
                }
                Ok(())
            });
            async move { deleted.await.map(|()| location) }
        };
        locations.and_then(delete).boxed()
    }

    fn list(&self, prefix: Option<&Path>) -> BoxStream<'static, Result<ObjectMeta>> {
        self.list_after(prefix, None)
    }

    fn list_with_offset(&self, prefix: Option<&Path>, offset: &Path) -> BoxStream<'static, Result<ObjectMeta>> {
        self.list_after(prefix, Some(offset))
    }

    async fn list_with_delimiter(&self, prefix: Option<&Path>) -> Result<ListResult> {
        self.inner.reader.list_with_delimiter(prefix).await
    }

    async fn copy_opts(&self, from: &Path, to: &Path, options: CopyOptions) -> Result<()> {
        let source = self.inner.root.join(from.as_ref());
        self.run(to, move |inner, path| match inner.within_folder(path, || fs::hard_link(&source, path)) {
            // Files never change, so a name that is taken already holds this content.
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists && options.mode == CopyMode::Overwrite => Ok(()),
            Err(error) if error.kind() == io::ErrorKind::CrossesDevices => {
                inner.put(path, &fs::read(&source)?.into(), &PutMode::Overwrite)
            }
            linked => linked,
        })
        .await
    }
}
