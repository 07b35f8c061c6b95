//! Follows JSON's nesting without parsing it, 64 bytes at a time.

use wide::u8x32;

use crate::marks::{find, padded};

/// Each bracket outside strings, with the depth after it.
pub fn brackets(data: &[u8]) -> impl Iterator<Item = (usize, isize)> {
    let (mut scan, mut end, mut bits, mut depth) = (Scan::default(), 0, 0_u64, 0);
    std::iter::from_fn(move || {
        while bits == 0 {
            let rest = data.get(end..).filter(|rest| !rest.is_empty())?;
            bits = match rest.first_chunk() {
                Some(chunk) => scan.brackets(chunk),
                None => scan.brackets(&padded(rest)),
            };
            end += 64;
        }
        let at = end - 64 + bits.trailing_zeros() as usize;
        bits &= bits - 1;
        depth += if matches!(data[at], b'{' | b'[') { 1 } else { -1 };
        Some((at, depth))
    })
}

/// What one chunk leaves to the next.
#[derive(Default)]
struct Scan {
    /// All ones inside a string.
    in_string: u64,
    is_escaped: bool,
}

impl Scan {
    #[inline(always)]
    fn brackets(&mut self, chunk: &[u8; 64]) -> u64 {
        let mut escaped = u64::from(std::mem::take(&mut self.is_escaped));
        let mut backslashes = find(chunk, [u8x32::splat(b'\\')]) & !escaped;
        while backslashes != 0 {
            let first = 1 << backslashes.trailing_zeros();
            (escaped, self.is_escaped) = (escaped | first << 1, first == 1 << 63);
            backslashes &= !(first | escaped);
        }
        // Each bit becomes the parity of the quotes up to it.
        let quotes = find(chunk, [u8x32::splat(b'"')]) & !escaped;
        let inside = [1, 2, 4, 8, 16, 32].iter().fold(quotes, |bits, shift| bits ^ bits << shift) ^ self.in_string;
        self.in_string = (inside as i64 >> 63) as u64;
        find(chunk, b"{}[]".map(u8x32::splat)) & !inside & !escaped
    }
}
