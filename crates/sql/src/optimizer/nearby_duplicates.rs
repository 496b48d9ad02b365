//! DataFusion finds distinct rows in two steps, and the first keeps every key that its thread has seen. With millions
//! of keys, each row then misses the processor's cache in both steps. Here the first step forgets its keys before they
//! outgrow the cache. Equal keys are mostly near each other, as a run's events are, and the second step removes the rest.

use std::fmt;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::{DataType, SchemaRef};
use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::error::Result;
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryReservation};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::logical_expr::EmitTo;
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_plan::aggregates::group_values::new_group_values;
use datafusion::physical_plan::aggregates::order::GroupOrdering;
use datafusion::physical_plan::aggregates::{AggregateExec, AggregateMode};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{DisplayAs, DisplayFormatType, ExecutionPlan, InputOrderMode, PlanProperties};
use futures::stream::{self, Fuse};
use futures::{StreamExt, TryStreamExt};

const MAX_KEY_BYTES: usize = 4 << 20;

/// Must run after the rules that look for DataFusion's own aggregates.
#[derive(Debug)]
pub(super) struct DropNearbyDuplicates;

impl PhysicalOptimizerRule for DropNearbyDuplicates {
    fn optimize(&self, plan: Arc<dyn ExecutionPlan>, _: &ConfigOptions) -> Result<Arc<dyn ExecutionPlan>> {
        let replaced = plan.transform_up(|step| {
            let Some(aggregate) = step.downcast_ref().filter(|aggregate| is_first_step_of_distinct(aggregate)) else {
                return Ok(Transformed::no(step));
            };
            let (input, keys) = (aggregate.input().clone(), aggregate.group_expr().input_exprs());
            Ok(Transformed::yes(
                Arc::new(NearbyDistinctExec { input, keys, properties: step.properties().clone() }) as _
            ))
        });
        Ok(replaced?.data)
    }

    fn name(&self) -> &str {
        "drop_nearby_duplicates"
    }

    fn schema_check(&self) -> bool {
        true
    }
}

fn is_first_step_of_distinct(aggregate: &AggregateExec) -> bool {
    // Other types have equal values that differ in their bytes, such as 0.0 and -0.0.
    let is_plain = |kind: &DataType| kind.is_string() || kind.is_integer();
    *aggregate.mode() == AggregateMode::Partial
        && aggregate.aggr_expr().is_empty()
        && aggregate.group_expr().is_single()
        && !aggregate.group_expr().is_empty()
        && aggregate.limit_options().is_none()
        && *aggregate.input_order_mode() == InputOrderMode::Linear
        && aggregate.schema().fields().iter().all(|field| is_plain(field.data_type()))
}

/// Gives each distinct row of keys at least once.
#[derive(Debug, Clone)]
struct NearbyDistinctExec {
    input: Arc<dyn ExecutionPlan>,
    keys: Vec<Arc<dyn PhysicalExpr>>,
    properties: Arc<PlanProperties>,
}

impl DisplayAs for NearbyDistinctExec {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl ExecutionPlan for NearbyDistinctExec {
    fn name(&self) -> &str {
        "NearbyDistinctExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
        vec![&self.input]
    }

    fn with_new_children(self: Arc<Self>, mut children: Vec<Arc<dyn ExecutionPlan>>) -> Result<Arc<dyn ExecutionPlan>> {
        Ok(Arc::new(Self { input: children.remove(0), ..Self::clone(&self) }))
    }

    fn apply_expressions(
        &self,
        visit: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        self.keys.iter().try_fold(TreeNodeRecursion::Continue, |state, key| state.visit_sibling(|| visit(key)))
    }

    fn execute(&self, partition: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let batch_rows = context.session_config().batch_size();
        let reader = Stretches {
            memory: MemoryConsumer::new(self.name()).with_can_spill(true).register(context.memory_pool()),
            input: self.input.execute(partition, context)?.fuse(),
            keys: self.keys.clone(),
            schema: self.schema(),
        };
        let batches = stream::try_unfold(reader, move |mut reader| async move {
            let Some(rows) = reader.next().await? else { return Result::<_>::Ok(None) };
            let (count, starts) = (rows.num_rows(), (0..rows.num_rows()).step_by(batch_rows));
            let slices = starts.map(move |start| Result::<_>::Ok(rows.slice(start, batch_rows.min(count - start))));
            Ok(Some((stream::iter(slices), reader)))
        });
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), batches.try_flatten())))
    }
}

struct Stretches {
    input: Fuse<SendableRecordBatchStream>,
    keys: Vec<Arc<dyn PhysicalExpr>>,
    schema: SchemaRef,
    memory: MemoryReservation,
}

impl Stretches {
    /// The distinct keys of as many batches as fit. `None` at the end of the input.
    async fn next(&mut self) -> Result<Option<RecordBatch>> {
        self.memory.free();
        let (mut seen, mut positions) = (new_group_values(self.schema.clone(), &GroupOrdering::None)?, Vec::new());
        while let Some(batch) = self.input.try_next().await? {
            let keys = self.keys.iter().map(|key| key.evaluate(&batch)?.into_array(batch.num_rows()));
            seen.intern(&keys.collect::<Result<Vec<_>>>()?, &mut positions)?;
            if !seen.is_empty() && (seen.size() > MAX_KEY_BYTES || self.memory.try_resize(seen.size()).is_err()) {
                break;
            }
        }
        if seen.is_empty() {
            return Ok(None);
        }
        Ok(Some(RecordBatch::try_new(self.schema.clone(), seen.emit(EmitTo::All)?)?))
    }
}
