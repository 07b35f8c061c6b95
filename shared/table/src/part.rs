//! Reads one Parquet part: only the columns and rows that are asked for.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{BooleanArray, BooleanBufferBuilder, RecordBatch};
use arrow::buffer::BooleanBuffer;
use arrow::datatypes::{DataType, Field, Fields, Schema, SchemaRef, TimeUnit};
use bytes::{Buf, Bytes};
use landfall_domain::{Context, Error, Result};
use landfall_store::Store;
use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::{
    ArrowReaderMetadata, ArrowReaderOptions, ParquetRecordBatchReaderBuilder, RowSelection,
};
use parquet::errors::ParquetError;
use parquet::file::metadata::{ParquetMetaData, ParquetMetaDataReader};
use parquet::file::reader::{ChunkReader, Length};
use roaring::RoaringBitmap;

use crate::write::new_file;
use crate::{DataFile, KeyIndex, Table, conform};

const BATCH_ROWS: usize = 8192;
/// A part this small is fetched in one request.
const SMALL: u64 = 256 << 10;
const FOOTER_GUESS: u64 = 16 << 10;

/// Which of a part's rows to read.
#[derive(Debug, Clone)]
pub enum Rows {
    Only(RoaringBitmap),
    Except(RoaringBitmap),
}

impl Rows {
    pub fn all() -> Self {
        Self::Except(RoaringBitmap::new())
    }

    /// A bit for each of a part's `total` rows, or `None` if all are chosen.
    pub fn marks(&self, total: u32) -> Option<BooleanBuffer> {
        let (Self::Only(listed) | Self::Except(listed)) = self;
        let only = matches!(self, Self::Only(_));
        if listed.len() == if only { total.into() } else { 0 } {
            return None;
        }
        let mut marks = BooleanBufferBuilder::new(total as usize);
        marks.append_n(total as usize, !only);
        listed.iter().for_each(|row| marks.set_bit(row as usize, only));
        Some(marks.finish())
    }
}

pub struct Part {
    store: Arc<dyn Store>,
    path: String,
    tail: Fetched,
    footer: ArrowReaderMetadata,
}

impl Part {
    /// Reads the footer of the part at `path`, which is `bytes` long.
    pub fn open(store: &Arc<dyn Store>, path: String, bytes: u64) -> Result<Self> {
        let guess = if bytes <= SMALL { bytes } else { FOOTER_GUESS };
        let (metadata, tail) = read_footer(bytes, guess, |range| store.get_range(&path, range))?;
        let footer =
            metadata.and_then(|metadata| ArrowReaderMetadata::try_new(metadata.into(), ArrowReaderOptions::new()));
        Ok(Self { store: store.clone(), footer: footer.context(store.location(&path))?, path, tail })
    }

    pub fn rows(&self) -> u32 {
        self.footer.metadata().file_metadata().num_rows() as u32
    }

    pub fn schema(&self) -> &SchemaRef {
        self.footer.schema()
    }

    /// Whether a table with this schema can adopt the part as it is.
    pub fn fits(&self, schema: &Schema) -> bool {
        let fits = |own: &Arc<Field>| {
            schema.field_with_name(own.name()).is_ok_and(|field| field.data_type() == own.data_type())
        };
        self.footer.schema().fields().iter().all(fits)
    }

    fn key_range(&self) -> Option<&str> {
        let pairs = self.footer.metadata().file_metadata().key_value_metadata()?;
        pairs.iter().find(|pair| pair.key == DataFile::KEYS)?.value.as_deref()
    }

    /// The part as a table would list it. Its path is a new name, under which [`Table::adopt`] links it.
    pub fn describe(&self) -> Result<DataFile> {
        let mut file = new_file(self.tail.len(), self.footer.metadata(), self.footer.schema(), self.key_range())?;
        file.tags.insert(DataFile::ORIGIN.into(), self.path.clone());
        Ok(file)
    }

