//! An in-memory store that records its calls and fails the ones that it is told to.

use std::ops::Range;
use std::sync::{Arc, Mutex};

use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use rand::prelude::*;
use runlog::object_store::memory::InMemory;
use runlog::object_store::path::Path;
use runlog::object_store::*;
use runlog::{Clock, Log};
use tokio::sync::Notify;

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Fault {
    /// The request never arrives.
    Before,
    /// It takes effect, and the reply is lost.
    After,
    /// It takes effect, the reply is lost, and the client's own retry is told that the object exists.
    Echo,
}

#[derive(Debug, Default)]
pub struct Script {
    pub calls: Vec<String>,
    /// Which calls fail, by their number. A range with no end is a crash.
    pub faults: Vec<(Range<usize>, Fault)>,
    pub ignores_conditions: bool,
    /// No object whose path starts with this text can be written.
    pub full_under: Option<&'static str>,
    /// The first call that starts with this text waits at the gate.
    pub held: Option<(&'static str, Arc<Gate>)>,
}

impl Script {
    /// Up to three of the first `calls` go wrong, or the processes die at one.
    pub fn random(rng: &mut StdRng, calls: usize) -> Self {
        let faults = (0..rng.random_range(1..4)).map(|_| {
            let (call, fault) = (rng.random_range(0..calls), *[Fault::Before, Fault::After].choose(rng).unwrap());
            (call..if rng.random_bool(0.3) { usize::MAX } else { call + 1 }, fault)
        });
        Self { faults: faults.collect(), ..Self::default() }
    }
}

#[derive(Debug, Default)]
pub struct Gate {
    pub reached: Notify,
    pub open: Notify,
}

#[derive(Debug, Clone, Default)]
pub struct Faulty {
    pub inner: Arc<InMemory>,
    script: Arc<Mutex<Script>>,
}

impl Faulty {
    /// A copy of the contents, with no history.
    pub fn fork(&self) -> Self {
        Self { inner: Arc::new(self.inner.fork()), script: Arc::default() }
    }

    /// A new process on this store. Its clock starts at the real time, and its retries do not wait.
    pub fn log(&self, settings: &str) -> Log {
        self.log_with_clock(settings, Clock::manual(runlog::chrono::Utc::now()))
    }

    pub fn log_with_clock(&self, settings: &str, clock: Clock) -> Log {
        Log::from_store(Arc::new(self.clone()), settings.parse().unwrap()).with_clock(clock)
    }

    /// The number of the first call that starts with `name`, when one event is appended to a new store.
    pub async fn call_of_first_append(name: &str) -> usize {
        let rehearsal = Self::default();
        rehearsal.log("").append([crate::support::numbered(1)]).await.unwrap();
        rehearsal.play(Script::default()).iter().position(|call| call.starts_with(name)).unwrap()
    }

    /// Makes the next call that starts with `name` wait until the gate is opened.
    pub fn hold(&self, name: &'static str) -> Arc<Gate> {
        let gate = Arc::<Gate>::default();
        self.play(Script { held: Some((name, gate.clone())), ..Script::default() });
        gate
    }

    /// Starts a new script, and returns the calls made under the last.
    pub fn play(&self, script: Script) -> Vec<String> {
        std::mem::replace(&mut *self.script.lock().unwrap(), script).calls
    }

    pub fn fail_from_now(&self, fault: Fault) {
        self.play(Script { faults: vec![(0..usize::MAX, fault)], ..Script::default() });
    }

    async fn call<T>(&self, name: String, effect: impl Future<Output = Result<T>>) -> Result<T> {
        let is_create = name.starts_with("create");
        let held = self.script.lock().unwrap().held.take_if(|(start, _)| name.starts_with(*start));
        if let Some((_, gate)) = held {
            gate.reached.notify_one();
            gate.open.notified().await;
        }
        let fault = {
            let mut script = self.script.lock().unwrap();
            script.calls.push(name);
            script.faults.iter().find(|(calls, _)| calls.contains(&(script.calls.len() - 1))).map(|fault| fault.1)
        };
        // Lets other tasks in between any two calls, as a network would.
        tokio::task::yield_now().await;
        let injected = || Error::Generic { store: "faulty", source: "injected".into() };
        match fault {
            None => effect.await,
            Some(Fault::Before) => Err(injected()),
            Some(Fault::Echo) if is_create => {
                effect.await.and(Err(Error::AlreadyExists { path: String::new(), source: "injected".into() }))
            }
            Some(_) => effect.await.and(Err(injected())),
        }
    }
}

impl std::fmt::Display for Faulty {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("faulty")
    }
}

#[async_trait::async_trait]
impl ObjectStore for Faulty {
    async fn put_opts(&self, path: &Path, payload: PutPayload, mut options: PutOptions) -> Result<PutResult> {
        let verb = if options.mode == PutMode::Create { "create" } else { "put" };
        if self.script.lock().unwrap().full_under.is_some_and(|start| path.as_ref().starts_with(start)) {
            return Err(Error::Generic { store: "faulty", source: "no space left".into() });
        }
        if self.script.lock().unwrap().ignores_conditions {
            options.mode = PutMode::Overwrite;
        }
        self.call(format!("{verb} {path}"), self.inner.put_opts(path, payload, options)).await
    }

    async fn put_multipart_opts(&self, path: &Path, _: PutMultipartOptions) -> Result<Box<dyn MultipartUpload>> {
        panic!("{path}: files are written whole")
    }

    async fn get_opts(&self, path: &Path, options: GetOptions) -> Result<GetResult> {
        self.call(format!("get {path}"), self.inner.get_opts(path, options)).await
    }

    fn delete_stream(&self, paths: BoxStream<'static, Result<Path>>) -> BoxStream<'static, Result<Path>> {
        let store = self.clone();
        let delete = move |path: Path| {
            let store = store.clone();
            async move { store.call(format!("delete {path}"), store.inner.delete(&path)).await.map(|()| path.clone()) }
        };
        paths.and_then(delete).boxed()
    }

    fn list(&self, prefix: Option<&Path>) -> BoxStream<'static, Result<ObjectMeta>> {
        self.list_with_offset(prefix, &Path::ROOT)
    }

    fn list_with_offset(&self, prefix: Option<&Path>, offset: &Path) -> BoxStream<'static, Result<ObjectMeta>> {
        let (store, prefix, offset) = (self.clone(), prefix.cloned().unwrap_or_default(), offset.clone());
        let listing = async move {
            let objects = async { store.inner.list_with_offset(Some(&prefix), &offset).collect::<Vec<_>>().await };
            store.call(format!("list {prefix}"), async { Ok(objects.await) }).await.map(stream::iter)
        };
        stream::once(listing).try_flatten().boxed()
    }

    async fn list_with_delimiter(&self, prefix: Option<&Path>) -> Result<ListResult> {
        self.call(format!("list {prefix:?}"), self.inner.list_with_delimiter(prefix)).await
    }

    async fn copy_opts(&self, from: &Path, to: &Path, options: CopyOptions) -> Result<()> {
        self.call(format!("copy {to}"), self.inner.copy_opts(from, to, options)).await
    }
}
