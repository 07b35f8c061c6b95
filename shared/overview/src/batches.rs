//! A source's batches, cut down to what a person is shown.

use std::collections::HashSet;

use landfall_domain::release::Freshness;
use landfall_domain::settings::Source;
use landfall_domain::{Batch, BatchId, Digest, Fault, Result, State, Time, now};
use landfall_present::freshness_of;
use landfall_store::{Lake, Scan};
use rayon::prelude::*;
use serde::Serialize;

const PAGE: usize = 2_000;

/// The names are those of `ledger.batches`.
#[derive(Debug, Clone, Serialize)]
pub struct BatchLine {
    pub batch_id: BatchId,
    pub file: String,
    pub sha256: Digest,
    pub bytes: u64,
    pub arrived_at: Time,
    pub state: State,
    pub rows_read: u64,
    pub rows_staged: u64,
    pub rows_quarantined: u64,
    pub rows_skipped: u64,
    pub error: Option<String>,
    pub faults: Vec<Fault>,
    pub notes: Vec<String>,
}

impl From<Batch> for BatchLine {
    fn from(batch: Batch) -> Self {
        let (state, counts, error) = (batch.state(), batch.counts(), batch.error().map(String::from));
        let (receipt, staging) = (batch.receipt, batch.staging.unwrap_or_default());
        Self {
            batch_id: receipt.batch_id,
            file: receipt.file,
            sha256: receipt.sha256,
            bytes: receipt.bytes,
            arrived_at: receipt.arrived_at,
            state,
            rows_read: counts.read,
            rows_staged: counts.staged,
            rows_quarantined: counts.quarantined,
            rows_skipped: counts.skipped,
            error,
            faults: staging.faults,
            notes: staging.notes,
        }
    }
}

impl BatchLine {
    /// Whether the file, or any of its rows, is kept out of the table by a fault.
    pub fn is_set_aside(&self) -> bool {
        matches!(self.state, State::Rejected | State::Failed)
            || (self.state == State::Integrated && self.rows_quarantined > 0)
    }
}

/// Every batch of a source, the newest first, and how fresh they make it.
pub fn read(lake: &Lake, source: &Source) -> Result<(Vec<BatchLine>, Freshness)> {
    let at = now();
    let none = || (Vec::<BatchLine>::new(), freshness_of(source, [], at));
    let join = |(mut lines, freshness): (Vec<BatchLine>, Freshness), (more, other)| {
        lines.extend(more);
        (lines, std::cmp::max_by_key(freshness, other, |freshness| freshness.newest_arrival))
    };
    // Ids are hexadecimal hashes, so their first digit shares the work out evenly.
    let share = |digit: u8| -> Result<_> {
        let (prefix, mut read) = (format!("{digit:x}"), none());
        loop {
            let after = read.0.last().map(|line| line.batch_id.as_str());
            let scan = Scan { prefix: &prefix, after, limit: Some(PAGE), descending: false };
            let page = lake.scan_batches(&source.name, scan)?;
            let (is_last, freshness) =
                (page.len() < PAGE, freshness_of(source, page.iter().map(|batch| &batch.value), at));
            read =
                join(read, (page.into_iter().map(|batch| batch.value.into()).collect::<Vec<BatchLine>>(), freshness));
            if is_last {
                return Ok(read);
            }
        }
    };
    let (mut lines, freshness) =
        (0..16).into_par_iter().map(share).try_reduce(none, |one, other| Ok(join(one, other)))?;
    lines.par_sort_unstable_by(|a, b| (b.arrived_at, &b.file, &b.batch_id).cmp(&(a.arrived_at, &a.file, &a.batch_id)));
    Ok((lines, freshness))
}

/// Those of `lines` that are set aside and still want a person: no later version of the file has loaded.
pub fn set_aside(lines: &[BatchLine]) -> impl Iterator<Item = &BatchLine> {
    let mut corrected = HashSet::new();
    lines.iter().filter(move |line| {
        let is_open = line.is_set_aside() && !corrected.contains(&line.file);
        if line.state == State::Integrated {
            corrected.insert(&line.file);
        }
        is_open
    })
}
