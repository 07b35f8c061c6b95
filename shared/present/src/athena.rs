//! Hands a model to Athena, and takes its rows back.
//!
//! Athena cannot read an old version of a Delta table, so each input is pinned as a folder of plain Parquet files.
//! While the query runs no function does: the attempt is saved beside those folders, and the next call resumes it.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::datatypes::{Field, Schema};
use landfall_domain::release::{AthenaQuery, Built, Inputs, ParquetTable, ReleaseId, Resume, TableVersion};
use landfall_domain::{Context, Digest, Result, Time};
use landfall_sql::{Relation, SqlError, fix_clock, quoted, rename_tables};
use landfall_store::{Lake, paths, unique};
use landfall_table::{DataFile, Part, Rows, Table, hive_columns, storable};
use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use crate::Input;
use crate::build::Build;
use crate::catalog::{SOURCE_CATALOG, Stored};
use crate::models::Model;
use crate::publish::{Base, Draft, Provenance};
use crate::write::{plan_over, write};

/// True in the model's rows. One more row, where it is NULL, makes Athena write the columns of an empty result.
const MARKER: &str = "landfall_row";

#[derive(Default, Serialize, Deserialize)]
pub struct Attempt {
    /// Empty until a model is handed over.
    pub id: String,
    start: Option<Start>,
    drafts: BTreeMap<String, Saved>,
    /// The fingerprint of the model that Athena was last given, and the folder for its result.
    running: Option<(String, String)>,
    #[serde(skip)]
    failure: Option<String>,
}

/// What the attempt read before it built anything.
#[derive(Serialize, Deserialize)]
struct Start {
    project: Digest,
    after: Option<ReleaseId>,
    heads: BTreeMap<String, TableVersion>,
    inputs: Inputs,
    clock: Time,
}

#[derive(Serialize, Deserialize)]
struct Saved {
    built: Built,
    provenance: Provenance,
    columns: Vec<(String, String)>,
    files: Vec<DataFile>,
}

fn folder(attempt: &str) -> String {
    format!("athena/{attempt}")
}

fn state_path(attempt: &str) -> String {
    format!("{}/attempt.json", folder(attempt))
}

impl Attempt {
    /// An attempt that is gone has ended, and then this is a new one.
    pub fn resume(lake: &Lake, resume: Option<&Resume>) -> Result<Self> {
        let Some(Resume { attempt, failure }) = resume else { return Ok(Self::default()) };
        let Some(state) = lake.tables.get(&state_path(attempt))? else { return Ok(Self::default()) };
        Ok(Self { failure: failure.clone(), ..serde_json::from_slice(&state).context(state_path(attempt))? })
    }

    /// The inputs and clock to carry on with, unless someone has published or committed since they were pinned.
    pub fn pins(&self, base: &Base, project: Digest) -> Option<(Inputs, Time)> {
        let start = self.start.as_ref().filter(|start| {
            (start.project, start.after, &start.heads) == (project, base.last_id(), &base.versions())
        })?;
        Some((start.inputs.clone(), start.clock))
    }

    /// A model that an earlier call built.
    pub fn saved(&self, name: &str, fingerprint: &str) -> Option<(Draft, Built)> {
        let saved = self.drafts.get(name).filter(|saved| saved.provenance.fingerprint == fingerprint)?;
        let fields: Option<Vec<Field>> =
            saved.columns.iter().map(|(name, kind)| Some(Field::new(name, kind.parse().ok()?, true))).collect();
        let folder = paths::model(&saved.built.schema, name);
        let rows = Stored { folder, schema: Arc::new(Schema::new(fields?)), files: saved.files.clone() };
        Some((Draft { rows, provenance: saved.provenance.clone(), committed: false }, saved.built.clone()))
    }

    /// Removes the pinned inputs and Athena's results, and first of all the state that refers to them.
    pub fn end(lake: &Lake, attempt: &str) -> Result<()> {
        lake.tables.delete(&[state_path(attempt)])?;
        lake.tables.delete(&lake.tables.list(&folder(attempt))?.into_iter().map(|entry| entry.path).collect::<Vec<_>>())
    }
}

