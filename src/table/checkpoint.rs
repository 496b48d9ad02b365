//! Checkpoints: a whole snapshot in one Parquet file, so that loading a table does not replay its past.

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::{DataType, Field, Fields, Schema, SchemaRef};
use bytes::Bytes;
use parquet::arrow::arrow_reader::{ArrowReaderOptions, ParquetRecordBatchReaderBuilder};
use parquet::arrow::{ArrowWriter, ProjectionMask};
use parquet::basic::Compression;
use parquet::file::properties::WriterProperties;
use serde::{Deserialize, Serialize};

use super::action::{Action, Add, checksum};
use super::{DAY_MILLIS, Snapshot, Table, now_millis};
use crate::error::{Error, Result, blocking};

/// Commits between checkpoints: the most that a load replays.
pub(super) const INTERVAL: u64 = 20;

/// How long a batch id is remembered.
const MARK_LIFE: i64 = 90 * DAY_MILLIS;
const TOMBSTONE_LIFE: i64 = 7 * DAY_MILLIS;

/// A kind of action: its column, and a field that each action of that kind has.
pub(super) type Kind = (&'static str, &'static str);
pub(super) const PROTOCOL: Kind = ("protocol", "minReaderVersion");
pub(super) const METADATA: Kind = ("metaData", "id");
pub(super) const ADD: Kind = ("add", "path");
pub(super) const REMOVE: Kind = ("remove", "path");
pub(super) const TXN: Kind = ("txn", "appId");

/// The content of `_last_checkpoint`.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Pointer {
    pub version: u64,
    pub size: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub parts: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub runlog_checksum: Option<String>,
}

fn schema() -> SchemaRef {
    use DataType::{Boolean, Int32, Int64, Utf8};
    let field = |name: &str, kind| Field::new(name, kind, true);
    let group = |name: &str, fields: Vec<Field>| field(name, DataType::Struct(Fields::from(fields)));
    let map = |name: &str| {
        Field::new_map(name, "key_value", Field::new("key", Utf8, false), field("value", Utf8), false, true)
    };
    Arc::new(Schema::new(vec![
        group("protocol", vec![field("minReaderVersion", Int32), field("minWriterVersion", Int32)]),
        group(
            "metaData",
            vec![
                field("id", Utf8),
                field("name", Utf8),
                field("description", Utf8),
                group("format", vec![field("provider", Utf8), map("options")]),
                field("schemaString", Utf8),
                Field::new_list("partitionColumns", field("element", Utf8), true),
                map("configuration"),
                field("createdTime", Int64),
            ],
        ),
        group(
            "add",
            vec![
                field("path", Utf8),
                map("partitionValues"),
                field("size", Int64),
                field("modificationTime", Int64),
                field("dataChange", Boolean),
                field("stats", Utf8),
                map("tags"),
            ],
        ),
        group("remove", vec![field("path", Utf8), field("deletionTimestamp", Int64), field("dataChange", Boolean)]),
        group("txn", vec![field("appId", Utf8), field("version", Int64), field("lastUpdated", Int64)]),
    ]))
}

/// Each kind of action gets its own row group, so that it can be read alone.
fn encode(snapshot: &Snapshot) -> Result<Bytes> {
    let now = now_millis();
    let none = Action::default;
    let header = vec![
        Action { protocol: snapshot.protocol, ..none() },
        Action { meta_data: snapshot.metadata.as_deref().cloned().map(Box::new), ..none() },
    ];
    let adds =
        snapshot.files().map(|file| Action { add: Some(Add { data_change: false, ..file.add.clone() }), ..none() });
    let removes = (snapshot.tombstones()?.into_values())
        .filter(|remove| remove.deletion_timestamp.unwrap_or(0) > now - TOMBSTONE_LIFE)
        .map(|remove| Action { remove: Some(remove), ..none() });
    let marks = (snapshot.marks()?.filter(|txn| txn.last_updated.is_none_or(|time| time > now - MARK_LIFE)))
        .map(|txn| Action { txn: Some(txn.clone()), ..none() });

    let properties =
        WriterProperties::builder().set_compression(Compression::SNAPPY).set_dictionary_enabled(false).build();
    let mut writer = ArrowWriter::try_new(Vec::new(), schema(), Some(properties))?;
    let mut decoder = arrow::json::ReaderBuilder::new(schema()).build_decoder()?;
    for actions in [header, adds.collect(), removes.collect(), marks.collect()] {
        for some in actions.chunks(1024) {
            decoder.serialize(some)?;
            decoder.flush()?.iter().try_for_each(|batch| writer.write(batch))?;
        }
        writer.flush()?;
    }
    Ok(writer.into_inner()?.into())
}

