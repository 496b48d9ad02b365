//! One deliverer at a time for each sink, on a store that can only create an object if it is absent.
//!
//! A sink's claims are numbered files, and the highest is current. The holder renews by creating the next file, and
//! empties the last when done. A deliverer that sees no renewal for [`LEASE`] creates the next file itself, so no two
//! machines' clocks are compared.

use std::pin::pin;
use std::time::Duration;

use bytes::Bytes;
use runlog_core::error::{Error, Result};
use runlog_core::store::Store;
use runlog_core::table::{Table, layout};

/// How long a crashed deliverer's claim blocks the next deliverer.
const LEASE: Duration = Duration::from_secs(10);
const RENEW_EVERY: Duration = Duration::from_secs(2);
const LOOK_EVERY: Duration = Duration::from_millis(200);

pub(super) struct Claim<'a> {
    table: &'a Table,
    sink: &'a str,
    /// The content of this claim's files, by which the holder recognises them after a lost reply.
    holder: Bytes,
    number: u64,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct ClaimFile {
    number: u64,
    is_released: bool,
}

/// The sink's claim files, in order of number.
async fn files(store: &Store, sink: &str) -> Result<Vec<ClaimFile>> {
    let mut files = Vec::new();
    for object in store.list(&layout::sink_claims(sink)).await? {
        let number = layout::number_of_sink_claim(&object.location);
        files.extend(number.map(|number| ClaimFile { number, is_released: object.size == 0 }));
    }
    files.sort_unstable();
    Ok(files)
}

/// Deletes the claim files of a sink that is no longer used.
pub(super) async fn forget(store: &Store, sink: &str) -> Result<()> {
    for file in files(store, sink).await? {
        store.delete(&layout::sink_claim(sink, file.number)).await?;
    }
    Ok(())
}

impl<'a> Claim<'a> {
    /// Claims the sink, waiting out the lease of a holder that may have crashed. `None` if another deliverer is active.
    pub(super) async fn take(table: &'a Table, sink: &'a str) -> Result<Option<Self>> {
        let first_seen = files(table.store(), sink).await?.pop();
        let (mut newest, waited) = (first_seen, table.clock().stopwatch());
        while newest.is_some_and(|file| !file.is_released) {
            if newest != first_seen {
                return Ok(None);
            }
            if waited.elapsed() >= LEASE {
                break;
            }
            table.clock().back_off(LOOK_EVERY).await;
            newest = files(table.store(), sink).await?.pop();
        }
        let holder = uuid::Uuid::new_v4().to_string().into();
        let mut claim = Self { table, sink, holder, number: newest.map_or(0, |file| file.number) };
        Ok(claim.advance().await?.then_some(claim))
    }

    /// Creates the next claim file. Returns whether we now hold the claim.
    async fn advance(&mut self) -> Result<bool> {
        let (store, next) = (self.table.store(), self.number + 1);
        let path = layout::sink_claim(self.sink, next);
        let is_ours = store.create(&path, self.holder.clone()).await?
            || store.get_if_present(&path).await?.as_ref() == Some(&self.holder);
        if !is_ours {
            return Ok(false);
        }
        self.number = next;
        // After a long stall, the number may have been free only because others had used and deleted it.
        let files = files(store, self.sink).await?;
        if files.last().is_some_and(|newest| newest.number > next) {
            return Ok(false);
        }
        // The previous file stays, so that a concurrent listing cannot miss both.
        for old in files.iter().filter(|file| file.number + 1 < next) {
            store.delete(&layout::sink_claim(self.sink, old.number)).await?;
        }
        Ok(true)
    }

    /// Does the work and then releases the claim. The work is suspended while the claim is being renewed, and is
    /// dropped if that fails, so a process that wakes from a stall does not carry on beside its successor.
    pub(super) async fn hold_for(mut self, work: impl Future<Output = Result<()>>) -> Result<()> {
        let outcome = self.renew_during(work).await;
        let path = layout::sink_claim(self.sink, self.number);
        if let Err(error) = self.table.store().put(&path, Bytes::new()).await {
            tracing::info!(sink = self.sink, error = error.message(), "a claim was not released; it will lapse");
        }
        outcome
    }

    async fn renew_during(&mut self, work: impl Future<Output = Result<()>>) -> Result<()> {
        let mut work = pin!(work);
        loop {
            let renewal_is_due = self.table.clock().timer(RENEW_EVERY);
            tokio::select! {
                biased;
                () = renewal_is_due => {}
                outcome = &mut work => return outcome,
            }
            if !self.advance().await? {
                return Err(Error::unavailable("this pass stalled, and another deliverer has taken the sink over"));
            }
        }
    }
}
