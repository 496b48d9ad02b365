//! The settings in `runlog.toml`: each one's name, type, default and meaning.

use std::collections::{BTreeMap, HashSet};
use std::path::{Path, PathBuf};
use std::time::Duration;

use bytesize::ByteSize;
use rust_decimal::Decimal;
use serde::Deserialize;

use crate::error::{Error, Result};
use crate::event::Severity;
use crate::ingest::Contract;

const HOUR: Duration = Duration::from_secs(3600);

/// Everything that can be configured. The defaults suit most teams; `docs/settings.md` lists each key.
///
/// ```
/// let settings: runlog::Settings = "memory = '128MiB'".parse()?;
/// # Ok::<(), runlog::Error>(())
/// ```
#[derive(Debug, Clone, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    /// Keep the plain `parquet/` tree. Unset, a store stays as it is, and a new one publishes.
    pub(crate) publish: Option<bool>,
    pub(crate) compression: Compression,
    /// The budget of one append or compaction.
    pub(crate) memory: ByteSize,
    /// The SQL schema that holds Fivetran's tables.
    pub(crate) fivetran_schema: String,
    pub(crate) query: Query,
    pub(crate) maintain: Maintain,
    /// By event type.
    pub(crate) contract: BTreeMap<String, Contract>,
    /// The rate card, lowest tier first.
    pub(crate) tier: Vec<Tier>,
    pub(crate) monitor: Thresholds,
    /// Thresholds by `TYPE/ID` or `TYPE`.
    pub(crate) resource: BTreeMap<String, Thresholds>,
    pub(crate) alert: Vec<Alert>,
    pub(crate) sink: Vec<Sink>,
    pub(crate) token: Vec<Token>,
    pub(crate) serve: Serve,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            publish: None,
            compression: Compression::Zstd,
            memory: ByteSize::mib(256),
            fivetran_schema: "fivetran_log".to_owned(),
            query: Query::default(),
            maintain: Maintain::default(),
            contract: BTreeMap::new(),
            tier: Vec::new(),
            monitor: Thresholds::default(),
            resource: BTreeMap::new(),
            alert: Vec::new(),
            sink: Vec::new(),
            token: Vec::new(),
            serve: Serve::default(),
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Compression {
    Zstd,
    Snappy,
}

#[derive(Debug, Clone, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Query {
    /// Shared by all of a process's queries. Sorts and aggregations spill to disk past it.
    pub memory: ByteSize,
}

impl Default for Query {
    fn default() -> Self {
        Self { memory: ByteSize::gib(4) }
    }
}

#[derive(Debug, Clone, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Maintain {
    pub target_file_size: ByteSize,
    /// How long a replaced file stays for readers that are still using it.
    #[serde(with = "humantime_serde")]
    pub keep_replaced: Duration,
    /// Days wholly older than this are dropped.
    #[serde(with = "humantime_serde")]
    pub retain: Option<Duration>,
}

impl Default for Maintain {
    fn default() -> Self {
        Self { target_file_size: ByteSize::mib(128), keep_replaced: 24 * HOUR, retain: None }
    }
}

/// The price of a destination's paid active rows in a month, from the tier below up to `up_to`.
#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Tier {
    pub up_to: Option<u64>,
    pub cost_per_million: Option<Decimal>,
    pub credits_per_million: Option<Decimal>,
}

/// Unset values come from the resource's type, then `[monitor]`, then the defaults in `monitor/`.
#[derive(Debug, Clone, Copy, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Thresholds {
    #[serde(with = "humantime_serde")]
    pub zombie_after: Option<Duration>,
    /// Failures in a row that raise `sync.consecutive_failures`; 0 for never.
    pub alert_after: Option<u32>,
    /// Failures in a row that raise `sync.auto_paused`; 0 for never.
    pub pause_after: Option<u32>,
    /// The longest expected time between runs.
    #[serde(with = "humantime_serde")]
    pub every: Option<Duration>,
}

#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Alert {
    pub name: String,
    /// The alert fires while this returns rows.
    pub sql: String,
    pub severity: Option<Severity>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum SinkKind {
    Webhook,
    Slack,
    Otlp,
    Store,
}

#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Sink {
    /// Names its cursor.
    pub name: String,
    pub kind: SinkKind,
    pub url: Option<String>,
    /// The variable that holds the URL, where that is itself a secret, as Slack's is.
    pub url_env: Option<String>,
    #[serde(rename = "where")]
    pub condition: Option<String>,
    /// A webhook's signing secret, an OTLP bearer token, or the key that a store sink hashes with.
    pub secret_env: Option<String>,
    /// Only this destination's rows.
    pub destination: Option<String>,
    /// Older events are skipped. A day for `webhook` and `slack`; otherwise no limit.
    #[serde(default, with = "humantime_serde")]
    pub max_age: Option<Duration>,
    /// How long to wait for one reply. Ten seconds if unset.
    #[serde(default, with = "humantime_serde")]
    pub timeout: Option<Duration>,
    /// Columns that a store sink leaves NULL.
    #[serde(default)]
    pub block: Vec<String>,
    /// Columns that a store sink replaces with a keyed hash.
    #[serde(default)]
    pub hash: Vec<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Permission {
    Read,
    Append,
    Admin,
}

