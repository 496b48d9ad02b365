//! The public face of a store. It puts the parts together, and each method only hands its work to one of them.

use std::sync::Arc;

use chrono::{DateTime, Utc};
use datafusion::catalog::TableProvider;
use object_store::ObjectStore;
use runlog_core::account::{Account, AccountTable, Imported, Replacing, Usage};
use runlog_core::append::{self, AppendOptions, Appended, Appender, FollowOptions, Input, WriterOptions};
use runlog_core::clock::Clock;
use runlog_core::error::Result;
use runlog_core::event::{Event, Resource};
use runlog_core::store::Store;
use runlog_core::time::DateOrder;
use runlog_core::write::Encoding;
use runlog_runs::{CheckOptions, Checked, Control, Declarations, Explanation, Monitored, Pauses, Runs, Teams};
use runlog_sql::{Parameter, Rows, parse_one};

use crate::answers::{Answers, Occasion};
use crate::catalog::{self, Catalog};
use crate::deliver::{DeliverOptions, Delivered, Deliverer, Sink};
use crate::job::{StoreTarget, Writer};
use crate::maintain::{EraseOptions, Erased, MaintainOptions, Maintained, Maintainer, Verified};
use crate::monitor::{self, DeadMansSwitch};
use crate::pull::{Pull, PullOptions, Pulled, Puller};
use crate::report::{self, Report, ReportOptions};
use crate::settings::{Settings, SettingsBuilder};

/// A team's pipeline history in one store. It is cheap to clone, and any number of processes may
/// use the same store at once. Opening creates nothing; the first write does.
#[derive(Debug, Clone)]
pub struct Log {
    parts: Arc<Parts>,
}

#[derive(Debug)]
struct Parts {
    settings: Settings,
    appender: Appender,
    catalog: Catalog,
    target: Arc<StoreTarget>,
}

/// A view of the log in which every table and view holds only some destinations' rows.
/// Rows that belong to no destination, such as the account's users, are not in it.
#[derive(Debug, Clone)]
pub struct Scope {
    catalog: Catalog,
    destinations: Vec<String>,
}

impl Log {
    /// Opens a folder, or an `s3://`, `gs://` or `az://` URL, with credentials from the environment.
    pub async fn open(location: impl AsRef<str>) -> Result<Self> {
        Self::open_with(location, Settings::default(), &[]).await
    }

    /// Like [`Log::open`], with settings, and with `object_store` options such as
    /// `("aws_endpoint", "...")` that override the environment.
    pub async fn open_with(location: impl AsRef<str>, settings: Settings, options: &[(&str, &str)]) -> Result<Self> {
        Ok(Self::new(Store::open(location.as_ref(), options).await?, settings, Clock::default()))
    }

    /// Uses the root of any object store that can create an object only if it is absent.
    /// For a folder use [`Log::open`]: `LocalFileSystem` does not sync what it writes.
    pub fn from_store(store: Arc<dyn ObjectStore>, settings: Settings) -> Self {
        Self::new(Store::new(store), settings, Clock::default())
    }

    /// The same store and settings, with another clock.
    #[must_use]
    pub fn with_clock(&self, clock: Clock) -> Self {
        Self::new(self.catalog().events().store().clone(), self.parts.settings.clone(), clock)
    }

    /// The same store and clock, with other settings.
    pub(crate) fn with_settings(&self, settings: Settings) -> Self {
        Self::new(self.catalog().events().store().clone(), settings, self.clock().clone())
    }

    fn new(store: Store, settings: Settings, clock: Clock) -> Self {
        let values = &settings.values;
        let encoding =
            Encoding::new(values.compression, values.memory.as_u64(), values.maintain.target_file_size.as_u64());
        let account = Account::new(&store, &clock, encoding, values.publish);
        let appender = Appender::new(store, clock, encoding, values.publish)
            .with_contracts(values.contract.clone())
            .with_masking(values.mask_secrets);
        let options =
            catalog::Options { fivetran_schema: &values.fivetran_schema, tiers: &values.tier, query: &values.query };
        let parts = values.sink.iter().map(Sink::resource).chain(values.pull.iter().map(Pull::resource)).collect();
        let declarations =
            Declarations::new(&values.monitor, &values.resource).with_people(Teams::new(&values.team), parts);
        let runs = Runs::new(appender.table(), account.connectors(), encoding, declarations);
        let target = Arc::new(StoreTarget::new(Pauses { runs: runs.clone(), appender: appender.clone() }));
        let catalog = Catalog::new(appender.table().clone(), account, runs, &options);
        Self { parts: Arc::new(Parts { settings, appender, catalog, target }) }
    }

