//! Where a job's events go.

use bytes::Bytes;

use crate::error::Result;
use crate::event::Resource;
use crate::monitor::Admission;

/// A store, or a server in front of one.
#[async_trait::async_trait]
pub(crate) trait Target: Send + Sync {
    /// What tells its events apart from those of any other target on this machine.
    fn identity(&self) -> Vec<&str>;

    async fn admit(&self, resource: &Resource, destination: Option<&str>) -> Result<Admission>;

    /// Makes JSON Lines durable. Bad records are quarantined, or they would block the spool for good.
    async fn commit(&self, lines: Bytes) -> Result<()>;

    /// How many requests have been begun.
    fn requests(&self) -> u64;
}
