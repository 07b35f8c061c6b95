//! Looks for a source's key and revision. Being unique in a sample is not enough to be sure of a key, since a later
//! repeat would replace a row. So a key is only sure when its name says that it identifies this source's rows.

use itertools::Itertools;
use landfall_domain::{ColumnType, Result, State, lineage};
use landfall_sql::quoted;

use crate::columns::Column;
use crate::trial::Probe;
use crate::{Proposal, names};

/// How many columns of each kind are tried.
const TRIED: usize = 3;

#[derive(Debug)]
pub struct Key {
    pub columns: Vec<String>,
    pub revision: Option<String>,
    /// Only a sure key is switched on.
    pub is_sure: bool,
    /// What the samples showed, in words.
    pub evidence: &'static str,
    /// Each sample holds each key once, and they share keys.
    pub looks_like_snapshots: bool,
}

pub fn propose(probe: &Probe<'_>, samples: &Proposal) -> Result<Option<Key>> {
    let rows = samples.rows;
    if rows < 2 {
        return Ok(None);
    }
    let full = full_columns(probe, samples)?;
    let is_ordered = |column: &Column| column.is_instant() || column.kind() == Some(ColumnType::Integer);
    let revision = such(&full, |column| is_ordered(column) && names::is_revision(&column.name));
    let revision = revision.into_iter().exactly_one().ok();
    let files = samples.batches.iter().filter(|batch| batch.state() == State::Integrated).count() as u64;
    let is_whole = samples.batches.iter().all(|batch| batch.error().is_none() && batch.counts().quarantined == 0);
    for key in candidates(&full, &samples.source).filter(|key| revision.is_none_or(|name| !key.contains(&name))) {
        let is_own = matches!(key[..], [only] if names::is_own_id(only, &samples.source));
        let is_unique_with = |extra| probe.distinct(key.iter().copied().chain([extra])).map(|found| found == rows);
        let distinct = probe.distinct(key.iter().copied())?;
        let (is_sure, evidence, looks_like_snapshots) = if distinct == rows {
            (is_own && is_whole, "unique and never empty in the samples", false)
        } else if distinct > 1 && revision.map_or(Ok(false), is_unique_with)? {
            (false, "repeated in the samples, but never with the same revision", false)
        } else if distinct * files >= rows && is_unique_with(lineage::FILE)? {
            (false, "unique in each sample, but repeated between them", true)
        } else {
            continue;
        };
        let (columns, revision) = (key.into_iter().map(String::from).collect(), revision.map(String::from));
        return Ok(Some(Key { columns, revision, is_sure, evidence, looks_like_snapshots }));
    }
    Ok(None)
}

/// The columns and pairs of columns that could be a key, the likeliest first.
fn candidates<'a>(full: &[&'a Column], source: &str) -> impl Iterator<Item = Vec<&'a str>> + use<'a> {
    let labels = |wanted: &dyn Fn(&str) -> bool| {
        such(full, |column| {
            matches!(column.kind(), Some(ColumnType::Integer | ColumnType::Text)) && wanted(&column.name)
        })
    };
    let (positions, identifiers) = (labels(&names::is_position), labels(&names::is_identifier));
    let periods = such(full, |column| column.is_instant() || ["year", "month", "period"].contains(&&column.name[..]));
    let mut firsts = [labels(&|name| names::is_own_id(name, source)), identifiers.clone()].concat();
    firsts.retain(|name| !positions.contains(name));
    let pairs = |seconds: &[&'a str]| {
        firsts.iter().cartesian_product(seconds).filter(|(a, b)| a != b).map(|(&a, &b)| vec![a, b]).collect_vec()
    };
    let singles = firsts.iter().map(|&name| vec![name]).collect();
    // Orders that have one line each in a sample are still told apart by their line.
    [pairs(&positions), singles, pairs(&periods), pairs(&identifiers)].into_iter().flatten().unique()
}

fn such<'a>(columns: &[&'a Column], wanted: impl Fn(&Column) -> bool) -> Vec<&'a str> {
    columns.iter().filter(|column| wanted(column)).map(|column| column.name.as_str()).take(TRIED).collect()
}

/// The columns that have a value in every row.
fn full_columns<'a>(probe: &Probe<'_>, samples: &'a Proposal) -> Result<Vec<&'a Column>> {
    let typed: Vec<&Column> = samples.columns.iter().filter(|column| column.kind().is_some()).collect();
    let counts = probe.counts(typed.iter().map(|column| format!("count({})", quoted(&column.name))))?;
    Ok(typed.into_iter().zip(counts).filter(|(_, count)| *count == samples.rows).map(|(column, _)| column).collect())
}
