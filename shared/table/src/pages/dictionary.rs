//! A text column's distinct values, numbered in the order in which they came.

use hashbrown::HashTable;
use xxhash_rust::xxh3::xxh3_64;

/// A dictionary that comes with a batch is looked up entry by entry, if it has no more than this.
pub const FEW_ENTRIES: usize = 256;

#[derive(Default)]
pub struct Dictionary {
    /// Each entry's fingerprint and index.
    table: HashTable<(u64, u32)>,
    /// As Parquet stores it: each entry after its length.
    pub page: Vec<u8>,
    /// Where each entry's bytes lie in the page.
    places: Vec<(u32, u32)>,
}

/// A value's first 8 bytes, with zeros after its end. `from` may run on past the value.
#[inline(always)]
pub fn prefix(from: &[u8], length: usize) -> u64 {
    match from.first_chunk() {
        Some(bytes) => u64::from_be_bytes(*bytes) & !u64::MAX.unbounded_shr(8 * length.min(8) as u32),
        None => u64::from_be_bytes(std::array::from_fn(|n| if n < length { from[n] } else { 0 })),
    }
}

fn hash(fingerprint: u64) -> u64 {
    (fingerprint ^ fingerprint >> 32).wrapping_mul(0x9e37_79b9_7f4a_7c15).rotate_left(26)
}

impl Dictionary {
    pub fn len(&self) -> usize {
        self.places.len()
    }

    fn entry(&self, index: u32) -> &[u8] {
        let (start, end) = self.places[index as usize];
        &self.page[start as usize..end as usize]
    }

    /// The entries that [`Self::index`] has added.
    pub fn indexed(&self) -> impl Iterator<Item = &str> {
        self.table.iter().flat_map(|&(_, index)| str::from_utf8(self.entry(index)))
    }

    /// Adds an entry that will never be looked up.
    #[inline]
    pub fn append(&mut self, value: &[u8]) {
        self.page.extend((value.len() as u32).to_le_bytes());
        self.page.extend_from_slice(value);
        self.places.push(((self.page.len() - value.len()) as u32, self.page.len() as u32));
    }

    /// The index of the value that is the first `length` bytes of `from`.
    #[inline(always)]
    pub fn index(&mut self, from: &[u8], length: usize) -> u32 {
        // A short value is its own fingerprint, and needs no comparing.
        let is_short = length < 8;
        let fingerprint = if is_short { prefix(from, length) | length as u64 } else { xxh3_64(&from[..length]) | 8 };
        // `find` would not be inlined.
        for &(other, index) in self.table.iter_hash(hash(fingerprint)) {
            if other == fingerprint && (is_short || self.entry(index) == &from[..length]) {
                return index;
            }
        }
        self.insert(fingerprint, &from[..length])
    }

    #[cold]
    fn insert(&mut self, fingerprint: u64, value: &[u8]) -> u32 {
        let index = self.len() as u32;
        self.table.insert_unique(hash(fingerprint), (fingerprint, index), |(other, _)| hash(*other));
        self.append(value);
        index
    }
}
