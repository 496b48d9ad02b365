//! The settings in `runlog.toml`: each one's name, type, default and meaning.
//!
//! They can also be built in code. `docs/settings.md` explains them.
//!
//! ```
//! use runlog::Settings;
//! use runlog::settings::{ByteSize, Sink, SinkKind};
//!
//! let mut chat = Sink::new("chat", SinkKind::Slack);
//! chat.url_env = Some("SLACK_WEBHOOK_URL".to_owned());
//!
//! let mut builder = Settings::builder();
//! builder.memory = ByteSize::mib(128);
//! builder.sink.push(chat);
//! let settings = builder.build()?;
//! # Ok::<(), runlog::Error>(())
//! ```

use std::collections::{BTreeMap, HashSet};
use std::path::{Path, PathBuf};
use std::time::Duration;

#[doc(no_inline)]
pub use bytesize::ByteSize;
#[doc(no_inline)]
pub use rust_decimal::Decimal;
use serde::Deserialize;

use crate::deliver;
pub use crate::deliver::{Sends, Sink, SinkKind};
pub use crate::maintain::Maintain;
pub use crate::pull::{Pull, PullKind};
pub use runlog_core::account::Tier;
use runlog_core::error::{Error, Result};
pub use runlog_core::ingest::{Contract, ValueType};
pub use runlog_core::write::Compression;
pub use runlog_runs::{Alert, Team, Thresholds};
pub use runlog_sql::Query;

pub(crate) const USUAL_FILE: &str = "runlog.toml";

/// Everything that can be configured, checked. The defaults suit most teams.
///
/// ```
/// let settings: runlog::Settings = "memory = '128MiB'".parse()?;
/// # Ok::<(), runlog::Error>(())
/// ```
#[derive(Debug, Clone, Default)]
pub struct Settings {
    pub(crate) values: SettingsBuilder,
    /// The TOML that they were read from. It is empty if they were built in code.
    #[cfg_attr(not(all(unix, feature = "serve")), expect(dead_code))]
    pub(crate) text: String,
}

/// Settings that have yet to be checked. Each field is the key of that name in `runlog.toml`.
#[derive(Debug, Clone, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct SettingsBuilder {
    /// Keep the plain `parquet/` tree. Unset, a store stays as it is, and a new one publishes.
    pub publish: Option<bool>,
    /// For new files.
    pub compression: Compression,
    /// The budget of one append or compaction.
    pub memory: ByteSize,
    /// Put `***` in place of the passwords in URLs, and of a recorded job's secrets.
    pub mask_secrets: bool,
    /// The SQL schema that holds Fivetran's tables.
    pub fivetran_schema: String,
    /// Where people reach the dashboard, for links in alerts.
    pub dashboard_url: Option<String>,
    /// For SQL.
    pub query: Query,
    /// For compaction and retention.
    pub maintain: Maintain,
    /// By event type.
    pub contract: BTreeMap<String, Contract>,
    /// The rate card, lowest tier first.
    pub tier: Vec<Tier>,
    /// Thresholds for every resource.
    pub monitor: Thresholds,
    /// Thresholds by `TYPE/ID` or `TYPE`.
    pub resource: BTreeMap<String, Thresholds>,
    /// Rules in SQL.
    pub alert: Vec<Alert>,
    /// The tools whose history is fetched.
    pub pull: Vec<Pull>,
    /// Where events are delivered.
    pub sink: Vec<Sink>,
    /// Whose incidents go to which sinks, by the team's name.
    pub team: BTreeMap<String, Team>,
    /// Who may call the server.
    pub token: Vec<Token>,
    /// For the server.
    pub serve: Serve,
}

impl Default for SettingsBuilder {
    fn default() -> Self {
        Self {
            publish: None,
            compression: Compression::Zstd,
            memory: ByteSize::mib(256),
            mask_secrets: true,
            fivetran_schema: "fivetran_log".to_owned(),
            dashboard_url: None,
            query: Query::default(),
            maintain: Maintain::default(),
            contract: BTreeMap::new(),
            tier: Vec::new(),
            monitor: Thresholds::default(),
            resource: BTreeMap::new(),
            alert: Vec::new(),
            pull: Vec::new(),
            sink: Vec::new(),
            team: BTreeMap::new(),
            token: Vec::new(),
            serve: Serve::default(),
        }
    }
}

