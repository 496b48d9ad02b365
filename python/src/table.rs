//! A query's result.

use pyo3::prelude::*;
use pyo3::types::PyCapsule;
use runlog::client;

use crate::{stream, values};

#[pyclass(frozen, module = "runlog._native")]
pub(crate) struct Table {
    table: client::Table,
}

impl From<client::Table> for Table {
    fn from(table: client::Table) -> Self {
        Self { table }
    }
}

#[pymethods]
impl Table {
    #[getter]
    fn names(&self) -> Vec<&str> {
        self.table.schema.fields().iter().map(|field| field.name().as_str()).collect()
    }

    fn __len__(&self) -> usize {
        self.table.batches.iter().map(|batch| batch.num_rows()).sum()
    }

    /// The values of each column in the first `rows` rows.
    fn columns<'py>(&self, py: Python<'py>, mut rows: usize) -> PyResult<Vec<Vec<Bound<'py, PyAny>>>> {
        let mut columns = vec![Vec::new(); self.table.schema.fields().len()];
        for batch in &self.table.batches {
            py.check_signals()?;
            let batch = batch.slice(0, rows.min(batch.num_rows()));
            rows -= batch.num_rows();
            for (column, array) in columns.iter_mut().zip(batch.columns()) {
                column.extend(values::objects(py, array)?);
            }
        }
        Ok(columns)
    }

    fn stream<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyCapsule>> {
        stream::export(py, &self.table)
    }
}
