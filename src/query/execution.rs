//! Runs a planned query within its limits.

use datafusion::execution::{SendableRecordBatchStream, SessionState};
use datafusion::logical_expr::LogicalPlan;
use datafusion::physical_plan::execute_stream;
use datafusion::prelude::SessionConfig;
use tokio_util::sync::CancellationToken;

use super::engine::Engine;
use super::{collected, functions, stop, weight};
use crate::error::Result;
use crate::task::threads;

/// Sizes batches and sorts to fit the engine's memory.
pub(super) fn config(engine: &Engine) -> SessionConfig {
    let budget = engine.memory / threads();
    let mut config =
        SessionConfig::new().with_batch_size((budget >> 15).clamp(64, 8192)).with_target_partitions(threads());
    let execution = &mut config.options_mut().execution;
    execution.sort_spill_reservation_bytes = execution.sort_spill_reservation_bytes.min(budget / 16);
    config
}

/// With `stop`, the work ends soon after that is cancelled.
pub(super) async fn start(
    mut state: SessionState,
    plan: LogicalPlan,
    is_for_server: bool,
    stop: Option<CancellationToken>,
) -> Result<SendableRecordBatchStream> {
    let results = weight::growing_results(&plan)?;
    let plan = functions::share_growth(plan, results)?;
    let mut plan = super::with_large_stack(|| state.optimize(&plan))?;
    let mut rows = weight::most_rows(&plan)?.min(state.config().batch_size());
    if is_for_server {
        let guarded = collected::guard(plan)?;
        (plan, rows) = (guarded.plan, guarded.rows.min(rows));
    }
    *state.config_mut() = state.config().clone().with_batch_size(rows);
    let plan = match stop {
        Some(stop) => stop::stoppable_plan(&state, plan, stop).await?,
        None => state.query_planner().create_physical_plan(&plan, &state).await?,
    };
    Ok(execute_stream(plan, state.task_ctx())?)
}
