//! Text: as indices into a dictionary while it has few values, and otherwise as lengths followed by bytes.

use arrow::array::{Array, StringArray};
use hashbrown::{HashSet, HashTable};
use parquet::basic::Encoding;
use parquet::data_type::ByteArray;
use parquet::file::statistics::{Statistics, ValueStatistics};
use xxhash_rust::xxh3::xxh3_64;

use super::packing;

const DICTIONARY_ENTRIES: usize = 8 << 10;
const DICTIONARY_BYTES: usize = 1 << 20;
/// A column gets no dictionary if over a quarter of this many first values are new.
const SAMPLE: usize = 2048;
/// Snappy is slow on short values that differ, such as ids, and saves little on them.
const COMPRESSIBLE_LENGTH: usize = 20;
const BOUND_BYTES: usize = 64;

#[derive(Default)]
pub struct Text {
    dictionary: Dictionary,
    is_plain: bool,
    /// The open page, while there is a dictionary.
    indices: Vec<u32>,
    /// The open page, once there is none.
    lengths: Vec<i64>,
    bytes: Vec<u8>,
    /// How many values there have been, and their length together.
    seen: (usize, usize),
    range: Option<(String, String)>,
}

#[derive(Default)]
struct Dictionary {
    /// Each entry's fingerprint and index.
    table: HashTable<(u64, u32)>,
    entries: Vec<String>,
    bytes: usize,
}

/// A value's first 16 bytes, with zeros after its end. `from` may run on past the value.
#[inline(always)]
fn prefix(from: &[u8], length: usize) -> u128 {
    match from.first_chunk() {
        Some(bytes) => u128::from_be_bytes(*bytes) & !u128::MAX.unbounded_shr(8 * length.min(16) as u32),
        None => u128::from_be_bytes(std::array::from_fn(|n| if n < length { from[n] } else { 0 })),
    }
}

/// Each value's bytes to the end of the array's, and its length.
#[inline(always)]
fn padded(array: &StringArray) -> impl Iterator<Item = (&[u8], usize)> {
    let data = array.value_data();
    array.value_offsets().array_windows().map(move |&[start, end]| (&data[start as usize..], (end - start) as usize))
}

impl Dictionary {
    #[inline(always)]
    fn index(&mut self, array: &StringArray, row: usize, from: &[u8], length: usize) -> u32 {
        // A short value is its own fingerprint, and needs no comparing.
        let is_short = length < 8;
        let fingerprint =
            if is_short { (prefix(from, length) >> 64) as u64 | length as u64 } else { xxh3_64(&from[..length]) | 8 };
        let hash =
            |fingerprint: u64| (fingerprint ^ fingerprint >> 32).wrapping_mul(0x9e37_79b9_7f4a_7c15).rotate_left(26);
        let is_it = |&(other, index): &(u64, u32)| {
            other == fingerprint && (is_short || self.entries[index as usize].as_bytes() == &from[..length])
        };
        if let Some(&(_, index)) = self.table.find(hash(fingerprint), is_it) {
            return index;
        }
        let index = self.entries.len() as u32;
        self.table.insert_unique(hash(fingerprint), (fingerprint, index), |(other, _)| hash(*other));
        self.entries.push(array.value(row).to_owned());
        self.bytes += length;
        index
    }
}

impl Text {
    /// Whether the dictionary should be left before `next` is pushed.
    pub fn outgrows_dictionary(&self, next: &StringArray) -> bool {
        let mostly_differ = || {
            let sample: Vec<&str> = next.iter().flatten().take(SAMPLE).collect();
            sample.iter().collect::<HashSet<_>>().len() > sample.len() / 4 + 8
        };
        let is_full = self.dictionary.entries.len() > DICTIONARY_ENTRIES || self.dictionary.bytes > DICTIONARY_BYTES;
        !self.is_plain && (is_full || (self.seen.0 == 0 && mostly_differ()))
    }

    /// The open page must be empty.
    pub fn leave_dictionary(&mut self) {
        self.is_plain = true;
    }

    pub fn is_worth_compressing(&self) -> bool {
        self.seen.1 >= COMPRESSIBLE_LENGTH * self.seen.0
    }

