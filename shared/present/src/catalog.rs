//! What names in SQL mean, and the tables outside the models. Each is pinned when it is first asked for.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use landfall_domain::release::{InputVersion, Inputs, TableVersion};
use landfall_domain::settings::{Source, Strategy, suggestion};
use landfall_domain::{Batch, Digest, Error, Project, Result, Slice, Staging, State, lineage};
use landfall_sql::{Batches, Engine, Relation, SqlError, Statement, quoted};
use landfall_store::{Lake, paths};
use landfall_table::{
    DataFile, Part, RoaringBitmap, Rows, Snapshot, Table, quarantine_schema, source_schema, timestamp_type,
};

use crate::ledger_tables;

pub(crate) const MODEL_SCHEMAS: [&str; 3] = ["staging", "intermediate", "marts"];
const SOURCE_SCHEMAS: [&str; 6] = ["raw", "staged", "quarantine", "integration", "history", "conflicts"];
/// `ref()` and `source()` write a source as `source.<its name>.<the name that was typed>`.
pub(crate) const SOURCE_CATALOG: &str = "source";

/// Something that SQL reads.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Input {
    Model(String),
    /// A source's current rows, without their lineage.
    Source(String),
    /// A schema such as `staged`, and a source.
    SourceTable(&'static str, String),
    Ledger(&'static str),
}

impl Input {
    pub fn model(&self) -> Option<&str> {
        if let Self::Model(name) = self { Some(name) } else { None }
    }

    pub fn source(&self) -> Option<&str> {
        if let Self::Source(name) | Self::SourceTable(_, name) = self { Some(name) } else { None }
    }
}

/// A model's name, or the table that is read.
impl fmt::Display for Input {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Model(name) => f.write_str(name),
            Self::Source(name) => write!(f, "integration.{name}"),
            Self::SourceTable(schema, name) => write!(f, "{schema}.{name}"),
            Self::Ledger(name) => write!(f, "ledger.{name}"),
        }
    }
}

/// The source that `x` or `stg_x` means.
pub(crate) fn source_for(name: &str, exists: impl Fn(&str) -> bool) -> Option<&str> {
    [name].into_iter().chain(name.strip_prefix("stg_")).find(|name| exists(name))
}

/// Every table, by schema and name. `models` gives each model's schema.
pub(crate) fn tables(project: &Project, models: &BTreeMap<String, &'static str>) -> Vec<(&'static str, String, Input)> {
    let mut tables: Vec<_> =
        models.iter().map(|(name, schema)| (*schema, name.clone(), Input::Model(name.clone()))).collect();
    for schema in SOURCE_SCHEMAS {
        let sources = project
            .settings
            .sources
            .values()
            .filter(|source| schema != "history" || source.strategy == Strategy::ScdType2);
        tables.extend(
            sources.map(|source| (schema, source.name.clone(), Input::SourceTable(schema, source.name.clone()))),
        );
    }
    tables.extend(ledger_tables::NAMES.map(|name| ("ledger", name.to_owned(), Input::Ledger(name))));
    tables
}

/// A name with no schema means what `ref()` would make of it.
pub(crate) fn resolve(
    parts: &[String],
    project: &Project,
    models: &BTreeMap<String, &'static str>,
) -> Result<Input, String> {
    let is_source = |name: &str| project.settings.sources.contains_key(name);
    match parts {
        [name] if models.contains_key(name) => return Ok(Input::Model(name.clone())),
        [schema, name] if models.get(name) == Some(&schema.as_str()) => return Ok(Input::Model(name.clone())),
        [name] if let Some(source) = source_for(name, is_source) => return Ok(Input::Source(source.to_owned())),
        [catalog, source, _] if catalog == SOURCE_CATALOG && is_source(source) => {
            return Ok(Input::Source(source.clone()));
        }
        _ => {}
    }
    let (typed, known) = (parts.join("."), tables(project, models));
    let names: Vec<String> = known.iter().map(|(schema, name, _)| format!("{schema}.{name}")).collect();
    if let Some(found) = names.iter().position(|name| *name == typed && parts.len() == 2) {
        return Ok(known[found].2.clone());
    }
    let hint = match parts {
        [schema, name] if schema == "history" && is_source(name) => {
            "Only a source with `strategy: scd_type2` has one".into()
        }
        [schema, name]
            if MODEL_SCHEMAS.contains(&schema.as_str())
                && project.files.keys().any(|file| file.ends_with(&format!("/{name}.sql")))
                && !models.contains_key(name) =>
        {
            "The model is disabled or ephemeral, or no release has published it yet".into()
        }
        _ => suggestion(&typed, names.iter().map(String::as_str)).unwrap_or_else(|| "SHOW TABLES lists them".into()),
    };
    Err(format!("there is no table {typed}. {hint}"))
}

