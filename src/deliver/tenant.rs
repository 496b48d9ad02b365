//! Delivery to another runlog store: a destination's events, and its account and usage rows.

use hmac::{Hmac, KeyInit, Mac};
use runlog_core::account::{Account, Replacing, TABLES, Tier};
use runlog_core::append::{AppendOptions, Appender, Input};
use runlog_core::error::{Error, ErrorKind, Result};
use runlog_core::event::catalogue::INCIDENT_EVENTS;
use runlog_core::event::schema::{COUNT_COLUMNS, TEXT_COLUMNS};
use runlog_core::json::{JsonKind, Object};
use runlog_core::store::Store;
use runlog_core::text::{digest, hex};
use sha2::Sha256;

use super::feed::Outgoing;
use super::reply::Reply;
use super::sink::Sink;
use crate::catalog::Catalog;

/// Columns that cannot be blocked or hashed: an event needs them to be stored, and to be stored only once.
const UNMASKABLE: [&str; 5] = ["event_type", "severity", "status", "event_id", "destination_id"];

/// Whether a column of an incident's event is to be blocked or hashed, when the sink does that to `listed`.
fn masks_in_incident(listed: &str, column: &str) -> bool {
    match column {
        // `source` says whether the monitor wrote the event.
        "source" => false,
        "message" => matches!(listed, "message" | "error_message"),
        "attributes" => matches!(listed, "attributes" | "resource_type" | "resource_id" | "resource_name"),
        _ => listed == column,
    }
}

pub(super) struct Tenant {
    appender: Appender,
    account: Account,
    sink: Sink,
    key: Option<Hmac<Sha256>>,
}

impl Tenant {
    pub(super) async fn open(url: &str, sink: &Sink, secret: Option<String>, source: &Appender) -> Result<Self> {
        let is_maskable = |column: &str| TEXT_COLUMNS.contains(&column) && !UNMASKABLE.contains(&column);
        if let Some(column) = sink.block.iter().chain(&sink.hash).find(|column| !is_maskable(column)) {
            let choices: Vec<&str> = TEXT_COLUMNS.into_iter().filter(|column| is_maskable(column)).collect();
            return Err(Error::settings(format!(
                "{column:?} cannot be blocked or hashed; choose from {}",
                choices.join(", ")
            )));
        }
        if !sink.hash.is_empty() && secret.is_none() {
            return Err(Error::settings(
                "hash needs a key in secret_env, or anyone could test guesses against the hashes",
            ));
        }
        let mut options = sink.store_options.clone();
        for (option, variable) in &sink.store_options_env {
            options.insert(option.clone(), runlog_core::secret::from_env(variable)?);
        }
        let options: Vec<(&str, &str)> = options.iter().map(|(option, value)| (&**option, &**value)).collect();
        let store = Store::open(url, &options).await?;
        if store.location() == source.table().store().location() {
            return Err(Error::settings("its URL is this store itself"));
        }
        let key = secret.map(|secret| Hmac::new_from_slice(secret.as_bytes()).expect("HMAC takes a key of any length"));
        let (clock, encoding) = (source.table().clock(), source.encoding());
        let account = Account::new(&store, clock, encoding, None);
        Ok(Self { appender: Appender::new(store, clock.clone(), encoding, None), account, sink: sink.clone(), key })
    }

    pub(super) async fn reach(&self) -> Result<()> {
        self.appender.table().latest().await?;
        self.appender.table().store().try_writing("tmp").await
    }

    /// An event without an id gets its delivery id, so the tenant's store takes each once however often it is sent.
    pub(super) async fn send(&self, events: &[Outgoing]) -> Result<Reply> {
        let lines: String = events.iter().map(|event| self.masked(event) + "\n").collect();
        match self.appender.append(vec![Input::bytes(lines)], &AppendOptions::default().trusted()).await {
            Err(error) if matches!(error.kind(), ErrorKind::BadInput | ErrorKind::TooLarge) => {
                Ok(Reply::Refused(error.message().to_owned()))
            }
            other => other.map(|_| Reply::Accepted(bytes::Bytes::new())),
        }
    }

    fn masks(&self, column: &str) -> bool {
        self.sink.block.iter().chain(&self.sink.hash).any(|name| name == column)
    }

    fn masked(&self, event: &Outgoing) -> String {
        let mut masked = Object::default();
        let is_incident = event.text("event_type").is_some_and(|name| INCIDENT_EVENTS.contains(&&*name));
        for (column, value) in event.columns() {
            let is_in = |list: &[String]| {
                list.iter().any(|name| if is_incident { masks_in_incident(name, &column) } else { *name == column })
            };
            // The tenant's store derives these again, from whatever is left.
            let is_derived = matches!(&*column, "ingested_at" | "event_date")
                || COUNT_COLUMNS.iter().any(|(name, _)| *name == column);
            match &self.key {
                _ if column == "event_id" && value.kind() == JsonKind::Null => masked.push_text(&column, &event.id),
                _ if is_derived || value.kind() == JsonKind::Null || is_in(&self.sink.block) => {}
                Some(key) if is_in(&self.sink.hash) => {
                    let hash = key.clone().chain_update(&*value.text()).finalize().into_bytes();
                    masked.push_text(&column, &hex(&hash));
                }
                _ if is_incident && column == "attributes" && self.masks("author") => {
                    let members = value.members().into_iter().filter(|(key, _)| key != "acknowledged_by");
                    let mut rest = Object::default();
                    members.for_each(|(key, member)| rest.push(&key, member.raw()));
                    masked.push(&column, &rest.finish().unwrap_or("{}".into()));
                }
                // As text, so that a payload that is itself a JSON string is not unwrapped.
                _ if matches!(&*column, "metrics" | "attributes") && value.kind() == JsonKind::String => {
                    masked.push_text(&column, value.raw())
                }
                _ => masked.push(&column, value.raw()),
            }
        }
        masked.finish().unwrap_or_default().into_owned()
    }

    /// A digest that changes with any account table or the rate card. `None` if this sink copies no account rows.
    pub(super) async fn account_state(&self, source: &Catalog, tiers: &[Tier]) -> Result<Option<String>> {
        if self.sink.destination.is_none() {
            return Ok(None);
        }
        let mut state = format!("{tiers:?}");
        for spec in TABLES.iter().filter(|spec| spec.destination.is_some()) {
            state += &format!("{:?}", source.account().table(spec).latest().await?.version);
        }
        Ok(Some(digest([&*state])))
    }

    /// Copies the destination's account and usage rows.
    pub(super) async fn copy_account(&self, source: &Catalog) -> Result<()> {
        let Some(destination) = &self.sink.destination else { return Ok(()) };
        for spec in TABLES.iter().filter(|spec| spec.destination.is_some() && spec.is_importable()) {
            let sql = format!("SELECT * FROM \"{}\".{}", source.fivetran_schema(), spec.name);
            let rows = source.session(Some(vec![destination.clone()]))?.query(&sql).await?.batches().await?;
            self.account
                .import(spec, Input::batches(rows).named(spec.name), None, Replacing::Destination(destination))
                .await?;
        }
        Ok(())
    }
}
