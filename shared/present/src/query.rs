//! `landfall query`. It needs the project's settings and not its models, which it reads as the last release left them.

use std::collections::BTreeMap;

use arrow::array::RecordBatch;
use arrow::datatypes::{DataType, SchemaRef};
use landfall_domain::release::ModelVersion;
use landfall_domain::{Error, ErrorKind, Project, Result, now};
use landfall_sql::{Batches, Engine, Fault, Mention, Purpose, SqlError, Statement};
use landfall_store::{Lake, paths};
use landfall_table::Table;

use crate::catalog::{Catalog, MODEL_SCHEMAS, Stored, resolve, snapshot_at, tables};
use crate::ledger_tables::{Columns, table};
use crate::step::{MEMORY_VARIABLE, limits};
use crate::{Input, last_release};

/// A query's result, worked out as it is read.
pub struct Rows {
    schema: SchemaRef,
    batches: Batches,
}

impl Rows {
    pub fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    fn of(batch: RecordBatch) -> Self {
        Self { schema: batch.schema(), batches: Box::new([Ok(batch)].into_iter()) }
    }
}

impl Iterator for Rows {
    type Item = Result<RecordBatch>;

    fn next(&mut self) -> Option<Self::Item> {
        self.batches.next()
    }
}

/// SQL that cannot be planned is an error of kind `Settings`.
pub fn query(lake: &Lake, project: &Project, sql: &str) -> Result<Rows> {
    let wrong = |error| explained(error, ErrorKind::Settings);
    let failed = |error| explained(error, ErrorKind::Failed);
    let statement = Statement::parse(sql).map_err(wrong)?;
    let published: BTreeMap<String, ModelVersion> =
        last_release(lake)?.map(|release| release.models).unwrap_or_default();
    let schema = |model: &ModelVersion| MODEL_SCHEMAS.into_iter().find(|schema| *schema == model.schema);
    let models = published.iter().filter_map(|(name, model)| Some((name.clone(), schema(model)?))).collect();
    if statement.purpose == Purpose::ShowTables {
        let tables = tables(project, &models);
        let of = Columns(&tables);
        return table([("table_schema", of.text(|table| table.0)), ("table_name", of.text(|table| &table.1))])
            .map(Rows::of);
    }
    let engine = Engine::new(now(), limits(None, None)?).map_err(failed)?;
    let mut catalog = Catalog::new(lake, project, BTreeMap::new());
    let relation = |mention: &Mention| match resolve(&mention.parts, project, &models).map_err(SqlError::new)? {
        Input::Model(name) => {
            let folder = paths::model(&published[&name].schema, &name);
            let snapshot = snapshot_at(&Table::new(&lake.tables, folder.clone()), published[&name].table)?;
            Ok(Stored::of(folder, &snapshot).relation(lake))
        }
        input => catalog.relation(&input, &engine),
    };
    let relations = statement.tables.iter().map(relation).collect::<Result<_, SqlError>>().map_err(wrong)?;
    let plan = engine.plan(&statement, relations).map_err(wrong)?;
    let schema = engine.schema(&plan).map_err(wrong)?;
    if statement.purpose == Purpose::Describe {
        let of = Columns(schema.fields());
        return table([
            ("column_name", of.text(|field| field.name())),
            ("data_type", of.text(|field| type_name(field.data_type()))),
        ])
        .map(Rows::of);
    }
    let rows = engine.rows(&plan).map_err(failed)?;
    Ok(Rows { schema: rows.schema(), batches: Box::new(rows.map(move |batch| batch.map_err(failed))) })
}

fn explained(error: SqlError, kind: ErrorKind) -> Error {
    let message = match (error.fault, error.place) {
        (Fault::Lake(error), _) => return error,
        (Fault::TooLarge, _) => format!("the query is too large: {}. Raise {MEMORY_VARIABLE}", error.message),
        (_, Some((line @ 2.., _))) => format!("line {line}: {}", error.message),
        _ => error.message,
    };
    Error { kind, message }
}

/// A type in the words of landfall.yml.
fn type_name(kind: &DataType) -> String {
    match kind {
        DataType::Null => "no values yet".into(),
        DataType::Decimal128(precision, scale) => format!("decimal({precision},{scale})"),
        DataType::Date32 => "date".into(),
        DataType::Timestamp(..) => "timestamp".into(),
        DataType::List(item) => format!("{}[]", type_name(item.data_type())),
        _ if kind.is_string() => "text".into(),
        _ if kind.is_integer() => "integer".into(),
        _ if kind.is_floating() => "float".into(),
        _ => kind.to_string().to_lowercase(),
    }
}
