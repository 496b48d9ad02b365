//! The events with the destinations and names that their Fivetran connections give them.
//!
//! Where nothing can be filled in, the scan is that of the stored table and costs no more.

use std::sync::Arc;

use arrow::array::{Array, AsArray, StringViewArray};
use arrow::datatypes::{DataType, SchemaRef};
use async_trait::async_trait;
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::{DFSchema, ScalarValue};
use datafusion::datasource::TableType;
use datafusion::error::Result;
use datafusion::logical_expr::utils::{conjunction, split_conjunction_owned};
use datafusion::logical_expr::{
    ColumnarValue, Expr, TableProviderFilterPushDown, Volatility, col, create_udf, lit, when,
};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::empty::EmptyExec;
use datafusion::physical_plan::projection::ProjectionExec;
use itertools::{Itertools, chain};
use runlog_core::account::{Connections, PLACED_COLUMNS, PLACING_COLUMNS};
use runlog_core::table::Table;
use runlog_core::write::PLAIN_DESTINATIONS_TAG;

use crate::error::SqlError;
use crate::provider::{Provider, ScanFiles, union_of};
use crate::snapshots::Snapshots;

const EVENT_TYPE: &str = "event_type";

#[derive(Debug)]
pub(crate) struct Placed {
    pub events: Provider,
    pub connectors: Table,
    pub snapshots: Arc<Snapshots>,
    /// Those of [`PLACED_COLUMNS`] to fill in.
    pub columns: &'static [&'static str],
    /// An incident from before its root was placed may name anyone's resources, so a scope leaves its events as stored.
    pub is_scoped: bool,
}

/// Some files of events, and what placing them takes.
struct Part {
    files: Provider,
    /// Those of [`PLACING_COLUMNS`] that can matter in these files. None if no event of them can be placed.
    inputs: &'static [&'static str],
}

impl Placed {
    fn parts(&self, connections: &Arc<Connections>) -> [Part; 2] {
        let [plain, rest] = self.events.events_split_by(PLAIN_DESTINATIONS_TAG).expect("these are the events");
        let without_extra = if connections.is_empty() { &[] } else { &PLACING_COLUMNS[..4] };
        [
            Part { files: plain.placed_by(connections.clone()), inputs: without_extra },
            Part { files: rest.without_index(), inputs: &PLACING_COLUMNS },
        ]
    }

    /// A column's value, from the stored columns.
    fn value(&self, column: &str, inputs: &[&str], connections: &Arc<Connections>) -> Expr {
        let Some(position) = self.columns.iter().position(|placed| *placed == column) else { return col(column) };
        let connections = connections.clone();
        let place = move |arguments: &[ColumnarValue]| {
            let arrays = ColumnarValue::values_to_arrays(arguments)?;
            if arrays[position].null_count() == 0 {
                return Ok(ColumnarValue::Array(arrays[position].clone()));
            }
            let columns: [_; 6] = std::array::from_fn(|at| arrays[at].as_string_view());
            let cells = |row| columns.map(|column| column.is_valid(row).then(|| column.value(row)));
            let placed = (0..arrays[0].len()).map(|row| connections.place_event(cells(row))[position]);
            Ok(ColumnarValue::Array(Arc::new(placed.collect::<StringViewArray>())))
        };
        let (name, types) = (format!("placed_{column}"), vec![DataType::Utf8View; PLACING_COLUMNS.len()]);
        let argument = |name| if inputs.contains(&name) { col(name) } else { lit(ScalarValue::Utf8View(None)) };
        let function = create_udf(&name, types, DataType::Utf8View, Volatility::Immutable, Arc::new(place));
        let placed = function.call(PLACING_COLUMNS.map(argument).into());
        if !self.is_scoped {
            return placed;
        }
        let is_of_incident = col(EVENT_TYPE).like(lit(ScalarValue::Utf8View(Some("incident.%".to_owned()))));
        when(is_of_incident, col(column)).otherwise(placed).expect("both have one type")
    }

    /// A filter on the stored rows that keeps all those that pass `filter` once they are placed.
    fn before_placing(&self, filter: Expr) -> Option<Expr> {
        conjunction(split_conjunction_owned(filter).into_iter().map(|term| {
            let is_read = |name: &&&str| term.column_refs().iter().any(|column| column.name == **name);
            self.columns.iter().filter(is_read).map(|name| col(*name).is_null()).fold(term.clone(), Expr::or)
        }))
    }
}

#[async_trait]
impl ScanFiles for Placed {
    async fn scan_files(
        &self,
        state: &dyn Session,
        projection: Option<&Vec<usize>>,
        filters: &[Expr],
        row_filter: Option<Expr>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let schema = self.schema();
        let wanted = projection.cloned().unwrap_or_else(|| (0..schema.fields().len()).collect());
        let names = wanted.iter().map(|column| schema.field(*column).name().as_str()).collect_vec();
        if !names.iter().any(|name| PLACED_COLUMNS.contains(name)) {
            return self.events.scan_files(state, projection, filters, row_filter).await;
        }
        let (connections, mut scans) = (self.snapshots.connections(&self.connectors).await, Vec::new());
        let connections = connections.map_err(SqlError::from)?;
        for Part { files, inputs } in self.parts(&connections) {
            if inputs.is_empty() {
                scans.push(files.scan_files(state, projection, filters, row_filter.clone()).await?);
                continue;
            }
            let read = chain!(&names, inputs, self.is_scoped.then_some(&EVENT_TYPE))
                .unique()
                .map(|name| schema.index_of(name))
                .try_collect()?;
            let row_filter = row_filter.clone().and_then(|filter| self.before_placing(filter));
            let scan = files.scan_files(state, Some(&read), filters, row_filter).await?;
            let stored = DFSchema::try_from(scan.schema())?;
            let column = |name: &&str| {
                Ok((state.create_physical_expr(self.value(name, inputs, &connections), &stored)?, (*name).to_owned()))
            };
            if !scan.is::<EmptyExec>() {
                scans.push(Arc::new(ProjectionExec::try_new(
                    names.iter().map(column).collect::<Result<Vec<_>>>()?,
                    scan,
                )?));
            }
        }
        scans.retain(|scan| !scan.is::<EmptyExec>());
        union_of(scans, &schema, projection)
    }
}

#[async_trait]
impl TableProvider for Placed {
    fn schema(&self) -> SchemaRef {
        self.events.schema()
    }

    fn table_type(&self) -> TableType {
        TableType::View
    }

    fn supports_filters_pushdown(&self, filters: &[&Expr]) -> Result<Vec<TableProviderFilterPushDown>> {
        self.events.supports_filters_pushdown(filters)
    }

    async fn scan(
        &self,
        state: &dyn Session,
        projection: Option<&Vec<usize>>,
        filters: &[Expr],
        _: Option<usize>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        self.scan_files(state, projection, filters, None).await
    }
}
