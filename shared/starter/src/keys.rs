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
    let (rows, source) = (samples.rows, &samples.source);
    if rows < 2 {
        return Ok(None);
    }
    let full = full_columns(probe, samples)?;
    let such = |wanted: &dyn Fn(&Column) -> bool| -> Vec<&str> {
        full.iter().filter(|column| wanted(column)).map(|column| column.name.as_str()).take(TRIED).collect()
    };
    let is_instant = |column: &Column| matches!(column.kind(), Some(ColumnType::Date | ColumnType::Timestamp));
    let is_integer = |column: &Column| column.kind() == Some(ColumnType::Integer);
    let is_label = |column: &Column| is_integer(column) || column.kind() == Some(ColumnType::Text);
    let revision = such(&|column| names::is_revision(&column.name) && (is_instant(column) || is_integer(column)));
    let revision = revision.into_iter().exactly_one().ok();
    let own = such(&|column| is_label(column) && names::is_own_id(&column.name, source));
    let positions = such(&|column| is_label(column) && names::is_position(&column.name));
    let periods = such(&|column| is_instant(column) || ["year", "month", "period"].contains(&column.name.as_str()));
    let labels = such(&|column| is_label(column) && names::is_identifier(&column.name));
    let firsts: Vec<&str> =
        own.iter().chain(&labels).copied().filter(|name| Some(*name) != revision).unique().collect();
    let pairs = |firsts: &[&str], seconds: &[&str]| -> Vec<Vec<String>> {
        let pairs = firsts.iter().cartesian_product(seconds).filter(|&(a, b)| a != b && Some(*b) != revision);
        pairs.map(|(a, b)| vec![a.to_string(), b.to_string()]).collect()
    };
    let singles = firsts.iter().filter(|name| !positions.contains(name)).map(|name| vec![name.to_string()]).collect();
    // Orders that have one line each in a sample are still told apart by their line.
    let candidates = [pairs(&firsts, &positions), singles, pairs(&firsts, &periods), pairs(&firsts, &labels)].concat();
    let files = samples.batches.iter().filter(|batch| batch.state() == State::Integrated).count();
    let is_whole = samples.batches.iter().all(|batch| batch.error().is_none() && batch.counts().quarantined == 0);
    for columns in candidates {
        let is_own = columns.len() == 1 && own.contains(&columns[0].as_str());
        let distinct = probe.distinct(columns.iter().map(String::as_str))?;
        let is_unique_with = |extra| {
            Ok::<_, landfall_domain::Error>(probe.distinct(columns.iter().map(String::as_str).chain([extra]))? == rows)
        };
        let (is_sure, evidence, looks_like_snapshots) = if distinct == rows {
            (is_own && is_whole, "unique and never empty in the samples", false)
        } else if revision.map_or(Ok(false), is_unique_with)? && distinct > 1 {
            (false, "repeated in the samples, but never with the same revision", false)
        } else if files > 1 && distinct * files as u64 >= rows && is_unique_with(lineage::FILE)? {
            (false, "unique in each sample, but repeated between them", true)
        } else {
            continue;
        };
        return Ok(Some(Key {
            columns,
            revision: revision.map(String::from),
            is_sure,
            evidence,
            looks_like_snapshots,
        }));
    }
    Ok(None)
}

/// The columns that have a value in every row.
fn full_columns<'a>(probe: &Probe<'_>, samples: &'a Proposal) -> Result<Vec<&'a Column>> {
    let typed: Vec<&Column> = samples.columns.iter().filter(|column| column.kind().is_some()).collect();
    let counts = probe.counts(typed.iter().map(|column| format!("count({})", quoted(&column.name))))?;
    Ok(typed.into_iter().zip(counts).filter(|(_, count)| *count == samples.rows).map(|(column, _)| column).collect())
}