/// What a token allows.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Permission {
    /// Querying its destinations.
    Read,
    /// Appending to its destinations.
    Append,
    /// Everything, in the whole account.
    Admin,
}

/// A caller of the server.
#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Token {
    /// The PostgreSQL user.
    pub name: String,
    /// The environment variable that holds its secret.
    pub secret_env: String,
    /// What it allows.
    pub can: Vec<Permission>,
    /// Whose rows it reaches. An admin has none.
    #[serde(default)]
    pub destinations: Vec<String>,
}

impl Token {
    /// A token with no destinations yet.
    pub fn new(name: impl Into<String>, secret_env: impl Into<String>, can: impl Into<Vec<Permission>>) -> Self {
        Self { name: name.into(), secret_env: secret_env.into(), can: can.into(), destinations: Vec::new() }
    }
}

/// The `[serve]` section. For each timer, zero turns it off.
#[derive(Debug, Clone, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct Serve {
    /// The largest request body, before and after decompression.
    pub max_body: ByteSize,
    /// The longest that a query may take.
    #[serde(with = "humantime_serde")]
    pub query_timeout: Duration,
    /// Queries running at once; more wait their turn.
    pub max_queries: usize,
    /// The time between passes of `pull`.
    #[serde(with = "humantime_serde")]
    pub pull_every: Duration,
    /// The time between passes of `monitor`.
    #[serde(with = "humantime_serde")]
    pub monitor_every: Duration,
    /// The time between passes of `deliver`.
    #[serde(with = "humantime_serde")]
    pub deliver_every: Duration,
    /// The time between passes of `maintain`.
    #[serde(with = "humantime_serde")]
    pub maintain_every: Duration,
    /// A PEM chain. With it, both ports take only TLS.
    pub tls_certificate: Option<PathBuf>,
    /// The certificate's PEM key.
    pub tls_key: Option<PathBuf>,
}

impl Default for Serve {
    fn default() -> Self {
        Self {
            max_body: ByteSize::mib(32),
            query_timeout: Duration::from_secs(60),
            max_queries: 8,
            pull_every: Duration::from_secs(60),
            monitor_every: Duration::from_secs(60),
            deliver_every: Duration::from_secs(10),
            maintain_every: Duration::from_secs(300),
            tls_certificate: None,
            tls_key: None,
        }
    }
}

impl Settings {
    /// The defaults, to change and then [build](SettingsBuilder::build).
    pub fn builder() -> SettingsBuilder {
        SettingsBuilder::default()
    }

    /// Reads a settings file. An unknown key is an error.
    pub fn from_file(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        let text = std::fs::File::open(path).and_then(|file| std::io::read_to_string(runlog_core::text::decoded(file)));
        let settings = text.map_err(|error| Error::settings(error.to_string())).and_then(|text| text.parse());
        settings.map_err(|error| error.at(path.display()))
    }

    /// The file that is named, or else the usual one if the working directory has it.
    pub(crate) fn path(named: Option<&Path>) -> Option<&Path> {
        named.or(Some(Path::new(USUAL_FILE)).filter(|path| path.exists()))
    }

    /// Those of that [file](Self::path), or else the defaults.
    pub(crate) fn find(named: Option<&Path>) -> Result<Self> {
        Self::path(named).map_or_else(|| Ok(Self::default()), Self::from_file)
    }
}

impl std::str::FromStr for Settings {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        // The parser's own report quotes the line, which may hold a secret pasted in by mistake.
        let builder: SettingsBuilder = toml::from_str(text).map_err(|error: toml::de::Error| {
            let before = error.span().and_then(|span| text.get(..span.start)).unwrap_or("");
            Error::settings(format!("line {}: {}", before.matches('\n').count() + 1, error.message()))
        })?;
        Ok(Settings { text: text.to_owned(), ..builder.build()? })
    }
}

impl SettingsBuilder {
    /// Checks the settings, as reading them from a file does.
    pub fn build(mut self) -> Result<Settings> {
        self.check().map_err(Error::settings)?;
        for sink in self.sink.iter_mut().filter(|sink| self.team.values().any(|team| team.sinks.contains(&sink.name))) {
            sink.send.get_or_insert(Sends::Incidents);
        }
        Ok(Settings { values: self, text: String::new() })
    }