    pub fn key_index(&self) -> Result<KeyIndex> {
        KeyIndex::decode(self.fetch(parse_range(self.key_range(), &self.path)?)?, self.rows())
    }

    fn fetch(&self, range: Range<u64>) -> Result<Bytes> {
        self.tail
            .get_bytes(range.start, (range.end - range.start) as usize)
            .or_else(|_| self.store.get_range(&self.path, range))
    }

    /// The chosen rows in their order, with the columns of `schema`. Text may be asked for as views or dictionaries.
    pub fn read(
        &self,
        schema: &SchemaRef,
        rows: &Rows,
    ) -> Result<impl Iterator<Item = Result<RecordBatch>> + Send + use<>> {
        self.read_marked(schema, rows.marks(self.rows()))
    }

    /// As [`Part::read`], with a bit for each row of the part. `None` reads them all.
    pub fn read_marked(
        &self,
        schema: &SchemaRef,
        marks: Option<BooleanBuffer>,
    ) -> Result<impl Iterator<Item = Result<RecordBatch>> + Send + use<>> {
        let (location, schema) = (self.store.location(&self.path), schema.clone());
        let stored = self.footer.schema().fields();
        let wanted: Vec<Option<&Field>> = stored.iter().map(|own| schema.field_with_name(own.name()).ok()).collect();
        let decoded = stored.iter().zip(&wanted).map(|(own, wanted)| match wanted.map(Field::data_type) {
            Some(kind @ (DataType::Utf8View | DataType::Dictionary(..))) if *own.data_type() == DataType::Utf8 => {
                Arc::new(own.as_ref().clone().with_data_type(kind.clone()))
            }
            // Hive's 96-bit timestamps, which would wrap round as nanoseconds.
            Some(DataType::Timestamp(unit, _))
                if *own.data_type() == DataType::Timestamp(TimeUnit::Nanosecond, None) =>
            {
                Arc::new(own.as_ref().clone().with_data_type(DataType::Timestamp(*unit, None)))
            }
            _ => own.clone(),
        });
        let options = ArrowReaderOptions::new().with_schema(Arc::new(Schema::new(decoded.collect::<Fields>())));
        let footer = ArrowReaderMetadata::try_new(self.footer.metadata().clone(), options).context(&location)?;
        let mask = ProjectionMask::roots(footer.parquet_schema(), (0..wanted.len()).filter(|&n| wanted[n].is_some()));
        let mut reader = ParquetRecordBatchReaderBuilder::new_with_metadata(self.fetch_columns(&mask)?, footer)
            .with_projection(mask)
            .with_batch_size(BATCH_ROWS);
        let (selection, keep) = marks.map_or((None, None), choose);
        if let Some(selection) = selection {
            reader = reader.with_row_selection(selection);
        }
        let mut offset = 0;
        Ok(reader.build().context(&location)?.map(move |batch| {
            let mut batch = batch.context(&location)?;
            if let Some(keep) = &keep {
                let keep = BooleanArray::new(keep.slice(offset, batch.num_rows()), None);
                offset += batch.num_rows();
                batch = arrow::compute::filter_record_batch(&batch, &keep).context(&location)?;
            }
            conform(&batch, &schema)
        }))
    }

    fn fetch_columns(&self, mask: &ProjectionMask) -> Result<Fetched> {
        let mut ranges: Vec<Range<u64>> = Vec::new();
        for group in self.footer.metadata().row_groups() {
            for (_, column) in group.columns().iter().enumerate().filter(|(leaf, _)| mask.leaf_included(*leaf)) {
                let (start, bytes) = column.byte_range();
                match ranges.last_mut() {
                    Some(last) if start.wrapping_sub(last.end) < 32 << 10 => last.end = start + bytes,
                    _ => ranges.push(start..start + bytes),
                }
            }
        }
        ranges.into_iter().map(|range| Ok((range.start, self.fetch(range)?))).collect::<Result<_>>().map(Fetched)
    }
}

