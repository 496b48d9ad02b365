//! Keeps many requests in flight when a query scans a bucket.
//!
//! DataFusion reads one file at a time on each thread, which leaves the threads waiting on a remote store. This rule
//! runs last in the optimizer. It reads many files at once, and spreads their rows over as many partitions as the plan
//! expects.

use std::sync::Arc;

use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::datasource::physical_plan::{FileGroup, FileScanConfigBuilder, ParquetSource};
use datafusion::datasource::source::DataSourceExec;
use datafusion::error::Result;
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_plan::repartition::RepartitionExec;
use datafusion::physical_plan::{ExecutionPlan, Partitioning};

/// The object store URL that marks a scan of a remote store. The rule changes no other scans.
pub(crate) const DISTANT_URL: &str = "runlog://distant/";
const MAX_FILES_IN_FLIGHT: usize = 64;
/// Roughly the memory that a reader needs for decoding, on top of the bytes that it fetched.
const DECODING_BYTES: u64 = 1 << 20;

#[derive(Debug)]
pub(crate) struct ReadManyFiles {
    /// The most bytes that one scan's readers may hold.
    pub memory: usize,
}

impl ReadManyFiles {
    fn widen(&self, plan: &dyn ExecutionPlan) -> Result<Option<Arc<dyn ExecutionPlan>>> {
        let scan =
            plan.downcast_ref::<DataSourceExec>().and_then(|scan| scan.downcast_to_file_source::<ParquetSource>());
        let Some((config, _)) = scan else { return Ok(None) };
        // A limit or an ordering applies to each partition, and the rest of the plan relies on that.
        if config.object_store_url.as_str() != DISTANT_URL
            || config.limit.is_some()
            || plan.properties().output_ordering().is_some()
        {
            return Ok(None);
        }
        let files: Vec<_> = config.file_groups.iter().flat_map(FileGroup::iter).collect();
        let largest = files.iter().map(|file| file.object_meta.size).max().unwrap_or(0);
        let affordable = self.memory as u64 / (largest + DECODING_BYTES);
        let count = files.len().min(MAX_FILES_IN_FLIGHT).min(affordable as usize);
        if count <= config.file_groups.len() {
            return Ok(None);
        }
        let mut groups = vec![FileGroup::default(); count];
        for (index, file) in files.into_iter().enumerate() {
            groups[index % count].push(file.clone());
        }
        let wide = FileScanConfigBuilder::from(config.clone()).with_file_groups(groups).build();
        let partitions = Partitioning::RoundRobinBatch(config.file_groups.len());
        Ok(Some(Arc::new(RepartitionExec::try_new(DataSourceExec::from_data_source(wide), partitions)?)))
    }
}

impl PhysicalOptimizerRule for ReadManyFiles {
    fn optimize(&self, plan: Arc<dyn ExecutionPlan>, _: &ConfigOptions) -> Result<Arc<dyn ExecutionPlan>> {
        let widened = plan.transform_up(|node| match self.widen(&*node)? {
            Some(wide) => Ok(Transformed::yes(wide)),
            None => Ok(Transformed::no(node)),
        });
        Ok(widened?.data)
    }

    fn name(&self) -> &str {
        "read_many_files"
    }

    fn schema_check(&self) -> bool {
        true
    }
}
