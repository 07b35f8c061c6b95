//! Runs plans into new Parquet files in a table's folder, where no reader sees them.

use std::collections::HashSet;
use std::sync::Arc;

use arrow::array::{AsArray, RecordBatch};
use arrow::datatypes::{DataType, Decimal128Type, Field, Schema, SchemaRef};
use landfall_domain::limits::DIGITS;
use landfall_sql::{Engine, Plan, Relation, Rows, SqlError, Statement};
use landfall_table::{DataFile, Table, conform, storable};

/// A core's share of a result gets files of its own past this size. Smaller shares go into one file together.
const OWN_FILE_BYTES: usize = 4 << 20;

/// A plan for `sql`, whose one table is `relation`.
pub fn plan_over(engine: &Engine, sql: &str, relation: Relation) -> Result<Plan, SqlError> {
    engine.plan(&Statement::parse(sql)?, vec![relation])
}

/// The columns of a result as a Delta table keeps them. One that has no type yet stays so.
fn stored_schema(result: &Schema) -> Result<SchemaRef, SqlError> {
    let mut names = HashSet::new();
    if let Some(twice) = result.fields().iter().find(|field| !names.insert(field.name().to_lowercase())) {
        return Err(SqlError::new(format!("two columns are named `{}`. Rename one with AS", twice.name())));
    }
    let typed = result.fields().iter().any(|field| !field.data_type().is_null());
    let kind = |own: &DataType| if own.is_null() && typed { DataType::Null } else { storable(own) };
    Ok(Arc::new(Schema::new(
        result.fields().iter().map(|field| Field::new(field.name(), kind(field.data_type()), true)).collect::<Vec<_>>(),
    )))
}

fn checked(batch: &RecordBatch, schema: &SchemaRef) -> Result<RecordBatch, SqlError> {
    let batch = conform(batch, schema).map_err(SqlError::new)?;
    for column in batch.columns().iter().filter(|column| matches!(column.data_type(), DataType::Decimal128(DIGITS, _)))
    {
        column.as_primitive::<Decimal128Type>().validate_decimal_precision(DIGITS)?;
    }
    Ok(batch)
}

/// The plans must have the same columns.
pub fn write(engine: &Engine, plans: &[Plan], table: &Table) -> Result<(SchemaRef, Vec<DataFile>), SqlError> {
    let share = |mut rows: Rows| {
        let schema = stored_schema(&rows.schema())?;
        let (mut held, mut bytes) = (Vec::new(), 0);
        while bytes < OWN_FILE_BYTES {
            let Some(batch) = rows.next().transpose()? else { return Ok((schema, held, Vec::new())) };
            bytes += batch
                .columns()
                .iter()
                .map(|column| column.to_data().get_slice_memory_size())
                .sum::<Result<usize, _>>()?;
            held.push(batch);
        }
        let files = write_files(table, &schema, held.into_iter().map(Ok).chain(rows))?;
        Ok((schema, Vec::new(), files))
    };
    let (mut schema, mut small, mut files) = (Arc::new(Schema::empty()), Vec::new(), Vec::new());
    for plan in plans {
        for (own, held, written) in engine.each_share(plan, share)? {
            schema = own;
            small.extend(held);
            files.extend(written);
        }
    }
    files.extend(write_files(table, &schema, small.into_iter().map(Ok))?);
    Ok((schema, files))
}

fn write_files(
    table: &Table,
    schema: &SchemaRef,
    batches: impl Iterator<Item = Result<RecordBatch, SqlError>>,
) -> Result<Vec<DataFile>, SqlError> {
    let mut writer = table.writer(schema, &[]);
    for batch in batches {
        writer.push(&checked(&batch?, schema)?)?;
    }
    Ok(writer.finish()?)
}
