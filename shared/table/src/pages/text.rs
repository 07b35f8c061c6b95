//! Text: as indices into a dictionary while it has few values, and otherwise as lengths followed by bytes.

use arrow::array::{Array, AsArray, BooleanArray, Int32DictionaryArray, StringArray};
use arrow::error::ArrowError;
use hashbrown::HashSet;
use parquet::basic::Encoding;
use parquet::data_type::ByteArray;
use parquet::file::statistics::{Statistics, ValueStatistics};

use super::dictionary::{Dictionary, FEW_ENTRIES, prefix};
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
    /// The index for each key, if the dictionary was taken over from the batches.
    renumbered: Vec<u32>,
    /// The open page, while there is a dictionary.
    indices: Vec<u32>,
    /// The open page, once there is none.
    lengths: Vec<i64>,
    bytes: Vec<u8>,
    /// How many values there have been, and their length together.
    seen: (usize, usize),
    range: Option<(String, String)>,
}

/// Each value's bytes to the end of the array's, and its length.
#[inline(always)]
fn padded(array: &StringArray) -> impl Iterator<Item = (&[u8], usize)> {
    let data = array.value_data();
    array.value_offsets().array_windows().map(move |&[start, end]| (&data[start as usize..], (end - start) as usize))
}

impl Text {
    /// Whether the dictionary should be left before `next` is pushed.
    pub fn outgrows_dictionary(&self, next: &StringArray) -> bool {
        let mostly_differ = || {
            let sample: Vec<&str> = next.iter().flatten().take(SAMPLE).collect();
            sample.iter().collect::<HashSet<_>>().len() > sample.len() / 4 + 8
        };
        !self.is_plain && (self.is_full() || (self.seen.0 == 0 && mostly_differ()))
    }

    fn is_full(&self) -> bool {
        self.dictionary.len() > DICTIONARY_ENTRIES || self.dictionary.page.len() > DICTIONARY_BYTES
    }

    /// Makes the dictionary of those entries that the arrays use. They share one, and are all the column's rows.
    pub fn take_over(&mut self, arrays: &[Int32DictionaryArray]) -> Result<(), ArrowError> {
        let mut is_used = vec![false; arrays[0].values().len()];
        for keys in arrays.iter().map(Int32DictionaryArray::keys) {
            match keys.null_count() {
                0 => keys.values().iter().for_each(|&key| is_used[key as usize] = true),
                _ => keys.iter().flatten().for_each(|key| is_used[key as usize] = true),
            }
        }
        let next = |count: &mut u32, &is_used: &bool| Some(std::mem::replace(count, *count + u32::from(is_used)));
        self.renumbered = is_used.iter().scan(0, next).collect();
        let used = arrow::compute::filter(arrays[0].values(), &BooleanArray::from(is_used))?;
        padded(used.as_string()).for_each(|(from, length)| self.dictionary.append(&from[..length]));
        self.seen = (used.len(), self.dictionary.page.len() - 4 * used.len());
        self.widen_to(used.as_string());
        Ok(())
    }

    /// Whether [`Self::push_keys`] can take the array. If not, it must be spelt out.
    pub fn takes_keys(&self, array: &Int32DictionaryArray) -> bool {
        !self.renumbered.is_empty() || (array.values().len() <= FEW_ENTRIES && !self.is_plain && !self.is_full())
    }

    /// As [`Self::push`].
    pub fn push_keys(&mut self, array: &Int32DictionaryArray) -> usize {
        let (keys, values) = (array.keys().values(), array.values().as_string::<i32>());
        let mut looked_up = [0; FEW_ENTRIES];
        if self.renumbered.is_empty() {
            let mut is_used = [false; FEW_ENTRIES];
            match values.len() {
                1 => is_used[0] = !keys.is_empty(),
                _ => keys.iter().for_each(|&key| is_used[key as usize] = true),
            }
            for (key, (from, length)) in padded(values).enumerate().filter(|(key, _)| is_used[*key]) {
                looked_up[key] = self.dictionary.index(from, length);
                self.seen = (self.seen.0 + 1, self.seen.1 + length);
            }
        }
        match if self.renumbered.is_empty() { &looked_up[..values.len()] } else { &self.renumbered } {
            &[only] => self.indices.resize(self.indices.len() + keys.len(), only),
            indices => self.indices.extend(keys.iter().map(|&key| indices[key as usize])),
        }
        0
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
        if !self.is_plain {
            self.indices.extend(padded(array).map(|(from, length)| self.dictionary.index(from, length)));
        } else {
            self.lengths.extend(ends.array_windows().map(|[start, end]| i64::from(end - start)));
            self.bytes.extend_from_slice(bytes);
            self.widen_to(array);
        }
        self.bytes.len()
    }

    fn widen_to(&mut self, array: &StringArray) {
        // The first eight bytes rule out nearly every value, with no branch on any of them.
        let starts: Vec<u64> = padded(array).map(|(from, length)| prefix(from, length)).collect();
        let (low, high) = starts.iter().fold((u64::MAX, 0), |(low, high), &start| (low.min(start), high.max(start)));
        let those = |wanted| {
            starts.iter().enumerate().filter(move |(_, start)| **start == wanted).map(|(row, _)| array.value(row))
        };
        let (Some(least), Some(greatest)) = (those(low).min(), those(high).max()) else { return };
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
        packing::indices(&self.indices, self.dictionary.len(), out);
        self.indices.clear();
        Encoding::RLE_DICTIONARY
    }

    /// Writes the dictionary's page, if any page uses it, and returns its count of entries.
    pub fn dictionary(&self, out: &mut Vec<u8>) -> Option<u32> {
        out.extend_from_slice(&self.dictionary.page);
        Some(self.dictionary.len() as u32).filter(|&entries| entries > 0)
    }

    /// Long bounds are cut short, outwards.
    pub fn statistics(&self, nulls: u64) -> Statistics {
        let all = || self.dictionary.indexed().chain(self.range.iter().flat_map(|(min, max)| [&min[..], max]));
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
