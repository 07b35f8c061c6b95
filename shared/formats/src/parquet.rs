//! Parquet files. Values keep their types where those are wanted, and are otherwise spelt out like any other cell.

use std::io::Write;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, make_array};
use arrow::buffer::NullBuffer;
use arrow::datatypes::{DataType, Field, Schema, TimeUnit};
use arrow::json::writer::{EncoderOptions, make_encoder};
use arrow::util::display::{ArrayFormatter, FormatOptions};
use landfall_domain::ColumnType;
use landfall_domain::settings::Source;
use landfall_table::Fetched;
use parquet::arrow::arrow_reader::{ArrowReaderMetadata, ArrowReaderOptions, ParquetRecordBatchReaderBuilder};
use parquet::basic::Type;
use parquet::errors::ParquetError;
use parquet::file::metadata::ParquetMetaDataReader;

use crate::block::{Bytes, Column};
use crate::container::{Reading, expands_too_far};
use crate::header::{name_column, name_columns};
use crate::input::Input;
use crate::segment::Content;
use crate::{Block, Cell, Kind, Position, ReadError, Result, rejected};

const BLOCK_ROWS: usize = 8192;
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
    let (footer, first_line) = (read_footer(input)?, reading.next_line);
    let groups = footer.metadata().row_groups();
    if groups.iter().map(|group| group.total_byte_size().unsigned_abs()).fold(0, u64::saturating_add) > reading.limit {
        return rejected(expands_too_far(reading.limit));
    }
    let wanted = reading.options.from.map_or(0, |from| from.offset)..reading.options.until.unwrap_or(u64::MAX);
    let mut offset = 0;
    for (index, group) in groups.iter().enumerate() {
        let rows = usize::try_from(group.num_rows()).map_err(damaged)?;
        if rows > 0 && wanted.contains(&offset) {
            let place = |column: &parquet::file::metadata::ColumnChunkMetaData| {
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

fn read_footer(input: &Input) -> Result<ArrowReaderMetadata> {
    let (mut reader, mut wanted) = (ParquetMetaDataReader::new(), 64 << 10);
    loop {
        match reader.try_parse_sized(&input.range(input.len().saturating_sub(wanted)..input.len())?, input.len()) {
            Err(ParquetError::NeedMoreData(needed)) if needed as u64 > wanted => wanted = needed as u64,
            parsed => break parsed.map_err(damaged)?,
        }
    }
    let metadata = Arc::new(reader.finish().map_err(damaged)?);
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
    ArrowReaderMetadata::try_new(metadata, options.with_schema(Arc::new(Schema::new(fields.collect::<Vec<_>>()))))
        .map_err(damaged)
}

impl Rows {
    pub fn bytes(&self) -> u64 {
        let share = |group: &parquet::file::metadata::RowGroupMetaData| {
            group.total_byte_size() as f64 * self.rows as f64 / group.num_rows() as f64
        };
        self.group.as_ref().map_or(0, |(group, _)| share(self.footer.metadata().row_group(*group)) as u64)
    }

    pub fn blocks(&self, mut line: u64, source: &Source, each: &mut dyn FnMut(Block<'_>) -> Result<()>) -> Result<()> {
        let Some((group, content)) = &self.group else {
            return each(block(&arrow::array::RecordBatch::new_empty(self.footer.schema().clone()), line, source)?);
        };
        let reader = ParquetRecordBatchReaderBuilder::new_with_metadata(content.clone(), self.footer.clone());
        let reader = reader
            .with_row_groups(vec![*group])
            .with_offset(self.skip)
            .with_limit(self.rows)
            .with_batch_size(BLOCK_ROWS);
        let (mut batches, end) = (guarded(|| reader.build())?.map_err(damaged)?, line + self.rows as u64);
        while let Some(batch) = guarded(|| batches.next())? {
            let batch = batch.map_err(damaged)?;
            each(block(&batch, line, source)?)?;
            line += batch.num_rows() as u64;
        }
        if line == end { Ok(()) } else { Err(damaged("it holds fewer rows than it says")) }
    }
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

/// Appends a cell for each value.
pub(crate) fn spell(values: &ArrayRef, bytes: &mut Bytes<'_>, cells: &mut Vec<Cell>) -> Result<()> {
    let unreadable =
        |error| ReadError::Rejected(format!("a Parquet value of type {} cannot be read: {error}", values.data_type()));
    if let Some(texts) = values.as_string_opt::<i32>() {
        let (base, ends) = (bytes.extend(texts.value_data()), texts.value_offsets());
        let cell = |row: usize| Cell::new(base + ends[row] as usize, base + ends[row + 1] as usize, Kind::Text);
        cells.extend((0..texts.len()).map(|row| if texts.is_null(row) { Cell::default() } else { cell(row) }));
        return Ok(());
    }
    let nulls = values.logical_nulls();
    let mut each = |kind, write: &mut dyn FnMut(usize, &mut Vec<u8>)| {
        let is_null = |row| nulls.as_ref().is_some_and(|nulls| nulls.is_null(row));
        cells.extend(
            (0..values.len())
                .map(|row| if is_null(row) { Cell::default() } else { bytes.append(kind, |into| write(row, into)) }),
        );
    };
    match values.data_type() {
        kind if kind.is_nested() => {
            let (field, options) =
                (Arc::new(Field::new("", kind.clone(), true)), EncoderOptions::default().with_explicit_nulls(true));
            let mut encoder = make_encoder(&field, values, &options).map_err(unreadable)?;
            each(Kind::Nested, &mut |row, into| encoder.encode(row, into));
        }
        // Older writers store text this way. Other bytes are spelt as PostgreSQL spells them.
        DataType::Binary => each(Kind::Text, &mut |row, into| match values.as_binary::<i32>().value(row) {
            text if str::from_utf8(text).is_ok() => into.extend(text),
            other => drop(write!(into, "\\x{}", hex::encode(other))),
        }),
        other => {
            let kind = match other {
                _ if other.is_floating() => Kind::Float,
                _ if other.is_numeric() => Kind::Native,
                DataType::Boolean | DataType::Date32 | DataType::Timestamp(..) => Kind::Native,
                _ => Kind::Text,
            };
            let formatter = ArrayFormatter::try_new(values, &FormatOptions::default()).map_err(unreadable)?;
            let (mut text, mut failure) = (String::new(), None);
            each(kind, &mut |row, into| {
                text.clear();
                failure = failure.take().or(formatter.value(row).write(&mut text).err());
                into.extend(text.as_bytes());
            });
            failure.map_or(Ok(()), |error| Err(unreadable(error)))?;
        }
    }
    Ok(())
}
