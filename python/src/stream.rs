//! Arrow's C stream interface, by which tables pass between libraries without being copied.

use std::ffi::CStr;

use pyo3::prelude::*;
use pyo3::types::PyCapsule;
use runlog::arrow::array::{RecordBatch, RecordBatchIterator, RecordBatchReader};
use runlog::arrow::error::ArrowError;
use runlog::arrow::ffi_stream::{ArrowArrayStreamReader, FFI_ArrowArrayStream};
use runlog::client::Table;

use crate::raised;

const NAME: &CStr = c"arrow_array_stream";

/// Reads a stream to its end, without the GIL. There is at least one batch.
pub(crate) fn import(capsule: &Bound<'_, PyCapsule>) -> PyResult<Vec<RecordBatch>> {
    let (py, pointer) = (capsule.py(), capsule.pointer_checked(Some(NAME))?);
    let unreadable = |error: ArrowError| raised(error.into());
    // SAFETY: a capsule of this name holds such a stream. It is moved out, and the capsule is left one that is released.
    #[allow(unsafe_code)]
    let stream = unsafe { FFI_ArrowArrayStream::from_raw(pointer.cast().as_ptr()) };
    let mut reader = py.detach(|| ArrowArrayStreamReader::try_new(stream)).map_err(unreadable)?;
    let mut batches = Vec::new();
    while let Some(batch) = py.detach(|| reader.next()) {
        py.check_signals()?;
        batches.push(batch.map_err(unreadable)?);
    }
    if batches.is_empty() {
        batches.push(RecordBatch::new_empty(reader.schema()));
    }
    Ok(batches)
}

pub(crate) fn export<'py>(py: Python<'py>, table: &Table) -> PyResult<Bound<'py, PyCapsule>> {
    let batches = RecordBatchIterator::new(table.batches.clone().into_iter().map(Ok), table.schema.clone());
    PyCapsule::new_with_value(py, FFI_ArrowArrayStream::new(Box::new(batches)), NAME)
}
