//! What a commit says of the batches that it settled, and the copying of that into the ledger.

use std::collections::HashMap;

use landfall_domain::messages::{IntegrateOutcome, IntegrateRequest};
use landfall_domain::{Batch, BatchId, Result, Settlement, Standing};
use landfall_store::{Expect, Lake, Merged, Record, batch_units, batch_writes, merged_write};
use serde::{Deserialize, Serialize};

/// Kept in each commit of a source's tables.
#[derive(Debug, Serialize, Deserialize)]
pub struct State {
    pub epoch: String,
    /// Follows the clock, so that it keeps rising even if the table is deleted and built again.
    pub merge: u64,
    pub verdicts: Vec<Verdict>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Verdict {
    pub batch_id: BatchId,
    pub change: String,
    pub standing: Standing,
}

#[derive(PartialEq)]
pub enum Settled {
    /// The number of the last merge that the ledger knows of.
    UpTo(Option<u64>),
    /// The deadline came first.
    InPart,
}

/// Copies the verdicts of the table's last commit to their batches, unless that is done. No later commit is made
/// before all are copied, so only the last one can ever be missing. Batches that were pending go to `outcome`.
pub fn settle(
    lake: &Lake,
    request: &IntegrateRequest,
    last: Option<&State>,
    outcome: &mut IntegrateOutcome,
) -> Result<Settled> {
    let source = &request.source;
    let merged = lake.merged(source)?;
    let Some(state) = last.filter(|state| merged.as_ref().is_none_or(|merged| merged.merge < state.merge)) else {
        return Ok(Settled::UpTo(merged.map(|merged| merged.merge)));
    };
    let verdicts: HashMap<&BatchId, &Verdict> =
        state.verdicts.iter().map(|verdict| (&verdict.batch_id, verdict)).collect();
    let mut open: Vec<BatchId> = state.verdicts.iter().map(|verdict| verdict.batch_id.clone()).collect();
    let is_behind =
        |settlement: &Option<Settlement>| settlement.as_ref().is_none_or(|settled| settled.merge < state.merge);
    let judge = |mut batch: Record<Batch>| {
        let (Verdict { change, standing, .. }, was_pending) = (verdicts[batch.id()], batch.is_pending());
        let was_settled = batch.settlement.is_some();
        batch.settlement = Some(Settlement { change: change.clone(), standing: *standing, merge: state.merge });
        if !batch.is_pending() {
            batch.failure = None;
        }
        (batch, Before { was_pending, was_settled })
    };
    // One pending batch is written last, with the merge's number. Until then a sweep sees that work is left.
    let mut closing = None;
    while !open.is_empty() {
        let mut batches = lake.batches(source, &open.split_off(open.len().saturating_sub(5_000)))?;
        batches.retain(|batch| is_behind(&batch.settlement));
        closing = closing.or_else(|| Some(batches.swap_remove(batches.iter().position(|batch| batch.is_pending())?)));
        let (batches, befores): (Vec<_>, Vec<_>) = batches.into_iter().map(judge).unzip();
        let applied = lake.ledger.write(&batch_units(&batches)?)?;
        let has_advanced = applied.contains(&true);
        for ((batch, before), applied) in batches.into_iter().zip(befores).zip(applied) {
            if applied { before.report(batch.value, outcome) } else { open.push(batch.value.receipt.batch_id) }
        }
        if has_advanced && !open.is_empty() && crate::is_late(request) {
            return Ok(Settled::InPart);
        }
    }
    let (value, closing) = (Merged { epoch: state.epoch.clone(), merge: state.merge }, closing.map(judge));
    let mut unit = closing.as_ref().map_or(Ok(Vec::new()), |(batch, _)| batch_writes(batch))?;
    unit.push(merged_write(source, &Record { value, expect: merged.map_or(Expect::Absent, |merged| merged.expect) })?);
    if !lake.write(unit)? {
        // The batch has changed, or another worker has done the same or more.
        return settle(lake, request, last, outcome);
    }
    closing.into_iter().for_each(|(batch, before)| before.report(batch.value, outcome));
    Ok(Settled::UpTo(Some(state.merge)))
}

/// A batch as it was before its verdict.
struct Before {
    was_pending: bool,
    was_settled: bool,
}

impl Before {
    fn report(self, batch: Batch, outcome: &mut IntegrateOutcome) {
        outcome.left_parts |= self.was_pending && self.was_settled;
        if self.was_pending && !batch.is_pending() {
            outcome.settled.push(batch);
        }
    }
}
