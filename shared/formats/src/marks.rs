//! Finds the next of a few bytes, 64 at a time. Separators lie too close together for a `memchr` call each.

use std::ops::Range;

use wide::u8x32;

/// A bit for each of 64 bytes that is one of those `wanted`.
#[inline]
pub fn find<const N: usize>(chunk: &[u8; 64], wanted: [u8x32; N]) -> u64 {
    let halves = chunk.as_chunks::<32>().0;
    let half = |bytes: [u8; 32]| {
        let bytes = u8x32::from_array(bytes);
        u64::from(wanted.iter().fold(u8x32::splat(0), |any, &wanted| any | bytes.simd_eq(wanted)).to_bitmask())
    };
    half(halves[0]) | half(halves[1]) << 32
}

/// The last bytes of some data, followed by zeros.
#[cold]
pub fn padded(rest: &[u8]) -> [u8; 64] {
    std::array::from_fn(|at| rest.get(at).copied().unwrap_or(0))
}

/// How often `byte` comes in a short range, without the cost of a call.
#[inline]
pub fn count_within(data: &[u8], range: Range<usize>, byte: u8) -> u64 {
    let count = |at: usize| {
        let chunk = data[at..].first_chunk().copied().unwrap_or_else(|| padded(&data[at..]));
        let inside = !u64::MAX.unbounded_shl((range.end - at).min(64) as u32);
        u64::from((find(&chunk, [u8x32::splat(byte)]) & inside).count_ones())
    };
    range.clone().step_by(64).map(count).sum()
}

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
            Some(chunk) => find(chunk, self.wanted),
            None => find(&padded(rest), self.wanted) & ((1 << rest.len()) - 1),
        };
    }

    /// Goes on from `from`.
    #[inline]
    pub fn jump(&mut self, from: usize) {
        self.base = from;
        self.load();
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
            self.jump(at);
        }
        self.bits &= !(1 << (at - self.base));
    }
}