/// Pins the model's inputs, saves the attempt, and returns the query.
pub fn hand_over(
    build: &mut Build<'_>,
    model: &Model,
    fingerprint: String,
    database: &str,
) -> Result<AthenaQuery, SqlError> {
    if build.athena.id.is_empty() {
        build.athena.id = unique();
    }
    // New for each call, since Athena writes only a new table into an empty folder.
    let (attempt, call) = (build.athena.id.clone(), unique()[..8].to_owned());
    let named =
        |part: &str| (format!("landfall_{attempt}_{call}_{part}"), format!("{}/{call}/{part}", folder(&attempt)));
    let mut tables = BTreeMap::new();
    for input in model.inputs() {
        if !tables.contains_key(input) {
            let (name, folder) = named(&tables.len().to_string());
            let columns = hive_columns(&*pin(build, input, &folder)?);
            tables.insert(
                input,
                ParquetTable { name, location: format!("{}/", build.lake.tables.location(&folder)), columns },
            );
        }
    }
    let qualified = |name: &str| format!("{}.{}", quoted(database), quoted(name));
    let select = rename_tables(&fix_clock(&model.sql.text, build.clock)?, |parts| {
        let is_named = |input: &Input| match (input, parts) {
            (Input::Model(own), [schema, name]) => {
                own == name && crate::catalog::MODEL_SCHEMAS.contains(&schema.as_str())
            }
            (Input::Source(own), [catalog, source, _]) => catalog == SOURCE_CATALOG && own == source,
            (Input::SourceTable(..) | Input::Ledger(_), _) => input.to_string() == parts.join("."),
            _ => false,
        };
        tables.iter().find(|(input, _)| is_named(input)).map(|(_, table)| qualified(&table.name))
    })?;
    let (name, result) = named("result");
    let rows = format!("SELECT *, true AS {MARKER} FROM (\n{}\n)", select.trim());
    let sql = format!(
        "CREATE TABLE {} WITH (format = 'PARQUET', external_location = '{}/') AS\n{rows}\n\
         UNION ALL SELECT no_rows.* FROM (VALUES 1) AS one (n) LEFT JOIN ({rows} LIMIT 0) AS no_rows ON true",
        qualified(&name),
        build.lake.tables.location(&result).replace('\'', "''"),
    );
    build.athena.running = Some((fingerprint, result));
    save(build)?;
    Ok(AthenaQuery { attempt, model: model.name.clone(), sql, tables: tables.into_values().collect() })
}

/// Fills `folder` with the input's rows. Files with no masked rows are copied inside the store.
fn pin(build: &mut Build<'_>, input: &Input, folder: &str) -> Result<Arc<Schema>, SqlError> {
    let lake = build.lake;
    let stored = match input.model().and_then(|name| build.done.drafts.get(name)) {
        Some(draft) => Some(draft.rows.clone()),
        None => build.catalog.stored(input)?,
    };
    let rest = match stored {
        Some(stored) => {
            let (whole, masked): (Vec<_>, _) =
                stored.files.iter().cloned().partition(|file| file.live_rows() == file.rows());
            let copy = |file: &DataFile| {
                lake.tables.copy(&format!("{}/{}", stored.folder, file.path), &format!("{folder}/{}", file.path))
            };
            whole.par_iter().try_for_each(copy)?;
            Stored { files: masked, ..stored }.relation(lake)
        }
        None => build.relation(input)?,
    };
    let plan = plan_over(&build.engine, "SELECT * FROM input", rest)?;
    write(&build.engine, &[plan], &Table::new(&lake.tables, folder.to_owned())).map(|(schema, _)| schema)
}

fn save(build: &mut Build<'_>) -> Result<()> {
    let (base, attempt) = (build.base, &mut build.athena);
    let (project, inputs) = (build.project.hash, build.inputs.clone());
    attempt.start = Some(Start { project, after: base.last_id(), heads: base.versions(), inputs, clock: build.clock });
    for built in &build.done.built {
        let Draft { rows, provenance, .. } = build.done.drafts[&built.model].clone();
        let columns =
            rows.schema.fields().iter().map(|field| (field.name().clone(), field.data_type().to_string())).collect();
        attempt
            .drafts
            .insert(built.model.clone(), Saved { built: built.clone(), provenance, columns, files: rows.files });
    }
    build.lake.tables.sync()?;
    build
        .lake
        .tables
        .replace(&state_path(&attempt.id), serde_json::to_vec(attempt).context("saving an attempt")?.into())
}

/// The model's rows, if Athena has just worked them out, written again as the model's table keeps them.
pub fn result(build: &Build<'_>, model: &Model, fingerprint: &str) -> Result<Option<Stored>, SqlError> {
    let Some((_, result)) = build.athena.running.as_ref().filter(|(running, _)| running == fingerprint) else {
        return Ok(None);
    };
    if let Some(cause) = &build.athena.failure {
        return Err(SqlError::new(format!("Athena failed: {cause}")));
    }
    let store = &build.lake.tables;
    let open = |entry: landfall_store::Entry| {
        let store = store.clone();
        (move || Part::open(&store, entry.path.clone(), entry.bytes), Rows::all())
    };
    let parts: Vec<_> = store.list(result)?.into_iter().filter(|entry| entry.bytes > 0).map(open).collect();
    // A repeated call finds the query that follows its own not yet run.
    let Some((first, _)) = parts.first() else { return Ok(None) };
    let written = first()?.schema().clone();
    let fields = written.fields().iter().map(|field| Field::new(field.name(), storable(field.data_type()), true));
    let relation = Relation::parts(&Schema::new(fields.collect::<Vec<_>>()), parts);
    let plan = plan_over(&build.engine, &format!("SELECT * EXCLUDE ({MARKER}) FROM result WHERE {MARKER}"), relation)?;
    let folder = paths::model(model.schema, &model.name);
    let (schema, files) = write(&build.engine, &[plan], &Table::new(store, folder.clone()))?;
    Ok(Some(Stored { folder, schema, files }))
}