pub(crate) fn version_of(snapshot: &Snapshot) -> TableVersion {
    TableVersion { version: snapshot.version, committed_millis: snapshot.committed_at.timestamp_millis() }
}

/// A version that was recorded earlier.
pub(crate) fn snapshot_at(table: &Table, wanted: TableVersion) -> Result<Snapshot> {
    let snapshot = table.at(wanted.version)?;
    if version_of(&snapshot) != wanted {
        return Err(Error::failed(format!("{} has been rebuilt since. Run `landfall run`", table.location())));
    }
    Ok(snapshot)
}

/// Files in a table's folder.
#[derive(Clone)]
pub(crate) struct Stored {
    pub folder: String,
    pub schema: SchemaRef,
    pub files: Vec<DataFile>,
}

impl Stored {
    pub fn of(folder: String, snapshot: &Snapshot) -> Self {
        Self { folder, schema: snapshot.schema.clone(), files: snapshot.files.clone() }
    }

    pub fn table(&self, lake: &Lake) -> Table {
        Table::new(&lake.tables, self.folder.clone())
    }

    pub fn relation(&self, lake: &Lake) -> Relation {
        Relation::files(&self.table(lake), &self.schema, &self.files)
    }
}

/// The batches whose rows a source's staged, quarantine, raw and conflicts tables show.
struct Received {
    schema: SchemaRef,
    epoch: String,
    batches: Vec<Batch>,
}

pub(crate) struct Catalog<'a> {
    lake: &'a Lake,
    project: &'a Project,
    /// Versions that were pinned by an earlier call.
    earlier: Inputs,
    snapshots: BTreeMap<String, Option<Arc<Snapshot>>>,
    received: BTreeMap<String, Arc<Received>>,
}

impl<'a> Catalog<'a> {
    pub fn new(lake: &'a Lake, project: &'a Project, earlier: Inputs) -> Self {
        Self { lake, project, earlier, snapshots: BTreeMap::new(), received: BTreeMap::new() }
    }

    /// The folder of an input that is a Delta table.
    pub fn folder(input: &Input) -> Option<String> {
        match input {
            Input::Source(source) | Input::SourceTable("integration", source) => Some(paths::integration(source)),
            Input::SourceTable("history", source) => Some(paths::history(source)),
            _ => None,
        }
    }

    pub fn snapshot(&mut self, input: &Input) -> Result<Option<Arc<Snapshot>>> {
        let Some(folder) = Self::folder(input) else { return Ok(None) };
        if !self.snapshots.contains_key(&folder) {
            let table = Table::new(&self.lake.tables, folder.clone());
            let snapshot = match self.earlier.get(&input.to_string()) {
                Some(InputVersion::Table(version)) => Some(snapshot_at(&table, *version)?),
                Some(InputVersion::Hash(_)) => None,
                None => table.latest()?,
            };
            self.snapshots.insert(folder.clone(), snapshot.map(Arc::new));
        }
        Ok(self.snapshots[&folder].clone())
    }

    fn received(&mut self, source: &Source) -> Result<Arc<Received>> {
        if !self.received.contains_key(&source.name) {
            // Batches first: the schema only widens, so it then covers every one of them.
            let mut batches: Vec<Batch> =
                self.lake.all_batches(&source.name)?.into_iter().map(|batch| batch.value).collect();
            batches.retain(|batch| !batch.is_retracted() && batch.state() != State::Duplicate);
            batches.sort_by_cached_key(|batch| batch.receipt.arrival());
            let (schema, epoch) = self
                .lake
                .source_state(&source.name)?
                .map(|state| (state.value.schema, state.value.epoch))
                .unwrap_or_default();
            let schema = source_schema(&schema.columns(source));
            self.received.insert(source.name.clone(), Arc::new(Received { schema, epoch, batches }));
        }
        Ok(self.received[&source.name].clone())
    }

