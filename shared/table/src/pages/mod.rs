//! Parquet pages for whole numbers and text, which are nearly all that a source holds.
//!
//! The parquet crate frames the pages, writes the footer, and encodes every other type. Its own encoders for these two
//! work a value at a time, and took more of a load's time than parsing did.

mod dictionary;
mod integers;
mod packing;
mod text;

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BooleanBufferBuilder, Int32DictionaryArray};
use arrow::datatypes::{DataType, Int32Type};
use bytes::Bytes;
use parquet::basic::{Compression, Encoding, Type};
use parquet::column::page::{CompressedPage, Page, PageWriter};
use parquet::column::writer::ColumnCloseResult;
use parquet::errors::{ParquetError, Result};
use parquet::file::metadata::ColumnChunkMetaData;
use parquet::file::writer::{SerializedPageWriter, TrackedWrite};
use parquet::schema::types::ColumnDescPtr;

use self::dictionary::FEW_ENTRIES;
use self::integers::Integers;
use self::text::Text;
use crate::unkeyed;

const PAGE_ROWS: usize = 16 << 10;
const PAGE_BYTES: usize = 512 << 10;

enum Values {
    Integers(Integers),
    Text(Text),
}

/// One column of one part.
pub struct Chunk {
    descriptor: ColumnDescPtr,
    values: Values,
    /// Which rows of the open page are not NULL.
    valid: BooleanBufferBuilder,
    /// All the column's rows so far, while they are keys into one large dictionary that the chunk could take over.
    keyed: Vec<Int32DictionaryArray>,
    pages: Pages,
    rows: usize,
    nulls: usize,
}

#[derive(Default)]
struct Pages {
    done: Vec<CompressedPage>,
    /// Settled by the first page.
    compresses: Option<bool>,
    plain: Vec<u8>,
}

impl Chunk {
    /// `None` for a type that is left to the parquet crate.
    pub fn new(kind: &DataType, descriptor: ColumnDescPtr) -> Option<Self> {
        let values = match (kind, descriptor.physical_type()) {
            (DataType::Utf8, _) => Values::Text(Text::default()),
            (
                DataType::Int64 | DataType::Date32 | DataType::Timestamp(..) | DataType::Decimal128(..),
                width @ (Type::INT32 | Type::INT64),
            ) => Values::Integers(Integers::new(width == Type::INT32)),
            _ => return None,
        };
        let is_optional = descriptor.max_def_level() == 1;
        is_optional.then(|| Self {
            descriptor,
            values,
            valid: BooleanBufferBuilder::new(0),
            keyed: Vec::new(),
            pages: Pages::default(),
            rows: 0,
            nulls: 0,
        })
    }

    pub fn bytes(&self) -> usize {
        self.pages.done.iter().map(CompressedPage::compressed_size).sum::<usize>()
            + self.keyed.iter().map(|keyed| 2 * keyed.len()).sum::<usize>()
    }

    /// Text may come as keys into a dictionary that holds no NULL.
    pub fn push(&mut self, array: &ArrayRef) -> Result<()> {
        if let Some(keyed) = array.as_dictionary_opt::<Int32Type>()
            && self.rows == 0
            && keyed.values().len() > FEW_ENTRIES
            && self.keyed.first().is_none_or(|first| first.values().to_data().ptr_eq(&keyed.values().to_data()))
        {
            self.keyed.push(keyed.clone());
            return Ok(());
        }
        self.encode_keyed()?;
        self.encode(array.clone())
    }

    fn encode_keyed(&mut self) -> Result<()> {
        std::mem::take(&mut self.keyed).into_iter().try_for_each(|keyed| self.encode(Arc::new(keyed)))
    }

    fn encode(&mut self, mut array: ArrayRef) -> Result<()> {
        if let (Values::Text(text), Some(keyed)) = (&self.values, array.as_dictionary_opt::<Int32Type>())
            && !text.takes_keys(keyed)
        {
            array = unkeyed(&array).map_err(|error| ParquetError::External(error.into()))?;
        }
        if let Values::Text(text) = &mut self.values
            && array.as_string_opt().is_some_and(|next| text.outgrows_dictionary(next))
        {
            self.close_page()?;
            if let Values::Text(text) = &mut self.values {
                text.leave_dictionary();
            }
        }
        let mut values = array.clone();
        match array.nulls().filter(|nulls| nulls.null_count() > 0) {
            Some(nulls) => {
                self.valid.append_buffer(nulls.inner());
                values = arrow::compute::filter(&array, &nulls.inner().clone().into())?;
            }
            None => self.valid.append_n(array.len(), true),
        }
        (self.rows, self.nulls) = (self.rows + array.len(), self.nulls + array.null_count());
        let bytes = match &mut self.values {
            Values::Integers(integers) => integers.push(&values),
            Values::Text(text) => match values.as_dictionary_opt() {
                Some(keyed) => text.push_keys(keyed),
                None => text.push(values.as_string()),
            },
        };
        if self.valid.len() >= PAGE_ROWS || bytes >= PAGE_BYTES { self.close_page() } else { Ok(()) }
    }

