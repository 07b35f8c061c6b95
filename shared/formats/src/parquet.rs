//! Parquet files. Values keep their types where those are wanted, and are otherwise spelt out like any other cell.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, Int32Array, StringArray, make_array};
use arrow::buffer::NullBuffer;
use arrow::datatypes::{DataType, Field, Schema, TimeUnit};
use landfall_domain::ColumnType;
use landfall_domain::settings::Source;
use landfall_table::{Fetched, keyed_text_type, read_footer};
use parquet::arrow::arrow_reader::{ArrowReaderMetadata, ArrowReaderOptions, ParquetRecordBatchReaderBuilder};
use parquet::basic::{Encoding, Type};
use parquet::file::metadata::{ColumnChunkMetaData, RowGroupMetaData};

use crate::block::Column;
use crate::container::{Reading, expands_too_far};
use crate::header::{name_column, name_columns};
use crate::input::Input;
use crate::segment::Content;
use crate::{Block, Position, ReadError, Result, excerpt, rejected};

const BLOCK_ROWS: usize = 8192;
/// The most text that one column's keys may stand for in a block. Whoever reads the rows later must hold it.
const BLOCK_TEXT_BYTES: usize = 256 << 20;
const SEGMENT_ROWS: usize = 1 << 18;

/// Some rows of one row group.
pub struct Rows {
    footer: ArrowReaderMetadata,
    group: Option<(usize, Fetched)>,
    skip: usize,
    rows: usize,
}

fn damaged(error: impl std::fmt::Display) -> ReadError {
    ReadError::Rejected(format!("the Parquet file is cut off or damaged ({error}). Send it again"))
}

pub fn read(input: &Input, seekable: bool, reading: &mut Reading<'_>) -> Result<()> {
    reading.findings.recognise("Parquet");
    let (footer, first_line) = (footer(input)?, reading.next_line);
    let groups = footer.metadata().row_groups();
    if groups.iter().map(|group| group.total_byte_size().unsigned_abs()).fold(0, u64::saturating_add) > reading.limit {
        return rejected(expands_too_far(reading.limit));
    }
    let wanted = reading.options.from.map_or(0, |from| from.offset)..reading.options.until.unwrap_or(u64::MAX);
    let mut offset = 0;
    for (index, group) in groups.iter().enumerate() {
        let rows = usize::try_from(group.num_rows()).map_err(damaged)?;
        if rows > 0 && wanted.contains(&offset) {
            let place = |column: &ColumnChunkMetaData| {
                let start = column.dictionary_page_offset().unwrap_or(column.data_page_offset());
                let (start, bytes) = (u64::try_from(start).ok()?, u64::try_from(column.compressed_size()).ok()?);
                Some((start, start + bytes)).filter(|&(_, end)| end <= input.len())
            };
            let places: Vec<_> = group
                .columns()
                .iter()
                .map(place)
                .collect::<Option<_>>()
                .ok_or_else(|| damaged("a column lies outside it"))?;
            let (start, end) = places.into_iter().reduce(|a, b| (a.0.min(b.0), a.1.max(b.1))).unwrap_or_default();
            let content = Fetched(vec![(start, input.range(start..end)?)]);
            let pieces =
                rows.div_ceil(SEGMENT_ROWS).max(group.total_byte_size() as usize / (2 * reading.options.segment_bytes));
            let step = rows.div_ceil(pieces.max(1));
            for skip in (0..rows).step_by(step) {
                let start = Position { offset: offset + skip as u64, line: first_line + offset + skip as u64 };
                let part = Rows {
                    footer: footer.clone(),
                    group: Some((index, content.clone())),
                    skip,
                    rows: step.min(rows - skip),
                };
                reading.emit(start, seekable && skip == 0, Content::Parquet(part))?;
            }
        }
        offset += rows as u64;
    }
    if offset == 0 {
        reading.emit(
            Position { offset, line: first_line },
            false,
            Content::Parquet(Rows { footer, group: None, skip: 0, rows: 0 }),
        )?;
    }
    reading.next_line += offset;
    Ok(())
}

fn footer(input: &Input) -> Result<ArrowReaderMetadata> {
    let (metadata, _) = read_footer(input.len(), 64 << 10, |range| input.range(range))?;
    let metadata = Arc::new(metadata.map_err(damaged)?);
    let options = ArrowReaderOptions::new().with_skip_arrow_metadata(true);
    let plain = ArrowReaderMetadata::try_new(metadata.clone(), options.clone()).map_err(damaged)?;
    // As nanoseconds, INT96 timestamps such as 9999-12-31 would wrap around.
    let stored = plain.parquet_schema().root_schema().get_fields();
    let fields = plain.schema().fields().iter().zip(stored).map(|(field, stored)| match field.data_type() {
        DataType::Timestamp(_, zone) if stored.is_primitive() && stored.get_physical_type() == Type::INT96 => {
            Arc::new(field.as_ref().clone().with_data_type(DataType::Timestamp(TimeUnit::Microsecond, zone.clone())))
        }
        _ => field.clone(),
    });
    decoded_as(&plain, fields.collect())
}

fn decoded_as(footer: &ArrowReaderMetadata, fields: Vec<Arc<Field>>) -> Result<ArrowReaderMetadata> {
    let options = ArrowReaderOptions::new().with_skip_arrow_metadata(true).with_schema(Arc::new(Schema::new(fields)));
    ArrowReaderMetadata::try_new(footer.metadata().clone(), options).map_err(damaged)
}