    /// Changes whenever the input's rows may have.
    pub fn version(&mut self, input: &Input) -> Result<InputVersion> {
        if let Some(version) = self.earlier.get(&input.to_string()) {
            return Ok(version.clone());
        }
        if let Some(snapshot) = self.snapshot(input)? {
            return Ok(InputVersion::Table(version_of(&snapshot)));
        }
        let mut facts = Vec::new();
        if let Some(source) = input.source().map(|name| self.project.source(name)).transpose()? {
            facts.push(source.fingerprint.to_string());
            if Self::folder(input).is_none() {
                let received = self.received(source)?;
                facts.push(received.epoch.clone());
                facts.extend(
                    received.batches.iter().map(|batch| format!("{}{}", batch.id(), received.staging(batch).is_some())),
                );
            }
        } else if *input != Input::Ledger("releases") {
            // A model of the releases does not cause a release, or they would never stop.
            let batches = ledger_tables::all_batches(self.lake, self.project)?;
            facts.extend(
                batches.iter().map(|batch| format!("{}{}{}", batch.id(), batch.change, batch.state().as_str())),
            );
        }
        Ok(InputVersion::Hash(Digest::of_parts(facts).short(16)))
    }

    /// Whether the input is a source's table that has no columns yet, declared or seen.
    pub fn is_bare(&mut self, input: &Input) -> Result<bool> {
        let schema = match (self.stored(input)?, input) {
            (Some(stored), _) => stored.schema,
            (None, Input::SourceTable("raw" | "staged" | "conflicts", source)) => {
                self.received(self.project.source(source)?)?.schema.clone()
            }
            _ => return Ok(false),
        };
        Ok(!schema.fields().iter().any(|field| is_data(field.name())))
    }

    /// An input that is a Delta table. Before its first commit it has the declared columns.
    pub fn stored(&mut self, input: &Input) -> Result<Option<Stored>> {
        let (Some(folder), Some(source)) = (Self::folder(input), input.source()) else { return Ok(None) };
        let mut stored = match self.snapshot(input)? {
            Some(snapshot) => Stored::of(folder, &snapshot),
            None => Stored { folder, schema: declared_schema(self.project.source(source)?, input), files: Vec::new() },
        };
        if let Input::Source(_) = input {
            let data = stored.schema.fields().iter().filter(|field| is_data(field.name()));
            stored.schema = Arc::new(Schema::new(data.cloned().collect::<Vec<_>>()));
        }
        Ok(Some(stored))
    }

    pub fn relation(&mut self, input: &Input, engine: &Engine) -> Result<Relation, SqlError> {
        if let Some(stored) = self.stored(input)? {
            return Ok(stored.relation(self.lake));
        }
        let (layer, source) = match input {
            Input::SourceTable(layer, source) => (*layer, self.project.source(source)?),
            Input::Ledger(name) => return Ok(Relation::rows(ledger_tables::read(name, self.lake, self.project)?)),
            _ => return Err(SqlError::new(format!("there is no table {input}"))),
        };
        let received = self.received(source)?;
        let staged =
            || self.slices(&received, &received.schema, paths::staged(&source.name), |staging| &staging.staged);
        Ok(match layer {
            "raw" => self.raw(&received, source),
            "quarantine" => self.slices(&received, &quarantine_schema(), paths::quarantine(&source.name), |staging| {
                &staging.quarantined
            }),
            "conflicts" => {
                Relation::view(&engine.plan(&Statement::parse(&conflicts(source, &received.schema))?, vec![staged()])?)
            }
            _ => staged(),
        })
    }

