//! Writes rows as Parquet parts. A part is one row group, small enough to build in memory.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use arrow::array::{AsArray, RecordBatch};
use arrow::datatypes::{DataType, Schema, SchemaRef};
use bytes::Bytes;
use landfall_domain::{Context, Result, now};
use landfall_store::unique;
use parquet::arrow::ArrowWriter;
use parquet::arrow::arrow_writer::ArrowWriterOptions;
use parquet::basic::{Compression, Encoding};
use parquet::file::metadata::{KeyValue, ParquetMetaData};
use parquet::file::properties::{EnabledStatistics, WriterProperties};
use parquet::schema::types::ColumnPath;
use roaring::RoaringBitmap;

use crate::{DataFile, KeyIndex, Table, conform, key_hashes, stats};

/// A table's writer starts a new file after this many rows or encoded bytes.
const FILE_ROWS: u32 = 1 << 20;
const FILE_BYTES: usize = 16 << 20;

pub struct PartWriter {
    /// Without the columns that have no type yet.
    schema: SchemaRef,
    key: Vec<String>,
    writer: Option<ArrowWriter<Vec<u8>>>,
    rows: u32,
    hashes: Vec<u32>,
    deletes: RoaringBitmap,
}

/// A finished part, which has yet to be stored.
pub struct Encoded {
    pub content: Bytes,
    pub file: DataFile,
}

impl PartWriter {
    /// With a `key`, the part carries a key index.
    pub fn new(schema: &Schema, key: &[String]) -> Self {
        let typed = schema.fields().iter().filter(|field| *field.data_type() != DataType::Null);
        let schema = Arc::new(Schema::new(typed.cloned().collect::<Vec<_>>()));
        Self { schema, key: key.to_vec(), writer: None, rows: 0, hashes: Vec::new(), deletes: RoaringBitmap::new() }
    }

    pub fn rows(&self) -> u32 {
        self.rows
    }

    pub fn bytes(&self) -> usize {
        self.writer.as_ref().map_or(0, ArrowWriter::in_progress_size)
    }

    /// Appends rows, whose columns are matched by name. `deletes` are the batch's rows that delete their key.
    pub fn push(&mut self, batch: &RecordBatch, deletes: &RoaringBitmap) -> Result<()> {
        if batch.num_rows() == 0 {
            return Ok(());
        }
        let batch = conform(batch, &self.schema)?;
        if !self.key.is_empty() {
            self.hashes.extend(key_hashes(&batch, &self.key)?);
            self.deletes.extend(deletes.iter().map(|row| self.rows + row));
        }
        let writer = match &mut self.writer {
            Some(writer) => writer,
            none => {
                let options =
                    ArrowWriterOptions::new().with_properties(properties(&batch)).with_skip_arrow_metadata(true);
                none.insert(
                    ArrowWriter::try_new_with_options(Vec::new(), self.schema.clone(), options)
                        .context("writing Parquet")?,
                )
            }
        };
        self.rows += batch.num_rows() as u32;
        writer.write(&batch).context("writing Parquet")
    }

    /// `None` if there were no rows.
    pub fn finish(self) -> Result<Option<Encoded>> {
        let Some(mut writer) = self.writer else { return Ok(None) };
        writer.flush().context("writing Parquet")?;
        let mut key_range = None;
        if !self.key.is_empty() {
            let start = writer.bytes_written();
            writer.write_all(&KeyIndex::encode(&self.hashes, &self.deletes)?).context("writing Parquet")?;
            key_range = Some(format!("{start}..{}", writer.bytes_written()));
            writer.append_key_value_metadata(KeyValue::new(DataFile::KEYS.into(), key_range.clone()));
        }
        let footer = writer.finish().context("writing Parquet")?;
        let content = Bytes::from(std::mem::take(writer.inner_mut()));
        Ok(Some(Encoded {
            file: new_file(content.len() as u64, &footer, &self.schema, key_range.as_deref())?,
            content,
        }))
    }
}

/// Chooses each column's encoding from the part's first rows.
fn properties(first: &RecordBatch) -> WriterProperties {
    let mut properties = WriterProperties::builder()
        .set_compression(Compression::SNAPPY)
        .set_dictionary_enabled(false)
        .set_statistics_enabled(EnabledStatistics::Chunk)
        .set_offset_index_disabled(true)
        .set_write_batch_size(8192)
        .set_max_row_group_row_count(None);
    for (field, column) in first.schema_ref().fields().iter().zip(first.columns()) {
        let path = ColumnPath::new(vec![field.name().clone()]);
        properties = match field.data_type() {
            DataType::Utf8 => {
                let sample: HashSet<_> = column.as_string::<i32>().iter().take(512).collect();
                properties.set_column_dictionary_enabled(path, sample.len() <= 128)
            }
            DataType::Int64 | DataType::Date32 | DataType::Timestamp(..) | DataType::Decimal128(..=18, _) => properties
                .set_column_encoding(path.clone(), Encoding::DELTA_BINARY_PACKED)
                .set_column_compression(path, Compression::UNCOMPRESSED),
            _ => properties,
        };
    }
    properties.build()
}

/// Describes a part under a new name. Names sort by time, which keeps a table's files in the order of their rows.
pub(crate) fn new_file(
    size: u64,
    footer: &ParquetMetaData,
    schema: &Schema,
    key_range: Option<&str>,
) -> Result<DataFile> {
    let mut tags = BTreeMap::from([(DataFile::ROWS.to_owned(), footer.file_metadata().num_rows().to_string())]);
    tags.extend(key_range.map(|range| (DataFile::KEYS.to_owned(), range.to_owned())));
    let created = now();
    Ok(DataFile {
        path: format!("{:013x}-{}.parquet", created.timestamp_micros(), &unique()[..10]),
        size,
        partition_values: BTreeMap::new(),
        modification_time: created.timestamp_millis(),
        data_change: true,
        stats: stats::of_part(footer, schema)?,
        tags,
        deletion_vector: None,
    })
}

/// Streams rows into new files in a table's folder. They stay out of sight until they are committed.
pub struct TableWriter {
    table: Table,
    /// Under the table's folder: empty, or a name that ends in `/`.
    folder: &'static str,
    part: PartWriter,
    files: Vec<DataFile>,
}

impl Table {
    /// With a `key`, the files carry key indexes.
    pub fn writer(&self, schema: &Schema, key: &[String]) -> TableWriter {
        TableWriter { table: self.clone(), folder: "", part: PartWriter::new(schema, key), files: Vec::new() }
    }

    /// A writer for [`crate::Snapshot::tombstones`].
    pub fn tombstone_writer(&self, schema: &Schema, key: &[String]) -> TableWriter {
        TableWriter { folder: "_tombstones/", ..self.writer(schema, key) }
    }
}

impl TableWriter {
    pub fn push(&mut self, batch: &RecordBatch) -> Result<()> {
        self.part.push(batch, &RoaringBitmap::new())?;
        if self.part.rows() >= FILE_ROWS || self.part.bytes() >= FILE_BYTES { self.roll() } else { Ok(()) }
    }

    fn roll(&mut self) -> Result<()> {
        let next = PartWriter::new(&self.part.schema, &self.part.key);
        if let Some(Encoded { content, mut file }) = std::mem::replace(&mut self.part, next).finish()? {
            file.path.insert_str(0, self.folder);
            self.table.store.put(&self.table.path(&file.path), content)?;
            self.files.push(file);
        }
        Ok(())
    }

    pub fn finish(mut self) -> Result<Vec<DataFile>> {
        self.roll().map(|()| self.files)
    }
}