/// The actions of one kind in a checkpoint, ours or another engine's.
pub(super) fn decode(parts: &[Bytes], kind: Kind) -> Result<Vec<Action>> {
    let mut actions = Vec::new();
    for part in parts {
        decode_part(part, kind, &mut actions).map_err(|cause| Error::corrupt("the table's checkpoint", cause))?;
    }
    Ok(actions)
}

fn decode_part(
    part: &Bytes,
    (column, required): Kind,
    actions: &mut Vec<Action>,
) -> Result<(), Box<dyn std::error::Error>> {
    let options = ArrowReaderOptions::new().with_skip_arrow_metadata(true);
    let builder = ParquetRecordBatchReaderBuilder::try_new_with_options(part.clone(), options)?;
    let leaves = builder.parquet_schema().columns();
    let Some(witness) = leaves.iter().position(|leaf| leaf.path().parts() == [column, required]) else { return Ok(()) };
    let groups = builder.metadata().row_groups().iter().enumerate().filter_map(|(index, group)| {
        let nulls = group.column(witness).statistics().and_then(|statistics| statistics.null_count_opt());
        (nulls != Some(group.num_rows() as u64)).then_some(index)
    });
    let groups = groups.collect();
    let wanted = |parts: &[String]| parts[0] == column && !parts[1].ends_with("_parsed");
    let leaves = (0..leaves.len()).filter(|&leaf| wanted(leaves[leaf].path().parts()));
    let projection = ProjectionMask::leaves(builder.parquet_schema(), leaves);
    for batch in builder.with_projection(projection).with_row_groups(groups).build()? {
        let batch: RecordBatch = batch?;
        let mut json = arrow::json::LineDelimitedWriter::new(Vec::new());
        json.write(&batch)?;
        for action in serde_json::Deserializer::from_slice(&json.into_inner()).into_iter() {
            actions.push(action?);
        }
    }
    Ok(())
}

impl Table {
    /// Writes a checkpoint of this snapshot, unless it rests on one of its own version already.
    pub(crate) async fn checkpoint(&self, snapshot: &Arc<Snapshot>) -> Result<()> {
        let Some(version) = snapshot.version.filter(|_| snapshot.checkpointed != snapshot.version) else {
            return Ok(());
        };
        let state = snapshot.clone();
        let mut bytes = blocking(move || encode(&state)).await?;
        let path = self.layout().checkpoint(version);
        // A peer's checkpoint of this version may differ in what has expired; the pointer must describe the stored one.
        if !self.store().create(&path, bytes.clone()).await? {
            bytes = self.store().get(&path).await?;
        }
        let size =
            ParquetRecordBatchReaderBuilder::try_new(bytes.clone())?.metadata().file_metadata().num_rows() as u64;
        if self.last_checkpoint().await?.is_none_or(|last| last.version < version) {
            let pointer = Pointer { version, size, parts: None, runlog_checksum: Some(checksum(&bytes)) };
            let pointer = serde_json::to_vec(&pointer).expect("a pointer has a JSON form");
            self.store().put(&self.layout().last_checkpoint(), pointer.into()).await?;
        }
        self.remember(&Arc::new(Snapshot::clone(snapshot).resting_on(vec![bytes])));
        Ok(())
    }

    /// The pointer is only a hint, so one that cannot be understood counts as none.
    pub(super) async fn last_checkpoint(&self) -> Result<Option<Pointer>> {
        let bytes = self.store().get_if_present(&self.layout().last_checkpoint()).await?;
        Ok(bytes.and_then(|bytes| serde_json::from_slice(&bytes).ok()))
    }
}
