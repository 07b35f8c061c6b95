//! Works out which batches a merge takes in and out. For new batches it reads only their own records and those of
//! their namesakes and twins, so its cost does not grow with the source.

use std::collections::{BTreeMap, BTreeSet};

use landfall_domain::settings::{Source, Strategy};
use landfall_domain::{Batch, BatchId, Receipt, Result, Standing, Time, standings};
use landfall_store::{Expect, Lake, Write};
use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use crate::verdicts::Verdict;

/// One merge takes at most this many new batches, or about this many new rows.
const BATCHES: usize = 5_000;
const ROWS: u64 = 200_000_000;
/// Remembers whether one file's bytes start another's.
const PREFIXES: &str = "prefix";

#[derive(Default, Serialize, Deserialize)]
pub struct Plan {
    /// The table starts again from the staged parts of `added`.
    pub afresh: bool,
    /// In arrival order. A draft keeps only their parts.
    #[serde(skip)]
    pub added: Vec<Batch>,
    pub removed: Vec<BatchId>,
    pub verdicts: Vec<Verdict>,
    /// Staged batches are left for the next merge.
    pub more: bool,
    pub rows_replaced: u64,
    pub earliest_arrival: Option<Time>,
}

pub enum Planned {
    Ready(Plan),
    /// A batch that has been read before must be staged again first.
    Waiting,
}

type Batches = BTreeMap<BatchId, Batch>;

fn by_id(batches: impl IntoIterator<Item = landfall_store::Record<Batch>>) -> impl Iterator<Item = (BatchId, Batch)> {
    batches.into_iter().map(|batch| (batch.id().clone(), batch.value))
}

/// Such a batch's own execution may be past stage, so nobody else would stage it under a new epoch.
fn was_read(batch: &Batch) -> bool {
    batch.settlement.is_some() || batch.staging.is_some()
}

impl Plan {
    /// `is_sound` says that the table holds exactly the batches that the ledger says count, under `epoch`.
    pub fn make(lake: &Lake, source: &Source, epoch: &str, is_sound: bool) -> Result<Planned> {
        if is_sound {
            let (pending, more) = pending(lake, source, epoch)?;
            if pending.is_empty() {
                return Ok(Planned::Ready(Self::default()));
            }
            // A retracted newcomer can bring back an older version, whose twins `related` does not look for.
            let is_new = |batch: &Batch| batch.settlement.is_none() && !batch.is_retracted();
            if source.strategy != Strategy::Snapshot && pending.values().all(is_new) {
                let (judged, context) = related(lake, source, pending)?;
                match Self::judge(lake, source, epoch, judged, &context, true)? {
                    Planned::Ready(plan) if plan.afresh => {}
                    Planned::Ready(plan) => return Ok(Planned::Ready(Self { more, ..plan })),
                    Planned::Waiting => return Ok(Planned::Waiting),
                }
            }
        }
        Self::judge(lake, source, epoch, by_id(lake.all_batches(&source.name)?).collect(), &Batches::new(), is_sound)
    }

    /// Gives each of `judged` its standing. Those of `context` only bear on the others.
    fn judge(
        lake: &Lake,
        source: &Source,
        epoch: &str,
        mut judged: Batches,
        context: &Batches,
        is_sound: bool,
    ) -> Result<Planned> {
        if judged.values().chain(context.values()).any(|batch| was_read(batch) && batch.needs_staging(epoch)) {
            return Ok(Planned::Waiting);
        }
        judged.retain(|_, batch| !batch.needs_staging(epoch));
        let all: Vec<&Batch> =
            judged.values().chain(context.values().filter(|batch| !batch.needs_staging(epoch))).collect();
        let standings = standings(source, &all, |earlier, later| is_prefix(lake, earlier, later))?;
        let had_rows = |batch: &Batch| matches!(batch.standing(), Some(Standing::Counted | Standing::Replaced));
        let is_snapshot = source.strategy == Strategy::Snapshot;
        let lost_one = judged.values().zip(&standings).any(|(batch, now)| had_rows(batch) && *now != Standing::Counted);
        // When a batch goes, the rows that it had beaten come back, and only the staged parts still have those.
        let mut plan = Self { afresh: !is_sound || is_snapshot || (lost_one && source.is_keyed()), ..Self::default() };
        for (batch, mut standing) in judged.into_values().zip(standings) {
            let was = batch.standing();
            if is_snapshot && is_sound && !lost_one && (was, standing) == (Some(Standing::Replaced), Standing::Counted)
            {
                standing = Standing::Replaced;
            }
            if batch.is_pending() || was != Some(standing) {
                plan.verdicts.push(Verdict { batch_id: batch.id().clone(), change: batch.change.clone(), standing });
            }
            if was.is_none() {
                plan.earliest_arrival = plan.earliest_arrival.into_iter().chain([batch.receipt.arrived_at]).min();
            }
            match (was == Some(Standing::Counted), standing) {
                (held, Standing::Counted) if plan.afresh || !held => plan.added.push(batch),
                (_, Standing::Counted) | (false, _) => {}
                (true, _) => {
                    plan.rows_replaced += if standing == Standing::Replaced { batch.counts().staged } else { 0 };
                    plan.removed.push(batch.receipt.batch_id);
                }
            }
        }
        plan.added.sort_by_cached_key(|batch| batch.receipt.arrival());
        Ok(Planned::Ready(plan))
    }

