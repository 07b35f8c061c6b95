//! Stages local files while they are being copied to raw. Nothing is recorded unless it is what raw would have given.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use landfall_domain::messages::{StageOutcome, StageRequest};
use landfall_domain::settings::Source;
use landfall_domain::{Batch, Progress, Project, Receipt, Result};
use landfall_store::{Lake, Readable, Record};

use crate::wave::{self, Wave};
use crate::{current_state, unstaged, workshop};

/// Batches that ingest has yet to record.
pub struct Early<'a> {
    /// Their receipts, but for the hashes. Those of other sources are passed over.
    pub expected: &'a [Receipt],
    /// Their bytes, under the paths that the receipts name.
    pub files: Arc<dyn Readable>,
    /// Waits for ingest. Gives the receipt that it recorded, if the copy holds all that has been read from `files`.
    pub confirm: &'a (dyn Fn(&Receipt) -> Option<Receipt> + Sync),
}

/// Stages as many of a source's expected batches as it can, and returns their number if that is all of them, and no
/// older batch waits. The rest are left to [`crate::stage`].
pub fn stage_early(
    lake: &Lake,
    project: &Project,
    source: &Source,
    early: &Early<'_>,
    progress: &dyn Progress,
) -> Result<Option<usize>> {
    let own = early.expected.iter().filter(|receipt| receipt.source == source.name);
    let mut batches: Vec<_> = own.map(|receipt| recorded(receipt.clone())).collect();
    if batches.is_empty() {
        return Ok(None);
    }
    let Some(mut state) = current_state(lake, project, source)? else { return Ok(None) };
    let ids: HashSet<_> = batches.iter().map(|batch| batch.id()).collect();
    let request = StageRequest { source: source.name.clone(), ..StageRequest::default() };
    // Older batches go first, since types are learned in arrival order.
    if !unstaged(lake, &request, &state)?.iter().all(|batch| ids.contains(batch.id())) {
        return Ok(None);
    }
    batches.sort_by_cached_key(|batch| batch.receipt.arrival());
    progress.start(&format!("staging {}", source.name), batches.iter().map(|batch| batch.receipt.bytes).sum());
    let (shop, mut rest) = (workshop(lake, source)?, batches.as_slice());
    let mut wave = Wave::new(lake, &shop, progress);
    wave.crew.raw = early.files.clone();
    while let Some(next) = rest.split_off(..wave::size(rest)).filter(|next| !next.is_empty()) {
        let mut fold = wave.read_all(next, &state)?;
        let confirm = |batch: &Record<Batch>| Some((batch.id().clone(), recorded((early.confirm)(&batch.receipt)?)));
        let Some(confirmed) = next.iter().map(confirm).collect::<Option<HashMap<_, _>>>() else {
            return fold.discard(&shop).map(|()| None);
        };
        fold.reads().for_each(|read| read.batch = &confirmed[read.batch.id()]);
        if !wave.record(fold, &mut state, &mut StageOutcome::default())? {
            return Ok(None);
        }
    }
    Ok(Some(batches.len()))
}

/// The batch as ingest leaves it in the ledger.
fn recorded(receipt: Receipt) -> Record<Batch> {
    let mut batch = Record::new(Batch::new(receipt, String::new()));
    batch.written();
    batch
}
