//! The memory that queries share.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use bytesize::ByteSize;
use datafusion::error::{DataFusionError, Result};
use datafusion::execution::memory_pool::{GreedyMemoryPool, MemoryConsumer, MemoryPool, MemoryReservation};

/// A pool with one half for operators that can spill, and one for those that cannot. In a single pool the former would
/// take all the memory, and a sort that had spilled without trouble would then fail in its final merge.
#[derive(Debug)]
pub(crate) struct SplitPool {
    spilling: SpillingHalf,
    fixed: GreedyMemoryPool,
    /// The pool that this is a part of.
    whole: Option<Arc<dyn MemoryPool>>,
}

impl SplitPool {
    pub(crate) fn new(bytes: usize) -> Self {
        Self::build(bytes, Arc::new(AtomicUsize::new(usize::MAX)), None)
    }

    /// While `ceiling` is below `bytes`, operators spill as if the pool were only that large.
    pub(crate) fn within(whole: Arc<dyn MemoryPool>, bytes: usize, ceiling: Arc<AtomicUsize>) -> Self {
        Self::build(bytes, ceiling, Some(whole))
    }

    fn build(bytes: usize, ceiling: Arc<AtomicUsize>, whole: Option<Arc<dyn MemoryPool>>) -> Self {
        let spilling =
            SpillingHalf { pool_bytes: bytes, ceiling, consumers: AtomicUsize::new(0), reserved: AtomicUsize::new(0) };
        Self { spilling, fixed: GreedyMemoryPool::new(bytes / 2), whole }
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

/// The half for operators that can spill. Each may always have an equal share, and more as long as it leaves as much
/// free as it holds.
///
/// DataFusion's `FairSpillPool` gives only the equal share. A query on a few views has hundreds of operators, most of
/// them idle, so that share can be less than one batch, and the query spills or fails with the pool nearly empty.
#[derive(Debug)]
struct SpillingHalf {
    pool_bytes: usize,
    ceiling: Arc<AtomicUsize>,
    consumers: AtomicUsize,
    reserved: AtomicUsize,
}

impl SpillingHalf {
    fn bytes(&self) -> usize {
        self.pool_bytes.min(self.ceiling.load(Relaxed)) / 2
    }
}

impl std::fmt::Display for SpillingHalf {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} for operators that can spill", ByteSize(self.bytes() as u64))
    }
}

impl MemoryPool for SpillingHalf {
    fn name(&self) -> &str {
        "spilling"
    }

    fn register(&self, _: &MemoryConsumer) {
        self.consumers.fetch_add(1, Relaxed);
    }

    fn unregister(&self, _: &MemoryConsumer) {
        self.consumers.fetch_sub(1, Relaxed);
    }

    fn grow(&self, _: &MemoryReservation, bytes: usize) {
        self.reserved.fetch_add(bytes, Relaxed);
    }

    fn shrink(&self, _: &MemoryReservation, bytes: usize) {
        self.reserved.fetch_sub(bytes, Relaxed);
    }

    fn try_grow(&self, reservation: &MemoryReservation, bytes: usize) -> Result<()> {
        let wanted = reservation.size().saturating_add(bytes);
        // The ceiling is there to make operators spill. One that holds nothing cannot, and would fail its query instead.
        let limit = if reservation.size() == 0 { self.pool_bytes / 2 } else { self.bytes() };
        let equal_part = limit / self.consumers.load(Relaxed).max(1);
        let left_free = limit.saturating_sub(self.reserved().saturating_add(bytes));
        if wanted > equal_part.max(left_free) {
            let (name, wanted) = (reservation.consumer().name(), ByteSize(wanted as u64));
            return Err(DataFusionError::ResourcesExhausted(format!("{name} needs {wanted} of the {self}")));
        }
        self.grow(reservation, bytes);
        Ok(())
    }

    fn reserved(&self) -> usize {
        self.reserved.load(Relaxed)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn idle_operators_do_not_starve_a_busy_one_and_keep_their_own_part() {
        let pool: Arc<dyn MemoryPool> = Arc::new(SplitPool::new(2000));
        let operators = Vec::from_iter((0..100).map(|_| MemoryConsumer::new("").with_can_spill(true).register(&pool)));
        assert!(operators[0].try_grow(500).is_ok() && operators[0].try_grow(1).is_err());
        assert!(operators[1].try_grow(250).is_ok() && operators[1].try_grow(1).is_err());
        assert!(operators[2..].iter().all(|operator| operator.try_grow(10).is_ok()));
    }

    #[test]
    fn a_ceiling_makes_an_operator_spill_and_never_refuses_its_first_batch() {
        let whole = Arc::new(SplitPool::new(2000));
        let pool: Arc<dyn MemoryPool> = Arc::new(SplitPool::within(whole, 2000, Arc::new(AtomicUsize::new(200))));
        let sort = MemoryConsumer::new("").with_can_spill(true).register(&pool);
        assert!(sort.try_grow(300).is_ok() && sort.try_grow(1).is_err());
    }
}
