//! `trace`: every row that a key has had, which one the current table holds, and why.
//!
//! The winner is read from the table itself. Rank only explains it.

use std::collections::HashMap;

use landfall_domain::settings::{Source, Strategy};
use landfall_domain::{Batch, Error, Receipt, Result, Standing, State};
use landfall_store::{Lake, paths};
use landfall_table::{Table, source_schema};

use crate::search::{Quarantined, Search, Sighting, quarantined};

/// The part of rank that decided between two rows.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Rule {
    Revision,
    Arrival,
    FileName,
    Version,
    Line,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Fate {
    /// The table holds it. The rule is what put it ahead of its nearest rival.
    Current(Option<Rule>),
    /// It won, and it deletes the key.
    Deleted(Option<Rule>),
    Beaten(Rule),
    /// A newer version of its file, or a newer snapshot, took its place.
    Replaced,
    /// Another batch holds the same bytes, or the same and more.
    Duplicate,
    /// Its batch has not been merged yet.
    Pending,
}

#[derive(Debug, Default)]
pub struct Trace {
    /// The strongest first.
    pub rows: Vec<(Sighting, Receipt, Fate)>,
    pub quarantined: Vec<Quarantined>,
    /// Batches whose rows could not be searched: rejected, retracted or not staged yet.
    pub unsearched: Vec<(Receipt, State)>,
}

/// `key` has a value for each of the source's key columns.
pub fn trace(lake: &Lake, source: &Source, key: &[String]) -> Result<Trace> {
    let name = &source.name;
    if source.key.is_empty() {
        return Err(Error::settings(format!(
            "source {name} has no `primary_key`. Find its rows with `landfall query`: \
             those of staged.{name} carry _file, _line and _batch_id"
        )));
    }
    if key.len() != source.key.len() {
        let columns = source.key.join(" ");
        return Err(Error::settings(format!(
            "give one value for each key column: landfall trace {name} {}",
            columns.to_uppercase()
        )));
    }
    let table = Table::new(&lake.tables, paths::integration(name));
    let (latest, batches) = (table.latest()?, lake.all_batches(name)?);
    let Some(state) = lake.source_state(name)? else { return Ok(Trace::default()) };
    if state.fingerprint != source.fingerprint {
        return Err(Error::failed(format!("the settings of source {name} have changed. Run `landfall run` first")));
    }
    let is_read = |batch: &&Batch| {
        batch.staging.as_ref().is_some_and(|staging| staging.epoch == state.epoch && staging.rejection.is_none())
    };
    let (read, unread): (Vec<&Batch>, Vec<&Batch>) = batches.iter().map(|batch| &batch.value).partition(is_read);
    let mut trace = Trace {
        rows: Vec::new(),
        quarantined: quarantined(lake, source, &read, key)?,
        unsearched: unread.into_iter().map(|batch| (batch.receipt.clone(), batch.state())).collect(),
    };
    if let Some(search) = Search::new(lake, source, source_schema(&state.schema.columns(source)), key)? {
        let held = search.held(&table, latest.as_ref().map_or(&[], |latest| &latest.files))?;
        let by_id: HashMap<&str, &Batch> = read.iter().map(|batch| (batch.id().as_str(), *batch)).collect();
        let with_batch = |row: Sighting| by_id.get(row.batch_id.as_str()).map(|batch| (row, *batch));
        trace.rows = judge(source, search.staged(&read)?.into_iter().filter_map(with_batch).collect(), &held);
    }
    Ok(trace)
}

type Entry<'a> = (Sighting, &'a Batch);

fn judge(source: &Source, mut rows: Vec<Entry<'_>>, held: &[Sighting]) -> Vec<(Sighting, Receipt, Fate)> {
    let first_wins = source.strategy == Strategy::AppendOnly;
    if first_wins {
        rows.iter_mut().for_each(|(row, _)| row.revision.clear());
    }
    rows.sort_by_cached_key(|(row, batch)| (row.revision.clone(), batch.receipt.arrival(), row.line, row.row));
    if !first_wins {
        rows.reverse();
    }
    let is_held = |(row, _): &Entry<'_>| {
        held.iter().any(|held| (&held.batch_id, held.line, &held.values) == (&row.batch_id, row.line, &row.values))
    };
    let competes = |at: &usize| rows[*at].1.standing() == Some(Standing::Counted);
    let deletes = || (0..rows.len()).find(competes).filter(|&at| rows[at].0.is_delete);
    let winner = rows.iter().position(is_held).or_else(deletes).filter(|_| source.is_keyed());
    let lead = |at: usize| (at + 1..rows.len()).find(competes).map(|rival| deciding(&rows[at], &rows[rival]));
    let fate = |at: usize| match (rows[at].1.standing(), winner) {
        _ if winner == Some(at) && rows[at].0.is_delete => Fate::Deleted(lead(at)),
        _ if winner == Some(at) => Fate::Current(lead(at)),
        _ if !source.is_keyed() && is_held(&rows[at]) => Fate::Current(None),
        (Some(Standing::Duplicate), _) => Fate::Duplicate,
        (Some(Standing::Counted), Some(winner)) if winner < at => Fate::Beaten(deciding(&rows[winner], &rows[at])),
        (Some(Standing::Counted | Standing::Replaced), _) => Fate::Replaced,
        _ => Fate::Pending,
    };
    let fates: Vec<Fate> = (0..rows.len()).map(fate).collect();
    rows.into_iter().zip(fates).map(|((row, batch), fate)| (row, batch.receipt.clone(), fate)).collect()
}

fn deciding((a, of_a): &Entry<'_>, (b, of_b): &Entry<'_>) -> Rule {
    let differences = [
        (a.revision != b.revision, Rule::Revision),
        (of_a.receipt.arrived_at != of_b.receipt.arrived_at, Rule::Arrival),
        (of_a.receipt.file != of_b.receipt.file, Rule::FileName),
        (a.batch_id != b.batch_id, Rule::Version),
    ];
    differences.into_iter().find(|(differs, _)| *differs).map_or(Rule::Line, |(_, rule)| rule)
}
