//! Runs a planned query within its limits.

use bytesize::ByteSize;
use datafusion::config::ConfigNonZeroUsize;
use datafusion::error::DataFusionError;
use datafusion::execution::{SendableRecordBatchStream, SessionState};
use datafusion::logical_expr::LogicalPlan;
use datafusion::physical_plan::execute_stream;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::prelude::SessionConfig;
use futures::TryStreamExt;
use runlog_core::error::ErrorKind;
use runlog_core::task::threads;
use tokio_util::sync::CancellationToken;

use crate::engine::Engine;
use crate::error::{Result, SqlError};
use crate::{functions, search, stop, weight};

/// Sizes batches and sorts to fit the engine's memory.
pub(crate) fn config(engine: &Engine) -> SessionConfig {
    let budget = engine.memory / threads();
    let mut config =
        SessionConfig::new().with_batch_size((budget >> 15).clamp(64, 8192)).with_target_partitions(threads());
    let execution = &mut config.options_mut().execution;
    execution.sort_spill_reservation_bytes = execution.sort_spill_reservation_bytes.min(budget / 16);
    // When two inputs of a repartition spill at once, each opens a file. The reader waits for more of the first while
    // its batch is in the second, and the writers wait for the reader (apache/datafusion#24883). At this size a file is
    // finished after one batch, so the reader never waits on one.
    execution.max_spill_file_size_bytes = ConfigNonZeroUsize::try_new(1).expect("one is not zero");
    config
}

/// Optimizes the plan and starts it. The work ends soon after `stop` is cancelled.
pub(crate) async fn start(
    mut state: SessionState,
    plan: LogicalPlan,
    stop: Option<CancellationToken>,
) -> Result<SendableRecordBatchStream> {
    let results = weight::growing_results(&plan)?;
    let plan = functions::share_growth(plan, results)?;
    let plan = crate::with_large_stack(|| search::with_matchers(state.optimize(&plan)?))?;
    let rows = weight::max_batch_rows(&plan)?.min(state.config().batch_size());
    *state.config_mut() = state.config().clone().with_batch_size(rows);
    let plan = match stop {
        Some(stop) => stop::stoppable_plan(&state, plan, stop).await?,
        None => state.query_planner().create_physical_plan(&plan, &state).await?,
    };
    let batches = execute_stream(plan, state.task_ctx())?;
    let spill_limit = ByteSize(state.runtime_env().disk_manager.max_temp_directory_size());
    let schema = batches.schema();
    Ok(Box::pin(RecordBatchStreamAdapter::new(
        schema,
        batches.map_err(move |error| name_spill_limit(error, spill_limit)),
    )))
}

/// DataFusion reports reaching the spill limit as a failed write, which only the message distinguishes from others.
fn name_spill_limit(error: DataFusionError, limit: ByteSize) -> DataFusionError {
    if !error.to_string().contains("datafusion.runtime.max_temp_directory_size") {
        return error;
    }
    SqlError::new(ErrorKind::TooLarge, format!("the query would spill more than {limit} to disk"))
        .with_hint("raise query.spill in the settings, or free space in the temporary folder")
        .with_state("53100")
        .into()
}