    /// The store's absolute folder or URL.
    pub fn location(&self) -> &str {
        self.catalog().events().store().location()
    }

    /// Appends events in one commit, which is durable when this returns.
    pub async fn append(&self, events: impl IntoIterator<Item = Event>) -> Result<Appended> {
        self.append_from([Input::events(events)], &AppendOptions::default()).await
    }

    /// Appends files, bytes or batches in one commit, which is durable when this returns.
    ///
    /// Readers see all of it or none. Repeating it changes nothing if it has a batch id, if its
    /// inputs are named files, or if its events have ids. After an error nothing was written,
    /// unless the error's kind is [`OutcomeUnknown`](crate::ErrorKind::OutcomeUnknown).
    pub async fn append_from(
        &self,
        inputs: impl IntoIterator<Item = Input>,
        options: &AppendOptions,
    ) -> Result<Appended> {
        let inputs = Vec::from_iter(inputs);
        self.appender().append(inputs, options).await
    }

    /// Starts a buffered writer on the current Tokio runtime.
    pub fn writer(&self, options: WriterOptions) -> Writer {
        Writer::start(self.target().clone(), options, self.settings().mask_secrets)
    }

    /// Appends the JSON Lines of a file as it grows, or of a stream as they come, until the stream
    /// ends or `stop` completes. What has been read is committed before this returns.
    ///
    /// How far a file has been read is part of each commit, so following it again, even after a crash, neither
    /// loses nor repeats a line. A line counts once its line ending is written.
    pub async fn follow(
        &self,
        input: Input,
        options: &AppendOptions,
        follow: FollowOptions,
        stop: impl Future<Output = ()>,
    ) -> Result<Appended> {
        append::follow(self.appender(), input, options, follow, stop).await
    }

    /// Fetches what is new from the tools in the settings, side by side. One that fails has its error in its own report.
    /// What is reported is durable. It may be stopped at any moment, or run twice at once, and loses and doubles nothing.
    pub async fn pull(&self, options: &PullOptions) -> Result<Vec<Pulled>> {
        Puller { catalog: self.catalog(), appender: self.appender(), pulls: &self.settings().pull }.run(options).await
    }

    /// Runs one read-only SQL statement on the latest commit, and streams its result.
    pub async fn query(&self, sql: &str) -> Result<Rows> {
        self.query_with(sql, &[]).await
    }

    /// Like [`Log::query`], with a value for each of `$1`, `$2` and so on. No value is ever read as SQL.
    ///
    /// ```
    /// # async fn example(log: runlog::Log) -> runlog::Result<()> {
    /// let sql = "SELECT * FROM runs WHERE status = $1 LIMIT $2";
    /// let failed = log.query_with(sql, &["failed".into(), 10.into()]).await?;
    /// # Ok(()) }
    /// ```
    pub async fn query_with(&self, sql: &str, parameters: &[Parameter]) -> Result<Rows> {
        Ok(self.catalog().session(None)?.run(parse_one(sql)?, parameters, None).await?)
    }

    /// Limits queries to these destinations.
    pub fn scope(&self, destinations: impl IntoIterator<Item = impl Into<String>>) -> Scope {
        Scope { catalog: self.catalog().clone(), destinations: destinations.into_iter().map(Into::into).collect() }
    }

    /// The events table, for your own DataFusion session. Each scan reads the latest commit.
    ///
    /// ```
    /// # async fn example(log: runlog::Log) -> Result<(), Box<dyn std::error::Error>> {
    /// let context = runlog::datafusion::prelude::SessionContext::new();
    /// context.register_table("events", log.table_provider())?;
    /// context.sql("SELECT count(*) FROM events").await?.show().await?;
    /// # Ok(()) }
    /// ```
    pub fn table_provider(&self) -> Arc<dyn TableProvider> {
        runlog_sql::latest_table_provider(self.catalog().events())
    }