    /// Takes values that are not NULL, and returns the size of the open page.
    pub fn push(&mut self, array: &StringArray) -> usize {
        let ends = array.value_offsets();
        let bytes = &array.value_data()[ends[0] as usize..ends[array.len()] as usize];
        self.seen = (self.seen.0 + array.len(), self.seen.1 + bytes.len());
        let lengths = ends.array_windows().map(|[start, end]| end - start);
        match padded(array).next() {
            None => {}
            Some(_) if self.is_plain => {
                self.lengths.extend(lengths.map(i64::from));
                self.bytes.extend_from_slice(bytes);
                self.widen_to(array);
            }
            // One value throughout, as in the lineage columns.
            Some((first, length))
                if bytes[length..] == bytes[..bytes.len() - length]
                    && lengths.clone().fold(true, |same, other| same & (other as usize == length)) =>
            {
                let index = self.dictionary.index(array, 0, first, length);
                self.indices.resize(self.indices.len() + array.len(), index);
            }
            Some(_) => self.indices.extend(
                padded(array).enumerate().map(|(row, (from, length))| self.dictionary.index(array, row, from, length)),
            ),
        }
        self.bytes.len()
    }

    fn widen_to(&mut self, array: &StringArray) {
        // Only where two prefixes are equal must the values themselves be compared.
        let (mut least, mut greatest) = ((u128::MAX, 0), (0, 0));
        let exceeds = |row: usize, other: usize| {
            array.value_length(row) != array.value_length(other) || array.value_length(row) > 16
        };
        for (row, (from, length)) in padded(array).enumerate() {
            let start = prefix(from, length);
            if start < least.0 || (start == least.0 && exceeds(row, least.1) && array.value(row) < array.value(least.1))
            {
                least = (start, row);
            }
            if start > greatest.0
                || (start == greatest.0 && exceeds(row, greatest.1) && array.value(row) > array.value(greatest.1))
            {
                greatest = (start, row);
            }
        }
        let (least, greatest) = (array.value(least.1), array.value(greatest.1));
        let (min, max) = self.range.get_or_insert_with(|| (least.to_owned(), greatest.to_owned()));
        if least < min.as_str() {
            least.clone_into(min);
        }
        if greatest > max.as_str() {
            greatest.clone_into(max);
        }
    }

    pub fn encode(&mut self, out: &mut Vec<u8>) -> Encoding {
        if self.indices.is_empty() {
            packing::deltas(&self.lengths, true, out);
            self.lengths.clear();
            out.append(&mut self.bytes);
            return Encoding::DELTA_LENGTH_BYTE_ARRAY;
        }
        packing::indices(&self.indices, self.dictionary.entries.len(), out);
        self.indices.clear();
        Encoding::RLE_DICTIONARY
    }

    /// Writes the dictionary's page, if any page uses it, and returns its count of entries.
    pub fn dictionary(&self, out: &mut Vec<u8>) -> Option<u32> {
        for entry in &self.dictionary.entries {
            out.extend((entry.len() as u32).to_le_bytes());
            out.extend(entry.as_bytes());
        }
        Some(self.dictionary.entries.len() as u32).filter(|&entries| entries > 0)
    }

    /// Long bounds are cut short, outwards.
    pub fn statistics(&self, nulls: u64) -> Statistics {
        let all = || {
            self.dictionary
                .entries
                .iter()
                .chain(self.range.iter().flat_map(|(min, max)| [min, max]))
                .map(String::as_str)
        };
        let (min, max) = (all().min(), all().max());
        let lower = min.map(|min| &min[..min.floor_char_boundary(BOUND_BYTES)]);
        let upper = max.map(|max| {
            let raised =
                |(at, last): (usize, char)| Some(format!("{}{}", &max[..at], char::from_u32(u32::from(last) + 1)?));
            let start = (max.len() > BOUND_BYTES).then(|| &max[..max.floor_char_boundary(BOUND_BYTES)]);
            start.and_then(|start| start.char_indices().rev().find_map(raised)).unwrap_or_else(|| max.to_owned())
        });
        let statistics = ValueStatistics::new(
            lower.map(ByteArray::from),
            upper.as_deref().map(ByteArray::from),
            None,
            Some(nulls),
            false,
        );
        statistics.with_min_is_exact(lower == min).with_max_is_exact(upper.as_deref() == max).into()
    }
}