/// Fetches the last `wanted` of a Parquet file's `bytes`, and more if the footer is longer. Also returns what it fetched.
pub fn read_footer(
    bytes: u64,
    mut wanted: u64,
    fetch: impl Fn(Range<u64>) -> Result<Bytes>,
) -> Result<(Result<ParquetMetaData, ParquetError>, Fetched)> {
    loop {
        let start = bytes.saturating_sub(wanted);
        let (tail, mut reader) = (fetch(start..bytes)?, ParquetMetaDataReader::new());
        match reader.try_parse_sized(&tail, bytes) {
            Err(ParquetError::NeedMoreData(needed)) if needed as u64 > wanted => wanted = needed as u64,
            parsed => return Ok((parsed.and_then(|()| reader.finish()), Fetched(vec![(start, tail)]))),
        }
    }
}

/// Few runs of rows are best skipped to. Many are cheaper to decode and filter.
fn choose(marks: BooleanBuffer) -> (Option<RowSelection>, Option<BooleanBuffer>) {
    let total = marks.len();
    if marks.set_slices().nth(total / 256).is_some() {
        return (None, Some(marks));
    }
    (Some(RowSelection::from_consecutive_ranges(marks.set_slices().map(|(start, end)| start..end), total)), None)
}

fn parse_range(text: Option<&str>, path: &str) -> Result<Range<u64>> {
    let range = text
        .and_then(|text| text.split_once(".."))
        .and_then(|(start, end)| Some(start.parse().ok()?..end.parse().ok()?));
    range.ok_or_else(|| Error::failed(format!("{path} has no key index")))
}

/// Pieces of a file, each with its offset.
#[derive(Clone)]
pub struct Fetched(pub Vec<(u64, Bytes)>);

impl Fetched {
    fn rest_from(&self, start: u64) -> Result<Bytes, ParquetError> {
        let piece = self.0.iter().rev().find(|(offset, _)| *offset <= start);
        let rest = piece.and_then(|(offset, bytes)| Some(bytes.slice_ref(bytes.get((start - offset) as usize..)?)));
        rest.ok_or_else(|| ParquetError::EOF(format!("byte {start} is outside the columns")))
    }
}

impl Length for Fetched {
    fn len(&self) -> u64 {
        self.0.last().map_or(0, |(offset, bytes)| offset + bytes.len() as u64)
    }
}

impl ChunkReader for Fetched {
    type T = bytes::buf::Reader<Bytes>;

    fn get_read(&self, start: u64) -> Result<Self::T, ParquetError> {
        self.rest_from(start).map(Buf::reader)
    }

    fn get_bytes(&self, start: u64, length: usize) -> Result<Bytes, ParquetError> {
        self.rest_from(start)?.get_bytes(0, length)
    }
}

impl Table {
    pub fn open(&self, file: &DataFile) -> Result<Part> {
        Part::open(&self.store, self.path(&file.path), file.size)
    }

    /// A file's rows that are not masked, with the columns of `schema`.
    pub fn scan(
        &self,
        file: &DataFile,
        schema: &SchemaRef,
    ) -> Result<impl Iterator<Item = Result<RecordBatch>> + Send + use<>> {
        self.open(file)?.read(schema, &Rows::Except(self.dead_rows(file)?))
    }

    /// Reads a file's key index without its footer.
    pub fn key_index(&self, file: &DataFile) -> Result<KeyIndex> {
        let (path, range) = (self.path(&file.path), file.tags.get(DataFile::KEYS));
        KeyIndex::decode(self.store.get_range(&path, parse_range(range.map(String::as_str), &path)?)?, file.rows())
    }

    /// Links a staged part, as [`Part::describe`] gave it, into the table's folder.
    pub fn adopt(&self, file: &DataFile) -> Result<()> {
        file.origin().map_or(Ok(()), |origin| self.store.copy(origin, &self.path(&file.path)))
    }
}
