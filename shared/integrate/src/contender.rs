//! A Parquet file whose rows take part in a merge.

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use landfall_domain::{Error, Result};
use landfall_store::Store;
use landfall_table::{DataFile, KeyIndex, Part, RoaringBitmap, Rows, Table};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Role {
    /// A staged part.
    Incoming,
    /// A file that the table has.
    Current,
    Tombstones,
}

#[derive(Clone)]
pub struct Contender {
    pub role: Role,
    pub file: DataFile,
    /// Whether the table can hold the file as it is.
    pub fits: bool,
    /// The rows that are out. `None` while they are still just those of the file's deletion vector.
    pub dead: Option<RoaringBitmap>,
    /// An incoming part's rows that delete their key.
    pub deletes: RoaringBitmap,
    /// Kept open where there are few enough.
    pub part: Option<Arc<Part>>,
}

/// Reads contenders, wherever they lie.
#[derive(Clone, Copy)]
pub struct Reader<'a> {
    pub store: &'a Arc<dyn Store>,
    pub table: &'a Table,
}

impl Contender {
    pub fn held(role: Role, file: &DataFile, fits: bool) -> Self {
        Self { role, file: file.clone(), fits, dead: None, deletes: RoaringBitmap::new(), part: None }
    }

    pub fn live_rows(&self) -> u32 {
        self.dead.as_ref().map_or(self.file.live_rows(), |dead| self.file.rows() - dead.len() as u32)
    }

    pub fn part(&self, store: &Arc<dyn Store>) -> Result<Arc<Part>> {
        let origin =
            || self.file.origin().ok_or_else(|| Error::failed(format!("{} is no staged part", self.file.path)));
        self.part.clone().map_or_else(|| Part::open(store, origin()?.to_owned(), self.file.size).map(Arc::new), Ok)
    }
}

impl Reader<'_> {
    pub fn dead(self, contender: &Contender) -> Result<RoaringBitmap> {
        contender.dead.clone().map_or_else(|| self.table.dead_rows(&contender.file), Ok)
    }

    /// Takes more of a contender's rows out.
    pub fn kill(self, contender: &mut Contender, rows: &RoaringBitmap) -> Result<()> {
        if !rows.is_empty() {
            contender.dead = Some(self.dead(contender)? | rows);
        }
        Ok(())
    }

    pub fn key_index(self, contender: &Contender) -> Result<KeyIndex> {
        if contender.role == Role::Incoming {
            contender.part(self.store)?.key_index()
        } else {
            self.table.key_index(&contender.file)
        }
    }

    pub fn read(
        self,
        contender: &Contender,
        schema: &SchemaRef,
        rows: &Rows,
    ) -> Result<impl Iterator<Item = Result<RecordBatch>> + use<>> {
        let part = if contender.role == Role::Incoming {
            contender.part(self.store)?
        } else {
            Arc::new(self.table.open(&contender.file)?)
        };
        part.read(schema, rows)
    }
}

/// The named columns of a table, each once. One that has no type yet, or that no file has had, is read as text.
pub fn select<'a>(schema: &Schema, names: impl IntoIterator<Item = &'a str>) -> SchemaRef {
    let mut fields: Vec<Field> = Vec::new();
    for name in names {
        let kind = schema.field_with_name(name).ok().map(Field::data_type).filter(|kind| !kind.is_null());
        if !fields.iter().any(|field| field.name() == name) {
            fields.push(Field::new(name, kind.cloned().unwrap_or(DataType::Utf8), true));
        }
    }
    Arc::new(Schema::new(fields))
}

/// Turns some columns into bytes that compare as the values do.
pub struct Encoder {
    names: Vec<String>,
    pub converter: arrow::row::RowConverter,
}

impl Encoder {
    pub fn new(schema: &Schema, names: &[String]) -> Result<Self> {
        let kind =
            |name: &String| arrow::row::SortField::new(select(schema, [name.as_str()]).field(0).data_type().clone());
        let converter = arrow::row::RowConverter::new(names.iter().map(kind).collect()).map_err(Error::failed)?;
        Ok(Self { names: names.to_vec(), converter })
    }

    /// With no columns, every row is empty.
    pub fn encode(&self, batch: &RecordBatch) -> Result<Encoded> {
        let columns: Vec<_> = self.names.iter().filter_map(|name| batch.column_by_name(name).cloned()).collect();
        Ok(Encoded(
            (!columns.is_empty())
                .then(|| self.converter.convert_columns(&columns))
                .transpose()
                .map_err(Error::failed)?,
        ))
    }
}

pub struct Encoded(Option<arrow::row::Rows>);

impl Encoded {
    #[inline]
    pub fn row(&self, row: usize) -> &[u8] {
        self.0.as_ref().map_or(&[], |rows| rows.row(row).data())
    }
}
