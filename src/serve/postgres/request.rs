//! What a connection asks of the process that plans and runs its queries, and what it gets back.
//!
//! That process may be another one each time, so a request has all that is needed to plan the statement again.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::{RecordBatch, RecordBatchOptions};
use arrow::datatypes::{Field, Schema};
use arrow::ipc::reader::StreamReader;
use arrow::ipc::writer::StreamWriter;
use bytes::Bytes;
use datafusion::common::ScalarValue;
use runlog_core::error::{Error, Result};
use runlog_sql::SqlError;
use serde::{Deserialize, Serialize};

use super::command::Purpose;
use super::settings::Assignment;

/// Without an execution, the answer is a [`Description`].
#[derive(Serialize, Deserialize)]
pub(in crate::serve) struct Request {
    pub(super) source: Arc<Source>,
    pub execution: Option<Execution>,
}

/// A statement as it was prepared.
#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Source {
    /// These two tell a process whether it has the session and the plan already.
    pub connection: u128,
    pub statement: u128,
    /// The client's whole message, and the statement's position in it.
    pub sql: Arc<str>,
    pub position: usize,
    pub declared_types: Vec<u32>,
    pub settings: BTreeMap<String, String>,
}

impl Source {
    pub(super) fn bytes(&self) -> usize {
        let settings: usize = self.settings.iter().map(|(name, value)| name.len() + value.len()).sum();
        self.sql.len() + size_of_val(&self.declared_types[..]) + settings
    }
}

/// The answer is parts that hold whole rows. A row is there once for each of `formats`: its length in four bytes, and
/// then each value after its own length.
#[derive(Serialize, Deserialize)]
pub(in crate::serve) struct Execution {
    /// From [`encode_values`].
    pub(super) values: Arc<[u8]>,
    pub(super) formats: Vec<Formats>,
    pub(super) settings: BTreeMap<String, String>,
}

/// Types are given by their ids.
#[derive(Serialize, Deserialize)]
pub(super) struct Description {
    pub purpose: Purpose,
    pub parameters: Vec<u32>,
    pub columns: Vec<(String, u32)>,
}

impl Description {
    pub(super) fn encode(&self) -> Bytes {
        postcard::to_allocvec(self).expect("a description can be encoded").into()
    }

    pub(super) fn decode(bytes: &[u8]) -> Result<Self> {
        postcard::from_bytes(bytes).map_err(|cause| Error::unavailable(format!("a query was not described: {cause}")))
    }
}

/// Starts a part that holds assignments instead of rows. No row has this length.
const ASSIGNMENTS: [u8; 4] = [0xff; 4];

/// `None` if there are none.
pub(super) fn encode_assignments(assignments: &[Assignment]) -> Option<Bytes> {
    let encoded =
        || postcard::to_extend(assignments, ASSIGNMENTS.to_vec()).expect("an assignment can be encoded").into();
    (!assignments.is_empty()).then(encoded)
}

/// `None` for a part that holds rows.
pub(super) fn decode_assignments(part: &[u8]) -> Option<Vec<Assignment>> {
    postcard::from_bytes(part.strip_prefix(&ASSIGNMENTS)?).ok()
}

/// Which columns are sent as binary. A client gives a code for none, for all at once, or for each.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Formats {
    pub codes: Vec<i16>,
}

impl Formats {
    pub(super) fn all(is_binary: bool) -> Self {
        Self { codes: vec![is_binary.into()] }
    }

    pub(super) fn is_binary(&self, position: usize) -> bool {
        self.codes.get(if self.codes.len() == 1 { 0 } else { position }) == Some(&1)
    }
}

/// As one row in Arrow's stream format, or as nothing if there are none.
pub(super) fn encode_values(values: &[ScalarValue]) -> Result<Vec<u8>, SqlError> {
    if values.is_empty() {
        return Ok(Vec::new());
    }
    let fields: Vec<Field> = values.iter().map(|value| Field::new("", value.data_type(), true)).collect();
    let columns = values.iter().map(ScalarValue::to_array).collect::<Result<_, _>>()?;
    let options = RecordBatchOptions::new().with_row_count(Some(1));
    let row = RecordBatch::try_new_with_options(Arc::new(Schema::new(fields)), columns, &options)?;
    let mut writer = StreamWriter::try_new(Vec::new(), row.schema_ref())?;
    writer.write(&row)?;
    Ok(writer.into_inner()?)
}

pub(super) fn decode_values(bytes: &[u8]) -> Result<Vec<ScalarValue>, SqlError> {
    let mut values = Vec::new();
    if !bytes.is_empty() {
        for row in StreamReader::try_new(bytes, None)? {
            for column in row?.columns() {
                values.push(ScalarValue::try_from_array(column, 0)?);
            }
        }
    }
    Ok(values)
}