    fn close_page(&mut self) -> Result<()> {
        let valid = self.valid.finish();
        if valid.is_empty() {
            return Ok(());
        }
        let page = &mut self.pages.plain;
        packing::levels(&valid, page);
        let (encoding, compresses) = match &mut self.values {
            Values::Integers(integers) => (integers.encode(page), false),
            Values::Text(text) => (text.encode(page), text.is_worth_compressing()),
        };
        self.pages.compresses.get_or_insert(compresses);
        let page = self.pages.take(|buf| Page::DataPage {
            buf,
            num_values: valid.len() as u32,
            encoding,
            def_level_encoding: Encoding::RLE,
            rep_level_encoding: Encoding::RLE,
            statistics: None,
        })?;
        self.pages.done.push(page);
        Ok(())
    }

    /// The chunk's bytes, and what the footer says of them.
    pub fn finish(mut self) -> Result<(Bytes, ColumnCloseResult)> {
        if let (Values::Text(text), [_, ..]) = (&mut self.values, &self.keyed[..]) {
            text.take_over(&self.keyed)?;
        }
        self.encode_keyed()?;
        self.close_page()?;
        let (statistics, entries) = match &self.values {
            Values::Integers(integers) => (integers.statistics(self.nulls as u64), None),
            Values::Text(text) => (text.statistics(self.nulls as u64), text.dictionary(&mut self.pages.plain)),
        };
        if let Some(num_values) = entries {
            let page = self.pages.take(|buf| Page::DictionaryPage {
                buf,
                num_values,
                encoding: Encoding::PLAIN,
                is_sorted: false,
            })?;
            self.pages.done.insert(0, page);
        }
        let mut encodings = vec![Encoding::RLE];
        let mut sink = TrackedWrite::new(Vec::with_capacity(self.bytes() + 64 * self.pages.done.len()));
        let (mut writer, mut uncompressed, mut offsets) = (SerializedPageWriter::new(&mut sink), 0, Vec::new());
        for page in self.pages.done {
            encodings.push(page.encoding());
            let written = writer.write_page(page)?;
            uncompressed += written.uncompressed_size;
            offsets.push(written.offset as i64);
        }
        let content = Bytes::from(sink.into_inner()?);
        let metadata = ColumnChunkMetaData::builder(self.descriptor)
            .set_compression(if self.pages.compresses == Some(true) {
                Compression::SNAPPY
            } else {
                Compression::UNCOMPRESSED
            })
            .set_encodings(encodings)
            .set_num_values(self.rows as i64)
            .set_total_compressed_size(content.len() as i64)
            .set_total_uncompressed_size(uncompressed as i64)
            .set_dictionary_page_offset(entries.map(|_| 0))
            .set_data_page_offset(offsets[usize::from(entries.is_some())])
            .set_statistics(statistics)
            .build()?;
        let (bytes_written, rows_written) = (content.len() as u64, self.rows as u64);
        Ok((
            content,
            ColumnCloseResult {
                bytes_written,
                rows_written,
                metadata,
                bloom_filter: None,
                column_index: None,
                offset_index: None,
            },
        ))
    }
}

impl Pages {
    /// Makes a page of the bytes that have been gathered.
    fn take(&mut self, frame: impl FnOnce(Bytes) -> Page) -> Result<CompressedPage> {
        let (size, mut stored) = (self.plain.len(), Vec::new());
        if self.compresses == Some(true) {
            stored = snap::raw::Encoder::new().compress_vec(&self.plain)?;
            stored.shrink_to_fit();
        } else {
            stored.extend_from_slice(&self.plain);
        }
        self.plain.clear();
        Ok(CompressedPage::new(frame(stored.into()), size))
    }
}

