//! A Bloom filter of key hashes. It sets three bits in one word, so a look-up costs one memory access.

use landfall_table::{KeyIndex, RoaringBitmap};
use rayon::prelude::*;

/// Each share of the filter is filled by one thread, which must look at every hash to find its own.
const MOST_SHARES: usize = 4;
const CHUNK: usize = 1024;

pub struct Filter(Vec<u64>);

/// The hash's word in a filter of `words`, and its bits there.
#[inline]
fn place(hash: u32, words: usize) -> (usize, u64) {
    let mixed = u64::from(hash).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    let bits = 1 << (mixed >> 58) | 1 << (mixed >> 52 & 63) | 1 << (mixed >> 46 & 63);
    (((u64::from(hash) * words as u64) >> 32) as usize, bits)
}

impl Filter {
    /// Past the largest size it only finds more false candidates.
    pub fn new(bits: u64) -> Self {
        Self(vec![0; (bits / 64).clamp(1 << 14, 1 << 24) as usize])
    }

    #[inline]
    pub fn insert(&mut self, hash: u32) {
        let (word, bits) = place(hash, self.0.len());
        self.0[word] |= bits;
    }

    /// Inserts the rows of each index that are not dead, and returns the hashes that may have been there already.
    ///
    /// No loop branches on a hash, so the processor waits for many words at once.
    pub fn insert_rows(&mut self, indexes: &[(KeyIndex, RoaringBitmap)]) -> Vec<u32> {
        let words = self.0.len();
        let size = words.div_ceil(rayon::current_num_threads().min(MOST_SHARES));
        let fill = |(number, share): (usize, &mut [u64])| {
            let (first, mut repeats, mut chosen) = (number * size, Vec::new(), [0; CHUNK]);
            for (index, dead) in indexes {
                let mut hashes: Vec<u32> = index.hashes().collect();
                if !dead.is_empty() {
                    let mut rows = 0..;
                    hashes.retain(|_| rows.next().is_some_and(|row| !dead.contains(row)));
                }
                for hashes in hashes.chunks(CHUNK) {
                    let (mut own, mut repeated) = (0, 0);
                    for &hash in hashes {
                        chosen[own] = hash;
                        own += usize::from(place(hash, words).0.wrapping_sub(first) < share.len());
                    }
                    let mut were_there = [false; CHUNK];
                    for (&hash, was_there) in chosen[..own].iter().zip(&mut were_there) {
                        let (word, bits) = place(hash, words);
                        *was_there = share[word - first] & bits == bits;
                        share[word - first] |= bits;
                    }
                    for at in 0..own {
                        chosen[repeated] = chosen[at];
                        repeated += usize::from(were_there[at]);
                    }
                    repeats.extend_from_slice(&chosen[..repeated]);
                }
            }
            repeats
        };
        self.0.par_chunks_mut(size).enumerate().flat_map_iter(fill).collect()
    }

    /// The rows whose hashes may be here.
    pub fn rows(&self, index: &KeyIndex) -> RoaringBitmap {
        index.rows_where(|hash| {
            let (word, bits) = place(hash, self.0.len());
            self.0[word] & bits == bits
        })
    }
}
