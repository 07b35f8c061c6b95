//! The key index that a part carries between its data and its footer: a hash of each row's key, and which rows
//! are deletes. Hashes are part of the lake's format, and a value keeps its hash when its column widens.

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch};
use arrow::datatypes::{DataType, Date32Type, Decimal128Type, Float64Type, Int64Type, TimestampMicrosecondType};
use arrow::temporal_conversions::MICROSECONDS_IN_DAY;
use bytes::Bytes;
use landfall_domain::{Context, Error, Result};
use roaring::RoaringBitmap;
use xxhash_rust::xxh3::xxh3_64;

const NULL: u64 = 0x6e75_6c6c_6b65_7921;

#[derive(Debug, Clone, Default, PartialEq)]
pub struct KeyIndex {
    /// Four little-endian bytes a row.
    hashes: Bytes,
    pub deletes: RoaringBitmap,
}

impl KeyIndex {
    pub fn hashes(&self) -> impl ExactSizeIterator<Item = u32> + '_ {
        self.hashes.as_chunks().0.iter().map(|bytes| u32::from_le_bytes(*bytes))
    }

    pub fn hash(&self, row: u32) -> u32 {
        u32::from_le_bytes(self.hashes.as_chunks().0[row as usize])
    }

    /// The rows whose hashes pass a test.
    pub fn rows_where(&self, passes: impl Fn(u32) -> bool) -> RoaringBitmap {
        let word = |hashes: &[[u8; 4]]| {
            hashes.iter().rfold(0_u64, |word, hash| word << 1 | u64::from(passes(u32::from_le_bytes(*hash))))
        };
        let words: Vec<[u8; 8]> =
            self.hashes.as_chunks().0.chunks(64).map(|hashes| word(hashes).to_le_bytes()).collect();
        RoaringBitmap::from_lsb0_bytes(0, words.as_flattened())
    }

    pub(crate) fn encode(hashes: &[u32], deletes: &RoaringBitmap) -> Result<Vec<u8>> {
        let mut content = hashes.iter().map(|hash| hash.to_le_bytes()).collect::<Vec<_>>().into_flattened();
        deletes.serialize_into(&mut content).context("writing a key index")?;
        Ok(content)
    }

    pub(crate) fn decode(mut content: Bytes, rows: u32) -> Result<Self> {
        let deletes = content.get(rows as usize * 4..).ok_or_else(|| Error::failed("a key index is cut short"))?;
        let deletes = RoaringBitmap::deserialize_from(deletes).context("reading a key index")?;
        content.truncate(rows as usize * 4);
        Ok(Self { hashes: content, deletes })
    }
}

/// The hash of each row's key. A key column that the batch lacks is NULL.
pub fn key_hashes(batch: &RecordBatch, key: &[String]) -> Result<Vec<u32>> {
    let mut hashes = vec![0_u64; batch.num_rows()];
    for name in key {
        match batch.column_by_name(name) {
            Some(column) if *column.data_type() != DataType::Null => fold_column(&mut hashes, column)?,
            _ => fold(&mut hashes, None, |_| NULL),
        }
    }
    Ok(hashes.into_iter().map(|hash| (hash >> 32) as u32).collect())
}

fn fold_column(hashes: &mut [u64], column: &ArrayRef) -> Result<()> {
    let nulls = column.nulls();
    match column.data_type() {
        DataType::Utf8 => {
            let (ends, bytes) = (column.as_string::<i32>().value_offsets(), column.as_string::<i32>().value_data());
            fold(hashes, nulls, |row| xxh3_64(&bytes[ends[row] as usize..ends[row + 1] as usize]));
        }
        DataType::Int64 => {
            fold(hashes, nulls, values(column.as_primitive::<Int64Type>().values(), |value| value as u64))
        }
        DataType::Decimal128(_, scale) => {
            fold(
                hashes,
                nulls,
                values(column.as_primitive::<Decimal128Type>().values(), |value| decimal(value, *scale)),
            );
        }
        DataType::Date32 => {
            let micros = |day| i64::from(day).wrapping_mul(MICROSECONDS_IN_DAY) as u64;
            fold(hashes, nulls, values(column.as_primitive::<Date32Type>().values(), micros));
        }
        DataType::Timestamp(..) => {
            fold(
                hashes,
                nulls,
                values(column.as_primitive::<TimestampMicrosecondType>().values(), |value| value as u64),
            );
        }
        DataType::Float64 => fold(hashes, nulls, values(column.as_primitive::<Float64Type>().values(), f64::to_bits)),
        DataType::Boolean => fold(hashes, nulls, |row| column.as_boolean().value(row).into()),
        _ => return fold_column(hashes, &arrow::compute::cast(column, &DataType::Utf8).context("hashing keys")?),
    }
    Ok(())
}

fn values<T: Copy>(values: &[T], bits: impl Fn(T) -> u64) -> impl Fn(usize) -> u64 {
    move |row| bits(values[row])
}

/// Trailing zeros are dropped, so that 5, 5.0 and 5.00 agree.
fn decimal(mut value: i128, mut scale: i8) -> u64 {
    while scale > 0 && value % 10 == 0 {
        (value, scale) = (value / 10, scale - 1);
    }
    let beyond_64_bits = ((value - i128::from(value as i64)) >> 64) as u64;
    value as u64 ^ mix(beyond_64_bits ^ ((scale as u64) << 56))
}

fn fold(hashes: &mut [u64], nulls: Option<&arrow::buffer::NullBuffer>, value: impl Fn(usize) -> u64) {
    for (row, hash) in hashes.iter_mut().enumerate() {
        let bits = if nulls.is_some_and(|nulls| nulls.is_null(row)) { NULL } else { value(row) };
        *hash = mix(*hash ^ bits);
    }
}

/// SplitMix64's finaliser. It maps zero to zero.
fn mix(bits: u64) -> u64 {
    let bits = (bits ^ (bits >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    let bits = (bits ^ (bits >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
    bits ^ (bits >> 31)
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use arrow::array::{Date32Array, Int64Array};

    use super::*;

    #[test]
    fn a_key_keeps_its_hash_when_its_column_widens() {
        let hashes = |column: ArrayRef| {
            key_hashes(&RecordBatch::try_from_iter([("k", column)]).unwrap(), &["k".into()]).unwrap()
        };
        let integers: ArrayRef = Arc::new(Int64Array::from(vec![Some(0), Some(-500), Some(i64::MAX), None]));
        let days: ArrayRef = Arc::new(Date32Array::from(vec![-3, 20_000]));
        for (narrow, wide) in [(integers, DataType::Decimal128(38, 4)), (days, crate::timestamp_type())] {
            assert_eq!(hashes(arrow::compute::cast(&narrow, &wide).unwrap()), hashes(narrow));
        }
    }
}
