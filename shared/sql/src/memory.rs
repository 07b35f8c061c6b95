//! Shares a limit on memory between a plan's operators.
//!
//! In one pool, sorts fill it before they spill, and the merge that reads them back then finds no room. So
//! operators that can spill share one half, and the others have the second.

use std::fmt;

use datafusion::common::Result;
use datafusion::execution::memory_pool::{
    FairSpillPool, GreedyMemoryPool, MemoryConsumer, MemoryPool, MemoryReservation,
};

#[derive(Debug)]
pub(crate) struct Halves {
    half: usize,
    /// Batches are small, so a merge, which holds a few for each of a bounded number of runs, is never refused.
    small_batches: bool,
    spilling: FairSpillPool,
    others: GreedyMemoryPool,
}

impl Halves {
    pub fn new(bytes: usize, small_batches: bool) -> Self {
        let half = bytes / 2;
        Self { half, small_batches, spilling: FairSpillPool::new(half), others: GreedyMemoryPool::new(half) }
    }

    fn of(&self, consumer: &MemoryConsumer) -> &dyn MemoryPool {
        if consumer.can_spill() { &self.spilling } else { &self.others }
    }
}

impl fmt::Display for Halves {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} and {}", self.spilling, self.others)
    }
}

impl MemoryPool for Halves {
    fn name(&self) -> &str {
        "halves"
    }

    fn register(&self, consumer: &MemoryConsumer) {
        self.of(consumer).register(consumer);
    }

    fn unregister(&self, consumer: &MemoryConsumer) {
        self.of(consumer).unregister(consumer);
    }

    fn grow(&self, reservation: &MemoryReservation, bytes: usize) {
        self.of(reservation.consumer()).grow(reservation, bytes);
    }

    fn shrink(&self, reservation: &MemoryReservation, bytes: usize) {
        self.of(reservation.consumer()).shrink(reservation, bytes);
    }

    fn try_grow(&self, reservation: &MemoryReservation, bytes: usize) -> Result<()> {
        // An operator that holds nothing has nothing to spill, and its one batch is in memory already.
        let first = reservation.consumer().can_spill() && reservation.size() == 0 && bytes <= self.half;
        if first || (self.small_batches && reservation.consumer().name().contains("Merge")) {
            self.grow(reservation, bytes);
            return Ok(());
        }
        self.of(reservation.consumer()).try_grow(reservation, bytes)
    }

    fn reserved(&self) -> usize {
        self.spilling.reserved() + self.others.reserved()
    }
}
