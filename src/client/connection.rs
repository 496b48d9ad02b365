//! A store or a server, opened when it is first needed.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use bytes::Bytes;
use futures::TryStreamExt;
use runlog_core::append::{AppendOptions, Appended, Input};
use runlog_core::clock::Clock;
use runlog_core::error::{Error, Result};

use runlog_core::{secret, store};
use runlog_runs::{Admission, CheckOptions, Checked, ResourceKey};
use runlog_sql::{Parameter, Portable, parse_one};
use tokio::sync::OnceCell;
use tokio_util::sync::CancellationToken;

use super::remote::Remote;
use crate::job::{Masks, Recorder, Target};
use crate::log::Log;
use crate::own_tables::{self, TableSource};
use crate::settings::Settings;

/// Where the events are, and how to reach them.
#[derive(Clone, Default)]
pub struct Options {
    /// A folder, a bucket's URL or a server's URL.
    pub location: String,
    /// The token for a server.
    pub token: Option<String>,
    /// The tenant of all that is written, and the scope of all that is read.
    pub destination: Option<String>,
    /// The environment of the events that name none.
    pub environment: Option<String>,
    /// The file of settings for a store.
    pub config: Option<PathBuf>,
    /// `object_store` options, which override the environment.
    pub storage: Vec<(String, String)>,
}

pub(crate) struct ClientConnection {
    options: Options,
    settings: Result<Settings>,
    /// Set by the first successful open. A failed open is tried again on the next call.
    opened: OnceCell<Opened>,
}

enum Opened {
    Store(Log),
    Server(Remote),
}

impl ClientConnection {
    pub(crate) fn new(mut options: Options) -> Self {
        // The job may change its working directory.
        if !store::is_url(&options.location)
            && let Ok(folder) = std::path::absolute(&options.location)
        {
            options.location = folder.components().collect::<PathBuf>().display().to_string();
        }
        options.token = options.token.filter(|_| Remote::is_at(&options.location));
        Self { settings: Settings::find(options.config.as_deref()), options, opened: OnceCell::new() }
    }

    /// A warning if the settings are invalid. The job is still recorded, with the defaults.
    pub(crate) fn warning(&self) -> Option<String> {
        self.settings.as_ref().err().map(|error| format!("using the default settings: {}", error.message()))
    }

    /// Starts on the current Tokio runtime.
    pub(crate) fn start_recorder(self: &Arc<Self>) -> Arc<Recorder> {
        let Options { storage, token, .. } = &self.options;
        let mut secrets = secret::among(storage.iter().map(|(name, value)| (name.into(), value.into())));
        secrets.extend(token.clone());
        let is_on = self.settings.as_ref().map_or(true, |settings| settings.values.mask_secrets);
        Recorder::start(self.clone(), Clock::default(), Masks::new(is_on, secrets))
    }

    async fn opened(&self) -> Result<&Opened> {
        let Options { location, token, storage, .. } = &self.options;
        let open = || async {
            if Remote::is_at(location) {
                return Remote::new(location, token.as_deref()).map(Opened::Server);
            }
            let storage: Vec<_> = storage.iter().map(|(name, value)| (name.as_str(), value.as_str())).collect();
            Log::open_with(location, self.settings.clone().unwrap_or_default(), &storage).await.map(Opened::Store)
        };
        self.opened.get_or_try_init(open).await
    }

    fn for_destination(&self, options: AppendOptions) -> AppendOptions {
        match &self.options.destination {
            Some(destination) => options.destination(destination),
            None => options,
        }
    }

    pub(super) async fn append(&self, input: Input, options: AppendOptions) -> Result<Appended> {
        self.settings.as_ref().map_err(Clone::clone)?;
        let mut options = self.for_destination(options);
        if let Some(environment) = &self.options.environment {
            options = options.environment(environment);
        }
        match self.opened().await? {
            Opened::Store(log) => log.append_from([input], &options).await,
            Opened::Server(remote) => remote.append(input, &options, self.options.destination.as_deref()).await,
        }
    }

    pub(crate) async fn check(&self, names: &[&str], max_age: Option<Duration>) -> Result<Checked> {
        self.settings.as_ref().map_err(Clone::clone)?;
        let mut options = CheckOptions::default().environment(self.options.environment.as_deref().unwrap_or_default());
        (options.destination, options.max_age) = (self.options.destination.clone(), max_age);
        match self.opened().await? {
            Opened::Store(log) => log.check(names, &options).await,
            Opened::Server(remote) => remote.check(names, &options).await,
        }
    }

    pub(super) async fn query(
        &self,
        sql: &str,
        parameters: &[Parameter],
        tables: Vec<(String, TableSource)>,
    ) -> Result<(SchemaRef, Vec<RecordBatch>)> {
        self.settings.as_ref().map_err(Clone::clone)?;
        let destination = self.options.destination.clone();
        let log = match self.opened().await? {
            Opened::Store(log) => log,
            Opened::Server(_) if !tables.is_empty() => {
                return Err(Error::query("a server takes no tables of yours")
                    .with_hint("open the store itself, or pass a list as a parameter, as in `resource_id = ANY($1)`"));
            }
            Opened::Server(remote) => return remote.query(sql, parameters, destination.as_deref()).await,
        };
        let stop = CancellationToken::new();
        let _stop_on_drop = stop.clone().drop_guard();
        let tables = own_tables::read(tables, &log.settings().query).await?;
        let session = log.catalog().session(destination.map(|only| vec![only]))?.with_tables(&tables)?;
        let rows = session.run(parse_one(sql)?, parameters, Some(stop)).await?;
        let portable = Portable::new(&rows.labelled_schema());
        let batches = rows.and_then(|batch| std::future::ready(portable.convert(&batch))).try_collect().await?;
        Ok((portable.schema(), batches))
    }
}

#[async_trait::async_trait]
impl Target for ClientConnection {
    fn identity(&self) -> Option<Vec<&str>> {
        let Options { location, token, destination, .. } = &self.options;
        // Events that name no destination get the token's, so one token must not send another's.
        let sender = [token, destination].map(|part| part.as_deref().unwrap_or(""));
        let mut identity = vec![location.trim_end_matches('/')];
        if sender != ["", ""] {
            identity.extend(sender);
        }
        Some(identity)
    }

    async fn admit(&self, key: &ResourceKey) -> Result<Admission> {
        match self.opened().await? {
            Opened::Store(log) => log.target().admit(key).await,
            Opened::Server(remote) => remote.admit(key).await,
        }
    }

    /// The lines may be another job's, so they do not get this connection's environment.
    async fn commit(&self, lines: Bytes) -> Result<()> {
        match self.opened().await? {
            Opened::Store(log) => log.target().commit_with(lines, self.for_destination(AppendOptions::default())).await,
            Opened::Server(remote) => remote.record(lines, self.options.destination.as_deref()).await,
        }
    }

    fn requests(&self) -> u64 {
        match self.opened.get() {
            Some(Opened::Store(log)) => log.target().requests(),
            Some(Opened::Server(remote)) => remote.requests(),
            None => 0,
        }
    }
}
