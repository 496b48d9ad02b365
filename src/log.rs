//! The handle on a store. Each part of the crate adds its own methods to it.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, OnceLock};

use arrow::datatypes::SchemaRef;
use datafusion::execution::runtime_env::RuntimeEnv;
use object_store::ObjectStore;

use crate::error::Result;
use crate::event::schema;
use crate::settings::Settings;
use crate::store::Store;
use crate::table::{Definition, Table};

/// A team's pipeline history in one store. It is cheap to clone, and any number of processes may
/// use the same store at once. Opening creates nothing; the first write does.
#[derive(Debug, Clone)]
pub struct Log(Arc<Inner>);

#[derive(Debug)]
struct Inner {
    settings: Settings,
    events: Table,
    others: Mutex<HashMap<&'static str, Table>>,
    runtime: OnceLock<Result<Arc<RuntimeEnv>>>,
}

impl Log {
    /// Opens a folder, or an `s3://`, `gs://` or `az://` URL, with credentials from the environment.
    pub async fn open(location: impl AsRef<str>) -> Result<Self> {
        Self::open_with(location, Settings::default(), &[]).await
    }

    /// Like [`Log::open`], with settings, and with `object_store` options such as
    /// `("aws_endpoint", "...")` that override the environment.
    pub async fn open_with(location: impl AsRef<str>, settings: Settings, options: &[(&str, &str)]) -> Result<Self> {
        Ok(Self::new(Store::open(location.as_ref(), options).await?, settings))
    }

    /// Uses the root of any object store that can create an object only if it is absent.
    /// For a folder use [`Log::open`]: `LocalFileSystem` does not sync what it writes.
    pub fn from_store(store: Arc<dyn ObjectStore>, settings: Settings) -> Self {
        Self::new(Store::new(store), settings)
    }

    fn new(store: Store, settings: Settings) -> Self {
        let definition =
            Definition { name: schema::TABLE, schema: schema::file_schema(), by_day: true, publish: settings.publish };
        Self(Arc::new(Inner {
            settings,
            events: Table::new(store, definition),
            others: Mutex::default(),
            runtime: OnceLock::new(),
        }))
    }

    /// The store's absolute folder or URL.
    pub fn location(&self) -> &str {
        self.store().location()
    }

    pub(crate) fn settings(&self) -> &Settings {
        &self.0.settings
    }

    pub(crate) fn store(&self) -> &Store {
        self.0.events.store()
    }

    pub(crate) fn events(&self) -> &Table {
        &self.0.events
    }

    /// An unpartitioned table beside the events.
    pub(crate) fn table(&self, name: &'static str, schema: impl FnOnce() -> SchemaRef, publishable: bool) -> Table {
        let publish = if publishable { self.settings().publish } else { Some(false) };
        let mut others = self.0.others.lock().expect("no panic happens under this lock");
        let open = || Table::new(self.store().clone(), Definition { name, schema: schema(), by_day: false, publish });
        others.entry(name).or_insert_with(open).clone()
    }

    /// The memory pool and caches that all of this log's queries share.
    pub(crate) fn runtime(&self, build: impl FnOnce() -> Result<Arc<RuntimeEnv>>) -> Result<Arc<RuntimeEnv>> {
        self.0.runtime.get_or_init(build).clone()
    }
}