    /// Merges rows into an account table, in one commit that is durable when this returns.
    /// For each key the row with the latest `_fivetran_synced` wins, and of equals the one imported last.
    pub async fn import(&self, table: AccountTable, input: Input, date_order: Option<DateOrder>) -> Result<Imported> {
        let imported = self.catalog().account().import(table.spec, input, date_order, Replacing::Nothing).await?;
        if let Err(error) = Box::pin(self.answers().store(Occasion::Import)).await {
            tracing::info!(error = error.message(), "the computed tables are left for the next monitor or maintain");
        }
        Ok(imported)
    }

    /// Records primary keys, one on each line, as active. Returns how many lines had a key.
    /// It is durable when this returns, and always safe to repeat: a key counts once per table per month.
    pub async fn record_usage(&self, usage: &Usage, keys: Input) -> Result<u64> {
        self.catalog().account().record_usage(usage, keys).await
    }

    /// Appends the signals and incidents that history calls for at `now` and does not have yet, and brings the tables
    /// that other engines read up to date. All is durable when this returns, and each signal is written
    /// once, however many monitors run. Rules run last, each within its time limit. A good pass calls `ping_url`.
    pub async fn monitor(&self, now: DateTime<Utc>) -> Result<Monitored> {
        let settings = self.settings();
        let switch = DeadMansSwitch { settings: &settings.monitor, sinks: &settings.sink };
        let mut monitored = monitor::run(self.catalog(), self.appender(), &settings.alert, switch, now).await?;
        // Last, so that no alert waits for it or fails with it.
        let stored = Box::pin(self.answers().store(Occasion::Monitor)).await;
        monitored.failures.extend(stored.err().map(|error| error.at("storing the tables for other engines")));
        Ok(monitored)
    }

    /// Follows lineage from a resource's trouble to its cause, and finds what waits on it. `resource` is `TYPE/ID`,
    /// a name or a table. There is an explanation for each environment that it is watched in, and each destination.
    pub async fn why(&self, resource: &str, destination: Option<&str>) -> Result<Vec<Explanation>> {
        runlog_runs::why(self.catalog().runs(), &self.settings().alert, resource, destination).await
    }

    /// Whether these resources or tables, all upstream of them, and their tests are well. A name that stands for nothing
    /// is an error. Failures count at once, and what only [`Log::monitor`] finds counts as of its last pass.
    pub async fn check(&self, names: &[&str], options: &CheckOptions) -> Result<Checked> {
        runlog_runs::check(self.catalog().runs(), &self.settings().alert, names, options).await
    }

    /// Pauses, resumes, mutes or retires the resources whose `TYPE/ID` matches a pattern such as `cron/*`, in one
    /// durable commit, and returns them. It is an error if there are none, except that one can be paused by its
    /// `TYPE/ID` before its first run. A pause without a destination holds in all. What another tool runs cannot be
    /// paused. A mute also takes an open incident's id.
    pub async fn control(
        &self,
        control: Control,
        pattern: &str,
        destination: Option<&str>,
        author: &str,
    ) -> Result<Vec<Resource>> {
        let order = self.pauses().order(control, pattern, destination).await?;
        self.pauses().record(&order, author).await.map(|()| order.resources())
    }

    /// Records who has taken an open incident, which ends its reminders, and returns its root. It is durable when this
    /// returns. The sinks that were told of the incident get the note at the next delivery.
    pub async fn acknowledge(&self, incident_id: &str, author: &str, note: Option<&str>) -> Result<Resource> {
        runlog_runs::acknowledge(self.catalog().runs(), self.appender(), incident_id, None, author, note).await
    }

    /// Reviews a stretch of time: what broke, what is flaky, and what has become slower or dearer, by team.
    pub async fn report(&self, options: &ReportOptions) -> Result<Report> {
        report::make(self.catalog(), options).await
    }

