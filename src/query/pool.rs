//! The memory that queries share.

use std::sync::Arc;

use datafusion::error::Result;
use datafusion::execution::memory_pool::{
    FairSpillPool, GreedyMemoryPool, MemoryConsumer, MemoryPool, MemoryReservation,
};

/// Half for operators that can spill, and half for those that cannot. In one pool the first would
/// take it all, and a sort that had spilled without trouble would then fail in its final merge.
#[derive(Debug)]
pub(super) struct SplitPool {
    spilling: FairSpillPool,
    fixed: GreedyMemoryPool,
    /// The pool that this is a part of.
    whole: Option<Arc<dyn MemoryPool>>,
}

impl SplitPool {
    pub(super) fn new(bytes: usize, whole: Option<Arc<dyn MemoryPool>>) -> Self {
        Self { spilling: FairSpillPool::new(bytes / 2), fixed: GreedyMemoryPool::new(bytes / 2), whole }
    }

    fn half(&self, consumer: &MemoryConsumer) -> &dyn MemoryPool {
        if consumer.can_spill() { &self.spilling } else { &self.fixed }
    }

    fn pools(&self, consumer: &MemoryConsumer) -> impl Iterator<Item = &dyn MemoryPool> {
        [self.half(consumer)].into_iter().chain(self.whole.as_deref())
    }
}

impl std::fmt::Display for SplitPool {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} and {}", self.spilling, self.fixed)
    }
}

impl MemoryPool for SplitPool {
    fn name(&self) -> &str {
        "split"
    }

    fn register(&self, consumer: &MemoryConsumer) {
        self.pools(consumer).for_each(|pool| pool.register(consumer));
    }

    fn unregister(&self, consumer: &MemoryConsumer) {
        self.pools(consumer).for_each(|pool| pool.unregister(consumer));
    }

    fn grow(&self, reservation: &MemoryReservation, bytes: usize) {
        self.pools(reservation.consumer()).for_each(|pool| pool.grow(reservation, bytes));
    }

    fn shrink(&self, reservation: &MemoryReservation, bytes: usize) {
        self.pools(reservation.consumer()).for_each(|pool| pool.shrink(reservation, bytes));
    }

    fn try_grow(&self, reservation: &MemoryReservation, bytes: usize) -> Result<()> {
        let half = self.half(reservation.consumer());
        half.try_grow(reservation, bytes)?;
        let Some(whole) = &self.whole else { return Ok(()) };
        whole.try_grow(reservation, bytes).inspect_err(|_| half.shrink(reservation, bytes))
    }

    fn reserved(&self) -> usize {
        self.spilling.reserved() + self.fixed.reserved()
    }
}
