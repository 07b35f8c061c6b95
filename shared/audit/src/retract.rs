//! `retract` and `restore`. The fact goes to raw first, so it survives a crash and a replay.

use std::time::Duration;

use landfall_domain::{Batch, BatchId, Error, Project, Result, Retraction, now};
use landfall_ingest::restore_retractions;
use landfall_store::Lake;

use crate::verify::all_sources;

#[derive(Debug)]
pub struct Retracted {
    /// As it was before.
    pub batch: Batch,
    /// False if the batch was already as asked.
    pub is_news: bool,
}

/// Marks a batch as retracted or restored. The tables follow at the next load.
pub fn set_retracted(
    lake: &Lake,
    project: &Project,
    id: &BatchId,
    retracted: bool,
    reason: Option<String>,
) -> Result<Retracted> {
    // An interrupted command may have left its fact in raw alone.
    restore_retractions(lake)?;
    let batch = find(lake, project, id)?;
    if batch.is_retracted() == retracted {
        return Ok(Retracted { batch, is_news: false });
    }
    if !retracted {
        // Or it would be read with nothing to vouch for it.
        lake.verify_raw(&batch.receipt)?;
    }
    // The latest fact holds, so this one must be later even if the last came from a clock that runs ahead.
    let at = batch.retraction.iter().map(|last| last.at + Duration::from_micros(1)).fold(now(), Ord::max);
    let source = batch.receipt.source.clone();
    lake.keep_retraction(&Retraction { batch_id: id.clone(), source, retracted, at, reason })?;
    restore_retractions(lake).map(|()| Retracted { batch, is_news: true })
}

fn find(lake: &Lake, project: &Project, id: &BatchId) -> Result<Batch> {
    for source in all_sources(lake, project)? {
        if let Some(batch) = lake.batches(&source, std::slice::from_ref(id))?.pop() {
            return Ok(batch.value);
        }
    }
    Err(Error::settings(format!("there is no batch {id}. Ids are in the batch_id column of ledger.batches")))
}
