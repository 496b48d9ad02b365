//! The lines of a Delta commit, as the Delta protocol names them. Its times are milliseconds since 1970.

use std::collections::BTreeMap;

use arrow::datatypes::DataType;
use bytes::Bytes;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::{Definition, FORMAT};
use crate::error::{Error, ErrorKind, Result};
use crate::time::Timestamp;

pub(super) type Properties = BTreeMap<String, Option<String>>;

const FORMAT_PROPERTY: &str = "runlog.format";
const PUBLISH_PROPERTY: &str = "runlog.publish";

/// One line of a commit, or one row of a checkpoint. Exactly one field is set.
#[derive(Debug, Default, Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Action {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub commit_info: Option<CommitInfo>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub protocol: Option<Protocol>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub meta_data: Option<Box<Metadata>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub txn: Option<Txn>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub add: Option<Add>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub remove: Option<Remove>,
}

#[derive(Debug, Default, Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub(super) struct CommitInfo {
    pub timestamp: i64,
    pub operation: String,
    pub operation_parameters: serde_json::Map<String, serde_json::Value>,
    pub engine_info: String,
    /// Tells a writer whose reply was lost that this commit is its own.
    pub txn_id: String,
    /// The `ingested_at` of the rows that this commit appended.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub runlog_ingested_at: Option<Timestamp>,
    /// The checksum of the lines after this one. It detects a commit file truncated at the end of a line.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub runlog_checksum: Option<String>,
}

#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Protocol {
    pub min_reader_version: i32,
    pub min_writer_version: i32,
}

