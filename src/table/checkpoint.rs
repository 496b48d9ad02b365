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

use super::action::Action;
use crate::error::{Error, Result};

/// Commits between checkpoints: the most that a load replays.
pub(super) const INTERVAL: u64 = 20;

/// A kind of action, as a checkpoint holds it.
#[derive(Debug, Clone, Copy)]
pub(super) struct Kind {
    column: &'static str,
    /// A field that each action of this kind has.
    required: &'static str,
}

pub(super) const PROTOCOL: Kind = Kind { column: "protocol", required: "minReaderVersion" };
pub(super) const METADATA: Kind = Kind { column: "metaData", required: "id" };
pub(super) const ADD: Kind = Kind { column: "add", required: "path" };
pub(super) const REMOVE: Kind = Kind { column: "remove", required: "path" };
pub(super) const TXN: Kind = Kind { column: "txn", required: "appId" };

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

/// Each list of actions gets its own row group, so that it can be read alone.
pub(super) fn encode(lists: &[Vec<Action>]) -> Result<Bytes> {
    let properties =
        WriterProperties::builder().set_compression(Compression::SNAPPY).set_dictionary_enabled(false).build();
    let mut writer = ArrowWriter::try_new(Vec::new(), schema(), Some(properties))?;
    let mut decoder = arrow::json::ReaderBuilder::new(schema()).build_decoder()?;
    for actions in lists {
        for some in actions.chunks(1024) {
            decoder.serialize(some)?;
            if let Some(batch) = decoder.flush()? {
                writer.write(&batch)?;
            }
        }
        writer.flush()?;
    }
    Ok(writer.into_inner()?.into())
}

pub(super) fn count_actions(checkpoint: &Bytes) -> Result<u64> {
    Ok(ParquetRecordBatchReaderBuilder::try_new(checkpoint.clone())?.metadata().file_metadata().num_rows() as u64)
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
    Kind { column, required }: Kind,
    actions: &mut Vec<Action>,
) -> Result<(), Box<dyn std::error::Error>> {
    let options = ArrowReaderOptions::new().with_skip_arrow_metadata(true);
    let builder = ParquetRecordBatchReaderBuilder::try_new_with_options(part.clone(), options)?;
    let leaves = builder.parquet_schema().columns();
    let Some(required) = leaves.iter().position(|leaf| leaf.path().parts() == [column, required]) else {
        return Ok(());
    };
    let groups = builder.metadata().row_groups().iter().enumerate().filter_map(|(index, group)| {
        let nulls = group.column(required).statistics().and_then(|statistics| statistics.null_count_opt());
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
