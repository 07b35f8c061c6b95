//! Writes rows as Parquet parts. A part is one row group, small enough to build in memory.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch};
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use bytes::Bytes;
use landfall_domain::{Context, Result, now};
use landfall_store::unique;
use parquet::arrow::ArrowSchemaConverter;
use parquet::arrow::arrow_writer::{ArrowColumnWriter, ArrowRowGroupWriterFactory, compute_leaves};
use parquet::basic::Compression;
use parquet::errors::ParquetError;
use parquet::file::metadata::{KeyValue, ParquetMetaData};
use parquet::file::properties::{EnabledStatistics, WriterProperties};
use parquet::file::writer::SerializedFileWriter;
use roaring::RoaringBitmap;

use crate::pages::Chunk;
use crate::types::conform_columns;
use crate::{DataFile, KeyIndex, Table, conform, key_hashes, keyed_text_type, stats};

/// A table's writer starts a new file after this many rows or encoded bytes.
const FILE_ROWS: u32 = 1 << 20;
const FILE_BYTES: usize = 16 << 20;

pub struct PartWriter {
    /// Without the columns that have no type yet.
    schema: SchemaRef,
    key: Vec<String>,
    key_schema: SchemaRef,
    group: Option<RowGroup>,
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
        let keyed = keyed_text_type();
        let stored = |field: &Arc<Field>| {
            if *field.data_type() == keyed {
                Field::new(field.name(), DataType::Utf8, true).into()
            } else {
                field.clone()
            }
        };
        let fields: Vec<_> = typed.map(stored).collect();
        let keys: Vec<_> = fields.iter().filter(|field| key.contains(field.name())).cloned().collect();
        let [schema, key_schema] = [fields, keys].map(|fields| Arc::new(Schema::new(fields)));
        Self {
            schema,
            key: key.to_vec(),
            key_schema,
            group: None,
            rows: 0,
            hashes: Vec::new(),
            deletes: RoaringBitmap::new(),
        }
    }

    pub fn rows(&self) -> u32 {
        self.rows
    }

    pub fn bytes(&self) -> usize {
        self.group.as_ref().map_or(0, RowGroup::bytes)
    }

    /// Appends rows, whose columns are matched by name. `deletes` are the batch's rows that delete their key.
    pub fn push(&mut self, batch: &RecordBatch, deletes: &RoaringBitmap) -> Result<()> {
        if batch.num_rows() == 0 {
            return Ok(());
        }
        let keyed = keyed_text_type();
        let serves = |own: &DataType, wanted: &DataType| own == wanted || (*own == keyed && *wanted == DataType::Utf8);
        let arrays = conform_columns(batch, &self.schema, serves)?;
        if !self.key.is_empty() {
            self.hashes.extend(key_hashes(&conform(batch, &self.key_schema)?, &self.key)?);
            self.deletes.extend(deletes.iter().map(|row| self.rows + row));
        }
        let group = match &mut self.group {
            Some(group) => group,
            none => none.insert(RowGroup::new(&self.schema).context("writing Parquet")?),
        };
        self.rows += batch.num_rows() as u32;
        group.push(&self.schema, &arrays).context("writing Parquet")
    }

    /// `None` if there were no rows.
    pub fn finish(self) -> Result<Option<Encoded>> {
        let Some(group) = self.group else { return Ok(None) };
        let index = (!self.key.is_empty()).then(|| KeyIndex::encode(&self.hashes, &self.deletes)).transpose()?;
        let mut writer = group.close(index.as_ref().map_or(0, Vec::len)).context("writing Parquet")?;
        let mut key_range = None;
        if let Some(index) = index {
            let start = writer.bytes_written();
            writer.write_all(&index).context("writing Parquet")?;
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

enum Column {
    Own(Box<Chunk>),
    /// A writer for each leaf.
    Library(Vec<ArrowColumnWriter>),
}

struct RowGroup {
    file: SerializedFileWriter<Vec<u8>>,
    columns: Vec<Column>,
}

impl RowGroup {
    fn new(schema: &SchemaRef) -> Result<Self, ParquetError> {
        let properties = WriterProperties::builder()
            .set_compression(Compression::SNAPPY)
            .set_dictionary_enabled(false)
            .set_statistics_enabled(EnabledStatistics::Chunk)
            .set_offset_index_disabled(true);
        let layout = ArrowSchemaConverter::new().convert(schema)?;
        let file = SerializedFileWriter::new(Vec::new(), layout.root_schema_ptr(), properties.build().into())?;
        let mut columns: Vec<Column> = schema.fields().iter().map(|_| Column::Library(Vec::new())).collect();
        for (leaf, writer) in
            ArrowRowGroupWriterFactory::new(&file, schema.clone()).create_column_writers(0)?.into_iter().enumerate()
        {
            let root = layout.get_column_root_idx(leaf);
            match (Chunk::new(schema.field(root).data_type(), layout.column(leaf)), &mut columns[root]) {
                (None, Column::Library(leaves)) => leaves.push(writer),
                (own, column) => own.into_iter().for_each(|own| *column = Column::Own(own.into())),
            }
        }
        Ok(Self { file, columns })
    }

    fn bytes(&self) -> usize {
        let bytes = |column: &Column| match column {
            Column::Own(chunk) => chunk.bytes(),
            Column::Library(leaves) => leaves.iter().map(ArrowColumnWriter::get_estimated_total_bytes).sum(),
        };
        self.columns.iter().map(bytes).sum()
    }

    fn push(&mut self, schema: &Schema, arrays: &[ArrayRef]) -> Result<(), ParquetError> {
        for ((column, field), array) in self.columns.iter_mut().zip(schema.fields()).zip(arrays) {
            match column {
                Column::Own(chunk) => chunk.push(array)?,
                Column::Library(leaves) => leaves
                    .iter_mut()
                    .zip(compute_leaves(field, array)?)
                    .try_for_each(|(leaf, values)| leaf.write(&values))?,
            }
        }
        Ok(())
    }

    /// Writes the columns, and leaves room for `more` bytes before the footer.
    fn close(mut self, more: usize) -> Result<SerializedFileWriter<Vec<u8>>, ParquetError> {
        let expected = self.bytes() * 9 / 8 + more + self.columns.len() * 512;
        self.file.inner_mut().reserve(expected);
        let mut group = self.file.next_row_group()?;
        for column in self.columns {
            match column {
                Column::Own(chunk) => {
                    chunk.finish().and_then(|(content, closed)| group.append_column(&content, closed))?
                }
                Column::Library(leaves) => {
                    leaves.into_iter().try_for_each(|leaf| leaf.close()?.append_to_row_group(&mut group))?
                }
            }
        }
        group.close().map(|_| self.file)
    }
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