impl Protocol {
    pub(super) const OURS: Self = Self { min_reader_version: 1, min_writer_version: 2 };
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Metadata {
    pub id: String,
    pub name: Option<String>,
    pub description: Option<String>,
    pub format: serde_json::Value,
    pub schema_string: String,
    pub partition_columns: Vec<String>,
    #[serde(default)]
    pub configuration: Properties,
    pub created_time: Option<i64>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Txn {
    pub app_id: String,
    pub version: i64,
    /// When the entry was last set. An entry without this time never expires.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_updated: Option<i64>,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Add {
    pub path: String,
    #[serde(default)]
    pub partition_values: Properties,
    pub size: u64,
    pub modification_time: i64,
    pub data_change: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stats: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tags: Option<Properties>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Remove {
    pub path: String,
    pub deletion_timestamp: Option<i64>,
    pub data_change: bool,
}

impl From<Protocol> for Action {
    fn from(protocol: Protocol) -> Self {
        Self { protocol: Some(protocol), ..Self::default() }
    }
}

impl From<Metadata> for Action {
    fn from(metadata: Metadata) -> Self {
        Self { meta_data: Some(Box::new(metadata)), ..Self::default() }
    }
}

impl From<Txn> for Action {
    fn from(txn: Txn) -> Self {
        Self { txn: Some(txn), ..Self::default() }
    }
}

impl From<Add> for Action {
    fn from(add: Add) -> Self {
        Self { add: Some(add), ..Self::default() }
    }
}

impl From<Remove> for Action {
    fn from(remove: Remove) -> Self {
        Self { remove: Some(remove), ..Self::default() }
    }
}

impl Metadata {
    fn schema_of(definition: &Definition) -> String {
        let column = |name: &str, kind: &str, nullable| json!({"name": name, "type": kind, "nullable": nullable, "metadata": {}});
        let mut fields: Vec<_> = (definition.schema.fields().iter())
            .map(|field| column(field.name(), &delta_type(field.data_type()), field.is_nullable()))
            .collect();
        fields.extend(definition.partition.map(|name| column(name, "date", true)));
        json!({"type": "struct", "fields": fields}).to_string()
    }

    pub(super) fn new(definition: &Definition, now: Timestamp) -> Self {
        let configuration = [
            (FORMAT_PROPERTY, FORMAT.to_string()),
            (PUBLISH_PROPERTY, definition.publish.unwrap_or(true).to_string()),
            ("delta.setTransactionRetentionDuration", "interval 90 days".to_owned()),
            // Another engine's clean-up would not know what the sinks still need.
            ("delta.enableExpiredLogCleanup", "false".to_owned()),
        ];
        Self {
            id: uuid::Uuid::new_v4().to_string(),
            name: Some(definition.name.to_owned()),
            description: None,
            format: json!({"provider": "parquet", "options": {}}),
            schema_string: Self::schema_of(definition),
            partition_columns: Vec::from_iter(definition.partition.map(str::to_owned)),
            configuration: configuration.into_iter().map(|(key, value)| (key.to_owned(), Some(value))).collect(),
            created_time: Some(now.millis()),
        }
    }

    fn property(&self, key: &str) -> Option<&str> {
        self.configuration.get(key)?.as_deref()
    }

    pub(super) fn publishes(&self) -> bool {
        self.property(PUBLISH_PROPERTY) != Some("false")
    }

    /// This metadata with the columns of a derived table's definition. `None` if it has those already.
    pub(super) fn with_new_columns(&self, definition: &Definition) -> Option<Self> {
        let schema_string = definition.is_derived.then(|| Self::schema_of(definition))?;
        (schema_string != self.schema_string).then(|| Self { schema_string, ..self.clone() })
    }

    pub(super) fn with_publish(mut self, publish: bool) -> Self {
        self.configuration.insert(PUBLISH_PROPERTY.to_owned(), Some(publish.to_string()));
        self
    }

    pub(super) fn require_known_format(&self) -> Result<()> {
        let unsupported = |message: String| Error::new(ErrorKind::Unsupported, message);
        match self.property(FORMAT_PROPERTY) {
            Some(format) if format.parse().is_ok_and(|format: u32| format <= FORMAT) => Ok(()),
            Some(format) => {
                Err(unsupported(format!("the store has format {format}, and this runlog reads up to {FORMAT}"))
                    .with_hint("upgrade runlog"))
            }
            None => Err(unsupported("this Delta table was not made by runlog".to_owned())),
        }
    }
}

fn delta_type(data_type: &DataType) -> String {
    match data_type {
        DataType::Int64 => "long".to_owned(),
        DataType::Boolean => "boolean".to_owned(),
        DataType::Date32 => "date".to_owned(),
        DataType::Timestamp(..) => "timestamp".to_owned(),
        DataType::Decimal128(precision, scale) => format!("decimal({precision},{scale})"),
        _ => "string".to_owned(),
    }
}

/// One commit file.
#[derive(Debug, Clone, Default)]
pub(super) struct Commit {
    pub info: CommitInfo,
    pub actions: Vec<Action>,
}

pub(super) fn checksum(bytes: &[u8]) -> String {
    format!("{:016x}", twox_hash::XxHash64::oneshot(0, bytes))
}

impl Commit {
    pub(super) fn encode(&self) -> Bytes {
        let line = |action: &Action| serde_json::to_string(action).expect("an action has a JSON form") + "\n";
        let body: String = self.actions.iter().map(line).collect();
        let info = CommitInfo { runlog_checksum: Some(checksum(body.as_bytes())), ..self.info.clone() };
        Bytes::from(line(&Action { commit_info: Some(info), ..Action::default() }) + &body)
    }

    pub(super) fn decode(bytes: &[u8]) -> Result<Self, String> {
        let mut commit = Self::default();
        for action in serde_json::Deserializer::from_slice(bytes).into_iter::<Action>() {
            let mut action = action.map_err(|error| error.to_string())?;
            match action.commit_info.take() {
                Some(info) => commit.info = info,
                None => commit.actions.push(action),
            }
        }
        let body = memchr::memchr(b'\n', bytes).map_or(&[][..], |end| &bytes[end + 1..]);
        match &commit.info.runlog_checksum {
            Some(expected) if *expected != checksum(body) => Err("its checksum does not match".to_owned()),
            None if commit.actions.is_empty() && commit.info.operation.is_empty() => Err("it is empty".to_owned()),
            _ => Ok(commit),
        }
    }

    pub(super) fn removes(&self) -> impl Iterator<Item = &Remove> {
        self.actions.iter().filter_map(|action| action.remove.as_ref())
    }

    pub(super) fn adds(&self) -> impl Iterator<Item = &Add> {
        self.actions.iter().filter_map(|action| action.add.as_ref())
    }
}
