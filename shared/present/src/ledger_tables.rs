//! The ledger's records as rows: `ledger.batches`, `ledger.releases` and `ledger.schemas`.

use std::collections::BTreeSet;
use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array, RecordBatch, StringArray, TimestampMicrosecondArray};
use landfall_domain::{Batch, Context, Project, Receipt, Result, Time, lineage};
use landfall_store::Lake;
use landfall_table::timestamp_type;
use serde_json::Value;

pub const NAMES: [&str; 3] = ["batches", "releases", "schemas"];

/// Makes a column from each of some records.
pub struct Columns<'a, T>(pub &'a [T]);

impl<'a, T> Columns<'a, T> {
    pub fn text<S: AsRef<str>>(&self, of: impl Fn(&'a T) -> S) -> ArrayRef {
        self.maybe_text(|record| Some(of(record)))
    }

    fn maybe_text<S: AsRef<str>>(&self, of: impl Fn(&'a T) -> Option<S>) -> ArrayRef {
        Arc::new(self.0.iter().map(of).collect::<StringArray>())
    }

    fn number(&self, of: impl Fn(&T) -> Option<u64>) -> ArrayRef {
        Arc::new(self.0.iter().map(|record| of(record).map(|number| number as i64)).collect::<Int64Array>())
    }

    fn time(&self, of: impl Fn(&T) -> Time) -> ArrayRef {
        let micros = self.0.iter().map(|record| of(record).timestamp_micros());
        Arc::new(TimestampMicrosecondArray::from_iter_values(micros).with_data_type(timestamp_type()))
    }
}

pub fn table<'a>(columns: impl IntoIterator<Item = (&'a str, ArrayRef)>) -> Result<RecordBatch> {
    RecordBatch::try_from_iter(columns).context("arranging rows")
}

/// Those of the project, and those that it once had.
fn sources(lake: &Lake, project: &Project) -> Result<BTreeSet<String>> {
    Ok(lake.source_names()?.into_iter().chain(project.settings.sources.keys().cloned()).collect())
}

/// Every source's batches, in the order of arrival.
pub fn all_batches(lake: &Lake, project: &Project) -> Result<Vec<Batch>> {
    let mut batches = Vec::new();
    for source in sources(lake, project)? {
        batches.extend(lake.all_batches(&source)?.into_iter().map(|batch| batch.value));
    }
    batches.sort_by_cached_key(|batch| batch.receipt.arrival());
    Ok(batches)
}

pub fn read(name: &str, lake: &Lake, project: &Project) -> Result<RecordBatch> {
    match name {
        "batches" => batches(&all_batches(lake, project)?),
        "releases" => releases(lake),
        _ => schemas(lake, project),
    }
}

fn joined(items: &[String]) -> Option<String> {
    (!items.is_empty()).then(|| items.join("; "))
}

fn batches(batches: &[Batch]) -> Result<RecordBatch> {
    let of = Columns(batches);
    table([
        ("batch_id", of.text(|batch| batch.id().as_str())),
        ("source", of.text(|batch| &batch.receipt.source)),
        ("file", of.text(|batch| &batch.receipt.file)),
        ("sha256", of.text(|batch| batch.receipt.sha256.to_string())),
        ("bytes", of.number(|batch| Some(batch.receipt.bytes))),
        ("arrived_at", of.time(|batch| batch.receipt.arrived_at)),
        ("state", of.text(|batch| batch.state().as_str())),
        ("rows_read", of.number(|batch| Some(batch.counts().read))),
        ("rows_staged", of.number(|batch| Some(batch.counts().staged))),
        ("rows_quarantined", of.number(|batch| Some(batch.counts().quarantined))),
        ("rows_skipped", of.number(|batch| Some(batch.counts().skipped))),
        ("error", of.maybe_text(Batch::error)),
        ("recognised", of.maybe_text(|batch| joined(&batch.staging.as_ref()?.recognised))),
        ("notes", of.maybe_text(|batch| joined(&batch.staging.as_ref()?.notes))),
        (
            "retraction_reason",
            of.maybe_text(|batch| batch.retraction.as_ref().filter(|_| batch.is_retracted())?.reason.as_ref()),
        ),
        ("raw", of.text(|batch| &batch.receipt.raw)),
    ])
}

fn releases(lake: &Lake) -> Result<RecordBatch> {
    fn object<'a>(members: impl Iterator<Item = (&'a String, Value)>) -> String {
        Value::Object(members.map(|(name, value)| (name.clone(), value)).collect()).to_string()
    }
    let mut releases = crate::releases(lake, None)?;
    releases.reverse();
    let of = Columns(&releases);
    let version = |input: &landfall_domain::release::InputVersion| match input {
        landfall_domain::release::InputVersion::Table(table) => Value::from(table.version),
        landfall_domain::release::InputVersion::Hash(hash) => Value::from(hash.as_str()),
    };
    table([
        ("release_id", of.number(|release| Some(release.id))),
        ("published_at", of.time(|release| release.published_at)),
        ("clock", of.time(|release| release.clock)),
        ("built", of.maybe_text(|release| joined(&release.built))),
        ("inputs", of.text(|release| object(release.inputs.iter().map(|(name, input)| (name, version(input)))))),
        (
            "models",
            of.text(|release| object(release.models.iter().map(|(name, model)| (name, model.table.version.into())))),
        ),
        (
            "controls",
            of.text(|release| {
                object(release.controls.iter().map(|control| (&control.name, control.value.clone().into())))
            }),
        ),
        ("tests", of.number(|release| Some(release.tests.len() as u64))),
        ("project_hash", of.text(|release| release.project.to_string())),
        ("environment", of.text(|release| &release.environment)),
        ("rollback_to", of.number(|release| Some(release.rollback.as_ref()?.to))),
        ("reason", of.maybe_text(|release| release.rollback.as_ref()?.reason.as_ref())),
    ])
}

/// Each batch that added a column or changed a type.
fn schemas(lake: &Lake, project: &Project) -> Result<RecordBatch> {
    let mut rows = Vec::new();
    for source in sources(lake, project)? {
        let mut versions = lake.source_state(&source)?.map(|state| state.value.schema.versions).unwrap_or_default();
        versions.retain(|version| !version.changes.is_empty());
        rows.extend(versions.into_iter().zip(1..).map(|(version, number)| (source.clone(), number, version)));
    }
    let of = Columns(&rows);
    table([
        ("source", of.text(|row| &row.0)),
        ("version", of.number(|row| Some(row.1))),
        ("batch_id", of.text(|row| row.2.arrival.batch_id.as_str())),
        ("file", of.text(|row| &row.2.arrival.file)),
        ("arrived_at", of.time(|row| row.2.arrival.at)),
        ("changes", of.text(|row| &row.2.changes)),
    ])
}

/// A file's rows, with the columns that say which batch they are from.
pub fn with_lineage(rows: &RecordBatch, receipt: &Receipt) -> Result<RecordBatch> {
    let receipts = vec![receipt; rows.num_rows()];
    let of = Columns(&receipts);
    let own = rows.schema_ref().fields().iter().map(|field| field.name().as_str()).zip(rows.columns().iter().cloned());
    table(own.chain([
        (lineage::BATCH_ID, of.text(|receipt| receipt.batch_id.as_str())),
        (lineage::ARRIVED_AT, of.time(|receipt| receipt.arrived_at)),
        (lineage::FILE, of.text(|receipt| &receipt.file)),
    ]))
}
