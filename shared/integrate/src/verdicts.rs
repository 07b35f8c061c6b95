//! What a commit says of the batches that it settled, and the copying of that into the ledger.

use std::collections::HashMap;

use landfall_domain::messages::{IntegrateOutcome, IntegrateRequest};
use landfall_domain::{BatchId, Result, Settlement, Standing};
use landfall_store::{Expect, Lake, Merged, Record, batch_units, merged_write};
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
    while !open.is_empty() {
        let mut batches = lake.batches(source, &open.split_off(open.len().saturating_sub(5_000)))?;
        batches.retain(|batch| is_behind(&batch.settlement));
        let mut were_pending = Vec::new();
        for batch in &mut batches {
            were_pending.push(batch.is_pending());
            outcome.left_parts |= batch.is_pending() && batch.settlement.is_some();
            let Verdict { change, standing, .. } = verdicts[batch.id()];
            batch.settlement = Some(Settlement { change: change.clone(), standing: *standing, merge: state.merge });
            if !batch.is_pending() {
                batch.failure = None;
            }
        }
        let applied = lake.ledger.write(&batch_units(&batches)?)?;
        let has_advanced = applied.contains(&true);
        for ((batch, was_pending), applied) in batches.into_iter().zip(were_pending).zip(applied) {
            if !applied {
                open.push(batch.value.receipt.batch_id);
            } else if was_pending && !batch.is_pending() {
                outcome.settled.push(batch.value);
            }
        }
        if has_advanced && !open.is_empty() && crate::is_late(request) {
            return Ok(Settled::InPart);
        }
    }
    let value = Merged { epoch: state.epoch.clone(), merge: state.merge };
    // If this is refused, another worker has done the same or more.
    lake.write(vec![merged_write(
        source,
        &Record { value, expect: merged.map_or(Expect::Absent, |merged| merged.expect) },
    )?])?;
    Ok(Settled::UpTo(Some(state.merge)))
}
