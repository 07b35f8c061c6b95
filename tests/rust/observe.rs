//! Reads a lake as its users do, and holds what they see against the fold.

use std::collections::{BTreeMap, BTreeSet};

use arrow::array::{ArrayRef, AsArray, RecordBatch};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Float64Type, TimeUnit};
use landfall_domain::settings::Strategy;
use landfall_domain::{BatchId, Error, Project, Result};
use landfall_store::{Lake, paths};
use landfall_table::Table;

use crate::fold::{self, COLUMNS, Line, Rows};
use crate::uploads::{SOURCE, Setup, Upload};

pub fn ensure(holds: bool, otherwise: impl FnOnce() -> String) -> Result<()> {
    if holds { Ok(()) } else { Err(Error::failed(otherwise())) }
}

/// A column's values, spelt the same whatever their width.
fn texts(column: &ArrayRef) -> Vec<String> {
    let through = |kinds: &[DataType]| kinds.iter().fold(column.clone(), |column, kind| cast(&column, kind).unwrap());
    let numbers = match column.data_type() {
        DataType::Date32 | DataType::Timestamp(..) => {
            through(&[DataType::Timestamp(TimeUnit::Microsecond, None), DataType::Int64, DataType::Float64])
        }
        kind if kind.is_numeric() => through(&[DataType::Float64]),
        _ => {
            return through(&[DataType::Utf8])
                .as_string::<i32>()
                .iter()
                .map(|text| text.unwrap_or("").into())
                .collect();
        }
    };
    numbers
        .as_primitive::<Float64Type>()
        .iter()
        .map(|number| number.map(|n| n.to_string()).unwrap_or_default())
        .collect()
}

pub fn rows(batches: impl IntoIterator<Item = Result<RecordBatch>>, names: &[&str]) -> Result<Rows> {
    let mut rows = Rows::new();
    for batch in batches {
        let batch = batch?;
        let columns: Vec<_> = names.iter().map(|name| batch.column_by_name(name).map(texts)).collect();
        let row = |at: usize| {
            columns.iter().map(|column| column.as_ref().map_or(String::new(), |column| column[at].clone())).collect()
        };
        rows.extend((0..batch.num_rows()).map(row));
    }
    Ok(fold::sorted(rows))
}

/// One of a source's Delta tables.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum View {
    Current,
    History,
}

impl View {
    pub fn all(setup: Setup) -> &'static [Self] {
        if setup.strategy == Strategy::ScdType2 { &[Self::Current, Self::History] } else { &[Self::Current] }
    }

    /// As an outside reader sees it: through its log alone.
    fn read(self, lake: &Lake) -> Result<Rows> {
        let (folder, validity): (_, &[&str]) = match self {
            Self::Current => (paths::integration(SOURCE), &[]),
            Self::History => (paths::history(SOURCE), &["_valid_from", "_valid_to"]),
        };
        let table = Table::new(&lake.tables, folder);
        let Some(latest) = table.latest()? else { return Ok(Rows::new()) };
        let scans = latest.files.iter().map(|file| table.scan(file, &latest.schema)).collect::<Result<Vec<_>>>()?;
        rows(scans.into_iter().flatten(), &[&COLUMNS, validity].concat())
    }

    fn fold(self, setup: Setup, lines: &[Line]) -> Rows {
        if self == Self::Current { fold::current(setup, lines) } else { fold::history(setup, lines) }
    }

    /// Fails unless the table is the fold of some whole batches, all read under one of these settings.
    pub fn check_whole_batches(self, lake: &Lake, setups: &[Setup], uploads: &[Upload]) -> Result<()> {
        let seen = self.read(lake)?;
        let shows = |upload: &Upload| seen.iter().any(|row| row[0] == upload.id().as_str());
        let shown: u32 = uploads.iter().zip(0..).map(|(upload, at)| u32::from(shows(upload)) << at).sum();
        let explains = |chosen: u32, setup: Setup, notes_are_numbers: bool| {
            let taken = uploads.iter().zip(0..).filter(|(_, at)| chosen >> at & 1 == 1);
            let lines = taken.filter_map(|(upload, _)| fold::read(setup, upload, notes_are_numbers)).flatten();
            self.fold(setup, &lines.collect::<Vec<_>>()) == seen
        };
        let mut choices = (0..1 << uploads.len()).filter(|chosen| chosen & shown == shown);
        let is_whole = choices
            .any(|chosen| setups.iter().any(|setup| explains(chosen, *setup, true) || explains(chosen, *setup, false)));
        ensure(is_whole, || format!("a reader saw part of a batch in {self:?}: {seen:?}"))
    }
}

/// Fails unless the source's tables are the fold of these uploads. Returns the current rows.
pub fn check_tables(lake: &Lake, setup: Setup, uploads: &[&Upload], retracted: &BTreeSet<BatchId>) -> Result<Rows> {
    let lines = fold::counted(setup, uploads, retracted);
    for view in View::all(setup) {
        let (found, wanted) = (view.read(lake)?, view.fold(setup, &lines));
        ensure(found == wanted, || format!("{view:?} is not the fold\n  found  {found:?}\n  wanted {wanted:?}"))?;
    }
    Ok(fold::current(setup, &lines))
}

/// Reads both marts in one query, fails unless they agree, and returns the rows of each group.
pub fn check_release(lake: &Lake, project: &Project) -> Result<BTreeMap<String, usize>> {
    let Some(release) = landfall_present::last_release(lake)? else { return Ok(BTreeMap::new()) };
    // While no file gives the source columns, a model that has a table is emptied, and one that has none gets none.
    if release.waiting.len() == 2 {
        let is_empty = release.models.values().all(|model| model.rows == 0);
        return ensure(is_empty, || "a waiting model has rows".into()).map(|()| BTreeMap::new());
    }
    let sql = "SELECT grp, n FROM marts.by_group UNION ALL SELECT 'total', n FROM marts.total";
    let found = rows(landfall_present::query(lake, project, sql)?, &["grp", "n"])?;
    let mut groups: BTreeMap<String, usize> =
        found.iter().map(|row| (row[0].clone(), row[1].parse().unwrap())).collect();
    let total = groups.remove("total");
    // A newer release may have emptied both.
    ensure(found.is_empty() || total == Some(groups.values().sum()), || {
        format!("a query saw part of a release: {found:?}")
    })
    .map(|()| groups)
}

/// Fails unless the marts are those of these current rows.
pub fn check_marts(lake: &Lake, project: &Project, current: &Rows) -> Result<()> {
    let (found, mut wanted) = (check_release(lake, project)?, BTreeMap::new());
    current.iter().for_each(|row| *wanted.entry(row[5].clone()).or_default() += 1);
    ensure(found == wanted, || format!("the marts are not the fold: found {found:?}, wanted {wanted:?}"))
}
