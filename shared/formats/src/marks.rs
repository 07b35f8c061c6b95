//! Finds the next of a few bytes, 64 at a time. Separators lie too close together for a `memchr` call each.

use wide::u8x32;

pub struct Marks<'a, const N: usize> {
    data: &'a [u8],
    wanted: [u8x32; N],
    base: usize,
    /// One bit for each mark, from `base` on, that has not been returned.
    bits: u64,
}

impl<'a, const N: usize> Marks<'a, N> {
    pub fn new(data: &'a [u8], wanted: [u8; N], from: usize) -> Self {
        let mut marks = Self { data, wanted: wanted.map(u8x32::splat), base: from, bits: 0 };
        marks.load();
        marks
    }

    #[inline]
    fn load(&mut self) {
        let rest = self.data.get(self.base..).unwrap_or_default();
        self.bits = match rest.first_chunk() {
            Some(chunk) => self.find(chunk),
            None => self.find_in_tail(rest),
        };
    }

    #[inline]
    fn find(&self, chunk: &[u8; 64]) -> u64 {
        let halves = chunk.as_chunks::<32>().0;
        let half = |bytes: [u8; 32]| {
            let bytes = u8x32::from_array(bytes);
            u64::from(self.wanted.iter().fold(u8x32::splat(0), |any, &wanted| any | bytes.simd_eq(wanted)).to_bitmask())
        };
        half(halves[0]) | half(halves[1]) << 32
    }

    #[cold]
    fn find_in_tail(&self, rest: &[u8]) -> u64 {
        let mut padded = [0; 64];
        padded[..rest.len()].copy_from_slice(rest);
        self.find(&padded) & ((1 << rest.len()) - 1)
    }

    /// The position of the next mark, or the data's length once there are no more.
    #[inline]
    pub fn advance(&mut self) -> usize {
        while self.bits == 0 {
            if self.base + 64 >= self.data.len() {
                return self.data.len();
            }
            self.base += 64;
            self.load();
        }
        let at = self.base + self.bits.trailing_zeros() as usize;
        self.bits &= self.bits - 1;
        at
    }

    /// Passes over the byte at `at`, which directly follows the mark just returned.
    #[inline]
    pub fn skip(&mut self, at: usize) {
        if at == self.base + 64 {
            self.base = at;
            self.load();
        }
        self.bits &= !(1 << (at - self.base));
    }
}