#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields)]
#[cfg_attr(not(feature = "serve"), expect(dead_code, reason = "one settings file suits every build"))]
pub(crate) struct Token {
    /// The PostgreSQL user.
    pub name: String,
    pub secret_env: String,
    pub can: Vec<Permission>,
    #[serde(default)]
    pub destinations: Vec<String>,
}

#[derive(Debug, Clone, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Serve {
    /// The largest request body, before and after decompression.
    pub max_body: ByteSize,
    #[serde(with = "humantime_serde")]
    pub query_timeout: Duration,
    /// Queries running at once; more wait their turn.
    pub max_queries: usize,
    /// For each timer, zero turns it off.
    #[serde(with = "humantime_serde")]
    pub monitor_every: Duration,
    #[serde(with = "humantime_serde")]
    pub deliver_every: Duration,
    #[serde(with = "humantime_serde")]
    pub maintain_every: Duration,
    pub tls_certificate: Option<PathBuf>,
    pub tls_key: Option<PathBuf>,
}

impl Default for Serve {
    fn default() -> Self {
        Self {
            max_body: ByteSize::mib(32),
            query_timeout: Duration::from_secs(60),
            max_queries: 8,
            monitor_every: Duration::from_secs(60),
            deliver_every: Duration::from_secs(10),
            maintain_every: Duration::from_secs(300),
            tls_certificate: None,
            tls_key: None,
        }
    }
}

impl Settings {
    /// Reads a settings file. An unknown key is an error.
    pub fn from_file(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        let read = || std::io::read_to_string(crate::ingest::decoded(std::fs::File::open(path)?));
        read()
            .map_err(|error| Error::settings(error.to_string()))
            .and_then(|text| text.parse())
            .map_err(|e| e.at(path.display()))
    }

    fn check(&self) -> Result<(), String> {
        let require = |holds: bool, message: &str| if holds { Ok(()) } else { Err(message.to_owned()) };
        require(self.memory >= ByteSize::mib(1), "memory must be at least 1MiB")?;
        let days = |days: u32| 24 * days * HOUR;
        require(self.maintain.keep_replaced <= days(7), "maintain.keep_replaced must be at most 7d")?;
        require(
            self.maintain.retain.is_none_or(|age| age >= days(1)),
            "maintain.retain must be at least 1d; write months as 6months",
        )?;
        require(self.serve.max_queries > 0, "serve.max_queries must be at least 1")?;
        require(self.serve.max_body <= ByteSize::gib(1), "serve.max_body must be at most 1GiB")?;
        let tls = (&self.serve.tls_certificate, &self.serve.tls_key);
        require(tls.0.is_some() == tls.1.is_some(), "serve.tls_certificate and serve.tls_key go together")?;
        let schema = self.fivetran_schema.as_str();
        let taken = ["audit_logs", "bobsled", "information_schema", "pg_catalog"].contains(&schema);
        let plain = !schema.is_empty() && schema.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'_'));
        require(plain && !taken, "fivetran_schema must be an unused name of lower-case letters, digits and _")?;
        if let Some((last, lower)) = self.tier.split_last() {
            let rising = lower.iter().all(|tier| tier.up_to.is_some()) && lower.is_sorted_by(|a, b| a.up_to < b.up_to);
            require(
                rising && last.up_to.is_none(),
                "each tier needs a higher up_to than the one before, and the last none",
            )?;
        }
        let rates = self.tier.iter().flat_map(|tier| [tier.cost_per_million, tier.credits_per_million]).flatten();
        for rate in rates {
            let fits = rate.normalize().scale() <= 6 && rate >= Decimal::ZERO && rate < Decimal::from(1_000_000_000);
            require(fits, "a tier's rate must be from 0 to under a billion, with at most 6 decimals")?;
        }
        unique_names("sink", self.sink.iter().map(|sink| &sink.name))?;
        unique_names("alert", self.alert.iter().map(|alert| &alert.name))?;
        unique_names("token", self.token.iter().map(|token| &token.name))?;
        for sink in &self.sink {
            let name = &sink.name;
            require(
                sink.url.is_some() != sink.url_env.is_some(),
                &format!("sink {name} needs one of url and url_env"),
            )?;
            let masks = !sink.block.is_empty() || !sink.hash.is_empty();
            require(
                !masks || sink.kind == SinkKind::Store,
                &format!("sink {name}: block and hash are for store sinks"),
            )?;
        }
        for token in &self.token {
            let sees_all = token.can.contains(&Permission::Admin);
            let message = format!("token {} needs either destinations or admin, and not both", token.name);
            require(sees_all == token.destinations.is_empty(), &message)?;
        }
        self.contract
            .iter()
            .try_for_each(|(name, contract)| contract.check().map_err(|e| format!("contract {name}: {e}")))
    }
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

impl std::str::FromStr for Settings {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        // The parser's own report quotes the line, which may hold a secret pasted in by mistake.
        let settings: Self = toml::from_str(text).map_err(|error: toml::de::Error| {
            let before = error.span().and_then(|span| text.get(..span.start)).unwrap_or("");
            Error::settings(format!("line {}: {}", before.matches('\n').count() + 1, error.message()))
        })?;
        settings.check().map_err(Error::settings)?;
        Ok(settings)
    }
}

/// Reads the secret in an environment variable.
pub(crate) fn secret(variable: &str) -> Result<String> {
    let value = std::env::var(variable).ok().filter(|value| !value.is_empty());
    value.ok_or_else(|| Error::settings(format!("the environment variable {variable} is not set")))
}
