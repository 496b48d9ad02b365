//! Starting a write again after it conflicts with someone else's commit.

use crate::error::{Error, Result};

/// Each conflict means that another writer committed, so only heavy contention gets near this limit.
const MAX_CONFLICTS: u32 = 64;

/// Calls `attempt` until it has a result. An attempt reads the table afresh, and returns `None` if
/// its commit conflicted. `what` names the write in the error, as in "the import".
pub async fn retry_on_conflict<T, F>(what: &str, mut attempt: impl FnMut() -> F) -> Result<T>
where
    F: Future<Output = Result<Option<T>>>,
{
    for conflicts in 1..=MAX_CONFLICTS {
        if let Some(result) = attempt().await? {
            return Ok(result);
        }
        tracing::info!(target: "runlog::table", what, conflicts, "starting again after a conflict");
    }
    Err(Error::unavailable(format!("{what} conflicted with other processes' commits {MAX_CONFLICTS} times")))
}