    fn slices(
        &self,
        received: &Received,
        schema: &Schema,
        folder: String,
        pick: fn(&Staging) -> &Vec<Slice>,
    ) -> Relation {
        let mut parts = indexmap::IndexMap::<(&str, u64), RoaringBitmap>::new();
        for slice in received.batches.iter().filter_map(|batch| received.staging(batch)).flat_map(pick) {
            parts.entry((&slice.part, slice.bytes)).or_default().insert_range(slice.start..slice.start + slice.rows);
        }
        let part = |((name, bytes), rows)| {
            let (store, path) = (self.lake.tables.clone(), format!("{folder}/{name}"));
            (move || Part::open(&store, path.clone(), bytes), Rows::Only(rows))
        };
        Relation::parts(schema, parts.into_iter().map(part))
    }

    fn raw(&self, received: &Received, source: &Source) -> Relation {
        let as_text = |field: &Arc<Field>| {
            if is_data(field.name()) { Field::new(field.name(), DataType::Utf8, true) } else { Field::clone(field) }
        };
        let schema = Schema::new(received.schema.fields().iter().map(as_text).collect::<Vec<_>>());
        let source = Arc::new(source.clone());
        let stream = |batch: &Batch| {
            let (raw, source, receipt) = (self.lake.raw.clone(), source.clone(), batch.receipt.clone());
            move || {
                let (batches, receipt) = (landfall_formats::text_batches(&raw, &receipt, &source)?, receipt.clone());
                Ok(Box::new(batches.map(move |rows| ledger_tables::with_lineage(&rows?, &receipt))) as Batches)
            }
        };
        Relation::streams(&schema, received.batches.iter().map(stream))
    }
}

impl Received {
    /// While a source is staged again, only the batches that have been show.
    fn staging<'b>(&self, batch: &'b Batch) -> Option<&'b Staging> {
        batch.staging.as_ref().filter(|staging| staging.epoch == self.epoch && staging.rejection.is_none())
    }
}

fn is_data(column: &str) -> bool {
    !lineage::ALL.contains(&column) && ![lineage::VALID_FROM, lineage::VALID_TO].contains(&column)
}

fn declared_schema(source: &Source, input: &Input) -> SchemaRef {
    let schema = source_schema(&landfall_domain::schema::Schema::default().columns(source));
    let Input::SourceTable("history", _) = input else { return schema };
    let kind = if source.revision.is_empty() { timestamp_type() } else { DataType::Null };
    let validity = [lineage::VALID_FROM, lineage::VALID_TO].map(|name| Arc::new(Field::new(name, kind.clone(), true)));
    Arc::new(Schema::new([&schema.fields()[..], &validity].concat()))
}

/// SQL over `staged` for the rows that share a key and revision but differ.
fn conflicts(source: &Source, schema: &Schema) -> String {
    let mut shared: Vec<&str> = source.key.iter().chain(&source.revision).map(String::as_str).collect();
    if source.key.is_empty() || shared.iter().any(|name| schema.index_of(name).is_err()) {
        return "SELECT * FROM staged WHERE false".into();
    }
    if source.strategy == Strategy::Snapshot {
        // Snapshots are meant to differ from each other.
        shared.extend(
            source.per.iter().map(String::as_str).chain(source.revision.is_empty().then_some(lineage::BATCH_ID)),
        );
    }
    shared.sort_unstable();
    shared.dedup();
    let data = schema
        .fields()
        .iter()
        .map(|field| field.name().as_str())
        .filter(|name| is_data(name) && !shared.contains(name));
    let list = |names: &[&str]| names.iter().map(|name| quoted(name)).collect::<Vec<_>>().join(", ");
    let (group, all) = (list(&shared), list(&shared.iter().copied().chain(data).collect::<Vec<_>>()));
    let same: Vec<String> =
        shared.iter().map(|name| format!("(l.{0} IS NOT DISTINCT FROM r.{0})", quoted(name))).collect();
    let repeated = |rows: &str| {
        format!(
            "LEFT SEMI JOIN (SELECT {group} FROM {rows} GROUP BY {group} HAVING count(*) > 1) r ON {}",
            same.join(" AND ")
        )
    };
    // Whole rows are compared only where the key and revision repeat.
    let variants = format!("(SELECT DISTINCT {all} FROM staged l {})", repeated("staged"));
    format!("SELECT * FROM staged l {}", repeated(&variants))
}
