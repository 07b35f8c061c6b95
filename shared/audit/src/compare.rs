//! `replay --check`: replays raw into a scratch lake, and compares each table with the published one.
//!
//! Tables are compared by a digest that depends on neither the order of rows nor the layout of files.

use std::collections::BTreeSet;
use std::fmt;
use std::path::Path;
use std::sync::Arc;

use arrow::row::{RowConverter, SortField};
use landfall_domain::release::{PresentOutcome, PresentRequest};
use landfall_domain::settings::Strategy;
use landfall_domain::{Context, ErrorKind, Progress, Project, Result};
use landfall_present::{Models, last_release, present, query};
use landfall_store::{Lake, Sqlite, Store};
use xxhash_rust::xxh3::xxh3_128;

use crate::prepare_replay;

/// What a table holds.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Content {
    /// Names and types.
    pub columns: Vec<String>,
    pub rows: u64,
    /// The sum of the rows' hashes.
    pub digest: u128,
}

impl fmt::Display for Content {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "rows {}, digest {:032x}", self.rows, self.digest)
    }
}

/// One table. An error says why that side cannot be read.
#[derive(Debug)]
pub struct Compared {
    pub table: String,
    pub published: Result<Content>,
    pub replayed: Result<Content>,
}

impl Compared {
    pub fn agrees(&self) -> bool {
        self.published.is_ok() && self.published == self.replayed
    }
}

#[derive(Debug)]
pub struct Comparison {
    pub tables: Vec<Compared>,
    /// What a reader of the result should know.
    pub notes: Vec<String>,
}

/// Writes only to `scratch`, an empty store.
pub fn compare(
    lake: &Lake,
    scratch: Arc<dyn Store>,
    project: &Project,
    models: &Models,
    progress: &dyn Progress,
) -> Result<Comparison> {
    let ledger = Arc::new(Sqlite::open(Path::new(":memory:"))?);
    let (replica, mut adopted) = (Lake { raw: lake.raw.clone(), tables: scratch, ledger }, project.clone());
    prepare_replay(&replica, project, progress)?;
    replica.adopt(&mut adopted)?;
    landfall_pipeline::load(&replica, &adopted, &[], progress)
        .into_iter()
        .filter_map(|loaded| loaded.failure)
        .next()
        .map_or(Ok(()), Err)?;
    let (mut tables, mut notes, release) = (source_tables(lake, &replica, project)?, Vec::new(), last_release(lake)?);
    if let Some((id, rollback)) = release.as_ref().and_then(|release| Some((release.id, release.rollback.as_ref()?))) {
        notes.push(format!("models were not compared, since release {id} is a rollback to release {}", rollback.to));
    } else {
        let request =
            PresentRequest { clock: release.as_ref().map(|release| release.clock), ..PresentRequest::default() };
        if let PresentOutcome::HeldBack(hold) = present(&replica, &adopted, models, &request, progress)? {
            notes.extend(hold.failures.iter().map(|failure| format!("in the replay, {failure}")));
        }
        notes.extend(
            release
                .iter()
                .filter(|release| release.project != project.hash)
                .map(|release| format!("the settings or models have changed since release {}", release.id)),
        );
        let listed = release.into_iter().chain(last_release(&replica)?).flat_map(|mut release| {
            // A model that waits has no table, or an empty one if it once had rows.
            release.waiting.iter().for_each(|waiting| _ = release.models.remove(&waiting.model));
            release.models
        });
        let names: BTreeSet<_> = listed.map(|(name, model)| (model.schema, name)).collect();
        tables.extend(names.into_iter().map(|(schema, name)| whole(&schema, &name)));
    }
    progress.start("comparing", 0);
    let mut compared = Vec::new();
    for (table, sql) in tables {
        let [published, replayed] = [lake, &replica].map(|lake| content(lake, project, &sql));
        if let Some(Err(error)) = [&published, &replayed]
            .into_iter()
            .find(|side| side.as_ref().is_err_and(|error| error.kind == ErrorKind::Transient))
        {
            return Err(error.clone());
        }
        compared.push(Compared { table, published, replayed });
    }
    Ok(Comparison { tables: compared, notes })
}

/// A table's name, and the query for its rows.
fn whole(schema: &str, name: &str) -> (String, String) {
    (format!("{schema}.{name}"), format!("SELECT * FROM {schema}.\"{}\"", name.replace('"', "\"\"")))
}

fn source_tables(lake: &Lake, replica: &Lake, project: &Project) -> Result<Vec<(String, String)>> {
    // Sources' names are plain. Those that the settings have dropped are in the ledger, and in no table.
    let names: String = project.settings.sources.keys().map(|name| format!(", '{name}'")).collect();
    let mut tables =
        vec![("ledger.batches".to_owned(), format!("SELECT * FROM ledger.batches WHERE source IN (''{names})"))];
    for (name, source) in &project.settings.sources {
        let states = [lake.source_state(name)?, replica.source_state(name)?];
        if states.iter().flatten().any(|state| !state.schema.columns(source).is_empty()) {
            let history = (source.strategy == Strategy::ScdType2).then_some("history");
            tables.extend(
                ["staged", "quarantine", "integration"].into_iter().chain(history).map(|schema| whole(schema, name)),
            );
        }
    }
    Ok(tables)
}

fn content(lake: &Lake, project: &Project, sql: &str) -> Result<Content> {
    let batches = query(lake, project, sql)?;
    let fields = batches.schema().fields().clone();
    let converter = RowConverter::new(fields.iter().map(|field| SortField::new(field.data_type().clone())).collect());
    let converter = converter.context("hashing rows")?;
    let (mut rows, mut digest) = (0, 0_u128);
    for batch in batches {
        let encoded = converter.convert_columns(batch?.columns()).context("hashing rows")?;
        rows += encoded.num_rows() as u64;
        digest = encoded.iter().map(|row| xxh3_128(row.data())).fold(digest, u128::wrapping_add);
    }
    Ok(Content {
        columns: fields.iter().map(|field| format!("{} {}", field.name(), field.data_type())).collect(),
        rows,
        digest,
    })
}
