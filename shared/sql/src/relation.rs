//! The things that a name in SQL can stand for.

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::{DataType, Field, Fields, Schema, SchemaRef};
use datafusion::catalog::TableProvider;
use datafusion::datasource::ViewTable;
use landfall_domain::Result;
use landfall_table::{DataFile, Part, Rows, Table};

use crate::Plan;
use crate::scan::{Piece, Scan};

pub type Batches = Box<dyn Iterator<Item = Result<RecordBatch>> + Send>;

/// Nothing is read until a plan runs. Columns are matched by name, and narrower types are widened.
#[derive(Debug, Clone)]
pub struct Relation(pub(crate) Arc<dyn TableProvider>);

impl Relation {
    /// These files of a Delta table, committed or not, with the columns of `schema`.
    pub fn files(table: &Table, schema: &Schema, files: &[DataFile]) -> Self {
        Self::of(schema, files.iter().map(|file| Piece::File(table.clone(), file.clone().into())))
    }

    /// Rows of Parquet parts, each with the function that opens it.
    pub fn parts<F>(schema: &Schema, parts: impl IntoIterator<Item = (F, Rows)>) -> Self
    where
        F: Fn() -> Result<Part> + Send + Sync + 'static,
    {
        Self::of(schema, parts.into_iter().map(|(open, rows)| Piece::Part(Arc::new(open), rows.into())))
    }

    /// Whatever these functions give. They may block.
    pub fn streams<F>(schema: &Schema, streams: impl IntoIterator<Item = F>) -> Self
    where
        F: Fn() -> Result<Batches> + Send + Sync + 'static,
    {
        Self::of(schema, streams.into_iter().map(|open| Piece::Stream(Arc::new(open))))
    }

    pub fn rows(batch: RecordBatch) -> Self {
        Self::streams(&batch.schema(), [move || Ok(Box::new([Ok(batch.clone())].into_iter()) as Batches)])
    }

    /// A plan, which becomes part of each plan that reads it.
    pub fn view(plan: &Plan) -> Self {
        Self(Arc::new(ViewTable::new(plan.0.clone(), None)))
    }

    fn of(schema: &Schema, pieces: impl Iterator<Item = Piece>) -> Self {
        let schema = retyped(schema, &DataType::Utf8, &DataType::Utf8View);
        Self(Arc::new(Scan { schema, pieces: pieces.collect() }))
    }
}

/// The schema with one type in place of another, and every column nullable.
pub(crate) fn retyped(schema: &Schema, from: &DataType, to: &DataType) -> SchemaRef {
    let kind = |own: &DataType| if own == from { to } else { own }.clone();
    let fields = schema.fields().iter().map(|field| Field::new(field.name(), kind(field.data_type()), true));
    Arc::new(Schema::new(fields.collect::<Fields>()))
}
