//! Brings the ledger up to date with the facts in raw. Everything here can be repeated.

use std::collections::HashSet;

use landfall_domain::schema::Schema;
use landfall_domain::{Batch, Error, Receipt, Result, Retraction, Time};
use landfall_store::{Entry, Lake, Record, Scan, Write, batch_writes, paths, source_write, unique};
use rayon::prelude::*;

/// Names the files of `_retractions` that the ledger has taken in.
const APPLIED: &str = "retraction";

/// Records each batch that raw has a receipt for, and returns the latest arrival among them.
pub fn restore_receipts(lake: &Lake) -> Result<Option<Time>> {
    let mut latest = None;
    for files in lake.raw.list(paths::RECEIPTS)?.chunks(256) {
        let read = |entry: &Entry| lake.read_facts::<Receipt>(&entry.path);
        let receipts = files.par_iter().map(read).collect::<Result<Vec<_>>>()?.concat();
        let were_missing =
            lake.ledger.write(&receipts.iter().map(Lake::receipt_writes).collect::<Result<Vec<_>>>()?)?;
        // Stage trusts a new batch's copy, but these may be old. It hashes one that is marked as failed.
        receipts.par_iter().zip(were_missing).filter(|(_, was_missing)| *was_missing).try_for_each(
            |(receipt, _)| {
                let mark = |error: Error| {
                    lake.mark_failed(&receipt.source, std::slice::from_ref(&receipt.batch_id), &error.message)
                };
                lake.verify_raw(receipt).or_else(mark)
            },
        )?;
        latest = latest.max(receipts.iter().map(|receipt| receipt.arrived_at).max());
    }
    Ok(latest)
}

/// Applies each retraction and restore in raw that the ledger has not taken in.
pub fn restore_retractions(lake: &Lake) -> Result<()> {
    let applied: HashSet<String> =
        lake.ledger.scan(APPLIED, Scan::default())?.into_iter().map(|item| item.key).collect();
    for entry in lake.raw.list(paths::RETRACTIONS)?.into_iter().filter(|entry| !applied.contains(&entry.path)) {
        lake.read_facts(&entry.path)?.iter().try_for_each(|retraction| apply_retraction(lake, retraction))?;
        lake.write(vec![Write::marker(APPLIED, entry.path)])?;
    }
    Ok(())
}

/// Marks the batch and makes it pending, unless a later retraction or restore has been applied.
pub fn apply_retraction(lake: &Lake, retraction: &Retraction) -> Result<()> {
    let Retraction { source, batch_id, .. } = retraction;
    loop {
        // The batch is read first: staging it changes the source's state only in one unit with the batch.
        let mut batch = lake.batches(source, std::slice::from_ref(batch_id))?.pop().ok_or_else(|| {
            Error::failed(format!("raw holds a retraction of batch {batch_id}, but no receipt for that batch"))
        })?;
        if batch.retraction.as_ref().is_some_and(|applied| applied.at >= retraction.at) {
            return Ok(());
        }
        let mut unit = Vec::new();
        if retraction.retracted != batch.is_retracted() {
            match lake.source_state(source)? {
                Some(mut state) if retraction.retracted && state.schema.depends_on(batch_id) => {
                    state.restart(Schema::default());
                    unit.push(source_write(source, &state)?);
                }
                _ if !unstage_neighbours(lake, &batch)? => continue,
                _ => {}
            }
            unstage(&mut batch);
        }
        batch.retraction = Some(retraction.clone());
        unit.extend(batch_writes(&batch)?);
        if lake.write(unit)? {
            return Ok(());
        }
    }
}

fn unstage(batch: &mut Batch) {
    (batch.staging, batch.change) = (None, unique());
}

/// Has the small batches that share a part with `batch` staged again, so that no staged file keeps its rows.
fn unstage_neighbours(lake: &Lake, batch: &Batch) -> Result<bool> {
    let parts = |batch: &Batch| -> HashSet<String> {
        let slices = batch.staging.iter().flat_map(|staging| staging.staged.iter().chain(&staging.quarantined));
        slices.map(|slice| slice.part.clone()).collect()
    };
    let own = parts(batch);
    let mut neighbours: Vec<Record<Batch>> = lake.all_batches(&batch.receipt.source)?;
    neighbours.retain(|other| other.id() != batch.id() && !parts(other).is_disjoint(&own));
    neighbours.iter_mut().for_each(|other| unstage(other));
    let units = neighbours.iter().map(batch_writes).collect::<Result<Vec<_>>>()?;
    Ok(!lake.ledger.write(&units)?.contains(&false))
}