    /// Notes that newer snapshots have replaced all of these batches.
    pub fn replace(&mut self, replaced: &BTreeSet<BatchId>) {
        self.verdicts.retain(|verdict| !replaced.contains(&verdict.batch_id));
        for batch in self.added.extract_if(.., |batch| replaced.contains(batch.id())) {
            self.rows_replaced += if batch.standing() == Some(Standing::Counted) { batch.counts().staged } else { 0 };
            self.verdicts.push(Verdict {
                batch_id: batch.receipt.batch_id,
                change: batch.change,
                standing: Standing::Replaced,
            });
        }
    }
}

/// The pending batches that a merge must look at, and whether more are left.
fn pending(lake: &Lake, source: &Source, epoch: &str) -> Result<(Batches, bool)> {
    let (mut taken, mut rows) = (Batches::new(), 0);
    for ids in lake.pending_ids(&source.name)?.chunks(BATCHES) {
        for (id, batch) in by_id(lake.batches(&source.name, ids)?) {
            if taken.len() >= BATCHES || rows >= ROWS {
                return Ok((taken, true));
            }
            if batch.is_pending() && (was_read(&batch) || !batch.needs_staging(epoch)) {
                rows += batch.counts().staged;
                taken.insert(id, batch);
            }
        }
    }
    Ok((taken, false))
}

/// The batches whose standing the new ones can change, and the others that bear on those.
fn related(lake: &Lake, source: &Source, new: Batches) -> Result<(Batches, Batches)> {
    let namesakes = |batches: &Batches| -> Result<Batches> {
        let files: BTreeSet<&str> = batches.values().map(|batch| batch.receipt.file.as_str()).collect();
        Ok(by_id(lake.versions_of_all(&source.name, &files, |id| batches.contains_key(id))?).collect())
    };
    let mut judged = namesakes(&new)?;
    judged.extend(new);
    if !source.drops_identical_files() {
        return Ok((judged, Batches::new()));
    }
    // A replaced version never counts again unless a later one is retracted.
    let open = judged.values().filter(|batch| batch.standing() != Some(Standing::Replaced));
    let hashes: BTreeSet<_> = open.map(|batch| batch.receipt.sha256).collect();
    let mut twins = hashes
        .into_par_iter()
        .map(|hash| lake.identical_batches(&source.name, hash))
        .collect::<Result<Vec<_>>>()?
        .concat();
    twins.retain(|id| !judged.contains_key(id));
    let twins: Batches = by_id(lake.batches(&source.name, &twins)?).collect();
    let context = namesakes(&twins)?;
    // A twin, or a version of one, may itself be new, and then all its namesakes are judged with it.
    if twins.values().chain(context.values()).any(|batch| batch.is_pending() && batch.staging.is_some()) {
        return Ok((by_id(lake.all_batches(&source.name)?).collect(), Batches::new()));
    }
    judged.extend(twins);
    Ok((judged, context))
}

fn is_prefix(lake: &Lake, earlier: &Receipt, later: &Receipt) -> Result<bool> {
    let key = format!("{}{}", earlier.sha256.short(32), later.sha256.short(32));
    if let Some(known) = lake.record::<bool>(PREFIXES, &key)? {
        return Ok(known.value);
    }
    let found = lake.hash_raw(&later.raw, earlier.bytes)?.0 == earlier.sha256;
    lake.write(vec![Write::json(PREFIXES, key, Expect::Anything, &found)?]).map(|_| found)
}