    fn check(&self) -> Result<(), String> {
        require(self.memory >= ByteSize::mib(1), "memory must be at least 1MiB")?;
        self.maintain.check()?;
        let serve = &self.serve;
        require(serve.max_queries > 0, "serve.max_queries must be at least 1")?;
        require(serve.max_body <= ByteSize::gib(1), "serve.max_body must be at most 1GiB")?;
        require(
            serve.tls_certificate.is_some() == serve.tls_key.is_some(),
            "serve.tls_certificate and serve.tls_key go together",
        )?;
        let schema = self.fivetran_schema.as_str();
        let taken = ["audit_logs", "bobsled", "information_schema", "pg_catalog"].contains(&schema);
        let plain = !schema.is_empty() && schema.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'_'));
        require(plain && !taken, "fivetran_schema must be an unused name of lower-case letters, digits and _")?;
        Tier::check(&self.tier)?;
        require(self.dashboard_url.as_deref().is_none_or(is_web), "dashboard_url must be an http:// or https:// URL")?;
        self.monitor.check().map_err(|cause| format!("monitor: {cause}"))?;
        for (name, thresholds) in &self.resource {
            thresholds.check().map_err(|cause| format!("resource {name:?}: {cause}"))?;
            let Thresholds { ignore_environments, ping_url, ping_url_env, .. } = thresholds;
            require(
                ignore_environments.is_none() && ping_url.is_none() && ping_url_env.is_none(),
                &format!("resource {name:?}: ignore_environments and ping_url belong in [monitor]"),
            )?;
        }
        let Thresholds { ping_url, ping_url_env, .. } = &self.monitor;
        require(ping_url.as_deref().is_none_or(is_web), "ping_url must be an http:// or https:// URL")?;
        require(ping_url.is_none() || ping_url_env.is_none(), "set ping_url or ping_url_env, and not both")?;
        unique_names("team", self.team.keys())?;
        unique_names("sink", self.sink.iter().map(|sink| &sink.name))?;
        unique_names("alert", self.alert.iter().map(|alert| &alert.name))?;
        unique_names("token", self.token.iter().map(|token| &token.name))?;
        unique_names("pull", self.pull.iter().map(|pull| &pull.name))?;
        for pull in &self.pull {
            pull.check().map_err(|cause| format!("pull {}: {cause}", pull.name))?;
        }
        for sink in &self.sink {
            sink.check()?;
            if sink.kind == SinkKind::Email {
                deliver::addresses(sink).map_err(|cause| format!("sink {}: {cause}", sink.name))?;
            }
        }
        for (name, team) in &self.team {
            self.check_team(team).map_err(|cause| format!("team {name}: {cause}"))?;
        }
        for token in &self.token {
            let sees_all = token.can.contains(&Permission::Admin);
            let message = format!("token {} needs either destinations or admin, and not both", token.name);
            require(sees_all == token.destinations.is_empty(), &message)?;
        }
        for (name, contract) in &self.contract {
            contract.check().map_err(|cause| format!("contract {name}: {cause}"))?;
        }
        Ok(())
    }

    fn check_team(&self, team: &Team) -> Result<(), String> {
        for name in &team.sinks {
            let sink =
                self.sink.iter().find(|sink| sink.name == *name).ok_or(format!("no [[sink]] is named {name:?}"))?;
            require(
                sink.send != Some(Sends::Events),
                &format!("its sink {name} sends events, and a team's gets incidents"),
            )?;
        }
        require(
            team.mention.as_deref().is_none_or(|id| deliver::mention(id).is_some()),
            "mention must be the id of a Slack user or group, such as U0123ABCD or S0123ABCD, or here or channel",
        )
    }
}

pub(crate) fn is_web(text: &str) -> bool {
    url::Url::parse(text).is_ok_and(|url| matches!(url.scheme(), "http" | "https"))
}

fn require(holds: bool, message: &str) -> Result<(), String> {
    if holds { Ok(()) } else { Err(message.to_owned()) }
}

fn unique_names<'a>(what: &str, names: impl Iterator<Item = &'a String>) -> Result<(), String> {
    let mut seen = HashSet::new();
    for name in names {
        if name.is_empty() || !name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte)) {
            return Err(format!("{what} name {name:?} must be letters, digits, - and _"));
        }
        if !seen.insert(name) {
            return Err(format!("two {what}s are named {name}"));
        }
    }
    Ok(())
}
