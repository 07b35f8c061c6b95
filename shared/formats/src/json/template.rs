//! The text between one record's values: its keys, punctuation and spaces. The next record mostly has the same,
//! and then each stretch of it is one comparison.

use wide::u8x32;

use crate::segment::count;

/// After records that differ, the template rests for up to this many.
const LONGEST_REST: u32 = 64;

/// What comes before a value, or after the last.
pub struct Stretch<'a> {
    text: &'a [u8],
    /// Its first bytes, and a bit for each of them.
    head: (u8x32, u32),
}

impl<'a> Stretch<'a> {
    fn new(text: &'a [u8]) -> Self {
        let head = u8x32::from_array(std::array::from_fn(|at| text.get(at).copied().unwrap_or(0)));
        Self { text, head: (head, !u32::MAX.unbounded_shl(text.len() as u32)) }
    }

    /// Where it ends, if it is what starts at `at`.
    #[inline(always)]
    pub fn skip(&self, data: &[u8], at: usize) -> Option<usize> {
        let (rest, (head, bits)) = (&data[at..], self.head);
        let is_there = match rest.first_chunk().filter(|_| self.text.len() <= 32) {
            Some(&chunk) => u8x32::from_array(chunk).simd_eq(head).to_bitmask() & bits == bits,
            None => rest.starts_with(self.text),
        };
        is_there.then_some(at + self.text.len())
    }
}

/// Where a record had a value.
#[derive(Clone, Copy)]
pub struct Slot {
    pub node: usize,
    pub depth: usize,
    pub start: usize,
    pub end: usize,
}

#[derive(Default)]
pub struct Template<'a> {
    pub members: Vec<(Stretch<'a>, Slot)>,
    /// `None` while there is no template.
    pub close: Option<Stretch<'a>>,
    pub newlines: u64,
    /// How many records go by before the next is taken as the template, and how many did last time.
    rest: (u32, u32),
}

impl<'a> Template<'a> {
    /// Offers the record that is `data[start..end]`.
    pub fn offer(&mut self, data: &'a [u8], mut start: usize, end: usize, slots: &[Slot]) {
        if self.rest.0 > 0 {
            self.rest.0 -= 1;
            return;
        }
        let mut before = |slot: &Slot| Stretch::new(&data[std::mem::replace(&mut start, slot.end)..slot.start]);
        self.members = slots.iter().map(|slot| (before(slot), *slot)).collect();
        let close = self.close.insert(Stretch::new(&data[start..end]));
        let stretches = self.members.iter().map(|(stretch, _)| stretch).chain([&*close]);
        self.newlines = stretches.map(|stretch| count(stretch.text, b'\n')).sum();
    }

    /// Notes whether a record matched.
    #[inline]
    pub fn tried(&mut self, matched: bool) {
        if matched {
            self.rest.1 = self.rest.1.saturating_sub(1);
        } else {
            (self.close, self.rest) = (None, (self.rest.1 / 4, (self.rest.1 + 4).min(4 * LONGEST_REST)));
        }
    }
}
