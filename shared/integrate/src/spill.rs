//! Bytes sorted into partitions. They stay in memory up to a budget, and go to a temporary file beyond it.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};

use landfall_domain::{Context, Result};

pub const BUDGET: usize = 48 << 20;

#[derive(Default)]
struct Partition {
    held: Vec<Vec<u8>>,
    /// The offset and length of each piece in the file.
    spilt: Vec<(u64, usize)>,
}

pub struct Spill {
    budget: usize,
    partitions: Vec<Mutex<Partition>>,
    held_bytes: AtomicUsize,
    file: OnceLock<Result<File>>,
    file_bytes: AtomicU64,
}

impl Spill {
    pub fn new(partitions: usize, budget: usize) -> Self {
        let partitions = (0..partitions).map(|_| Mutex::default()).collect();
        Self {
            budget,
            partitions,
            held_bytes: AtomicUsize::new(0),
            file: OnceLock::new(),
            file_bytes: AtomicU64::new(0),
        }
    }

    pub fn len(&self) -> usize {
        self.partitions.len()
    }

    fn partition(&self, at: usize) -> MutexGuard<'_, Partition> {
        self.partitions[at].lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn file(&self) -> Result<&File> {
        self.file
            .get_or_init(|| tempfile::tempfile().context("cannot make a temporary file"))
            .as_ref()
            .map_err(Clone::clone)
    }

    /// Adds a piece, which comes back whole, to each of some partitions.
    pub fn add(&self, pieces: impl IntoIterator<Item = (usize, Vec<u8>)>) -> Result<()> {
        for (at, piece) in pieces.into_iter().filter(|(_, piece)| !piece.is_empty()) {
            let is_over = self.held_bytes.fetch_add(piece.capacity(), Relaxed) > self.budget;
            let mut partition = self.partition(at);
            partition.held.push(piece);
            if is_over {
                let held = std::mem::take(&mut partition.held);
                self.held_bytes.fetch_sub(held.iter().map(Vec::capacity).sum(), Relaxed);
                let joined = held.concat();
                let offset = self.file_bytes.fetch_add(joined.len() as u64, Relaxed);
                self.file()?.write_all_at(&joined, offset).context("cannot write a temporary file")?;
                partition.spilt.push((offset, joined.len()));
            }
        }
        Ok(())
    }

    /// Empties a partition, a few pieces at a time and in no certain order.
    pub fn drain(&self, at: usize) -> impl Iterator<Item = Result<Vec<u8>>> {
        let Partition { held, spilt } = std::mem::take(&mut *self.partition(at));
        let read = |(offset, length)| {
            let mut piece = vec![0; length];
            self.file()?.read_exact_at(&mut piece, offset).context("cannot read a temporary file").map(|()| piece)
        };
        held.into_iter().map(Ok).chain(spilt.into_iter().map(read))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_passes_the_budget_still_comes_back() {
        let spill = Spill::new(3, 100);
        spill.add((0..60).map(|n| (n % 3, vec![n as u8; 10]))).unwrap();
        assert!(spill.file_bytes.load(Relaxed) > 0);
        let mut bytes = spill.drain(1).collect::<Result<Vec<_>>>().unwrap().concat();
        bytes.sort();
        assert_eq!(bytes, (0..60).filter(|n| n % 3 == 1).flat_map(|n| [n; 10]).collect::<Vec<u8>>());
    }
}