/// Asks for the text that a row group stores as keys into a dictionary to stay that way.
fn keeping_keys(footer: &ArrowReaderMetadata, group: usize) -> Result<ArrowReaderMetadata> {
    let mut fields = footer.schema().fields().to_vec();
    for (leaf, column) in footer.metadata().row_group(group).columns().iter().enumerate() {
        let pages = column.page_encoding_stats_mask().unwrap_or(column.encodings_mask());
        let is_keys =
            |encoding| matches!(encoding, Encoding::RLE_DICTIONARY | Encoding::PLAIN_DICTIONARY | Encoding::RLE);
        let field = fields.get_mut(footer.parquet_schema().get_column_root_idx(leaf));
        if let Some(field) = field.filter(|field| *field.data_type() == DataType::Utf8)
            && column.dictionary_page_offset().is_some()
            && pages.encodings().all(is_keys)
        {
            *field = Arc::new(field.as_ref().clone().with_data_type(keyed_text_type()));
        }
    }
    decoded_as(footer, fields)
}

impl Rows {
    pub fn bytes(&self) -> u64 {
        let share =
            |group: &RowGroupMetaData| group.total_byte_size() as f64 * self.rows as f64 / group.num_rows() as f64;
        self.group.as_ref().map_or(0, |(group, _)| share(self.footer.metadata().row_group(*group)) as u64)
    }

    pub fn blocks(&self, mut line: u64, source: &Source, each: &mut dyn FnMut(Block<'_>) -> Result<()>) -> Result<()> {
        let Some((group, content)) = &self.group else {
            return each(block(&arrow::array::RecordBatch::new_empty(self.footer.schema().clone()), line, source)?);
        };
        let reader =
            ParquetRecordBatchReaderBuilder::new_with_metadata(content.clone(), keeping_keys(&self.footer, *group)?);
        let reader = reader
            .with_row_groups(vec![*group])
            .with_offset(self.skip)
            .with_limit(self.rows)
            .with_batch_size(BLOCK_ROWS);
        let (mut batches, end) = (guarded(|| reader.build())?.map_err(damaged)?, line + self.rows as u64);
        let mut wordy = None;
        while let Some(batch) = guarded(|| batches.next())? {
            let batch = batch.map_err(damaged)?;
            // A row group has one dictionary for each column.
            let wordy = wordy.get_or_insert_with(|| {
                Vec::from_iter((0..batch.num_columns()).filter(|&at| is_wordy(batch.column(at))))
            });
            if let Some(&column) = wordy.iter().find(|&&at| spelt_bytes(batch.column(at)) > BLOCK_TEXT_BYTES) {
                return rejected(format!(
                    "column {} holds more than {} MB of text in the {BLOCK_ROWS} rows from row {line}, which is the limit",
                    excerpt(batch.schema_ref().field(column).name().as_bytes()),
                    BLOCK_TEXT_BYTES >> 20
                ));
            }
            each(block(&batch, line, source)?)?;
            line += batch.num_rows() as u64;
        }
        if line == end { Ok(()) } else { Err(damaged("it holds fewer rows than it says")) }
    }
}

/// The entries of a column that is keys into a dictionary of text, and those keys.
fn keyed_text(column: &ArrayRef) -> Option<(&StringArray, &Int32Array)> {
    column.as_dictionary_opt().and_then(|keyed| Some((keyed.values().as_string_opt()?, keyed.keys())))
}

/// Whether a block of keys could stand for too much text.
fn is_wordy(column: &ArrayRef) -> bool {
    let longest = keyed_text(column).and_then(|(entries, _)| entries.offsets().lengths().max());
    longest.is_some_and(|bytes| bytes * BLOCK_ROWS > BLOCK_TEXT_BYTES)
}

fn spelt_bytes(column: &ArrayRef) -> usize {
    keyed_text(column)
        .map_or(0, |(entries, keys)| keys.iter().flatten().map(|key| entries.value(key as usize).len()).sum())
}

/// The decoder panics on some damaged pages, and one bad file must not stop the others.
fn guarded<T>(decode: impl FnOnce() -> T) -> Result<T> {
    std::panic::catch_unwind(std::panic::AssertUnwindSafe(decode)).map_err(|_| damaged("a page cannot be decoded"))
}

fn block(batch: &arrow::array::RecordBatch, line: u64, source: &Source) -> Result<Block<'static>> {
    let mut flat = Vec::new();
    for (field, values) in batch.schema_ref().fields().iter().zip(batch.columns()) {
        flatten(field.name().clone(), values.clone(), source, &mut flat)?;
    }
    Ok(Block {
        names: name_columns(flat.iter().map(|(name, _)| name.as_str()), source)?.into(),
        lines: (line as i64..).take(batch.num_rows()).collect(),
        columns: flat.into_iter().map(|(_, values)| Column::Typed(values)).collect(),
        ..Block::default()
    })
}

/// A struct becomes `parent_child` columns, as a JSON object does.
fn flatten(name: String, values: ArrayRef, source: &Source, into: &mut Vec<(String, ArrayRef)>) -> Result<()> {
    let is_whole =
        || matches!(source.columns.get(&name_column(&name, source)), Some(ColumnType::Json | ColumnType::Text));
    let Some(parent) = values.as_struct_opt().filter(|_| !is_whole()) else {
        into.push((name, values));
        return Ok(());
    };
    for (field, child) in parent.fields().iter().zip(parent.columns()) {
        let nulls = NullBuffer::union(parent.nulls(), child.nulls()).filter(|_| *child.data_type() != DataType::Null);
        let child = make_array(child.to_data().into_builder().nulls(nulls).build().map_err(damaged)?);
        flatten(format!("{name}_{}", field.name()), child, source, into)?;
    }
    Ok(())
}
