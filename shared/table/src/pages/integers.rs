//! Integers, dates, timestamps and decimals of up to 18 digits, as packed differences.

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::datatypes::{DataType, Date32Type, Decimal128Type};
use parquet::basic::Encoding;
use parquet::file::statistics::{Statistics, ValueStatistics};

use super::packing;

pub struct Integers {
    /// The column is stored in 32 bits.
    narrow: bool,
    page: Vec<i64>,
    range: Option<(i64, i64)>,
}

impl Integers {
    pub fn new(narrow: bool) -> Self {
        Self { narrow, page: Vec::new(), range: None }
    }

    /// Takes values that are not NULL, and returns the size of the open page.
    pub fn push(&mut self, array: &ArrayRef) -> usize {
        match array.data_type() {
            DataType::Date32 => {
                self.page.extend(array.as_primitive::<Date32Type>().values().iter().map(|&day| i64::from(day)))
            }
            DataType::Decimal128(..) => {
                self.page.extend(array.as_primitive::<Decimal128Type>().values().iter().map(|&units| units as i64))
            }
            _ => self.page.extend_from_slice(&array.to_data().buffer(0)[..array.len()]),
        }
        size_of_val(self.page.as_slice())
    }

    pub fn encode(&mut self, out: &mut Vec<u8>) -> Encoding {
        if let Some(&first) = self.page.first() {
            let widen = |(min, max): (i64, i64), &value| (min.min(value), max.max(value));
            self.range = Some(self.page.iter().fold(self.range.unwrap_or((first, first)), widen));
        }
        packing::deltas(&self.page, self.narrow, out);
        self.page.clear();
        Encoding::DELTA_BINARY_PACKED
    }

    pub fn statistics(&self, nulls: u64) -> Statistics {
        let (min, max) = self.range.unzip();
        if self.narrow {
            return ValueStatistics::new(
                min.map(|min| min as i32),
                max.map(|max| max as i32),
                None,
                Some(nulls),
                false,
            )
            .into();
        }
        ValueStatistics::new(min, max, None, Some(nulls), false).into()
    }
}