#[cfg(test)]
mod tests {
    use arrow::array::{Date32Array, Decimal128Array, Float64Array, Int64Array, RecordBatch, StringArray};
    use arrow::compute::{concat_batches, max, max_string, min, min_string};
    use arrow::datatypes::Int64Type;
    use parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder;

    use super::*;
    use crate::{PartWriter, RoaringBitmap, bounds};

    fn random_batch(dice: &mut fastrand::Rng) -> RecordBatch {
        let rows = *dice.choice(&[1, 2, 33, 129, 700, 6_000]).unwrap();
        let (bits, nulls, distinct) =
            (dice.u32(0..64), *dice.choice(&[0.0, 0.0, 0.2, 1.0]).unwrap(), 1 << dice.u32(0..16));
        let (stem, run) =
            ("é\u{10ffff}x".repeat(dice.usize(0..3) * dice.usize(0..9)), 1 + dice.usize(0..2) * dice.usize(0..90));
        let numbers: Vec<Option<i64>> =
            (0..rows).map(|_| (dice.f64() >= nulls).then(|| dice.i64(..) >> bits)).collect();
        let texts =
            (0..rows).map(|row| numbers[row - row % run].map(|n| format!("{stem}{:x}", n % distinct).replace('0', "")));
        let small: Decimal128Array = numbers.iter().map(|n| n.map(|n| i128::from(n % 1_000_000))).collect();
        let columns: [(&str, ArrayRef); 5] = [
            ("number", Arc::new(Int64Array::from(numbers.clone()))),
            ("text", Arc::new(texts.collect::<StringArray>())),
            ("float", Arc::new(numbers.iter().map(|n| n.map(|n| n as f64)).collect::<Float64Array>())),
            ("day", Arc::new(numbers.iter().map(|n| n.map(|n| n as i32)).collect::<Date32Array>())),
            ("small", Arc::new(small.with_precision_and_scale(7, 2).unwrap())),
        ];
        let batch =
            RecordBatch::try_from_iter_with_nullable(columns.map(|(name, column)| (name, column, true))).unwrap();
        batch.slice(rows / 7, rows - rows / 7)
    }

    #[test]
    fn the_parquet_crate_reads_back_what_was_written_within_its_bounds() {
        for seed in 0..60 {
            let mut dice = fastrand::Rng::with_seed(seed);
            let batches: Vec<RecordBatch> = (0..dice.usize(1..12)).map(|_| random_batch(&mut dice)).collect();
            let schema = batches[0].schema();
            let mut writer = PartWriter::new(&schema, &[]);
            let wanted = concat_batches(&schema, &batches).unwrap();
            let keyed = |text: &ArrayRef| arrow::compute::cast(text, &crate::keyed_text_type()).unwrap();
            // One dictionary for all the batches, which also has values that none of them uses.
            let spare = random_batch(&mut dice).column(1).clone();
            let shared = keyed(&arrow::compute::concat(&[wanted.column(1), &spare]).unwrap());
            for batch in &batches {
                let mut columns = batch.columns().to_vec();
                match if seed % 3 == 2 { dice.u64(0..3) } else { seed % 3 } {
                    0 => {}
                    1 => columns[1] = shared.slice(writer.rows() as usize, batch.num_rows()),
                    _ => columns[1] = keyed(&columns[1]),
                }
                let batch = RecordBatch::try_from_iter(schema.fields().iter().map(|field| field.name()).zip(columns));
                writer.push(&batch.unwrap(), &RoaringBitmap::new()).unwrap();
            }
            let part = writer.finish().unwrap().unwrap();
            let read =
                ParquetRecordBatchReaderBuilder::try_new(part.content).unwrap().build().unwrap().map(Result::unwrap);
            assert!(concat_batches(&schema, &read.collect::<Vec<_>>()).unwrap() == wanted, "seed {seed}");
            let [numbers, texts] = [0, 1].map(|column| bounds([&part.file], schema.field(column)).unwrap());
            let (all, words) = (wanted.column(0).as_primitive::<Int64Type>(), wanted.column(1).as_string::<i32>());
            assert_eq!(numbers.nulls.value(0), all.null_count() as u64);
            assert_eq!(
                (min(numbers.min.as_primitive::<Int64Type>()), max(numbers.max.as_primitive::<Int64Type>())),
                (min(all), max(all))
            );
            assert!(min_string(texts.min.as_string::<i32>()) <= min_string(words), "seed {seed}");
            assert!(max_string(texts.max.as_string::<i32>()) >= max_string(words), "seed {seed}");
        }
    }
}