    /// Whether the resource has been paused, by someone or by the monitor, and not resumed since.
    pub async fn is_paused(&self, resource: &Resource, destination: Option<&str>) -> Result<bool> {
        self.pauses().is_paused(resource, destination).await
    }

    /// Whether a job should start now, as `runlog run` decides it: unless it is paused, or as the hourly trial of an
    /// automatic pause. A trial is durably taken when this returns, and the monitor lifts the pause if it succeeds.
    /// [`Writer::start_run`] asks by itself.
    pub async fn may_run(&self, resource: &Resource, destination: Option<&str>) -> Result<bool> {
        self.target().may_run(resource, destination).await
    }

    /// Sends each sink in the settings what is new to it. Sinks are fed side by side, and one that
    /// fails has its error in its own report. HTTP sinks get each event at least once, stores exactly once.
    /// A sink that another deliverer is at work on is left to it.
    pub async fn deliver(&self, options: &DeliverOptions) -> Result<Vec<Delivered>> {
        self.deliverer().run(options).await
    }

    /// Deletes the cursor of a sink that is no longer used, so that `maintain` stops keeping history for it.
    pub async fn forget_sink(&self, name: &str) -> Result<()> {
        self.deliverer().forget(name).await
    }

    /// Applies retention, brings the tables that other engines read up to date, compacts, checkpoints, deletes what has
    /// expired and repairs the published tree.
    /// Each step is its own durable commit, so stopping at any point is harmless.
    pub async fn maintain(&self, options: MaintainOptions) -> Result<Maintained> {
        Box::pin(self.maintainer().run(options)).await
    }

    /// Counts the rows that match a SQL condition and, if confirmed, removes them from every file.
    ///
    /// When this returns `Ok` no file of the store holds them. After an error, repeat it. A
    /// `warehouse.rows_erased` event records the count, but neither the condition nor any value.
    pub async fn erase(&self, condition: &str, options: &EraseOptions) -> Result<Erased> {
        Box::pin(self.maintainer().erase(condition, options)).await
    }

    /// Reads every commit and live file, checks sizes, checksums and row counts, and compares the
    /// published tree, and the derived tables with the events. It changes nothing. A log too damaged to load is an error.
    pub async fn verify(&self) -> Result<Verified> {
        self.maintainer().verify().await
    }

    pub(crate) fn settings(&self) -> &SettingsBuilder {
        &self.parts.settings.values
    }

    pub(crate) fn clock(&self) -> &Clock {
        self.catalog().events().clock()
    }

    pub(crate) fn appender(&self) -> &Appender {
        &self.parts.appender
    }

    pub(crate) fn catalog(&self) -> &Catalog {
        &self.parts.catalog
    }

    pub(crate) fn target(&self) -> &Arc<StoreTarget> {
        &self.parts.target
    }

    pub(crate) fn pauses(&self) -> &Pauses {
        self.target().pauses()
    }

    pub(crate) fn answers(&self) -> Answers<'_> {
        Answers { catalog: self.catalog(), encoding: self.appender().encoding(), tiers: &self.settings().tier }
    }

    pub(crate) fn deliverer(&self) -> Deliverer<'_> {
        let settings = self.settings();
        Deliverer {
            catalog: self.catalog(),
            appender: self.appender(),
            sinks: &settings.sink,
            teams: &settings.team,
            tiers: &settings.tier,
            dashboard_url: settings.dashboard_url.as_deref(),
        }
    }

    fn maintainer(&self) -> Maintainer<'_> {
        let settings = self.settings();
        Maintainer {
            catalog: self.catalog(),
            appender: self.appender(),
            answers: self.answers(),
            settings: &settings.maintain,
            sinks: &settings.sink,
        }
    }
}

impl Scope {
    /// Like [`Log::query`]. `EXPLAIN` is refused, because plans name and count everyone's files.
    pub async fn query(&self, sql: &str) -> Result<Rows> {
        self.query_with(sql, &[]).await
    }

    /// Like [`Log::query_with`].
    pub async fn query_with(&self, sql: &str, parameters: &[Parameter]) -> Result<Rows> {
        Ok(self.catalog.session(Some(self.destinations.clone()))?.run(parse_one(sql)?, parameters, None).await?)
    }
}
