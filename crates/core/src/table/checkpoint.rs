//! Checkpoints: a whole snapshot in one Parquet file, so that loading a table does not replay its past.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Int64Array, RecordBatch, StringArray, StructArray, new_null_array};
use arrow::datatypes::{DataType, Field, Fields, Schema, SchemaRef};
use arrow::json::writer::{LineDelimited, WriterBuilder};
use bytes::Bytes;
use parquet::arrow::arrow_reader::{ArrowReaderOptions, ParquetRecordBatchReaderBuilder};
use parquet::arrow::{ArrowWriter, ProjectionMask};
use parquet::basic::{Compression, ZstdLevel};
use parquet::file::properties::WriterProperties;
use serde::{Deserialize, Serialize};

use super::action::Action;
use super::id_index::{IdIndex, StoredId};
use crate::error::{Error, Result};

/// A checkpoint of this size is written less often, and deleted sooner once there is a newer one.
pub(super) const LARGE_BYTES: u64 = 256 << 10;
const ROWS_AT_ONCE: usize = 1024;

/// The number of commits between checkpoints, given the last checkpoint's size. A load replays at most this many.
pub(super) fn interval(bytes: u64) -> u64 {
    20 * (1 + bytes / LARGE_BYTES).min(10)
}

/// A kind of action, as a checkpoint holds it.
#[derive(Debug, Clone, Copy)]
pub(super) struct ActionKind {
    column: &'static str,
    /// A field that each action of this kind has.
    required: &'static str,
}

pub(super) const PROTOCOL: ActionKind = ActionKind { column: "protocol", required: "minReaderVersion" };
pub(super) const METADATA: ActionKind = ActionKind { column: "metaData", required: "id" };
pub(super) const ADD: ActionKind = ActionKind { column: "add", required: "path" };
pub(super) const REMOVE: ActionKind = ActionKind { column: "remove", required: "path" };
const TXN: ActionKind = ActionKind { column: "txn", required: "appId" };

/// The content of `_last_checkpoint`.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct LastCheckpoint {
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
pub(super) fn encode<'a>(lists: &[Vec<Action>], mut ids: impl Iterator<Item = StoredId<'a>>) -> Result<Bytes> {
    let properties = WriterProperties::builder()
        .set_compression(Compression::ZSTD(ZstdLevel::default()))
        .set_dictionary_enabled(false)
        .build();
    let mut writer = ArrowWriter::try_new(Vec::new(), schema(), Some(properties))?;
    let mut decoder = arrow::json::ReaderBuilder::new(schema()).build_decoder()?;
    for actions in lists {
        for some in actions.chunks(ROWS_AT_ONCE) {
            decoder.serialize(some)?;
            if let Some(batch) = decoder.flush()? {
                writer.write(&batch)?;
            }
        }
        writer.flush()?;
    }
    loop {
        let some: Vec<StoredId<'_>> = ids.by_ref().take(ROWS_AT_ONCE).collect();
        if some.is_empty() {
            return Ok(writer.into_inner()?.into());
        }
        writer.write(&batch_of(&some)?)?;
    }
}

fn batch_of(ids: &[StoredId<'_>]) -> Result<RecordBatch> {
    let fields: Vec<ArrayRef> = vec![
        Arc::new(StringArray::from_iter_values(ids.iter().map(|id| id.name))),
        Arc::new(Int64Array::from_iter_values(ids.iter().map(|id| id.value))),
        Arc::new(Int64Array::from_iter(ids.iter().map(|id| id.last_updated))),
    ];
    let schema = schema();
    let columns = schema.fields().iter().map(|column| match column.data_type() {
        DataType::Struct(kinds) if column.name() == TXN.column => {
            Arc::new(StructArray::new(kinds.clone(), fields.clone(), None))
        }
        other => new_null_array(other, ids.len()),
    });
    Ok(RecordBatch::try_new(schema.clone(), columns.collect())?)
}

pub(super) fn count_actions(checkpoint: &Bytes) -> Result<u64> {
    Ok(ParquetRecordBatchReaderBuilder::try_new(checkpoint.clone())?.metadata().file_metadata().num_rows() as u64)
}

/// The actions of one kind in a checkpoint, ours or another engine's.
pub(super) fn decode(parts: &[Bytes], kind: ActionKind) -> Result<Vec<Action>> {
    let mut actions = Vec::new();
    read(parts, kind, |batch| {
        // A null partition value must keep its key: Trino fails on a file without one.
        let options = WriterBuilder::new().with_explicit_nulls(kind.column == ADD.column);
        let mut json = options.build::<_, LineDelimited>(Vec::new());
        json.write(&batch)?;
        for action in serde_json::Deserializer::from_slice(&json.into_inner()).into_iter() {
            actions.push(action?);
        }
        Ok(())
    })?;
    Ok(actions)
}

pub(super) fn decode_ids(parts: &[Bytes]) -> Result<IdIndex> {
    let mut txns = Vec::new();
    read(parts, TXN, |batch| {
        let present = arrow::compute::filter(batch.column(0), &arrow::compute::is_not_null(batch.column(0))?)?;
        txns.push(present.as_struct().clone());
        Ok(())
    })?;
    IdIndex::new(txns).map_err(damaged)
}

type Decoded = Result<(), Box<dyn std::error::Error>>;

fn damaged(cause: impl std::fmt::Display) -> Error {
    Error::corrupt("the table's checkpoint", cause)
}

/// Calls `visit` with batches that hold only the column for `kind`.
fn read(parts: &[Bytes], kind: ActionKind, mut visit: impl FnMut(RecordBatch) -> Decoded) -> Result<()> {
    parts.iter().try_for_each(|part| read_part(part, kind, &mut visit)).map_err(damaged)
}

fn read_part(
    part: &Bytes,
    ActionKind { column, required }: ActionKind,
    visit: &mut impl FnMut(RecordBatch) -> Decoded,
) -> Decoded {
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
        visit(batch?)?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::table::action::{Add, Properties};

    #[test]
    fn a_null_partition_value_is_kept() {
        let partition_values = Properties::from([("run_date".to_owned(), None)]);
        let add = Add { partition_values: partition_values.clone(), ..Add::default() };
        let checkpoint = encode(&[vec![add.into()]], std::iter::empty()).unwrap();
        let actions = decode(&[checkpoint], ADD).unwrap();
        assert_eq!(actions[0].add.as_ref().unwrap().partition_values, partition_values);
    }
}
